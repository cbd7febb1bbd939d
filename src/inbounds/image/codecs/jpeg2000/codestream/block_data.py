"""The runs of bytes that packets give to code-blocks, and how they add up."""

import enum

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import Jpeg2000ChunkTables
from inbounds.image.codecs.jpeg2000.part1.block_style import PREFIX_BYTES
from inbounds.image.core.record import Record

_MAX_LREF = 0xFFFF


class SegmentRole(enum.IntEnum):
    CLEANUP = 0
    """Of an HT set, which replaces any before it."""
    REFINEMENT = 1
    NEW_SEGMENT = 2
    """Of a Part 1 block."""
    SAME_SEGMENT = 3


@ib.struct
class Contribution(Record):
    block: ib.i32
    start: int
    """In its packet's body, and once it is accepted in its file."""
    length: ib.i32
    role: ib.u8
    passes: ib.u8
    plane: ib.u8
    max_bound: ib.u8
    """What the block's fields of these names become."""
    next: ib.i32 = -1


@ib.struct
class ContributionList(Record):
    """The pieces that a code-block is decoded from, and the bytes that they take when they are joined."""

    first: ib.i32 = -1
    last: ib.i32 = -1
    size: int = 0


@ib.function
def add_contribution(tables: Jpeg2000ChunkTables, index: int, body: int) -> bool:
    """Give a piece, whose packet's body starts at `body`, to its code-block. Gives whether it makes sense."""
    contribution = tables.contributions[index]
    block, block_list = tables.blocks[contribution.block], tables.contribution_lists[contribution.block]
    contribution.start += body
    if contribution.role == SegmentRole.CLEANUP:
        block.start, block.length, block.refinement_length = contribution.start, contribution.length, 0
        block.max_bound, block_list.first, block_list.size = contribution.max_bound, -1, 0
    elif contribution.role == SegmentRole.REFINEMENT:
        if contribution.plane != block.plane:  # Its set is an empty one.
            return bool(contribution.length == 0)
        if contribution.length > _MAX_LREF - block.refinement_length:
            return False
        block.refinement_length += contribution.length
    block.passes, block.plane = contribution.passes, contribution.plane
    if block_list.first < 0:
        block_list.first = index
    else:
        tables.contributions[block_list.last].next = index
    block_list.last = index
    block_list.size += contribution.length
    block_list.size += PREFIX_BYTES if contribution.role == SegmentRole.NEW_SEGMENT else 0
    return True
