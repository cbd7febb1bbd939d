"""The steps that undo a chunk's compressors, checksums and filters. Each takes a group of chunks at once."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.batching.error_codes import kind_and_cause
from inbounds.batching.errors import DecodeError, Kind
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.batching.rounding import ceil_div, round_up
from inbounds.batching.staging import Uploader
from inbounds.compression import checksums
from inbounds.compression.batch import Batch
from inbounds.compression.chunk import OUTPUT_ALIGNMENT, StreamChunk, stream_table
from inbounds.compression.decompressor import decompressor_for
from inbounds.plugins.zarr.boxes import Boxes, copy_boxes
from inbounds.plugins.zarr.selection import Shape, dense_strides

CHECKSUM_BYTES = 4
_CRC_PIECE_BYTES = 4096
_CRC32C = checksums.crc_constants(0x82F63B78)


class Chunks(NamedTuple):
    """A group of chunks between two stages, as ranges of a buffer of bytes on the device."""

    data: ib.Array
    starts: ib.Array
    lengths: ib.Array
    host_data: ib.Array = None
    """The host's copy of `data`, which a decompressor needs. A stage's new buffer has none."""


class Work(Uploader):
    """The queued work on one group. An error's `index` is that of its chunk in the group."""

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.checks: list[Callable[[], None]] = []

    def run(self, stages: Iterable["Stage"], chunks: Chunks) -> Chunks:
        for stage in stages:
            chunks = stage.decode(self, chunks)
        return chunks

    def check(self) -> None:
        """Raise the first error that the device found. The work must have finished."""
        for check in self.checks:
            check()

    def new_chunks(self, count: int, size: int) -> Chunks:
        pitch = round_up(size, OUTPUT_ALIGNMENT)
        data = ib.empty(count * pitch, np.uint8, self.device)
        return Chunks(data, np.arange(count) * pitch, np.full(count, size))


def run_on_host(stages: Iterable["Stage"], streams: ib.Slices) -> ib.Slices:
    work, chunks = Work("cpu"), Chunks(streams.buffer, streams.starts, streams.lengths, streams.buffer)
    for stage in stages:
        chunks = stage.decode(work, chunks)
        work.check()
    return ib.Slices(chunks.data, chunks.starts, chunks.lengths)


def refuse_any(is_bad: ib.Array, kind: Kind, cause: Callable[[int], str]) -> None:
    """Raise an error for the first bad chunk, if there is one. `cause` describes a chunk from its index."""
    if is_bad.any():
        index = int(is_bad.argmax())
        raise DecodeError(kind, cause(index), None, index=index)


class Stage(ABC):
    def memory(self, lengths: ib.Array, device: str) -> Any:
        """Return the bytes that the stage allocates for each chunk, given the chunks' stored lengths."""
        return 0

    @abstractmethod
    def decode(self, work: Work, chunks: Chunks) -> Chunks:
        """Queue the stage's kernels, and add any check of their results to `work`."""


@dataclass(frozen=True)
class Crc32c(Stage):
    is_at_start: bool

    def decode(self, work: Work, chunks: Chunks) -> Chunks:
        lengths = chunks.lengths - CHECKSUM_BYTES
        refuse_any(lengths <= 0, "truncated", lambda _: "the chunk has no bytes besides its checksum")
        starts = chunks.starts + CHECKSUM_BYTES * self.is_at_start
        stated = chunks.starts if self.is_at_start else starts + lengths
        tables = work.upload_all(
            np.zeros(len(starts), np.uint32), np.stack([starts, lengths, stated], axis=1)
        )
        _add_crcs.forall((len(starts), ceil_div(int(lengths.max()), _CRC_PIECE_BYTES)))(*tables, chunks.data)
        residues = work.fetch(tables[0])
        work.checks.append(lambda: refuse_any(residues != 0, "damaged", lambda _: "its CRC-32C is wrong"))
        return chunks._replace(starts=starts, lengths=lengths)


@ib.kernel
def _add_crcs(residues: ib.Array, places: ib.Array, data: ib.Array) -> None:
    """Add the terms of a chunk's pieces, which count from its end, to its stated CRC. The sum must be 0."""
    index, following = ib.global_id(0), ib.global_id(1) * _CRC_PIECE_BYTES
    start, end = places[index, 0], places[index, 1] - following
    if end > 0:
        crc = checksums.crc32(data[start + max(end - _CRC_PIECE_BYTES, 0) : start + end], 0, _CRC32C)
        stated = 0 if following else little_endian(data, places[index, 2], CHECKSUM_BYTES)
        ib.atomic_xor(residues, index, checksums.shift_crc32(crc, following, _CRC32C) ^ ib.u32(stated))


