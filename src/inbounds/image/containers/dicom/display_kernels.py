"""The kernels that turn stored values into what is shown, by the pipeline of PS3.3 C.11 or by a palette.

Axis 0 of each grid is the frame, and axis 1 divides its rows.
"""

import math
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.features import block_threads
from inbounds.batching.record import Record
from inbounds.image.core.geometry import Rect

_NARROWEST = 1e-300  # A window without any width is a threshold.
_WIDE_SAMPLES, _SERIAL_SAMPLES = 4096, 65536  # The share of one block of threads, and of one CPU thread.
_MAX_BLOCKS = 65535  # A grid's second axis may be no longer.


@ib.struct
class FramePlace(Record):
    """Where a frame is in a flat array, the part of it that is wanted, and where that part goes.

    Everything is counted in samples, so `width` and the region's columns include the channels.
    """

    source: int
    height: int
    width: int
    region: Rect
    target: int

    def whole(self, stored: ib.Array) -> ib.Array:
        return stored[self.source :][: self.height * self.width].reshape((self.height, self.width))

    def wanted(self, stored: ib.Array) -> ib.Array:
        return self.whole(stored)[self.region.y0 : self.region.y1, self.region.x0 : self.region.x1]

    def target_row(self, out: ib.Array, y: int, size: int) -> ib.Array:
        return out[self.target + y * size :][:size]


@ib.struct
class Lut(Record):
    """A lookup table in the one array that holds all the entries. A size of 0 means that there is none."""

    start: int
    size: int
    first: int
    """The input that the first entry maps. Inputs beyond either end take the entry at that end."""
    white: int
    """The entry that stands for full intensity."""

    def index(self, value: ib.f64) -> int:
        return min(max(int(value - self.first), 0), self.size - 1)

    def entry(self, entries: ib.Array, value: ib.f64) -> ib.f64:
        return ib.f64(entries[self.start + self.index(value)])


@ib.struct
class FrameTransform(Record):
    """The steps for one frame. A Modality LUT replaces the rescaling, and a VOI LUT the window."""

    slope: ib.f64
    intercept: ib.f64
    modality: Lut
    window: int
    """The row of the windows, each of which is its lower and its upper edge."""
    is_sigmoid: bool
    voi: Lut
    presentation: Lut
    inverts: bool
    mask: int
    """The bits to flip in a stored integer. If the frame inverts, that inverts it within its range."""
    palette: Lut
    """Its entries are interleaved by channel."""
    least_padding: ib.f64
    greatest_padding: ib.f64

    def modality_value(self, stored: Any, entries: ib.Array, has_tables: ib.Const) -> ib.f64:
        if has_tables and self.modality.size:
            return self.modality.entry(entries, ib.f64(stored))
        return ib.f64(stored) * self.slope + self.intercept


def frame_places(sources: ib.Array, shapes: ib.Array, regions: ib.Array, targets: ib.Array) -> ib.Array:
    """Make each frame's `FramePlace`, from its (rows, columns, samples) and its region (y0, x0, y1, x1)."""
    places, samples = np.zeros(len(sources), FramePlace.dtype), shapes[..., 2]
    places["source"], places["target"] = sources, targets
    places["height"], places["width"] = shapes[..., 0], shapes[..., 1] * samples
    region = places["region"]
    region["y0"], region["y1"] = regions[..., 0], regions[..., 2]
    region["x0"], region["x1"] = regions[..., 1] * samples, regions[..., 3] * samples
    return places


def grid_for(places: ib.Array, device: str) -> tuple[tuple[int, int], int]:
    """The blocks and threads with which any of these kernels works on some frames."""
    threads, heights = block_threads(device), places["height"]
    blocks = -(
        -int((heights * places["width"]).max()) // (_SERIAL_SAMPLES if threads == 1 else _WIDE_SAMPLES)
    )
    return (len(places), min(blocks, int(heights.max()), _MAX_BLOCKS)), threads


