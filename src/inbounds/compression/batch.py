"""Runs a batch chunk by chunk: stages the streams, finds the sizes that are unknown, and decodes."""

from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import GPU_QUEUES, SCRATCH_BYTES, split_into_runs, upload_shares
from inbounds.batching.features import features_of
from inbounds.batching.limits import MAX_FILE_BYTES, Limits
from inbounds.batching.scheduler import LAST_WAIT, ChunkTask, run_tasks
from inbounds.batching.staging import Uploader, stage
from inbounds.batching.streams import Streams, lengths_of, take
from inbounds.batching.validation import Errors
from inbounds.compression.chunk import Outcome, StreamChunk, stream_table
from inbounds.compression.decompressor import UNKNOWN_SIZE, Decompressor
from inbounds.compression.error_codes import StreamError
from inbounds.compression.results import Decompressed
from inbounds.compression.signatures import wrong_codec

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
        self.outcomes, self.buffers = np.zeros(len(streams), Outcome.dtype), list[ib.Array]()
        self.locations = np.zeros((len(streams), 2), np.int64)
        self.results = Decompressed(self.outcomes, self.buffers, self.locations, sizes, limits)
        self.starts = np.empty(len(streams), np.int64)
        """Where each stream lies in its chunk's data."""
        self.are_sizes_given = sizes is not None
        if sizes is None:
            sizes = decompressor.stated_sizes(streams) if len(streams) else self.lengths
        self.capacities = np.minimum(sizes, self.lengths * decompressor.max_ratio)
        is_over = self.capacities > self.limit
        self.capacities[is_over] = UNKNOWN_SIZE
        self.may_measure = not self.are_sizes_given or bool(np.count_nonzero(is_over))
        self.is_on_host = features_of(self.device).host_memory
        self.max_in_flight = 1 if self.is_on_host else GPU_QUEUES

    def run(self, errors: Errors) -> Decompressed:
        if len(members := (self.lengths <= MAX_FILE_BYTES).nonzero()[0]) < len(self.lengths):
            self.outcomes["error_code"][self.lengths > MAX_FILE_BYTES] = StreamError.STREAM_SIZE
        if len(members):
            chunks, in_flight = self._divide(members)
            run_tasks(map(self._task, chunks), self.device, in_flight, polls=self.may_measure)
        for index in self.outcomes["error_code"].nonzero()[0].tolist():
            if error_code := wrong_codec(self.streams[index], self.decompressor.codec):
                self.outcomes[index] = 0, error_code, 0
            if errors == "raise":
                raise self.results[index]
        return self.results

    def _divide(self, members: ib.Array) -> tuple[list[ib.Array], int]:
        """Return the streams of each chunk, and how many chunks may be in flight."""
        if len(members) == 1:
            return [members], 1
        memory, lengths = self._memory_costs(members), self.lengths[members]
        if self.is_on_host:
            threads = ib.settings.cpu_threads
            shares = np.minimum(lengths / (threads * _CPU_BYTES_PER_THREAD), 1 / threads)
            return _split(members, np.maximum(memory, shares)), 1
        if not self.may_measure and memory.sum() <= self.max_in_flight:
            memory /= self.max_in_flight  # The whole batch fits, so any chunks do.
        chunks = _split(members, np.maximum(memory, upload_shares(lengths, self.decompressor.upload_bytes)))
        return chunks, max(min(int(self.max_in_flight / max(memory.max(), 1)), len(chunks)), 1)

    def _memory_costs(self, members: ib.Array) -> ib.Array:
        """Return the fraction of a chunk's memory that each stream takes."""
        lengths = self.lengths[members]
        scratch = self.decompressor.scratch_bytes(lengths, np.maximum(self.capacities[members], 0))
        return (lengths + scratch) * (self.max_in_flight / SCRATCH_BYTES)

    def _task(self, members: ib.Array) -> ChunkTask:
        uploader = Uploader(self.device)
        if self.decompressor.takes_lists and isinstance(self.streams, list):
            self.starts[members] = np.arange(len(members))
            host_data = take(self.streams, members)
        else:
            host_data, self.starts[members] = stage(self.streams, self.device, members)
        staged = _Input(uploader, host_data, uploader.send(host_data, in_words=True))
        yield from (self._decode_any if self.may_measure else self._decode)(staged, members)

    def _decode_any(self, staged: _Input, members: ib.Array) -> ChunkTask:
        """Decode streams whose sizes may be unknown, or wrongly stated."""
        error_codes = self.outcomes["error_code"]
        is_unknown = self.capacities[members] == UNKNOWN_SIZE
        if not is_unknown.all():
            yield from self._decode(staged, members[~is_unknown])
            if not self.are_sizes_given:
                is_unknown |= error_codes[members] == int(StreamError.TOO_LONG)
        if (members := members[is_unknown]).size:
            yield from self._measure(staged, members)
            members = members[error_codes[members] == 0]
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
        # LZW takes a full output for its end. The spare byte keeps that to sizes that the caller gave.
        self.outcomes[members], self.capacities[members] = outcomes, outcomes["size"] + 1

    def _decode(self, staged: _Input, members: ib.Array) -> ChunkTask:
        streams, size = stream_table(self.starts[members], self.lengths[members], self.capacities[members])
        chunk = StreamChunk(*staged, streams, ib.empty(size, np.uint8, self.device))
        self.decompressor.decode(chunk)
        outcomes = staged.uploader.fetch(chunk.arrays.outcomes)
        self.locations[members, 0], self.locations[members, 1] = len(self.buffers), streams["out_start"]
        self.buffers.append(chunk.arrays.out)
        yield None if self.may_measure else LAST_WAIT
        self.outcomes.put(members, outcomes)


def _split(members: ib.Array, costs: ib.Array) -> list[ib.Array]:
    return [members[run] for run in split_into_runs(costs)]
