"""A comparison as tables and as one self-contained HTML page."""

import base64
import io
from itertools import chain, count
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from schedsampler.comparison.budget import NOISE
from schedsampler.comparison.compare import Comparison, Entry
from schedsampler.comparison.study import Study
from schedsampler.files import read_json, write_bytes, write_json
from schedsampler.report.errors import errors_against_calls
from schedsampler.report.figures import png
from schedsampler.report.grids import grids
from schedsampler.report.tables import show
from schedsampler.sampling.sheet import contact_sheet

_STRIP = 8
Table = tuple[str, list[str], list[list[str]]]


def tables(comparison: Comparison) -> list[Table]:
    """Each as a title, headers and rows."""
    by = comparison.ranked_by
    errors = sorted(comparison.entries[0].run.errors, key=lambda name: name != by)
    result: list[Table] = []
    for calls, ranking in comparison.rankings.items():
        title = f"{calls} calls, {comparison.count} images: error [95% interval], ranked by {by}; = marks a tie"
        rows = [
            [_place(e), e.run.sampler.name, str(e.run.calls), *(str(e.run.errors[name]) for name in errors)]
            for e in ranking
        ]
        result.append((title, ["rank", "sampler", "calls", *errors], rows))
    ours = [e for e in comparison.entries if e.savings and not e.run.sampler.stock]
    if ours:
        rows = [[e.run.sampler.name, str(e.run.calls), *(str(e.savings[name]) for name in errors)] for e in ours]
        result.append(
            ("Call saving over the best stock scheduler here [95% interval]", ["sampler", "calls", *errors], rows)
        )
    if comparison.budget:
        calls = max(comparison.rankings)
        title = f"Where the error of 'optimal' at {calls} calls comes from ({by}); distances, which need not add up"
        rows = [[part, str(size)] for part, size in comparison.budget.items() if part != NOISE]
        rows.append([f"(smallest detectable with {comparison.count} images)", f"{comparison.budget[NOISE].error:.3g}"])
        result.append((title, ["part", "size"], rows))
    return result


def _place(entry: Entry) -> str:
    return f"{entry.rank}{'=' if entry.tie else ''}"


def winners(comparison: Comparison) -> list[tuple[str, str]]:
    """A sentence and a line of Python for the best sampler at each number of calls."""
    return [
        (
            f"{'Tied for best' if best.tie else 'Best'} at {calls} calls, with num_inference_steps={best.run.steps}:",
            best.run.sampler.python,
        )
        for calls, (best, *_) in comparison.rankings.items()
    ]


def show_comparison(comparison: Comparison) -> None:
    for title, headers, rows in tables(comparison):
        show(headers, rows, title)
    for sentence, python in winners(comparison):
        print(f"{sentence}\n    {python}\n")
    for note in comparison.notes:
        print(note)


def write_report(comparison: Comparison, study: Study) -> Path:
    """Write comparison.json and report.html, numbered if another comparison has those names. Returns the page."""
    content, folder = comparison.to_json(), study.folder
    for number in chain([""], (f"-{n}" for n in count(2))):
        data = folder / f"comparison{number}.json"
        if not data.exists() or read_json(data) == content:
            break
    write_json(data, content)
    runs = [entry.run for entry in comparison.entries]
    strips = [(f"converged, {comparison.converged_calls} calls", study.converged_paths)]
    strips += [(f"{run.sampler.name}, {run.calls} calls", run.paths) for run in runs]
    schedulers = {run.sampler.name: (run.sampler.build(), run.steps) for run in runs if run.budget == runs[0].budget}
    pages = Environment(loader=PackageLoader("schedsampler.report"), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("comparison.html").render(
        comparison=comparison,
        tables=tables(comparison),
        winners=winners(comparison),
        errors=_embedded(errors_against_calls(runs)),
        grids=_embedded(grids(study.pipe, study.request, schedulers)),
        strips=[(label, _embedded(contact_sheet(paths[:_STRIP], len(paths[:_STRIP])))) for label, paths in strips],
        prompts=study.request.prompts[:_STRIP],
    )
    write_bytes(path := folder / f"report{number}.html", page.encode())
    return path


def _embedded(picture: Figure | Image.Image) -> str:
    if isinstance(picture, Figure):
        content = png(picture)
    else:
        picture.save(buffer := io.BytesIO(), "png")
        content = buffer.getvalue()
    return "data:image/png;base64," + base64.b64encode(content).decode()
