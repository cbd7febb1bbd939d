"""The interface that every back end implements: a device, its queues and events, and its loaded kernels.

A back end implements the abstract methods. The other methods have defaults that suit a device which lacks the
capability. `registry.Backend` finds the devices, and `target.Target` compiles for them. The steps are in
docs/adding-a-backend.md.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any, Literal, TypeAlias

import numpy as np

from inbounds.checks.options import CompileOptions
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device.allocation import Allocation
from inbounds.runtime.device.fast_path_writer import FastPathWriter
from inbounds.runtime.device.features import DeviceFeatures, DeviceInfo
from inbounds.runtime.device.site_table import SiteTable
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.device.target import Binary, Target
from inbounds.support.tracing import Span

HostBytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]
Origin = tuple[CodeType, int]
"""The code object that made a launch, and the offset of the instruction that did so."""
CopyKind = Literal["upload", "download", "copy"]
"""The direction of a copy: from the host, to the host, or within the device."""

ALIGNMENT = 64
"""Every new array starts at a multiple of this many bytes."""
RELEASE_SOON = 1 << 62
"""A size for `Queue.hold` that asks the queue to release the objects as soon as it can."""
NO_TIMER = contextlib.nullcontext()


class Device(ABC):
    """One processor that runs kernels. Each has exactly one instance, so devices compare by identity."""

    backend: str
    """The name of the device's back end, such as "cuda"."""
    name: str
    """The device's full name, such as "cuda:0"."""
    features: DeviceFeatures
    target: Target
    default_queue: Queue
    """The queue for work that is outside any `with ib.Stream()` block and uses no other library's array."""
    dlpack_device: tuple[int, int]
    """DLPack's device type code and number for the device's memory."""

    has_own_addresses = False
    """Its arrays may have the addresses of other memory on the host or another device, or negative ones."""

    fast_path: FastPathWriter | None = None
    """The back end's part of the launch fast path. Without one, every launch takes the general path."""
    torch_queue: Callable[[Any], Queue] | None = None
    """A function from the device to the queue of torch's current stream, if torch has streams there."""

    @property
    @abstractmethod
    def info(self) -> DeviceInfo:
        """The description that `ib.device_info` returns. Callers ask often, so it should be cached."""

    @property
    def model(self) -> str:
        """A name for this kind of hardware. Devices of one model share the choices of `ib.autotune`."""
        return self.info.description

    @abstractmethod
    def load(
        self, binary: Binary, summary: KernelSummary, options: CompileOptions, site_table: SiteTable
    ) -> LoadedKernel:
        """Makes the code that `target` compiled ready to launch."""

    @abstractmethod
    def allocate(self, queue: Any, nbytes: int, zeroed: bool = False) -> Allocation | HostBytes:
        """Returns memory for the work that is put on `queue` from now on.

        A device whose memory is the host's returns NumPy bytes, with `ALIGNMENT` spare bytes so that the
        caller can align an array in them. Any other device returns an aligned `Allocation`.
        """

    @abstractmethod
    def new_queue(self) -> Queue:
        """Returns the queue for a new `ib.Stream`."""

    @abstractmethod
    def new_event(self, timing: bool) -> DeviceEvent:
        """Returns the back end's side of a new `ib.Event`."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the work of all the device's queues, and raises a fault if there was one."""

    @abstractmethod
    def memory_usage(self) -> tuple[int, int]:
        """Returns the bytes in live allocations, and the bytes that the device's pool has reserved."""

    @abstractmethod
    def release_memory(self) -> None:
        """Returns the unused memory of the device's pools to the system."""

    def allocate_pinned(self, nbytes: int) -> HostBytes:
        """Returns host memory that the device copies to and from at full speed."""
        return np.empty(nbytes, np.uint8)

    def is_pinned(self, address: int) -> bool:
        """Returns whether a copy at this host address can stay queued after the call that made it returns."""
        return False

    def is_mapped(self, low: int, high: int) -> bool:
        """Returns False if the driver knows that these bytes are not the device's. The audit asks this."""
        return True

    def upload_blocking(self, data: np.ndarray[Any, Any]) -> Allocation:
        """Copies a contiguous array to new memory that any queue may read at once, for a graph's use."""
        allocation = self.allocate(queue := self.default_queue, data.nbytes)
        assert isinstance(allocation, Allocation)
        queue.copy("upload", allocation.block.address, address_of(data), data.nbytes)
        queue.wait()
        return allocation

    def build_graph(self, queue: Any, commands: Sequence[Any]) -> ExecutableGraph:
        """Builds a graph to replay on `queue`. A device implements this if it has the feature `graphs`."""
        raise NotImplementedError(f"{self.name} has no graphs")

    def library_queues(self) -> Sequence[Queue]:
        """Returns the queues of the current streams of the array libraries that are in use."""
        return ()

    def dlpack_queue(self, stream: int | None) -> Queue | None:
        """Returns the queue of a DLPack consumer's stream, if the back end can track that stream."""
        return None

    def prepare_dlpack_export(self, allocation: Allocation, stream: int | None) -> None:
        """Orders a DLPack consumer's stream after the work on an allocation."""
        for queue in (allocation.block.writer, *allocation.block.readers):
            queue.synchronize()

    def prepare_cuda_array_export(self, allocation: Allocation) -> None:
        """Makes an allocation ready for any consumer of `__cuda_array_interface__`, which only CUDA has."""
        raise AttributeError(f"an array on {self.name} has no `__cuda_array_interface__`")


