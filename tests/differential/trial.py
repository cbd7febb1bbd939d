"""What one random program goes through. `run.py` describes it."""

import contextlib
import linecache
import random
from collections import Counter

import float_modes
import numpy as np

import inbounds as ib
from differential import internals, reach
from differential.families import FAMILIES
from differential.internals import Prepared, runs_iterations_side_by_side
from differential.outcomes import Fault, Outcome
from differential.search import Search

_SWITCHES = (
    {"hoist": False},
    *[{"launch_checks": False}] * 5,
    {"launch_checks": False, "hoist": False},
    {"optimize": False},
)
_DEFAULTS = {"checks": None, "hoist": True, "launch_checks": True, "optimize": True, "interpret": False}
_THOROUGH = 2  # launches of each verdict that get every policy and placement
_MOST_SIGNATURES = 2
_OPT_LEVELS_ON_A_GPU = (1, 1, 1, 5)


class Disagreement(AssertionError):
    """Its text is the program, followed by comments on the launch and on what went wrong."""


def run(seed, device="cpu", family="scalar", launches=4):
    """Tries for that many distinct launches, and gives counts. With no device, nothing runs natively."""
    trial = _Trial(seed, device, FAMILIES[family])
    try:
        with (
            ib.settings.override(**_DEFAULTS, cpu_threads=trial.family.cpu_threads),
            internals.one_program(),
            internals.watched_runtime(trial.random.choice([0, 0, 1, 1, 1, 3])) as trial.events,
        ):
            trial.run(min(launches, trial.family.most_launches or launches))
    except Exception as error:
        notes = [f"seed {seed} of the family {family}, {trial.stage}", f"{type(error).__name__}: {error}"]
        if trial.launch:
            notes.append(trial.launch.describe(trial.source.parameters))
        comments = "".join(f"# {line}\n" for line in "\n".join(notes).splitlines())
        raise Disagreement(f"{trial.source.text}\n\n{comments}") from error
    finally:
        linecache.cache.pop(trial.filename, None)
    return trial.counts


