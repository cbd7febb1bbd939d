"""A CUDA event."""

from __future__ import annotations

import collections
import weakref
from typing import Any

from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import CudaQueue
from inbounds.runtime.device.interface import DeviceEvent

_DISABLE_TIMING = 2

_free_events: dict[tuple[Gpu, bool], list[Any]] = collections.defaultdict(list)


class CudaEvent(DeviceEvent):
    pending_on: CudaQueue | None

    def __init__(self, gpu: Gpu, timing: bool) -> None:
        self.gpu, free_list = gpu, _free_events[gpu, timing]
        try:
            self.handle = free_list.pop()
        except IndexError:
            self.handle = gpu.call("cuEventCreate", 0 if timing else _DISABLE_TIMING)
        weakref.finalize(self, free_list.append, self.handle)

    def record(self, queue: CudaQueue) -> None:
        self.pending_on = queue
        self.count = queue.count  # This many of the queue's entries are done when the event is.
        self.gpu.call("cuEventRecord", self.handle, queue.handle)

    def is_done(self) -> bool:
        return self.gpu.is_done(self.handle)

    def synchronize(self) -> None:
        assert self.pending_on
        self.gpu.call("cuEventSynchronize", self.handle)
        self.pending_on.release(self.count)
        self.pending_on.collect_faults()

    def seconds_since(self, earlier: CudaEvent) -> float:
        return float(self.gpu.call("cuEventElapsedTime", earlier.handle, self.handle)) / 1000
