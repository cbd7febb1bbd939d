"""A kernel compiled for one signature: the passes in order, and the code for each target."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from inbounds.checks import access, host, uniformity
from inbounds.checks.options import Options
from inbounds.checks.plan import Plan
from inbounds.codegen.cpu import native, scheduler
from inbounds.codegen.cuda import kernel as cuda
from inbounds.codegen.cuda.ptx import compile_ptx
from inbounds.frontend.translate import Spec, translate
from inbounds.ir import nodes as ir
from inbounds.ir.printer import render
from inbounds.ir.types import Pointer, f64, u64
from inbounds.ir.verifier import verify
from inbounds.language.function import Function
from inbounds.runtime import workers
from inbounds.runtime.cuda.launch import LoadedKernel
from inbounds.runtime.devices import Device, name_of
from inbounds.support.errors import LaunchError
from inbounds.support.lazy import lazy
from inbounds.support.settings import settings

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


class Analysed:
    """A kernel's IR, and what a launch must verify about its arguments."""

    def __init__(
        self, function: Function, specs: Mapping[str, Spec], geometry: ir.Geometry, options: Options
    ) -> None:
        self.program = program = translate(function, specs, geometry, options.fast_math)
        verify(program)
        found = access.analyse(program)
        relied_on = uniformity.verify(program, found)
        # As positions among the parameters.
        self.written = {n for n, parameter in enumerate(program.parameters) if parameter in found.written}
        self.relied_on = {n for n, parameter in enumerate(program.parameters) if parameter in relied_on}
        self.options, self.plan = options, Plan(program, options)
        axes = geometry.rank if isinstance(geometry, ir.Forall) else 3
        words = sum(parameter.role is not ir.Role.DOMAIN for parameter in program.parameters) - bool(
            program.prints
        )
        self.run_tests = host.evaluator([test.expression for test in self.plan.tests], words, axes)
        self.outcomes: set[frozenset[int]] = set()
        self.specialisations: dict[Variant, Specialisation] = {}

    def failed_tests(self, words: Sequence[Any], domain: Sequence[int]) -> frozenset[int]:
        """Raises LaunchError for one that the kernel insists on. An empty launch makes no access."""
        failed = frozenset(n for n, passed in enumerate(self.run_tests(*words, *domain)) if not passed)
        for test in (self.plan.tests[position] for position in sorted(failed)):
            if test.refusal and (test.is_required or 0 not in domain):
                values = {f"w{n}": word for n, word in enumerate(words)} | {
                    f"d{n}": d for n, d in enumerate(domain)
                }
                shown = [
                    f"{self.plan.host.names[name]} = {values[name]}"
                    for name in host.variables(test.expression)
                ]
                problem = f"{test.refusal}{', but ' * bool(shown)}{', '.join(shown)}"
                raise LaunchError(f"`{self.program.name}` cannot run: {problem}\n{test.where.render()}")
        return failed

    def specialisation(self, variant: Variant) -> Specialisation:
        if variant.failed and variant.failed not in self.outcomes:
            if len(self.outcomes) >= _MOST_OUTCOMES:
                variant = variant._replace(failed=frozenset(range(len(self.plan.tests))))
            self.outcomes.add(variant.failed)
        if (code := self.specialisations.get(variant)) is None:
            code = self.specialisations.setdefault(variant, Specialisation(self, variant))
            for observer in observers:
                observer(code)
        return code


class Specialisation:
    """The code for one variant. The interpreter runs `original`, which has every check."""

    def __init__(self, analysed: Analysed, variant: Variant) -> None:
        self.original, self.plan, self.options = analysed.program, analysed.plan, analysed.options
        self.variant, self.gpu, self.device = variant, variant.device, name_of(variant.device)
        assumes = not (variant.aliased or self.options.sanitize)
        self.unshared = frozenset(
            parameter
            for position, parameter in enumerate(self.original.parameters)
            if parameter.role is ir.Role.DATA and position not in analysed.written and assumes
        )
        self.layout = "=" + "".join(map(_format, self.original.parameters))

    def placed(self, for_gpu: bool) -> ir.Program:
        program = self.plan.placed(self.variant.failed, for_gpu, self.variant.aliased)
        verify(program)
        return program

    @lazy
    def program(self) -> ir.Program:
        return self.placed(self.gpu is not None)

    def ptx(self, capability: int = 90) -> str:
        return self._for_gpu(self.placed(True), capability)[1]

    def _for_gpu(self, program: ir.Program, capability: int) -> tuple[cuda.CudaSource, str]:
        source = cuda.lower(program, self.unshared, capability, self.options)
        ptx = compile_ptx(source.llvm, capability, self.options.opt_level)
        self._dump(program, ll=source.llvm, ptx=ptx)
        return source, ptx

    @lazy
    def on_gpu(self) -> LoadedKernel:
        assert self.gpu
        geometry = self.program.geometry
        reciprocals = "Q" * (geometry.rank - 1) if isinstance(geometry, ir.Forall) else ""
        source, ptx = self._for_gpu(self.program, self.gpu.capability)
        return LoadedKernel(self.gpu, source, ptx, self.layout + reciprocals, self.options)

    @lazy
    def on_cpu(self) -> workers.NativeKernel:
        geometry = self.program.geometry
        source = scheduler.lower(self.program, self.unshared, self.variant.reverse)
        self._dump(self.program, ll=source.llvm)
        has_loops = any(isinstance(node, ir.Loop | ir.For) for node in ir.walk(self.program.body.body))
        light = workers.light_items(geometry.threads if isinstance(geometry, ir.Grid) else 1, has_loops)
        code = native.compile_object(source.llvm, self.options.opt_level)
        return workers.NativeKernel(code, source.workspace_bytes, self.layout, light)

    def _dump(self, program: ir.Program, **texts: str) -> None:
        if settings.dump:
            folder, texts = (
                Path(settings.dump),
                {"ir": render(self.original), "placed.ir": render(program), **texts},
            )
            digest = hashlib.sha256("".join(texts.values()).encode()).hexdigest()[:8]
            folder.mkdir(parents=True, exist_ok=True)
            for suffix, text in texts.items():
                (folder / f"{program.name}-{digest}.{suffix}").write_text(text)


def _format(parameter: ir.Parameter) -> str:
    """Each parameter fills a 64-bit word. Halves travel as f32."""
    if isinstance(parameter.type, Pointer) or parameter.type is u64:
        return "Q"
    return "d" if parameter.type is f64 else "f4x" if parameter.type.is_float else "q"
