"""Prints the progress of `inbounds transcode` on a tree, and the files that were not converted."""

import time
from types import TracebackType
from typing import Self

import typer
from rich import progress
from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from inbounds.archive import FileResult, Progress, Status
from inbounds.archive.flags import with_flags
from inbounds.batching.errors import printable
from inbounds.cli.messages import plural

_SECONDS_PER_LINE = 10


class ProgressDisplay:
    """Shows a bar on a terminal, and otherwise a line now and then. Failures are printed at the end."""

    def __init__(self) -> None:
        self._failures: list[FileResult] = []
        self._latest: Progress | None = None
        self._console = Console(stderr=True, soft_wrap=True)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task, self._next_counts_time = self._bar.add_task(""), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._latest is None:
            return
        if self._console.is_terminal:
            self._bar.stop()
        self._show_counts(self._latest)
        for result in self._failures:
            typer.echo(format_result(result), err=True)

    def update(self, latest: Progress) -> None:
        """Serve as the `progress` callback of `archive.transcode`."""
        self._latest = latest
        if latest.result:
            self._show_result(latest.result)
        if time.monotonic() >= self._next_counts_time:
            self._show_counts(latest)
        if latest.result is None and self._console.is_terminal:
            self._bar.start()
        if latest.result is None and latest.workers == 0:
            self._console.print("waiting for the cluster to have a worker")

    def _show_result(self, result: FileResult) -> None:
        if result.status is Status.FAILED:
            self._failures.append(result)
        elif result.message and self._console.is_terminal and Console().is_terminal:
            self._console.print(Text(format_result(result)))  # The bar's console prints above the bar.
        elif result.message:
            typer.echo(format_result(result))

    def _show_counts(self, latest: Progress) -> None:
        text = f"{latest.files_done:,} of {plural(latest.files_total, 'file')}"
        text += f", {decimal(latest.bytes_done)} of {decimal(latest.bytes_total)}"
        text += f", {len(self._failures):,} failed" * bool(self._failures)
        if self._console.is_terminal:
            self._bar.update(
                self._task, completed=latest.bytes_done, total=latest.bytes_total, description=text
            )
        else:
            typer.echo(f"progress: {text}", err=True)
            self._next_counts_time = time.monotonic() + _SECONDS_PER_LINE


def format_result(result: FileResult) -> str:
    label = "error" if result.status is Status.FAILED else result.status.value
    return printable(f"{label}: {result.source}: {with_flags(result.message)}")
