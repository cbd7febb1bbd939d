"""Undoes DC prediction for the parallel decoder, as prefix sums of the differences modulo 2^16."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS, ComponentPlane, Scan

_RUN = 2
"""The number of MCUs that a thread takes at a time."""


@ib.kernel
def sum_dc_differences(differences: ib.Array, scans: ib.Array) -> None:
    """Replace each DC difference by the sum of its component's differences so far.

    A thread block takes one scan. The sums run on through restart markers; `dc_of` subtracts the sum before
    the restart interval.
    """
    scan, zeros = scans[ib.block_id()].copy(), (ib.i32(0),) * MAX_COMPONENTS
    if scan.spectral_start > 0 or scan.is_refinement:
        return
    count, start = scan.end_mcu - scan.first_mcu, scan.unit_zero + scan.first_mcu * scan.units
    mcus = differences[start:][: count * scan.units].reshape((count, scan.units))
    totals, carried = ib.shared((MAX_COMPONENTS, 32), ib.i32), zeros
    for first in range(0, count, _RUN * ib.block_size()):
        own = mcus[min(first + _RUN * ib.thread_id(), count) :]
        own = own[: min(len(own), _RUN)]
        sums = _accumulate(own, scan, zeros, stores=False)
        running = tuple(ib.warp.scan(each) for each in sums)
        if ib.lane_id() == 31:
            for c in ib.unroll(range(MAX_COMPONENTS)):
                totals[c, ib.warp_id()] = running[c]
        ib.barrier()
        warps = tuple(totals[c, ib.lane_id()] for c in range(MAX_COMPONENTS))
        before = tuple(
            carried[c] + _sum_below(warps[c], ib.warp_id()) + running[c] - sums[c]
            for c in range(MAX_COMPONENTS)
        )
        carried = tuple(
            carried[c] + _sum_below(warps[c], ib.block_size() // 32) for c in range(MAX_COMPONENTS)
        )
        _accumulate(own, scan, before, stores=True)
        ib.barrier()


@ib.function
def _sum_below(value: ib.i32, lanes: int) -> ib.i32:
    return ib.warp.sum(value if ib.lane_id() < lanes else 0)


@ib.function
def _accumulate(
    mcus: ib.Array, scan: Scan, start: tuple[ib.i32, ...], stores: ib.Const
) -> tuple[ib.i32, ...]:
    sums = start
    for mcu in mcus:
        for unit in range(len(mcu)):
            component, difference = scan.unit_position(unit)[0], mcu[unit]
            sums = tuple(sums[c] + (difference if c == component else 0) for c in range(MAX_COMPONENTS))
            if stores:
                mcu[unit] = sums[component]
    return sums


@ib.function
def dc_of(sums: ib.Array, scan: Scan, plane: ComponentPlane, slot: ib.i32, mcu: int, unit: ib.i32) -> ib.i16:
    """Return a unit's DC coefficient. `slot` is the index in an MCU of its component's first unit."""
    last = slot + scan.span(plane.x) * scan.span(plane.y) - 1
    restart_mcu = int(ib.u32(mcu) // ib.u32(scan.restart_interval) * ib.u32(scan.restart_interval))
    before = (
        sums[scan.unit_zero + (restart_mcu - 1) * scan.units + last] if restart_mcu > scan.first_mcu else 0
    )
    return ib.i16(sums[scan.unit_zero + mcu * scan.units + unit] - before)
