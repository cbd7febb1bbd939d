"""A kernel loaded on a GPU."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.checks.options import Options
from inbounds.codegen.record import Stop
from inbounds.ir import nodes as ir
from inbounds.runtime.cuda import modules
from inbounds.runtime.cuda.driver import Gpu
from inbounds.runtime.cuda.queue import Queue
from inbounds.runtime.legend import Legend
from inbounds.support.errors import Error, LaunchError


class LoadedKernel:
    def __init__(
        self,
        gpu: Gpu,
        ptx: bytes,
        formats: Sequence[str],
        options: Options,
        legend: Legend,
        entry: str,
        shared_bytes: int,
        indices_per_block: int,
    ) -> None:
        self.gpu, self.legend = gpu, legend
        self.shared_bytes, self.indices_per_block = shared_bytes, indices_per_block
        reciprocals = "Q" * (legend.geometry.rank - 1) if isinstance(legend.geometry, ir.Forall) else ""
        layout = "=" + "".join(formats) + reciprocals
        if self.shared_bytes > (limit := gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
            raise LaunchError(
                f"the kernel needs {self.shared_bytes} bytes of shared memory; {gpu.name} has {limit}"
            )
        self.module = modules.load(gpu, ptx, options)
        self.function = gpu.call("cuModuleGetFunction", self.module, entry.encode())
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
