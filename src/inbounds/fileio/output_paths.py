"""Checks that no output would overwrite an input or another output, and makes the outputs' folder."""

import errno
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from inbounds.fileio.errors import UsageError, describe_error
from inbounds.fileio.inputs import Location, name_of
from inbounds.fileio.permissions import make_folder_like

_IGNORES_CASE = sys.platform in ("darwin", "win32")


def normalise_name(name: str) -> str:
    """Return a key that is equal for any two names that this platform's file systems treat as one."""
    return unicodedata.normalize("NFC", name).casefold() if _IGNORES_CASE else name


def names_folder(output: str) -> bool:
    """Return whether the path is a folder, or ends in a separator and so asks for one."""
    return output.endswith(("/", os.sep)) or os.path.isdir(output)


def check_output_paths(sources: Sequence[Location], output_paths: Sequence[Path]) -> None:
    """Raise UsageError if writing each source's output would overwrite a source or another output."""
    inputs = {
        file_id: source for source in sources if isinstance(source, Path) and (file_id := _file_id(source))
    }
    taken: dict[str, str] = {}
    for source, output_path in zip(sources, output_paths, strict=True):
        if overwritten := inputs.get(_file_id(output_path) or (0, 0)):
            raise UsageError(
                f"writing {output_path} would overwrite the input {overwritten}; choose another output"
            )
        if os.path.exists(output_path) and not os.path.isfile(output_path):
            raise UsageError(f"{output_path} exists and is not a regular file; choose another output")
        name = normalise_name(os.path.realpath(output_path))
        if name in taken:
            raise UsageError(
                f"{taken[name]} and {name_of(source)} would both be written to {output_path}; "
                "use separate folders"
            )
        taken[name] = name_of(source)


def _file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers, which all links to one file share."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def make_output_folder(folder: Path, sources: Iterable[Location], dry_run: bool = False) -> None:
    """Make the folder for the outputs of some files or of one folder. A dry run only checks that it could.

    Only those who can list the sources' folders can list the new one, since file names can be private too.
    """
    origins = {
        source if os.path.isdir(source) else source.parent for source in sources if isinstance(source, Path)
    }
    try:
        if dry_run:
            check_can_make(folder)
        else:
            if not folder.parent.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
            make_folder_like(folder, [each for each in origins if os.path.isdir(each)])
    except OSError as error:
        raise UsageError(f"cannot make the folder {folder}: {describe_error(error)}") from None


def check_can_make(folder: Path) -> None:
    """Raise the OSError that making a folder and its parents would, as far as that can be foreseen."""
    for path in (folder, *folder.parents):
        try:
            os.lstat(path)
        except FileNotFoundError:
            continue
        if not path.is_dir():
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), folder)
        if path != folder and (code := _write_errno(path)):
            raise OSError(code, os.strerror(code), folder)
        return


def check_writable(folder: Path) -> None:
    """Raise the OSError that making a file in a folder would. A folder that is yet to be made passes."""
    if os.path.isdir(folder) and (code := _write_errno(folder)):
        raise OSError(code, os.strerror(code))


def _write_errno(folder: Path) -> int:
    if os.access(folder, os.W_OK | os.X_OK):
        return 0
    return errno.EROFS if os.statvfs(folder).f_flag & os.ST_RDONLY else errno.EACCES
