"""The serial stage of the Part 1 block decoder: a thread decodes a code-block's bytes into bit-planes."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import CodeBlock
from inbounds.image.codecs.jpeg2000.part1 import block_style
from inbounds.image.codecs.jpeg2000.part1.block_style import CLEANUP, PREFIX_BYTES, BlockScratch, plane_count
from inbounds.image.codecs.jpeg2000.part1.mq import MqDecoder, reset_contexts
from inbounds.image.codecs.jpeg2000.part1.passes import GroupCoder
from inbounds.image.codecs.jpeg2000.part1.stripe_scan import SharedState, block_for_thread, code_pass

_SEGMENTATION_SYMBOL = 0b1010


@ib.kernel
def decode_planes(
    scratch: ib.Array, damage: ib.Array, data: ib.Array, blocks: ib.Array, order: ib.Array, per_warp: int
) -> None:
    """Decode the code-blocks that `order` lists into their scratch words, and report invalid ones."""
    shared, index = SharedState(), block_for_thread(order, per_warp)
    if index < 0:
        return
    block = blocks[index].copy()
    group = shared.group(MqDecoder(shared.contexts, shared.states, data[:0]), block.orientation)
    own = BlockScratch(scratch, block.scratch, block.samples, plane_count(block.passes))
    if not _decode_block(group, own, data[block.start :], block):
        ib.atomic_min(damage, block.image, block.start)


@ib.function
def _decode_block(group: GroupCoder, scratch: BlockScratch, segments: ib.Array, block: CodeBlock) -> bool:
    """Decode a block's passes. Return False if a segmentation symbol is wrong.

    OpenJPEG at times truncates a codeword just too early for its last symbol, so that one is not verified.
    """
    for index in range(0, len(scratch.words), 4):
        ib.store_vector(scratch.words, index, (ib.u32(0),) * 4)
    mq, style, is_valid = group.mq, ib.i32(block.style), True
    for each in range(block.passes):
        number = ib.i32(each)
        if block_style.starts_segment(style, number):
            length = sum(tuple(ib.i32(segments[k]) << 8 * k for k in range(PREFIX_BYTES)))
            mq.start(segments[PREFIX_BYTES:][:length], block_style.is_raw(style, number))
            segments = segments[PREFIX_BYTES + length :]
        if number == 0 or style & block_style.RESET:
            reset_contexts(mq.contexts)
        kind = block_style.pass_kind(number)
        code_pass(group, scratch, scratch.planes[(number + 2) // 3], kind, block)
        if kind == CLEANUP and style & block_style.SEGMENTATION_SYMBOLS:
            mq.service_register()
            is_truncated = (
                style & (block_style.TRUNCATED | block_style.TERMINATE_ALL) == block_style.TRUNCATED
            )
            is_right = mq.uniform(4, _SEGMENTATION_SYMBOL) == _SEGMENTATION_SYMBOL
            is_valid &= is_right or (is_truncated and each == block.passes - 1)
    return is_valid
