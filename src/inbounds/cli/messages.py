"""Prints errors and the results of `encode` and `decode`."""

from collections.abc import Iterable
from pathlib import Path

import typer

from inbounds.batching.errors import printable
from inbounds.convert.results import ConversionResult
from inbounds.fileio.errors import describe_error
from inbounds.fileio.inputs import name_of


def print_error(error: BaseException, path: Path | str | None = None) -> None:
    subject = "" if path is None else f"{printable(name_of(path))}: "
    # A cause may quote a file's contents. Only an error that is about no file may have several lines.
    lines = [describe_error(error)] if path else describe_error(error).split("\n")
    typer.echo(f"error: {subject}" + "\n".join(map(printable, lines)), err=True)


def print_results(verb: str, device: str, results: Iterable[ConversionResult]) -> None:
    """Print each file's error or omitted metadata, and then a summary. Exit with 1 if any file failed."""
    written = total = 0
    for path, error, omitted in results:
        written, total = written + (error is None), total + 1
        if error:
            print_error(error, path)
        elif omitted:
            typer.echo(printable(f"{verb}: {name_of(path)}: the output lacks {omitted}"))
    typer.echo(f"{verb} {files_out_of(written, total)} on {device}")
    if written < total:
        raise typer.Exit(1)


def files_out_of(count: int, total: int) -> str:
    """Return text such as "3 files", or "2 of 3 files" if some are missing."""
    return ("" if count == total else f"{count:,} of ") + plural(total, "file")


def plural(count: int, noun: str) -> str:
    """Return text such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
