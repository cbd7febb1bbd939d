"""The part of a queue that every GPU has: the launches in flight, and the first fault among them."""

from __future__ import annotations

import ctypes
import itertools
import math
import threading
import time
import weakref
from abc import abstractmethod
from typing import Any

from inbounds.codegen.fault_record import FaultRecord
from inbounds.runtime.device.interface import Queue
from inbounds.support.errors import Error, Fault

# A queue looks for finished work only when this many bytes have been held since it last did. Every piece of
# work counts for at least a 256th of that.
CHECKPOINT_BYTES = 64 << 20
MIN_ENTRY_BYTES = CHECKPOINT_BYTES // 256

# Some kernels compare only the low half of a launch's number, and take zero for no launch.
launch_numbers = filter(0xFFFFFFFF.__and__, itertools.count(1))

# An entry of `GpuQueue.in_flight` has a launch's number, its `GpuKernel`, its domain and its origin,
# followed by the objects that it keeps alive. For other work it has 0, followed by those objects.
InFlight = tuple[Any, ...]
# The launches of graphs, by number. Each has an `entry`, and faults under the same number in every replay.
recorded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class GpuQueue(Queue):
    """A queue whose kernels write a fault to host memory: the launch's number, then a `FaultRecord`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.in_flight: list[InFlight] = []
        self.bytes_to_checkpoint = CHECKPOINT_BYTES
        self.state: Any = None  # The back end's fault state, which the first launch makes.
        # The fault record. Its first word is not 0 if a launch must first make the state or raise a fault.
        self.record: Any = (1,)
        self.address = 0  # The device address of the fault state.
        self.fault: Error | None = None
        self.unreported_since = math.inf  # The time at which `fault` was noted, until the watchdog prints it.

    @property
    @abstractmethod
    def may_fault(self) -> bool:
        """True if there is a fault, or work that could fault."""

    @abstractmethod
    def wait_at_exit(self) -> None:
        """Waits for all the work of the queue's device."""

    @property
    def has_fault(self) -> bool:
        return bool(self.state and self.record[0])

    @property
    def fault_flag_address(self) -> int:
        """The address of a word of host memory that is 0 unless there is a fault to collect."""
        return ctypes.addressof(ctypes.c_int64.from_buffer(self.record))

    def note_fault(self) -> None:
        """Builds the exception for a new fault while its launch's entry exists. The lock must be held."""
        if self.state and not self.fault and (number := self.record[0]):
            step = recorded.get(number)
            entry = step.entry if step else next((e for e in self.in_flight if e[0] == number), None)
            record = FaultRecord.from_words(self.record[1:].tolist())
            # The entry is missing only if an interrupt came between the launch and noting it.
            unknown = f"a thread of launch {number} failed a check on {self.device.name}"
            self.fault = (
                entry[1].explain(record, number, *entry[2:5], replayed=bool(step))
                if entry
                else Fault(unknown)
            )
            self.unreported_since = time.monotonic()
