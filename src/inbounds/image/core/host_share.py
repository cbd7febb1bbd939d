"""Divides serial work between a GPU, which has many slow threads, and the host's few quick ones."""

import numpy as np

import inbounds as ib

_BUSY_SLOWDOWN = 2
"""Host threads are so much slower when all work at once, since they share cores and memory."""


def choose_for_host(
    gpu_times: ib.Array, gpu_loads: ib.Array, host_times: ib.Array, host_serial_times: ib.Array
) -> ib.Array:
    """Return the indices of the files that the host should take, so that it and the GPU finish together.

    The GPU takes as long as its slowest file, for each sum of 1 in `gpu_loads`. So the host takes the slowest
    files. `host_times` are those of one thread, and `host_serial_times` their longest serial parts.
    """
    order = np.argsort(-gpu_times, kind="stable")
    total, serial, loads = (np.append(0, each[order]) for each in (host_times, host_serial_times, gpu_loads))
    threads = max(ib.settings.cpu_threads / _BUSY_SLOWDOWN, 1)
    host = np.maximum(total.cumsum() / threads, np.maximum.accumulate(serial))
    gpu = np.append(gpu_times[order], 0) * np.maximum(loads.sum() - loads.cumsum(), 1)
    return order[: np.maximum(host, gpu).argmin()]
