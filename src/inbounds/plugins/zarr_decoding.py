"""Decodes the selected parts of a zarr array's chunks, and checks their headers against its metadata."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds import image
from inbounds.image.core.shape import dtype_for
from inbounds.plugins.zarr_chunks import ChunkWindow, image_shape, window_of
from inbounds.plugins.zarr_fill import restore_fill

_MIN_WINDOWED_BYTES = 1 << 18  # A smaller chunk is decoded whole, which spares a pass over its headers.
_SUBJECT = "a chunk of the zarr array"  # zarr does not tell a codec which chunk it has.


class ChunkRead(NamedTuple):
    """A stored chunk, the shape and type that the array's metadata gives it, and the selection to read."""

    data: ib.Array
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    selection: tuple[Any, ...] | None

    def window(self) -> ChunkWindow:
        if self.selection and math.prod(self.shape) > max(_MIN_WINDOWED_BYTES // self.dtype.itemsize, 1):
            window = window_of(self.shape, self.selection)
            if window.shape != self.shape:
                return window
        return ChunkWindow(None, self.shape, self.selection or (...,))

    def fits(self, dtype: np.dtype[Any]) -> bool:
        return bool(np.can_cast(dtype, np.uint8 if self.dtype.kind == "b" else self.dtype))


def decode_chunks(reads: list[ChunkRead], device: str, limits: image.Limits) -> list[ib.Array]:
    """Decode each read's selection. `limits.decoded_bytes` bounds all the reads together."""
    windows = [read.window() for read in reads]
    sizes = [
        math.prod(window.shape) * read.dtype.itemsize for read, window in zip(reads, windows, strict=True)
    ]
    if sum(sizes) > limits.decoded_bytes:
        cause = f"a batch of the zarr array's chunks needs {sum(sizes):,} bytes"
        limit = f"the limit is {limits.decoded_bytes:,} decoded bytes, which `configure` sets"
        raise image.DecodeError("unsupported", f"{cause}: {limit}", None)

    def regions(found: ib.Array) -> list[Any]:
        for read, size in zip(reads, found.tolist(), strict=True):
            if tuple(size) != image_shape(read.shape)[:2]:
                _check_headers(read, limits)
        return [window.region for window in windows]

    try:
        images = image.decode_batch(
            [read.data for read in reads],
            device,
            regions=regions if any(window.region for window in windows) else None,
            # A chunk that is larger than the metadata says is not decoded.
            limits=dataclasses.replace(limits, decoded_bytes=max(*sizes, 1)),
        )
    except image.DecodeError as error:
        if error.index is None:
            raise
        _check_headers(reads[error.index], limits)
        raise _chunk_error(error) from None
    return [
        _select(decoded.numpy(), read, window, limits)
        for decoded, read, window in zip(images, reads, windows, strict=True)
    ]


def _select(samples: ib.Array, read: ChunkRead, window: ChunkWindow, limits: image.Limits) -> ib.Array:
    shape = image_shape(read.shape)
    top, left, bottom, right = window.region or (0, 0, *shape[:2])
    if samples.shape != (bottom - top, right - left, *shape[2:]) or not read.fits(samples.dtype):
        _check_headers(read, limits)
        raise _mismatch(read, samples.dtype, samples.shape)
    samples = np.asarray(samples, read.dtype)
    restore_fill(samples, read.data, shape[1], top, left)
    return np.asarray(samples.reshape(window.shape)[window.selection])


def _check_headers(read: ChunkRead, limits: image.Limits) -> None:
    """Raise the error that a chunk's headers show, if there is one."""
    try:
        found = image.info(read.data, limits=limits)
    except image.DecodeError as error:
        raise _chunk_error(error) from None
    shape = (found.height, found.width, found.channels)[: 2 + (found.channels > 1)]
    dtype = dtype_for(found.bits, found.signed)
    if shape != image_shape(read.shape) or not read.fits(dtype):
        raise _mismatch(read, dtype, shape) from None


def _mismatch(read: ChunkRead, dtype: np.dtype[Any], shape: tuple[int, ...]) -> image.DecodeError:
    found = f"{dtype} of shape {shape}, not {read.dtype} of shape {image_shape(read.shape)}"
    return image.DecodeError("damaged", f"{_SUBJECT} holds {found}", None)


def _chunk_error(error: image.DecodeError) -> image.DecodeError:
    return image.DecodeError(error.kind, f"{_SUBJECT}: {error.cause}", error.offset)
