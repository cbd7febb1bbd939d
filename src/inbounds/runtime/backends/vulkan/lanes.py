"""A device's lanes, which run messages in order, and the encoding of those messages.

`codegen/fast_path/vulkan_submitter.py` has the native code, and describes both.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from inbounds.codegen.fast_path import vulkan_submitter as native
from inbounds.runtime.backends import locks
from inbounds.runtime.backends.vulkan import api, driver
from inbounds.runtime.backends.vulkan.driver import Functions
from inbounds.runtime.backends.vulkan.physical import MAX_QUEUES, PhysicalDevice
from inbounds.runtime.cache import native_code
from inbounds.support.errors import Error
from inbounds.support.settings import settings

CALLS, FLUSH = struct.pack("Q", native.CALLS), struct.pack("Q", native.FLUSH)

# How often an idle submitter, and a thread that waits for the GPU, poll before they sleep.
_IDLE_SPINS, _WAIT_SPINS = 200_000, 50_000
_WAIT = struct.Struct("3Q")
_WORD = ctypes.c_int64


class _Code(NamedTuple):
    enqueue: native_code.Method
    serve: Callable[[int], int]
    finished: Callable[[int], int]
    wait_until: Callable[[int, int], int]


@functools.cache
def _code() -> _Code:
    enqueue, serve, finished, wait_until = native_code.load(native.source(), *_Code._fields)
    return _Code(
        native_code.Method("enqueue", enqueue, native_code.ONE_ARGUMENT),
        ctypes.CFUNCTYPE(_WORD, _WORD)(serve),
        # This keeps the GIL, unless the validation layer's own thread may need that to report something.
        (ctypes.CFUNCTYPE if settings.vulkan_validation else ctypes.PYFUNCTYPE)(_WORD, _WORD)(finished),
        ctypes.CFUNCTYPE(_WORD, _WORD, _WORD)(wait_until),
    )


def call_head(vk: Functions, name: str, arguments: int, payload_bytes: int) -> bytes:
    """Encodes the start of a call of a `vkCmd` function. Its arguments and its payload must follow."""
    return struct.pack("3Q", vk.address_of(name), arguments, payload_bytes)


def call(vk: Functions, name: str, *args: int, payload: bytes = b"") -> bytes:
    """Encodes a call of a `vkCmd` function."""
    return call_head(vk, name, len(args), len(payload)) + struct.pack(f"{len(args)}Q", *args) + payload


def _barrier(vk: Functions, has_kernels: bool, for_host: bool) -> bytes:
    """Encodes a barrier between all the earlier work of a queue, and its later work or the host."""
    stages = api.PIPELINE_STAGE_TRANSFER_BIT | api.PIPELINE_STAGE_COMPUTE_SHADER_BIT * has_kernels
    writes = api.ACCESS_TRANSFER_WRITE_BIT | api.ACCESS_SHADER_WRITE_BIT * has_kernels
    later, accesses = stages, writes | api.ACCESS_TRANSFER_READ_BIT | api.ACCESS_SHADER_READ_BIT * has_kernels
    if for_host:
        later, accesses = api.PIPELINE_STAGE_HOST_BIT, api.ACCESS_HOST_READ_BIT | api.ACCESS_HOST_WRITE_BIT
    barrier = api.MemoryBarrier(srcAccessMask=writes, dstAccessMask=accesses)
    return call(vk, "vkCmdPipelineBarrier", stages, later, 0, 1, payload=bytes(barrier))


class Lane:
    """A sequence of work on one of the driver's queues. `enqueue(message)` returns the message's number."""

    def __init__(
        self, vk: Functions, state: int, position: int, family: int, index: int, copies: bool
    ) -> None:
        """A lane that only `copies` is on a queue without shaders."""
        self.address = state + 8 * (native.FIRST_LANE + position * native.LANE_WORDS)
        self.words = words = (_WORD * native.LANE_WORDS).from_address(self.address)
        self.barrier = _barrier(vk, has_kernels=not copies, for_host=False)
        self.enqueue: Callable[[bytes], int] = _code().enqueue.bind(self.address)
        self._known_finished = 0
        self._delegated: tuple[Lane, int] | None = None

        epilogue = _barrier(vk, has_kernels=not copies, for_host=True)
        words[native.STATE], words[native.EPILOGUE_BYTES] = state, len(epilogue)
        words[native.EPILOGUE] = locks.allocate_zeros(len(epilogue), 1)
        ctypes.memmove(words[native.EPILOGUE], epilogue, len(epilogue))
        vk.run("vkGetDeviceQueue", vk.handle, family, index, self.address + 8 * native.QUEUE)
        timeline = api.SemaphoreTypeCreateInfo(semaphoreType=api.SEMAPHORE_TYPE_TIMELINE)
        words[native.SEMAPHORE] = vk.create(
            "vkCreateSemaphore", vk.handle, api.SemaphoreCreateInfo(pNext=timeline)
        )
        pool = api.CommandPoolCreateInfo(
            flags=api.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queueFamilyIndex=family
        )
        buffers = api.CommandBufferAllocateInfo(
            commandPool=vk.create("vkCreateCommandPool", vk.handle, pool),
            commandBufferCount=native.BUFFER_COUNT,
        )
        vk.call("vkAllocateCommandBuffers", vk.handle, buffers, self.address + 8 * native.BUFFERS)

    @property
    def queued(self) -> int:
        """The number of the latest message."""
        return int(self.words[native.QUEUED])

    @property
    def finished(self) -> int:
        """The number of the latest message that is done."""
        driver.refuse_fork()
        if self._known_finished < self.queued:
            self._known_finished = _code().finished(self.address)
        return self._known_finished

    def has_reached(self, number: int) -> bool:
        """Returns whether a message is done. Raises DeviceError if it never will be."""
        if number <= self._known_finished or number <= self.finished:
            return True
        driver.check("a submission", _WORD.from_address(self.words[native.STATE] + 8 * native.STATUS).value)
        return False

    def wait(self, number: int) -> None:
        """Blocks until a message is done. Signal handlers run meanwhile."""
        driver.refuse_fork()
        while (status := _code().wait_until(self.address, number)) == native.TIMEOUT:
            pass
        driver.check("a submission", status)
        self._known_finished = max(self._known_finished, number)

    def follow(self, other: Lane, number: int) -> None:
        """Makes later messages wait for one of another lane of the device."""
        if other is not self and not other.has_reached(number):
            self.enqueue(_WAIT.pack(native.WAIT, other.address, number))

    def delegate(self, engine: Lane, calls: bytes) -> None:
        """Has another lane make some calls, in this lane's order."""
        # If nothing has come since the engine's last calls, the engine's own order is enough.
        if self._delegated != (engine, before := self.queued):
            engine.follow(self, before)
        number = engine.enqueue(CALLS + engine.barrier + calls)
        self.enqueue(_WAIT.pack(native.WAIT, engine.address, number))
        self._delegated = engine, before + 1


