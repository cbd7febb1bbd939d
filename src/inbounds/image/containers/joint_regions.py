"""Reads regions of many tiled images together, so that their tiles make few batches."""

import contextlib
import itertools
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.scheduler import own_stream, side_stream
from inbounds.batching.staging import Uploader
from inbounds.image.containers.regions import RegionReader, TileRanges
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import decode_files
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.read_ahead import ReadAhead


class _Read(NamedTuple):
    reader: RegionReader
    streams: Any
    spec: StreamSpec
    out: ib.Array


class JointReader:
    """Call `add` for readers that have one device and one `partial`, then `decode`, then `raise_error`."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._groups: dict[tuple[Any, ...], list[_Read]] = defaultdict(list)
        """The reads that can share a batch, since they give its codec the same options."""
        self._changed: set[RegionReader] = set()
        self._remote: list[tuple[RegionReader, TileRanges, ib.Array]] = []

    def add(self, reader: RegionReader, out: ib.Array) -> None:
        """Read a reader's tiles. `decode` fills the flat array `out` with the pixels of its regions."""
        ranges = reader.plan_ranges()
        if reader.source.is_remote:  # The files are then fetched together.
            self._remote.append((reader, ranges, out))
        else:
            self._add(reader, ranges.streams(ranges.read.result()), out)

    def _add(self, reader: RegionReader, streams: Any, out: ib.Array) -> None:
        spec = reader.spec()
        read = _Read(reader, streams, spec, out)
        options = tuple(item for item in spec.options.items() if item[0] != "tables")
        requests = reader.reduce, reader.color, type(reader.regions)
        self._groups[spec.codec, spec.dtype, spec.label, options, requests].append(read)

    def decode(self) -> None:
        if self._remote:
            self._fetch()
        while self._groups:
            self._decode(self._groups.popitem()[1])

    def _fetch(self) -> None:
        with contextlib.closing(ReadAhead([ranges.read for _, ranges, _ in self._remote])) as reads:
            for reader, ranges, out in self._remote:
                try:
                    self._add(reader, ranges.streams(reads.take()), out)
                except FileChangedError:
                    self._changed.add(reader)
        self._remote.clear()

    def raise_error(self, reader: RegionReader) -> None:
        """Raise the error that a reader would have raised on its own, if there is one."""
        if reader in self._changed:
            raise reader.source.changed_error()
        reader.raise_first_error()

    def _decode(self, reads: list[_Read]) -> None:
        counts = np.array([len(read.streams) for read in reads])
        for read, end in zip(reads, counts.cumsum().tolist(), strict=True):
            read.reader.rows = slice(end - len(read.streams), end)
        batch, owners = _parse_headers(reads), np.repeat(np.arange(len(reads)), counts)
        described = batch.sizes()
        for read in reads:
            read.reader.check_shapes(batch, *described)
        self._record_errors(batch, reads, owners)
        with side_stream(self._device):
            stored = [read.reader.allocate() if read.reader.converts else read.out for read in reads]
        assemblies = [read.reader.assembly(batch, out) for read, out in zip(reads, stored, strict=True)]

        def deliver(chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
            members = chunk.members
            bounds = np.flatnonzero(np.diff(owners[members], prepend=-1, append=-1)).tolist()
            for run in itertools.starmap(slice, itertools.pairwise(bounds)):
                owner = owners[members[run.start]]
                assemblies[owner].paste(
                    chunk, members[run] - reads[owner].reader.rows.start, pixels, starts[run]
                )

        decode_files(batch, deliver, keeps_pixels=False)
        self._record_errors(batch, reads, owners)
        uploader = Uploader(self._device)
        with own_stream(self._device):
            for read, samples in zip(reads, stored, strict=True):
                if (pixels := read.reader.finish(uploader, samples)) is not read.out:
                    ib.copy(read.out, pixels, wait=False)

    def _record_errors(self, batch: Batch, reads: list[_Read], owners: ib.Array) -> None:
        for owner in set(owners[batch.error_codes != 0].tolist()):
            try:
                reads[owner].reader.record_errors(batch)
            except FileChangedError:
                self._changed.add(reads[owner].reader)


def _parse_headers(reads: list[_Read]) -> Batch:
    readers, spec = [read.reader for read in reads], reads[0].spec
    first, tables = readers[0], [read.spec.options.get("tables") or b"" for read in reads]
    if len(set(tables)) > 1:
        each = [own for own, read in zip(tables, reads, strict=True) for _ in range(len(read.streams))]
        spec = spec._replace(options={**spec.options, "tables": each})
    if spec.shapes is not None:
        shapes = np.concatenate([read.spec.shapes for read in reads])
        spec = spec._replace(
            shapes=shapes, row_bounds=np.concatenate([read.spec.row_bounds for read in reads])
        )

    def regions_from(sizes: ib.Array) -> ib.Array:
        return np.concatenate([reader.regions(sizes[reader.rows]) for reader in readers])

    regions: Any = regions_from if callable(first.regions) else None
    if isinstance(first.regions, np.ndarray):
        regions = np.concatenate([reader.regions for reader in readers])
    return parse_headers(
        reads[0].streams if len(reads) == 1 else [stream for read in reads for stream in read.streams],
        first.options.device,
        max((reader.limits_per_tile() for reader in readers), key=lambda limits: limits.code_blocks),
        first.reduce,
        regions,
        color=first.color,
        partial=first.options.partial,
        spec=spec,
    )
