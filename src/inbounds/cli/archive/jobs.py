"""What is to be done with a file, and what came of it. Both travel to and from a cluster's workers."""

import enum
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from inbounds.image.core.sniff import FileType

SUFFIXES = {FileType.JPEG: ".jph", FileType.JP2: ".jph", FileType.CODESTREAM: ".j2c"}
"""Of what each kind of file becomes. Any other keeps its name."""

_GROUP_BYTES, _GROUP_FILES = 64 << 20, 256


class Options(NamedTuple):
    device: str
    step: float | None
    force: bool
    verify: bool
    is_tree: bool
    """Files that are no images are copied, and outputs take their sources' dates and permissions."""
    slides: bool = False
    """DICOM slides are converted, not copied."""


class Job(NamedTuple):
    source: Path
    folder: Path
    name: str
    """Of the output."""
    stem: str | None = None
    """Of the output, if it becomes an HTJ2K file and its name is to say so."""
    size: int = 0

    @property
    def target(self) -> Path:
        return self.folder / self.name

    def target_for(self, contents: FileType) -> Path:
        is_renamed = self.stem is not None and contents in SUFFIXES
        return self.folder / f"{self.stem}{SUFFIXES[contents]}" if is_renamed else self.target


class Status(enum.Enum):
    TRANSCODED = "transcoded"
    COPIED = "copied"
    DONE = "already done"
    SKIPPED = "skipped"
    FAILED = "failed"
    LATER = "left for the end"


class Outcome(NamedTuple):
    status: Status
    note: str = ""
    size: int = 0
    """Of what was written."""
    is_fatal: bool = False
    """The other files would fail alike."""


def in_groups(jobs: Iterable[Job], most_files: int = _GROUP_FILES) -> Iterator[list[Job]]:
    """Enough for a batch to fill a GPU, and little enough to lose."""
    group: list[Job] = []
    total = 0
    for job in jobs:
        if group and (total + job.size > _GROUP_BYTES or len(group) >= min(most_files, _GROUP_FILES)):
            yield group
            group, total = [], 0
        group.append(job)
        total += job.size
    if group:
        yield group
