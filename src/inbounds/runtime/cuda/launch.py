"""A kernel loaded on a GPU."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.checks.options import Options
from inbounds.codegen.cuda.kernel import CudaSource
from inbounds.codegen.record import Stop
from inbounds.runtime.cuda.driver import Gpu
from inbounds.runtime.cuda.queue import Queue
from inbounds.support.errors import Error, LaunchError


class LoadedKernel:
    def __init__(self, gpu: Gpu, source: CudaSource, ptx: str, layout: str, options: Options) -> None:
        """`layout` is the `struct` format of the kernel's words, without the two for faults."""
        self.gpu, self.shared_bytes = gpu, source.dynamic_shared_bytes
        self.indices_per_block = source.indices_per_block
        if self.shared_bytes > (limit := gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
            raise LaunchError(
                f"the kernel needs {self.shared_bytes} bytes of shared memory; {gpu.name} has {limit}"
            )
        wishes = {"GENERATE_LINE_INFO": 1} if options.lineinfo else {}
        if options.debug:
            wishes["OPTIMIZATION_LEVEL"] = 0
        names = [getattr(gpu.api.CUjit_option, f"CU_JIT_{name}") for name in wishes]
        self.module = gpu.call(
            "cuModuleLoadDataEx", ptx.encode() + b"\0", len(names), names, [*wishes.values()]
        )
        self.function = gpu.call("cuModuleGetFunction", self.module, source.entry.encode())
        if self.shared_bytes:
            attribute = gpu.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            gpu.call("cuFuncSetAttribute", self.function, attribute, self.shared_bytes)
        self.layout = struct.Struct(layout + "QQ")
        self.words = ctypes.create_string_buffer(self.layout.size)
        first = ctypes.addressof(self.words)
        self.pointers = (ctypes.c_void_p * (self.layout.size // 8))(
            *range(first, first + self.layout.size, 8)
        )
        self.lock = threading.Lock()

    def launch(
        self,
        queue: Queue,
        blocks: Sequence[int],
        threads: Sequence[int],
        words: Sequence[Any],
        number: int,
        holds: object,
        explain: Callable[[Stop], Error],
    ) -> None:
        with queue.lock:
            state, parameters = queue.fault_state(), ctypes.addressof(self.pointers)
            with self.lock:
                self.layout.pack_into(self.words, 0, *words, state, number)
                self.gpu.call(
                    "cuLaunchKernel",
                    self.function,
                    *blocks,
                    *threads,
                    self.shared_bytes,
                    queue.handle,
                    parameters,
                    0,
                )
            queue.hold(holds, number, explain)
