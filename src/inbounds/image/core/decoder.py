"""The interface between a codec's decoder and the code that all codecs share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.batching.staging import Uploader
from inbounds.batching.streams import Streams, take
from inbounds.image.core import registry
from inbounds.image.core.error_codes import CommonError, decode_error
from inbounds.image.core.options import ContainerOptions, DecodeOptions
from inbounds.image.core.registry import Codec
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.inputs import InputFiles
from inbounds.image.io.sparse import SparseFile
from inbounds.image.metadata import ComponentInfo, ImageInfo


@dataclass
class DecodeJob:
    """The files of one call, what the caller wants of them, and the errors found in them so far."""

    files: InputFiles
    device: str
    options: DecodeOptions
    regions: ib.Array
    """A row (y0, x0, y1, x1) for each file, which is all 0 for the whole image; or no rows at all."""
    spec: StreamSpec
    limits: Limits
    numbered: bool
    """If true, an error says which file of the batch it is about."""
    containers: ContainerOptions | None = None
    """If this is None, a container's file is refused, as it must be where a stream is expected."""
    first: int = 0
    """The index of the first file among those of the call, if the job has only a group of them."""
    opened: dict[str, Any] = field(default_factory=dict)
    """The headers that each container has read, by its name."""
    _errors: dict[int, DecodeError] = field(default_factory=dict, init=False)
    error_codes: ib.Array = field(init=False)
    """An `ErrorCode` for each file, or 0."""
    offsets: ib.Array = field(init=False)
    """The byte of each file at which its error was found."""

    def __post_init__(self) -> None:
        self.error_codes, self.offsets = np.zeros((2, len(self.files.contents)), np.int64)

    def fail(self, index: int, error: DecodeError) -> None:
        """Give a file an error that has no code of its own."""
        self.error_codes[index], self._errors[index] = CommonError.HELD_BY_JOB, error.with_traceback(None)

    def error(self, index: int) -> DecodeError:
        code, offset = int(self.error_codes[index]), int(self.offsets[index])
        name, number = self.files.names.get(index), self.first + index if self.numbered else None
        if code == CommonError.HELD_BY_JOB:
            found = self._errors[index]
            return DecodeError(found.kind, found.cause, found.offset, name, number)
        codecs = [each for each in registry.CODECS if each.transcoder] if self.options.to_rewrite else ()
        formats = registry.list_titles(codecs, self.containers is not None)
        return decode_error(code, offset, self.limits, name, number, formats)

    def raise_first_error(self) -> None:
        if np.count_nonzero(self.error_codes):
            raise self.error(int(self.error_codes.nonzero()[0][0]))

    def contents_of(self, members: ib.Array) -> Streams:
        return take(self.files.contents, members)


class Chunk(Uploader, ABC):
    """The device's work on some files that are decoded together: an upload and a handful of launches."""

    members: ib.Array
    """The indices of the files in the batch."""

    @abstractmethod
    def launch(self) -> tuple[ib.Array, ib.Array]:
        """Queue the upload, the decoding and the download of the errors.

        Return the buffer of pixels, as bytes, and the offset of each file's pixels in it.
        """

    @abstractmethod
    def collect(self) -> None:
        """Add the errors that the device found to the job. The launches must have finished."""


class Decoder(ABC):
    """One codec's part of a job. Its arrays have a row for every file of the batch, even another codec's.

    A codec that decodes only whole images should derive from `codecs.raster.RasterDecoder` instead.
    """

    header_infos: ib.Array
    """A record for each file, with at least these fields:

    `error_code` and `offset`; `described`, which is true if `describe` and `sizes` work for the file;
    `output_shape`, an `OutputShape`; and `variants`, a number that is equal for files that may share a
    chunk. Those must at least have the same type of output.
    """
    section_sizes: ib.Array
    """A row for each file, which says how much it needs of each of a chunk's tables and buffers."""
    chunks_in_flight: int
    min_plans_ahead = 0
    """With several chunks in flight, other threads plan at least so many while this one queues kernels."""
    plans_files_serially = True
    """If planning gives each file only one thread, then chunks of a few files are planned side by side."""
    keeps_given_shapes = False
    """If true, each image fits what the `StreamSpec` says of it, so a container need not check that."""
    output_threads: int
    """The block size for kernels that work on the decoded pixels."""

    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        """Parse the headers of the files with these indices; with None, of all files."""
        self.codec, self.job = codec, job
        if job.files.sparse:
            for index in job.files.sparse if members is None else job.files.sparse.keys() & members.tolist():
                job.files.load(index, self.load_headers)
        if members is None:
            rows = self.parse_headers(job.files.contents, job.regions, slice(None))
            self.header_infos, self.section_sizes = rows
        else:
            regions = job.regions[members] if len(job.regions) else job.regions
            rows = self.parse_headers(job.contents_of(members), regions, members)
            self.header_infos = scatter(rows[0], members, job)
            self.section_sizes = scatter(rows[1], members, job)
        self.report(slice(None) if members is None else members)

    def report(self, members: ib.Array | slice) -> None:
        """Copy the errors of these files from `header_infos` to the job."""
        if changed := list(self.job.files.changed):
            for name, value in (("error_code", CommonError.CHANGED), ("offset", 0), ("described", False)):
                self.header_infos[name][changed] = value
        self.job.error_codes[members] = self.header_infos["error_code"][members]
        self.job.offsets[members] = self.header_infos["offset"][members]

    def load_headers(self, file: SparseFile) -> None:
        """Load all of a sparse file that `parse_headers` will read. By default that is the whole file."""
        file.read(0, file.size)

    @abstractmethod
    def parse_headers(
        self, files: Streams, regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        """Return the rows of `header_infos` and `section_sizes` for these files, which `members` selects."""

    @abstractmethod
    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        """Return the fraction of a chunk that each file takes. Pixels that are not kept count as scratch."""

    @abstractmethod
    def plan(self, members: ib.Array) -> Chunk | None:
        """Do the host's work on files of equal `variants`. Return None after reporting an error in any."""

    @abstractmethod
    def sizes(self) -> ib.Array:
        """Return the height and width of each whole image. A row is valid if its file is `described`."""

    def reduced_areas(self) -> ib.Array:
        """Return the area (y0, x0, y1, x1) of the full-size image that each reduced output shows, as floats.

        A row may be zeros if its file is not reduced.
        """
        return np.zeros((len(self.job.error_codes), 4))

    def coding_keys(self) -> list[ib.Array]:
        """Return columns that differ between files of one output shape whose samples mean different things.

        With them a container describes one file for all whose depths, colour evidence and process are equal.
        """
        return []

    def may_be_cmyk(self) -> ib.Array:
        """Return false for each file that is known not to be CMYK without a call to `describe`."""
        return self.header_infos["output_shape"]["channels"] >= 4

    def gives_indices(self) -> ib.Array:
        """Return true for each of this decoder's files whose output is the indices of its palette."""
        return np.zeros(len(self.job.error_codes), bool)

    @abstractmethod
    def describe(self, index: int) -> ImageInfo:
        """Describe a file that is `described`. If that finds an error, record it in the job and raise it."""

    @abstractmethod
    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        """Return a file's components, each with the size that it has after the region and the reduction."""


def scatter(rows: ib.Array, members: ib.Array, job: DecodeJob) -> ib.Array:
    """Return an array with a row for every file of the job, which is zeros but for those of `members`."""
    scattered = np.zeros((len(job.error_codes), *rows.shape[1:]), rows.dtype)
    scattered[members] = rows
    return scattered
