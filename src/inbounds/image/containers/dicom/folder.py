"""Lists the files in folders, and decides which of those that are not DICOM may once have been slices."""

import errno
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from inbounds.batching.errors import DecodeError, Kind
from inbounds.batching.lazy_import import load
from inbounds.image.core.sniff import FAILED_DOWNLOADS, FileType, describe_mistake
from inbounds.image.io.urls import Url, own_path

DICOMDIR_CLASS = "1.2.840.10008.1.3.10"

_SUFFIXES = ".dcm", ".dicom", ".ima"
_SERIAL = re.compile(r"[a-f]*\d[\da-f]*(?:[-.][\da-f]*\d[\da-f]*)*")  # A number, a UID or a hash.
_FOLDERS = re.compile(rf"[^\0]*[/{re.escape(os.sep)}]")
_NOT_AN_IMAGE = re.compile(
    "Directory|SR Storage|Document|Presentation State|Waveform|Encapsulated|Raw Data"
    "|RT .*(Plan|Structure Set|Record)"
)


class NonDicomFile(NamedTuple):
    """A file that is not DICOM."""

    name: str
    kind: Kind
    cause: str
    is_suspect: bool
    """Whether it has a DICOM extension, or looks like a failed copy and has no other format's extension."""

    @classmethod
    def of(cls, name: str, found: FileType | int) -> "NonDicomFile":
        """`found` is the file's type, or else the errno that says why it is not a regular file."""
        path = Path(own_path(name))
        is_named = path.suffix.lower() in _SUFFIXES
        may_be_named = is_named or not path.suffix[1:].isalpha()
        if found == errno.ESPIPE:
            return cls(name, "unsupported", "this is a pipe or a device", is_named)
        if not isinstance(found, FileType):
            return cls(name, "unsupported", "this link leads nowhere", may_be_named)
        if found is FileType.EMPTY:
            return cls(name, "truncated", "the input is empty", may_be_named)
        cause = "this is not a DICOM file" if found is FileType.UNKNOWN else describe_mistake(found)
        return cls(name, "unsupported", cause, may_be_named if found in FAILED_DOWNLOADS else is_named)

    @property
    def path(self) -> Path:
        return Path(own_path(self.name))

    @property
    def error(self) -> DecodeError:
        return DecodeError(self.kind, f"{self.cause}; it may be a lost slice", None, self.name)


def has_non_image_class(path: str) -> bool:
    """Whether a file's SOP class shows, however damaged the rest is, that it is no slice."""
    kind = load(".containers.dicom.parsing").sop_class_at(path)
    return bool(kind and _NOT_AN_IMAGE.search(kind.name))


def is_dicomdir(path: str) -> bool:
    return bool(load(".containers.dicom.parsing").sop_class_at(path) == DICOMDIR_CLASS)


def is_folder(path: str) -> bool:
    return bool(load(".io.remote.source:is_folder")(path)) if isinstance(path, Url) else os.path.isdir(path)


def walk(root: str) -> tuple[list[str], list[OSError]]:
    """List the files under a folder, and give the errors of the subfolders that cannot be listed.

    Links are followed, but never to a visited folder or an ancestor.
    """
    errors: list[OSError] = []
    if isinstance(root, Url):
        return load(".io.remote.source:list_folder")(root), errors
    pending, seen, files = [Path(root)], {Path(root).resolve()}, []
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
        except OSError as error:
            if folder == Path(root):
                raise
            errors.append(error)
            continue
        folders = {entry.name for entry in entries if _is_folder(entry)}
        prefix = str(folder / "_")[:-1]
        files += sorted([prefix + entry.name for entry in entries if entry.name not in folders])
        for name in sorted(folders):
            if (inner := (folder / name).resolve()) not in seen and not folder.resolve().is_relative_to(
                inner
            ):
                seen.add(inner)
                pending.append(folder / name)
    return files, errors


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Only a link needs a system call, and one that loops is not a folder."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def lost_slices(non_dicom: Sequence[NonDicomFile], slices: Sequence[str], has_gap: bool) -> list[DecodeError]:
    """The errors for non-DICOM files that may be lost slices of the series whose files are `slices`.

    The loss of a first or last slice leaves no gap, so a file's name is evidence too.
    """
    candidates = [(each, _SERIAL.sub("#", each.path.name.lower())) for each in non_dicom]
    if not (
        candidates := [(each, pattern) for each, pattern in candidates if each.is_suspect or "#" in pattern]
    ):
        return []
    patterns = set(
        _SERIAL.sub("#", _FOLDERS.sub("", "\0".join(map(own_path, slices))).lower()).split("\0")
    ) - {""}

    def may_be_slice(other: NonDicomFile, pattern: str) -> bool:
        is_plausible = "#" in pattern or other.path.suffix.lower() in _SUFFIXES
        return pattern in patterns or (
            other.is_suspect and (has_gap or (is_plausible and len(patterns) != 1))
        )

    return [other.error for other, pattern in candidates if may_be_slice(other, pattern)]
