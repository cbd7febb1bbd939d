"""Look-up tables for the CxtVLC and U-VLC codes, built from the standard's (T.814 annex C and 7.3.6).

A *quad word* has 16 bits and says all that MagSgn decoding needs:

    0-3   ρ without the samples whose known top bit is 0
    4-7   e_k; so ρ is the OR of the two fields, and e_1 their AND
    8-15  u

A CxtVLC entry, at `table << 10 | context << 7 | next 7 bits`:

    0-2    the codeword's length
    3      u_off
    4-5    the significance of the quad's two lower samples
    7-9    what the quad adds to the context of the next one
    16-23  the low byte of its quad word

A U-VLC entry, for a pair of quads A and B, at `mode << 6 | next 6 bits`:

    0-2    the length of both prefixes
    3-5    the length of A's suffix
    8-15   u of A, less its suffix
    16-18  the length of B's suffix
    24-30  u of B, less its suffix

The extension of the U-VLC is left out: it only follows a suffix that makes u exceed every allowed bound.
"""

import csv
from importlib import resources

import numpy as np

import inbounds as ib

LATER_ROWS = 1 << 10
"""The offset of the CxtVLC table for all quad rows but the first."""
UVLC = 2 << 10
"""The offset of the U-VLC table. Modes 0 to 3 are `u_off` of A plus twice that of B."""
FIRST_ROW_MODE = 4
"""The mode that replaces mode 3 in the first quad row. A MEL event is added to it."""


def cxtvlc_rows(first_row: bool) -> list[tuple[int, ...]]:
    """Return the rows of the standard's table: context, ρ, u_off, e_k, e_1, codeword and length."""
    text = resources.files(__package__).joinpath(f"cxtvlc_table{0 if first_row else 1}.csv").read_text()
    return [tuple(map(int, row)) for row in list(csv.reader(text.splitlines()))[1:]]


def _cxtvlc(first_row: bool) -> list[int]:
    entries = [0] * (8 << 7)
    for context, rho, u_off, e_k, e_1, codeword, length in cxtvlc_rows(first_row):
        lower = rho >> 1 & 1 | rho >> 2 & 2
        onward = (rho & 3 != 0) | rho >> 1 & 6 if first_row else (rho & 12 != 0) << 1
        quad = rho & ~e_k | e_1 | e_k << 4
        for bits in range(codeword, 1 << 7, 1 << length):
            entries[context << 7 | bits] = length | u_off << 3 | lower << 4 | onward << 7 | quad << 16
    return entries


def _prefix(bits: int) -> tuple[int, int, int]:
    """Return the length, value and suffix length of the U-VLC prefix that `bits` starts with."""
    return (1, 1, 0) if bits & 1 else (2, 2, 0) if bits & 2 else (3, 3, 1) if bits & 4 else (3, 5, 5)


def _uvlc(mode: int, bits: int) -> int:
    has_a, has_b = (mode & 1, mode & 2) if mode < FIRST_ROW_MODE else (True, True)
    length_a, u_a, suffix_a = _prefix(bits) if has_a else (0, 0, 0)
    length_b, u_b, suffix_b = _prefix(bits >> length_a) if has_b else (0, 0, 0)
    if mode == FIRST_ROW_MODE + 1:
        u_a, u_b = u_a + 2, u_b + 2
    elif mode == FIRST_ROW_MODE and u_a > 2:
        length_b, u_b, suffix_b = 1, 1 + (bits >> length_a & 1), 0
    return length_a + length_b | suffix_a << 3 | u_a << 8 | suffix_b << 16 | u_b << 24


_ENTRIES = _cxtvlc(first_row=True) + _cxtvlc(first_row=False)
_ENTRIES += [_uvlc(mode, bits) for mode in range(FIRST_ROW_MODE + 2) for bits in range(1 << 6)]

VLC_TABLES = ib.table(np.array(_ENTRIES, np.int32))
VLC_TABLES_SIZE = len(_ENTRIES)
