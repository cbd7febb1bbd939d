"""Reads a large set of tiles in parts, so that each part is decoded while the next ones are being read."""

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.batching.features import features_of
from inbounds.batching.scheduler import side_stream
from inbounds.image.containers.direct import read_directly
from inbounds.image.containers.regions import RegionReader, TileRanges
from inbounds.image.core.batch import Batch
from inbounds.image.core.decoding import Deliver, decode_batches
from inbounds.image.io.early_uploads import MAX_HELD_BYTES
from inbounds.image.io.read_ahead import ReadAhead
from inbounds.image.io.source import MemorySource

_MIN_PARTS = 1.5

LOCAL_PART_BYTES = int(MAX_HELD_BYTES / _MIN_PARTS)
"""Parts of a local file only bound the pinned memory. Below this, `read_and_upload` overlaps reading."""
REMOTE_PART_BYTES = 2 << 20, 16 << 20
"""The least and the most. Between them, a read has `_REMOTE_PARTS`."""
MIN_PART_TILES = 32
"""Fewer would leave cores or multiprocessors idle."""

_REMOTE_PARTS = 8
_MAX_PART_PIXEL_BYTES = 192 << 20  # Several parts are in flight, each with its own scratch memory.
_MAX_REREAD = 1.125


def read_pixels(reader: RegionReader, raises: bool) -> ib.Array:
    """Give the regions' pixels end to end in one flat array. With `raises`, a bad tile's error is raised."""
    ranges = reader.plan_ranges()
    if reader.format.row_bytes and (pixels := read_directly(reader)) is not None:
        return pixels
    if parts := _split(reader, ranges):
        pixels = _read_parts(reader, parts, raises)
    else:
        with contextlib.closing(reader):
            batch = reader.parse_headers(reader.read_streams(ranges))
            if raises:
                reader.raise_first_error()
            pixels = reader.decode(batch)
    if raises:
        reader.raise_first_error()
    return pixels


def _split(reader: RegionReader, ranges: TileRanges) -> list[RegionReader]:
    """Give a reader for each part, or none if there is nothing to gain."""
    source, table = reader.source, reader.windows.table
    if len(table) < 2 * MIN_PART_TILES or isinstance(source, MemorySource) or ranges.sparse:
        return []
    if not source.is_remote and features_of(reader.options.device).host_memory:
        return []  # The same cores would do both.
    lengths, (least, most) = table["length"], REMOTE_PART_BYTES
    total = int(lengths.sum())
    size = min(max(total // _REMOTE_PARTS, least), most) if source.is_remote else LOCAL_PART_BYTES
    # Tiles that share their bytes would be read again by each part.
    if total < _MIN_PARTS * size or total > _MAX_REREAD * ranges.read.lengths.sum():
        return []
    pixel_share = reader.windows.pixels * reader.pixel_bytes / len(table) / _MAX_PART_PIXEL_BYTES
    costs = np.minimum(np.maximum(lengths / size, pixel_share), 1 / MIN_PART_TILES)
    ends = costs.cumsum()
    shares = np.linspace(0, ends[-1], math.ceil(ends[-1]), endpoint=False)
    bounds = sorted({*ends.searchsorted(shares).tolist(), len(ends)})
    return [reader.part(slice(*run)) for run in itertools.pairwise(bounds)]


def _read_parts(reader: RegionReader, parts: list[RegionReader], raises: bool) -> ib.Array:
    with side_stream(reader.options.device):
        out = reader.allocate()
    ranges, batches = [part.plan_ranges() for part in parts], list[Batch]()

    def arrivals() -> Iterator[tuple[Batch, Deliver]]:
        for part, own in zip(parts, ranges, strict=True):
            batches.append(batch := part.parse_headers(own.streams(reads.take())))
            if raises:
                reader.raise_first_error()
            yield batch, part.deliver_to(batch, out)

    with contextlib.closing(ReadAhead([each.read for each in ranges])) as reads:
        decode_batches(arrivals())
    for part, batch in zip(parts, batches, strict=True):
        part.record_errors(batch)
    return reader.complete(out)
