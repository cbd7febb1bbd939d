"""The base of the decoders by which `decode` and its like take a container's files as pictures."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.features import block_threads
from inbounds.batching.rounding import round_up
from inbounds.batching.scheduler import own_stream
from inbounds.image.core.decoder import Chunk, DecodeJob, Decoder
from inbounds.image.core.error_codes import CommonError, missing_frame_error
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.registry import Codec
from inbounds.image.core.shape import PLANE_ALIGNMENT, OutputShape
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.sparse import SparseFile
from inbounds.image.metadata import ComponentInfo, ImageInfo

Opened = TypeVar("Opened")

FILE_ERRORS = DecodeError, FileChangedError
"""The errors that fail one file of a batch, and not the call."""

_CHANGED = DecodeError(CommonError.CHANGED.kind, CommonError.CHANGED.cause, 0)
_CODING_FIELDS = "reversible", "colour_transform", "progression", "layers", "block_size", "restart_interval"
TYPE_BITS = 6
_HEADER = np.dtype(
    [
        ("error_code", np.int64),
        ("offset", np.int64),
        ("variants", np.int64),
        ("size", np.int64, 2),
        ("region", np.int64, 4),
        ("frames", np.int64),
        ("output_shape", OutputShape.dtype),
        ("described", bool),
    ],
    align=True,
)


def type_code(shapes: ib.Array) -> ib.Array:
    """Return a number of `TYPE_BITS` bits for the sample type of each `OutputShape`."""
    return shapes["itemsize"] << 2 | shapes["is_float"] << 1 | shapes["signed"]


def with_coding(info: ImageInfo, coded: ImageInfo | None) -> ImageInfo:
    """Add to the description of a container's file what only the headers of its codestream can say."""
    if coded is None:
        return info
    if len(coded.components) == len(info.components):
        info = with_subsampling(info, [each.subsampling for each in coded.components])
    return dataclasses.replace(info, **{name: getattr(coded, name) for name in _CODING_FIELDS})


def with_subsampling(info: ImageInfo, factors: Sequence[tuple[float, float]]) -> ImageInfo:
    """Give each component its factors (across, down), and the size that they leave it."""
    components = tuple(
        ComponentInfo(math.ceil(info.width / x), math.ceil(info.height / y), each.bits, each.signed, (x, y))
        for each, (x, y) in zip(info.components, factors, strict=True)
    )
    return dataclasses.replace(info, components=components)


