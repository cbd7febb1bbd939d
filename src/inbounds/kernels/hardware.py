"""The limits of a device, by which grids and tiles are sized."""

import inbounds as ib

CPU = ib.DeviceInfo(
    "cpu",
    "any processor",
    0,
    multiprocessors=64,
    threads_per_multiprocessor=1024,
    shared_memory_per_block=64 << 10,
    shared_memory_per_multiprocessor=64 << 10,
)
"""What every CPU counts as, so that rounding is the same on all. Its tiles are those that fit any GPU."""


def limits(device: str) -> ib.DeviceInfo:
    return CPU if device == "cpu" else ib.device_info(device)


def blocks_in_wave(device: str, threads: int) -> int:
    """The size of a grid whose blocks all run at once, with 3% of the device to spare."""
    found = limits(device)
    return max(found.multiprocessors * (found.threads_per_multiprocessor // threads) * 97 // 100, 1)
