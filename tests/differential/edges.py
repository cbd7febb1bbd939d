"""Numbers at which arithmetic changes its behaviour."""

import math

import numpy as np

SMALL = 2**30  # Extents, strides and integers above this get code of their own.

WILD = [sign * 2**bits + nudge for bits in (8, 31, 32, 62, 63) for sign in (1, -1) for nudge in range(-3, 4)]
WILD = [number for number in WILD if -(2**63) <= number < 2**63]
HUGE = [number for number in WILD if abs(number) > SMALL]
ENDS = [2**63 - 1, 2**63 - 1, 2**63 - 2, 2**63 - 3, -(2**63), -(2**63) + 1, -(2**63) + 3, 2**62, 2**31 - 1]


def some_float(random, dtype, oddity, is_denormal=False):
    """A float that a type can hold. Most of the ordinary ones make valid indices."""
    kind, limits = random.random(), np.finfo(dtype)
    if kind < 0.2 or is_denormal:
        least, normal = float(limits.smallest_subnormal), float(limits.smallest_normal)
        return random.choice([least, normal / 2, normal - least]) * random.choice([1, 1, -1])
    if kind < 0.4 + oddity / 2:
        large = [
            number for number in (2.0**24, 2.0**31, 2.0**63, -(2.0**63)) if abs(number) < float(limits.max)
        ]
        return random.choice([*[math.nan, math.inf, -math.inf] * 2, -0.0, -1.0, float(limits.max), *large])
    return float(
        np.dtype(dtype).type(random.choice([0, 0, 0.25, 0.5, -0.5, 1, 1, 1.5, 2, 3, 1 - limits.epsneg]))
    )
