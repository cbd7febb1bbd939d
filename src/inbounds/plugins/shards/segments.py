"""The parts of shards that a rank takes."""

from typing import NamedTuple

import numpy as np

import inbounds as ib


class Segment(NamedTuple):
    """Some samples of one shard, as in a slice."""

    shard: int
    start: int = 0
    end: int = 1 << 62
    step: int = 1


def run_of(order: ib.Array, counts: ib.Array, start: int, end: int) -> list[Segment]:
    """Return the samples from `start` up to `end` of the shards in this order."""
    counts = counts[order]
    firsts = counts.cumsum() - counts
    rows = np.column_stack([order, (start - firsts).clip(0), (end - firsts).clip(None, counts)])
    return [Segment(*row) for row in rows[rows[:, 1] < rows[:, 2]].tolist()]


def share_of(order: ib.Array, rank: int, ranks: int) -> list[Segment]:
    """Return a rank's share of shards that are not counted."""
    count, left = len(order), len(order) % ranks
    segments = [Segment(shard) for shard in order[rank : count - left : ranks].tolist()]
    if left:  # A few ranks take turns at each shard that is left over.
        turn, number = divmod(rank, left)
        sharers = len(range(number, ranks, left))
        segments.append(Segment(int(order[count - left + number]), turn, step=sharers))
    return segments
