"""Timing the GPU's side of a span with events, which are read only when someone asks."""

from __future__ import annotations

import collections
import contextlib
import functools
import time
import weakref
from collections.abc import Iterator
from typing import Any

from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import Queue
from inbounds.support.tracing import DeviceTime, Span

# The driver gives differences as f32, so the GPU's clock is matched to the host's again after this long.
_ORIGIN_SECONDS = 5.0

_spares: dict[Gpu, list[Any]] = collections.defaultdict(list)
_origins: dict[Gpu, tuple[Stamp, float]] = {}


class Stamp:
    """The time at which a stream got to where it is now."""

    def __init__(self, queue: Queue) -> None:
        self.gpu = gpu = queue.gpu
        self.event = queues.reuse(_spares[gpu], lambda: gpu.call("cuEventCreate", 0))
        weakref.finalize(self, _spares[gpu].append, self.event)
        gpu.call("cuEventRecord", self.event, queue.handle)

    def since(self, earlier: Stamp) -> float:
        self.gpu.call("cuEventSynchronize", self.event)
        return float(self.gpu.call("cuEventElapsedTime", earlier.event, self.event)) / 1000


def _origin(gpu: Gpu) -> tuple[Stamp, float]:
    if gpu not in _origins or time.perf_counter() - _origins[gpu][1] > _ORIGIN_SECONDS:
        stamp = Stamp(queues.service_queue(gpu))
        gpu.call("cuEventSynchronize", stamp.event)
        _origins[gpu] = stamp, time.perf_counter()
    return _origins[gpu]


@contextlib.contextmanager
def measured(span: Span, queue: Queue) -> Iterator[None]:
    (origin, host_time), start = _origin(queue.gpu), Stamp(queue)
    yield
    end, track = Stamp(queue), queue.name
    span.on_device = functools.cache(
        lambda: DeviceTime(track, host_time + start.since(origin), end.since(start))
    )
