"""Huffman tables made for one picture: the device counts its symbols, and the host follows T.81 K.2."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.geometry import STRIP_SHAPE, Layout, Piece, first_of_thread
from inbounds.image.codecs.jpeg.encoder.huffman import LISTING, LONGEST, Tables
from inbounds.image.codecs.jpeg.encoder.symbols import TABLES, walk_piece

_LEAVES = 257
_TAKEN = 1 << 48  # More symbols than a picture can have.


@ib.kernel
def count_symbols(counts: ib.Array, strips: ib.Array, frames: ib.Array, layout: Layout) -> None:
    """Add to each frame's `counts`, by table and symbol."""
    strips = strips.reshape((len(strips), *STRIP_SHAPE))
    frame, (first, step) = frames[ib.block_id(0)].copy(), first_of_thread()
    tally = _Tally(ib.shared((TABLES, 256), ib.u32))
    for k in range(ib.thread_id(), TABLES * 256, ib.block_size()):
        tally.counts[divmod(k, 256)] = 0
    ib.barrier()
    for index in range(first, frame.pieces, step):
        walk_piece(tally, strips[frame.first_strip :], frame, layout, Piece(frame, layout, ib.i32(index)))
    ib.barrier()
    for k in range(ib.thread_id(), TABLES * 256, ib.block_size()):
        if count := tally.counts[divmod(k, 256)]:
            ib.atomic_add(counts[ib.block_id(0)], divmod(k, 256), count)


@ib.struct
class _Tally:
    counts: ib.Array[ib.u32, 2]

    def put(self, table: ib.i32, symbol: ib.i32, extra: ib.i32) -> None:
        ib.atomic_add(self.counts, (table, symbol), 1)


def optimal_tables(counts: ib.Array) -> Tables:
    listings = np.zeros((len(counts), TABLES, LISTING), np.uint8)
    _list_table[len(counts) * TABLES, 1](listings.reshape(-1, LISTING), counts.reshape(-1, 256))
    return Tables(listings)


@ib.kernel
def _list_table(listings: ib.Array, counts: ib.Array) -> None:
    listing, leaves = listings[ib.block_id()], 0
    symbols, weights, depths = ib.local(256, ib.u8), ib.local(_LEAVES, ib.i64), ib.local(_LEAVES, ib.i16)
    for symbol in range(256):
        if count := counts[ib.block_id(), symbol]:
            symbols[leaves], weights[leaves] = symbol, count
            leaves += 1
    if leaves:
        weights[leaves] = 1  # One more leaf takes the code of all ones, which no symbol may have.
        _grow_tree(depths[: leaves + 1], weights[: leaves + 1])
        _list_lengths(listing[:LONGEST], depths[: leaves + 1])
        _list_symbols(listing[LONGEST:], symbols[:leaves], depths[:leaves])


@ib.function
def _grow_tree(depths: ib.Array, weights: ib.Array) -> None:
    """Join the two lightest subtrees until one is left. One leaf of each has its weight."""
    subtrees = ib.local(_LEAVES, ib.i16)[: len(depths)]
    for leaf in range(len(depths)):
        depths[leaf], subtrees[leaf] = 0, leaf
    for _ in range(len(depths) - 1):
        kept, weight = _take_lightest(weights)
        joined, other_weight = _take_lightest(weights)
        weights[kept] = weight + other_weight
        for leaf in range(len(depths)):
            subtree = ib.i16(kept) if subtrees[leaf] == joined else subtrees[leaf]
            subtrees[leaf] = subtree
            depths[leaf] += subtree == kept


@ib.function
def _take_lightest(weights: ib.Array) -> tuple[int, int]:
    """The last of them, if there is a tie. It is left heavier than any other."""
    least = _TAKEN << 9
    for leaf in range(len(weights)):
        least = min(least, weights[leaf] << 9 | 511 - leaf)
    weights[511 - least % 512] = _TAKEN
    return 511 - least % 512, least >> 9


@ib.function
def _list_lengths(listed: ib.Array, depths: ib.Array) -> None:
    """Count the codes of each length, after moving those that are too long up the tree (figure K.3)."""
    codes = ib.local(_LEAVES, ib.i32)
    for length in range(_LEAVES):
        codes[length] = 0
    for depth in depths:
        codes[depth] += 1
    for length in reversed(range(LONGEST + 1, _LEAVES)):
        while codes[length]:
            split = _longest_up_to(codes, length - 2)
            codes[length] -= 2
            codes[length - 1] += 1
            codes[split + 1] += 2
            codes[split] -= 1
    codes[_longest_up_to(codes, LONGEST)] -= 1
    for length in range(LONGEST):
        listed[length] = codes[length + 1]


@ib.function
def _longest_up_to(codes: ib.Array, length: int) -> int:
    while not codes[length]:
        length -= 1
    return length


@ib.function
def _list_symbols(listed: ib.Array, symbols: ib.Array, depths: ib.Array) -> None:
    """By depth, and then by value."""
    for leaf in range(len(symbols)):
        rank = 0
        for other in range(len(symbols)):
            rank += depths[other] < depths[leaf] + (other < leaf)
        listed[rank] = symbols[leaf]
