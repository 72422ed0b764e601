"""The progress bar of `fakekfd fuzz`, shown only on a terminal."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


class Bar(Progress):
    def __init__(self, count: int) -> None:
        console = Console(stderr=True)
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        super().__init__(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self.add_task("Searching", total=count)

    def tried(self) -> None:
        self.advance(self._task)

    def shrinking(self) -> None:
        self.remove_task(self._task)
        self._task = self.add_task("Found a failure; shrinking", total=None)

    def interrupted(self) -> None:
        self.console.print("Interrupted while shrinking: this machine may not be the smallest.")
