"""Decodes the selected parts of a zarr array's chunks, and checks their headers against its metadata."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds import image
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.shape import dtype_for
from inbounds.plugins.zarr import pictures
from inbounds.plugins.zarr.fill_masks import restore_fill
from inbounds.plugins.zarr.pictures import ChunkWindow, image_shape

_SUBJECT = "a chunk of the zarr array"  # zarr does not tell a codec which chunk it has.


class ChunkRead(NamedTuple):
    """A stored chunk, the shape and type that the array's metadata gives it, and the selection to read."""

    data: ib.Array
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    selection: tuple[Any, ...] | None
    planar: bool | None

    def window(self) -> ChunkWindow:
        if self.selection and pictures.is_windowed(self.shape, self.dtype, self.planar):
            window = pictures.window_of(self.shape, self.selection)
            if window.shape != self.shape:
                return window
        return self.whole()

    def whole(self) -> ChunkWindow:
        return ChunkWindow(None, self.shape, self.selection or (...,))

    def count_planes(self, found: tuple[int, ...], dtype: np.dtype[Any]) -> int:
        """Do `pictures.count_planes` for an image of this shape and type. Refuse one that does not fit."""
        count = pictures.count_planes(found, self.shape, self.planar)
        if not (count and pictures.holds(self.dtype, dtype)):
            cause = pictures.mismatch(found, dtype, self.shape, self.dtype)
            raise image.DecodeError("damaged", f"{_SUBJECT} {cause}", None) from None
        return count


def decode_chunks(reads: list[ChunkRead], device: str, limits: image.Limits) -> list[ib.Array]:
    """Decode each read's selection. `limits.decoded_bytes` bounds all the reads together."""
    windows, streams = [read.window() for read in reads], [read.data for read in reads]
    if any(window.region for window in windows):
        found = parse_headers(streams, "cpu", limits, only_describe=True).sizes()[0].tolist()
        for at, read in enumerate(reads):
            if tuple(found[at]) != image_shape(read.shape)[:2]:  # imagecodecs maps some chunks otherwise.
                _check_headers(read, limits)
                windows[at] = read.whole()
    sizes = [
        math.prod(window.shape) * read.dtype.itemsize for read, window in zip(reads, windows, strict=True)
    ]
    if sum(sizes) > limits.decoded_bytes:
        cause = f"a batch of the zarr array's chunks needs {sum(sizes):,} bytes"
        limit = f"the limit is {limits.decoded_bytes:,} decoded bytes, which `configure` sets"
        raise image.DecodeError("unsupported", f"{cause}: {limit}", None)

    try:
        images = image.decode_batch(
            streams,
            device,
            regions=[window.region for window in windows]
            if any(window.region for window in windows)
            else None,
            # A chunk that is larger than the metadata says is not decoded.
            limits=dataclasses.replace(limits, decoded_bytes=max(*sizes, 1)),
        )
    except image.DecodeError as error:
        if error.index is None:
            raise
        _check_headers(reads[error.index], limits)
        raise _chunk_error(error) from None
    return [
        _select(decoded.numpy(), read, window)
        for decoded, read, window in zip(images, reads, windows, strict=True)
    ]


def _select(samples: ib.Array, read: ChunkRead, window: ChunkWindow) -> ib.Array:
    (height, width, *_), channels = (
        image_shape(read.shape) if window.region else samples.shape,
        samples[0, 0].size,
    )
    planes = read.count_planes((height, width, channels), samples.dtype)
    samples = np.asarray(samples, read.dtype)
    restore_fill(samples, read.data, width, *(window.region or (0, 0))[:2])
    samples = np.moveaxis(samples, -1, 0) if planes > 1 else samples
    return np.asarray(samples.reshape(window.shape)[window.selection])


def _check_headers(read: ChunkRead, limits: image.Limits) -> None:
    """Raise the error that a chunk's headers show, if there is one."""
    try:
        found = image.info(read.data, limits=limits)
    except image.DecodeError as error:
        raise _chunk_error(error) from None
    read.count_planes((found.height, found.width, found.channels), dtype_for(found.bits, found.signed))


def _chunk_error(error: image.DecodeError) -> image.DecodeError:
    return image.DecodeError(error.kind, f"{_SUBJECT}: {error.cause}", error.offset)
