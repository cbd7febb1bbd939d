"""The current CUDA streams of torch and CuPy, and the bounds of CuPy's memory."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable
from typing import Any

from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import CudaQueue, PerThreadQueue
from inbounds.runtime.device import scope, spans

# The queues of torch's streams, by handle. They stay valid, because torch never destroys a stream.
torch_queues: dict[Gpu, dict[int, CudaQueue]] = collections.defaultdict(dict)
# The queue of CuPy's latest stream is kept alive here, because it will probably be needed again.
_last_cupy_queue: dict[Gpu, CudaQueue] = {}


@functools.cache
def torch_stream_getter() -> Callable[[int], int]:
    """Returns a function from a device's number to the handle of torch's current stream."""
    torch = sys.modules["torch"]
    builtin = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return builtin or (lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream)


def _caller_stream(library: str, gpu: Gpu) -> Any:
    """Returns a library's stream in the thread that awaits the running op, or None outside such an op."""
    return (scope.current().caller_streams or {}).get((library, gpu.ordinal))


def torch_queue(gpu: Gpu) -> CudaQueue:
    handle = _caller_stream("torch", gpu)
    handle = torch_stream_getter()(gpu.ordinal) if handle is None else handle
    if (queue := torch_queues[gpu].get(handle)) is None:
        queue = queues.queue_for(gpu, handle)
        if not isinstance(queue, PerThreadQueue):
            torch_queues[gpu][handle], queue.has_stable_handle = queue, True
    return queue


def cupy_queue(gpu: Gpu) -> CudaQueue:
    stream = _caller_stream("cupy", gpu) or sys.modules["cupy"].cuda.get_current_stream(gpu.ordinal)
    queue = _last_cupy_queue[gpu] = queues.queue_for(gpu, stream.ptr, stream)
    queue.has_stable_handle |= queue.owner is stream
    return queue


def library_queues(gpu: Gpu) -> list[CudaQueue]:
    """Returns the queues of the current streams of the array libraries that are in use."""
    torch, found = sys.modules.get("torch"), []
    if torch and torch.cuda.is_initialized():
        found.append(torch_queue(gpu))
    if sys.modules.get("cupy"):
        found.append(cupy_queue(gpu))
    return found


def verify_cupy_span(array: Any, low: int, high: int) -> None:
    spans.verify_span(low, high, *cupy_memory_bounds(array.data.mem), "its allocation")


def cupy_memory_bounds(memory: Any) -> tuple[int, int]:
    """Returns the bounds of a `cupy.cuda.BaseMemory`. CuPy only guesses the size of what it borrows."""
    if type(memory).__name__ in ("UnownedMemory", "DLPackMemory"):
        return spans.ANYWHERE
    return memory.ptr, memory.ptr + memory.size
