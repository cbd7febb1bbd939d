"""What the decoder of a format gives to the code that all formats share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

import inbounds as ib
from inbounds.image.core.error_codes import Problem, decode_error
from inbounds.image.core.request import Request
from inbounds.image.core.staging import Uploader
from inbounds.image.errors import DecodeError
from inbounds.image.io.inputs import Files
from inbounds.image.io.sparse import SparseFile
from inbounds.image.limits import Limits
from inbounds.image.metadata import ComponentInfo, ImageInfo


@dataclass
class Task:
    """Some files, what is wanted of them, and the problems that each stage has found with them."""

    files: Files
    device: str
    request: Request
    regions: ib.Array
    """Empty, or a row (y0, x0, y1, x1) per file, which is all 0 for the whole image."""
    tables: list[bytes]
    """JPEG tables that are kept apart: for each file, or once for all."""
    limits: Limits
    numbered: bool
    """Errors say which file of the batch they are about."""
    problems: ib.Array = field(init=False)
    offsets: ib.Array = field(init=False)

    def __post_init__(self) -> None:
        self.problems, self.offsets = np.zeros((2, len(self.files.contents)), np.int64)

    def error(self, index: int) -> DecodeError:
        problem, offset = int(self.problems[index]), int(self.offsets[index])
        name = self.files.names.get(index)
        return decode_error(problem, offset, self.limits, name, index if self.numbered else None)

    def raise_first_error(self) -> None:
        if np.count_nonzero(self.problems):
            raise self.error(int(self.problems.nonzero()[0][0]))

    def contents_of(self, members: ib.Array) -> list[ib.Array]:
        return list(map(self.files.contents.__getitem__, members.tolist()))


class Chunk(Uploader, ABC):
    """The device's work on some files that are decoded together: an upload and a handful of launches."""

    members: ib.Array
    """Their places in the batch."""

    @abstractmethod
    def launch(self) -> tuple[ib.Array, ib.Array]:
        """Queue the upload, the decoding and the return of the verdicts.

        Gives the buffer of pixels, and the byte at which each file's are.
        """

    @abstractmethod
    def collect(self) -> None:
        """Add what the device found wrong to the task's problems. The launches must have finished."""


class Decoder(ABC):
    """One format's view of a task. Files are always named by their places in the whole batch."""

    summaries: ib.Array
    """A record per file, with at least `problem`, `offset`, `described`, `shown` and `variants`."""
    needs: ib.Array
    """A row per file: how much it takes of each table and buffer."""
    chunks_in_flight: int
    output_threads: int

    def __init__(self, task: Task, members: ib.Array | None) -> None:
        """Read the headers of these files, by default all."""
        self.task = task
        for index in task.files.sparse:
            task.files.load(index, self._load_headers)
        if members is None:
            self.summaries, self.needs = self._survey(task.files.contents, task.regions, slice(None))
        else:
            regions = task.regions[members] if len(task.regions) else task.regions
            found = self._survey(task.contents_of(members), regions, members)
            self.summaries, self.needs = (_spread(rows, members, len(task.problems)) for rows in found)
        self.report(slice(None) if members is None else members)

    def report(self, members: ib.Array | slice) -> None:
        """Pass these files' problems from their summaries to the task."""
        if changed := list(self.task.files.changed):
            for name, value in (("problem", Problem.CHANGED), ("offset", 0), ("described", False)):
                self.summaries[name][changed] = value
        self.task.problems[members] = self.summaries["problem"][members]
        self.task.offsets[members] = self.summaries["offset"][members]

    @abstractmethod
    def _load_headers(self, file: SparseFile) -> None:
        """Read all that the survey will look at, if the file is of this format."""

    @abstractmethod
    def _survey(
        self, files: list[ib.Array], regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        """The summaries and the needs of these files."""

    @abstractmethod
    def shares(self, keeps_pixels: bool) -> ib.Array:
        """The fraction of a chunk that each file takes. Pixels that are not kept count as scratch memory."""

    @abstractmethod
    def plan(self, members: ib.Array) -> Chunk | None:
        """The host's work on files of equal `variants`. Gives None if it found a problem with any of them."""

    @abstractmethod
    def sizes(self) -> ib.Array:
        """The height and width of each file that is `described`, whatever is wanted of it."""

    @abstractmethod
    def may_be_cmyk(self) -> ib.Array:
        """For each file, whether it is worth describing to find out."""

    @abstractmethod
    def describe(self, index: int) -> ImageInfo: ...

    @abstractmethod
    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        """A file's components, with the sizes of their wanted parts."""


def _spread(rows: ib.Array, places: ib.Array, count: int) -> ib.Array:
    spread = np.zeros((count, *rows.shape[1:]), rows.dtype)
    spread[places] = rows
    return spread
