"""Work that another library is capturing into a graph of its own, as in `torch.cuda.graph`.

What such work uses must live as long as that graph, which only the driver knows about. So the graph is given
a user object, whose destructor frees a lock: a native function that is safe on the driver's own thread.
"""

from __future__ import annotations

import ctypes
import threading

from inbounds.runtime.backends import locks
from inbounds.runtime.backends.cuda.queue import Queue

_NO_DESTRUCTOR_SYNC = _MOVE = 1

_kept: dict[int, object] = {}  # by lock
_guard = threading.Lock()


def keep(queue: Queue, holds: object) -> None:
    gpu, lock = queue.gpu, locks.held()
    _kept[lock] = holds
    graph = gpu.call("cuStreamGetCaptureInfo", queue.handle)[2]
    destructor = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value
    token = gpu.call("cuUserObjectCreate", lock, gpu.api.CUhostFn(destructor), 1, _NO_DESTRUCTOR_SYNC)
    gpu.call("cuGraphRetainUserObject", graph, token, 1, _MOVE)


def forget_destroyed() -> None:
    """Lets go of what the graphs that are gone were using."""
    with _guard:
        for lock in list(_kept):
            if locks.is_released(lock):
                del _kept[lock]
                locks.free(lock)
