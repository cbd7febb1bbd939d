"""A third back end, "toy", written against the interface alone. docs/adding-a-backend.md walks through it.

It runs the CPU's code, but behaves as an accelerator does: its memory is not the host's, and its work runs
only once someone waits for it, so that a missing wait gives wrong data. It has no optional capability.
"""

import collections
import ctypes
import time
import weakref

import numpy as np

import inbounds as ib
from inbounds.runtime.backends import HOST
from inbounds.runtime.device.allocation import Allocation, MemoryBlock
from inbounds.runtime.device.interface import ALIGNMENT, NO_TIMER, Device, DeviceEvent, LoadedKernel, Queue
from inbounds.runtime.device.registry import Backend

DLPACK_EXT_DEV = 12


class ToyQueue(Queue):
    def __init__(self, device):
        self.device, self.work, self.fault = device, collections.deque(), None
        self.submitted = self.finished = 0

    def submit(self, action):
        self.work.append(action)
        self.submitted += 1
        self.device.busy.add(self)

    def run_until(self, count):
        while self.finished < count:
            self.finished += 1
            try:
                self.work.popleft()()
            except ib.Fault as fault:
                self.fault = self.fault or fault

    def copy(self, kind, destination, source, nbytes):
        self.submit(lambda: ctypes.memmove(destination, source, nbytes))

    def clear(self, address, nbytes):
        self.submit(lambda: ctypes.memset(address, 0, nbytes))

    def hold(self, holds, nbytes=0):
        self.submit(lambda: holds)

    def wait_for(self, other):
        self.submit(lambda count=other.submitted: other.run_until(count))

    def wait_for_event(self, event):
        self.submit(lambda queue=event.pending_on, count=event.count: queue.run_until(count))

    def wait(self):
        self.run_until(self.submitted)

    def raise_fault(self):
        fault, self.fault = self.fault, None
        if fault:
            raise fault


class ToyEvent(DeviceEvent):
    def record(self, queue):
        queue.submit(lambda: setattr(self, "time", time.perf_counter()))
        self.pending_on, self.count = queue, queue.submitted

    def is_done(self):
        return self.pending_on.finished >= self.count

    def synchronize(self):
        self.pending_on.run_until(self.count)
        self.pending_on.raise_fault()

    def seconds_since(self, earlier):
        return self.time - earlier.time


class ToyAllocation(Allocation):
    def __init__(self, queue, nbytes):
        memory = np.full(nbytes + ALIGNMENT, 0xEE, np.uint8)
        self.device, self.nbytes = queue.device, nbytes
        self.block = MemoryBlock(memory, memory.ctypes.data + -memory.ctypes.data % ALIGNMENT, queue)

    def __del__(self):
        for queue in (self.block.writer, *self.block.readers):
            queue.hold(self.block.pool)


class ToyKernel(LoadedKernel):
    def __init__(self, cpu_kernel):
        self.cpu_kernel, self.site_table = cpu_kernel, cpu_kernel.site_table

    def launch(self, queue, domain, words, origin, holds=(), timer=NO_TIMER, is_replay=False):
        with timer:
            queue.submit(lambda: self.cpu_kernel.launch(queue, domain, words, origin, is_replay=is_replay))
        queue.hold(holds)


class ToyDevice(Device):
    backend, name, dlpack_device, target = "toy", "toy:0", (DLPACK_EXT_DEV, 0), HOST.target
    features = ib.DeviceFeatures(f64=True, shared_bytes=64 << 10)
    info = ib.DeviceInfo(
        name,
        "a toy",
        1 << 30,
        multiprocessors=1,
        threads_per_multiprocessor=1024,
        shared_memory_per_block=64 << 10,
        shared_memory_per_multiprocessor=64 << 10,
        features=features,
    )

    def __init__(self):
        self.default_queue, self.busy, self.allocations = ToyQueue(self), set(), weakref.WeakSet()

    def load(self, binary, summary, options, site_table):
        return ToyKernel(HOST.load(binary, summary, options, site_table))

    def allocate(self, queue, nbytes, zeroed=False):
        self.allocations.add(allocation := ToyAllocation(queue, nbytes))
        if zeroed:
            queue.clear(allocation.block.address, nbytes)
        return allocation

    def new_queue(self):
        return ToyQueue(self)

    def new_event(self, timing):
        return ToyEvent()

    def synchronize(self):
        for queue in list(self.busy):
            queue.synchronize()

    def memory_usage(self):
        used = sum(allocation.nbytes for allocation in self.allocations)
        return used, used

    def release_memory(self):
        self.synchronize()


class ToyBackend(Backend):
    name, code_generator, dlpack_types = "toy", "inbounds.codegen.cpu.scheduler", (DLPACK_EXT_DEV,)

    def __init__(self):
        self.only = ToyDevice()

    def device(self, ordinal):
        if ordinal:
            raise ib.DeviceUnavailableError(f"there is no toy:{ordinal}")
        return self.only

    def count(self):
        return 1

    def devices_in_use(self):
        return [self.only] if self.only.busy else []
