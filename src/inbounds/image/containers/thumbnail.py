"""Scales a level down by averaging, one block of tiles at a time."""

import itertools
import math
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching import validation
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.image.containers.tiled import BACKGROUND, SlideLevel
from inbounds.image.core.options import ColorOverride

_BLOCK_BYTES = 64 << 20
_WORK_PER_BYTE = 16  # The bytes that may be decoded in all, for each byte of the limit.
_SUM_BYTES = 24  # A sample of the result has a sum, a weight and a mean.
_MAX_REDUCE, _LARGE_LEVEL = 3, 1 << 24  # A level with more pixels is reduced as it is decoded, if it can be.


def thumbnail(slide: Any, size: int | tuple[int, int], page: int, limits: Limits) -> ib.Array:
    """Do `Slide.thumbnail`."""
    box = (size, size) if np.ndim(size) == 0 else tuple(size)  # type: ignore[arg-type]
    if len(box) != 2:
        raise ValueError(f"size must be a number or (height, width), not {size!r:.80}")
    base, (height, width) = slide.levels[0], (validation.at_least("size", side, 1) for side in box)
    scale = min(height / base.height, width / base.width, 1)
    fitted = max(round(base.height * scale), 1), max(round(base.width * scale), 1)
    number, page = slide.level_for(1 / scale), slide._page_index(0, page)
    while number and not _has_page(slide, number, page):
        number -= 1
    level, spare = slide.levels[number], 1 / (scale * slide.levels[number].downsample)
    reduce = min(int(math.log2(max(spare / 2, 1))), _MAX_REDUCE) * (level.height * level.width > _LARGE_LEVEL)
    while reduce and not _can_reduce(slide, number, reduce, page):
        reduce -= 1
    work = (level.height * level.width >> 2 * reduce) * level.channels * level.dtype.itemsize
    memory = math.prod(fitted) * level.channels * _SUM_BYTES
    if work > _WORK_PER_BYTE * limits.decoded_bytes or memory > limits.decoded_bytes + _BLOCK_BYTES:
        cause = f"a thumbnail of shape {fitted} from level {number}, of shape {level.shape}, is too large"
        raise slide._image.error(
            "unsupported", f"{cause}: the limit is {limits.decoded_bytes:,} decoded bytes"
        )
    return _averaged(slide, number, reduce, page, fitted, min(limits.decoded_bytes, _BLOCK_BYTES))


def _has_page(slide: Any, number: int, page: int) -> bool:
    """Whether a level has a page of level 0. The smaller levels often have only one focal plane."""
    try:
        slide._tile_format(number, slide._page_index(number, page), ColorOverride.AS_DECLARED, True)
    except (DecodeError, IndexError):
        return False
    return bool(slide.levels[number].pages == slide.levels[0].pages or not page)


def _can_reduce(slide: Any, number: int, reduce: int, page: int) -> bool:
    """Only a tile's own headers say how often it can be halved."""
    level = slide.levels[number]
    y, x = level.height // 2, level.width // 2
    region = y, x, min(y + (2 << reduce), level.height), min(x + (2 << reduce), level.width)
    try:
        slide.read_region(region, number, reduce=reduce, page=page)
    except DecodeError:
        return False
    return True


def _averaged(
    slide: Any, number: int, reduce: int, page: int, size: tuple[int, int], max_bytes: int
) -> ib.Array:
    """Give each pixel of the result the mean of the area that it covers, without NaN and `nodata`."""
    level = slide.levels[number]
    sums, weights = np.zeros((2, *size, level.channels))
    scales = level.height / (size[0] << reduce), level.width / (size[1] << reduce)
    rows, columns = _block_size(level, reduce, max_bytes)
    skipped = np.array(math.nan if slide.nodata is None else slide.nodata, np.float64, ndmin=1)
    options = {"reduce": reduce, "page": page, "fill": BACKGROUND}
    for y, x in itertools.product(range(0, level.height, rows), range(0, level.width, columns)):
        region = y, x, min(y + rows, level.height), min(x + columns, level.width)
        block = np.atleast_3d(slide.read_region(region, number, **options))
        if level.photometric == "palette":
            _pick_from_block(sums, weights, block, y >> reduce, x >> reduce, scales)
            continue
        _add_block.forall(size[0])(
            sums, weights, block, y >> reduce, x >> reduce, *map(np.float64, scales), skipped
        )
    means = np.divide(sums, weights, out=np.full_like(sums, skipped), where=weights > 0)
    pixels = (means if level.dtype.kind == "f" else _rounded(means, level.dtype)).astype(level.dtype)
    return pixels if level.channels > 1 else pixels[..., 0]


