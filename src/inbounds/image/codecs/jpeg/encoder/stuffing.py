"""Byte stuffing: joins the coded runs into scans.

A zero follows each byte 0xFF, and a marker follows each restart interval. A byte belongs to the run in which
it ends. Prefix sums of the runs' bits tell each thread how its bytes are aligned, and prefix sums of their
bytes then tell it where they go.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.geometry import ImageRecord, McuLayout, McuRun, thread_run_range
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.kernels.prefix import scan_in_block


@ib.kernel
def prefix_sum_runs(totals: ib.Array, values: ib.Array, images: ib.Array) -> None:
    """Replace the values of each image's runs by their inclusive prefix sums.

    A thread block takes an image.
    """
    image = images[ib.block_id()].copy()
    total = scan_in_block(values[image.first_run :][: image.runs])
    if ib.thread_id() == 0:
        totals[ib.block_id()] = total


@ib.function
def _start_of(ends: ib.Array, index: int) -> int:
    return ends[index - 1] if index else 0


@ib.struct
class _RunBytes:
    """Reads the bytes of a coded run, before stuffing."""

    slot: ib.Array[ib.u32]
    run: McuRun
    carried: ib.i32
    """How many bits of the run's first byte come from the run before."""
    previous: ib.u32
    left: ib.i32
    position: ib.i32

    def __init__(
        self, slots: ib.Array, bit_ends: ib.Array, image: ImageRecord, layout: McuLayout, index: int
    ) -> None:
        slots, bit_ends = slots[image.first_run :], bit_ends[image.first_run :]
        self.slot, self.run = slots[index], McuRun(image, layout, ib.i32(index))
        start = _start_of(bit_ends, index)
        self.carried = start - _start_of(bit_ends, index - self.run.index_in_interval) & 7
        self.previous = slots[index - 1, 0] if self.carried else 0
        self.left = self.carried + bit_ends[index] - start + (7 if self.run.ends_interval else 0) >> 3
        self.position = 1

    def take(self) -> tuple[ib.u32, ib.i32]:
        """Return a word with up to four more bytes at its top and zeros below, and their number."""
        current, count = self.slot[self.position], min(self.left, 4)
        word = ib.funnel_shift_right(self.previous, current, self.carried)
        self.previous, self.position, self.left = current, self.position + 1, self.left - count
        return word & ~(ib.u32(0xFFFF_FFFF) >> 8 * count), count


@ib.function
def _count_ff_bytes(word: ib.u32) -> ib.i32:
    """Count the bytes that are 0xFF. Only those both carry into their top bit and have it set."""
    return ib.popcount((word & 0x7F7F_7F7F) + 0x0101_0101 & word & 0x8080_8080)


@ib.kernel
def measure_stuffed_runs(
    sizes: ib.Array, slots: ib.Array, bit_ends: ib.Array, images: ib.Array, layout: McuLayout
) -> None:
    """Store each run's size in bytes after stuffing, with the marker that may follow it."""
    image, (first, step) = images[ib.block_id(0)].copy(), thread_run_range()
    for index in range(first, image.runs, step):
        source = _RunBytes(slots, bit_ends, image, layout, index)
        size = source.left + (2 if source.run.ends_interval else 0)
        while source.left:
            size += _count_ff_bytes(source.take()[0])
        sizes[image.first_run + index] = size


@ib.kernel
def write_scans(
    files: ib.Array,
    starts: ib.Array,
    slots: ib.Array,
    bit_ends: ib.Array,
    byte_ends: ib.Array,
    images: ib.Array,
    layout: McuLayout,
) -> None:
    """Write each scan at its start in `files`, and end it with the EOI marker."""
    image, (first, step) = images[ib.block_id(0)].copy(), thread_run_range()
    scan, ends = files[starts[ib.block_id(0)] :], byte_ends[image.first_run :]
    for index in range(first, image.runs, step):
        source = _RunBytes(slots, bit_ends, image, layout, index)
        target = scan[_start_of(ends, index) : ends[index]]
        at = 0
        while source.left:
            at = _put_bytes(target, at, *source.take())
        if source.run.ends_interval:
            target[at] = 0xFF
            target[at + 1] = (
                JpegMarker.EOI if index == image.runs - 1 else JpegMarker.RST0 + source.run.interval % 8
            )


@ib.function
def _put_bytes(target: ib.Array, at: int, word: ib.u32, count: ib.i32) -> int:
    if count == 4 and not _count_ff_bytes(word):
        four = target[at:][:4]
        for k in ib.unroll(range(4)):
            four[k] = word >> 24 - 8 * k
        return at + 4
    for k in range(count):
        byte = ib.u8(word >> 24 - 8 * k)
        target[at] = byte
        if byte == 0xFF:
            at += 1
            target[at] = 0
        at += 1
    return at
