"""Copies a kernel's body for several consecutive indices, its *lanes*, which advance in lockstep.

Value numbering leaves one copy of what the lanes share, such as the load of `scales[i // 64]`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

from inbounds.codegen.gpu.vectorisation.forms import WIDEST, Form, Forms, Multiples, require
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.copier import Copier
from inbounds.ir.folding import constant, fold
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import Pointer, Type, i32, u32


class _Diverges(Exception):
    """Only some lanes would jump to a construct that all of them entered together."""


class Lanes(Copier):
    """Makes the copy, in which the last axis's GLOBAL_ID is the first lane's index: a multiple of `width`."""

    def __init__(
        self,
        original: ir.Program,
        width: int,
        is_unchanging: Callable[[ir.Value], bool],
        given: Collection[ir.Value],
    ) -> None:
        """`is_unchanging` says that nothing writes where a pointer points. `given` values are not copied."""
        super().__init__(original)
        assert isinstance(original.geometry, ir.Forall)
        self.width, self.is_unchanging, self.given = width, is_unchanging, given
        self.axis, self.forms = original.geometry.rank - 1, Forms()
        self.versions: list[dict[ir.Value, ir.Value]] = [{v: v for v in given} for _ in range(width)]
        self.lane, self.writes = 0, 0
        self.known: dict[Hashable, list[ir.Value]] = {}
        self.together: set[ir.Node] = set()  # The constructs that the lanes run in lockstep.
        self.prelude: ir.Region = []
        """The operations on parameters alone, which may run before anything else."""
        self.multiples: Multiples = {}
        """What the copy assumes."""
        self.sources: dict[ir.Node, tuple[ir.Node, int]] = {}
        """The original and the lane of each check and access."""

    def body(self) -> ir.Scope:
        body = ir.Scope([], [], self.where, self.region)
        self.lockstep([self.original.body])
        self.region.append(ir.Jump([], [], body.where, body))
        return body

    def each_lane(self) -> Iterator[None]:
        for lane, version in enumerate(self.versions):
            self.lane, self.copies = lane, version
            yield

    # Control

    def lockstep(self, region: Sequence[ir.Node]) -> None:
        for node in region:
            if isinstance(node, ir.Jump):
                args = [arg for _ in self.each_lane() for arg in self.all(node.args)]
                self.region.append(ir.Jump(args, [], node.where, self.targets[node.target]))
            elif not (isinstance(node, ir.Scope | ir.If) and self.enter_together(node)):
                for _ in self.each_lane():
                    self.node(node)

    def enter_together(self, node: ir.Scope | ir.If) -> bool:
        """Copies a construct once for all lanes, if they take one path through it."""
        if len({tuple(map(_name, self.all(node.args))) for _ in self.each_lane()}) > 1:
            return False
        results = [[ir.Value(value.type) for value in node.results] for _ in self.versions]
        made = self.targets[node] = type(node)(
            self.all(node.args), [v for r in results for v in r], node.where
        )
        outer, known = self.together, self.known
        self.together = outer | {node}
        try:
            for old, new in zip(node.regions, made.regions, strict=True):
                self.known = dict(known)
                with self.inside(new):
                    self.lockstep(old)
        except _Diverges as divergence:
            if divergence.args[0] is not node:
                raise
            return False
        finally:
            self.together, self.known = outer, known
        self.region.append(made)
        for version, own in zip(self.versions, results, strict=True):
            version.update(zip(node.results, own, strict=True))
        return True

    def node(self, node: ir.Node) -> None:
        if isinstance(node, ir.Jump) and node.target in self.together:
            raise _Diverges(node.target)
        super().node(node)

    def construct(self, node: ir.Construct) -> None:
        """Copies a construct for one lane."""
        made = self.targets[node] = self.empty_copy(node)
        self.region.append(made)
        known = self.known
        for old, new in zip(node.regions, made.regions, strict=True):
            self.known = dict(known)
            with self.inside(new):
                for inner in old:
                    self.node(inner)
        self.known = known
        self.received(node.results, made.results)

    def copy_check(self, check: ir.AnyCheck) -> None:
        if (key := (check, *map(_name, self.all(check.args)))) not in self.known:
            self.known[key] = []
            super().copy_check(check)
            self.sources[self.region[-1]] = check, self.lane

    # Operations

    def operation(self, op: ir.Op) -> None:
        if op.results and op.results[0] in self.given:
            return
        args, types = self.all(op.args), [value.type for value in op.results]
        if op.code in ops.PURE:
            result = self.shared(op, args) or self.value(op.code, args, types[0], op.attribute)
            self.copies[op.results[0]] = result
            return
        key = op.code, args[0], *types, 0 if self.is_unchanging(op.args[0]) else self.writes
        if op.code is not Opcode.LOAD or key not in self.known:
            self.known[key] = self.emit(op.code, args, types, op.attribute)
            self.sources[self.region[-1]] = op, self.lane
            self.writes += op.code is not Opcode.LOAD
        self.copies.update(zip(op.results, self.known[key], strict=True))

    def value(self, code: Opcode, args: list[ir.Value], type: Type, attribute: Any = None) -> ir.Value:
        """The result of a pure operation, which is emitted unless an equal one is visible."""
        if folded := fold(code, args, type):
            return folded
        form = self.forms.linear(code, args, type)
        if form and (plain := _plain(form, type)):
            return plain
        detail = id(attribute) if code is Opcode.TABLE else attribute
        key = (type, form) if form else (type, code, detail, *map(_name, args))
        if key in self.known:
            return self.known[key][0]
        if self.is_invariant(code, args, type):
            with self.inside(self.prelude):  # There it is ahead of whatever its proof rests on.
                (result,) = self.emit(code, args, [type], None if detail == PROVED else attribute)
            self.forms.invariant.add(result)
        else:
            (result,) = self.emit(code, args, [type], attribute)
        self.known[key] = [result]
        if form:
            self.forms.integers[result] = form
        elif code is Opcode.TABLE:
            self.forms.factors[result] = WIDEST
        else:
            self.forms.note(code, args, result)
        return result

    def is_invariant(self, code: Opcode, args: list[ir.Value], type: Type) -> bool:
        """Whether an operation gives an integer or an address that can be computed at the start."""
        may_trap = code in (Opcode.FLOORDIV, Opcode.MOD) and not constant(args[1])
        is_float = not isinstance(type, Pointer) and type.is_float
        return (
            code not in ops.IDENTITIES
            and not (may_trap or is_float)
            and all(map(self.forms.is_invariant, args))
        )

    def plus(self, value: ir.Value, number: int, attribute: str | None = None) -> ir.Value:
        return self.value(Opcode.ADD, [value, ir.Const(value.type, number)], value.type, attribute)

    # What consecutive indices have in common

    def shared(self, op: ir.Op, args: list[ir.Value]) -> ir.Value | None:
        """An operation's result in terms of a value that several lanes have, if there is such a one."""
        if op.code is Opcode.GLOBAL_ID and op.attribute == self.axis:
            first = self.value(op.code, [], op.results[0].type, op.attribute)
            self.forms.factors[first] = self.width
            return self.plus(first, self.lane, PROVED)
        if len(args) != 2 or args[0].type not in (i32, u32):
            return None
        type, number = args[0].type, constant(args[1])
        match op.code:
            case Opcode.FLOORDIV | Opcode.MOD:
                return self.divided(op.code, *args)
            case Opcode.SHR if number is not None and 0 <= number < 31:
                return self.divided(Opcode.FLOORDIV, args[0], ir.Const(type, 1 << number))
            case Opcode.AND if number is not None and 0 < number < i32.max and (number + 1).bit_count() == 1:
                return self.divided(Opcode.MOD, args[0], ir.Const(type, number + 1))
            case Opcode.LT | Opcode.LE:
                return self.compared(op, args)
        return None

    def grain(self, form: Form) -> int:
        """A power of two that divides a form less its constant, if that depends on the index; otherwise 1."""
        if all(value not in self.forms.factors for value, _ in form.terms):
            return 1
        return math.gcd(1 << 16, *(n * self.forms.factors.get(value, 1) for value, n in form.terms))

    def assume_multiple(self, value: ir.Value, modulus: int) -> bool:
        if not self.forms.is_invariant(value):
            return False
        if (needed := self.forms.multiple(self.forms.of(value), modulus)) is None:
            return False
        require(self.multiples, needed)
        return True

    def divided(self, code: Opcode, dividend: ir.Value, divisor: ir.Value) -> ir.Value | None:
        """Splits the dividend into a multiple of its grain, where it cannot wrap, and a constant rest."""
        form, number, type = self.forms.of(dividend), constant(divisor), dividend.type
        grain = self.grain(form)
        if grain == 1 or (type is not u32 if number is None else number <= 0):
            return None
        divides_grain, rest = number is not None and grain % number == 0, form.offset % grain
        if number and divides_grain and code is Opcode.MOD:
            return ir.Const(type, rest % number)
        if not (divides_grain or self.assume_multiple(divisor, grain)):
            return None
        whole = self.value(code, [self.plus(dividend, -rest), divisor], type)
        if number and divides_grain:
            self.forms.factors[whole] = grain // number
            return self.plus(whole, rest // number)
        if code is Opcode.MOD:
            self.forms.factors[whole] = grain
            return self.plus(whole, rest)
        return whole

    def compared(self, op: ir.Op, args: list[ir.Value]) -> ir.Value | None:
        """Decides `i < n` or `n <= i` once for all lanes, assuming that `n` is a multiple of the grain."""
        index, limit = args if op.code is Opcode.LT else args[::-1]
        form = self.forms.of(index)
        if (grain := self.grain(form)) == 1 or not self.assume_multiple(limit, grain):
            return None
        pair = [self.plus(index, -(form.offset % grain)), limit]
        return self.value(op.code, pair if op.code is Opcode.LT else pair[::-1], op.results[0].type)


def _plain(form: Form, type: Any) -> ir.Value | None:
    """The constant or the one value that a form equals, if it is that simple."""
    if not form.terms:
        return ir.Const(type, form.offset)
    (value, coefficient), *others = form.terms
    return value if (coefficient, form.offset, others, value.type) == (1, 0, [], type) else None


def _name(value: ir.Value) -> Hashable:
    return (value.type, repr(value.value)) if isinstance(value, ir.Const) else value
