"""Comprehensions and generator expressions.

A list is made at once. A generator is an iterator, whose code is translated where its items are taken.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from inbounds.frontend import control, iteration, operators, source
from inbounds.frontend.context import Context, Join, Variables
from inbounds.frontend.iteration import Expansion, RunTimeLength, Visit
from inbounds.frontend.values import ListValue
from inbounds.ir import nodes as ir
from inbounds.ir.ops import PURE


class Comprehension:
    """The translation of one comprehension. `evaluate` and `test` are those of `expressions`."""

    def __init__(
        self,
        cx: Context,
        node: ast.ListComp | ast.GeneratorExp,
        evaluate: Callable[[Context, ast.expr], Any],
        test: Callable[[Context, ast.expr], Any],
    ) -> None:
        names = frozenset(name for clause in node.generators for name in source.assigned_in(clause))
        self.frame = dataclasses.replace(cx.frame, local_names=names, enclosing=cx.frame, declared={})
        self.cx, self.node, self.evaluate, self.test = cx, node, evaluate, test
        self.outermost = iteration.unwrapped(cx, evaluate(cx, node.generators[0].iter))

    def as_list(self) -> ListValue:
        try:
            return ListValue(self.expand(self.node.generators, self.outermost, may_defer=False))
        except RunTimeLength:
            self.cx.fail("the `if` of a list must be known at compile time; use a generator")

    def as_iterator(self) -> iteration.Iterator:
        cx, clauses, over = self.cx, self.node.generators, self.outermost
        if len(clauses) == 1 and not clauses[0].ifs and iteration.is_counted(over):
            return iteration.mapped(cx, over, self.result_for, source.text_of(clauses[0].iter))
        return iteration.Iterator(
            cx.loops(),
            "a generator with an `if` or a second `for`",
            functools.partial(self.nest, clauses, over),
            functools.partial(self.expand, clauses, over, may_defer=True),
        )

    def searched(self, wanted: bool) -> Any:
        """The argument of `any`, which wants a true item, or of `all`. Python makes every item of a list."""
        cx, is_list = self.cx, isinstance(self.node, ast.ListComp)
        iterator = self.as_iterator()
        before, size, undo = dict(cx.variables), len(cx.region), cx.checkpoint()
        items = iteration.expanded(cx, iterator)
        if items is not iterator:
            if is_list or self.is_unobservable(cx.region[size:], before):
                return items
            undo()
            return (iteration.search(cx, iteration.one_by_one(cx, iterator), wanted),)
        if not is_list:
            return items
        kind = ast.BitOr if wanted else ast.BitAnd
        return (iteration.fold(cx, items, not wanted, lambda *pair: operators.combine(cx, kind, [*pair])),)

    def is_unobservable(self, code: ir.Region, before: Variables) -> bool:
        """Whether code that was just translated can neither fail nor change anything, so needs no guard."""
        return all(self.cx.variables.get(key) is value for key, value in before.items()) and all(
            node.code in PURE if isinstance(node, ir.Op) else isinstance(node, ir.If | ir.Scope | ir.Jump)
            for node in ir.walk(code)
        )

    def expand(self, clauses: list[ast.comprehension], items: Any, may_defer: bool) -> Expansion:
        """Unrolls the clauses. Between two items, the current frame is that of whatever takes them."""
        cx, clause = self.cx, clauses[0]
        items = iteration.unwrapped(cx, items)
        if not (may_defer or iteration.may_expand(items)):
            items = tuple(iteration.unrolled(cx, items))
        for item in iteration.one_by_one(cx, items):
            with cx.entering(self.frame):
                cx.assign(clause.target, item)
                if not all(map(self.is_met, clause.ifs)):
                    continue
                value = self.evaluate(cx, clauses[1].iter if clauses[1:] else self.node.elt)
            yield from self.expand(clauses[1:], value, may_defer) if clauses[1:] else [value]
        if clauses is self.node.generators:
            cx.forget(self.frame)

    def is_met(self, condition: ast.expr) -> bool:
        if not isinstance(holds := self.test(self.cx, condition), bool):
            raise RunTimeLength
        return holds

    def result_for(self, item: Any) -> Any:
        with self.cx.entering(self.frame):
            self.cx.assign(self.node.generators[0].target, item)
            result = self.evaluate(self.cx, self.node.elt)
        self.cx.forget(self.frame)
        return result

    def nest(self, clauses: list[ast.comprehension], items: Any, statement: ast.stmt, visit: Visit) -> None:
        """Translates a loop for each clause. The current frame is that of whatever takes the items."""
        cx, clause = self.cx, clauses[0]

        def step(item: Any, join: Join) -> None:
            with cx.entering(self.frame):
                cx.assign(clause.target, item)
                for condition in clause.ifs:
                    control.branch(cx, self.test(cx, condition), lambda: None, lambda: control.jump(cx, join))
                value = self.evaluate(cx, clauses[1].iter if clauses[1:] else self.node.elt)
            if clauses[1:]:
                self.nest(clauses[1:], value, statement, visit)
            else:
                visit(value, join)

        iteration.each(cx, items, statement, step, source.text_of(clause.iter))
