"""The differential tests can fail: they catch each of these bugs, in the interpreter."""

import pytest

from differential import trial
from inbounds.checks import (
    cheapening,
    horizons,
    integers,
    knowledge,
    logic,
    loops,
    placement,
    prover,
    ranges,
    scheduling,
)
from inbounds.checks.host import Host
from inbounds.codegen.interpreter import InvalidProgramError
from inbounds.frontend.tiles import grids
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Code
from inbounds.ir.types import i64

BUGS = []
MOST_SEEDS = 2000


def bug(first_seed, tiles=False):
    """The search starts at the seed that last caught the bug, to be quick. Any other would do."""
    return lambda plant: BUGS.append(pytest.param(plant, first_seed, tiles, id=plant.__name__))


def wrap(patch, owner, name, replacement):
    """`replacement` gets the original, and then the arguments."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **keywords: replacement(original, *args, **keywords))


@bug(3)
def a_dropped_lower_bound(patch):
    def settle_range(original, self, index, last):
        return original(self, index._replace(range=index.range._replace(low=max(index.range.low, 0))), last)

    wrap(patch, prover._Prover, "settle_range", settle_range)


@bug(9)
def an_upper_bound_that_is_off_by_one(patch):
    wrap(patch, prover._Prover, "settle_range", lambda original, self, i, last: original(self, i, last + 1))


@bug(0)
def an_ignored_wrap(patch):
    patch.setattr(integers.Integers, "_wrapped", lambda self, result, form, exact: form)


@bug(14)
def a_fact_kept_across_a_merge(patch):
    def forward(original, self, node):
        original(self, node)
        if isinstance(node, ir.If):
            self.logic.assume(node.args[0], True)

    wrap(patch, prover._Prover, "forward", forward)


@bug(16)
def a_merge_that_forgets_a_path(patch):
    wrap(patch, prover._Prover, "merge", lambda original, *args: original(*args[:-1], args[-1][-1:]))


@bug(7)
def an_invariant_that_is_never_verified(patch):
    patch.setattr(loops.Invariants, "verify", lambda self, jump: None)


@bug(57)
def a_pace_that_is_never_verified(patch):
    def verify(original, self, jump):
        paced = {position: guess.paced for position, guess in self.guesses.items()}
        for guess in self.guesses.values():
            guess.paced = set()
        original(self, jump)
        for position, guess in self.guesses.items():
            guess.paced = paced[position]

    wrap(patch, loops.Invariants, "verify", verify)


@bug(42)
def a_step_taken_to_be_positive(patch):
    def enter_counted(original, loop, logic):
        step = logic.integers.of(loop.args[2])
        logic.knowledge.learn(step.form)
        original(loop, logic)

    wrap(patch, loops, "enter_counted", enter_counted)


@bug(0)
def a_premise_that_is_taken_for_granted(patch):
    wrap(patch, knowledge, "conditional", lambda original, form, premises: original(form, ()))


@bug(100)
def at_most_taken_for_less_than(patch):
    def order(original, self, small, large, gap, *args, **keywords):
        return original(self, small, large, gap or small.form.number is None, *args, **keywords)

    wrap(patch, logic.Logic, "order", order)


@bug(127)
def a_remainder_with_the_sign_of_its_dividend(patch):
    def modulo(a, b, type):
        return ranges.between(0, max(b.high - 1, -b.low - 1, 0)) if a.low >= 0 else ranges._modulo(a, b, type)

    patch.setitem(ranges.RULES, Code.MOD, modulo)


@bug(3)
def a_launch_test_that_is_off_by_one(patch):
    wrap(patch, horizons.AtLaunch, "test", lambda original, self, form: original(self, form + 1))


@bug(372)
def a_launch_test_that_does_not_wrap(patch):
    def operation(original, self, op):
        narrows = op.code is Code.CAST and op.args[0].type.is_integer and op.results[0].type.is_integer
        return self.of(op.args[0]) if narrows else original(self, op)

    wrap(patch, Host, "_operation", operation)


@bug(9)
def a_hoisted_test_that_is_off_by_one(patch):
    wrap(patch, horizons.BeforeLoop, "test", lambda original, self, form: original(self, form + 1))


@bug(68)
def a_hoisted_test_that_wraps(patch):
    patch.setattr(horizons, "_fits", lambda form: True)


@bug(0)
def a_second_copy_of_a_loop_without_its_checks(patch):
    def copy_check(original, self, check):
        if self.fates[check] is not placement.Fate.HOISTED:
            original(self, check)

    wrap(patch, placement._Placer, "copy_check", copy_check)


@bug(67)
def threads_that_choose_their_own_copy_of_a_loop(patch):
    patch.setattr(placement._Placer, "agreed", lambda self, holds, loop: holds)


@bug(45)
def a_vector_taken_to_be_aligned(patch):
    patch.setattr(integers.Integers, "address", lambda self, pointer: self._origin(pointer)[1])


@bug(23)
def narrowing_of_what_fits_only_without_a_sign(patch):
    def is_short(self, value, *known):
        return (
            self.narrows
            and value.type is i64
            and all(r and r.low >= -(2**31) and r.high < 2**32 for r in known)
        )

    patch.setattr(cheapening.Cheapener, "is_short", is_short)


@bug(62)
def a_step_said_not_to_wrap(patch):
    def outline(original, self, node):
        made = original(self, node)
        if isinstance(made, ir.For) and node in self.operands:
            made.exact = self.operands[node][2].low >= 0
        return made

    wrap(patch, cheapening.Cheapener, "outline", outline)


@bug(120)
def loads_that_overtake_an_overlapping_store(patch):
    wrap(patch, scheduling, "schedule", lambda original, program, aliased: original(program, False))


@bug(6, tiles=True)
def a_pipeline_that_runs_off_a_leading_axis(patch):
    patch.setattr(grids, "tile_or_empty", lambda cx, grid, at: grids.moved(cx, grid, *grid.open_axes, at))


@pytest.mark.parametrize(("plant", "first_seed", "tiles"), BUGS)
def test_a_planted_bug_is_caught(plant, first_seed, tiles):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(trial.Disagreement) as caught:
        plant(patch)
        for seed in range(first_seed, first_seed + MOST_SEEDS):
            trial.run(seed, device=None, thorough=not tiles, tiles=tiles)
    # It must be a wrong program that gives the bug away, and not a crash of the patched prover.
    assert isinstance(caught.value.__cause__, AssertionError | InvalidProgramError), caught.value
    assert trial.run(seed, device=None, thorough=not tiles, tiles=tiles)["programs"] == 1
