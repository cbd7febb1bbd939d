"""The compiler's passes in order, from a kernel's source to the entries that the cache keeps."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib
from collections.abc import Mapping
from pathlib import Path

from inbounds.checks import access, block_atomics, block_broadcasts, lost_updates
from inbounds.checks.options import CompileOptions
from inbounds.checks.plan import CheckPlan
from inbounds.checks.report import Report
from inbounds.codegen.cuda import tile_remarks
from inbounds.codegen.cuda.kernel import TRAITS
from inbounds.codegen.gpu.vectorisation import vectoriser
from inbounds.frontend.specs import Spec
from inbounds.frontend.translate import translate
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.printer import render
from inbounds.ir.simplify import remove_marks
from inbounds.ir.verifier import verify
from inbounds.language.function import Function
from inbounds.runtime.cache import store, summaries
from inbounds.runtime.cache.dependencies import Dependencies
from inbounds.runtime.device import registry
from inbounds.runtime.device.site_table import serialise_sites
from inbounds.runtime.device.target import CompileRequest, Target
from inbounds.support import float_mode
from inbounds.support.errors import CompileError
from inbounds.support.frame_stack import reserves_frames
from inbounds.support.gc_pause import gc_paused
from inbounds.support.settings import settings
from inbounds.support.tracing import timed

# The code generators load now, so that `confirm_source` covers them too.
for _backend in registry.BACKENDS.values():
    if _backend.code_generator:
        importlib.import_module(_backend.code_generator)
store.confirm_source()


class Passes:
    """The passes of one kernel and signature. The constructor runs those that all variants share."""

    @float_mode.in_standard
    @gc_paused()
    @reserves_frames
    def __init__(
        self,
        function: Function,
        specs: Mapping[str, Spec],
        geometry: ir.Geometry,
        options: CompileOptions,
        dependencies: Dependencies,
    ) -> None:
        self.options, self.dependencies = options, dependencies
        with timed("compile", "front end"), dependencies.watching():
            program = translate(function, specs, geometry, options.fast_math)
            verify(program)
        with timed("compile", "uniformity"):
            found = access.analyse(program)
            block_atomics.run_once(program, found)
            relied_on = block_broadcasts.make_convergent(program, found)
            remove_marks(program)
            races = lost_updates.find(program, found)
        with timed("compile", "prover"):
            self.plan = CheckPlan(program, options, races)
        self.summary = summaries.summarise(self.plan, found.written, relied_on, dependencies)

    @float_mode.in_standard
    @gc_paused()
    @reserves_frames
    def compile(
        self, target: Target, failed: frozenset[int], aliased: bool, reverse: bool
    ) -> store.CacheEntry:
        """Compiles one variant. `failed` has the positions of the launch tests that are false."""
        if stops := self.plan.program.ops({Opcode.BREAKPOINT}):
            raise CompileError(
                "`breakpoint()` stops only in the interpreter; set INBOUNDS_INTERPRET=1 and pass host arrays",
                stops[0].where,
            )
        with timed("compile", "placement"):
            program = self.plan.placed(failed, target.traits(), aliased)
            verify(program)
        dump = functools.partial(self._dump, program)
        binary = target.compile(CompileRequest(program, self._unshared(aliased), self.options, reverse, dump))
        sites = serialise_sites(program, self.dependencies.functions)
        return store.CacheEntry([sites, *binary.details], binary.code)

    def report(self, failed: frozenset[int], aliased: bool) -> Report:
        """The fates of the checks, and the remarks. Those on a `forall` and on tiles are about GPUs."""
        report, is_forall = self.plan.report(failed), isinstance(self.plan.program.geometry, ir.Forall)
        if not (is_forall or self.plan.has_staged_tiles):
            return report
        program, unshared = self.plan.placed(failed, TRAITS, aliased), self._unshared(aliased)
        found = (
            [vectoriser.remark(program, unshared, self.options)]
            if is_forall
            else tile_remarks.remarks(program, unshared, self.options)
        )
        return dataclasses.replace(report, remarks=(*report.remarks, *found))

    def _unshared(self, aliased: bool) -> frozenset[ir.Parameter]:
        """Returns the array parameters that are only read, unless a written array may overlap them."""
        assumes = not (aliased or self.options.sanitize)
        return frozenset(
            parameter
            for position, parameter in enumerate(self.plan.program.parameters)
            if parameter.role is ir.Role.DATA and position not in self.summary.written and assumes
        )

    def _dump(self, program: ir.Program, **texts: str | bytes) -> None:
        if settings.dump:
            folder = Path(settings.dump)
            texts = {"ir": render(self.plan.program), "placed.ir": render(program), **texts}
            files = {key: text.encode() if isinstance(text, str) else text for key, text in texts.items()}
            digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:8]
            folder.mkdir(parents=True, exist_ok=True)
            for suffix, data in files.items():
                (folder / f"{program.name}-{digest}.{suffix}").write_bytes(data)
