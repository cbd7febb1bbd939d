"""A kernel loaded on a GPU."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from types import CodeType

from inbounds.checks.options import CompileOptions
from inbounds.codegen.fault_record import FaultRecord
from inbounds.codegen.gpu import coarsening
from inbounds.ir import nodes as ir
from inbounds.runtime.backends.cuda import host_floats, modules, native_launch
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.cache.summaries import Summary
from inbounds.runtime.device import faults
from inbounds.runtime.device.site_table import Legend
from inbounds.support.errors import Fault, LaunchError

reciprocals = functools.lru_cache(maxsize=1024)(coarsening.reciprocals)


class LoadedKernel:
    """Its words are the parameters, `forall`'s reciprocals, host floats, the fault state and a number."""

    def __init__(
        self,
        gpu: Gpu,
        ptx: bytes,
        summary: Summary,
        options: CompileOptions,
        legend: Legend,
        entry: str,
        shared_bytes: int,
        indices_per_block: int,
        floats: Sequence[Sequence[str]],
    ) -> None:
        self.gpu, self.legend, geometry = gpu, legend, legend.geometry
        self.shared_bytes, self.indices_per_block = shared_bytes, indices_per_block
        self.threads = geometry.block if isinstance(geometry, ir.Grid) else (ir.FORALL_BLOCK, 1, 1)
        if shared_bytes and shared_bytes > (limit := gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
            raise LaunchError(
                f"the kernel needs {shared_bytes} bytes of shared memory; {gpu.name} has {limit}"
            )
        with gpu.despite_capture():
            self.module = modules.load(gpu, ptx, options, self)
            self.function = gpu.call("cuModuleGetFunction", self.module, entry.encode())
            if shared_bytes:
                attribute = gpu.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                gpu.call("cuFuncSetAttribute", self.function, attribute, shared_bytes)
        axes, divisors = (geometry.rank, geometry.rank - 1) if isinstance(geometry, ir.Forall) else (3, 0)
        self.formats = [*summary.formats, *"Q" * divisors, *(format for format, _ in floats), "Q", "Q"]
        expressions = [expression for _, expression in floats]
        self.floats = host_floats.evaluator(expressions, summary.words, axes) if floats else None
        self.layout = struct.Struct("=" + "".join(self.formats))
        self.launch = self.launcher(despite_capture=True)

    def launcher(self, despite_capture: bool) -> Callable[..., int]:
        """A function of the stream, the grid and the words, which gives 0 if it launched."""
        plan = native_launch.plan_for(self.gpu, "cuLaunchKernelEx", self.function, despite_capture)
        return native_launch.launch(
            [*plan, *self.threads, self.shared_bytes], "".join(f[0] for f in self.formats)
        )

    def explain(
        self,
        stop: FaultRecord,
        number: int,
        domain: Sequence[int],
        caller: CodeType,
        instruction: int,
        replayed: bool,
    ) -> Fault:
        if isinstance(self.legend.geometry, ir.Forall):
            stop = stop._replace(block=stop.block * self.indices_per_block + stop.thread)
        origin = faults.origin(f"launch {number}", self.legend.name, caller, instruction, replayed)
        return faults.explain(self.legend, domain, self.gpu.name, origin, stop)