class Queue(ABC):
    """A back end's side of a stream. Its work runs in order, and may finish after the call that queued it."""

    device: Device
    handle: int = 0
    """The number by which other libraries know the stream."""

    @abstractmethod
    def copy(self, kind: CopyKind, destination: int, source: int, nbytes: int) -> None:
        """Queues a copy of contiguous bytes between two addresses."""

    @abstractmethod
    def clear(self, address: int, nbytes: int) -> None:
        """Queues the filling of device memory with zeros."""

    @abstractmethod
    def hold(self, holds: object, nbytes: int = 0) -> None:
        """Keeps an object alive until the work queued so far is done. `nbytes` is the memory that it owns."""

    @abstractmethod
    def wait_for(self, other: Any) -> None:
        """Makes later work wait for the work that is now on another queue of the same back end."""

    @abstractmethod
    def wait_for_event(self, event: Any) -> None:
        """Makes later work wait for a pending event of the same back end."""

    @abstractmethod
    def wait(self) -> None:
        """Blocks until the work queued so far is done, and releases what it held. It raises no fault."""

    @abstractmethod
    def raise_fault(self) -> None:
        """Raises the queue's first uncollected fault, once. It must not block if there is none."""

    def collect_faults(self) -> None:
        """Raises any fault that a wait for this queue should report."""
        self.raise_fault()

    def synchronize(self) -> None:
        """Waits for the queue's work, and raises its fault if it has one."""
        self.wait()
        self.collect_faults()

    def measure(self, span: Span) -> AbstractContextManager[None]:
        """Returns a context manager that gives `span` the device's time for the work queued inside it."""
        return NO_TIMER

    @property
    def dlpack_stream(self) -> int | None:
        """The `stream` to pass to a producer's `__dlpack__`, or None if DLPack defines none here."""
        return None

    def for_other_thread(self) -> Queue:
        """Returns a queue that any thread may use, and whose work follows this queue's."""
        return self

    def is_capturing(self) -> bool:
        """Returns whether another library is capturing the stream into a graph of its own."""
        return False

    def hold_for_capture(self, holds: object) -> None:
        """Keeps an object alive for as long as the graph that another library is capturing."""
        raise NotImplementedError(f"the streams of {self.device.name} cannot be captured")


class DeviceEvent(ABC):
    """A back end's side of an `ib.Event`."""

    pending_on: Queue | None = None
    """The queue that `record` marked. It is None while there is nothing to wait for."""

    @abstractmethod
    def record(self, queue: Any) -> None:
        """Marks the end of the work that is now on `queue`."""

    @abstractmethod
    def is_done(self) -> bool:
        """Returns whether the marked work is done, without blocking."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the marked work, and raises its queue's fault if there is one."""

    @abstractmethod
    def seconds_since(self, earlier: Any) -> float:
        """Returns the time between two timing events that are both done."""


class LoadedKernel(ABC):
    """A kernel's code for one signature, loaded on one device.

    In its methods, `domain` is the grid in blocks or the shape given to `forall`, and is never empty. `words`
    has one value for each word of the arguments, then the address of the print log if the kernel prints.
    """

    site_table: SiteTable

    @abstractmethod
    def launch(
        self,
        queue: Any,
        domain: Sequence[int],
        words: list[Any],
        origin: Origin,
        holds: object = (),
        timer: AbstractContextManager[None] = NO_TIMER,
        is_replay: bool = False,
    ) -> None:
        """Queues the kernel inside `with timer:`, and keeps it and `holds` alive until it has run.

        A device whose memory is the host's runs the kernel now and raises its fault. Any other device
        keeps the fault for `Queue.raise_fault`.
        """

    def record(self, domain: Sequence[int], words: list[Any], origin: Origin) -> Command:
        """Returns the launch as a command of a graph."""
        return _KernelCommand(self, domain, words, origin)


class Command(ABC):
    """A launch or a copy that can be queued any number of times, on any queue of its device."""

    @abstractmethod
    def enqueue(self, queue: Any) -> None:
        """Queues the work once. The caller keeps the command and its memory alive."""

    def enqueue_captured(self, queue: Any) -> None:
        """Queues the work on a stream that another library is capturing."""
        self.enqueue(queue)


class _KernelCommand(Command):
    def __init__(self, kernel: LoadedKernel, domain: Sequence[int], words: list[Any], origin: Origin) -> None:
        self.kernel, self.domain, self.words, self.origin = kernel, domain, words, origin

    def enqueue(self, queue: Queue) -> None:
        self.kernel.launch(queue, self.domain, self.words, self.origin, is_replay=True)


class CopyCommand(Command):
    """A copy of contiguous bytes, as a command of a graph."""

    def __init__(self, kind: CopyKind, destination: int, source: int, nbytes: int) -> None:
        self.kind, self.destination, self.source, self.nbytes = kind, destination, source, nbytes

    def enqueue(self, queue: Queue) -> None:
        queue.copy(self.kind, self.destination, self.source, self.nbytes)


class ExecutableGraph(ABC):
    """A chain of commands that the driver replays as one submission, on the queue that it was built for.

    It must keep no reference to that queue, because graphs are stored under weak references to their queues.
    """

    @abstractmethod
    def launch(self, queue: Any) -> None:
        """Queues one replay."""

    def can_update(self, position: int, command: Any) -> bool:
        """Whether `update` can put a command at a position. If not, the graph is built anew."""
        return True

    @abstractmethod
    def update(self, position: int, command: Any) -> None:
        """Replaces one kernel launch. Replays that are already queued keep the old launch."""

    def can_launch_directly(self, queue: Any) -> bool:
        """Returns whether a replay needs only `launch` and `Queue.hold`, as `queue` has no fault to raise."""
        return False
