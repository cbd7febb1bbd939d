"""Reads a selection in groups of chunks. Other threads fetch the next groups while the device decodes."""

import errno
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import split_into_runs, upload_shares
from inbounds.batching.features import features_of
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import MAX_FILE_BYTES, Limits
from inbounds.batching.prefetch import Prefetcher
from inbounds.batching.scheduler import LAST_WAIT, ChunkTask, own_stream, run_tasks
from inbounds.batching.staging import stage
from inbounds.plugins.zarr.layout import Layout
from inbounds.plugins.zarr.locations import Locations, locate
from inbounds.plugins.zarr.metadata import Metadata
from inbounds.plugins.zarr.objects import MISSING, UNKNOWN, Store
from inbounds.plugins.zarr.output import Output
from inbounds.plugins.zarr.selection import Parts, Selection
from inbounds.plugins.zarr.stages import Chunks, Work, refuse_any, run_on_host

GROUPS_AHEAD, GROUPS_IN_FLIGHT = 2, 4
"""How many groups are fetched ahead, and how many a GPU works on side by side."""
MAX_SCRATCH_BYTES, MAX_SCRATCH_SHARE = 4 << 30, 1 / 8
"""What the groups in flight may take besides the result, in bytes and as a share of the device's memory."""
MIN_UPLOAD_BYTES = 24 << 20
_CPU_BYTES_PER_THREAD = 4 << 20


class _Group(NamedTuple):
    """Chunks that have been fetched."""

    stored: Locations
    streams: ib.Slices
    parts: Parts
    skipped: Any
    """The bytes at the start of each chunk that were not fetched."""
    missing: Parts


