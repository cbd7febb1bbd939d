"""What the commands say when something goes wrong."""

from pathlib import Path
from typing import NoReturn

import typer

import inbounds as ib
from inbounds.image.errors import printable as printable

FILE_ERRORS = (OSError, MemoryError, ib.Error)
"""What is expected to go wrong with one file."""


def reason(error: BaseException) -> str:
    """The cause alone, without the file's name or its place in a batch."""
    if isinstance(error, ib.image.DecodeError):
        return f"{error.kind}: {error.cause}" + ("" if error.offset is None else f" (at byte {error.offset})")
    if isinstance(error, ib.image.EncodeError):
        return error.cause
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory: {error}".removesuffix(": ")
    return str(error) if isinstance(error, FILE_ERRORS) else f"unexpected {type(error).__name__}: {error}"


def complain(error: BaseException, path: Path | None = None) -> None:
    subject = "" if path is None else f"{printable(path)}: "
    # A cause may quote a file's contents. An error that is about no file may have several lines.
    text = printable(reason(error)) if path else "\n".join(map(printable, reason(error).split("\n")))
    typer.echo(f"error: {subject}{text}", err=True)


def refuse(message: str) -> NoReturn:
    """Ends a command whose arguments make no sense, before it has done anything."""
    typer.echo(f"error: {printable(message)}", err=True)
    raise typer.Exit(2)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
