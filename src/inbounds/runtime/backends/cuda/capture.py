"""Keeping objects alive for work that another library captures into a graph, as `torch.cuda.graph` does.

They must live as long as that graph, which only the driver knows about. So the graph is given a user object
whose destructor releases a lock. That destructor is a native function, and so is safe on the driver's own
thread.
"""

from __future__ import annotations

import ctypes
import threading

from inbounds.runtime.backends import locks
from inbounds.runtime.backends.cuda.driver import Gpu

_NO_DESTRUCTOR_SYNC = _MOVE = 1

_kept: dict[int, object] = {}  # The keys are the locks' addresses.
_guard = threading.Lock()


def keep(gpu: Gpu, stream: int, holds: object) -> None:
    """Keeps `holds` alive until the graph that is being captured on a stream is destroyed."""
    lock = locks.new_held_lock()
    _kept[lock] = holds
    graph = gpu.call("cuStreamGetCaptureInfo", stream)[2]
    destructor = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value
    token = gpu.call("cuUserObjectCreate", lock, gpu.api.CUhostFn(destructor), 1, _NO_DESTRUCTOR_SYNC)
    gpu.call("cuGraphRetainUserObject", graph, token, 1, _MOVE)


def forget_destroyed() -> None:
    """Releases the objects of the graphs that have been destroyed."""
    with _guard:
        for lock in list(_kept):
            if locks.is_released(lock):
                del _kept[lock]
                locks.free(lock)
