"""All that the differential tests need from inside the compiler and the runtime."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np
import pytest

import inbounds as ib
from differential.outcomes import Outcome
from inbounds.checks import access, placement, prover, scheduling, uniformity
from inbounds.codegen import interpreter, llvm
from inbounds.codegen.cpu import native, scheduler
from inbounds.codegen.cuda import kernel as cuda
from inbounds.codegen.interpreter import InvalidProgramError, block, errors, launch, thread
from inbounds.ir import nodes as ir
from inbounds.ir.ops import COMPARISONS, Opcode
from inbounds.runtime.backends.cpu.kernel import CpuKernel
from inbounds.runtime.compile import passes, specialisation
from inbounds.runtime.device.faults import print_log
from inbounds.runtime.device.site_table import SiteTable, serialise_sites
from inbounds.runtime.launch import execution
from inbounds.runtime.launch.kernel import Launch, _is_aliased


class Exhausted(Exception):
    """A launch took more loop iterations than it was allowed."""


class Failure(NamedTuple):
    """A thread's first failing check."""

    block: int
    thread: int
    site: ir.Site
    values: tuple

    def __repr__(self):
        where = f"line {self.site.where.lineno}, `{self.site.where.text}`"
        return f"block {self.block}, thread {self.thread}, {where}, values {self.values}"


class Prepared:
    """A launch up to the point where code would run. Raises LaunchError if it is refused."""

    def __init__(self, launcher, arguments):
        self.launcher, self.domain = launcher, launcher._domain
        self.arguments = launcher._kernel._arguments(tuple(arguments), {})
        self.signature = self.arguments.specs, launcher._geometry  # Each one costs an analysis.

    @functools.cached_property
    def analysed(self):
        return self.launcher._kernel._analyse(self.arguments, self.launcher._geometry)

    @functools.cached_property
    def failed(self):
        return self.analysed.failed_tests(self.arguments.words, self.domain)

    @property
    def original(self):
        assert self.analysed.dependencies.is_complete, "this kernel could not be cached on disk"
        return self.analysed.program

    @property
    def fates(self):
        return tuple(fate.value for fate in self.analysed.plan.placements(self.failed).values())

    def placed(self, narrows):
        """The program for this outcome of the launch tests."""
        return _placed(self.analysed.plan, self.failed, narrows, _is_aliased(self.arguments, self.analysed))

    def selected(self, narrows):
        """The very object that a native launch compiles. The runtime may rely on fewer tests than passed."""
        variant = self.launcher._choose(self.arguments)[0].variant
        return _placed(self.analysed.plan, variant.failed, narrows, variant.aliased)

    def interpret(self, program, trips):
        """Runs every thread, even after a fault, as a GPU does. Gives the faults."""
        return self.outcome(program, trips).faults

    def outcome(self, program, trips):
        words, blocks = list(self.arguments.words), self.domain
        log = np.zeros(ir.LOG_WORDS, np.uint64) if program.prints else None
        words += [] if log is None else [log.ctypes.data]
        if isinstance(program.geometry, ir.Forall):
            words, blocks = [*words, *self.domain], (1, 1, 1)
        _Thread.trips_left, _Thread.outcome, _Thread.block = trips, Outcome(), 0
        _Thread.ranges = self.analysed.plan.findings.values if program is self.original else {}
        _Thread.floats = _deciding_floats(program) if program is self.original else []
        interpreter.run(program, words, blocks, execution._spans(program, self.arguments, log))
        if log is not None and not _Thread.outcome.faults:
            functions = self.analysed.dependencies.functions
            with _Thread.outcome.listening():
                print_log(SiteTable(serialise_sites(program, functions), functions, program.geometry), log)
        return _Thread.outcome


@functools.lru_cache(64)
def _placed(plan, failed, narrows, aliased):
    program = plan.placed(failed, cuda.TRAITS if narrows else scheduler.TRAITS, aliased)
    passes.verify(program)
    return program


@functools.lru_cache(4)
def _deciding_floats(program):
    """The use and the value of each float that is compared, or is cast to a part of an index."""
    found, in_indices = [], set()
    for node in reversed(list(ir.walk(program.body.body))):
        if isinstance(node, ir.RangeCheck):
            in_indices.add(node.args[0])
        elif isinstance(node, ir.Jump) and not in_indices.isdisjoint(node.target.results):
            in_indices.update(node.args)
        elif isinstance(node, ir.Op):
            floats = [
                arg
                for arg in node.args
                if getattr(arg.type, "is_float", False) and not isinstance(arg, ir.Const)
            ]
            if node.code in COMPARISONS:
                found += [("compared", arg) for arg in floats]
                found += [("argument", arg) for arg in floats if isinstance(arg, ir.Parameter)]
            elif node.code is not Opcode.LOAD and not in_indices.isdisjoint(node.results):
                found += [("cast to an index", arg) for arg in floats]
                in_indices.update(set(node.args) - set(floats))
    return found


