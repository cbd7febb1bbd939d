"""Hands out places in a chunk's tables, so that files can be planned side by side."""

import inbounds as ib


@ib.struct
class Allocator:
    """One file's counters, indexed by `Section`.

    The survey starts them at zero, and is left with what the file needs. Planning starts them at the sums
    over the files before, and so gets places of the file's own from the same calls.
    """

    counters: ib.Array[ib.i64]

    def next(self, section: int) -> ib.i64:
        return self.counters[section]

    def take(self, section: int, count: int) -> ib.i64:
        start = self.counters[section]
        self.counters[section] = start + count
        return start

    def at_least(self, section: int, count: int) -> None:
        self.counters[section] = max(self.counters[section], count)

    def at_most(self, section: int, count: int) -> None:
        self.counters[section] = min(self.counters[section], count)
