"""Binds a program to its arguments and runs all of its threads."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from inbounds.codegen.fault_record import FaultRecord
from inbounds.codegen.interpreter import memory, numbers
from inbounds.codegen.interpreter.arithmetic import Rule, proved, rule_for
from inbounds.codegen.interpreter.block import run_block
from inbounds.codegen.interpreter.errors import FailedCheck, InvalidProgramError
from inbounds.codegen.interpreter.race_detector import InstrumentedThread, RaceDetector
from inbounds.codegen.interpreter.thread import InterpretedThread, Step, Storage, step_of
from inbounds.ir.nodes import Const, Forall, Node, Op, Parameter, Program, Value, walk
from inbounds.ir.ops import ARITHMETIC, PROVED, Opcode
from inbounds.ir.types import Pointer
from inbounds.support import float_mode
from inbounds.support.frame_stack import reserves_frames

Spans = Mapping[Parameter, Sequence[tuple[int, int]]]
Identity = Mapping[Opcode, Sequence[int]]

_ON_POINTERS: dict[Opcode, Rule] = {Opcode.ELEMENT: memory.element, Opcode.ADDRESS: memory.address}


@float_mode.in_standard
@reserves_frames
def run(
    program: Program,
    values: Sequence[int | float],
    blocks: tuple[int, int, int],
    spans: Spans,
    detects_races: bool = False,
) -> FaultRecord | None:
    """Runs a launch on host memory, block by block, up to the first failed check.

    `values` parallels the program's parameters, with addresses for pointers. `spans` gives the byte ranges
    that each pointer may reach. Under `forall`, `blocks` is ignored and each index counts as a block. With
    `detects_races`, the launch raises the first `Race` or `UnwrittenUse`.
    """
    known, rules = _prepare(program)
    detector = RaceDetector()
    new_thread = functools.partial(InstrumentedThread, detector) if detects_races else InterpretedThread
    for parameter, value in zip(program.parameters, values, strict=True):
        known[parameter] = _argument(parameter, value, spans)
    with np.errstate(all="ignore"):
        for block, identities in enumerate(_identities(program, values, blocks)):
            shared: Storage = {}
            threads = [
                new_thread(number, identity, dict(known), rules, shared).run(program.body)
                for number, identity in enumerate(identities)
            ]
            try:
                run_block(threads)
            except FailedCheck as failure:
                return FaultRecord(
                    program.checks().index(failure.check), block, failure.thread, failure.values
                )
            detector.end_block()
    return None


def _prepare(program: Program) -> tuple[dict[Value, Any], dict[Node, Step]]:
    """The program's constants, and the function of each operation that needs only its operands."""
    constants: dict[Value, Any] = {}
    rules: dict[Node, Step] = {}
    for node in walk(program.body.body):
        for arg in node.args:
            if isinstance(arg, Const):
                constants[arg] = numbers.round_float(arg.value, arg.type) if arg.type.is_float else arg.value
        if isinstance(node, Op) and (rule := _rule(node)):
            rules[node] = step_of(node, rule)
    return constants, rules


def _rule(op: Op) -> Rule | None:
    if op.code in ARITHMETIC and op.attribute == PROVED:
        return proved(op.code, op.args[0].type)
    if op.code in ARITHMETIC:
        return rule_for(op.code, op.args[0].type, op.results[0].type, op.attribute)
    if op.code is Opcode.TABLE:
        table = memory.allocate("a table", op.attribute.tobytes(), writable=False)
        return lambda: table
    return _ON_POINTERS.get(op.code)


def _argument(parameter: Parameter, value: int | float, spans: Spans) -> Any:
    if isinstance(parameter.type, Pointer):
        return memory.TaggedPointer(int(value), memory.Origin(f"`{parameter.name}`", spans[parameter]))
    if parameter.type.is_float:
        return numbers.round_float(value, parameter.type)
    low, high = parameter.promised or numbers.limits(parameter.type)
    if not low <= value <= high:
        raise InvalidProgramError(f"`{parameter.name}` is {value}, outside its promised {low}..{high}")
    return int(value)


def _identities(
    program: Program, values: Sequence[int | float], blocks: tuple[int, int, int]
) -> Iterator[list[Identity]]:
    """For each block in order, what each of its threads knows of its position."""
    geometry = program.geometry
    if isinstance(geometry, Forall):
        extents = [int(extent) for extent in values[len(values) - geometry.rank :]]
        for index in _indices(extents):
            yield [{Opcode.GLOBAL_ID: index}]
        return
    threads = [index[::-1] for index in _indices(geometry.block[::-1])]
    for index in _indices(blocks[::-1]):
        block = {Opcode.BLOCK_ID: index[::-1], Opcode.GRID_SIZE: blocks}
        yield [{Opcode.THREAD_ID: thread, **block} for thread in threads]


def _indices(extents: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every index in C order, lazily: a launch far too large to finish may still fault at once."""
    if not extents:
        return iter([()])
    outer = _indices(extents[:-1]) if all(extents) else ()
    return itertools.chain.from_iterable(((*head, last) for last in range(extents[-1])) for head in outer)
