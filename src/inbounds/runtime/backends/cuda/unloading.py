"""Deciding when the modules of dropped kernels are unloaded, apart from in `ib.release_memory`.

Unloading may wait for all of the GPU's work, and can invalidate a capture. So many modules are unloaded at
once, just before another is loaded, which is slow and may wait in any case.
"""

from __future__ import annotations

from inbounds.runtime.backends.cuda import capture, graphs, libraries, modules
from inbounds.runtime.backends.cuda.driver import Gpu

_BATCH = 32


def unload_dropped(gpu: Gpu) -> None:
    capture.forget_destroyed()
    if len(modules.dropped[gpu]) < _BATCH:
        return
    others = [*libraries.library_queues(gpu), *libraries.torch_queues[gpu].values()]
    if not any(queue.is_capturing() for queue in others):
        with gpu.relaxed_capture():  # A stream that we do not know may be under capture.
            graphs.destroy_dropped()  # They name the modules' functions.
            modules.unload_dropped(gpu)