def _pick_from_block(
    sums: ib.Array, weights: ib.Array, block: ib.Array, top: int, left: int, scales: tuple[float, float]
) -> None:
    """Give each pixel whose centre is in a block the index there, since indices have no mean."""
    ys, xs = (
        ((np.arange(count) + 0.5) * scale).astype(int) - start
        for count, scale, start in zip(sums.shape, scales, (top, left), strict=False)
    )
    has_y, has_x = (ys >= 0) & (ys < block.shape[0]), (xs >= 0) & (xs < block.shape[1])
    sums[np.ix_(has_y, has_x)], weights[np.ix_(has_y, has_x)] = block[np.ix_(ys[has_y], xs[has_x])], 1


def _rounded(means: ib.Array, dtype: np.dtype[np.generic]) -> ib.Array:
    """The greatest 64-bit integer has no float, so a mean must stay below the float that it is rounded to."""
    return np.minimum(np.rint(means), np.nextafter(2.0 ** (8 * dtype.itemsize - (dtype.kind == "i")), 0))


def _block_size(level: SlideLevel, reduce: int, max_bytes: int) -> tuple[int, int]:
    """The rows and columns of a block. It is made of whole tiles, unless one tile is too large."""
    pixels = max(max_bytes // (level.channels * level.dtype.itemsize), 1) << 2 * reduce
    step = 1 << reduce

    def whole(side: int, tile: int) -> int:
        unit = math.lcm(tile, step) if side >= math.lcm(tile, step) else step
        return max(side // unit, 1) * unit

    columns = whole(max(pixels // level.tile_height, math.isqrt(pixels)), level.tile_width)
    return whole(pixels // min(columns, level.width), level.tile_height), columns


@ib.function
def _covered(index: int, scale: ib.f64, start: int, count: int) -> tuple[ib.f64, ib.f64]:
    """The range of a block's pixels that a pixel of the result covers."""
    return max(index * scale - start, 0.0), min((index + 1) * scale - start, ib.f64(count))


@ib.function
def _is_skipped(pixel: ib.Array, channel: int, skipped: ib.Array) -> bool:
    """`skipped` has one value, which holds for each channel alone, or a colour."""
    if len(skipped) == 1:
        return bool(ib.f64(pixel[channel]) == skipped[0])
    is_equal = True
    for c in range(len(skipped)):
        is_equal &= ib.f64(pixel[c]) == skipped[c]
    return is_equal


@ib.kernel(checks="in_place")
def _add_block(
    sums: ib.Array,
    weights: ib.Array,
    block: ib.Array,
    top: int,
    left: int,
    down: ib.f64,
    across: ib.f64,
    skipped: ib.Array,
) -> None:
    row, (height, width, channels) = ib.global_id(), block.shape
    y0, y1 = _covered(row, down, top, height)
    for y in range(int(y0), math.ceil(y1) if y0 < y1 else 0):
        tall = min(y + 1, y1) - max(y, y0)
        for column in range(
            max(int(left / across) - 1, 0), min(int((left + width) / across) + 1, sums.shape[1])
        ):
            x0, x1 = _covered(column, across, left, width)
            for c in range(channels):
                total, area = ib.f64(0), ib.f64(0)
                for x in range(int(x0), math.ceil(x1) if x0 < x1 else 0):
                    value, wide = ib.f64(block[y, x, c]), min(x + 1, x1) - max(x, x0)
                    if not math.isnan(value) and not _is_skipped(block[y, x], c, skipped):
                        total, area = total + wide * value, area + wide
                sums[row, column, c] += tall * total
                weights[row, column, c] += tall * area
