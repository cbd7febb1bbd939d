"""Prefix sums within a thread and within a block, for use in kernels."""

import inbounds as ib
from inbounds.kernels.work_split import part_range


@ib.function
def accumulate(values: ib.Array, total: ib.Number) -> ib.Number:
    """Returns `total` plus all the values, in the type of `total`."""
    for value in values:
        total += total.dtype(value)
    return total


@ib.function
def scan_serial(out: ib.Array, values: ib.Array, total: ib.Number, exclusive: ib.Const = False) -> None:
    """Writes running sums that start from `total`, and have its type. `out` may be `values`."""
    for k in range(len(values)):
        before, total = total, total + total.dtype(values[k])
        out[k] = before if exclusive else total


@ib.function
def _widened(value: ib.Number) -> ib.Number:
    """Returns a value in at least 32 bits, because a sum in 16-bit floats would soon stop growing."""
    return ib.f32(value) if value.dtype.is_float and value.dtype.bits < 32 else +value


@ib.function
def block_scan(value: ib.Number) -> tuple[ib.Number, ib.Number]:
    """Returns the sum of the values of the threads before this one, and the sum over the whole block.

    It is a collective, for blocks with one axis whose size is 1 or a multiple of 32.
    """
    own = _widened(value)
    if ib.block_size() == 1:
        return own.dtype(0), own
    within = ib.warp.scan(own)
    sums, before = ib.shared(ib.block_size() // 32, within.dtype), ib.warp.shuffle_up(within, 1)
    if ib.lane_id() == 31:
        sums[ib.warp_id()] = within
    ib.barrier()
    before, total = before if ib.lane_id() else within.dtype(0), within.dtype(0)
    for warp in ib.unroll(range(len(sums))):
        if warp == ib.warp_id():
            before += total
        total += sums[warp]
    ib.barrier()  # The next iteration of a loop may write `sums` again.
    return before, total


@ib.function
def scan_in_block(values: ib.Array) -> ib.Number:
    """Replaces an array by its inclusive prefix sums, and returns the total. It is a block collective."""
    start, end = part_range(len(values), ib.thread_id(), ib.block_size())
    run = values[start:end]
    before, total = block_scan(accumulate(run, _widened(values.dtype(0))))
    scan_serial(run, run, before)
    return total
