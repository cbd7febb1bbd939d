"""The differential tests can fail: they catch each of these bugs, in the interpreter or a model."""

import pytest

from differential import trial
from inbounds.checks import (
    facts,
    hoisting,
    integers,
    launch_tests,
    logic,
    loops,
    placement,
    prover,
    ranges,
    scheduling,
    strength_reduction,
)
from inbounds.checks.host_values import HostValues
from inbounds.codegen.interpreter import InvalidProgramError
from inbounds.frontend import iteration, memory, views
from inbounds.frontend.comprehensions import Comprehension
from inbounds.frontend.tiles import pipelines, printing, scans
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import boolean, i64

BUGS = []
MOST_SEEDS, LAUNCHES = 2000, 12


def bug(first_seed, family="scalar"):
    """The search starts at the seed that last caught the bug, to be quick. Any other would do."""
    return lambda plant: BUGS.append(pytest.param(plant, first_seed, family, id=plant.__name__))


def wrap(patch, owner, name, replacement):
    """`replacement` gets the original, and then the arguments."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **keywords: replacement(original, *args, **keywords))


@bug(0)
def a_dropped_lower_bound(patch):
    def find_for_range(original, self, index, last):
        return original(self, index._replace(range=index.range._replace(low=max(index.range.low, 0))), last)

    wrap(patch, prover._Prover, "find_for_range", find_for_range)


@bug(1)
def an_upper_bound_that_is_off_by_one(patch):
    wrap(patch, prover._Prover, "find_for_range", lambda original, self, i, last: original(self, i, last + 1))


@bug(1)
def an_ignored_wrap(patch):
    patch.setattr(integers.IntegerValues, "_wrapped", lambda self, result, poly, exact: poly)


@bug(19)
def a_fact_kept_across_a_merge(patch):
    def forward(original, self, node):
        original(self, node)
        if isinstance(node, ir.If):
            self.logic.assume(node.args[0], True)

    wrap(patch, prover._Prover, "forward", forward)


@bug(2)
def a_merge_that_forgets_a_path(patch):
    wrap(patch, prover._Prover, "merge", lambda original, *args: original(*args[:-1], args[-1][-1:]))


@bug(0)
def an_invariant_that_is_never_verified(patch):
    patch.setattr(loops.Invariants, "verify", lambda self, jump: None)


@bug(26)
def a_stride_that_is_never_verified(patch):
    def verify(original, self, jump):
        strided_sides = {position: candidate.strided_sides for position, candidate in self.candidates.items()}
        for candidate in self.candidates.values():
            candidate.strided_sides = set()
        original(self, jump)
        for position, candidate in self.candidates.items():
            candidate.strided_sides = strided_sides[position]

    wrap(patch, loops.Invariants, "verify", verify)


@bug(34)
def a_step_taken_to_be_positive(patch):
    def enter_counted(original, loop, logic):
        step = logic.integers.of(loop.args[2])
        logic.facts.learn(step.poly)
        original(loop, logic)

    wrap(patch, loops, "enter_counted", enter_counted)


@bug(4)
def a_premise_that_is_taken_for_granted(patch):
    wrap(patch, facts, "conditional", lambda original, poly, premises: original(poly, ()))


@bug(2)
def at_most_taken_for_less_than(patch):
    def order(original, self, small, large, gap, *args, **keywords):
        return original(self, small, large, gap or small.poly.number is None, *args, **keywords)

    wrap(patch, logic.Logic, "order", order)


@bug(54)
def a_remainder_with_the_sign_of_its_dividend(patch):
    def modulo(a, b, type):
        return ranges.between(0, max(b.high - 1, -b.low - 1, 0)) if a.low >= 0 else ranges._modulo(a, b, type)

    patch.setitem(ranges.RULES, Opcode.MOD, modulo)


@bug(1)
def a_launch_test_that_is_off_by_one(patch):
    wrap(patch, launch_tests.AtLaunch, "test", lambda original, self, poly: original(self, poly + 1))


@bug(1)
def a_launch_test_that_does_not_wrap(patch):
    def operation(original, self, op):
        narrows = op.code is Opcode.CAST and op.args[0].type.is_integer and op.results[0].type.is_integer
        return self.of(op.args[0]) if narrows else original(self, op)

    wrap(patch, HostValues, "_operation", operation)


@bug(4)
def a_hoisted_test_that_is_off_by_one(patch):
    wrap(patch, hoisting.BeforeLoop, "test", lambda original, self, poly: original(self, poly + 1))


@bug(30)
def a_hoisted_test_that_wraps(patch):
    patch.setattr(hoisting, "_fits", lambda poly: True)


@bug(0)
def a_second_copy_of_a_loop_without_its_checks(patch):
    def copy_check(original, self, check):
        if self.placements[check] is not placement.Placement.HOISTED:
            original(self, check)

    wrap(patch, placement._Placer, "copy_check", copy_check)


@bug(74)
def threads_that_choose_their_own_copy_of_a_loop(patch):
    patch.setattr(placement._Placer, "agreed", lambda self, holds, loop: holds)


@bug(39)
def a_vector_taken_to_be_aligned(patch):
    patch.setattr(integers.IntegerValues, "address", lambda self, pointer: self._origin(pointer)[1])


@bug(45)
def narrowing_of_what_fits_only_without_a_sign(patch):
    def is_short(self, value, *known):
        return (
            self.narrows
            and value.type is i64
            and all(r and r.low >= -(2**31) and r.high < 2**32 for r in known)
        )

    patch.setattr(strength_reduction.StrengthReducer, "is_short", is_short)


@bug(4)
def a_step_said_not_to_wrap(patch):
    def empty_copy(original, self, node):
        made = original(self, node)
        if isinstance(made, ir.For) and node in self.operands:
            made.exact = self.operands[node][2].low >= 0
        return made

    wrap(patch, strength_reduction.StrengthReducer, "empty_copy", empty_copy)


@bug(38)
def loads_that_overtake_an_overlapping_store(patch):
    wrap(patch, scheduling, "schedule", lambda original, program, aliased: original(program, False))


def omit_layout_check(patch, words):
    def require(original, cx, view, subject, problem, *alternatives):
        if words not in problem:
            original(cx, view, subject, problem, *alternatives)

    wrap(patch, views, "_require", require)


@bug(73, "views")
def a_view_whose_extent_wraps(patch):
    omit_layout_check(patch, "longer than")


@bug(58, "views")
def a_reshape_whose_size_wraps(patch):
    patch.setattr(views, "_product_fits", lambda cx, extents: ir.Const(boolean, True))


@bug(0, "views")
def a_reshape_of_a_transposed_view(patch):
    omit_layout_check(patch, "as it is not contiguous")


@bug(6, "views")
def a_stepped_slice_that_loses_elements(patch):
    def checked_slice(original, cx, item, *rest):
        first, length, step = original(cx, item, *rest)
        return first, cx.op(Opcode.MIN, length, 2) if getattr(step, "value", 0) > 1 else length, step

    wrap(patch, memory, "checked_slice", checked_slice)


@bug(5, "long")
def a_launch_test_on_a_float(patch):
    patch.setattr(HostValues, "of", HostValues.text)


@bug(6, "tiles")
def a_pipeline_that_runs_off_a_leading_axis(patch):
    def one_more(cx, over, right=pipelines.count_and_items):
        count, items = right(cx, over)
        return cx.op(Opcode.ADD, count, 1), items

    patch.setattr(pipelines, "count_and_items", one_more)


@bug(28, "numpy")
def a_run_time_step_that_loses_elements(patch):
    def count_steps(original, cx, distance, step):
        return original(cx, distance if isinstance(step, ir.Const) else cx.op(Opcode.SHR, distance, 1), step)

    wrap(patch, memory, "count_steps", count_steps)


@bug(339, "numpy")
def a_generator_that_is_evaluated_whole(patch):
    wrap(
        patch,
        Comprehension,
        "as_iterator",
        lambda original, self: iteration.expanded(self.cx, original(self)),
    )


@bug(737, "tile_ops")
def a_reverse_scan_that_runs_forwards(patch):
    wrap(patch, scans, "scan", lambda original, *args: original(*args[:-1], False))


@bug(22, "tile_ops")
def a_tile_that_is_printed_backwards(patch):
    wrap(patch, printing, "shown_elements", lambda original, *args: original(*args)[::-1])


@pytest.mark.parametrize(("plant", "first_seed", "family"), BUGS)
def test_a_planted_bug_is_caught(plant, first_seed, family):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(trial.Disagreement) as caught:
        plant(patch)
        for seed in range(first_seed, first_seed + MOST_SEEDS):
            trial.run(seed, None, family, LAUNCHES)
    # It must be a wrong program that gives the bug away, and not a crash of the patched prover.
    assert isinstance(caught.value.__cause__, AssertionError | InvalidProgramError), caught.value
    assert trial.run(seed, None, family, LAUNCHES)["programs"] == 1
