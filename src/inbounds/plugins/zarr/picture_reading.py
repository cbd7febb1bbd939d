"""Decodes a group of chunks that are pictures on the device, and copies them into the result of a read."""

import math
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import decode_files
from inbounds.image.core.shape import dtype_of
from inbounds.plugins.zarr import fill_masks, pictures
from inbounds.plugins.zarr.layout import Layout, Picture
from inbounds.plugins.zarr.output import Output
from inbounds.plugins.zarr.selection import Parts, Shape
from inbounds.plugins.zarr.stages import Chunks, Rearrange, Work


class _Windows(NamedTuple):
    """What is decoded of each picture. All the windows have the same width."""

    regions: ib.Array
    """A row (y0, x0, y1, x1) for each picture, or None if they are decoded whole."""
    shape: Shape
    """The shape of a chunk that has the windows' width."""
    parts: Parts
    """The selection within such chunks."""
    skipped: ib.Array
    """The bytes of such a chunk that lie above each window."""


def read_pictures(streams: ib.Slices, parts: Parts, layout: Layout, output: Output, limits: Limits) -> None:
    """Decode the chunks, and wait for them. An error's `index` is that of its chunk."""
    picture, device = layout.picture, output.device
    assert picture
    masked = fill_masks.may_have_masks(streams)
    windows = _Windows(None, layout.stored_shape, parts, np.zeros_like(parts.targets))
    if not (layout.stages or masked.any()):
        windows = _windows_of(streams, parts, picture, limits) or windows
    batch = parse_headers(streams, device, limits, regions=windows.regions, numbered=True)
    batch.job.raise_first_error()
    planes, works = _count_planes(batch, picture), []

    def deliver(chunk: Chunk, pixels: ib.Array, starts: ib.Array) -> None:
        works.append(work := Work(device))
        members = chunk.members
        pixels, starts = _as_type(pixels, starts, dtype_of(batch.shapes[members[0]]), picture.dtype)
        if (own := masked[members]).any():
            fill_masks.restore_all(
                work, pixels, starts[own], streams, members[own], picture.shape, picture.dtype
            )
        for count in set(planes[members].tolist()):
            own, size = planes[members] == count, picture.dtype.itemsize
            chunks = Chunks(pixels, starts[own], None)
            if count > 1:
                shape = count, math.prod(picture.shape) // count
                chunks = Rearrange(shape, (size, count * size), size).decode(work, chunks)
            chunks, own = work.run(layout.stages, chunks), members[own]
            output.place(
                work,
                chunks.data,
                chunks.starts - windows.skipped[own],
                windows.parts.take(own),
                windows.shape,
            )

    decode_files(batch, deliver, keeps_pixels=False)
    batch.job.raise_first_error()


def _windows_of(streams: ib.Slices, parts: Parts, picture: Picture, limits: Limits) -> _Windows | None:
    """Return windows that hold the selection, if they save much and the pictures have our codec's shape."""
    chunk, size = picture.shape, math.prod(picture.shape)
    if not pictures.is_windowed(chunk, picture.dtype, picture.planar):
        return None
    (height, _, *channels), axis = pictures.image_shape(chunk), pictures.column_axis(chunk)
    width = int((parts.lasts - parts.firsts)[:, axis].max()) + 1
    lefts, firsts = np.minimum(parts.firsts[:, axis], chunk[axis] - width), parts.firsts.copy()
    firsts[:, axis] -= lefts
    shape, parts = (*chunk[:axis], width, *chunk[axis + 1 :]), parts._replace(firsts=firsts)
    (starts, ends), row = parts.spans(shape), width * math.prod(channels)
    tops, bottoms = starts // row, -(-ends // row)
    if 2 * row * int((bottoms - tops).sum()) > size * len(tops):
        return None
    if (parse_headers(streams, "cpu", limits, only_describe=True).sizes()[0] != (height, chunk[axis])).any():
        return None
    regions = np.stack([tops, lefts, bottoms, lefts + width], axis=1)
    return _Windows(regions, shape, parts, tops * row * picture.dtype.itemsize)


def _count_planes(batch: Batch, picture: Picture) -> ib.Array:
    """Return how many planes each picture must be split into. One that does not fit its chunk is an error."""
    shapes, planes = batch.shapes, np.ones(len(batch.shapes), np.int64)
    names = "channels", "itemsize", "signed", "is_float"
    kinds, is_left = np.column_stack([batch.sizes()[0], *(shapes[name] for name in names)]), planes > 0
    while is_left.any():
        index = int(is_left.argmax())
        found, dtype = tuple(kinds[index, :3].tolist()), dtype_of(shapes[index])
        count = pictures.count_planes(found, picture.shape, picture.planar)
        if not (count and pictures.holds(picture.dtype, dtype)):
            cause = pictures.mismatch(found, dtype, picture.shape, picture.dtype)
            raise DecodeError("damaged", f"the chunk {cause}", None, index=index)
        is_alike = (kinds == kinds[index]).all(axis=1)
        planes[is_alike], is_left[is_alike] = count, False
    return planes


def _as_type(
    pixels: ib.Array, starts: ib.Array, found: np.dtype[Any], wanted: np.dtype[Any]
) -> tuple[ib.Array, ib.Array]:
    """Convert a buffer of samples, and return it with the new places of the pictures."""
    if found == wanted:
        return pixels, starts
    count = len(pixels) // found.itemsize
    converted = ib.empty(count * wanted.itemsize, np.uint8, ib.array_info(pixels).device)
    _convert.forall(count)(converted.view(wanted), pixels[: count * found.itemsize].view(found))
    return converted, starts // found.itemsize * wanted.itemsize


@ib.kernel
def _convert(out: ib.Array, samples: ib.Array) -> None:
    out[ib.global_id()] = out.dtype(samples[ib.global_id()])
