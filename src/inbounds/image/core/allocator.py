"""A bump allocator for the rows of a chunk's tables, with which files can be planned in parallel."""

import inbounds as ib


@ib.struct
class Allocator:
    """One file's counters, indexed by its codec's `Section`.

    Header parsing starts them at zero, and ends with the file's section sizes. Planning starts them at the
    sums over the earlier files of the chunk, so the same calls then return rows that belong to this file.
    """

    counters: ib.Array[ib.i64]

    def next(self, section: int) -> ib.i64:
        """Return the index that `take` would return."""
        return self.counters[section]

    def take(self, section: int, count: int) -> ib.i64:
        """Reserve `count` rows of a section, and return the index of the first."""
        start = self.counters[section]
        self.counters[section] = start + count
        return start

    def at_least(self, section: int, count: int) -> None:
        """Raise a counter to `count`. This is for counters that hold a maximum, not a sum."""
        self.counters[section] = max(self.counters[section], count)

    def at_most(self, section: int, count: int) -> None:
        """Lower a counter to `count`."""
        self.counters[section] = min(self.counters[section], count)
