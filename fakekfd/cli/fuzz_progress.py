"""The progress bar of `fakekfd fuzz`, shown only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Silent:
    def tried(self) -> None:
        pass

    def shrinking(self, number: int, total: int) -> None:
        pass

    def note(self, text: str) -> None:
        print(text, file=sys.stderr)


class Bar(Silent):
    def __init__(self, count: int) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        self.display = Progress(*columns, console=Console(stderr=True), transient=True)
        self._task = self.display.add_task("Searching", total=count)

    def tried(self) -> None:
        self.display.advance(self._task)

    def shrinking(self, number: int, total: int) -> None:
        self.display.update(self._task, description="Shrinking", completed=number, total=total)


@contextmanager
def progress_of(count: int) -> Iterator[Silent]:
    if sys.stderr.isatty():
        with (bar := Bar(count)).display:
            yield bar
    else:
        yield Silent()
