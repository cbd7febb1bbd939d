"""Integer division that rounds up."""

import inbounds as ib


@ib.function
def ceil_div(value: int, divisor: int) -> int:
    return (value + divisor - 1) // divisor


@ib.function
def ceil_shift(value: int, shift: int) -> int:
    return -(-value >> shift)


@ib.function
def round_up(value: ib.Number, unit: ib.Const) -> ib.Number:
    return (value + (unit - 1)) // unit * unit
