"""Keeps the unwritten cells of a zarr chunk at the fill value, which lossy coding would disturb.

zarr pads a partly written chunk with the fill value before the codec sees it. A mask of those cells goes into
COM marker segments at the end of the codestream's main header, which other decoders skip. Each segment's
body is `_TAG` and a part of the payload. The payload is the value as 8 little-endian bytes, and then a zlib
stream of the mask: one bit for each sample, first bit highest, with each row of the image padded to a byte.
"""

import functools
import math
import zlib
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.rounding import ceil_div
from inbounds.batching.staging import Uploader
from inbounds.image.io.paths import heads_of
from inbounds.plugins.zarr.pictures import image_shape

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


def _read_mask(
    stream: ib.Array, rows: int, row_samples: int, index: int | None
) -> tuple[bytes, ib.Array] | None:
    """Return a codestream's fill value and the first rows of its mask, in bits, or None if it has none."""
    if (at := bytes(stream[:_HEADER_BYTES]).find(_TAG) - 4) < 0:
        return None
    payload = bytearray()
    while bytes(stream[at : at + 2]) == _COM and bytes(stream[at + 4 :][: len(_TAG)]) == _TAG:
        start, at = at + 4 + len(_TAG), at + 2 + int.from_bytes(bytes(stream[at + 2 : at + 4]))
        payload += bytes(stream[start:at])
    wanted = rows * ceil_div(row_samples, 8)
    try:  # Room for one byte more makes zlib test its checksum after the last row.
        packed = zlib.decompressobj().decompress(payload[_VALUE_BYTES:], wanted + 1)
    except zlib.error:
        packed = b""
    if len(packed) < wanted:
        raise DecodeError("damaged", "a chunk of the zarr array has an invalid fill mask", None, index=index)
    return bytes(payload[:_VALUE_BYTES]), np.frombuffer(packed, np.uint8, wanted).reshape(rows, -1)


def restore_fill(samples: ib.Array, stream: ib.Array, width: int, top: int, left: int) -> None:
    """Apply a codestream's mask, if it has one, to the region at (top, left) of its image of this width."""
    (rows, columns), channels = samples.shape[:2], samples[0, 0].size
    if mask := _read_mask(stream, top + rows, width * channels, None):
        first, count = left * channels, columns * channels
        cells = np.unpackbits(mask[1][top:, first // 8 :], axis=1, count=first % 8 + count)[:, first % 8 :]
        samples[cells.reshape(samples.shape).view(bool)] = np.frombuffer(mask[0], "<u8").astype(samples.dtype)


def may_have_masks(streams: ib.Slices) -> ib.Array:
    """Return false for each stream that has no mask."""
    heads = heads_of(streams, _HEADER_BYTES).view(f"S{_HEADER_BYTES}")[:, 0]
    return np.strings.find(heads, _TAG.strip(b"\0")) >= 0


def restore_all(
    uploader: Uploader,
    pixels: ib.Array,
    starts: ib.Array,
    streams: ib.Slices,
    members: ib.Array,
    chunk: tuple[int, ...],
    dtype: np.dtype[Any],
) -> None:
    """Queue the masks of some streams, whose whole chunks are at `starts` in a device's buffer of bytes."""
    rows = image_shape(chunk)[0]
    samples = math.prod(chunk) // rows
    values = np.zeros(len(members), "<u8")
    masks = np.zeros((len(members), rows, ceil_div(samples, 8)), np.uint8)
    for at, index in enumerate(members.tolist()):
        if mask := _read_mask(streams[index], rows, samples, index):
            values[at], masks[at] = int.from_bytes(mask[0], "little"), mask[1]
    tables = uploader.upload_all(starts, values.astype(dtype).view(np.uint8).reshape(len(members), -1), masks)
    _restore.forall((len(members), rows, samples))(pixels, *tables, samples)


@ib.kernel
def _restore(pixels: ib.Array, starts: ib.Array, values: ib.Array, masks: ib.Array, samples: int) -> None:
    index, y, x = ib.global_id(0), ib.global_id(1), ib.global_id(2)
    if masks[index, y, x >> 3] >> 7 - (x & 7) & 1:
        value = values[index]
        for k in range(len(value)):
            pixels[starts[index] + (y * samples + x) * len(value) + k] = value[k]
