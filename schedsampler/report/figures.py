"""What every figure shares."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((4 * columns, 3.1 * rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


def literal(text: str) -> str:
    """Keeps matplotlib from reading a user's name as mathematics, or as a hidden label."""
    return " " + text.replace("$", r"\$")


def legend(figure: Figure, source: Axes) -> None:
    figure.legend(*source.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
