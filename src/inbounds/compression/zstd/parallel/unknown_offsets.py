"""Repeated offsets in terms of those at an earlier point, which are not known yet.

A value from `_UNKNOWN` on stands for one of the three earlier offsets, less some number. Subtracting 1 from
such a value adds 1 to that number, so `RepeatedOffsets.update` serves for both kinds.
"""

import inbounds as ib
from inbounds.compression.zstd.sequences import MAX_OFFSET, RepeatedOffsets

_SPAN = 1 << 16
"""A block has fewer sequences than this, and each subtracts at most 1."""
_UNKNOWN = MAX_OFFSET + _SPAN


@ib.function
def unknown_offsets() -> RepeatedOffsets:
    return RepeatedOffsets(*tuple(_UNKNOWN + (rank + 1) * _SPAN - 1 for rank in range(3)))


@ib.function
def substitute(offset: ib.u32, earlier: RepeatedOffsets) -> ib.u32:
    """Return an offset with the earlier ones put in. One that would be negative is 0, which is invalid."""
    known = earlier.first if offset < _UNKNOWN + _SPAN else earlier.second
    known = known if offset < _UNKNOWN + 2 * _SPAN else earlier.third
    return offset if offset < _UNKNOWN else known - min(~offset % _SPAN, known)


@ib.function
def substitute_all(later: RepeatedOffsets, earlier: RepeatedOffsets) -> RepeatedOffsets:
    offsets = later.first, later.second, later.third
    return RepeatedOffsets(*tuple(substitute(offset, earlier) for offset in offsets))


@ib.function
def scan_offsets(own: RepeatedOffsets) -> RepeatedOffsets:
    """Turn offsets in terms of the previous lane's into offsets in terms of those before the first lane."""
    for step in ib.unroll(range(5)):
        combined = substitute_all(own, ib.warp.shuffle_up(own, 1 << step))
        if ib.lane_id() >= 1 << step:
            own.assign(combined)
    return own
