"""Reading the device's clock at points of a lane, for timing events and for spans."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
import weakref
from collections.abc import Iterator

from inbounds.runtime.backends.gpu.free_lists import reuse
from inbounds.runtime.backends.vulkan import api, lanes
from inbounds.runtime.backends.vulkan.driver import Functions
from inbounds.runtime.backends.vulkan.lanes import Lane, Lanes
from inbounds.runtime.backends.vulkan.physical import PhysicalDevice
from inbounds.support.errors import DeviceError
from inbounds.support.tracing import DeviceTime, Span

_POOL_SIZE = 256
_ORIGIN_SECONDS = 5.0  # The two clocks drift, and so are matched again after this long.


class Timestamp:
    """The time at which a lane finishes the work that it has now. Reading it raises no fault."""

    def __init__(self, clock: Clock, lane: Lane) -> None:
        self.clock, self.lane, vk = clock, lane, clock.vk
        self.pool, self.query = place = clock.take_query(lane)
        weakref.finalize(self, clock.free_queries[lane].append, place)
        self.number = lane.enqueue(
            lanes.CALLS
            + lanes.call(vk, "vkCmdResetQueryPool", *place, 1)
            + lanes.call(vk, "vkCmdWriteTimestamp", api.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, *place)
        )

    def _ticks(self) -> int:
        self.lane.wait(self.number)
        vk, ticks, flags = (
            self.clock.vk,
            ctypes.c_uint64(),
            api.QUERY_RESULT_64_BIT | api.QUERY_RESULT_WAIT_BIT,
        )
        vk.call("vkGetQueryPoolResults", vk.handle, self.pool, self.query, 1, 8, ticks, 8, flags)
        return ticks.value

    def since(self, earlier: Timestamp) -> float:
        half = 1 << self.clock.bits - 1  # The counter wraps.
        return ((self._ticks() - earlier._ticks() + half) % (2 * half) - half) * self.clock.seconds_per_tick


class Clock:
    def __init__(self, vk: Functions, physical: PhysicalDevice, device_lanes: Lanes) -> None:
        self.vk, self.idle_lane = vk, device_lanes.service
        self.bits: int = physical.families[physical.compute_family or 0].timestampValidBits
        self.seconds_per_tick: float = physical.properties["timestampPeriod"] * 1e-9
        # A query stays with one lane, whose order keeps its uses apart.
        self.free_queries: dict[Lane, list[tuple[int, int]]] = {lane: [] for lane in device_lanes.all}
        self._origin: tuple[Timestamp, float] | None = None

    def take_query(self, lane: Lane) -> tuple[int, int]:
        def from_new_pool() -> tuple[int, int]:
            if not self.bits:
                raise DeviceError("this Vulkan device has no clock for timing its work")
            info = api.QueryPoolCreateInfo(queryType=api.QUERY_TYPE_TIMESTAMP, queryCount=_POOL_SIZE)
            pool = self.vk.create("vkCreateQueryPool", self.vk.handle, info)
            self.free_queries[lane] += [(pool, query) for query in range(1, _POOL_SIZE)]
            return pool, 0

        place: tuple[int, int] = reuse(self.free_queries[lane], from_new_pool)
        return place

    @contextlib.contextmanager
    def measure(self, span: Span, lane: Lane, track: str) -> Iterator[None]:
        """Gives `span` the device's time for the work that the block puts on a lane."""
        if not self._origin or time.perf_counter() - self._origin[1] > _ORIGIN_SECONDS:
            self.idle_lane.wait((stamp := Timestamp(self, self.idle_lane)).number)
            self._origin = stamp, time.perf_counter()
        (origin, host_time), start = self._origin, Timestamp(self, lane)
        yield
        end = Timestamp(self, lane)
        span.on_device = functools.cache(
            lambda: DeviceTime(track, host_time + start.since(origin), end.since(start))
        )