@ib.kernel
def display_frames(
    out: ib.Array,
    stored: ib.Array,
    places: ib.Array,
    transforms: ib.Array,
    windows: ib.Array,
    entries: ib.Array,
    is_linear: ib.Const,
) -> None:
    """Write values from 0 to 1. `is_linear` says that no frame has a table or a sigmoid."""
    place, steps = places[ib.block_id(0)].copy(), transforms[ib.block_id(0)].copy()
    lower, upper = windows[steps.window, 0], windows[steps.window, 1]
    gain, source = 1 / max(upper - lower, _NARROWEST), place.wanted(stored)
    for y in range(ib.block_id(1), len(source), ib.grid_size(1)):
        row, target = source[y], place.target_row(out, y, source.shape[1])
        for x in range(ib.thread_id(), len(row), ib.block_size()):
            value = steps.modality_value(row[x], entries, not is_linear)
            level = (value - lower) * gain
            if not is_linear and steps.voi.size:
                level = steps.voi.entry(entries, value) / steps.voi.white
            elif not is_linear and steps.is_sigmoid:
                level = 1 / (1 + math.exp(2 - 4 * level))
            level = min(level, 1.0) if level > 0 else ib.f64(0)  # This makes NaN 0 too.
            if not is_linear and steps.presentation.size:
                table = steps.presentation
                level = table.entry(entries, level * (table.size - 1)) / table.white
            target[x] = 1 - level if steps.inverts else level


@ib.kernel
def widen_windows(
    windows: ib.Array, stored: ib.Array, places: ib.Array, transforms: ib.Array, entries: ib.Array
) -> None:
    """Widen each frame's window to hold all its finite modality values, but for those of padding."""
    place, steps = places[ib.block_id(0)].copy(), transforms[ib.block_id(0)].copy()
    source, least, greatest = place.whole(stored), ib.f64(math.inf), ib.f64(-math.inf)
    for y in range(ib.block_id(1), len(source), ib.grid_size(1)):
        for x in range(ib.thread_id(), source.shape[1], ib.block_size()):
            value = steps.modality_value(source[y, x], entries, True)
            if math.isfinite(value) and not steps.least_padding <= source[y, x] <= steps.greatest_padding:
                least, greatest = min(least, value), max(greatest, value)
    # Few threads pass these tests, so few contend for the window.
    if least < ib.atomic_load(windows, (steps.window, 0)):
        ib.atomic_min(windows, (steps.window, 0), least)
    if greatest > ib.atomic_load(windows, (steps.window, 1)):
        ib.atomic_max(windows, (steps.window, 1), greatest)


@ib.kernel
def rescale_frames(
    out: ib.Array, stored: ib.Array, places: ib.Array, transforms: ib.Array, entries: ib.Array
) -> None:
    """Write the modality values."""
    place, steps = places[ib.block_id(0)].copy(), transforms[ib.block_id(0)].copy()
    source = place.wanted(stored)
    for y in range(ib.block_id(1), len(source), ib.grid_size(1)):
        row, target = source[y], place.target_row(out, y, source.shape[1])
        for x in range(ib.thread_id(), len(row), ib.block_size()):
            target[x] = steps.modality_value(row[x], entries, True)


@ib.kernel
def copy_frames(out: ib.Array, stored: ib.Array, places: ib.Array, transforms: ib.Array) -> None:
    """Write the stored values, inverted if they are integers and the frame inverts."""
    place, mask = places[ib.block_id(0)].copy(), transforms[ib.block_id(0)].mask
    source = place.wanted(stored)
    for y in range(ib.block_id(1), len(source), ib.grid_size(1)):
        row, target = source[y], place.target_row(out, y, source.shape[1])
        for x in range(ib.thread_id(), len(row), ib.block_size()):
            if stored.dtype.is_float:
                target[x] = row[x]
            else:  # A codestream that is deeper than its header says may exceed the range.
                target[x] = (min(int(row[x]), mask) if mask > 0 else int(row[x])) ^ mask


@ib.kernel
def apply_palettes(
    out: ib.Array,
    stored: ib.Array,
    places: ib.Array,
    transforms: ib.Array,
    entries: ib.Array,
    channels: ib.Const,
) -> None:
    """Write each pixel's colour: the palette's entries, or if `out` has floats, those from 0 to 1."""
    place, palette = places[ib.block_id(0)].copy(), transforms[ib.block_id(0)].palette.copy()
    source = place.wanted(stored)
    for y in range(ib.block_id(1), len(source), ib.grid_size(1)):
        row, target = source[y], place.target_row(out, y, source.shape[1] * channels)
        for x in range(ib.thread_id(), len(row), ib.block_size()):
            start = palette.start + palette.index(ib.f64(row[x])) * channels
            for c in ib.unroll(range(channels)):
                entry = entries[start + c]
                target[x * channels + c] = (
                    ib.f32(entry) / ib.f32(palette.white) if out.dtype.is_float else entry
                )
