"""A kernel compiled for one signature: its launch tests, and the code for each target, cached or fresh."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from inbounds.checks import host_expressions
from inbounds.checks.options import CompileOptions
from inbounds.codegen.cpu import native
from inbounds.codegen.cuda.ptx import libdevice_identity
from inbounds.frontend.specs import Spec
from inbounds.ir import nodes as ir
from inbounds.language.function import Function
from inbounds.runtime.backends.cpu import workers
from inbounds.runtime.backends.cuda import unloading
from inbounds.runtime.backends.cuda.kernel import LoadedKernel
from inbounds.runtime.cache import store, summaries
from inbounds.runtime.cache.dependencies import Reads
from inbounds.runtime.cache.locations import Places
from inbounds.runtime.cache.summaries import Summary
from inbounds.runtime.device import site_table
from inbounds.runtime.device.registry import Device, name_of
from inbounds.runtime.device.site_table import Legend
from inbounds.support.errors import CompileError, LaunchError
from inbounds.support.float_mode import in_standard
from inbounds.support.forking import lock_against_fork
from inbounds.support.gc_pause import gc_paused
from inbounds.support.lazy import lazy
from inbounds.support.settings import settings
from inbounds.support.tracing import timed

if TYPE_CHECKING:
    from inbounds.checks.plan import CheckPlan
    from inbounds.runtime.compile.passes import Passes

# Threads never repeat each other's work, but one can analyse a kernel while another is in LLVM, which needs
# no GIL. Whoever needs both locks takes `_compiling` first, as a fork does.
analysing, _compiling = lock_against_fork(), lock_against_fork()

# Called with each new specialisation, so that tests can compile every kernel for a GPU without one.
observers: list[Callable[[Specialisation], None]] = []

# Beyond this many outcomes of the launch tests, a new one gets the variant that relies on none of them.
_MOST_OUTCOMES = 8


class Variant(NamedTuple):
    """What chooses among the codes of one signature."""

    device: Device
    aliased: bool  # a written argument overlaps one that is only read
    reverse: bool
    failed: frozenset[int]  # the positions of the launch tests that are false


class Changed(Exception):
    """Something that a cached kernel read was changed in place before its IR was needed."""


class Analysed:
    """What a launch must verify about its arguments. If the cache has that, the IR is made only on demand."""

    @in_standard
    def __init__(
        self,
        function: Function,
        specs: Mapping[str, Spec],
        geometry: ir.Geometry,
        options: CompileOptions,
        afresh: bool = False,
    ) -> None:
        self.function, self.specs, self.geometry, self.options = function, specs, geometry, options
        self.name, self.signature = (
            function.python.__code__.co_name,
            (tuple(specs.items()), geometry, options),
        )
        self._passes: Passes | None = None
        with timed("compile", f"analyse {self.name}"):
            with timed("compile", "look up"):
                found = None if afresh else summaries.find(function, self.signature)
            self.reads, self.summary = found or self._run_passes(None)
            if not found:
                summaries.save(self.reads, self.summary)
        self.written, self.relied_on = set(self.summary.written), set(self.summary.relied_on)
        axes = geometry.rank if isinstance(geometry, ir.Forall) else 3
        self.run_tests = host_expressions.evaluator(
            [t.expression for t in self.summary.tests], self.summary.words, axes
        )
        self.outcomes: set[frozenset[int]] = set()
        self.specialisations: dict[Variant, Specialisation] = {}

    def _run_passes(self, cached: Reads | None) -> tuple[Reads, Summary]:
        # The compiler is a large part of the package, and a process that finds its kernels never loads it.
        with gc_paused():
            from inbounds.runtime.compile.passes import Passes

        reads = Reads(self.function, self.signature, cached)
        passes = Passes(self.function, self.specs, self.geometry, self.options, reads)
        # Code from this plan would run under the cached launch tests, so they must be the plan's own.
        if cached and (reads.key, passes.summary) != (cached.key, self.summary):
            raise Changed(self)
        self._passes = passes
        return reads, passes.summary

    @in_standard
    def rebind(self, specs: Mapping[str, Spec]) -> bool:
        """Reads the program again. If its new objects would compile as the old did, the code is theirs."""
        if not self.reads.is_complete:
            return False
        signature = tuple(specs.items()), self.geometry, self.options
        reads = Reads(self.function, signature)
        reads.play(self.reads.script)
        # The code's messages name the lines of its own functions.
        if not reads.is_complete or (reads.key, reads.functions) != (self.reads.key, self.reads.functions):
            return False
        self.specs, self.signature, self.reads = specs, signature, reads
        return True

    @property
    def has_ir(self) -> bool:
        return self._passes is not None

    @property
    def passes(self) -> Passes:
        if self._passes is None:
            with analysing:
                if self._passes is None:
                    self._run_passes(self.reads)
        assert self._passes
        return self._passes

    @property
    def plan(self) -> CheckPlan:
        return self.passes.plan

    @property
    def program(self) -> ir.Program:
        return self.plan.program

    def failed_tests(self, words: Sequence[Any], domain: Sequence[int]) -> frozenset[int]:
        """Raises LaunchError for one that the kernel insists on. An empty launch makes no access."""
        failed = [n for n, passed in enumerate(self.run_tests(*words, *domain)) if not passed]
        for position in failed:
            test = self.summary.tests[position]
            if test.refusal and (test.is_required or 0 not in domain):
                values = {"w": words, "d": domain}
                shown = [f"{text} = {values[name[0]][int(name[1:])]}" for name, text in test.variables]
                problem = f"{test.refusal}{', but ' * bool(shown)}{', '.join(shown)}"
                where = Places(self.reads.functions, self.summary.places)[test.place]
                if test.is_race:
                    raise CompileError(test.refusal, where, after=f"This launch has {', '.join(shown)}.")
                raise LaunchError(f"`{self.name}` cannot run: {problem}\n{where.render()}")
        return frozenset(failed)

    def specialisation(self, variant: Variant) -> Specialisation:
        if variant.failed and variant.failed not in self.outcomes:
            if len(self.outcomes) >= _MOST_OUTCOMES:
                variant = variant._replace(failed=frozenset(range(len(self.summary.tests))))
            self.outcomes.add(variant.failed)
        if (code := self.specialisations.get(variant)) is None:
            made = Specialisation(self, variant)
            code = self.specialisations.setdefault(variant, made)
            for observer in observers if code is made else ():
                observer(code)
        return code


class Specialisation:
    """The code for one variant. The interpreter runs `original`, which has every check."""

    def __init__(self, analysed: Analysed, variant: Variant) -> None:
        self.analysed, self.options, self.geometry = analysed, analysed.options, analysed.geometry
        self.variant, self.gpu, self.device = variant, variant.device, name_of(variant.device)

    @property
    def original(self) -> ir.Program:
        return self.analysed.program

    @property
    def plan(self) -> CheckPlan:
        return self.analysed.plan

    def ptx(self, capability: int = 90) -> str:
        return self._for_gpu(capability).code.decode()

    def _for_gpu(self, capability: int) -> store.Entry:
        return self.analysed.passes.for_gpu(self.variant.failed, self.variant.aliased, capability)

    def _for_cpu(self) -> store.Entry:
        return self.analysed.passes.for_cpu(self.variant.failed, self.variant.aliased, self.variant.reverse)

    def _cached(self, kind: str, target: str, make: Callable[[], store.Entry]) -> store.Entry:
        reads, (_, aliased, reverse, failed) = self.analysed.reads, self.variant
        if settings.dump or not reads.is_complete:
            return make()
        parts = [self.analysed.summary, aliased, reverse, sorted(failed)]
        if self.options.lineinfo:  # the code itself names files and lines
            codes = [function.python.__code__ for function in reads.functions]
            parts.append([(os.path.abspath(code.co_filename), code.co_firstlineno) for code in codes])
        return store.fetch(store.key(kind, reads.key, target, repr(parts)), make)

    def gpu_entry(self, capability: int) -> store.Entry:
        return self._cached("ptx", f"{capability} {libdevice_identity()}", lambda: self._for_gpu(capability))

    def _legend(self, facts: dict[str, Any]) -> Legend:
        return Legend(facts, self.analysed.reads.functions, self.geometry)

    @lazy
    def original_legend(self) -> Legend:
        return self._legend(site_table.facts_of(self.original, self.analysed.reads.functions))

    @lazy
    def loaded(self) -> Any:
        """A `LoadedKernel` on a GPU, and a `NativeKernel` on the CPU."""
        with _compiling:
            if "loaded" not in vars(self):  # unless another thread made it meanwhile
                with timed("compile", f"compile {self.analysed.name} for {self.device}"):
                    vars(self)["loaded"] = self._load()
            return vars(self)["loaded"]

    def _load(self) -> LoadedKernel | workers.NativeKernel:
        summary = self.analysed.summary
        if self.gpu:
            (facts, *details), ptx = self.gpu_entry(self.gpu.capability)
            unloading.unload_dropped(self.gpu)
            return LoadedKernel(self.gpu, ptx, summary, self.options, self._legend(facts), *details)
        (facts, *details), code = self._cached("cpu", native.target(), self._for_cpu)
        with timed("compile", "load"):
            return workers.NativeKernel(code, summary.formats, self._legend(facts), *details)
