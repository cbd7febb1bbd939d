"""Runs a batch chunk by chunk: stages the streams, finds the sizes that are unknown, and decodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import GPU_QUEUES, split_into_chunks, upload_shares
from inbounds.batching.features import features_of
from inbounds.batching.limits import MAX_FILE_BYTES, Limits
from inbounds.batching.scheduler import ChunkTask, run_tasks
from inbounds.batching.staging import Uploader, stage
from inbounds.batching.streams import Streams, lengths_of, take
from inbounds.compression.chunk import StreamChunk, stream_table
from inbounds.compression.decompressor import UNKNOWN_SIZE, Decompressor
from inbounds.compression.error_codes import StreamError
from inbounds.compression.results import Decompressed

_SCRATCH_BYTES = 7 << 28
"""The most that the chunks in flight may take together for their inputs and their scratch memory."""
_CPU_BYTES_PER_THREAD = 8 << 20


class _Input(NamedTuple):
    """The first arguments of a `StreamChunk`."""

    uploader: Uploader
    host_data: ib.Array
    data: ib.Array


class Batch:
    def __init__(
        self, decompressor: Decompressor, streams: Streams, sizes: ib.Array | None, limits: Limits
    ) -> None:
        self.decompressor, self.device, self.streams = decompressor, decompressor.device, streams
        self.limit, self.lengths = limits.decoded_bytes, lengths_of(streams)
        self.results = Decompressed(len(streams), limits)
        self.starts = np.zeros_like(self.lengths)
        """Where each stream lies in its chunk's data."""
        self.are_sizes_given = sizes is not None
        if sizes is None:
            sizes = decompressor.stated_sizes(streams) if len(streams) else self.lengths
        bounds = np.minimum(sizes, self.lengths * decompressor.max_ratio)
        self.capacities = np.where(bounds > self.limit, UNKNOWN_SIZE, bounds)
        self.is_on_host = features_of(self.device).host_memory
        self.max_in_flight = 1 if self.is_on_host else GPU_QUEUES

    def run(self) -> Decompressed:
        is_too_long = self.lengths > MAX_FILE_BYTES
        self.results.outcomes["error_code"][is_too_long] = StreamError.STREAM_SIZE
        if (members := (~is_too_long).nonzero()[0]).size:
            memory = self._memory_costs(members)
            chunks = list(_split(members, np.maximum(memory, self._upload_costs(members))))
            in_flight = int(self.max_in_flight / max(memory.max(), 1))
            run_tasks(map(self._task, chunks), self.device, max(min(in_flight, len(chunks)), 1))
        return self.results

    def _memory_costs(self, members: ib.Array) -> ib.Array:
        """Return the fraction of a chunk's memory that each stream takes."""
        lengths = self.lengths[members]
        scratch = self.decompressor.scratch_bytes(lengths, np.maximum(self.capacities[members], 0))
        return (lengths + scratch) * (self.max_in_flight / _SCRATCH_BYTES)

    def _upload_costs(self, members: ib.Array) -> ib.Array:
        if self.is_on_host:
            threads = ib.settings.cpu_threads
            return np.minimum(self.lengths[members] / _CPU_BYTES_PER_THREAD, 1) / threads
        return upload_shares(self.lengths[members], self.decompressor.upload_bytes)

    def _task(self, members: ib.Array) -> ChunkTask:
        uploader, outcomes = Uploader(self.device), self.results.outcomes
        host_data, self.starts[members] = stage(take(self.streams, members), self.device)
        staged = _Input(uploader, host_data, uploader.send(host_data, in_words=True))
        is_unknown = self.capacities[members] == UNKNOWN_SIZE
        if not is_unknown.all():
            yield from self._decode(staged, members[~is_unknown])
            if not self.are_sizes_given:
                is_unknown |= outcomes["error_code"][members] == StreamError.TOO_LONG
        if (members := members[is_unknown]).size:
            yield from self._measure(staged, members)
            members = members[outcomes["error_code"][members] == 0]
            for part in _split(members, self._memory_costs(members)):
                yield from self._decode(staged, part)

    def _measure(self, staged: _Input, members: ib.Array) -> ChunkTask:
        streams, _ = stream_table(self.starts[members], self.lengths[members], np.zeros_like(members))
        streams["capacity"] = self.limit
        chunk = StreamChunk(*staged, streams, ib.empty(0, np.uint8, self.device))
        self.decompressor.measure(chunk)
        outcomes = staged.uploader.fetch(chunk.arrays.outcomes)
        yield None
        outcomes["error_code"] = np.where(outcomes["size"] > self.limit, StreamError.OUTPUT_SIZE, 0)
        self.results.outcomes[members], self.capacities[members] = outcomes, outcomes["size"]

    def _decode(self, staged: _Input, members: ib.Array) -> ChunkTask:
        streams, size = stream_table(self.starts[members], self.lengths[members], self.capacities[members])
        chunk = StreamChunk(*staged, streams, ib.empty(size, np.uint8, self.device))
        self.decompressor.decode(chunk)
        outcomes = staged.uploader.fetch(chunk.arrays.outcomes)
        self.results.add(members, chunk.arrays.out, streams["out_start"])
        yield None
        self.results.outcomes[members] = outcomes


def _split(members: ib.Array, costs: ib.Array) -> Iterator[ib.Array]:
    count = len(members)
    if count and costs.sum() <= 1:
        yield members
    else:
        yield from (members[part] for part in split_into_chunks(np.arange(count), np.zeros(count), costs))
