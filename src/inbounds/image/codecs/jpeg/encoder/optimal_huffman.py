"""Optimal Huffman tables for each image: the device counts the symbols, and the host follows K.2."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.geometry import STRIP_SHAPE, McuLayout, McuRun, thread_run_range
from inbounds.image.codecs.jpeg.encoder.huffman import DHT_BYTES, MAX_CODE_LENGTH, HuffmanTables
from inbounds.image.codecs.jpeg.encoder.symbols import TABLES, emit_run

_LEAVES = 257
_REMOVED = 1 << 48  # No image has this many symbols.


@ib.kernel
def count_symbols(counts: ib.Array, strips: ib.Array, images: ib.Array, layout: McuLayout) -> None:
    """Add each image's symbols to its `counts`, which are indexed by table and symbol."""
    strips = strips.reshape((len(strips), *STRIP_SHAPE))
    image, (first, step) = images[ib.block_id(0)].copy(), thread_run_range()
    counter = _SymbolCounter(ib.shared((TABLES, 256), ib.u32))
    for k in range(ib.thread_id(), TABLES * 256, ib.block_size()):
        counter.counts[divmod(k, 256)] = 0
    ib.barrier()
    for index in range(first, image.runs, step):
        emit_run(counter, strips[image.first_strip :], image, layout, McuRun(image, layout, ib.i32(index)))
    ib.barrier()
    for k in range(ib.thread_id(), TABLES * 256, ib.block_size()):
        if count := counter.counts[divmod(k, 256)]:
            ib.atomic_add(counts[ib.block_id(0)], divmod(k, 256), count)


@ib.struct
class _SymbolCounter:
    """The sink for `emit_run` that counts symbols."""

    counts: ib.Array[ib.u32, 2]

    def put(self, table: ib.i32, symbol: ib.i32, extra: ib.i32) -> None:
        ib.atomic_add(self.counts, (table, symbol), 1)


def optimal_tables(counts: ib.Array) -> HuffmanTables:
    dht_tables = np.zeros((len(counts), TABLES, DHT_BYTES), np.uint8)
    _build_dht[len(counts) * TABLES, 1](dht_tables.reshape(-1, DHT_BYTES), counts.reshape(-1, 256))
    return HuffmanTables(dht_tables)


@ib.kernel
def _build_dht(dht_tables: ib.Array, counts: ib.Array) -> None:
    """Build the optimal Huffman table for one row of `counts`, as DHT lists it."""
    dht, leaves = dht_tables[ib.block_id()], 0
    symbols, weights, depths = ib.local(256, ib.u8), ib.local(_LEAVES, ib.i64), ib.local(_LEAVES, ib.i16)
    for symbol in range(256):
        if count := counts[ib.block_id(), symbol]:
            symbols[leaves], weights[leaves] = symbol, count
            leaves += 1
    if leaves:
        weights[leaves] = 1  # An extra leaf takes the code of all ones, which no symbol may have.
        _huffman_depths(depths[: leaves + 1], weights[: leaves + 1])
        _limit_code_lengths(dht[:MAX_CODE_LENGTH], depths[: leaves + 1])
        _sort_symbols(dht[MAX_CODE_LENGTH:], symbols[:leaves], depths[:leaves])


@ib.function
def _huffman_depths(depths: ib.Array, weights: ib.Array) -> None:
    """Find each leaf's depth by joining the two lightest subtrees until one is left.

    The weight of a subtree is kept at one of its leaves.
    """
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
    """Remove the lightest subtree, and return its leaf and weight. Of equal ones it takes the last."""
    least = _REMOVED << 9
    for leaf in range(len(weights)):
        least = min(least, weights[leaf] << 9 | 511 - leaf)
    weights[511 - least % 512] = _REMOVED
    return 511 - least % 512, least >> 9


@ib.function
def _limit_code_lengths(listed: ib.Array, depths: ib.Array) -> None:
    """Count the codes of each length, after moving those that are too long up the tree (figure K.3)."""
    codes = ib.local(_LEAVES, ib.i32)
    for length in range(_LEAVES):
        codes[length] = 0
    for depth in depths:
        codes[depth] += 1
    for length in reversed(range(MAX_CODE_LENGTH + 1, _LEAVES)):
        while codes[length]:
            split = _longest_up_to(codes, length - 2)
            codes[length] -= 2
            codes[length - 1] += 1
            codes[split + 1] += 2
            codes[split] -= 1
    codes[_longest_up_to(codes, MAX_CODE_LENGTH)] -= 1
    for length in range(MAX_CODE_LENGTH):
        listed[length] = codes[length + 1]


@ib.function
def _longest_up_to(codes: ib.Array, length: int) -> int:
    while not codes[length]:
        length -= 1
    return length


@ib.function
def _sort_symbols(listed: ib.Array, symbols: ib.Array, depths: ib.Array) -> None:
    """List the symbols in order of depth, and then of value."""
    for leaf in range(len(symbols)):
        rank = 0
        for other in range(len(symbols)):
            rank += depths[other] < depths[leaf] + (other < leaf)
        listed[rank] = symbols[leaf]
