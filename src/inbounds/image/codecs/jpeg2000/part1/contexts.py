"""The contexts of the coding passes (D.3), as tables over a sample's neighbourhood.

A sample's neighbourhood is that of its group, shifted down so that the sample is at bit 7.
"""

import numpy as np

import inbounds as ib

FIRST_REFINEMENT, LATER_REFINEMENT, RUN, UNIFORM = 14, 16, 17, 18
CONTEXTS = 19

_PATTERNS = 512
SIGNS = 4 * _PATTERNS
"""The offset of the table for signs, which follows a table for each orientation.

An entry is twice the context, plus the bit that the decision is XORed with.
"""

_NINE = 0b000111_000111_000111
_CROSS = 0b000010_000101_000010


@ib.function
def _folded(bits: ib.u32) -> ib.u32:
    """Move bits 12 to 14 into the gap at bits 3 to 5."""
    return (bits | bits >> 9) % _PATTERNS


@ib.function
def significance_pattern(significant: ib.u32) -> ib.u32:
    """Return the significance of the left, the right and the sample's own column, in three bits each."""
    return _folded(significant & _NINE)


@ib.function
def sign_pattern(significant: ib.u32, negative: ib.u32) -> ib.u32:
    """Return significance and sign of the left (bit 0), right (3), upper (5) and lower (7) neighbours."""
    return _folded((significant & _CROSS) >> 1 | negative & _CROSS)


def _significance_context(orientation: int, pattern: int) -> int:
    """Return the context label of table D.1."""
    across, down, diagonal = ((pattern & mask).bit_count() for mask in (0o022, 0o500, 0o055))
    if orientation == 3:
        straight = across + down
        return (min(straight, 2), 3 + min(straight, 2), 6 + min(straight, 1), 8, 8)[diagonal]
    if orientation == 1:
        across, down = down, across
    if across:
        return 8 if across == 2 else 7 if down else 6 if diagonal else 5
    return 2 + down if down else min(diagonal, 2)


def _sign_context(pattern: int) -> int:
    """Return twice the context label of tables D.2 and D.3, plus the XOR bit."""
    left, right, above, below = ((0, 1, 0, -1)[pattern >> bit & 3] for bit in (0, 3, 5, 7))
    leaning = 3 * max(-1, min(left + right, 1)) + max(-1, min(above + below, 1))
    return 2 * (9 + abs(leaning)) + (leaning < 0)


_ENTRIES = [
    _significance_context(orientation, pattern) for orientation in range(4) for pattern in range(_PATTERNS)
]
_ENTRIES += map(_sign_context, range(_PATTERNS))

CONTEXT_LABELS = ib.table(np.array(_ENTRIES, np.uint8).view(np.uint32))
LABEL_WORDS = len(CONTEXT_LABELS)
