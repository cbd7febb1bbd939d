"""Runs the threads of a block in turn, and brings them together at collectives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from inbounds.codegen.interpreter.collectives import RESULTS, Column
from inbounds.codegen.interpreter.errors import InvalidProgramError
from inbounds.codegen.interpreter.thread import Arrival, Walk
from inbounds.codegen.interpreter.unwritten import across
from inbounds.ir.nodes import Op
from inbounds.ir.ops import WARP_COLLECTIVES, WARP_SIZE

# Where each thread waits; None for one that has ended.
Arrivals = Sequence[Arrival | None]


def run_block(threads: Sequence[Walk]) -> None:
    results: Column = [None] * len(threads)
    while True:
        arrivals: list[Arrival | None] = []
        for first in range(0, len(threads), WARP_SIZE):
            warp = slice(first, first + WARP_SIZE)
            arrivals += _run_warp(threads[warp], results[warp])
        if (op := _common_op(arrivals)) is None:
            return
        results = _results(op, arrivals)


def _run_warp(lanes: Sequence[Walk], results: Column) -> Arrivals:
    """Resumes the lanes with the results of their last collective, and runs them to the next barrier."""
    while True:
        arrivals = [_resume(lane, result) for lane, result in zip(lanes, results, strict=True)]
        op = _common_op(arrivals)
        if op is None or op.code not in WARP_COLLECTIVES:
            return arrivals
        if len(lanes) < WARP_SIZE:
            raise InvalidProgramError(f"a warp of {len(lanes)} lanes reached a warp operation").at(op.where)
        results = _results(op, arrivals)


def _resume(thread: Walk, result: Any) -> Arrival | None:
    try:
        return thread.send(result)
    except StopIteration:
        return None


def _common_op(arrivals: Arrivals) -> Op | None:
    waiting = [arrival for arrival in arrivals if arrival is not None]
    if not waiting:
        return None
    op = waiting[0].op
    if len(waiting) < len(arrivals):
        raise InvalidProgramError("some threads ended while others wait at a collective").at(op.where)
    if len({(arrival.op, arrival.iterations) for arrival in waiting}) > 1:
        raise InvalidProgramError("threads wait at different collectives").at(op.where)
    return op


def _results(op: Op, arrivals: Arrivals) -> Column:
    if not op.results:
        return [None] * len(arrivals)
    columns = zip(*(arrival.operands for arrival in arrivals if arrival is not None), strict=True)
    try:
        return across(functools.partial(RESULTS[op.code], op), list(columns))
    except InvalidProgramError as error:
        raise error.at(op.where) from None
