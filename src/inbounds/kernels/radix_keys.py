"""The digits of radix sort: bytes of a key's bits, transformed so that they sort as the keys do."""

import math

import inbounds as ib

RADIX = 256
_UNSIGNED = {1: ib.u8, 2: ib.u16, 4: ib.u32, 8: ib.u64}


@ib.function
def digit_of(key: ib.Number, digit_index: int, descending: ib.Const) -> int:
    """Returns one digit of a key. Digit 0 is the least significant.

    As in NumPy, the two zeros are equal, and NaNs are the greatest.
    """
    dtype = key.dtype
    wide, top = ib.u64 if dtype.itemsize == 8 else ib.u32, 8 * dtype.itemsize - 1
    if dtype.is_float:
        bits = wide(ib.bit_cast(dtype(key + 0), _UNSIGNED[dtype.itemsize]))
        bits = bits ^ (-(bits >> top) | wide(1) << top) | -wide(math.isnan(key))
    else:
        bits = wide(key) ^ wide(dtype.is_signed) << top
    return int((~bits if descending else bits) >> (8 * digit_index & top) & RADIX - 1)
