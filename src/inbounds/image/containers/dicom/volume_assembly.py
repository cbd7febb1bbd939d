"""Writes decoded frames into one array, as stored or rescaled values, and converts YCbCr to RGB."""

import enum
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.batching.features import features_of
from inbounds.batching.record import Record
from inbounds.batching.staging import Uploader
from inbounds.image.containers.dicom.columns import Floats, Indices, groups_of
from inbounds.image.containers.dicom.pixel_format import PixelFormat, stored_value

_RED_CR, _BLUE_CB = 1.402, 1.772
_GREEN_CB, _GREEN_CR = -0.114 * _BLUE_CB / 0.587, -0.299 * _RED_CR / 0.587
# The threads and the pixels of one block of the kernel.
_WIDE_THREADS, _WIDE_PIXELS, _SERIAL_PIXELS = 256, 2048, 65536
_MAX_BLOCKS = 65535  # A grid's second axis may be no longer.


class _Colors(enum.IntEnum):
    AS_STORED = 0
    YCBCR = 1
    PARTIAL_YCBCR = 2


@ib.struct
class FrameConversion(Record):
    """Where a frame's samples and values are, its arguments for `stored_value`, and its rescaling."""

    source: int
    target: int
    size: int
    shift: int
    mask: int
    sign: int
    colors: int
    slope: ib.f64
    intercept: ib.f64


def conversion_of(pixel_format: PixelFormat, size: int) -> tuple[int, ...]:
    """The fields of a `FrameConversion` for so many samples, at the start of both arrays and not rescaled."""
    colors = _Colors(pixel_format.is_ycbcr + pixel_format.has_partial_range)
    return 0, 0, size, *pixel_format.bit_field, colors, 1, 0


def volume_dtype(dtypes: Iterable[np.dtype[Any]], rescales: bool) -> np.dtype[Any]:
    return np.result_type(*set(dtypes), *[np.float32] * rescales)


def store_frames(
    out: ib.Array, source: ib.Array, conversions: Any, uploader: Uploader, rescales: bool
) -> None:
    """Queue the conversion of some frames, from one flat array on the uploader's device to another."""
    is_wide = features_of(uploader.device).hardware_warps
    threads, share = (_WIDE_THREADS, _WIDE_PIXELS) if is_wide else (1, _SERIAL_PIXELS)
    for colors, at in groups_of(conversions["colors"]):
        own = conversions.take(at)
        channels = 1 if colors == _Colors.AS_STORED else 3  # Other samples do not depend on each other.
        blocks = min(-(-int(own["size"].max()) // (channels * share)), _MAX_BLOCKS)
        is_float, has_partial_range = source.dtype.kind == "f", colors == _Colors.PARTIAL_YCBCR
        launch = _store_frames[(len(own), blocks), threads]
        launch(out, source, uploader.upload(own), channels, is_float, has_partial_range, rescales)


def store_zeros(out: ib.Array, starts: Indices, size: int, scales: Floats | None, device: str) -> None:
    """Give some frames of a flat array the stored value 0, and wait for that."""
    conversions, uploader = np.zeros(len(starts), FrameConversion.dtype), Uploader(device)
    conversions["target"], conversions["size"] = starts, size
    conversions["intercept"] = 0 if scales is None else scales[:, 1]
    store_frames(out, ib.zeros(size, np.uint8, device), conversions, uploader, scales is not None)
    ib.Event(device).record().synchronize()


def converted_on_host(pixel_format: PixelFormat, samples: NDArray[Any]) -> NDArray[Any]:
    """One frame's stored values, or its RGB if it is YCbCr."""
    out = np.empty(samples.shape, pixel_format.dtype)
    conversions = np.array([conversion_of(pixel_format, samples.size)], FrameConversion.dtype)
    store_frames(out.reshape(-1), samples.reshape(-1), conversions, Uploader("cpu"), rescales=False)
    return out


@ib.kernel
def _store_frames(
    out: ib.Array,
    samples: ib.Array,
    conversions: ib.Array,
    channels: ib.Const,
    is_float: ib.Const,
    has_partial_range: ib.Const,
    rescales: ib.Const,
) -> None:
    """Convert and store the frames. Axis 0 of the grid is the frame, and axis 1 divides its pixels."""
    conversion = conversions[ib.block_id(0)].copy()
    source = samples[conversion.source : conversion.source + conversion.size]
    target = out[conversion.target : conversion.target + conversion.size]
    shift, mask, sign = conversion.shift, conversion.mask, conversion.sign
    slope, intercept, pixels = conversion.slope, conversion.intercept, len(source) // channels
    share = (pixels + ib.grid_size(1) - 1) // ib.grid_size(1)
    first = ib.block_id(1) * share
    for at in range(first + ib.thread_id(), min(first + share, pixels), ib.block_size()):
        coded = tuple(source[at * channels + c] for c in range(channels))
        stored = coded if is_float else tuple(stored_value(int(each), shift, mask, sign) for each in coded)
        values = _to_rgb(stored, mask, has_partial_range) if channels == 3 else stored
        for c in ib.unroll(range(channels)):
            target[at * channels + c] = ib.f64(values[c]) * slope + intercept if rescales else values[c]


@ib.function
def _to_rgb(ycc: Any, greatest: int, has_partial_range: ib.Const) -> Any:
    """Convert a pixel by the inverse of the equations in PS3.3 C.7.6.3.1.2, rounding to the nearest."""
    middle = greatest + 1 >> 1
    luma, cb, cr = ib.f32(ycc[0]), ib.f32(ycc[1] - middle), ib.f32(ycc[2] - middle)
    if has_partial_range:  # With 8 bits, luma runs from 16 to 235 and chroma from 16 to 240.
        unit, top = ib.f32(middle) / 128, ib.f32(greatest)
        luma = (luma - 16 * unit) * (top / (219 * unit))
        cb, cr = cb * (top / (224 * unit)), cr * (top / (224 * unit))
    red = ib.fma(cr, ib.f32(_RED_CR), luma)
    green = ib.fma(cr, ib.f32(_GREEN_CR), ib.fma(cb, ib.f32(_GREEN_CB), luma))
    blue = ib.fma(cb, ib.f32(_BLUE_CB), luma)
    return tuple(min(int(max(each + 0.5, 0.0)), greatest) for each in (red, green, blue))
