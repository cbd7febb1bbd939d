"""Quick access to the features of a device."""

import functools

import inbounds as ib

WIDE_BLOCK_THREADS = 128


@functools.cache
def features_of(device: str) -> ib.DeviceFeatures:
    """Return a device's features without the Python calls of `ib.device_info`. Pass the full name."""
    return ib.device_info(device).features


def runs_warps(device: str) -> bool:
    """Return whether a decoder should launch its cooperative kernels here, and not its serial ones."""
    return features_of(device).hardware_warps


def chained_blocks(device: str, wanted: int) -> int:
    """Return how many blocks may share work in which each waits for the one before it."""
    return wanted if features_of(device).blocks_may_wait else 1


def block_threads(device: str) -> int:
    """Return a block size for a simple kernel: one thread, whose loop vectorises, unless warps are real."""
    return WIDE_BLOCK_THREADS if features_of(device).hardware_warps else 1
