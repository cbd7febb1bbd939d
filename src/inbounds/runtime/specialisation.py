"""A kernel compiled for one signature: the passes in order, and the code for each target."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from inbounds.checks import access, uniformity
from inbounds.codegen.cpu import native, scheduler
from inbounds.codegen.cuda import kernel as cuda
from inbounds.codegen.cuda.ptx import compile_ptx
from inbounds.frontend.translate import Spec, translate
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.types import Pointer, f64, u64
from inbounds.ir.verifier import verify
from inbounds.language.function import Function
from inbounds.runtime import workers
from inbounds.runtime.cuda.launch import LoadedKernel
from inbounds.runtime.devices import Device, name_of
from inbounds.support.errors import CompileError
from inbounds.support.lazy import lazy

# Called with each new specialisation, so that tests can compile every kernel for a GPU without one.
observers: list[Callable[[Specialisation], None]] = []


class Analysed:
    """A kernel's IR, and what a launch must verify about its arguments."""

    def __init__(
        self, function: Function, specs: Mapping[str, Spec], geometry: ir.Geometry, fast_math: bool
    ) -> None:
        self.program = program = translate(function, specs, geometry, fast_math)
        verify(program)
        if (
            isinstance(geometry, ir.Grid)
            and geometry.block[0] % ops.WARP_SIZE
            and (by_warp := program.ops(ops.WARP_COLLECTIVES))
        ):
            raise CompileError(
                f"a warp operation needs an axis-0 block size divisible by 32, not {geometry.block[0]}",
                by_warp[0].where,
            )
        found = access.analyse(program)
        relied_on = uniformity.verify(program, found)
        # As positions among the parameters.
        self.written = {n for n, parameter in enumerate(program.parameters) if parameter in found.written}
        self.relied_on = {n for n, parameter in enumerate(program.parameters) if parameter in relied_on}
        self.specialisations: dict[tuple[Device, bool, bool], Specialisation] = {}


class Specialisation:
    """The code for one device. If `aliased`, it assumes nothing about which arguments overlap."""

    def __init__(self, analysed: Analysed, device: Device, aliased: bool, reverse: bool) -> None:
        self.program, self.gpu, self.reverse = analysed.program, device, reverse
        self.device = name_of(device)
        self.unshared = frozenset(
            parameter
            for position, parameter in enumerate(self.program.parameters)
            if parameter.role is ir.Role.DATA and position not in analysed.written and not aliased
        )
        self.layout = "=" + "".join(map(_format, self.program.parameters))

    def ptx(self, capability: int = 90) -> str:
        return compile_ptx(cuda.lower(self.program, self.unshared, capability).llvm, capability)

    @lazy
    def on_gpu(self) -> LoadedKernel:
        assert self.gpu
        geometry = self.program.geometry
        source = cuda.lower(self.program, self.unshared, self.gpu.capability)
        reciprocals = "Q" * (geometry.rank - 1) if isinstance(geometry, ir.Forall) else ""
        return LoadedKernel(
            self.gpu, source, compile_ptx(source.llvm, self.gpu.capability), self.layout + reciprocals
        )

    @lazy
    def on_cpu(self) -> workers.NativeKernel:
        geometry = self.program.geometry
        source = scheduler.lower(self.program, self.unshared, self.reverse)
        has_loops = any(isinstance(node, ir.Loop | ir.For) for node in ir.walk(self.program.body.body))
        light = workers.light_items(geometry.threads if isinstance(geometry, ir.Grid) else 1, has_loops)
        return workers.NativeKernel(
            native.compile_object(source.llvm), source.workspace_bytes, self.layout, light
        )


def _format(parameter: ir.Parameter) -> str:
    """Each parameter fills a 64-bit word. Halves travel as f32."""
    if isinstance(parameter.type, Pointer) or parameter.type is u64:
        return "Q"
    return "d" if parameter.type is f64 else "f4x" if parameter.type.is_float else "q"
