"""Quantises the local gradients from which a sample's context follows (A.3.3)."""

import inbounds as ib
from inbounds.image.codecs.jpegls.descriptors import CodingParameters

_MAX_SAMPLE = 0xFFFF
_WARP_REACH = 1023
"""A GPU's table has the gradients up to this size. That covers the default T3 for a NEAR of up to 106."""


@ib.function
def quantise(first: ib.Number, second: ib.Number, limits: CodingParameters) -> ib.i16:
    """Return the region of `first - second`, from -4 to 4. All is in 16 bits, so that vectors hold many."""
    high, low = ib.u16(first), ib.u16(second)
    size = ib.u16(max(high, low) - min(high, low))
    bounds = limits.near, limits.t1 - 1, limits.t2 - 1, limits.t3 - 1
    region = ib.i16(sum(tuple(size > ib.u16(bound) for bound in bounds)))
    return region if high > low else ib.i16(-region)


@ib.function
def _reach() -> int:
    """A lone thread on the CPU has room for every gradient, and so need not clamp one."""
    return _MAX_SAMPLE if ib.block_size() == 1 else _WARP_REACH


@ib.struct
class RegionTable:
    """Does what `quantise` does for a gradient, with fewer instructions."""

    regions: ib.Array[ib.i8]

    @staticmethod
    def allocate() -> "RegionTable":
        return RegionTable(ib.shared(2 * _reach() + 1, ib.i8))

    @staticmethod
    def serves(limits: CodingParameters) -> bool:
        return bool(limits.t3 <= _reach())

    def fill(self, limits: CodingParameters) -> None:
        """The threads of a block share the work."""
        reach = _reach()
        varied, end = min(max(int(limits.t3), 0), reach), min(max(int(limits.maxval), 0), reach) + 1
        for size in range(ib.thread_id(), varied, ib.block_size()):
            self.regions[reach + size] = region = quantise(size, 0, limits)
            self.regions[reach - size] = -region
        for start, region in ((reach + varied, 4), (reach + 1 - end, -4)):
            outer = self.regions[start:][: end - varied]
            for index in range(ib.thread_id(), len(outer), ib.block_size()):
                outer[index] = region

    def look_up(self, first: ib.u16, second: ib.u16) -> ib.i32:
        gradient, reach = int(first) - int(second), _reach()
        return ib.i32(
            self.regions[reach + (gradient if reach == _MAX_SAMPLE else min(max(gradient, -reach), reach))]
        )
