"""Counting the values of an array."""

import math
from typing import Any

import inbounds as ib
from inbounds.kernels.aliasing import require_disjoint
from inbounds.kernels.hardware import blocks_in_wave, features, limits
from inbounds.kernels.validation import describe_vector, require_capacity
from inbounds.kernels.work_split import load_items, part_range, parts_for
from inbounds.kernels.workspace import clear

THREADS, ITEMS_PER_THREAD, WAVES = 256, 16, 2
PRIVATE_BINS = (256, 2048, 8192)
"""The sizes of a block's or a CPU thread's private histogram. More bins are counted in `counts` itself."""


@ib.struct
class Bins:
    """Intervals of equal width, whose edges are those of `numpy.linspace`."""

    low: ib.f64
    high: ib.f64
    width: ib.f64
    per_unit: ib.f64

    def find(self, value: ib.f64, count: int) -> int:
        guess = min(ib.i32((value - self.low) * self.per_unit), count - 1)
        if value < self.low + ib.f64(guess) * self.width:
            return int(guess - 1)
        return int(guess + (guess + 1 < count and value >= self.low + ib.f64(guess + 1) * self.width))


@ib.mutates("counts")
def histogram(counts: ib.Array, values: ib.Array, range: tuple[float, float] | None = None) -> None:
    """Sets `counts[k]` to the number of values that equal `k`. Any other value is a `BoundsError`.

    With `range=(low, high)`, it counts in equal bins as `numpy.histogram` does, and leaves out the values
    that are in no bin.
    """
    info, wanted = (
        describe_vector("values", values, integers=range is None),
        describe_vector("counts", counts, integers=True),
    )
    (length,), (count,) = info.shape, wanted.shape
    if wanted.dtype.itemsize < 4:
        raise TypeError(f"`counts` must hold 32- or 64-bit integers, not {wanted.dtype}")
    require_capacity("counts", wanted.dtype, "count", length)
    require_disjoint({"counts": counts}, {"values": values})
    bins = None if range is None else _bins(range, count)
    room = limits(info.device).shared_memory_per_block // 4
    private = next((size for size in PRIVATE_BINS if count <= size <= room), 0)
    clear(counts, stream_of=values)
    run = count_by_tiles if features(info.device).hardware_warps else count_by_parts
    run(counts, values, info, bins, private)


def _bins(range: tuple[float, float], count: int) -> Bins:
    low, high = map(float, range)
    if not (0 < count < 1 << 31 and 0 < high - low < math.inf and count / (high - low) < math.inf):
        raise ValueError(f"cannot divide the range from {low} to {high} into {count} bins")
    return Bins(low, high, (high - low) / count, count / (high - low))


def count_by_tiles(
    counts: ib.Array, values: ib.Array, info: ib.ArrayInfo, bins: Bins | None, private: int
) -> None:
    """Counts with wide blocks, each of which has a private histogram in shared memory."""
    blocks = min(
        -(-info.shape[0] // (THREADS * ITEMS_PER_THREAD)), WAVES * blocks_in_wave(info.device, THREADS)
    )
    _count_tiles[blocks, THREADS](counts, values, bins, private)


def count_by_parts(
    counts: ib.Array, values: ib.Array, info: ib.ArrayInfo, bins: Bins | None, private: int
) -> None:
    """Counts with serial threads, each of which has a private histogram of one part of the values."""
    parts = parts_for(info.shape[0])
    _count_part.forall(parts)(counts, values, parts, bins, private)


@ib.function
def _count(counts: ib.Array, value: ib.Number, bins: Any, is_atomic: ib.Const) -> None:
    if bins is not None and not bins.low <= ib.f64(value) <= bins.high:
        return
    bin = value if bins is None else bins.find(ib.f64(value), len(counts))
    if is_atomic:
        ib.atomic_add(counts, bin, 1)
    else:
        counts[bin] += 1


@ib.kernel
def _count_tiles(counts: ib.Array, values: ib.Array, bins: Any, private: ib.Const) -> None:
    own, step = ib.shared(private, ib.u32)[: len(counts)] if private else counts, THREADS * ITEMS_PER_THREAD
    if private:
        for bin in range(ib.thread_id(), len(own), THREADS):
            own[bin] = 0
        ib.barrier()
    for first in range(ib.block_id() * step + ib.thread_id(), len(values), ib.grid_size() * step):
        run = values[first::THREADS]
        for k, value in enumerate(load_items(run, ITEMS_PER_THREAD)):
            if k < len(run):
                _count(own, value, bins, is_atomic=True)
    if private:
        ib.barrier()
        for bin in range(ib.thread_id(), len(own), THREADS):
            if own[bin]:
                ib.atomic_add(counts, bin, own[bin])


@ib.kernel
def _count_part(counts: ib.Array, values: ib.Array, parts: int, bins: Any, private: ib.Const) -> None:
    own = ib.local(private, ib.u32)[: len(counts)] if private else counts
    start, end = part_range(len(values), ib.global_id(), parts)
    for bin in range(len(own) if private else 0):
        own[bin] = 0
    for value in values[start:end]:
        _count(own, value, bins, is_atomic=not private)
    for bin in range(len(own) if private else 0):
        ib.atomic_add(counts, bin, own[bin])
