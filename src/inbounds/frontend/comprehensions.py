"""Comprehensions and generator expressions.

One whose length is known at compile time is a tuple. Any other generator is an iterator, whose code is
translated inside the loop that takes its items. One that is written in `any` or `all` stops early.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from inbounds.frontend import control, iteration, operators, source
from inbounds.frontend.context import Context, Join, Variables
from inbounds.frontend.iteration import Visit
from inbounds.ir import nodes as ir
from inbounds.ir.ops import PURE


class _RunTimeLength(Exception):
    """Raised when the expansion of a generator meets a clause that is not known at compile time."""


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

    def value(self, may_defer: bool, stops_at: bool | None = None) -> Any:
        """The items. With `stops_at`, a tuple may hold only the truth of the last one that is needed."""
        cx, clauses = self.cx, self.node.generators
        outermost = self.evaluate(cx, clauses[0].iter)
        before, size, effects = dict(cx.variables), len(cx.region), cx.effects

        def undo() -> None:
            cx.variables, cx.effects = dict(before), effects
            del cx.region[size:]

        with contextlib.suppress(_RunTimeLength):
            with self.own_scope():
                items = tuple(self.expand(clauses, outermost, may_defer))
            if stops_at is None or self.is_unobservable(cx.region[size:], before):
                return items
            undo()
            with self.own_scope():
                return (iteration.search(cx, self.expand(clauses, outermost, may_defer), stops_at),)
        undo()
        if clauses[1:] or clauses[0].ifs:
            name = "a generator with an `if` or a second `for`"
            return iteration.Iterator(cx.loops(), name, lambda *loop: self.nest(clauses, outermost, *loop))
        return iteration.mapped(cx, outermost, self.result_for, source.text_of(clauses[0].iter))

    def searched(self, wanted: bool) -> Any:
        """The argument of `any`, which wants a true item, or of `all`. Python makes every item of a list."""
        if isinstance(self.node, ast.GeneratorExp):
            return self.value(may_defer=True, stops_at=wanted)
        cx, items = self.cx, self.value(may_defer=True)
        if isinstance(items, tuple):
            return items
        kind = ast.BitOr if wanted else ast.BitAnd
        return (iteration.fold(cx, items, not wanted, lambda *pair: operators.combine(cx, kind, [*pair])),)

    def is_unobservable(self, code: ir.Region, before: Variables) -> bool:
        """Whether code that was just translated can neither fail nor change anything, so needs no guard."""
        return all(self.cx.variables.get(key) is value for key, value in before.items()) and all(
            node.code in PURE if isinstance(node, ir.Op) else isinstance(node, ir.If | ir.Scope | ir.Jump)
            for node in ir.walk(code)
        )

    @contextlib.contextmanager
    def own_scope(self) -> Iterator[None]:
        with self.cx.entering(self.frame):
            yield
        self.cx.forget(self.frame)

    def expand(self, clauses: list[ast.comprehension], items: Any, may_defer: bool) -> Iterator[Any]:
        cx = self.cx
        if may_defer and not iteration.is_unrolled(items):
            raise _RunTimeLength
        for item in iteration.unrolled(cx, items):
            cx.assign(clauses[0].target, item)
            filters = [self.test(cx, condition) for condition in clauses[0].ifs]
            if not all(isinstance(holds, bool) for holds in filters):
                if may_defer:
                    raise _RunTimeLength
                cx.fail("the `if` of a list must be known at compile time; use a generator")
            if all(filters) and clauses[1:]:
                yield from self.expand(clauses[1:], self.evaluate(cx, clauses[1].iter), may_defer)
            elif all(filters):
                yield self.evaluate(cx, self.node.elt)

    def result_for(self, item: Any) -> Any:
        with self.own_scope():
            self.cx.assign(self.node.generators[0].target, item)
            return self.evaluate(self.cx, self.node.elt)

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
