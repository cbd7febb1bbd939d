"""A kernel with its grid, and the general path from arguments to a call that is safe to run."""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from inbounds.checks.report import Report
from inbounds.ir import nodes as ir
from inbounds.runtime import execution, fallback, scope, shortcuts
from inbounds.runtime.arguments import Arguments, detached
from inbounds.runtime.execution import Call, CpuCall, GpuCall, Origin
from inbounds.runtime.ops import Op
from inbounds.runtime.partitions import blocks_for
from inbounds.runtime.specialisation import Analysed, Specialisation, Variant
from inbounds.support.settings import settings

if TYPE_CHECKING:
    from inbounds.runtime.kernel import Kernel


def origin_of(frame: FrameType) -> Origin:
    return frame.f_code, frame.f_lasti


class Launch:
    """A kernel with its grid. Call it with the arguments to run it."""

    __slots__ = ("_count", "_domain", "_geometry", "_kernel", "_shortcuts", "_table")

    def __init__(
        self, kernel: Kernel, geometry: ir.Geometry, table: shortcuts.Table, domain: tuple[int, ...]
    ) -> None:
        self._kernel, self._geometry, self._domain, self._table = kernel, geometry, domain, table
        self._count, self._shortcuts = kernel._count, () if 0 in domain else table.functions

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        if keywords or len(args) != self._count:
            args = self._kernel._bind(args, keywords)
        for shortcut in self._shortcuts:
            if shortcut(args, self._domain):
                return
        self._submit(args, origin_of(sys._getframe(1)))

    def op(self, /, *args: Any, **keywords: Any) -> Op[None]:
        """This launch as a lazy operation. The arguments are examined each time that it runs."""
        values, origin = self._kernel._bind(args, keywords), origin_of(sys._getframe(1))
        return Op(lambda: self._submit(values, origin))

    def ptx(self, /, *args: Any, capability: int = 90, **keywords: Any) -> str:
        """The PTX for these arguments, which may be host arrays. It needs no GPU."""
        arguments = self._kernel._arguments(args, keywords)
        return self._kernel._steadily(lambda: self._choose(arguments)[0].ptx(capability))

    def explain(self, /, *args: Any, **keywords: Any) -> Report:
        """What becomes of each check with these arguments, and why. Nothing runs."""
        arguments = self._kernel._arguments(args, keywords)

        def report() -> Report:
            analysed = self._kernel._analyse(arguments, self._geometry)
            return analysed.plan.report(analysed.failed_tests(arguments.words, self._domain))

        return self._kernel._steadily(report)

    def _submit(self, values: tuple[Any, ...], origin: Origin) -> None:
        if scope.recording():  # an update of one argument reads the others again
            values = detached(values)
        since, arguments = shortcuts.changes(), self._kernel._snapshot(values)
        if settings.host_fallback and (gpu := fallback.target(arguments)):
            copies = fallback.Copies(arguments, gpu)
            call, _ = self._prepare(self._kernel._snapshot(values, copies.values), values, origin)
            outputs = copies.outputs(call.code.analysed.written)
            execution.submit(call)
            return copies.bring_back(outputs)
        call, failed = self._prepare(arguments, values, origin)
        if not call.is_empty:
            self._table.learn(call, failed, since)
        execution.submit(call)

    def _prepare(
        self, arguments: Arguments, values: tuple[Any, ...], origin: Origin
    ) -> tuple[Call, frozenset[int]]:
        def prepare() -> tuple[Call, frozenset[int]]:
            code, failed = self._choose(arguments)
            return (GpuCall if code.gpu else CpuCall)(self, code, arguments, values, origin), failed

        return self._kernel._steadily(prepare)

    def _choose(self, arguments: Arguments) -> tuple[Specialisation, frozenset[int]]:
        """The code for some arguments, and the launch tests that they fail."""
        device = arguments.device()
        analysed = self._kernel._analyse(arguments, self._geometry)
        if any(memory.is_partitioned for memory in arguments.memories):
            arguments.verify_partitions()
        aliased = _is_aliased(arguments, analysed)
        failed = analysed.failed_tests(arguments.words, self._domain)
        if 0 in self._domain:  # It runs nothing, so it should not use up one of the kernel's variants.
            failed = frozenset()
        variant = Variant(device, aliased, settings.reverse_threads and not device, failed)
        return analysed.specialisation(variant), failed


class TiledLaunch:
    """A kernel with its block size. Its grid is that of its partitioned arguments."""

    def __init__(self, kernel: Kernel, threads: Any) -> None:
        self._kernel, self._threads = kernel, threads

    def _for(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Launch:
        return self._kernel[blocks_for(self._kernel._name, (*args, *keywords.values())), self._threads]

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        launch, args = self._for(args, keywords), self._kernel._bind(args, keywords)
        for shortcut in launch._shortcuts:  # Here, because a shortcut looks two frames up for its caller.
            if shortcut(args, launch._domain):
                return
        launch._submit(args, origin_of(sys._getframe(1)))

    def op(self, /, *args: Any, **keywords: Any) -> Op[None]:
        values, origin = self._kernel._bind(args, keywords), origin_of(sys._getframe(1))
        return Op(lambda: self._for(values, {})._submit(values, origin))

    def ptx(self, /, *args: Any, capability: int = 90, **keywords: Any) -> str:
        return self._for(args, keywords).ptx(*args, capability=capability, **keywords)

    def explain(self, /, *args: Any, **keywords: Any) -> Report:
        return self._for(args, keywords).explain(*args, **keywords)


def _is_aliased(arguments: Arguments, analysed: Analysed) -> bool:
    """Verifies the written arguments, and says whether one overlaps an array that is only read."""
    aliased = False
    written = [memory for memory in arguments.memories if memory.position in analysed.written]
    for output in written:
        arguments.verify_writable(output)
    for memory in arguments.memories:
        relied_on = memory.position in analysed.relied_on
        if memory.position in analysed.written or not (relied_on or memory.is_array):
            continue
        for output in written:
            if memory.overlaps(output):
                aliased = True
                if relied_on:
                    problem = f"it decides which collectives are reached, but `{output.name}` overlaps it"
                    raise arguments.refuse(memory.name, f"{problem} and is written; pass a copy")
    return aliased