@dataclass(frozen=True)
class Decompress(Stage):
    codec: str
    header_bytes: int
    """The bytes before the stream, in which its size is repeated."""
    size: int
    is_size_exact: bool
    """If false, the output is compressed too, and `size` only bounds it. The stage then runs on the host."""

    def memory(self, lengths: ib.Array, device: str) -> Any:
        if not self.is_size_exact:
            return self.size
        sizes = np.full_like(lengths, self.size)
        return sizes + decompressor_for(self.codec, device).scratch_bytes(lengths, sizes)

    def decode(self, work: Work, chunks: Chunks) -> Chunks:
        starts, lengths = chunks.starts + self.header_bytes, chunks.lengths - self.header_bytes
        refuse_any(lengths <= 0, "truncated", lambda _: f"the chunk has no {self.codec} stream")
        if not self.is_size_exact:
            return self._decode_any(ib.Slices(chunks.host_data, starts, lengths))
        decompressor = decompressor_for(self.codec, work.device)
        is_short = lengths * decompressor.max_ratio < self.size
        refuse_any(is_short, "truncated", lambda at: f"{lengths[at]:,} bytes cannot expand to {self.size:,}")
        streams, total = stream_table(starts, lengths, sizes := np.full_like(lengths, self.size))
        chunk = StreamChunk(
            work, chunks.host_data, chunks.data, streams, ib.empty(total, np.uint8, work.device)
        )
        decompressor.decode(chunk)
        outcomes = work.fetch(chunk.arrays.outcomes)
        work.checks.append(lambda: self._check(outcomes))
        return Chunks(chunk.arrays.out, streams["out_start"], sizes)

    def _check(self, outcomes: ib.Array) -> None:
        for index in outcomes["error_code"].nonzero()[0][:1].tolist():
            kind, cause = kind_and_cause(int(outcomes["error_code"][index]), DEFAULT_LIMITS)
            raise DecodeError(kind, f"{self.codec}: {cause}", int(outcomes["offset"][index]), index=index)
        sizes = outcomes["size"]
        refuse_any(
            sizes != self.size, "damaged", lambda at: f"it expands to {sizes[at]:,} bytes, not {self.size:,}"
        )

    def _decode_any(self, streams: ib.Slices) -> Chunks:
        limits = dataclasses.replace(DEFAULT_LIMITS, decoded_bytes=self.size)
        batch = Batch(decompressor_for(self.codec, "cpu"), streams, None, limits)
        batch.run("raise")
        data, (numbers, offsets) = np.concatenate(batch.buffers), batch.locations.T
        starts = np.cumsum([0, *map(len, batch.buffers)])[numbers] + offsets
        return Chunks(data, starts, batch.outcomes["size"], data)


@dataclass(frozen=True)
class Rearrange(Stage):
    """Writes a strided view of each chunk in C order, to undo a shuffle, a byte swap or a transposition."""

    shape: Shape
    strides: Shape
    """The view's strides in bytes."""
    itemsize: int = 1
    offset: int = 0

    def memory(self, lengths: ib.Array, device: str) -> int:
        return math.prod(self.shape) * self.itemsize

    def decode(self, work: Work, chunks: Chunks) -> Chunks:
        out = work.new_chunks(len(chunks.starts), math.prod(self.shape) * self.itemsize)
        counts = np.tile(np.array(self.shape, np.int64), (len(out.starts), 1))
        strides = np.array(self.strides, np.int64), dense_strides(self.shape) * self.itemsize
        boxes = Boxes(chunks.starts + self.offset, out.starts, counts, *strides)
        copy_boxes(work, out.data, chunks.data, boxes, self.itemsize)
        return out


def byte_swap(size: int, word: int) -> Rearrange:
    """Return the stage that reverses the bytes of each word in chunks of this size."""
    return Rearrange((size // word, word), (word, -1), offset=word - 1)


@dataclass(frozen=True)
class Delta(Stage):
    """Adds up a chunk's differences, which are `count` numbers of the type `stored`."""

    count: int
    stored: np.dtype[Any]
    dtype: np.dtype[Any]

    def memory(self, lengths: ib.Array, device: str) -> int:
        return self.count * (self.stored.itemsize + self.dtype.itemsize)

    def decode(self, work: Work, chunks: Chunks) -> Chunks:
        stored, dtype, size = self.stored, self.dtype, self.stored.itemsize
        if (chunks.starts % size).any():
            chunks = Rearrange((self.count,), (size,), size).decode(work, chunks)
        if dtype.kind != "f":  # Sums wrap, so a sign matters only where a difference is widened.
            dtype = np.dtype(f"u{dtype.itemsize}")
            stored = dtype if size == dtype.itemsize else stored
        out = work.new_chunks(len(chunks.starts), self.count * dtype.itemsize)
        places = work.upload(np.stack([chunks.starts // size, out.starts // dtype.itemsize], axis=1))
        # Floats must be added in their order, to round as NumPy does.
        length = self.count if dtype.kind == "f" else math.isqrt(self.count)
        sums = ib.empty((len(out.starts), ceil_div(self.count, length)), dtype, work.device)
        differences = chunks.data[: len(chunks.data) // size * size].view(stored)
        for writes in (False, True)[sums.shape[1] == 1 :]:
            _add_up.forall(sums.shape)(
                out.data.view(dtype), sums, differences, places, self.count, length, writes
            )
        return out


@ib.kernel
def _add_up(
    out: ib.Array,
    sums: ib.Array,
    differences: ib.Array,
    places: ib.Array,
    count: int,
    length: int,
    writes: bool,
) -> None:
    """A thread takes one part of a chunk. The first pass finds the parts' sums, and the second `writes`."""
    index, part = ib.global_id(0), ib.global_id(1)
    start = part * length
    own = differences[places[index, 0] + start :][: min(length, count - start)]
    target, total = out[places[index, 1] + start :][: len(own)], out.dtype(-0.0)
    if writes:
        for earlier in sums[index, :part]:
            total = out.dtype(total + earlier)
    for k in range(len(own)):
        total = out.dtype(total + out.dtype(own[k]))
        if writes:
            target[k] = total
    if not writes:
        sums[index, part] = total
