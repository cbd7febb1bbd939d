"""Timing the GPU's side of a span with events, which are read only when someone asks for the time."""

from __future__ import annotations

import collections
import contextlib
import functools
import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.gpu.free_lists import reuse
from inbounds.support.tracing import DeviceTime, Span

if TYPE_CHECKING:
    from inbounds.runtime.backends.cuda.queue import CudaQueue

# The driver gives differences as f32, so the GPU's clock is matched to the host's again after this long.
_ORIGIN_SECONDS = 5.0

_free_events: dict[Gpu, list[Any]] = collections.defaultdict(list)
_origins: dict[Gpu, tuple[_Timestamp, float]] = {}


class _Timestamp:
    """The time at which a stream finishes the work that it has now. Reading it raises no fault."""

    def __init__(self, queue: CudaQueue) -> None:
        self.gpu = gpu = queue.device
        self.event = reuse(_free_events[gpu], lambda: gpu.call("cuEventCreate", 0))
        weakref.finalize(self, _free_events[gpu].append, self.event)
        gpu.call("cuEventRecord", self.event, queue.handle)

    def since(self, earlier: _Timestamp) -> float:
        self.gpu.call("cuEventSynchronize", self.event)
        return float(self.gpu.call("cuEventElapsedTime", earlier.event, self.event)) / 1000


def _origin(idle: CudaQueue) -> tuple[_Timestamp, float]:
    """Returns a recent timestamp on a queue without work, and the host's time at the same moment."""
    gpu = idle.device
    if gpu not in _origins or time.perf_counter() - _origins[gpu][1] > _ORIGIN_SECONDS:
        stamp = _Timestamp(idle)
        gpu.call("cuEventSynchronize", stamp.event)
        _origins[gpu] = stamp, time.perf_counter()
    return _origins[gpu]


@contextlib.contextmanager
def measure(span: Span, queue: CudaQueue, idle: CudaQueue) -> Iterator[None]:
    """Gives `span` the GPU's time for the block's work on `queue`. The clocks are matched on `idle`."""
    (origin, host_time), start = _origin(idle), _Timestamp(queue)
    yield
    end, track = _Timestamp(queue), queue.name
    span.on_device = functools.cache(
        lambda: DeviceTime(track, host_time + start.since(origin), end.since(start))
    )
