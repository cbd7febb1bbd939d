"""The features and limits of a device, from which the library chooses its kernels, grids and tiles.

In each function, `device` is a full name, as `ib.array_info` gives it.
"""

import functools

import inbounds as ib

HOPPER = 9, 0  # a compute capability

CPU = ib.DeviceInfo(
    "cpu",
    "any processor",
    0,
    multiprocessors=64,
    threads_per_multiprocessor=1024,
    shared_memory_per_block=64 << 10,
    shared_memory_per_multiprocessor=64 << 10,
)
"""The limits that every CPU is taken to have, so that rounding is the same on all. Its tiles fit any GPU."""


@functools.cache
def features(device: str) -> ib.DeviceFeatures:
    return ib.device_info(device).features


@functools.cache
def supports_lookback(device: str) -> bool:
    """Returns whether the single-pass kernels suit a device. They use 32-lane warps, and `lookback.py`."""
    found = features(device)
    return found.hardware_warps and found.warp_size == 32 and found.blocks_may_wait


def limits(device: str) -> ib.DeviceInfo:
    return CPU if features(device).host_memory else ib.device_info(device)


def blocks_in_wave(device: str, threads: int) -> int:
    """Returns the size of a grid whose blocks all run at once, with 3% of the device to spare."""
    found = limits(device)
    return max(found.multiprocessors * (found.threads_per_multiprocessor // threads) * 97 // 100, 1)


def is_hopper(device: str) -> bool:
    """Returns whether a GPU is a Hopper, whose blocks have the shared memory for more and larger tiles."""
    return limits(device).compute_capability == HOPPER
