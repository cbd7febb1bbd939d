"""The runs of bytes that packets give to code-blocks, and how they add up."""

import enum

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import Tables
from inbounds.image.codecs.jpeg2000.part1.block_style import PREFIX_BYTES
from inbounds.image.core.record import Record

_MAX_LREF = 0xFFFF


class Role(enum.IntEnum):
    CLEANUP = 0
    """Of an HT set, which replaces any before it."""
    REFINEMENT = 1
    NEW_SEGMENT = 2
    """Of a Part 1 block."""
    SAME_SEGMENT = 3


@ib.struct
class Piece(Record):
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
class Chain(Record):
    """The pieces that a code-block is decoded from, and the bytes that they take when they are joined."""

    first: ib.i32 = -1
    last: ib.i32 = -1
    size: int = 0


@ib.function
def accept(tables: Tables, index: int, body: int) -> bool:
    """Give a piece, whose packet's body starts at `body`, to its code-block. Gives whether it makes sense."""
    piece = tables.pieces[index]
    block, chain = tables.blocks[piece.block], tables.chains[piece.block]
    piece.start += body
    if piece.role == Role.CLEANUP:
        block.start, block.length, block.refinement = piece.start, piece.length, 0
        block.max_bound, chain.first, chain.size = piece.max_bound, -1, 0
    elif piece.role == Role.REFINEMENT:
        if piece.plane != block.plane:  # Its set is an empty one.
            return bool(piece.length == 0)
        if piece.length > _MAX_LREF - block.refinement:
            return False
        block.refinement += piece.length
    block.passes, block.plane = piece.passes, piece.plane
    if chain.first < 0:
        chain.first = index
    else:
        tables.pieces[chain.last].next = index
    chain.last = index
    chain.size += piece.length
    chain.size += PREFIX_BYTES if piece.role == Role.NEW_SEGMENT else 0
    return True
