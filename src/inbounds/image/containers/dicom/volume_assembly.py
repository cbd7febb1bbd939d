"""Writes decoded frames into one array, as stored or rescaled values, and converts YCbCr to RGB."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.image.containers.dicom.pixel_format import PixelFormat, stored_value
from inbounds.image.core.features import features_of
from inbounds.image.core.record import Record

_RED_CR, _BLUE_CB = 1.402, 1.772
_GREEN_CB, _GREEN_CR = -0.114 * _BLUE_CB / 0.587, -0.299 * _RED_CR / 0.587
# The threads and the pixels of one block of the kernel.
_WIDE_THREADS, _WIDE_PIXELS, _SERIAL_PIXELS = 256, 2048, 65536
_MAX_BLOCKS = 65535  # A grid's second axis may be no longer.


@ib.struct
class FrameConversion(Record):
    """A frame's row in the volume, its arguments for `stored_value`, and its rescaling."""

    slot: int
    shift: int
    mask: int
    sign: int
    slope: ib.f64
    intercept: ib.f64


def volume_dtype(dtypes: Iterable[np.dtype[Any]], rescales: bool) -> np.dtype[Any]:
    return np.result_type(*set(dtypes), *[np.float32] * rescales)


def assemble_volume(
    pixel_formats: Sequence[PixelFormat],
    samples: Sequence[Any],
    scales: NDArray[np.float64] | None,
    device: str,
) -> Any:
    """Make an array with a row of values for each frame. `scales` has each frame's slope and intercept."""
    size, rescales = math.prod(samples[0].shape), scales is not None
    out = ib.empty(
        (len(samples), size), volume_dtype((each.dtype for each in pixel_formats), rescales), device
    )
    pairs = [(1, 0)] * len(samples) if scales is None else scales.tolist()
    features = features_of(device)
    threads, share = (_WIDE_THREADS, _WIDE_PIXELS) if features.hardware_warps else (1, _SERIAL_PIXELS)

    groups = defaultdict(list)
    for slot, (pixel_format, array) in enumerate(zip(pixel_formats, samples, strict=True)):
        is_on_host = type(array) is np.ndarray
        groups[is_on_host, array.dtype, pixel_format.is_ycbcr, pixel_format.has_partial_range].append(slot)
    for (is_on_host, kind, is_ycbcr, has_partial_range), slots in groups.items():
        arrays: Any = [samples[slot].reshape(-1) for slot in slots]
        if is_on_host and not features.host_memory:
            arrays = ib.pack(arrays, device)
        rows = [(slot, *pixel_formats[slot].bit_field, *pairs[slot]) for slot in slots]
        conversions = ib.to_device(np.array(rows, FrameConversion.dtype), device)
        channels = 3 if is_ycbcr else 1  # The samples of any other pixel do not depend on each other.
        launch = _store_frames[(len(slots), min(-(-size // (channels * share)), _MAX_BLOCKS)), threads]
        launch(out, arrays, conversions, channels, kind.kind == "f", has_partial_range, rescales)
    ib.synchronize(device)
    return out


@ib.kernel
def _store_frames(
    out: ib.Array,
    frames: Any,
    conversions: ib.Array,
    channels: ib.Const,
    is_float: ib.Const,
    has_partial_range: ib.Const,
    rescales: ib.Const,
) -> None:
    """Convert and store the frames. Axis 0 of the grid is the frame, and axis 1 divides its pixels."""
    conversion, source = conversions[ib.block_id(0)], frames[ib.block_id(0)]
    shift, mask, sign, slope, intercept = (
        conversion.shift,
        conversion.mask,
        conversion.sign,
        conversion.slope,
        conversion.intercept,
    )
    target, pixels = out[conversion.slot], len(source) // channels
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
