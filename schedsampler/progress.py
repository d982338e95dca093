"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(label: str, total: int, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    clock = TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(*columns, clock, console=Console(stderr=True), disable=not (show and total)) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.advance(task, done)
