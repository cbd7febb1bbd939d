"""The arrays that a chunk's kernels read and write."""

from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.batching.features import chained_blocks
from inbounds.image.codecs.jpeg.descriptors import (
    CHANNELS_SHIFT,
    CHROMA_ACROSS,
    CHROMA_DOWN,
    COMMON_SAMPLING,
    VECTOR_BLOCKS,
    Section,
)
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData


@dataclass
class JpegBuffers:
    """A chunk's descriptor tables and sample planes on the device."""

    device: str
    totals: list[int]
    """The chunk's total for each `Section`."""
    variants: int
    coded: EntropyData
    planes: ib.Array
    steps: ib.Array
    runs: ib.Array
    subsequences: ib.Array
    groups: ib.Array
    lookback: ib.Array
    samples: ib.Array
    chained_groups: int
    """A bound on the groups of any one scan."""

    @property
    def idct_sizes(self) -> list[int]:
        """The output sizes of the inverse DCTs that the chunk needs."""
        return [size for size in (8, 4, 2, 1) if self.variants & size]

    @property
    def channels(self) -> int:
        return self.variants >> CHANNELS_SHIFT & 7

    @property
    def chroma(self) -> tuple[bool, bool] | None:
        """Whether chroma is interpolated across and down, or None if the sampling is not the common one."""
        axes = bool(self.variants & CHROMA_ACROSS), bool(self.variants & CHROMA_DOWN)
        return axes if self.variants & COMMON_SAMPLING else None

    def new_coefficients(self) -> ib.Array:
        return cleared(ib.empty(self.totals[Section.BLOCK_VECTORS] * 64 * VECTOR_BLOCKS, np.int16))

    def new_differences(self) -> ib.Array:
        return ib.zeros(self.totals[Section.UNITS], np.int16, self.device)

    def new_positions(self) -> ib.Array:
        return ib.zeros(self.totals[Section.UNITS], np.int64, self.device)

    def new_masks(self) -> ib.Array:
        return ib.zeros(self.totals[Section.MASKS], np.uint64, self.device)

    def group_launches(self, most: int) -> list[int]:
        """Return the groups of each launch, so that no launch has more than `most` of one scan.

        A scan whose codes never synchronise is read serially, and must not meet a desktop driver's watchdog.
        """
        count, most = len(self.groups), chained_blocks(self.device, most)
        if self.chained_groups <= most:
            return [count]
        return [min(most, count - first) for first in range(0, count, most)]


@ib.kernel
def _clear(words: ib.Array) -> None:
    words[ib.global_id()] = 0


def cleared(array: ib.Array) -> ib.Array:
    """Fill a host array with zeros, and return it. Unlike `ib.zeros`, this takes no fresh pages."""
    _clear.forall(array.nbytes // 2)(array.view(np.int16))
    return array