class Lanes:
    """The lanes of one device, and the thread that submits their work.

    Lanes share the driver's queues in turn, and streams share `streams` in turn. `upload` and `download` are
    on the copy engines, or are None.
    """

    def __init__(self, vk: Functions, physical: PhysicalDevice) -> None:
        (compute, count), *transfer = physical.queue_counts.items()
        others = range(min(1, count - 1), count)  # The default lane has the first queue to itself, if it can.
        # Each of the others has equally many lanes, so two streams made in a row share none if that can be.
        queues = 0, *[*others] * (MAX_QUEUES // len(others)), others[0]
        places = [(compute, n, False) for n in queues]
        places += [(family, n % count, True) for family, count in transfer for n in range(2)]
        # This memory is never freed, because the thread reads it until the process is gone.
        address = locks.allocate_zeros(native.FIRST_LANE + len(places) * native.LANE_WORDS, 8)
        self.state = state = (_WORD * native.FIRST_LANE).from_address(address)
        state[native.DEVICE], state[native.LANE_COUNT] = vk.handle, len(places)
        state[native.MUTEX], state[native.ALARM] = locks.new_lock(), locks.new_held_lock()
        state[native.HEAD] = state[native.TAIL] = locks.allocate_zeros(native.NODE_WORDS, 8)
        # A software driver needs the cores that spinning would take.
        state[native.IDLE_SPINS], state[native.WAIT_SPINS] = (
            (_IDLE_SPINS, _WAIT_SPINS) if physical.is_gpu else (1, 1)
        )
        state[native.FIRST_FUNCTION :] = [*map(vk.address_of, native.FUNCTIONS)]
        self.all = [Lane(vk, address, position, *place) for position, place in enumerate(places)]
        self.default, *self.streams, self.service = self.all[: len(queues)]
        copying: list[Any] = self.all[len(queues) :] or [None, None]
        self.upload: Lane | None = copying[0]
        self.download: Lane | None = copying[1]
        # An exiting interpreter starts no threads. Waits then submit the work.
        with contextlib.suppress(RuntimeError):
            threading.Thread(
                target=_code().serve, args=(address,), name="inbounds-vulkan", daemon=True
            ).start()
        atexit.register(self._finish)

    def wait(self) -> None:
        """Blocks until the work that is now on any lane is done."""
        for lane, number in [(lane, lane.queued) for lane in self.all]:
            if number > lane._known_finished:
                lane.wait(number)

    def _finish(self) -> None:
        """Leaves the driver idle, because it must not be unloaded while it works."""
        with contextlib.suppress(Error):
            self.wait()
