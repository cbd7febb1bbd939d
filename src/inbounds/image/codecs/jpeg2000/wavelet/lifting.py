"""The lifting steps of the 5/3 and 9/7 filters (F.3.8 and F.4.8).

A *stage* of synthesis updates the even samples from their odd neighbours, then predicts the odd from the
even. It reaches one pair of samples to each side. The 5/3 filter has one stage, and the 9/7 two. Analysis
undoes the same steps, last first.
"""

import inbounds as ib

_ALPHA, _BETA = -1.586134342059924, -0.052980118572961
_GAMMA, _DELTA = 0.882911075530934, 0.443506852043971
_K = 1.230174104914001

_UPDATES, _PREDICTIONS = (_DELTA, _BETA), (_GAMMA, _ALPHA)
# The gains of LL, HL, LH and HH, for both directions at once.
_GAINS = (_K * _K, 1.0, 1.0, 1 / (_K * _K))

MAX_STAGES = 2


@ib.struct
class LiftingFilter:
    """The wavelet filter for a coefficient type: 9/7 for floats, and 5/3 for integers."""

    dtype: ib.Const

    @property
    def stages(self) -> ib.Const:
        return 2 if self.dtype.is_float else 1

    @property
    def number(self) -> ib.Const:
        """The type in which the filter computes."""
        return ib.f32 if self.dtype.is_float else ib.i32

    def scaled(self, coefficient: ib.Number, orientation: ib.Const, exists: bool) -> ib.Number:
        """Scale a coefficient for the first stage of synthesis.

        A line of one sample has only one of its sub-bands. With zeros for the other, the filters give exactly
        what F.3.6 asks for: the sample if it is even, and half of it if it is odd.
        """
        value = coefficient * _GAINS[orientation] if self.dtype.is_float else ib.i32(coefficient)
        return value if exists else self.number(0)

    def unscaled(self, value: ib.Number, orientation: ib.Const) -> ib.Number:
        """Scale a result of the last stage of analysis into a coefficient."""
        return value * (1 / _GAINS[orientation]) if self.dtype.is_float else value

    def update(
        self, stage: ib.Const, even: ib.Number, before: ib.Number, after: ib.Number, sign: ib.Const = 1
    ) -> ib.Number:
        """Apply the update step to an even sample. With a `sign` of -1, the step is undone."""
        if self.dtype.is_float:
            return ib.fma(before + after, -sign * _UPDATES[stage], even)
        return even - sign * (before + after + 2 >> 2)

    def predict(
        self, stage: ib.Const, odd: ib.Number, before: ib.Number, after: ib.Number, sign: ib.Const = 1
    ) -> ib.Number:
        if self.dtype.is_float:
            return ib.fma(before + after, -sign * _PREDICTIONS[stage], odd)
        return odd + sign * (before + after >> 1)

    def rows_to_feed(self, begin: ib.i32, end: ib.i32) -> tuple[ib.i32, ib.i32, int]:
        """Return the range of even rows that `push` or `split` needs to finish rows `begin` to `end`."""
        return begin - 2 * self.stages, end + 2 * self.stages, 2

    def push(self, held: tuple[ib.Number, ...], even: ib.Number, odd: ib.Number) -> tuple[ib.Number, ...]:
        """Synthesis: feed a column its next two samples. `held` carries two values per stage between calls.

        Return the two finished samples of `stages` pairs ago, followed by the values to hold.
        """
        holding: tuple[ib.Number, ...] = ()
        for stage in ib.unroll(range(self.stages)):
            last_even, last_odd = held[2 * stage : 2 * stage + 2]
            updated = self.update(stage, even, last_odd, odd)
            holding = (*holding, updated, odd)
            even, odd = last_even, self.predict(stage, last_odd, last_even, updated)
        return even, odd, *holding

    def split(self, held: tuple[ib.Number, ...], odd: ib.Number, even: ib.Number) -> tuple[ib.Number, ...]:
        """Analysis: feed a column an even sample and the odd one before it.

        `held` carries values between calls.

        Return a finished low-pass and high-pass coefficient, followed by the values to hold.
        """
        holding: tuple[ib.Number, ...] = ()
        for stage in ib.unroll(reversed(range(self.stages))):
            last_even, last_high = held[2 * stage : 2 * stage + 2]
            high = self.predict(stage, odd, last_even, even, -1)
            holding = (even, high, *holding)
            odd, even = last_high, self.update(stage, last_even, last_high, high, -1)
        return even, holding[1], *holding
