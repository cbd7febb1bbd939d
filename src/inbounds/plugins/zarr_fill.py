"""Keeps the unwritten cells of a zarr chunk at the fill value, which lossy coding would disturb.

zarr pads a partly written chunk with the fill value before the codec sees it. A mask of those cells goes into
COM marker segments at the end of the codestream's main header, which other decoders skip. Each segment's
body is `_TAG` and a part of the payload. The payload is the value as 8 little-endian bytes, and then a zlib
stream of the mask: one bit for each sample, first bit highest, with each row of the image padded to a byte.
"""

import functools
import zlib
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds import image
from inbounds.plugins.zarr_chunks import image_shape

_COM, _TAG = b"\xff\x64", b"\0\0inbounds fill\0"  # The first two bytes say that the comment is binary.
_MAX_PART = 0xFFFF - 2 - len(_TAG)
_HEADER_BYTES = 512  # The encoder's main header is shorter, even with 32 levels.
_VALUE_BYTES = 8

# An irregular mask is kept if it covers a 16th of the cells, and takes about a 16th of a bit for each sample.
# Otherwise it is likely to be data that happens to equal the fill value.
_MIN_COVER, _SAMPLES_PER_BYTE, _SPARE_BYTES = 1 / 16, 128, 256


class FillMask(NamedTuple):
    """The cells of a chunk that are to be read back as one exact value."""

    cells: ib.Array
    """A bool for each of the chunk's samples."""
    comments: list[bytes]
    """The bodies of the COM marker segments."""


def exact_mask(chunk: ib.Array, value: Any) -> FillMask | None:
    """The mask of every cell that has this value, or None if there is none."""
    return _as_mask(chunk == value, value)


def unwritten_mask(chunk: ib.Array, fill_value: Any) -> FillMask | None:
    """The mask of the cells that seem never to have been written, or None if there are none.

    It always covers what slices, strides and orthogonal indices leave out, which is whole hyperplanes.
    A filter may have changed the fill value, but a chunk at the array's edge ends with padding.
    """
    is_fill = chunk == fill_value
    if np.count_nonzero(is_fill) >= _MIN_COVER * chunk.size:
        mask = _as_mask(is_fill, fill_value)
        if mask and sum(map(len, mask.comments)) <= chunk.size // _SAMPLES_PER_BYTE + _SPARE_BYTES:
            return mask
    if (mask := _as_mask(_hyperplanes(is_fill), fill_value)) or (last := chunk.flat[-1]) == fill_value:
        return mask
    return _as_mask(_hyperplanes(chunk == last), last)


def _hyperplanes(is_set: ib.Array) -> ib.Array:
    """The cells that lie in a row, column or other hyperplane of which every cell is set."""
    axes = range(is_set.ndim)
    planes = [
        is_set.all(axis=tuple(other for other in axes if other != axis), keepdims=True) for axis in axes
    ]
    return functools.reduce(np.logical_or, planes, np.False_)


def _as_mask(cells: ib.Array, value: Any) -> FillMask | None:
    if not cells.any():
        return None
    rows = np.packbits(cells.reshape(image_shape(cells.shape)[0], -1), axis=1)
    payload = (int(value) % (1 << 64)).to_bytes(_VALUE_BYTES, "little") + zlib.compress(rows.tobytes())
    return FillMask(cells, [_TAG + payload[at : at + _MAX_PART] for at in range(0, len(payload), _MAX_PART)])


def restore_fill(samples: ib.Array, stream: ib.Array, width: int, top: int, left: int) -> None:
    """Apply a codestream's mask, if it has one, to the region at (top, left) of its image of this width."""
    if (at := bytes(stream[:_HEADER_BYTES]).find(_TAG) - 4) < 0:
        return
    payload = bytearray()
    while bytes(stream[at : at + 2]) == _COM and bytes(stream[at + 4 :][: len(_TAG)]) == _TAG:
        start, at = at + 4 + len(_TAG), at + 2 + int.from_bytes(bytes(stream[at + 2 : at + 4]))
        payload += bytes(stream[start:at])
    (rows, columns), channels = samples.shape[:2], samples[0, 0].size
    row_bytes = -(-width * channels // 8)
    wanted = (top + rows) * row_bytes
    try:  # Room for one byte more makes zlib test its checksum after the last row.
        packed = zlib.decompressobj().decompress(payload[_VALUE_BYTES:], wanted + 1)
    except zlib.error:
        packed = b""
    if len(packed) < wanted:
        raise image.DecodeError("damaged", "a chunk of the zarr array has an invalid fill mask", None)
    first, count = left * channels, columns * channels
    needed = np.frombuffer(packed, np.uint8, wanted).reshape(-1, row_bytes)[top:, first // 8 :]
    cells = np.unpackbits(needed, axis=1, count=first % 8 + count)[:, first % 8 :].reshape(samples.shape)
    samples[cells.view(bool)] = np.frombuffer(payload, "<u8", 1).astype(samples.dtype)
