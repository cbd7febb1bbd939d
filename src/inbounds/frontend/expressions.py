"""Translating expressions."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from inbounds.frontend import (
    arrays,
    attributes,
    calls,
    control,
    inlining,
    iteration,
    memory,
    numbers,
    operators,
    small_arrays,
    source,
    special_methods,
)
from inbounds.frontend.comprehensions import Comprehension
from inbounds.frontend.context import CallFrame, Context
from inbounds.frontend.formatting import FormatField, FormattedText
from inbounds.frontend.tiles import elementwise, gathers, grids, subscripts
from inbounds.frontend.tiles.values import TileGrid
from inbounds.frontend.values import (
    AnyTile,
    ListValue,
    LoopVariable,
    Number,
    Ragged,
    RecordReference,
    SmallArray,
    Unusable,
    View,
    describe,
    is_static,
    known,
    lift,
)
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.language import environment
from inbounds.support.errors import CompileError

_UNASSIGNED = Unusable("is unbound here: nothing has assigned it yet")


def evaluate(cx: Context, node: ast.expr) -> Any:
    """Translates an expression, and gives its value: a constant, or one of the classes in `values`."""
    outer, cx.where = cx.where, cx.frame.locate(node)  # `cx.at` would cost more than most expressions do.
    try:
        if type(node) not in _RULES:
            cx.fail(f"{_NAMES.get(type(node), 'this kind of expression')} is not supported in a kernel")
        return _RULES[type(node)](cx, node)
    finally:
        cx.where = outer


def test(cx: Context, node: ast.expr) -> bool | ir.Value:
    """Translates an expression as a condition. Only its truth matters, so its parts need not share a type."""
    with cx.at(node):
        if isinstance(node, ast.BoolOp):
            parts = [functools.partial(_tested, cx, value) for value in node.values]
            return numbers.truth(cx, _short_circuit(cx, isinstance(node.op, ast.And), parts))
        return numbers.truth(cx, evaluate(cx, node))


def _tested(cx: Context, node: ast.expr) -> bool | Number:
    holds = test(cx, node)
    return holds if isinstance(holds, bool) else Number(holds)


def _short_circuit(cx: Context, conjunction: bool, parts: Sequence[Callable[[], Any]]) -> Any:
    first = parts[0]()
    if len(parts) == 1:
        return first

    def decided() -> Any:
        return not conjunction if isinstance(first, Number) and first.type.bits == 1 else first

    arms = (lambda: _short_circuit(cx, conjunction, parts[1:]), decided)
    return control.branch(cx, numbers.truth(cx, first), *(arms if conjunction else arms[::-1]))


def _boolean(cx: Context, node: ast.BoolOp) -> Any:
    parts = [functools.partial(evaluate, cx, value) for value in node.values]
    return _short_circuit(cx, isinstance(node.op, ast.And), parts)


def _compare(cx: Context, node: ast.Compare) -> Any:
    operands = [evaluate(cx, node.left)]

    def link(kind: ast.cmpop, right: ast.expr) -> Any:
        operands.append(evaluate(cx, right))
        return operators.compare(cx, type(kind), operands[-2], operands[-1])

    links = zip(node.ops, node.comparators, strict=True)
    return _short_circuit(cx, True, [functools.partial(link, *pair) for pair in links])


def _binary(cx: Context, node: ast.BinOp) -> Any:
    left, right = evaluate_all(cx, [node.left, node.right])
    is_negated = isinstance(node.right, ast.UnaryOp) and isinstance(node.right.op, ast.USub)
    if isinstance(node.op, ast.Pow) and is_negated and not is_static(right):  # as in `2 ** -i`
        left = float(left) if isinstance(left, int) else left
    return operators.binary(cx, type(node.op), left, right)


def _unary(cx: Context, node: ast.UnaryOp) -> Any:
    operand = _tested(cx, node.operand) if isinstance(node.op, ast.Not) else evaluate(cx, node.operand)
    return operators.unary(cx, type(node.op), operand)


def _conditional(cx: Context, node: ast.IfExp) -> Any:
    holds = test(cx, node.test)
    return control.branch(cx, holds, lambda: evaluate(cx, node.body), lambda: evaluate(cx, node.orelse))


def _name(cx: Context, node: ast.Name) -> Any:
    frame: CallFrame | None = cx.frame
    while frame and node.id not in frame.local_names:
        frame = frame.enclosing
    if frame is None:
        try:
            return lift(environment.read("name", cx.frame.function, node.id))
        except KeyError:
            cx.fail(f"the name `{node.id}` is not defined")
    value = cx.variables.get((frame, node.id), _UNASSIGNED)
    if isinstance(value, Unusable):
        merge = (
            f"The paths meet after line {value.where.lineno}: {value.where.line.strip()}"
            if value.where
            else ""
        )
        raise CompileError(f"`{node.id}` {value.reason}", cx.where, after=merge)
    if isinstance(value, LoopVariable):
        site = cx.site(
            ir.Failure.ASSERTION, detail=f"`{node.id}` is unbound, since its loop had no iteration"
        )
        cx.check(numbers.condition(cx, value.is_bound), site)
        return value.value
    if isinstance(value, SmallArray | tuple):
        small_arrays.note_read(cx, value)
    return value


def _named(cx: Context, node: ast.NamedExpr) -> Any:
    value = evaluate(cx, node.value)
    cx.assign(node.target, value)
    return value


def evaluate_all(cx: Context, nodes: Sequence[ast.expr]) -> Iterator[Any]:
    """Evaluates a list of expressions, expanding each `*starred` one."""
    for node in nodes:
        if isinstance(node, ast.Starred):
            yield from iteration.unrolled(cx, evaluate(cx, node.value))
        else:
            yield evaluate(cx, node)


def _subscript_item(cx: Context, node: ast.expr) -> Any:
    match node:
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))) if number > 0:
            return memory.FromEnd(-number)
        case ast.Slice(lower=lower, upper=upper, step=step):
            low, high = (bound and _subscript_item(cx, bound) for bound in (lower, upper))
            return slice(low, high, step and evaluate(cx, step))
    return evaluate(cx, node)


def _subscript_key(cx: Context, node: ast.expr) -> Any:
    if isinstance(node, ast.Tuple) and not any(isinstance(item, ast.Starred) for item in node.elts):
        return tuple(_subscript_item(cx, item) for item in node.elts)
    return _subscript_item(cx, node)


def subscript_items(cx: Context, node: ast.expr) -> list[Any]:
    return _items_of(_subscript_key(cx, node))


def _array_items(cx: Context, node: ast.expr) -> list[Any]:
    """The items of a subscript of something that would be a NumPy array in Python."""
    memory.refuse_advanced_index(cx, key := _subscript_key(cx, node))
    return _items_of(key)


def _items_of(key: Any) -> list[Any]:
    return list(key) if isinstance(key, tuple) else [key]


def place(cx: Context, owner: Any, node: ast.Subscript) -> View | gathers.Elements | None:
    """The memory that a subscript names, if its owner is in memory."""
    owner, subject = memory.as_view(cx, owner), source.text_of(node.value)
    if isinstance(owner, View):
        return _place_in_view(cx, owner, _subscript_key(cx, node.slice), subject)
    if not isinstance(owner, Ragged | RecordReference):
        return None
    items = subscript_items(cx, node.slice)
    if isinstance(owner, Ragged):
        if len(items) != 1 or isinstance(items[0], slice):
            cx.fail(f"a list of arrays takes one index: write `{subject}[i][j]`")
        return memory.ragged_item(cx, owner, items[0], subject)
    for field in owner.record.fields:
        if items == [field.name]:
            return memory.field_of(cx, owner, field)
    cx.fail(f"{describe(owner)} is indexed by the name of a field")


def _place_in_view(cx: Context, view: View, key: Any, subject: str) -> View | gathers.Elements:
    memory.refuse_advanced_index(cx, key)
    if elementwise.has_tile(items := _items_of(key)):
        return gathers.Elements(cx, view, items, subject)
    return memory.narrow(cx, view, items, subject)


def has_item_method(cx: Context, owner: Any, node: ast.Subscript, name: str) -> bool:
    """Whether a special method takes a subscript. The name of a record's field always names the field."""
    if isinstance(owner, RecordReference) and isinstance(getattr(node.slice, "value", None), str):
        return False
    return not is_static(owner) and special_methods.find(cx, owner, name) is not None


