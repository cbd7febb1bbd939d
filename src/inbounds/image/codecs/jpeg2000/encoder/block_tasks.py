"""The records that the block encoders take and return, and the memory that they need."""

import enum

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import round_up
from inbounds.image.codecs.jpeg2000.descriptors import ArrayRect, CodeBlock
from inbounds.image.codecs.jpeg2000.part1.block_style import HT, plane_count, scratch_words

FRACTION_BITS = 4
"""A quantised coefficient keeps this many bits below its index, from which distortion is estimated."""
SLOT_ALIGNMENT = 16

_LONGEST_STORE_BYTES = 128  # A warp writes whole runs, and the last is partly padding.


@ib.struct
class BlockTask(Record):
    """A code-block to encode."""

    samples: ArrayRect
    slot: int
    capacity: ib.i32
    """The offset of the slot for the block's bytes, and the slot's size."""
    shift: ib.u8
    """The number of low bits that lie below the HT cleanup pass, or below every Part 1 pass."""
    planes: ib.u8
    """The most magnitude bits that are left above `shift`."""
    passes: ib.u8
    zero_planes: ib.u8
    """For an HT block, the number of passes in its set, and S_blk."""
    style: ib.u8
    orientation: ib.u8
    scratch: int = 0
    first_pass: int = 0
    """The index of the block's first truncation point. A block that will not be truncated has one."""

    def bytes_in(self, slots: ib.Array) -> ib.Array:
        return slots[self.slot :][: self.capacity]


@ib.struct
class CodedBlock(Record):
    """A code-block after encoding."""

    length: ib.i32 = 0
    refinement_length: ib.u16 = 0
    """The part of `length` that is an HT refinement segment."""
    passes: ib.u8 = 0
    zero_planes: ib.u8 = 0


class TaskTotal(enum.IntEnum):
    """The totals over the block tasks of a chunk."""

    SLOT_BYTES = 0
    SCRATCH_WORDS = 1
    PASSES = 2
    PLANES = 3
    """The most bit-planes in any block, counting its `shift`."""
    REFINED = 4
    """The number of blocks with more than a cleanup pass."""


@ib.function
def slot_bytes(samples: int, planes: int, is_ht: bool) -> int:
    """Return a bound on a coded block's bytes.

    HT takes a bit per plane and a sign for MagSgn, at most five more for VLC and MEL together, two for
    refinement, and one in sixteen for stuffing. The MQ coder makes at most `planes + 2` decisions per sample,
    and no run of decisions averages two bits each.
    """
    bits = (planes + 8) * 17 // 16 + 1 if is_ht else 2 * (planes + 2)
    return int(round_up(samples * bits // 8 + 2 * _LONGEST_STORE_BYTES, SLOT_ALIGNMENT))


@ib.function
def _task_for(block: CodeBlock, is_recoded: bool) -> BlockTask:
    planes, zero_planes, passes = block.magnitude_bits, block.magnitude_bits - 1, 1
    shift, style = 0 if block.reversible else FRACTION_BITS, block.style | (HT if is_recoded else 0)
    if is_recoded:  # The passes after the last cleanup pass become SigProp and MagRef.
        passes = (block.passes - 1) % 3 + 1 if block.passes else 0
        shift = ib.i32(passes > 1)
        planes, zero_planes = ib.u8(plane_count(block.passes) - shift), zero_planes - block.bit_plane - shift
    samples = round_up(block.samples.width, 2) * round_up(block.samples.height, 2)
    capacity = slot_bytes(samples, planes, style & HT != 0) if passes else 0
    return BlockTask(
        block.samples.copy(), 0, capacity, shift, planes, passes, zero_planes, style, block.orientation
    )


@ib.kernel
def make_block_tasks(
    tasks: ib.Array, totals: ib.Array, blocks: ib.Array, is_recoded: bool, is_truncated: bool
) -> None:
    """Make a task for each code-block.

    One thread does it all, since each task's offsets follow the last's.
    """
    slot, scratch, first_pass, planes, refined = (ib.i64(0),) * len(TaskTotal)
    for index in range(len(blocks)):
        task = _task_for(blocks[index].copy(), is_recoded)
        task.slot, task.scratch, task.first_pass = slot, scratch, first_pass
        tasks[index] = task
        slot += task.capacity
        if not task.style & HT:
            scratch += scratch_words(task.samples.width, task.samples.height, task.planes)
        first_pass += 3 * task.planes if is_truncated else 1
        planes, refined = max(planes, task.planes + task.shift), refined + (task.passes > 1)
    totals[TaskTotal.SLOT_BYTES], totals[TaskTotal.SCRATCH_WORDS] = slot, scratch
    totals[TaskTotal.PASSES], totals[TaskTotal.PLANES], totals[TaskTotal.REFINED] = (
        first_pass,
        planes,
        refined,
    )


@ib.kernel
def compact_slots(data: ib.Array, slots: ib.Array, starts: ib.Array, tasks: ib.Array) -> None:
    """Copy each block's bytes to `data[starts[i] : starts[i + 1]]`. The threads of axis 0 share a block."""
    index = ib.block_id() * ib.block_size(1) + ib.thread_id(1)
    if index < len(tasks):
        target = data[starts[index] : starts[index + 1]].view(ib.u32)
        source = tasks[index].bytes_in(slots).view(ib.u32)
        for at in range(4 * ib.thread_id(), len(target), 4 * ib.block_size()):
            ib.store_vector(target, at, ib.load_vector(source, at, 4))
