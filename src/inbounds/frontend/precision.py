"""Computing weak floats in f32 where all that they meet is f32 or narrower data.

The front end emits them as f64, which is what they mean. The f64 values that flow into each other form a
group. A group is narrowed as a whole, so that nothing is computed from a rounded copy of a value that keeps
its precision: the fraction `x - int(x)` stays right. Arithmetic on the arguments alone is never narrowed,
since it is done only once, and `1 - beta` would lose most of its digits.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from inbounds.ir import dataflow, ops, simplify
from inbounds.ir import nodes as ir
from inbounds.ir.dataflow import Edges, closure
from inbounds.ir.folding import fold
from inbounds.ir.ops import Opcode
from inbounds.ir.types import SCALARS, f32, f64

_ROUNDING = {
    Opcode.ADD,
    Opcode.SUB,
    Opcode.MUL,
    Opcode.DIV,
    Opcode.FMA,
    Opcode.MATH,
    Opcode.WARP_SUM,
    Opcode.WARP_SCAN,
}
# These operations mean the same in f32 and f64, apart from rounding.
_NARROWABLE = {
    *_ROUNDING,
    *ops.MARKS,
    Opcode.NEG,
    Opcode.SELECT,
    Opcode.SHUFFLE,
    Opcode.WARP_BROADCAST,
    Opcode.BLOCK_BROADCAST,
}
# These operations take either type, and make no float.
_INDIFFERENT = ops.COMPARISONS | {Opcode.BREAKPOINT}
_INTEGERS = frozenset(scalar for scalar in SCALARS if scalar.is_integer)
_SMALLEST = float(np.finfo(np.float32).smallest_normal)


@dataclass
class Precision:
    """What the front end knows about a program's f64 values that the IR does not record."""

    typed: set[ir.Value] = field(default_factory=set)
    """The values that the source made f64."""
    exact: set[ir.Value] = field(default_factory=set)
    """The results of `float()`, which count as Python floats even if they come from f32 data."""
    tolerant: set[ir.Value] = field(default_factory=set)
    """The results of comparisons that may as well be made in f32."""
    scratch: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """For each scratch address that a layout conversion uses, one value that stands for all its contents."""

    def passes_through(self, pointers: Iterable[ir.Value]) -> None:
        """Notes scratch memory that is accessed one f64 at a time, and so could as well hold f32."""
        self.scratch.update(dict.fromkeys(pointers, ir.Value(f64)))


def narrow(program: ir.Program, precision: Precision) -> None:
    """Retypes as f32 each group of f64 values that needs no more precision.

    It changes the program in place.
    """
    nodes = list(ir.walk(program.body.body))
    if any(value.type is f64 for node in nodes for value in (*node.args, *node.results)):
        _retype(program, _Groups(program, nodes, precision).narrowed())


def _is_constant_or_parameter(value: ir.Value) -> bool:
    return isinstance(value, ir.Given)