def method_key(cx: Context, node: ast.Subscript) -> Any:
    """A subscript as `__getitem__` and `__setitem__` receive it."""

    def key(part: ast.expr) -> Any:
        if isinstance(part, ast.List):
            cx.fail("a list cannot be a subscript; take the items one by one")
        if isinstance(part, ast.Slice):
            return _constant_key(cx, _subscript_item(cx, part))
        if isinstance(part, ast.Tuple) and not any(isinstance(item, ast.Starred) for item in part.elts):
            return tuple(map(key, part.elts))
        return evaluate(cx, part)

    return key(node.slice)


def _subscript(cx: Context, node: ast.Subscript) -> Any:
    owner, subject = evaluate(cx, node.value), source.text_of(node.value)
    if small_arrays.is_constant_array(owner):
        owner = small_arrays.from_numpy(owner)
    if isinstance(owner, SmallArray) and isinstance(node.slice, ast.List):
        return cx.invoke(np.take, [owner, evaluate(cx, node.slice), 0], {})
    if has_item_method(cx, owner, node, "__getitem__"):
        return special_methods.call(cx, owner, "__getitem__", method_key(cx, node))
    found: View | gathers.Elements | None
    if isinstance(owner := memory.as_view(cx, owner), View):
        if arrays.is_index_array(key := _subscript_key(cx, node.slice)):
            return cx.invoke(np.take, [owner, key, 0], {})
        found = _place_in_view(cx, owner, key, subject)
    else:
        found = place(cx, owner, node)
    if found:
        return found.gather() if isinstance(found, gathers.Elements) else memory.read(cx, found)
    if isinstance(owner, TileGrid):
        return grids.read(cx, grids.narrow(cx, owner, subscript_items(cx, node.slice), subject))
    if isinstance(owner, AnyTile):
        return subscripts.subscript(cx, owner, _array_items(cx, node.slice), subject)
    if isinstance(owner, arrays.ArrayExpression):
        return arrays.subscript(cx, owner, _array_items(cx, node.slice), subject)
    if isinstance(owner, np.ndarray):
        cx.fail(
            f"`{subject}` is a NumPy array from outside; pass it as an argument, or wrap it in `ib.table`"
        )
    if not isinstance(owner, tuple) and not is_static(owner):
        cx.fail(f"`{subject}` is {describe(owner)}, which cannot be indexed")
    items = subscript_items(cx, node.slice)
    keys = [_constant_key(cx, item) for item in items]
    if all(map(is_static, keys)):
        return operators.at_compile_time(
            cx, operator.getitem, owner, keys[0] if len(keys) == 1 else tuple(keys)
        )
    if not isinstance(owner, tuple) or not owner or len(items) != 1:
        cx.fail(f"`{subject}` cannot be indexed at run time; make it an `ib.table`")
    index = memory.checked_index(cx, items[0], [memory.int64(len(owner))], 0, subject)
    return _choose(cx, owner, index, 0)


