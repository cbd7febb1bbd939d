"""Where results go: never over an input or each other, and never half written."""

import contextlib
import errno
import functools
import os
import re
import secrets
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

import typer

from inbounds.cli.messages import complain, counted, printable, reason, refuse
from inbounds.cli.permissions import access_for, grant, make_folder_like

T = TypeVar("T")

_IGNORES_CASE = sys.platform in ("darwin", "win32")
_TEMPORARY = re.compile(r"\.inbounds-[0-9a-f]{16}\.tmp")


def comparable(name: str) -> str:
    """The same for all the names that this system's file systems take for one."""
    return unicodedata.normalize("NFC", name).casefold() if _IGNORES_CASE else name


def names_a_folder(output: str) -> bool:
    return output.endswith(("/", os.sep)) or os.path.isdir(output)


def check_targets(sources: Sequence[Path], targets: Sequence[Path]) -> None:
    """Refuses the command if writing each source's target would lose something."""
    inputs = {identity: source for source in sources if (identity := _identity(source))}
    taken: dict[str, Path] = {}
    for source, target in zip(sources, targets, strict=True):
        if overwritten := inputs.get(_identity(target) or (0, 0)):
            refuse(f"writing {target} would overwrite the input {overwritten}; choose another output")
        if os.path.exists(target) and not os.path.isfile(target):
            refuse(f"{target} exists and is not a regular file; choose another output")
        name = comparable(os.path.realpath(target))
        if name in taken:
            refuse(f"{taken[name]} and {source} would both be written to {target}; use separate folders")
        taken[name] = source


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file, links included."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def make_folder(folder: Path, sources: Iterable[Path]) -> None:
    """For the outputs of these files, or of this one folder. Its names tell no more than theirs do."""
    origins = {source if os.path.isdir(source) else source.parent for source in sources}
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        make_folder_like(folder, [each for each in origins if os.path.isdir(each)])
    except OSError as error:
        refuse(f"cannot make the folder {folder}: {reason(error)}")


@contextlib.contextmanager
def replacing(
    target: Path, source: Path, may_exist: bool = True, like: os.stat_result | None = None
) -> Iterator[BinaryIO]:
    """A new file, never more readable than `source`, which takes the place of `target` if the block succeeds.

    `like` is the source's status, if the file is to have its date and its permissions. A link is then
    replaced, not followed, since nobody has checked where it leads.
    """
    target = target if like else Path(os.path.realpath(target))
    temporary = target.with_name(f".inbounds-{secrets.token_hex(8)}.tmp")
    access = access_for(source, target, is_mirror=like is not None)
    try:
        with open(
            temporary, "xb", opener=functools.partial(os.open, mode=0o600 if access else 0o666)
        ) as file:
            yield file
        if access:
            grant(temporary, access)
        if like:
            with contextlib.suppress(OSError):  # Some shares refuse.
                os.utime(temporary, ns=(like.st_atime_ns, like.st_mtime_ns))
        if may_exist or not _linked(temporary, target):
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _linked(file: Path, name: Path) -> bool:
    """Unlike renaming, this fails if the name has been taken meanwhile. Not every file system can do it."""
    try:
        os.link(file, name)
    except OSError:
        if os.path.lexists(name):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        return False
    return True


def is_temporary(name: str) -> bool:
    return _TEMPORARY.fullmatch(name) is not None


def remove_temporaries(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):  # Writing to it will say what is wrong.
            for name in filter(is_temporary, os.listdir(folder)):
                (folder / name).unlink(missing_ok=True)


def deliver_all(
    verb: str,
    device: str,
    sources: Sequence[Path],
    targets: Sequence[Path],
    outcomes: Iterable[T | Exception],
    write: Callable[[BinaryIO, T], str],
) -> None:
    """Writes each result or says why not, and then sums up. The command fails if any file did.

    `write` gives the names of the metadata that it leaves out.
    """
    written = 0
    for source, target, outcome in zip(sources, targets, outcomes, strict=True):
        if isinstance(outcome, Exception):
            complain(outcome, source)
            continue
        try:
            with replacing(target, source) as file:
                left_out = write(file, outcome)
            written += 1
            if left_out:
                typer.echo(printable(f"{verb}: {source}: the output lacks {left_out}"))
        except Exception as error:
            complain(error, target if isinstance(error, OSError) else source)
    share = "" if written == len(sources) else f"{written:,} of "
    typer.echo(f"{verb} {share}{counted(len(sources), 'file')} on {device}")
    if written < len(sources):
        raise typer.Exit(1)
