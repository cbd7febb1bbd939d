"""When the CUDA modules of dropped kernels are unloaded, apart from `ib.release_memory`.

Unloading may wait for all of the GPU's work, and can spoil a capture. So it is done for many modules at
once, just before another is loaded, which is slow and may wait in any case.
"""

from __future__ import annotations

from inbounds.runtime.backends.cuda import capture, graphs, modules
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.device import streams

_BATCH = 32


def unload_dropped(gpu: Gpu) -> None:
    capture.forget_destroyed()
    if len(modules.dropped[gpu]) < _BATCH:
        return
    others = [*streams.library_queues(gpu), *streams.torch_queues[gpu].values()]
    if not any(queue.is_capturing() for queue in others):
        with gpu.despite_capture():  # of a stream that we do not know
            graphs.destroy_dropped()  # They name the modules' functions.
            modules.unload_dropped(gpu)
