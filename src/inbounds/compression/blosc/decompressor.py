"""Queues the kernels of Blosc. The inner codecs decode the splits to scratch memory, which is unshuffled."""

from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import split_into_runs
from inbounds.batching.failures import NO_FAILURE, pack_failure, unpack_failure
from inbounds.batching.streams import Streams
from inbounds.compression.blosc.error_codes import BloscError
from inbounds.compression.blosc.headers import MAX_RATIO, Codec, list_blocks, read_headers
from inbounds.compression.blosc.shuffles import unshuffle
from inbounds.compression.blosc.syntax import BloscSyntax
from inbounds.compression.chunk import ChunkArrays, Outcome, StreamChunk, stream_table
from inbounds.compression.decompressor import Decompressor, decompressor_for
from inbounds.compression.error_codes import StreamError
from inbounds.compression.literals import copy_by_block
from inbounds.compression.lz4.blocks import BlockDecompressor
from inbounds.compression.lz4.syntax import Lz4Syntax

_SYNTAXES = {Codec.BLOSCLZ: BloscSyntax(False), Codec.LZ4: Lz4Syntax(), Codec.SNAPPY: BloscSyntax(True)}
_GPU_THREADS = 256
_MAX_PASS_BYTES, _CPU_PASS_BYTES_PER_THREAD = 128 << 20, 2 << 20
"""A chunk's blocks are decoded in passes that take this much scratch memory, unless one block takes more."""
_BYTES_PER_SPLIT = 256
"""A bound on a split's padding and its rows in the tables."""


class BloscDecompressor(Decompressor):
    """A stream that fails has no output at all, even if it is only too long."""

    max_ratio = MAX_RATIO
    upload_bytes = 48 << 20

    def __init__(self, codec: str, device: str) -> None:
        super().__init__(codec, device)
        self.threads = _GPU_THREADS if self.runs_warps else 1
        cached_bytes = _CPU_PASS_BYTES_PER_THREAD * ib.settings.cpu_threads
        self.pass_bytes = _MAX_PASS_BYTES if self.runs_warps else min(cached_bytes, _MAX_PASS_BYTES)

    def stated_sizes(self, streams: Streams) -> ib.Array:
        return read_headers(streams)["size"]

    def scratch_bytes(self, lengths: ib.Array, capacities: ib.Array) -> ib.Array:
        return np.minimum(2 * capacities + _BYTES_PER_SPLIT, self.pass_bytes)

    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        headers = _headers_of(chunk)
        if writes:
            self._decode(chunk, headers)
        else:
            outcomes = np.zeros(len(chunk), Outcome.dtype)
            outcomes["size"], outcomes["offset"] = headers["size"], 4
            chunk.arrays.outcomes = chunk.uploader.upload(outcomes)

    def _decode(self, chunk: StreamChunk, headers: ib.Array) -> None:
        blocks, splits = list_blocks(chunk, headers)
        in_headers = pack_failure(headers["offset"], headers["error_code"])
        in_headers[headers["error_code"] == 0] = NO_FAILURE
        failures, sizes = chunk.uploader.upload_all(in_headers, headers["size"])
        codecs = np.bincount(splits["codec"])[: Codec.STORED].nonzero()[0].tolist()
        inner = {codec: self._inner(Codec(codec)) for codec in codecs}
        for own_blocks, own_splits in self._passes(blocks, splits, inner):
            self._decode_pass(chunk, own_blocks, own_splits, inner, failures)
        _write_outcomes.forall(len(chunk))(chunk.arrays.outcomes, failures, sizes)

    def _passes(
        self, blocks: ib.Array, splits: ib.Array, inner: dict[int, Decompressor]
    ) -> Iterator[tuple[ib.Array, ib.Array]]:
        """Yield runs of blocks, with their splits, whose scratch memory fits a pass."""
        lengths, costs = splits["end"] - splits["start"], splits["size"] + _BYTES_PER_SPLIT
        for codec, decompressor in inner.items():
            own = splits["codec"] == codec
            costs[own] += decompressor.scratch_bytes(lengths[own], splits["size"][own])
        firsts = np.concatenate(([0], blocks["splits"].cumsum()))
        shares = np.diff(np.concatenate(([0], costs.cumsum()))[firsts]) / self.pass_bytes
        for run in split_into_runs(shares):
            yield blocks[run], splits[firsts[run.start] : firsts[run.stop]]

    def _inner(self, codec: Codec) -> Decompressor:
        if codec in _SYNTAXES:
            return BlockDecompressor(codec.name.lower(), self.device, _SYNTAXES[codec])
        return decompressor_for(codec.name.lower(), self.device)

    def _decode_pass(
        self,
        chunk: StreamChunk,
        blocks: ib.Array,
        splits: ib.Array,
        inner: dict[int, Decompressor],
        failures: ib.Array,
    ) -> None:
        if not len(splits):  # Memcpy frames need no scratch memory.
            unshuffle(chunk, blocks, chunk.arrays.data, self.threads)
            return
        streams, size = stream_table(splits["start"], splits["end"] - splits["start"], splits["size"])
        scratch, counts = ib.empty(size, np.uint8, self.device), blocks["splits"]
        blocks["start"][counts > 0] = streams["out_start"][(counts.cumsum() - counts)[counts > 0]]
        for codec in *inner, Codec.STORED:
            if not (own := splits["codec"] == codec).any():
                continue
            part = StreamChunk(chunk.uploader, chunk.host_data, chunk.arrays.data, streams[own], scratch)
            if codec == Codec.STORED:
                _copy_stored[len(part), self.threads](part.arrays)
            else:
                inner[codec].decode(part)
                owners = chunk.uploader.upload(splits["stream"][own])
                _note_failures.forall(len(part))(failures, chunk.arrays.streams, part.arrays, owners)
        unshuffle(chunk, blocks, scratch, self.threads)


def _headers_of(chunk: StreamChunk) -> ib.Array:
    starts = chunk.streams["start"]
    return read_headers(ib.Slices(chunk.host_data, starts, chunk.streams["end"] - starts))


@ib.kernel
def _copy_stored(splits: ChunkArrays) -> None:
    copy_by_block(splits.target(ib.block_id()), splits.source(ib.block_id()))


@ib.kernel
def _note_failures(failures: ib.Array, streams: ib.Array, splits: ChunkArrays, owners: ib.Array) -> None:
    index = ib.global_id()
    split, outcome, owner = splits.streams[index], splits.outcomes[index], owners[index]
    error_code, offset = outcome.error_code, outcome.offset
    if not error_code and outcome.size == split.capacity:
        return
    if error_code in (0, StreamError.TOO_LONG, StreamError.TRUNCATED):
        error_code, offset = BloscError.BLOCK_SIZE, 0
    ib.atomic_min(failures, owner, pack_failure(split.start - streams[owner].start + offset, error_code))


@ib.kernel
def _write_outcomes(outcomes: ib.Array, failures: ib.Array, sizes: ib.Array) -> None:
    index = ib.global_id()
    if (failure := failures[index]) == NO_FAILURE:
        outcomes[index].size = sizes[index]
    else:
        offset, error_code = unpack_failure(failure)
        outcomes[index].fail(error_code, offset)
