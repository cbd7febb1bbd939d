"""The prover's rules and the operations on views, for all operands. `run.py rules` adds the slower cases."""

import pytest

from audit import polynomials, rules, views
from audit.solver import Verdict
from inbounds.checks import ranges
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i8


@pytest.mark.parametrize(
    "code", [code for code in ranges.RULES if code is not Opcode.SHL], ids=lambda code: code.name
)
def test_a_range_holds_every_result(code):
    assert set(rules.range_rule(code, i8)) == {Verdict.CONFIRMED}


def test_tightening_joining_and_wrapping_keep_a_ranges_members():
    assert set(rules.range_helpers(i8)) == {Verdict.CONFIRMED}


def test_polynomials_equal_their_values_and_the_facts_of_their_atoms_hold():
    for seed in range(32):
        assert set(polynomials.verdicts(polynomials.chain(seed))) == {Verdict.CONFIRMED}, seed


@pytest.mark.parametrize("name", [name for name in views.OPERATIONS if not name.startswith("stepped")])
def test_an_operation_keeps_the_axioms_of_views(name):
    assert set(views.OPERATIONS[name]()) == {Verdict.CONFIRMED}