class ContainerDecoder(Decoder, Generic[Opened]):
    """Gives one frame of each file. The streams of a chunk's files are decoded as a batch of their own.

    A subclass numbers its files from 0, as *rows*. `indices` has the index in the batch of each.
    """

    chunks_in_flight = 2
    chunk_bytes = 512 << 20
    """The most that the pixels of one chunk may take."""
    reader: str
    """The function that reads all of a file's frames, for messages."""

    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array) -> None:
        assert job.containers
        self.indices, self.options, self.output_threads = members, job.containers, block_threads(job.device)
        super().__init__(codec, job, members)

    @abstractmethod
    def open(self) -> Opened:
        """Read the files' own headers. This is done once for a call, however often they are parsed."""

    @abstractmethod
    def read_headers(self, headers: ib.Array) -> None:
        """Set each file's `size`, `frames` and `described`, or `fail` it."""

    @abstractmethod
    def choose_outputs(self, headers: ib.Array) -> None:
        """Set the `output_shape` of each good file's `region`, and any `variants` besides its type."""

    @abstractmethod
    def decode(self, chunk: "ContainerChunk", rows: ib.Array) -> tuple[ib.Array, ib.Array]:
        """Decode some files, and `fail` the bad ones. Return a flat array, and where each starts in it."""

    @property
    def opened(self) -> Opened:
        if self.codec.name not in self.job.opened:
            self.job.opened[self.codec.name] = self.open()
        opened: Opened = self.job.opened[self.codec.name]
        return opened

    def row_of(self, index: int) -> int:
        return int(self.indices.searchsorted(index))

    def fail(self, row: int, error: Exception) -> None:
        """Give a file one of the `FILE_ERRORS`, unless it has an error."""
        if not self._headers["error_code"][row]:
            self._headers["error_code"][row] = CommonError.HELD_BY_JOB
            self.job.fail(int(self.indices[row]), error if isinstance(error, DecodeError) else _CHANGED)

    def refuse(self, is_wrong: ib.Array, code: int) -> None:
        """Give an error code to each of these files that has no error."""
        codes = self._headers["error_code"]
        codes[is_wrong & (codes == 0)] = code

    def load_headers(self, file: SparseFile) -> None:
        """Load nothing, since a container reads what it needs from the file's source."""

    def parse_headers(
        self, files: Any, regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        self._headers = headers = np.zeros(len(files), _HEADER)
        self.read_headers(headers)
        shapes, options = headers["output_shape"], self.job.options
        if options.only_describe:
            return headers, np.zeros(len(headers))
        counts, frame = headers["frames"], self.options.frame
        if frame is not None:
            for row in np.flatnonzero(counts <= frame).tolist():
                self.fail(row, missing_frame_error(frame, counts[row]))
        headers["region"][:, 2:] = headers["size"]
        if len(regions):
            self.refuse((regions[:, 2:] > headers["size"]).any(axis=1), CommonError.REGION)
            headers["region"] = np.where(regions[:, 2:3] > 0, regions, headers["region"])
        self.choose_outputs(headers)
        # This comes after the errors that no choice of a frame would mend, such as an unknown compression.
        for row in np.flatnonzero(counts > 1).tolist() if frame is None else ():
            cause = f"it has {counts[row]:,} frames: choose one with `frame`, or use `{self.reader}`"
            self.fail(row, DecodeError("request", cause, None))
        headers["variants"] = headers["variants"] << TYPE_BITS | type_code(shapes)
        sizes = np.prod([shapes[name] for name in ("height", "width", "channels", "itemsize")], 0, np.float64)
        self.refuse(sizes == 0, CommonError.NO_PIXELS)
        self.refuse(sizes > options.max_bytes, CommonError.IMAGE_SIZE)
        self.refuse((shapes["channels"] < 3) & (options.color == ColorOverride.YCBCR), CommonError.NOT_YCBCR)
        return headers, sizes

    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        return self.section_sizes / self.chunk_bytes

    def plan(self, members: ib.Array) -> Chunk:
        return ContainerChunk(self, members)

    def sizes(self) -> ib.Array:
        return self.header_infos["size"]

    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        raise NotImplementedError("`decode_components` does not take containers")


class ContainerChunk(Chunk):
    def __init__(self, decoder: ContainerDecoder[Any], members: ib.Array) -> None:
        super().__init__(decoder.job.device)
        self.decoder, self.members = decoder, members
        self._arrays: list[ib.Array] = []

    def allocate(self, sizes: ib.Array, dtype: np.dtype[Any]) -> tuple[ib.Array, ib.Array]:
        """Make a flat array for images of so many samples, and give it with the start of each.

        Any stream may use it at once, and it lives as long as the chunk.
        """
        rooms = round_up(sizes * dtype.itemsize, PLANE_ALIGNMENT) // dtype.itemsize
        with own_stream(self.device):
            self._arrays.append(ib.empty(int(rooms.sum()), dtype, self.device))
        return self._arrays[-1], rooms.cumsum() - rooms

    def launch(self) -> tuple[ib.Array, ib.Array]:
        pixels, starts = self.decoder.decode(self, self.decoder.indices.searchsorted(self.members))
        return pixels.view(np.uint8), starts * pixels.dtype.itemsize

    def collect(self) -> None:
        """Do nothing: `launch` has waited for the codecs, and has recorded their errors."""
