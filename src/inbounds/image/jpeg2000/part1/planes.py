"""The serial half of the block decoder: a thread takes a code-block from its bytes to its bit-planes."""

import inbounds as ib
from inbounds.image.jpeg2000.part1 import schedule
from inbounds.image.jpeg2000.part1.contexts import CONTEXTS, LABEL_WORDS, LABELS, SIGNS
from inbounds.image.jpeg2000.part1.mq import STATE_COUNT, STATES, MqDecoder
from inbounds.image.jpeg2000.part1.passes import Group
from inbounds.image.jpeg2000.part1.schedule import CLEANUP, PREFIX_BYTES, REFINEMENT, SIGNIFICANCE, Scratch
from inbounds.image.jpeg2000.tables import CodeBlock
from inbounds.image.jpeg2000.windows import COLUMNS, ROW_ABOVE, ROW_BELOW, packed, samples_in

_SEGMENTATION_SYMBOL = 0b1010
_PATTERNS = SIGNS // 4


@ib.kernel
def decode_planes(
    scratch: ib.Array, damage: ib.Array, data: ib.Array, blocks: ib.Array, order: ib.Array, per_warp: int
) -> None:
    """Decode the blocks that `order` lists, in the first `per_warp` lanes of each warp.

    With one thread to a block of threads, that thread counts as a warp.
    """
    label_words, states = ib.shared(LABEL_WORDS, ib.u32), ib.shared(STATE_COUNT, ib.u32)
    contexts = ib.shared((CONTEXTS, ib.block_size()), ib.u32)
    for index in range(ib.thread_id(), LABEL_WORDS, ib.block_size()):
        label_words[index] = LABELS[index]
    for index in range(ib.thread_id(), STATE_COUNT, ib.block_size()):
        states[index] = STATES[index]
    ib.barrier()

    warp, lane = divmod(ib.global_id(), min(ib.block_size(), 32))
    if lane >= per_warp or warp * per_warp + lane >= len(order):
        return
    block = blocks[order[warp * per_warp + lane]].copy()
    labels = label_words.view(ib.u8)
    mq = MqDecoder(contexts[:, ib.thread_id()], states, data[:0])
    group = Group(mq, labels[block.orientation * _PATTERNS :][:_PATTERNS], labels[SIGNS:])
    if not _decode_block(group, Scratch(scratch, block), data[block.start :], block):
        ib.atomic_min(damage, block.image, block.start)


@ib.function
def _decode_block(group: Group, scratch: Scratch, segments: ib.Array, block: CodeBlock) -> bool:
    """Gives False if a segmentation symbol is wrong."""
    for index in range(0, len(scratch.words), 4):
        ib.store_vector(scratch.words, index, (ib.u32(0),) * 4)
    mq, style, is_valid = group.mq, ib.i32(block.style), True
    for each in range(block.passes):
        number = ib.i32(each)
        if schedule.opens_segment(style, number):
            length = sum(tuple(ib.i32(segments[k]) << 8 * k for k in range(PREFIX_BYTES)))
            mq.start(segments[PREFIX_BYTES:][:length], schedule.is_raw(style, number))
            segments = segments[PREFIX_BYTES + length :]
        if number == 0 or style & schedule.RESET:
            mq.reset_contexts()
        kind = schedule.kind_of(number)
        _decode_pass(group, scratch, scratch.planes[(number + 2) // 3], kind, block)
        if kind == CLEANUP and style & schedule.SEGMENTATION_SYMBOLS:
            mq.top_up()
            is_valid &= mq.uniform(4) == _SEGMENTATION_SYMBOL
    return is_valid


@ib.function
def _decode_pass(group: Group, scratch: Scratch, plane: ib.Array, kind: ib.i32, block: CodeBlock) -> None:
    states, index = scratch.states, ib.i32(0)
    for each in range(scratch.down):
        stripe = ib.i32(each)
        sees_below = stripe + 1 < scratch.down and block.style & schedule.CAUSAL == 0
        columns, rows = block.samples.width, block.samples.height - 4 * stripe
        group.significant, group.negative = 0, 0
        ahead = _with_rows_beside(scratch, index, stripe > 0, sees_below)
        while columns > 0:
            own, ahead = ahead, (ib.u64(0), ib.u64(0))
            if columns > COLUMNS:
                ahead = _with_rows_beside(scratch, index + 1, stripe > 0, sees_below)
            group.significant = group.significant >> 6 * COLUMNS | own[0] | ahead[0] << 6 * COLUMNS
            group.negative = group.negative >> 6 * COLUMNS | own[1] | ahead[1] << 6 * COLUMNS
            group.inside = samples_in(columns, rows)
            group.visited, group.refined = ib.load_vector(states[index], 2, 2)
            _decode_group(group, states[index], plane, index, kind)
            columns -= COLUMNS
            index += 1


@ib.function
def _decode_group(group: Group, state: ib.Array, plane: ib.Array, index: ib.i32, kind: ib.i32) -> None:
    if kind == SIGNIFICANCE:
        pending, group.visited = group.significance_candidates(), 0
    else:
        pending = group.refinement_candidates() if kind == REFINEMENT else group.cleanup_candidates()
    if pending:
        group.mq.top_up()
        earlier = plane[index]
        if kind == SIGNIFICANCE:
            ones = group.propagate(pending)
        else:
            ones = group.refine(pending) if kind == REFINEMENT else group.clean_up(pending)
        plane[index] = earlier | packed(ones)
        ib.store_vector(state, 0, (group.significant & group.inside, group.negative & group.inside))
    ib.store_vector(state, 2, (group.visited, group.refined))


@ib.function
def _with_rows_beside(scratch: Scratch, index: ib.i32, above: bool, below: bool) -> tuple[ib.u64, ib.u64]:
    """A group's significant and negative samples, with those of the rows above and below."""
    nothing = (ib.u64(0), ib.u64(0))
    own = ib.load_vector(scratch.states[index], 0, 2)
    upper = ib.load_vector(scratch.states[index - scratch.across], 0, 2) if above else nothing
    lower = ib.load_vector(scratch.states[index + scratch.across], 0, 2) if below else nothing
    return tuple(own[k] | upper[k] >> 4 & ROW_ABOVE | lower[k] << 4 & ROW_BELOW for k in range(2))