class _Trial:
    def __init__(self, seed, device, family):
        self.random, self.device, self.family = random.Random(seed), device, family
        self.source, self.filename = family.generate(self.random), f"<program {seed}>"
        self.counts, self.stage, self.launch = Counter(programs=1), "compiling", None
        self.on_gpu = device not in ("cpu", None)
        self.signatures, self.only_variant, self.vectorised = set(), {}, set()

    def run(self, wanted):
        text, names = self.source.text, {"__name__": "program"}
        linecache.cache[self.filename] = len(text), None, text.splitlines(keepends=True), self.filename
        exec(compile(text, self.filename, "exec"), names)
        self.kernels = {
            policy: ib.kernel(names["kernel"], checks=policy, opt_level=self.opt_level(policy))
            for policy in ("release", "debug", "in_place")
        }
        self.switches = self.random.choice(_SWITCHES)
        launches = self.family.launches(self.random, self.source, "cuda" if self.on_gpu else self.device)
        search = Search(self.random, launches, wanted)
        try:
            for self.launch in search:
                self.launch.flushes &= not self.on_gpu
                if (expected := self.oracle()) and search.keeps(self.launch, expected):
                    self.examine(expected, search.kept[bool(expected.faults)] <= _THOROUGH)
        except ib.CompileError as error:
            # Arithmetic on constants is exact, and now and then it outgrows 64 bits.
            if "does not fit in" not in str(error):
                raise
        self.counts["idle"] += not search.kept.total()

    def opt_level(self, policy):
        weights = _OPT_LEVELS_ON_A_GPU if self.on_gpu else self.family.opt_levels
        level = self.random.choices(range(4), weights)[0]
        return level if self.on_gpu or policy == "release" or self.random.random() < 0.2 else 0

    def prepared(self, policy, arguments=None):
        return Prepared(self.launch.of(self.kernels[policy]), arguments or self.launch.arguments)

    def float_mode(self):
        """That of the thread that makes the launch. Oracles always run in the standard one."""
        return float_modes.in_mode("flush") if self.launch.flushes else contextlib.nullcontext()

    # The oracles

    def oracle(self):
        """What the launch must do. Gives None if it is refused, too long, or not worth another analysis."""
        self.stage, self.reference = "the oracle", self.prepared("release")
        if len(self.signatures | {self.reference.signature}) > _MOST_SIGNATURES:
            return None
        self.signatures.add(self.reference.signature)
        try:
            self.reference.failed  # noqa: B018
        except ib.LaunchError as error:
            assert "it requires" in str(error), error
            return None
        if not self.launch.is_interpreted:
            return self.modelled()
        with contextlib.suppress(internals.Exhausted):
            return self.interpreted(self.reference.original, self.source.trips)

    def interpreted(self, program, trips):
        _, read = self.launch.stage("cpu")
        outcome = self.reference.outcome(program, trips)
        outcome.memory = read()
        return outcome

    def modelled(self):
        outcome, (_, read) = Outcome(), self.launch.stage("cpu")
        try:
            with np.errstate(all="ignore", divide="raise"), outcome.listening():
                self.family.model(self.source, self.launch, outcome)
        except (Fault, FloatingPointError):
            outcome.faults.append("the model's")
        outcome.memory = read()
        return outcome

    def verify_oracle(self, expected):
        """The interpreter shares the front end with native code, so whatever does not must agree with it."""
        self.stage = "the interpreter's stores"
        self.verify_guards(expected.memory)
        if self.family.model and self.launch.is_modelled:
            self.stage, model = "the model", self.modelled()
            if not (model.may_fault and expected.faults):
                self.verify(model, expected)
            expected.chain, expected.largest_empty = model.chain, model.largest_empty
            self.counts["modelled"] += 1
        if self.family.looks_for_races and not expected.faults and not self.counts["watched"]:
            self.stage, (arguments, _) = "the race detector", self.launch.stage("cpu")
            with ib.settings.override(detect_races=True), Outcome().listening():
                self.launch.of(self.kernels["release"])(*arguments)
            self.counts["watched"] += 1

    def verify_guards(self, memory):
        assert self.launch.guards(memory) == self.launch.guards(self.launch.initial), "guard bytes changed"

    def verify(self, actual, expected):
        faults = actual.faults
        if faults or actual.memory != expected.memory:
            self.verify_guards(actual.memory)
        assert bool(faults) == bool(expected.faults), f"it has the faults {faults}, not {expected.faults[:4]}"
        assert faults or actual.memory == expected.memory, "the memory differs"
        assert faults or actual.printed == expected.printed, (
            f"it prints {actual.printed}, not {expected.printed}"
        )

    # What is held to them

    def examine(self, expected, is_thorough):
        self.passed, self.seen = set(), set()
        if self.launch.is_interpreted:
            self.verify_oracle(expected)
        if is_thorough:
            self.counts.update(self.reference.fates)
            for settings, narrows in (({}, False), ({}, True), (self.switches, self.random.random() < 0.5)):
                with ib.settings.override(**settings), self.float_mode():
                    program = self.prepared("release").placed(narrows)
                self.interpret(
                    program, expected, f"release with {settings}, {'not ' * (not narrows)}narrowed"
                )
        elif self.random.random() < 0.3:
            self.interpret(self.reference.selected(not self.on_gpu), expected, "release for the other device")
        for policy in self.kernels if is_thorough else ["release"]:
            self.launch_natively(policy, expected)
        self.counts.update(
            reach.kinds(self.launch, expected, self.seen), distinct=1, faults=int(bool(expected.faults))
        )

    def interpret(self, program, expected, name):
        """Placement changes neither a thread's first failing check nor what the thread does before it."""
        if program in self.passed or not self.launch.is_interpreted:
            return
        self.stage = f"{name}, interpreted"
        actual = self.interpreted(program, 8 * self.source.trips)  # a loop may have become several
        problem = f"it has the faults {actual.faults[:4]}, not {expected.faults[:4]}"
        if expected.faults and self.source.cooperates:  # a block stops at its next collective
            assert actual.faults, problem
        elif actual.faults != expected.faults or actual.memory != expected.memory:
            assert expected.faults and runs_iterations_side_by_side(program), (
                "the memory differs" if actual.faults == expected.faults else problem
            )
            assert [fault[:2] for fault in actual.faults] == [fault[:2] for fault in expected.faults], problem
        self.passed.add(program)
        self.counts["interpreted"] += 1

    def launch_natively(self, policy, expected):
        """On a GPU, code runs only on arguments on which the interpreter has passed that very program."""
        with self.float_mode():
            is_known = policy == "release" and not self.launch.flushes
            program = (self.reference if is_known else self.prepared(policy)).selected(self.on_gpu)
        if policy != "release" and self.only_variant.setdefault(policy, program) is not program:
            return
        self.interpret(program, expected, policy)
        if not self.device:
            return
        self.stage, (arguments, read), actual = (
            f"{policy} on {self.device}",
            self.launch.stage(self.device),
            Outcome(),
        )
        if self.on_gpu:
            assert self.prepared(policy, arguments).selected(True) in self.passed, "it was not interpreted"
        self.events.clear()
        try:
            with self.float_mode(), actual.listening():
                self.launch.of(self.kernels[policy])(*arguments)
            ib.synchronize(self.device)
        except ib.Fault as fault:
            actual.faults.append(fault)
        actual.memory = read()
        self.verify(actual, expected)
        self.counts["native"] += 1
        # Only the launch that compiles some code shows whether it is vectorised.
        self.vectorised.update([(policy, program)] * ("vectorised" in self.events))
        events = {"vectorised": (policy, program) in self.vectorised, "helpers": "helpers" in self.events}
        events["fast path"] = "general path" not in self.events
        self.seen.update(event for event, happened in events.items() if happened)