def _constant_key(cx: Context, item: Any) -> Any:
    if isinstance(item, slice):
        parts = tuple(_constant_key(cx, part) for part in (item.start, item.stop, item.step))
        if not is_static(parts):
            cx.fail("the bounds of this slice must be known at compile time")
        return slice(*parts)
    return item.offset if isinstance(item, memory.FromEnd) else known(item)


def _choose(cx: Context, items: tuple[Any, ...], index: ir.Value, first: int) -> Any:
    """Selects item `index - first` of a tuple at run time, by a binary tree of branches."""
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return control.branch(
        cx,
        cx.op(Opcode.LT, index, first + half),
        lambda: _choose(cx, items[:half], index, first),
        lambda: _choose(cx, items[half:], index, first + half),
    )


def _call(cx: Context, node: ast.Call) -> Any:
    callee = evaluate(cx, node.func)
    match node.args:  # A list that is reduced at once need not exist, so it may have any length.
        case [ast.ListComp() | ast.GeneratorExp() as items] if callee is any or callee is all:
            args = [Comprehension(cx, items, evaluate, test).searched(callee is any)]
        case [ast.ListComp() as items, *rest] if any(callee is each for each in (sum, min, max)):
            iterator = Comprehension(cx, items, evaluate, test).as_iterator()
            args = [iteration.expanded(cx, iterator), *evaluate_all(cx, rest)]
        case _:
            args = list(evaluate_all(cx, node.args))
    if any(keyword.arg is None for keyword in node.keywords):
        cx.fail("`**` arguments are not supported in a kernel")
    keywords = {str(keyword.arg): evaluate(cx, keyword.value) for keyword in node.keywords}
    cx.call = node
    return calls.call(cx, callee, args, keywords)


def _formatted(cx: Context, node: ast.JoinedStr) -> FormattedText:
    pieces = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            spec = (
                _formatted(cx, part.format_spec).constant(cx)
                if isinstance(part.format_spec, ast.JoinedStr)
                else ""
            )
            pieces.append(FormatField(evaluate(cx, part.value), spec))
        else:
            pieces.append(FormatField(evaluate(cx, part), ""))
    return FormattedText(tuple(pieces))


_RULES: dict[type, Callable[[Context, Any], Any]] = {
    ast.Attribute: lambda cx, node: attributes.get(
        cx, evaluate(cx, node.value), node.attr, source.text_of(node.value)
    ),
    ast.BinOp: _binary,
    ast.BoolOp: _boolean,
    ast.Call: _call,
    ast.Compare: _compare,
    ast.Constant: lambda cx, node: node.value,
    ast.GeneratorExp: lambda cx, node: Comprehension(cx, node, evaluate, test).as_iterator(),
    ast.IfExp: _conditional,
    ast.JoinedStr: _formatted,
    ast.Lambda: lambda cx, node: inlining.closure(cx, node, evaluate),
    ast.List: lambda cx, node: ListValue(evaluate_all(cx, node.elts)),
    ast.ListComp: lambda cx, node: Comprehension(cx, node, evaluate, test).as_list(),
    ast.Name: _name,
    ast.NamedExpr: _named,
    ast.Subscript: _subscript,
    ast.Tuple: lambda cx, node: tuple(evaluate_all(cx, node.elts)),
    ast.UnaryOp: _unary,
}
_NAMES: dict[type, str] = {
    ast.Await: "`await`",
    ast.Dict: "a dict",
    ast.DictComp: "a dict",
    ast.Set: "a set",
    ast.SetComp: "a set",
    ast.Yield: "the value of a `yield`",
    ast.YieldFrom: "the value of a `yield`",
}
