"""Compiling a kernel to an object file for this machine's processor."""

from __future__ import annotations

from inbounds.checks.options import TargetTraits
from inbounds.codegen.cpu import native
from inbounds.ir import nodes as ir
from inbounds.runtime.device.target import Binary, CompileRequest, Target
from inbounds.support.tracing import timed

# Work without loops that has fewer threads than this is not worth waking another core for.
_MIN_THREADS_PER_WORKER = 1 << 15


class CpuTarget(Target):
    kind = "cpu"

    def cache_key(self) -> str:
        return native.target()

    def traits(self) -> TargetTraits:
        from inbounds.codegen.cpu import scheduler

        return scheduler.TRAITS

    def compile(self, request: CompileRequest) -> Binary:
        """Compiles a program. The binary's details are the last two parameters of `CpuKernel`."""
        from inbounds.codegen.cpu import scheduler

        program = request.program
        with timed("compile", "lowering"):
            source = scheduler.lower(program, request.unshared, request.reverse_threads)
        request.dump(ll=source.llvm)
        with timed("compile", "LLVM"):
            code = native.compile_object(source.llvm, request.options.opt_level)
        return Binary(code, (source.workspace_bytes, _items_per_worker(program)))


def _items_per_worker(program: ir.Program) -> int:
    """Returns the number of blocks, or indices of `forall`, that make it worth using another core."""
    if any(isinstance(node, ir.Loop | ir.For) for node in ir.walk(program.body.body)):
        return 1
    threads = program.geometry.threads if isinstance(program.geometry, ir.Grid) else 1
    return max(1, _MIN_THREADS_PER_WORKER // threads)
