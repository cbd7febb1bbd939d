"""A chunk: some streams that are decompressed together, and the places of their outputs."""

import math

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.staging import Uploader
from inbounds.compression.error_codes import StreamError

OUTPUT_ALIGNMENT = 16


@ib.struct
class Stream(Record):
    """A stream is `data[start:end]`, at any alignment. Its output may take `capacity` bytes of `out`."""

    start: int
    end: int
    out_start: int
    """This is a multiple of `OUTPUT_ALIGNMENT`. The bytes up to the next multiple after the capacity exist,
    and belong to no other stream."""
    capacity: int


@ib.struct
class Outcome(Record):
    """What became of a stream. It starts as zeros."""

    size: int
    """How many bytes at the start of the output are decoded. The rest of its capacity may hold anything."""
    error_code: int
    offset: int
    """The byte of the stream at which the error was found."""

    def fail(self, error_code: int, offset: int) -> bool:
        """Record an error, unless there is one already. Return False, so that a check can return it."""
        if not self.error_code:
            self.error_code, self.offset = error_code, offset
        return False


@ib.struct
class ChunkArrays:
    """The argument of a decompressor's kernels. `data` and `out` are bytes, in whole aligned words."""

    data: ib.Array
    out: ib.Array
    streams: ib.Array
    outcomes: ib.Array

    def source(self, index: int) -> ib.Array:
        stream = self.streams[index]
        return self.data[stream.start : stream.end]

    def target(self, index: int) -> ib.Array:
        stream = self.streams[index]
        return self.out[stream.out_start :][: stream.capacity]

    def record(self, index: int, outcome: Outcome, writes: bool) -> None:
        """Store a stream's outcome. If it is only measured and is too long, its size passes its capacity."""
        self.outcomes[index] = outcome
        if not writes and outcome.error_code == StreamError.TOO_LONG:
            self.outcomes[index].size = outcome.size + 1


@ib.struct
class ListedArrays(ChunkArrays):
    """A CPU reads these streams where they are. A stream's `start` is its index in `data`."""

    data: ib.Ragged

    def source(self, index: int) -> ib.Array:
        return self.data[self.streams[index].start]


class StreamChunk:
    """The host's side of a chunk.

    Its tables are uploaded when `arrays` is first read. So a decompressor that uploads its own tables before
    that needs only one upload.
    """

    usual_bytes: float = math.inf
    """The batch's `chunk_bytes`, if this chunk may be larger. Fewer chunks are then in flight beside it."""

    def __init__(
        self, uploader: Uploader, host_data: ib.Array, data: ib.Array, streams: ib.Array, out: ib.Array
    ) -> None:
        """`data` is the device's copy of `host_data`, and `streams` is a host array of `Stream`."""
        self.uploader, self.host_data, self.streams = uploader, host_data, streams
        self._buffers = data, out
        self._tables = uploader.defer(streams, np.zeros(len(streams), Outcome.dtype))
        self._arrays: ChunkArrays | None = None

    @property
    def arrays(self) -> ChunkArrays:
        if self._arrays is None:
            kind = ListedArrays if isinstance(self._buffers[0], list) else ChunkArrays
            self._arrays = kind(*self._buffers, *self.uploader.resolve(self._tables))
        return self._arrays

    def __len__(self) -> int:
        return len(self.streams)


def stream_table(starts: ib.Array, lengths: ib.Array, capacities: ib.Array) -> tuple[ib.Array, int]:
    """Return an array of `Stream` whose outputs follow one another, and the bytes that they need in all."""
    padded = (capacities + (OUTPUT_ALIGNMENT - 1)) & -OUTPUT_ALIGNMENT
    streams, ends = np.empty(len(starts), Stream.dtype), padded.cumsum()
    streams["start"], streams["end"] = starts, starts + lengths
    streams["out_start"], streams["capacity"] = ends - padded, capacities
    return streams, int(ends[-1])
