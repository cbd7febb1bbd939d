"""Schedules the serial work on progressive and arithmetic scans: its order, and whether the host does it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.core import host_share

_GPU_NANOSECONDS, _HOST_NANOSECONDS = 175.0, 18.0
"""The time in which one GPU warp, and one host thread alone, locates the blocks in a byte of scans."""
_GPU_ARITHMETIC_COST, _HOST_ARITHMETIC_COST = 9, 6
"""A byte of arithmetic code takes them so many times as long."""
_FIRST_SCAN_BYTES = 2000
"""The GPU takes as long for the first scans, in parallel, as for this many bytes of a refinement scan."""


@dataclass
class Waves:
    """Restart intervals in the order in which they are decoded. Those of a wave are independent."""

    order: ib.Array
    ends: list[int]
    """Where each wave ends in `order`."""

    @classmethod
    def of(cls, scans: ib.Array, intervals: ib.Array, only_refinements: bool = False) -> "Waves":
        """Sort a chunk's intervals by their waves, and within each with the longest first."""
        owners = intervals["scan"]
        waves = scans["wave"][owners]
        order = np.lexsort((intervals["start"] - intervals["end"], waves))
        if only_refinements:
            order = order[scans["is_refinement"][owners[order]]]
        return cls(order, np.bincount(waves[order]).cumsum().tolist())

    def launch(self, kernel: Any, threads: int, *args: Any) -> None:
        """Launch a kernel for each wave, with a thread block for each interval in its last argument."""
        for start, end in zip([0, *self.ends], self.ends, strict=False):
            if start < end:
                kernel[end - start, threads](*args, self.order[start:end])


def choose_for_host(
    serial_bytes: ib.Array, sizes: ib.Array, is_arithmetic: ib.Array, bytes_in_flight: int
) -> ib.Array:
    """Return the indices of the files that the host should take, so that it and the GPU finish together.

    The GPU takes as long as its slowest file, for each `bytes_in_flight` of files. The host's threads are
    several times as quick, but few, so they take the files that would keep the GPU longest.
    """
    gpu_work = np.where(
        is_arithmetic, serial_bytes * float(_GPU_ARITHMETIC_COST), serial_bytes + _FIRST_SCAN_BYTES
    )
    host_times = np.where(is_arithmetic, sizes * _HOST_ARITHMETIC_COST, sizes) * _HOST_NANOSECONDS
    loads = sizes / bytes_in_flight
    return host_share.choose_for_host(gpu_work * _GPU_NANOSECONDS, loads, host_times, host_times)
