"""What the decoder of a format gives to the code that all formats share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

import inbounds as ib
from inbounds.image.core.error_codes import CommonError, decode_error
from inbounds.image.core.options import DecodeOptions
from inbounds.image.core.staging import Uploader
from inbounds.image.errors import DecodeError
from inbounds.image.io.inputs import InputFiles
from inbounds.image.io.sparse import SparseFile
from inbounds.image.limits import Limits
from inbounds.image.metadata import ComponentInfo, ImageInfo


@dataclass
class DecodeJob:
    """Some files, what is wanted of them, and the problems that each stage has found with them."""

    files: InputFiles
    device: str
    options: DecodeOptions
    regions: ib.Array
    """Empty, or a row (y0, x0, y1, x1) per file, which is all 0 for the whole image."""
    tables: list[bytes]
    """JPEG tables that are kept apart: for each file, or once for all."""
    limits: Limits
    numbered: bool
    """Errors say which file of the batch they are about."""
    error_codes: ib.Array = field(init=False)
    offsets: ib.Array = field(init=False)

    def __post_init__(self) -> None:
        self.error_codes, self.offsets = np.zeros((2, len(self.files.contents)), np.int64)

    def error(self, index: int) -> DecodeError:
        error_code, offset = int(self.error_codes[index]), int(self.offsets[index])
        name = self.files.names.get(index)
        return decode_error(error_code, offset, self.limits, name, index if self.numbered else None)

    def raise_first_error(self) -> None:
        if np.count_nonzero(self.error_codes):
            raise self.error(int(self.error_codes.nonzero()[0][0]))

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

    header_infos: ib.Array
    """A record per file, with at least `error_code`, `offset`, `described`, `output_shape` and `variants`."""
    section_sizes: ib.Array
    """A row per file: how much it takes of each table and buffer."""
    chunks_in_flight: int
    output_threads: int

    def __init__(self, job: DecodeJob, members: ib.Array | None) -> None:
        """Read the headers of these files, by default all."""
        self.job = job
        for index in job.files.sparse:
            job.files.load(index, self._load_headers)
        if members is None:
            self.header_infos, self.section_sizes = self._survey(job.files.contents, job.regions, slice(None))
        else:
            regions = job.regions[members] if len(job.regions) else job.regions
            found = self._survey(job.contents_of(members), regions, members)
            self.header_infos, self.section_sizes = (
                _spread(rows, members, len(job.error_codes)) for rows in found
            )
        self.report(slice(None) if members is None else members)

    def report(self, members: ib.Array | slice) -> None:
        """Pass these files' problems from their summaries to the task."""
        if changed := list(self.job.files.changed):
            for name, value in (("error_code", CommonError.CHANGED), ("offset", 0), ("described", False)):
                self.header_infos[name][changed] = value
        self.job.error_codes[members] = self.header_infos["error_code"][members]
        self.job.offsets[members] = self.header_infos["offset"][members]

    @abstractmethod
    def _load_headers(self, file: SparseFile) -> None:
        """Read all that the survey will look at, if the file is of this format."""

    @abstractmethod
    def _survey(
        self, files: list[ib.Array], regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        """The summaries and the needs of these files."""

    @abstractmethod
    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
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
