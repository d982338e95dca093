"""Tables for the terminal. Cells are never read as markup."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    from schedsampler.evaluation.result import Evaluation


def show(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    table = Table(*(Column(Text(header), overflow="fold") for header in headers), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a file has no right margin to fold at
    if title:
        console.print(Text(title, "bold"))
    console.print(table)


def show_evaluation(result: Evaluation) -> None:
    peers = {"FID": result.fid, "KID": result.kid} if result.fid else {}
    rows = [
        [
            name,
            estimate,
            f"{estimate.detectable:.3g}",
            "different" if estimate.significant else "no difference found",
            *(f"{scores[name]:.4g}" for scores in peers.values()),
        ]
        for name, estimate in result.items()
    ]
    size = f", at {result.shape[1]} x {result.shape[0]} pixels" if result.shape else ""
    title = f"{result.samples} samples against {result.reference}{', in pairs' if result.paired else ''}{size}"
    show(["functional", "error [95% interval]", "detectable", "verdict", *peers], rows, title)
