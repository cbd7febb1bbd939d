"""A kernel analysed for one signature, and its code for each variant, from the cache or newly compiled."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from inbounds.checks import host_expressions
from inbounds.checks.options import CompileOptions
from inbounds.frontend.specs import ExtentsWanted, Spec
from inbounds.ir import nodes as ir
from inbounds.language.function import Function
from inbounds.runtime.backends.cuda.target import PtxTarget
from inbounds.runtime.cache import store, summaries
from inbounds.runtime.cache.dependencies import Dependencies
from inbounds.runtime.cache.locations import LocationTable
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device.interface import Device, LoadedKernel
from inbounds.runtime.device.site_table import SiteTable, serialise_sites
from inbounds.runtime.device.target import Binary, Target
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

# These are called with each new specialisation, so that tests can compile kernels for a GPU without one.
observers: list[Callable[[Specialisation], None]] = []

# Beyond this many outcomes of the launch tests, a new one gets the variant that relies on none of them.
_MAX_OUTCOMES = 8


class Variant(NamedTuple):
    """The facts about a launch that choose among the codes of one signature."""

    device: Device
    aliased: bool  # A written argument overlaps one that is only read.
    reverse: bool  # The threads of a block run in reverse order, for INBOUNDS_REVERSE_THREADS.
    failed: frozenset[int]  # The positions of the launch tests that are false.


class StaleCacheError(Exception):
    """Something that a cached kernel read was changed in place before the kernel's IR was needed."""


class AnalysedKernel:
    """What a launch must verify about its arguments. If the cache has that, the IR is made only on demand."""

    @in_standard
    def __init__(
        self,
        function: Function,
        specs: Mapping[str, Spec],
        geometry: ir.Geometry,
        options: CompileOptions,
        skip_cache: bool = False,
    ) -> None:
        self.function, self.specs, self.geometry, self.options = function, specs, geometry, options
        self.name, self.signature = (
            function.python.__code__.co_name,
            (tuple(specs.items()), geometry, options),
        )
        self._passes: Passes | None = None
        with timed("compile", f"analyse {self.name}"):
            with timed("compile", "look up"):
                found = None if skip_cache else summaries.find(function, self.signature)
            self.dependencies, self.summary = found or self._run_passes(None)
            if not found:
                summaries.save(self.dependencies, self.summary)
        self.written, self.relied_on = set(self.summary.written), set(self.summary.relied_on)
        self.copies = self.summary.copies
        axes = geometry.rank if isinstance(geometry, ir.Forall) else 3
        self.run_tests = host_expressions.evaluator(
            [t.expression for t in self.summary.tests], self.summary.words, axes
        )
        self.outcomes: set[frozenset[int]] = set()
        self.specialisations: dict[Variant, Specialisation] = {}

    def _run_passes(self, cached: Dependencies | None) -> tuple[Dependencies, KernelSummary]:
        # The compiler is a large part of the package, and a process that finds its kernels never loads it.
        with gc_paused():
            from inbounds.runtime.compile.passes import Passes

        dependencies = Dependencies(self.function, self.signature, cached)
        try:
            passes = Passes(self.function, self.specs, self.geometry, self.options, dependencies)
        except ExtentsWanted as wanted:
            if cached:
                raise StaleCacheError(self) from None
            summaries.save(dependencies, {"extents": sorted(wanted.axes)})
            raise
        # Code from this plan would run under the cached launch tests, so they must be the plan's own.
        if cached and (dependencies.key, passes.summary) != (cached.key, self.summary):
            raise StaleCacheError(self)
        self._passes = passes
        return dependencies, passes.summary

    @in_standard
    def rebind(self, specs: Mapping[str, Spec]) -> bool:
        """Repeats the reads, and adopts the new objects if they would compile as the old ones did."""
        if not self.dependencies.is_complete:
            return False
        signature = tuple(specs.items()), self.geometry, self.options
        dependencies = Dependencies(self.function, signature)
        dependencies.repeat(self.dependencies.reads)
        # The code's messages name the lines of its own functions.
        if not dependencies.is_complete or (dependencies.key, dependencies.functions) != (
            self.dependencies.key,
            self.dependencies.functions,
        ):
            return False
        self.specs, self.signature, self.dependencies = specs, signature, dependencies
        return True

    @property
    def has_ir(self) -> bool:
        return self._passes is not None

    @property
    def passes(self) -> Passes:
        if self._passes is None:
            with analysing:
                if self._passes is None:
                    self._run_passes(self.dependencies)
        assert self._passes
        return self._passes

    @property
    def plan(self) -> CheckPlan:
        return self.passes.plan

    @property
    def program(self) -> ir.Program:
        return self.plan.program

    def failed_tests(self, words: Sequence[Any], domain: Sequence[int]) -> frozenset[int]:
        """Returns the positions of the false launch tests. Raises an error if one of them must hold.

        An empty launch makes no access, so it must pass only the tests of `ib.require`.
        """
        failed = [n for n, passed in enumerate(self.run_tests(*words, *domain)) if not passed]
        for position in failed:
            test = self.summary.tests[position]
            if test.refusal and (test.is_required or 0 not in domain):
                values = {"w": words, "d": domain}
                shown = [f"{text} = {values[name[0]][int(name[1:])]}" for name, text in test.variables]
                reason = f"{test.refusal}{', but ' * bool(shown)}{', '.join(shown)}"
                where = LocationTable(self.dependencies.functions, self.summary.locations)[test.location]
                if test.is_race:
                    raise CompileError(test.refusal, where, after=f"This launch has {', '.join(shown)}.")
                raise LaunchError(f"`{self.name}` cannot run: {reason}\n{where.render()}")
        return frozenset(failed)

    def specialisation(self, variant: Variant) -> Specialisation:
        if variant.failed and variant.failed not in self.outcomes:
            if len(self.outcomes) >= _MAX_OUTCOMES:
                variant = variant._replace(failed=frozenset(range(len(self.summary.tests))))
            self.outcomes.add(variant.failed)
        if (code := self.specialisations.get(variant)) is None:
            made = Specialisation(self, variant)
            code = self.specialisations.setdefault(variant, made)
            for observer in observers if code is made else ():
                observer(code)
        return code


