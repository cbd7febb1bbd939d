"""The interpreter's own defences, on programs built by hand that no correct compiler would emit."""

import numpy as np
import pytest

from inbounds.codegen.fault_record import FaultRecord
from inbounds.codegen.interpreter import InvalidProgramError, run
from inbounds.ir.nodes import (
    Const,
    Failure,
    For,
    Forall,
    Grid,
    If,
    Jump,
    Op,
    Parameter,
    Program,
    RangeCheck,
    Role,
    Scope,
    Site,
    Value,
)
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, boolean, i32, i64
from inbounds.support.location import Location

WHERE = Location("by_hand.py", "kernel", 1, "a[i]", 0, 4)


class Draft:
    """A program with one array of eight i32, written node by node."""

    def __init__(self):
        self.array = Parameter(Pointer.GLOBAL, "a", Role.DATA)
        self.scope = Scope([], [], WHERE)
        self.region = self.scope.body
        self.memory = np.zeros(16, np.int32)

    def op(self, code, type, *args, attribute=None):
        results = [Value(type)] if type else []
        self.region.append(Op(self.values(args), results, WHERE, code, attribute))
        return results[0] if type else None

    def values(self, args):
        return [Const(i64, arg) if isinstance(arg, int) else arg for arg in args]

    def at(self, pointer, index, stride=4):
        return self.op(Opcode.ELEMENT, pointer.type, pointer, index, stride)

    def range_check(self, index, limit, **flags):
        site = Site(Failure.INDEX, WHERE)
        self.region.append(RangeCheck(self.values([index, limit, index]), [], WHERE, site, **flags))

    def barrier_if(self, condition, otherwise=False):
        branch = If([condition], [], WHERE)
        for region, waits in ((branch.then, True), (branch.otherwise, otherwise)):
            region += [Op([], [], WHERE, Opcode.BARRIER)] * waits + [Jump([], [], WHERE, branch)]
        self.region.append(branch)

    def run(self, threads=(1, 1, 1), blocks=(1, 1, 1), domain=()):
        extents = [Parameter(i64, "extent", Role.DOMAIN) for _ in domain]
        self.scope.body.append(Jump([], [], WHERE, self.scope))
        geometry = Forall(len(domain)) if domain else Grid(threads)
        program = Program("kernel", geometry, [self.array, *extents], self.scope)
        start = self.memory.ctypes.data + 16
        return run(program, [start, *domain], blocks, {self.array: [(start, start + 32)]})


@pytest.fixture
def draft():
    return Draft()


def test_a_store_inside_its_span_is_made(draft):
    draft.op(Opcode.STORE, None, draft.at(draft.array, 7), Const(i32, -5))
    assert draft.run() is None
    assert draft.memory.tolist() == [0] * 11 + [-5] + [0] * 4


@pytest.mark.parametrize(("index", "count"), [(8, 1), (-1, 1), (7, 2)])
def test_an_unchecked_store_outside_is_refused_and_not_made(draft, index, count):
    draft.op(Opcode.STORE, None, draft.at(draft.array, index), *[Const(i32, 1)] * count)
    with pytest.raises(InvalidProgramError, match=r"(?s)outside `a`.*by_hand\.py"):
        draft.run()
    assert not draft.memory.any()


def test_a_misaligned_load_is_refused(draft):
    draft.op(Opcode.LOAD, i32, draft.at(draft.array, 2, stride=1))
    with pytest.raises(InvalidProgramError, match="misaligned"):
        draft.run()


@pytest.mark.parametrize(
    ("code", "space", "attribute"),
    [
        (Opcode.SHARED, Pointer.SHARED, 8),
        (Opcode.LOCAL, Pointer.LOCAL, 8),
        (Opcode.TABLE, Pointer.GLOBAL, np.zeros(2, np.int32)),
    ],
)
def test_storage_has_bounds_of_its_own(draft, code, space, attribute):
    draft.op(Opcode.LOAD, i32, draft.at(draft.op(code, space, attribute=attribute), 2))
    with pytest.raises(InvalidProgramError, match=f"outside a {code.name.lower()}"):
        draft.run()


def test_a_table_is_read_only(draft):
    table = draft.op(Opcode.TABLE, Pointer.GLOBAL, attribute=np.zeros(2, np.int32))
    draft.op(Opcode.STORE, None, table, Const(i32, 1))
    with pytest.raises(InvalidProgramError, match="read-only"):
        draft.run()


@pytest.mark.parametrize("code", [Opcode.FLOORDIV, Opcode.MOD])
def test_an_unchecked_zero_divisor_is_refused(draft, code):
    draft.op(code, i64, 1, 0)
    with pytest.raises(InvalidProgramError, match="division by zero"):
        draft.run()


@pytest.mark.parametrize(("index", "flags"), [(-1, {"lower": False}), (4, {"upper": False})])
def test_a_side_that_is_wrongly_said_to_hold_is_refused(draft, index, flags):
    draft.range_check(index, 4, **flags)
    with pytest.raises(InvalidProgramError, match="said to hold"):
        draft.run()


@pytest.mark.parametrize("threads", [2, 64])
@pytest.mark.parametrize(("otherwise", "message"), [(False, "ended"), (True, "different collectives")])
def test_a_divergent_barrier_is_refused(draft, threads, otherwise, message):
    thread = draft.op(Opcode.THREAD_ID, i64, attribute=0)
    draft.barrier_if(draft.op(Opcode.LT, boolean, thread, threads // 2), otherwise)
    with pytest.raises(InvalidProgramError, match=message):
        draft.run((threads, 1, 1))


def test_one_barrier_on_different_iterations_is_divergent(draft):
    loop = For(draft.values([0, 2, 1]), [], WHERE, Value(i64))
    draft.region.append(loop)
    draft.region = loop.body
    draft.barrier_if(draft.op(Opcode.EQ, boolean, draft.op(Opcode.THREAD_ID, i64, attribute=0), loop.index))
    loop.body.append(Jump([], [], WHERE, loop))
    with pytest.raises(InvalidProgramError, match="different collectives"):
        draft.run((2, 1, 1))


def test_a_warp_operation_needs_a_whole_warp(draft):
    draft.op(Opcode.WARP_SYNC, None)
    with pytest.raises(InvalidProgramError, match="8 lanes"):
        draft.run((40, 1, 1))


def test_a_grid_stops_at_its_first_fault(draft):
    ids = draft.op(Opcode.THREAD_ID, i64, attribute=1), draft.op(Opcode.BLOCK_ID, i64, attribute=2)
    draft.range_check(4, 4, inclusive=True)
    draft.range_check(draft.op(Opcode.ADD, i64, *ids), 3)
    assert draft.run((5, 3, 1), (2, 3, 2)) == FaultRecord(site=1, block=6, thread=10, values=(3,))


def test_forall_stops_at_its_first_fault_however_large(draft):
    draft.range_check(draft.op(Opcode.GLOBAL_ID, i64, attribute=0), 2)
    assert draft.run(domain=(2**50, 7)) == FaultRecord(site=0, block=14, thread=0, values=(2,))