class _Groups:
    """Connects the f64 values that flow into each other, and finds the groups that need f64."""

    def __init__(self, program: ir.Program, nodes: list[ir.Node], precision: Precision) -> None:
        self.program, self.nodes, self.precision = program, nodes, precision
        self.ops = [node for node in nodes if isinstance(node, ir.Op)]
        # Leads from an f64 to the f64 values computed from it, and from an integer to such integers.
        self.users: Edges = defaultdict(list)
        self.neighbours: Edges = defaultdict(list)
        for source, result in self._flows():
            if source.type is result.type is f64:
                self.users[source].append(result)
                self._join(source, result)
            elif source.type in _INTEGERS and result.type in _INTEGERS:
                self.users[source].append(result)
        self.from_integers = {
            op.results[0] for op in self.ops if op.code is Opcode.CAST and not op.args[0].type.is_float
        }
        widenings = (op.results[0] for op in self.ops if op.code is Opcode.CAST and op.args[0].type is f32)
        self.from_f32 = closure(
            (v for v in widenings if v.type is f64 and v not in precision.exact), self.users
        )
        """The values that carry the rounding of f32 data already."""

    def _flows(self) -> Iterator[tuple[ir.Value, ir.Value]]:
        for receiver, values in dataflow.sources(self.program).items():
            yield from ((value, receiver) for value in dict.fromkeys(values))
        for op in self.ops:
            if op.code in ops.ARITHMETIC or op.code in _NARROWABLE:
                yield from ((arg, op.results[0]) for arg in op.args)
            elif contents := self._scratch(op):
                yield (op.args[1], contents) if op.code is Opcode.STORE else (contents, op.results[0])

    def _scratch(self, op: ir.Op) -> ir.Value | None:
        return self.precision.scratch.get(op.args[0]) if op.code in (Opcode.LOAD, Opcode.STORE) else None

    def _join(self, a: ir.Value, b: ir.Value) -> None:
        if not any(isinstance(value, ir.Const) and value not in self.precision.typed for value in (a, b)):
            self.neighbours[a].append(b)
            self.neighbours[b].append(a)

    def narrowed(self) -> set[ir.Value]:
        named = [
            *self.precision.typed,
            *self._used(lambda op: op.code not in _NARROWABLE and op.code is not Opcode.CAST),
        ]
        causes = {
            "it is compared with another Python float": [*self._compared()],
            "it is converted to an integer, or from one to 16 bits": [
                *self._used(lambda op: op.code is Opcode.CAST)
            ],
            "it meets a literal outside the range of f32": [*self._used(lambda op: op.code in _NARROWABLE)],
            "it comes from 32- or 64-bit integer data": [*self._from_wide_integers()],
            "a loop computes it from itself, with no f32 data": [*self._recurrences()],
        }
        kept = closure(named, self.neighbours)
        self._explain(causes, kept)
        kept |= closure(itertools.chain(*causes.values()), self.neighbours)
        kept |= self._from_arguments()
        return {v for node in self.nodes for v in ir.definitions(node) if v.type is f64 and v not in kept}

    def _explain(self, causes: dict[str, list[ir.Value]], named: set[ir.Value]) -> None:
        """Remarks on each value that keeps a group in f64, unless the source names f64 for that group."""
        if not any(causes.values()):
            return
        places = {value: node.where for node in self.nodes for value in ir.definitions(node)}
        working = (op.results[0] for op in self.ops if op.code in _ROUNDING and op.results[0].type is f64)
        unnamed = closure(set(working) - named - self._from_arguments(), self.neighbours)
        for cause, values in causes.items():
            message = f"keeps f64 in what flows to and from it, since {cause}"
            self.program.remarks += (
                ir.Remark(places[v], message) for v in values if v in unnamed and v in places
            )

    def _from_arguments(self) -> set[ir.Value]:
        """The results of arithmetic on arguments and constants, and the values that lead to them."""
        operands: Edges = {}
        results = []
        for op in self.ops:
            is_once = op.code in ops.ARITHMETIC and all(
                _is_constant_or_parameter(arg) or arg in operands for arg in op.args
            )
            if is_once and op.results[0] not in self.from_f32:
                operands[op.results[0]] = op.args
                results += op.results * (op.code in _ROUNDING and op.results[0].type is f64)
        return closure(results, operands)

    def _compared(self) -> Iterator[ir.Value]:
        """The operands of comparisons between Python floats, which must stay exact.

        A comparison of arguments and constants is left out, since those are available in f64 anyway.
        """
        for op in self.ops:
            if (
                op.code in ops.COMPARISONS
                and op.args[0].type is f64
                and not all(map(_is_constant_or_parameter, op.args))
            ):
                self._join(*op.args)
                if self.from_f32.isdisjoint(op.args) and op.results[0] not in self.precision.tolerant:
                    yield from op.args

    def _used(self, is_chosen: Callable[[ir.Op], bool]) -> Iterator[ir.Value]:
        """The values that come from or go to f64 data, become integers, or meet a constant beyond f32."""
        for op in filter(is_chosen, self.ops):
            if op.code is Opcode.CAST:  # An integer goes to 16 bits by way of f64 so that it is rounded once.
                to = op.results[0].type
                is_needed = not to.is_float or (to.bits == 16 and op.args[0] in self.from_integers)
            elif op.code in _NARROWABLE:
                is_needed = op.code in _ROUNDING and any(map(_is_beyond_f32, op.args))
            else:
                is_needed = op.code not in _INDIFFERENT and not self._scratch(op)
            if is_needed:
                yield from (value for value in (*op.args, *op.results) if value.type is f64)

    def _from_wide_integers(self) -> Iterator[ir.Value]:
        """The conversions of 32- and 64-bit integer data, which has more digits than an f32.

        A 32-bit integer is left out if it is only combined with f32 data.
        """
        data: list[ir.Value] = [
            p for p in self.program.parameters if p.role is ir.Role.SCALAR and not p.bounds
        ]
        for op in self.ops:
            if (op.code is Opcode.LOAD and not op.attribute) or op.code in ops.ATOMICS:
                data += op.results
        words, longs = (
            closure((v for v in data if v.type in _INTEGERS and v.type.bits == bits), self.users)
            for bits in (32, 64)
        )
        for op in self.ops:
            if op.code is Opcode.CAST and (result := op.results[0]).type is f64:
                is_scaled = self.from_f32.issuperset(self.users.get(result, ()))
                if op.args[0] in longs or (op.args[0] in words and not is_scaled):
                    yield result

    def _recurrences(self) -> Iterator[ir.Value]:
        """The Python floats that a loop computes from themselves.

        In f32 they would gain an error each iteration.
        """
        rounding = {op.results[0] for op in self.ops if op.code in _ROUNDING}
        for node in self.nodes:
            for value in node.carried if isinstance(node, ir.AnyLoop) else ():
                if value.type is f64 and value not in self.from_f32:
                    computed = rounding & closure([value], self.users)
                    yield from {value} & closure(computed, self.users)


