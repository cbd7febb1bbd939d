"""Finds the DICOM files in a folder, and the other files that may once have been slices."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from inbounds.image.containers.dicom.parsing import sop_class_at
from inbounds.image.core.sniff import FAILED_DOWNLOADS, HEAD_SIZE, FileType, describe_mistake, file_type
from inbounds.image.errors import DecodeError, Kind
from inbounds.image.io.files import open_regular

_SUFFIXES = ".dcm", ".dicom", ".ima"
_SERIAL = re.compile(r"[a-f]*\d[\da-f]*(?:[-.][\da-f]*\d[\da-f]*)*")  # A number, a UID or a hash.
_NOT_AN_IMAGE = re.compile(
    "Directory|SR Storage|Document|Presentation State|Waveform|Encapsulated|Raw Data"
    "|RT .*(Plan|Structure Set|Record)"
)


class NonDicomFile(NamedTuple):
    """A file that is not DICOM."""

    path: Path
    kind: Kind
    cause: str
    is_suspect: bool
    """Whether it has a DICOM extension, or looks like a failed copy and has no other format's extension."""

    @property
    def error(self) -> DecodeError:
        return DecodeError(self.kind, f"{self.cause}; it may be a lost slice", None, str(self.path))


def search(folder: Path) -> tuple[list[Path], list[NonDicomFile]]:
    """Sort the files at any depth of a folder, by their contents, into DICOM files and others."""
    files, non_dicom = [], []
    for path in _walk(folder):
        is_named = path.suffix.lower() in _SUFFIXES
        may_be_named = is_named or not path.suffix[1:].isalpha()
        if not os.path.isfile(path):
            is_link = not os.path.exists(path)
            cause = "this link leads nowhere" if is_link else "this is a pipe or a device"
            non_dicom.append(NonDicomFile(path, "unsupported", cause, may_be_named if is_link else is_named))
            continue
        with open_regular(path) as file:
            contents = file_type(file.read(HEAD_SIZE))
        if contents is FileType.DICOM:
            files.append(path)
        elif contents is FileType.EMPTY:
            non_dicom.append(NonDicomFile(path, "truncated", "the input is empty", may_be_named))
        else:
            cause = "this is not a DICOM file" if contents is FileType.UNKNOWN else describe_mistake(contents)
            is_suspect = may_be_named if contents in FAILED_DOWNLOADS else is_named
            non_dicom.append(NonDicomFile(path, "unsupported", cause, is_suspect))
    return files, non_dicom


def has_non_image_class(path: Path) -> bool:
    """Whether a file's SOP class shows, however damaged the rest is, that it is no slice."""
    return bool((kind := sop_class_at(path)) and _NOT_AN_IMAGE.search(kind.name))


def _walk(root: Path) -> Iterator[Path]:
    """Yield the files under a folder. Links are followed, but never to a visited folder or an ancestor."""
    pending, seen = [root], {root.resolve()}
    while pending:
        folder = pending.pop()
        for path in sorted(folder.iterdir()):
            if path.name.startswith("."):
                continue
            if not os.path.isdir(path):
                yield path
            elif (inner := path.resolve()) not in seen and not folder.resolve().is_relative_to(inner):
                seen.add(inner)
                pending.append(path)


def lost_slices(non_dicom: Sequence[NonDicomFile], slices: Sequence[str], has_gap: bool) -> list[DecodeError]:
    """The errors for non-DICOM files that may be lost slices of the series whose files are `slices`.

    The loss of a first or last slice leaves no gap, so a file's name is evidence too.
    """
    patterns = {_pattern(Path(name)) for name in slices}

    def may_be_slice(other: NonDicomFile) -> bool:
        if (pattern := _pattern(other.path)) in patterns and (other.is_suspect or "#" in pattern):
            return True
        is_plausible = "#" in pattern or other.path.suffix.lower() in _SUFFIXES
        return other.is_suspect and (has_gap or (is_plausible and len(patterns) != 1))

    return [other.error for other in non_dicom if may_be_slice(other)]


def _pattern(path: Path) -> str:
    return _SERIAL.sub("#", path.name.lower())
