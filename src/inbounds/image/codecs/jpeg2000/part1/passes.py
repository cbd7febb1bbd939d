"""The significance, refinement and cleanup passes of Part 1 (D.3), over one group of samples at a time.

Each pass finds all the samples that it codes with a few operations on masks, and then loops over them. So
the threads of a warp, each in a code-block of its own, converge again after every group.

The encoder uses the same passes. Each call to `mq` is given the bit to encode, which a decoder ignores.
"""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg2000.part1 import contexts
from inbounds.image.codecs.jpeg2000.significance import (
    FIRST_SAMPLE_BIT,
    LATER_NEIGHBOURS,
    TOP_ROW,
    neighbours,
)

_THREE_COLUMNS = (1 << 18) - 1


@ib.struct
class GroupCoder:
    """Runs a coding pass over one group of 8 × 4 samples. Each pass returns the samples whose bit is 1."""

    mq: Any
    labels: ib.Array[ib.u8]
    """The context labels for significance in this sub-band."""
    sign_labels: ib.Array[ib.u8]
    inside: ib.u64 = 0
    significant: ib.u64 = 0
    negative: ib.u64 = 0
    """`significant` and `negative` are whole neighbourhoods. The others have only the group's own bits."""
    visited: ib.u64 = 0
    """The samples that this bit-plane's significance pass has visited."""
    refined: ib.u64 = 0
    """The samples that were refined in an earlier bit-plane."""
    ones: ib.u64 = 0
    """The bits of this plane. Only an encoder has them, and it also knows `negative` from the start."""

    def significance_candidates(self) -> ib.u64:
        return neighbours(self.significant) & ~self.significant & self.inside

    def refinement_candidates(self) -> ib.u64:
        return self.significant & ~self.visited & self.inside

    def cleanup_candidates(self) -> ib.u64:
        return ~(self.significant | self.visited) & self.inside

    def significance_pass(self, pending: ib.u64) -> ib.u64:
        """Code the pending samples, and any later ones that gain a significant neighbour."""
        before = self.significant
        while pending:
            at = _first_sample(pending)
            self.visited |= pending & -pending
            pending &= pending - 1
            around = ib.u32(self.significant >> at)
            if (
                self.mq.raw_bit()
                if self.mq.is_raw
                else self.mq.decision(self._label(around), _bits_from(self.ones, at) & 1)
            ):
                self._set(at, self.mq.raw_bit() if self.mq.is_raw else self._sign(at, around))
                pending |= (
                    ib.u64(LATER_NEIGHBOURS << FIRST_SAMPLE_BIT) << at & ~self.significant & self.inside
                )
        return self.significant ^ before

    def refinement_pass(self, pending: ib.u64) -> ib.u64:
        later, crowded = self.refined, neighbours(self.significant)
        self.refined |= pending
        ones = ib.u64(0)
        while pending:
            sample = pending & -pending
            pending ^= sample
            first_label = ib.i32(contexts.FIRST_REFINEMENT) + (crowded & sample != 0)
            label = contexts.LATER_REFINEMENT if later & sample else first_label
            bit = (
                self.mq.raw_bit()
                if self.mq.is_raw
                else self.mq.decision(label, ib.u32(self.ones & sample != 0))
            )
            ones |= sample & -ib.u64(bit)
        return ones

    def cleanup_pass(self, pending: ib.u64) -> ib.u64:
        before = self.significant
        run_starts = self.inside >> 3 & TOP_ROW  # Only a column of four rows can be a run.
        while pending:
            at = _first_sample(pending)
            around = ib.u32(self.significant >> at)
            is_run = (around & _THREE_COLUMNS == 0) & (ib.u32(run_starts >> at) >> FIRST_SAMPLE_BIT & 1 != 0)
            label = self._label(around)
            last = at + (3 if is_run else 0)
            ones = _bits_from(self.ones, at) & (15 if is_run else 1)
            if self.mq.decision(contexts.RUN if is_run else label, ib.u32(ones != 0)):
                if is_run:
                    last = at + ib.i32(self.mq.uniform(2, ib.u32(ib.ctz(ones)))) & 63
                self._set(last, self._sign(last, around))
            pending &= ~ib.u64((2 << FIRST_SAMPLE_BIT) - 1) << last
        return self.significant ^ before

    def _label(self, around: ib.u32) -> ib.i32:
        return _clamped_label(self.labels[contexts.significance_pattern(around)])

    def _sign(self, at: ib.i32, around: ib.u32) -> ib.u32:
        entry = ib.u32(self.sign_labels[contexts.sign_pattern(around, ib.u32(self.negative >> at))])
        return (
            self.mq.decision(_clamped_label(entry >> 1), (_bits_from(self.negative, at) ^ entry) & 1)
            ^ entry & 1
        )

    def _set(self, at: ib.i32, sign: ib.u32) -> None:
        self.significant |= ib.u64(1 << FIRST_SAMPLE_BIT) << at
        self.negative |= ib.u64(sign << FIRST_SAMPLE_BIT) << at


@ib.function
def _clamped_label(label: ib.Number) -> ib.i32:
    """Clamp a label from shared memory, which could be anything.

    A clamp delays the load less than a check.
    """
    return ib.i32(min(label, contexts.CONTEXTS - 1))


@ib.function
def _bits_from(neighbourhood: ib.u64, at: ib.i32) -> ib.u32:
    """Return the bits of a neighbourhood from one sample on."""
    return ib.u32(neighbourhood >> at) >> FIRST_SAMPLE_BIT


@ib.function
def _first_sample(samples: ib.u64) -> ib.i32:
    """Return the shift that takes the first of these samples to bit `FIRST_SAMPLE_BIT`."""
    return ib.ctz(samples) - FIRST_SAMPLE_BIT & 63