def _is_beyond_f32(value: ir.Value) -> bool:
    size = abs(value.value) if isinstance(value, ir.Const) and value.type is f64 else 0
    return 0 < size < _SMALLEST or f32.max < size < math.inf


def _retype(program: ir.Program, narrowed: set[ir.Value]) -> None:
    """Makes these values f32, converts the f64 values that meet them, and drops casts."""
    for value in narrowed:
        value.type = f32
    same: dict[ir.Value, ir.Value] = {}
    conversions: dict[ir.Value, ir.Op] = {}
    regions = [region for node in (program.body, *ir.walk(program.body.body)) for region in node.regions]

    def as_f32(value: ir.Value) -> ir.Value:
        if value.type is not f64:
            return value
        if isinstance(value, ir.Const):
            return ir.Const(f32, value.value)
        if value not in conversions:
            conversions[value] = ir.Op([value], [ir.Value(f32)], program.body.where, Opcode.CAST)
        return conversions[value].results[0]

    for node in ir.walk(program.body.body):
        if isinstance(node, ir.Jump | ir.Loop | ir.For):
            receivers = ir.receivers(node.target if isinstance(node, ir.Jump) else node)
            for position, receiver in enumerate(receivers, len(node.args) - len(receivers)):
                if receiver in narrowed:
                    node.args[position] = as_f32(node.args[position])
        elif isinstance(node, ir.Op) and node.code is Opcode.BREAKPOINT:
            pass  # It shows each value in the type that the value has.
        elif not narrowed.isdisjoint((*node.args, *node.results)):
            node.args = [as_f32(arg) for arg in node.args]
        node.args = [same.get(arg, arg) for arg in node.args]
        if isinstance(node, ir.Op) and node.code in (Opcode.CAST, Opcode.SELECT):
            same[node.results[0]] = fold(node.code, node.args, node.results[0].type) or node.results[0]
    for region in regions if conversions else ():
        region[:] = [
            each
            for node in region
            for each in (node, *(conversions.pop(value) for value in node.results if value in conversions))
        ]
    program.body.body[:0] = conversions.values()  # The conversions that are left are those of the arguments.
    simplify.remove_unused(program)
