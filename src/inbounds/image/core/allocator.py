"""Hands out places in a chunk's tables, so that files can be planned side by side."""

import enum

import inbounds as ib


@ib.struct
class Ledger:
    """One file's counters, indexed by `Need`.

    The survey starts them at zero, and is left with what the file needs. Planning starts them at the sums
    over the files before, and so gets places of the file's own from the same calls.
    """

    counters: ib.Array[ib.i64]

    def next(self, need: int) -> ib.i64:
        return self.counters[need]

    def take(self, need: int, count: int) -> ib.i64:
        start = self.counters[need]
        self.counters[need] = start + count
        return start

    def at_least(self, need: int, count: int) -> None:
        self.counters[need] = max(self.counters[need], count)

    def at_most(self, need: int, count: int) -> None:
        self.counters[need] = min(self.counters[need], count)


@ib.struct
class Tables:
    """What planning writes. The first four go to the device; the others serve to read the packets."""

    blocks: ib.Array
    levels: ib.Array
    outputs: ib.Array
    strips: ib.Array
    tiles: ib.Array
    tile_parts: ib.Array
    listed: ib.Array
    """The joined contents of PPM, PPT, PLT and POC markers."""
    resolutions: ib.Array
    precincts: ib.Array
    states: ib.Array
    tag_nodes: ib.Array
    pieces: ib.Array
    chains: ib.Array
    found: ib.Array
    """Sums over the chunk, indexed by `Found`."""


class Found(enum.IntEnum):
    """What only the packet headers tell."""

    GATHERED_BYTES = 0
    REFINED_BLOCKS = 1
    PART_1_BLOCKS = 2
    STALLED_TILES = 3
    """Those that need more pages of their file before their packets can be read."""
