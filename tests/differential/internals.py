"""All that the differential tests need from inside the compiler."""

import contextlib
import functools
from typing import NamedTuple

import pytest

import inbounds as ib
from inbounds.checks import access, placement, prover, scheduling, uniformity
from inbounds.codegen import interpreter
from inbounds.codegen.cpu import native, scheduler
from inbounds.codegen.interpreter import InvalidProgramError, block, errors, launch, thread
from inbounds.ir import nodes as ir
from inbounds.ir.verifier import verify
from inbounds.runtime import execution, passes
from inbounds.runtime.launch import _is_aliased


class Exhausted(Exception):
    """A launch took more loop trips than it was allowed."""


class Outcome(NamedTuple):
    faults: list  # for each thread that failed a check: its block, its number, the site and the values
    memory: bytes


class Prepared:
    """A launch up to the point where code would run. Raises LaunchError if it is refused."""

    def __init__(self, launcher, arguments):
        kernel = launcher._kernel
        self.domain, self.arguments = launcher._domain, kernel._arguments(tuple(arguments), {})
        self.analysed = kernel._analyse(self.arguments, launcher._geometry)
        self.failed = self.analysed.failed_tests(self.arguments.words, self.domain)
        self.original, self.plan = self.analysed.program, self.analysed.plan

    @functools.cached_property
    def fates(self):
        return tuple(fate.value for fate in self.plan.fates(self.failed).values())

    def placed(self, narrows):
        """The very object that a native launch compiles."""
        aliased = _is_aliased(self.arguments, self.analysed)
        program = self.plan.placed(self.failed, narrows, aliased)
        verify(program)
        return program

    @property
    def key(self):
        """Equal for launches that run the same code."""
        return id(self.original), self.fates

    def interpret(self, program, trips):
        """Runs every thread, even after a fault, as a GPU does. Gives the faults."""
        words, blocks = list(self.arguments.words), self.domain
        if isinstance(program.geometry, ir.Forall):
            words, blocks = [*words, *self.domain], (1, 1, 1)
        _Thread.trips_left, _Thread.faults, _Thread.block = trips, [], 0
        _Thread.ranges = self.plan.findings.values if program is self.original else {}
        interpreter.run(program, words, blocks, execution._spans(program, self.arguments, None))
        return _Thread.faults


def runs_trips_side_by_side(program):
    """Then a thread that will fail in one trip may first fail in a later one."""
    nodes = list(ir.walk(program.body.body))
    ends = {node.results[0] for node in nodes if isinstance(node, ir.Scope) and node.results}
    return any(isinstance(node, ir.For) and node.independent and node.args[0] in ends for node in nodes)


class _Thread(thread.Thread):
    trips_left, faults, block, ranges = 0, None, 0, None

    def run(self, body):
        try:
            yield from super().run(body)
        except errors.FailedCheck as failure:
            _Thread.faults.append((_Thread.block, self.number, failure.check.site, failure.values))
        for value, known in _Thread.ranges.items():
            if (number := self.values.get(value)) is not None:
                assert known.low <= number <= known.high and not number & ~known.bits, (
                    f"{number} not in {known}"
                )

    def _trip(self, loop, number):
        _Thread.trips_left -= 1
        if _Thread.trips_left < 0:
            raise Exhausted
        return super()._trip(loop, number)


def _run_block(threads):
    count = len(_Thread.faults)
    try:
        block.run_block(threads)
    except InvalidProgramError as error:
        if len(_Thread.faults) == count or "some threads ended" not in str(error):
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
        patch.setattr(launch, "Thread", _Thread)
        patch.setattr(launch, "run_block", _run_block)
        yield


def _own(constants, rules):
    return dict(constants), rules
