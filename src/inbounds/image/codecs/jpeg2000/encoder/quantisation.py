"""Chooses the quantisation of each sub-band (annex E), and weighs the errors in it."""

import functools
import struct

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import FRACTION_BITS
from inbounds.image.codecs.jpeg2000.limits import MAX_LEVELS

# The low-pass and high-pass synthesis filters, from the edge to the middle (tables J.8 and J.9).
_FILTERS = {
    True: ((0.5, 1), (-0.125, -0.25, 0.75)),
    False: (
        (-0.091271763114, -0.057543526229, 0.591271763114, 1.115087052457),
        (0.026748757411, 0.016864118443, -0.078223266529, -0.266864118443, 0.602949018236),
    ),
}
_SETTLED = 10  # After this many levels, each further level only doubles the energy.
_HIGH_PASSES = np.array([0, 1, 1, 2])
_FINEST_EXPONENT = 24  # A step of this exponent is as fine as a float's own precision.
# Shallower samples get the headroom of this depth, since rounding errors do not shrink with them.
_MIN_DEPTH = 8


@functools.cache
def synthesis_gains(is_reversible: bool) -> ib.Array:
    """Return the samples' squared error from an error of 1 in a coefficient, by level and orientation."""
    low, high = (np.array([*half, *half[-2::-1]]) for half in _FILTERS[is_reversible])
    bases, lines = [low, high], [(1.0, 1.0)]
    for _ in range(_SETTLED):
        lines.append((bases[0] @ bases[0], bases[1] @ bases[1]))
        bases = [np.convolve(np.kron(basis, (1, 0)), low) for basis in bases]
    along = np.concatenate([lines, np.outer(2.0 ** np.arange(1, MAX_LEVELS - _SETTLED + 1), lines[-1])])
    return along[:, [0, 1, 0, 1]] * along[:, [0, 0, 1, 1]]


def _bands(levels: int) -> tuple[list[int], list[int]]:
    """Return the level and the orientation of each sub-band, in the order of QCD."""
    return [levels] + [level for level in range(levels, 0, -1) for _ in range(3)], [0] + [1, 2, 3] * levels


@functools.cache
def reversible_steps(depth: int, levels: int) -> bytes:
    """Return Sqcd and SPqcd for the reversible wavelet.

    With two guard bits, the sub-bands have room for 4, 8 and 16 times the largest sample. Over any number of
    levels the 5/3 filters give at most 2.95, 4.92 and 8.22 times that sample.
    """
    return bytes([2 << 5, *(max(depth, _MIN_DEPTH) + _HIGH_PASSES[_bands(levels)[1]] << 3).tolist()])


@functools.lru_cache(maxsize=256)
def irreversible_steps(step: float, depth: int, levels: int) -> tuple[bytes, ib.Array]:
    """Return Sqcd and SPqcd for the irreversible wavelet, and the factors to quantise by.

    Each sub-band's step causes the same error in the samples as `step` would. The factors are by level, from
    1, and orientation. One guard bit leaves room for twice a sub-band's nominal range, and the 9/7 filters
    give at most 1.91 times that range.
    """
    level, orientation = _bands(levels)
    high_passes = _HIGH_PASSES[orientation]
    relative = step / np.sqrt(synthesis_gains(False)[level, orientation]) / 2.0**high_passes
    fraction, power = np.frexp(np.clip(relative, 2.0**-_FINEST_EXPONENT, 0.999))
    exponent, mantissa = 1 - power, (4096 * fraction).astype(np.int64) - 2048
    factors = np.zeros((max(levels, 1), 4), np.float32)
    sizes = np.ldexp(1 + mantissa / 2048, depth + high_passes - exponent)
    factors[np.maximum(level, 1) - 1, orientation] = 2**FRACTION_BITS / sizes
    return struct.pack(f">B{len(level)}H", 1 << 5 | 2, *(exponent << 11 | mantissa).tolist()), factors
