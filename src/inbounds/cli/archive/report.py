"""Shows how far a tree's conversion is, lists what was not converted, and sums up."""

import time
from collections import Counter
from pathlib import Path
from types import TracebackType
from typing import Self

import typer
from rich import progress
from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from inbounds.cli.archive.jobs import Job, Outcome, Status
from inbounds.cli.messages import counted, printable

_SECONDS_A_LINE = 10


class Report:
    """A bar on a terminal, and else a line now and then. Failures come last, where they are seen."""

    def __init__(self, jobs: list[Job]) -> None:
        self.counts = Counter[Status]()
        self._failures: list[str] = []
        self._files, self._bytes = len(jobs), sum(job.size for job in jobs)
        self._files_done = self._bytes_done = self._read = self._written = 0
        self._console = Console(stderr=True, soft_wrap=True)
        columns = (
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
        )
        self._bar = progress.Progress(
            *columns,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task, self._due = self._bar.add_task("", total=self._bytes), 0.0

    def __enter__(self) -> Self:
        self._show_progress()
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        self._due = 0
        self._show_progress()
        for line in self._failures:
            typer.echo(line, err=True)

    def say(self, text: str) -> None:
        self._console.print(Text(printable(text)))

    def finish(self, job: Job, outcome: Outcome) -> None:
        self._files_done, self._bytes_done = self._files_done + 1, self._bytes_done + job.size
        if outcome.status is Status.TRANSCODED:
            self._read, self._written = self._read + job.size, self._written + outcome.size
        self.add(job.source, outcome)
        self._show_progress()

    def add(self, path: Path, outcome: Outcome) -> None:
        self.counts[outcome.status] += 1
        if outcome.status is Status.FAILED:
            self._failures.append(line_for(path, outcome))
        elif outcome.note and self._console.is_terminal and Console().is_terminal:
            self.say(line_for(path, outcome))  # Above the bar.
        elif outcome.note:
            typer.echo(line_for(path, outcome))

    def _show_progress(self) -> None:
        text = f"{self._files_done:,} of {counted(self._files, 'file')}"
        text += f", {decimal(self._bytes_done)} of {decimal(self._bytes)}"
        text += f", {len(self._failures):,} failed" * bool(self._failures)
        if self._console.is_terminal:
            self._bar.update(self._task, completed=self._bytes_done, description=text)
        elif time.monotonic() >= self._due:
            typer.echo(f"progress: {text}", err=True)
            self._due = time.monotonic() + _SECONDS_A_LINE

    def summary(self, place: str, is_verified: bool) -> str:
        count = self.counts[Status.TRANSCODED]
        text = (
            f"transcoded {'and verified ' * (is_verified and count > 0)}{counted(count, 'file')} on {place}"
        )
        text += f", from {decimal(self._read)} to {decimal(self._written)}" * bool(count)
        others = [each for each in Status if self.counts[each] and each is not Status.TRANSCODED]
        return "; ".join([text, *(f"{self.counts[each]:,} {each.value}" for each in others)])


def line_for(path: Path, outcome: Outcome) -> str:
    return printable(
        f"{'error' if outcome.status is Status.FAILED else outcome.status.value}: {path}: {outcome.note}"
    )