def runs_iterations_side_by_side(program):
    """Then a thread that will fail in one iteration may first fail in a later one."""
    nodes = list(ir.walk(program.body.body))
    ends = {node.results[0] for node in nodes if isinstance(node, ir.Scope) and node.results}
    return any(isinstance(node, ir.For) and node.independent and node.args[0] in ends for node in nodes)


class _Thread(thread.InterpretedThread):
    trips_left, outcome, block, ranges, floats = 0, None, 0, None, None

    def run(self, body):
        try:
            yield from super().run(body)
        except errors.FailedCheck as failure:
            self.outcome.faults.append(Failure(self.block, self.number, failure.check.site, failure.values))
        self.outcome.floats += [
            (use, self.values[value]) for use, value in self.floats if value in self.values
        ]
        for value, known in self.ranges.items():
            if (number := self.values.get(value)) is not None:
                assert known.low <= number <= known.high and not number & ~known.bits, (
                    f"{number} not in {known}"
                )

    def _range_check(self, check, index, limit, *reported):
        self.outcome.checks.append((index, limit - (not check.inclusive)))
        super()._range_check(check, index, limit, *reported)

    def _iteration(self, loop, number):
        _Thread.trips_left -= 1
        if _Thread.trips_left < 0:
            raise Exhausted
        return super()._iteration(loop, number)


def _run_block(threads):
    count = len(_Thread.outcome.faults)
    try:
        block.run_block(threads)
    except InvalidProgramError as error:
        if len(_Thread.outcome.faults) == count or "some threads ended" not in str(error):
            raise
    _Thread.block += 1


def _remembered(function, key):
    results = {}

    def remembering(*args, **keywords):
        if (known := (key(*args), *keywords.items())) not in results:
            results[known] = function(*args, **keywords), args  # they live on, so no other gets their `id`
        return results[known][0]

    return remembering


def _placement(program, findings, fates, options, narrows):
    if program.ops({Opcode.STAGE}):  # Each target lowers these in place, so none can take another's program.
        return object()
    return program, bool(findings.checks), *fates.values(), options.optimise, narrows and options.optimise


@contextlib.contextmanager
def one_program():
    """Within it, the policies of one kernel share the work that is the same for them. The cache is off."""
    analyse = _remembered(
        lambda program, host, analyse=prover.analyse: (analyse(program, host), host), lambda p, _: p
    )

    def findings(program, host):
        found, first_host = analyse(program, host)
        host.texts.update(first_host.texts)
        return found

    shared = (
        (passes, "translate", lambda _, specs, *rest: (*specs.values(), *rest)),
        (passes, "verify", id),
        (access, "analyse", id),
        (uniformity, "verify", lambda program, _: program),
        (placement, "place", _placement),
        (scheduling, "schedule", lambda *args: args),
        (scheduler, "lower", lambda *args: args),
        (native, "compile_object", lambda *args: args),
        (launch, "_prepare", id),
    )
    with ib.settings.override(cache=False), pytest.MonkeyPatch.context() as patch:
        for module, name, key in shared:
            patch.setattr(module, name, _remembered(getattr(module, name), key))
        patch.setattr(launch, "_prepare", lambda program, prepare=launch._prepare: _own(*prepare(program)))
        patch.setattr(prover, "analyse", findings)
        patch.setattr(launch, "InterpretedThread", _Thread)
        patch.setattr(launch, "run_block", _run_block)
        yield


def _own(constants, rules):
    return dict(constants), rules


def _uses_helpers(kernel, total, *_):
    return min(ib.settings.cpu_threads, total // kernel.items_per_worker) > 1


def _is_vectorised(module, machine, level):
    return level == 3 and "vector.body" in str(module)


@contextlib.contextmanager
def watched_runtime(most_outcomes):
    """Gives a set that collects what native launches do.

    A kernel gets variants for only `most_outcomes` of its launch tests, since each costs a compile.
    """
    events = set()

    def note(owner, name, event, applies=lambda *args: True):
        def noting(*args, **keywords):
            result = original(*args, **keywords)
            events.update([event] * applies(*args))
            return result

        original = getattr(owner, name)
        patch.setattr(owner, name, noting)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(specialisation, "_MAX_OUTCOMES", most_outcomes)
        note(Launch, "_prepare", "general path")
        note(CpuKernel, "run", "helpers", _uses_helpers)
        note(llvm, "optimise", "vectorised", _is_vectorised)
        yield events
