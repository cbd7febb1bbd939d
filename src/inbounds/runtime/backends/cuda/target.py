"""Compiling a kernel to PTX. This needs no GPU and no driver, so `launch.ptx` works on any machine."""

from __future__ import annotations

from inbounds.checks.options import TargetTraits
from inbounds.codegen.cuda.ptx import compile_ptx, libdevice_identity
from inbounds.runtime.device.target import Binary, CompileRequest, Target
from inbounds.support.tracing import timed

_FIRST_DRIVER_WITH_PTX_81 = 12010


class PtxTarget(Target):
    """PTX for one compute capability, such as 90."""

    kind = "ptx"

    def __init__(self, capability: int, driver_version: int = _FIRST_DRIVER_WITH_PTX_81) -> None:
        self.capability, self.has_ptx_81 = capability, driver_version >= _FIRST_DRIVER_WITH_PTX_81

    def cache_key(self) -> str:
        return f"{self.capability} {self.has_ptx_81} {libdevice_identity()}"

    def traits(self) -> TargetTraits:
        from inbounds.codegen.cuda import kernel

        return kernel.TRAITS

    def compile(self, request: CompileRequest) -> Binary:
        """Compiles a program. The details are the last four parameters of `CudaKernel`, and the producer."""
        from inbounds.codegen.cuda import kernel

        with timed("compile", "lowering"):
            source = kernel.lower(
                request.program, request.unshared, self.capability, request.options, self.has_ptx_81
            )
        with timed("compile", "LLVM"):
            ptx = compile_ptx(source.llvm, self.capability, request.options.opt_level)
        request.dump(ll=source.llvm, ptx=ptx)
        return Binary(ptx.encode(), source[1:])
