"""Divides an image into blocks, strips and runs of MCUs, and says where each is stored."""

import inbounds as ib
from inbounds.batching.record import Record

STRIP_BLOCKS = 32
MASK_ROWS = 4
STRIP_SHAPE = (64 + MASK_ROWS, STRIP_BLOCKS)
"""A strip holds consecutive blocks of one component side by side, with a column of `i16` for each.

A column has the block's quantised coefficients in zig-zag order, then a mask of those that are not zero.
"""


@ib.struct
class ImageRecord(Record):
    """An image's size, and where its part of each of the chunk's arrays starts."""

    height: ib.i32
    width: ib.i32
    runs: ib.i32
    first_sample: int
    first_strip: int
    first_run: int


@ib.struct
class McuLayout:
    """The MCU structure and restart interval that all the images of a chunk share."""

    components: ib.i32
    x_shift: ib.i32
    y_shift: ib.i32
    """The shifts are 1 along an axis where chroma is halved, so that an MCU has two luma blocks; else 0."""
    interval: ib.i32
    """The number of MCUs between restart markers. With no markers, it is more than any image has."""
    run_mcus: ib.i32
    """The most MCUs in a run. A run never crosses a restart marker."""
    interval_runs: ib.i32


@ib.struct
class BlockPlane:
    """The blocks of one component that overlap the image. Their strips are in raster order."""

    x_shift: ib.i32
    y_shift: ib.i32
    """The shifts are 1 along an axis where the component is halved."""
    across: ib.i32
    down: ib.i32
    first_strip: ib.i32

    @property
    def strips_across(self) -> ib.i32:
        return (self.across + STRIP_BLOCKS - 1) // STRIP_BLOCKS

    @property
    def strips(self) -> ib.i32:
        return self.strips_across * self.down

    def strip_at(self, y: ib.i32, x: ib.i32) -> ib.i32:
        return self.first_strip + y * self.strips_across + x // STRIP_BLOCKS


@ib.function
def plane_of(image: ImageRecord, layout: McuLayout, component: ib.i32) -> BlockPlane:
    luma, chroma = _plane(image, 0, 0), _plane(image, layout.x_shift & 1, layout.y_shift & 1)
    if component == 0:
        return luma
    chroma.first_strip = luma.strips + (component - 1) * chroma.strips
    return chroma


@ib.function
def _plane(image: ImageRecord, x_shift: ib.i32, y_shift: ib.i32) -> BlockPlane:
    across, down = (image.width - 1 >> 3 + x_shift) + 1, (image.height - 1 >> 3 + y_shift) + 1
    return BlockPlane(x_shift, y_shift, across, down, 0)


@ib.struct
class McuRun:
    """Consecutive MCUs of one restart interval, which one thread entropy-codes."""

    first_mcu: ib.i32
    mcus: ib.i32
    interval: ib.i32
    """The number of the restart interval that holds the run."""
    index_in_interval: ib.i32
    """The run's number within that interval."""
    ends_interval: bool

    def __init__(self, image: ImageRecord, layout: McuLayout, index: ib.i32) -> None:
        self.interval, self.index_in_interval = divmod(index, layout.interval_runs)
        self.first_mcu = self.interval * layout.interval + self.index_in_interval * layout.run_mcus
        left = min((self.interval + 1) * layout.interval, mcu_count(image, layout)) - self.first_mcu
        self.mcus, self.ends_interval = min(left, layout.run_mcus), left <= layout.run_mcus


@ib.function
def mcu_count(image: ImageRecord, layout: McuLayout) -> ib.i32:
    chroma = plane_of(image, layout, 1)
    return chroma.across * chroma.down


@ib.function
def thread_run_range() -> tuple[int, int]:
    """Return the start and step of a thread's loop over an image's runs, in a grid of (images, parts)."""
    return ib.block_id(1) * ib.block_size() + ib.thread_id(), ib.grid_size(1) * ib.block_size()


@ib.kernel
def count_runs_and_strips(images: ib.Array, strips: ib.Array, layout: McuLayout) -> None:
    """Count each image's runs and strips. Only its height and width need to be set."""
    image = images[ib.global_id()]
    intervals, rest = divmod(mcu_count(image.copy(), layout), layout.interval)
    image.runs = intervals * layout.interval_runs + (rest + layout.run_mcus - 1) // layout.run_mcus
    last = plane_of(image.copy(), layout, layout.components - 1)
    strips[ib.global_id()] = last.first_strip + last.strips
