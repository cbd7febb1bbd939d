"""The parallel stages of the Part 1 block encoder, with a thread for each group of 8 × 4 samples."""

import enum

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import BlockTask
from inbounds.image.codecs.jpeg2000.part1.block_style import WORK_KEYS, BlockScratch, work_key
from inbounds.image.codecs.jpeg2000.significance import GROUP_WIDTH, unpacked

GAIN_BITS = 8
"""Errors are counted in units of a pass's bit-plane, with this many fractional bits."""


class BlockStatistic(enum.IntEnum):
    """The columns of the statistics that `slice_planes` collects for each code-block."""

    PLANES = 0
    BITS = 1
    """The significant bits of all the block's magnitudes, which predict its coded length."""


@ib.function
def scratch_of(task: BlockTask, scratch: ib.Array, planes: ib.Number) -> BlockScratch:
    """Return a block's scratch memory, with only its lowest `planes` bit-planes."""
    own = BlockScratch(scratch, task.scratch, task.samples, task.planes)
    own.planes = own.planes[task.planes - planes :]
    return own


@ib.function
def _group(samples: ib.Array, scratch: BlockScratch, index: int) -> tuple[ib.i32, ...]:
    """Return a group's samples in scan order, with zeros beyond the block's edges."""
    stripe, column = divmod(ib.i32(index), scratch.across)
    part = samples[4 * stripe :, GROUP_WIDTH * column :]
    height, width = part.shape
    return tuple(ib.i32(part[k % 4, k // 4] if k % 4 < height and k // 4 < width else 0) for k in range(32))


@ib.kernel
def slice_planes(scratch: ib.Array, statistics: ib.Array, coefficients: ib.Array, tasks: ib.Array) -> None:
    """Slice coefficients into bit-planes, with a thread block per code-block.

    `statistics` starts as zeros.
    """
    task = tasks[ib.block_id()].copy()
    samples, own = task.samples.of(coefficients), scratch_of(task, scratch, task.planes)
    planes, bits = ib.i32(0), ib.i32(0)
    for index in range(ib.thread_id(), len(own.states), ib.block_size()):
        group = _group(samples, own, index)
        signs = sum(tuple(ib.u32(sample < 0) << k for k, sample in enumerate(group)))
        ib.store_vector(own.states[index], 0, (ib.u64(0), unpacked(signs)))
        ib.store_vector(own.states[index], 2, (ib.u64(0), ib.u64(0)))
        magnitudes, seen = tuple(ib.u32(abs(sample)) for sample in group), ib.u32(0)
        for row in range(len(own.planes)):
            plane = ib.i32(len(own.planes) - 1 - row)
            shift = plane + task.shift & 31
            word = sum(tuple((magnitude >> shift & 1) << k for k, magnitude in enumerate(magnitudes)))
            own.planes[row, index] = word
            seen |= word
            planes, bits = max(planes, plane + 1 if word else 0), bits + ib.popcount(seen)
    if planes:
        ib.atomic_max(statistics, (ib.block_id(), BlockStatistic.PLANES), planes)
        ib.atomic_add(statistics, (ib.block_id(), BlockStatistic.BITS), bits)


@ib.kernel
def work_keys(keys: ib.Array, statistics: ib.Array, tasks: ib.Array) -> None:
    """Store the key of each code-block that sorts it by its expected work."""
    index = ib.global_id()
    planes, size = statistics[index, BlockStatistic.PLANES], statistics[index, BlockStatistic.BITS] // 5
    keys[index] = work_key(tasks[index].samples, 3 * planes - 2, size) if planes else WORK_KEYS - 1


@ib.kernel
def measure_distortion_gains(
    gains: ib.Array, scratch: ib.Array, statistics: ib.Array, coefficients: ib.Array, tasks: ib.Array
) -> None:
    """After coding, add up how much each pass lowers the squared error. `gains` starts as zeros.

    The sums are of integers, so that they are the same in any order and on any device.
    """
    task = tasks[ib.block_id()].copy()
    samples = task.samples.of(coefficients)
    own = scratch_of(task, scratch, statistics[ib.block_id(), BlockStatistic.PLANES])
    for index in range(ib.thread_id(), len(own.states), ib.block_size()):
        group = _group(samples, own, index)
        for row in range(len(own.planes)):
            word, shift = own.planes[row, index], ib.i32(len(own.planes) - 1 - row) + task.shift
            propagated, refined, cleaned = ib.i32(0), ib.i32(0), ib.i32(0)
            for k, sample in enumerate(group):
                upper, gain = _gain(abs(sample), shift)
                refined += gain if upper > 1 else 0
                propagated += gain if upper == 1 and word >> k & 1 == 0 else 0
                cleaned += gain if upper == 1 and word >> k & 1 != 0 else 0
            for k, gain in enumerate((propagated, refined, cleaned)):
                if gain:
                    ib.atomic_add(gains, task.first_pass + 3 * row - 2 + k, gain)


@ib.function
def _gain(magnitude: ib.i32, plane: ib.i32) -> tuple[ib.i32, ib.i32]:
    """Return the magnitude's bits down to this plane, and how much its bit there lowers the squared error."""
    one, upper = 1 << GAIN_BITS, magnitude >> plane
    residue = ib.i32(ib.u32(magnitude) << 31 - plane >> 31 - GAIN_BITS)
    before = residue - (one if upper > 1 else 0)
    after = residue % one - one // 2 if plane else 0  # Only a reversible block has a plane 0.
    return upper, before * before - after * after
