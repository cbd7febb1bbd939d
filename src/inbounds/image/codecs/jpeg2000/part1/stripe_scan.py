"""The stripe scan over a code-block's groups, and the shared-memory tables, for decoder and encoder alike."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg2000.part1 import block_style
from inbounds.image.codecs.jpeg2000.part1.block_style import REFINEMENT, SIGNIFICANCE, BlockScratch
from inbounds.image.codecs.jpeg2000.part1.contexts import CONTEXT_LABELS, CONTEXTS, LABEL_WORDS, SIGNS
from inbounds.image.codecs.jpeg2000.part1.mq import STATE_COUNT, STATES
from inbounds.image.codecs.jpeg2000.part1.passes import GroupCoder
from inbounds.image.codecs.jpeg2000.significance import (
    GROUP_WIDTH,
    ROW_ABOVE,
    ROW_BELOW,
    inside_mask,
    packed,
    unpacked,
)

_PATTERNS = SIGNS // 4


@ib.struct
class SharedState:
    """A thread's view of shared memory. All threads of a block must construct theirs together."""

    labels: ib.Array[ib.u8]
    states: ib.Array[ib.u32]
    contexts: ib.Array[ib.u32]

    def __init__(self) -> None:
        label_words, self.states = ib.shared(LABEL_WORDS, ib.u32), ib.shared(STATE_COUNT, ib.u32)
        self.contexts = ib.shared((CONTEXTS, ib.block_size()), ib.u32)[:, ib.thread_id()]
        self.labels = label_words.view(ib.u8)
        for index in range(ib.thread_id(), LABEL_WORDS, ib.block_size()):
            label_words[index] = CONTEXT_LABELS[index]
        for index in range(ib.thread_id(), STATE_COUNT, ib.block_size()):
            self.states[index] = STATES[index]
        ib.barrier()

    def group(self, mq: Any, orientation: ib.u8) -> GroupCoder:
        return GroupCoder(mq, self.labels[orientation * _PATTERNS :][:_PATTERNS], self.labels[SIGNS:])


@ib.function
def block_for_thread(order: ib.Array, per_warp: int) -> int:
    """Return the thread's code-block from `order`, or -1. Only the first `per_warp` lanes of a warp get one.

    In a thread block of one thread, that thread counts as a warp.
    """
    warp, lane = divmod(ib.global_id(), min(ib.block_size(), 32))
    place = warp * per_warp + lane
    return int(order[place]) if lane < per_warp and place < len(order) else -1


@ib.function
def code_pass(group: GroupCoder, scratch: BlockScratch, plane: ib.Array, kind: ib.i32, block: Any) -> None:
    """Run one coding pass over all the groups of a code-block, stripe by stripe."""
    states, index = scratch.states, ib.i32(0)
    for each in range(scratch.down):
        stripe = ib.i32(each)
        sees_below = stripe + 1 < scratch.down and block.style & block_style.CAUSAL == 0
        columns, rows = block.samples.width, block.samples.height - 4 * stripe
        group.significant, group.negative = 0, 0
        ahead = _with_rows_beside(scratch, index, stripe > 0, sees_below)
        while columns > 0:
            own, ahead = ahead, (ib.u64(0), ib.u64(0))
            if columns > GROUP_WIDTH:
                ahead = _with_rows_beside(scratch, index + 1, stripe > 0, sees_below)
            group.significant = group.significant >> 6 * GROUP_WIDTH | own[0] | ahead[0] << 6 * GROUP_WIDTH
            group.negative = group.negative >> 6 * GROUP_WIDTH | own[1] | ahead[1] << 6 * GROUP_WIDTH
            group.inside = inside_mask(columns, rows)
            group.visited, group.refined = ib.load_vector(states[index], 2, 2)
            _code_group(group, states[index], plane, index, kind)
            columns -= GROUP_WIDTH
            index += 1


@ib.function
def _code_group(group: GroupCoder, state: ib.Array, plane: ib.Array, index: ib.i32, kind: ib.i32) -> None:
    if kind == SIGNIFICANCE:
        pending, group.visited = group.significance_candidates(), 0
    else:
        pending = group.refinement_candidates() if kind == REFINEMENT else group.cleanup_candidates()
    if pending:
        group.mq.service_register()
        earlier = plane[index]
        group.ones = unpacked(earlier) if group.mq.is_encoder else 0
        if kind == SIGNIFICANCE:
            ones = group.significance_pass(pending)
        else:
            ones = group.refinement_pass(pending) if kind == REFINEMENT else group.cleanup_pass(pending)
        if not group.mq.is_encoder:
            plane[index] = earlier | packed(ones)
        elif kind == SIGNIFICANCE:  # Clearing these bits records which pass found each sample.
            plane[index] = earlier ^ packed(ones)
        ib.store_vector(state, 0, (group.significant & group.inside, group.negative & group.inside))
    ib.store_vector(state, 2, (group.visited, group.refined))


@ib.function
def _with_rows_beside(
    scratch: BlockScratch, index: ib.i32, above: bool, below: bool
) -> tuple[ib.u64, ib.u64]:
    """Return a group's significant and negative samples, with those of the rows above and below."""
    nothing = (ib.u64(0), ib.u64(0))
    own = ib.load_vector(scratch.states[index], 0, 2)
    upper = ib.load_vector(scratch.states[index - scratch.across], 0, 2) if above else nothing
    lower = ib.load_vector(scratch.states[index + scratch.across], 0, 2) if below else nothing
    return tuple(own[k] | upper[k] >> 4 & ROW_ABOVE | lower[k] << 4 & ROW_BELOW for k in range(2))
