"""A placed program that breaks the IR's rules is refused before any code is made of it."""

import numpy as np
import pytest

import inbounds as ib
from inbounds.checks import placement
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32
from inbounds.ir.verifier import VerifierError


def branch(program):
    return next(node for node in ir.walk(program.body.body) if isinstance(node, ir.If))


def define_a_value_twice(program):
    program.body.body.insert(0, program.body.body[0])


def drop_a_nested_return(program):
    branch(program).then.pop()


def use_a_value_before_it_exists(program):
    program.body.body.insert(-1, program.body.body.pop(0))


def narrow_one_operand(program):
    program.ops({Opcode.GLOBAL_ID})[0].results[0].type = i32


def add_an_unknown_node(program):
    program.body.body.insert(0, ir.Node([], [], program.body.where))


@pytest.mark.parametrize(
    "damage",
    [
        define_a_value_twice,
        drop_a_nested_return,
        use_a_value_before_it_exists,
        narrow_one_operand,
        add_an_unknown_node,
    ],
)
def test_a_damaged_program_is_refused(monkeypatch, damage):
    @ib.kernel
    def kernel(a):
        i = ib.global_id()
        if i >= len(a):
            return
        a[i] = 1

    def place(*args, place=placement.place):
        program = place(*args)
        damage(program)
        return program

    a = np.zeros(4)
    with ib.settings.override(cache=False), monkeypatch.context() as patch, pytest.raises(VerifierError):
        patch.setattr(placement, "place", place)
        kernel.forall(4)(a)
    assert not a.any()
