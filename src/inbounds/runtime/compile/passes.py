"""The compiler's passes in order, from a kernel's source to the entries that the cache keeps."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from inbounds.checks import access, block_atomics, lost_updates, uniformity
from inbounds.checks.options import CompileOptions, TargetTraits
from inbounds.checks.plan import CheckPlan
from inbounds.codegen.cpu import native, scheduler
from inbounds.codegen.cuda import kernel as cuda
from inbounds.codegen.cuda.ptx import compile_ptx
from inbounds.frontend.specs import Spec
from inbounds.frontend.translate import translate
from inbounds.ir import nodes as ir
from inbounds.ir.printer import render
from inbounds.ir.verifier import verify
from inbounds.language.function import Function
from inbounds.runtime.backends.cpu import workers
from inbounds.runtime.cache import store, summaries
from inbounds.runtime.cache.dependencies import Reads
from inbounds.runtime.device import site_table
from inbounds.support import float_mode
from inbounds.support.gc_pause import gc_paused
from inbounds.support.settings import settings
from inbounds.support.tracing import timed

store.confirm_source()


class Passes:
    """Making one runs those that all variants share. `failed` has the positions of the false launch tests."""

    @float_mode.in_standard
    @gc_paused()
    def __init__(
        self,
        function: Function,
        specs: Mapping[str, Spec],
        geometry: ir.Geometry,
        options: CompileOptions,
        reads: Reads,
    ) -> None:
        self.options, self.reads = options, reads
        with timed("compile", "front end"), reads.watching():
            program = translate(function, specs, geometry, options.fast_math)
            verify(program)
        with timed("compile", "uniformity"):
            found = access.analyse(program)
            block_atomics.run_once(program, found)
            relied_on = uniformity.verify(program, found)
            races = lost_updates.find(program, found)
        with timed("compile", "prover"):
            self.plan = CheckPlan(program, options, races)
        self.summary = summaries.summarise(self.plan, found.written, relied_on, reads)

    @float_mode.in_standard
    def for_gpu(self, failed: frozenset[int], aliased: bool, capability: int) -> store.Entry:
        program = self._placed(failed, cuda.TRAITS, aliased)
        with timed("compile", "lowering"):
            source = cuda.lower(program, self._unshared(aliased), capability, self.options)
        with timed("compile", "LLVM"):
            ptx = compile_ptx(source.llvm, capability, self.options.opt_level)
        self._dump(program, ll=source.llvm, ptx=ptx)
        return self._entry(program, source[1:], ptx.encode())

    @float_mode.in_standard
    def for_cpu(self, failed: frozenset[int], aliased: bool, reverse: bool) -> store.Entry:
        program = self._placed(failed, scheduler.TRAITS, aliased)
        with timed("compile", "lowering"):
            source = scheduler.lower(program, self._unshared(aliased), reverse)
        self._dump(program, ll=source.llvm)
        has_loops = any(isinstance(node, ir.Loop | ir.For) for node in ir.walk(program.body.body))
        threads = program.geometry.threads if isinstance(program.geometry, ir.Grid) else 1
        with timed("compile", "LLVM"):
            code = native.compile_object(source.llvm, self.options.opt_level)
        return self._entry(program, (source.workspace_bytes, workers.light_items(threads, has_loops)), code)

    def _placed(self, failed: frozenset[int], target: TargetTraits, aliased: bool) -> ir.Program:
        with timed("compile", "placement"):
            program = self.plan.placed(failed, target, aliased)
            verify(program)
        return program

    def _unshared(self, aliased: bool) -> frozenset[ir.Parameter]:
        assumes = not (aliased or self.options.sanitize)
        return frozenset(
            parameter
            for position, parameter in enumerate(self.plan.program.parameters)
            if parameter.role is ir.Role.DATA and position not in self.summary.written and assumes
        )

    def _entry(self, program: ir.Program, details: Sequence[Any], code: bytes) -> store.Entry:
        return store.Entry([site_table.facts_of(program, self.reads.functions), *details], code)

    def _dump(self, program: ir.Program, **texts: str) -> None:
        if settings.dump:
            folder = Path(settings.dump)
            texts = {"ir": render(self.plan.program), "placed.ir": render(program), **texts}
            digest = hashlib.sha256("".join(texts.values()).encode()).hexdigest()[:8]
            folder.mkdir(parents=True, exist_ok=True)
            for suffix, text in texts.items():
                (folder / f"{program.name}-{digest}.{suffix}").write_text(text)