class Specialisation:
    """The code for one variant of a kernel."""

    def __init__(self, analysed: AnalysedKernel, variant: Variant) -> None:
        self.analysed, self.options, self.geometry = analysed, analysed.options, analysed.geometry
        self.variant, self.device = variant, variant.device

    @property
    def original(self) -> ir.Program:
        """The program with every check in place, which the interpreter runs."""
        return self.analysed.program

    @property
    def plan(self) -> CheckPlan:
        return self.analysed.plan

    def ptx(self, capability: int = 90) -> str:
        return self.compile(PtxTarget(capability)).code.decode()

    def compile(self, target: Target) -> store.CacheEntry:
        """Compiles for any target, without the cache. The metadata is the site table, then the details."""
        return self.analysed.passes.compile(
            target, self.variant.failed, self.variant.aliased, self.variant.reverse
        )

    def fetch(self, target: Target) -> store.CacheEntry:
        """Returns the result of `compile` from the cache, where it is first saved if it is missing."""
        dependencies, (_, aliased, reverse, failed) = self.analysed.dependencies, self.variant
        if settings.dump or not dependencies.is_complete:
            return self.compile(target)
        parts = [self.analysed.summary, aliased, reverse, sorted(failed)]
        if self.options.lineinfo:  # The code itself then names files and lines.
            codes = [function.python.__code__ for function in dependencies.functions]
            parts.append([(os.path.abspath(code.co_filename), code.co_firstlineno) for code in codes])
        key = store.key(target.kind, dependencies.key, target.cache_key(), repr(parts))
        return store.fetch(key, lambda: self.compile(target))

    @lazy
    def original_site_table(self) -> SiteTable:
        functions = self.analysed.dependencies.functions
        return SiteTable(serialise_sites(self.original, functions), functions, self.geometry)

    @lazy
    def loaded(self) -> LoadedKernel:
        """The code on the variant's device, which is compiled or fetched at the first use."""
        with _compiling:
            if "loaded" not in vars(self):  # Another thread may have loaded it meanwhile.
                with timed("compile", f"compile {self.analysed.name} for {self.device.name}"):
                    vars(self)["loaded"] = self._load()
            loaded: LoadedKernel = vars(self)["loaded"]
            return loaded

    def _load(self) -> LoadedKernel:
        (sites, *details), code = self.fetch(self.device.target)
        site_table = SiteTable(sites, self.analysed.dependencies.functions, self.geometry)
        return self.device.load(Binary(code, details), self.analysed.summary, self.options, site_table)
