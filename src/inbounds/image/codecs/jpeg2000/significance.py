"""Significance masks, with a bit for each sample of a group and for each of the group's neighbours.

A *group* is 8 columns of a stripe of 4 rows.

A group's *neighbourhood* is a `u64` with 6 bits to a column. Rising bit numbers are the order of the scan:

     0 |  6 12 18 24 30 36 42 48 | 54       the stripe above
     1 |  7 13 ...            49 | 55
     2 |  8                   50 | 56
     3 |  9                   51 | 57
     4 | 10                   52 | 58
     5 | 11 17 ...            53 | 59       the stripe below
"""

import inbounds as ib

GROUP_WIDTH = 8
FIRST_SAMPLE_BIT = 7
"""The bit of the group's first sample, and the distance from any sample to its first neighbour."""
TOP_ROW = sum(1 << FIRST_SAMPLE_BIT + 6 * column for column in range(GROUP_WIDTH))
ROW_ABOVE, ROW_BELOW = TOP_ROW >> 1, TOP_ROW << 4
LATER_NEIGHBOURS = 0b11100010
"""The later neighbours of a sample at bit 0: the one below it, and the three to its right."""


@ib.function
def inside_mask(columns: ib.i32, rows: ib.i32) -> ib.u64:
    """Return the bits of a group's samples, given the columns and rows left before the block's edges."""
    return (
        ib.u64(TOP_ROW) * ib.u64((1 << min(rows, 4)) - 1) & (ib.u64(64) << 6 * min(columns, GROUP_WIDTH)) - 1
    )


@ib.function
def neighbours(neighbourhood: ib.u64) -> ib.u64:
    """Return the samples that have a neighbour in this mask. Only the group's own bits are meaningful."""
    beside = neighbourhood << 6 | neighbourhood >> 6
    return beside | (beside | neighbourhood) << 1 | (beside | neighbourhood) >> 1


@ib.function
def packed(neighbourhood: ib.u64) -> ib.u32:
    """Return the group's own 32 bits, with 4 to a column."""
    bits = neighbourhood >> FIRST_SAMPLE_BIT
    bits = bits & 0x00F00F00F00F | bits >> 2 & 0x0F00F00F00F0
    bits = bits & 0x0000FF0000FF | bits >> 4 & 0x00FF0000FF00
    return ib.u32(bits & 0xFFFF | bits >> 8 & 0xFFFF0000)


@ib.function
def unpacked(word: ib.u32) -> ib.u64:
    bits = ib.u64(word & 0xFFFF) | ib.u64(word & 0xFFFF0000) << 8
    bits = bits & 0x0000FF0000FF | (bits & 0x00FF0000FF00) << 4
    return (bits & 0x00F00F00F00F | (bits & 0x0F00F00F00F0) << 2) << FIRST_SAMPLE_BIT