class Reader:
    def __init__(
        self,
        store: Store,
        metadata: Metadata,
        layout: Layout,
        selection: Selection,
        output: Output,
        limits: Limits,
    ) -> None:
        self._store, self._layout, self._selection, self._output = store, layout, selection, output
        self._locations = locate(store, metadata, layout, selection)
        self._limits, self._device, self._fills_missing = limits, output.device, metadata.fills_missing
        self._is_plain = not (layout.stages or layout.picture)
        """If true, chunks are stored as they are, so only a part of each need be fetched."""
        self.has_found_chunks = False
        self._in_flight = 1 if features_of(self._device).host_memory else GROUPS_IN_FLIGHT

    def run(self) -> None:
        fetches = Prefetcher[_Group]([], GROUPS_AHEAD)
        try:
            if self._layout.picture:
                for group in self._groups(fetches):
                    self._decode_pictures(group)
            else:
                run_tasks(map(self._task, self._groups(fetches)), self._device, self._in_flight, polls=False)
        finally:
            fetches.close()

    def _groups(self, fetches: Prefetcher[_Group]) -> Iterator[_Group]:
        for chunks in self._locations:
            with chunks.named_in_errors():
                self._check_lengths(chunks.lengths)
            for run in split_into_runs(self._costs(chunks.lengths)):
                fetches.add(functools.partial(self._fetch, chunks.take(run)))
                if fetches.untaken > GROUPS_AHEAD:
                    yield fetches.take()
        while fetches.untaken:
            yield fetches.take()

    def _check_lengths(self, lengths: ib.Array) -> None:
        """Refuse stored lengths that no chunk of the array can have. Negative ones stand for none."""
        most = self._layout.stored_bytes
        is_short = (lengths >= 0) & (lengths < (most if self._layout.is_size_exact else 1))
        refuse_any(is_short, "truncated", lambda at: f"the chunk has only {lengths[at]:,} bytes")
        refuse_any(lengths > most, "damaged", lambda _: f"the chunk has more than {most:,} bytes")
        is_long = (lengths > MAX_FILE_BYTES) & (not self._layout.is_size_exact)
        refuse_any(is_long, "unsupported", lambda _: "the compressed chunk is too large: the limit is 4 GiB")

    def _costs(self, lengths: ib.Array) -> ib.Array:
        """Return the fraction of a group that each chunk takes."""
        layout, store, is_stored = self._layout, self._store, lengths != MISSING
        lengths = np.where(lengths == UNKNOWN, layout.chunk_bytes, lengths * is_stored)
        stages = sum(each.memory(lengths, self._device) for each in layout.stages)
        memory = (
            lengths + stages + sum(each.memory(lengths, "cpu") for each in layout.host_stages)
        ) * is_stored
        budget = min(MAX_SCRATCH_BYTES, ib.device_info(self._device).memory * MAX_SCRATCH_SHARE)
        costs = np.maximum(memory * (GROUPS_IN_FLIGHT / budget), lengths / store.group_bytes)
        costs = np.maximum(costs, 1 / store.group_chunks)
        if layout.picture:  # Its decoder divides a group further.
            return costs
        if self._in_flight > 1:
            return np.maximum(costs, upload_shares(lengths, MIN_UPLOAD_BYTES))
        threads = ib.settings.cpu_threads
        return np.maximum(costs, np.minimum(memory / _CPU_BYTES_PER_THREAD, 1) / (threads * store.cpu_rounds))

    def _fetch(self, chunks: Locations) -> _Group:
        layout, is_stored = self._layout, chunks.lengths != MISSING
        parts = self._selection.parts(chunks.corners, layout.chunk, layout.axes)
        stored, streams, skipped = chunks.take(is_stored), ib.Slices(b"", [], []), np.zeros(0, np.int64)
        if is_stored.any():
            is_found, streams, skipped = self._read(stored, parts.take(is_stored))
            stored, is_stored[is_stored] = stored.take(is_found), is_found
        if (
            not self._fills_missing
            and (absent := chunks.indices[chunks.objects.sizes[chunks.indices] == MISSING]).size
        ):
            cause = "The chunk is missing, and zarr's read_missing_chunks is false"
            raise FileNotFoundError(errno.ENOENT, cause, chunks.objects.names[absent[0]])
        if len(streams):
            self.has_found_chunks = True
        if len(streams) and layout.host_stages:
            with stored.named_in_errors():
                streams = run_on_host(layout.host_stages, streams)
        return _Group(stored, streams, parts.take(is_stored), skipped, parts.take(~is_stored))

    def _read(self, chunks: Locations, parts: Parts) -> tuple[ib.Array, ib.Slices, ib.Array]:
        """Return which chunks exist, and of those the bytes and how many were skipped before them."""
        layout, objects, skipped, lengths = (
            self._layout,
            chunks.objects,
            np.zeros_like(chunks.offsets),
            chunks.lengths,
        )
        device = "cpu" if layout.host_stages else self._device
        if self._is_plain:
            skipped, ends = (each * layout.dtype.itemsize for each in parts.spans(layout.stored_shape))
            lengths = ends - skipped
        # Only an uncompressed chunk's size can show that it is damaged.
        is_trimmed = self._is_plain and objects.learns_sizes and lengths.mean() < layout.chunk_bytes / 2
        is_whole = chunks.are_whole and not is_trimmed
        if is_whole:
            is_found, streams = objects.read_whole(chunks.indices, layout.stored_bytes, device)
        else:
            is_found, streams = objects.read_ranges(chunks.indices, chunks.offsets + skipped, lengths, device)
        if not (chunks.are_whole or is_found.all()):
            raise chunks.changed(~is_found)
        with chunks.take(is_found).named_in_errors():
            if chunks.are_whole:
                self._check_lengths(streams.lengths if is_whole else objects.sizes[chunks.indices[is_found]])
            if not is_whole:
                refuse_any(
                    streams.lengths < lengths[is_found], "truncated", lambda _: "the file ends within it"
                )
        return is_found, streams, skipped[is_found] * (not is_whole)

    def _task(self, group: _Group) -> ChunkTask:
        work = Work(self._device)
        with group.stored.named_in_errors():
            self._output.fill(work, group.missing)
            if len(group.streams):
                host_data, starts = stage(group.streams, self._device)
                chunks = Chunks(work.send(host_data, in_words=True), starts, group.streams.lengths, host_data)
                chunks = work.run(self._layout.stages, chunks)
                self._output.place(work, chunks.data, chunks.starts - group.skipped, group.parts)
            yield LAST_WAIT
            work.check()

    def _decode_pictures(self, group: _Group) -> None:
        work = Work(self._device)
        with own_stream(self._device):
            self._output.fill(work, group.missing)
        if len(group.streams):
            read = load(".picture_reading:read_pictures", __package__)
            with group.stored.named_in_errors():
                read(group.streams, group.parts, self._layout, self._output, self._limits)
