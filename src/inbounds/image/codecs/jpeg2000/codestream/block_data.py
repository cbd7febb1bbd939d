"""Collects each code-block's contributions: the runs of bytes that its packets give it."""

import enum

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.descriptors import Jpeg2000ChunkTables
from inbounds.image.codecs.jpeg2000.part1.block_style import PREFIX_BYTES

_MAX_LREF = 0xFFFF


class SegmentRole(enum.IntEnum):
    """Which codeword segment of its code-block a contribution belongs to."""

    CLEANUP = 0
    """The cleanup segment of an HT set, which replaces any earlier set."""
    REFINEMENT = 1
    NEW_SEGMENT = 2
    """The start of a codeword segment of a Part 1 block."""
    SAME_SEGMENT = 3


@ib.struct
class Contribution(Record):
    """The bytes that one packet adds to one codeword segment of a code-block."""

    block: ib.i32
    start: int
    """The offset in the packet's body at first, and in the file after `add_contribution`."""
    length: ib.i32
    role: ib.u8
    passes: ib.u8
    bit_plane: ib.u8
    max_bound: ib.u8
    """`passes`, `bit_plane` and `max_bound` are the new values of the code-block's own fields."""
    next: ib.i32 = -1


@ib.struct
class ContributionList(Record):
    """The linked list of contributions that a code-block is decoded from, and their size once joined."""

    first: ib.i32 = -1
    last: ib.i32 = -1
    size: int = 0


@ib.function
def add_contribution(tables: Jpeg2000ChunkTables, index: int, body: int) -> bool:
    """Give a contribution to its code-block, and return whether it is valid.

    Its packet's body is at `body`.
    """
    contribution = tables.contributions[index]
    block, block_list = tables.blocks[contribution.block], tables.contribution_lists[contribution.block]
    contribution.start += body
    if contribution.role == SegmentRole.CLEANUP:
        block.start, block.length, block.refinement_length = contribution.start, contribution.length, 0
        block.max_bound, block_list.first, block_list.size = contribution.max_bound, -1, 0
    elif contribution.role == SegmentRole.REFINEMENT:
        if contribution.bit_plane != block.bit_plane:  # The segment belongs to an empty HT set.
            return bool(contribution.length == 0)
        if contribution.length > _MAX_LREF - block.refinement_length:
            return False
        block.refinement_length += contribution.length
    block.passes, block.bit_plane = contribution.passes, contribution.bit_plane
    if block_list.first < 0:
        block_list.first = index
    else:
        tables.contributions[block_list.last].next = index
    block_list.last = index
    block_list.size += contribution.length
    block_list.size += PREFIX_BYTES if contribution.role == SegmentRole.NEW_SEGMENT else 0
    return True
