"""Generator functions. One is inlined where its items are taken, with the loop's body at each `yield`."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable
from typing import Any

from inbounds.frontend import control, iteration, source
from inbounds.frontend.context import CallFrame, Consumer, Context, Join


def start(cx: Context, frame: CallFrame, run: Callable[[CallFrame], Any]) -> iteration.Iterator:
    """The result of calling a generator function. `run` translates its body in a frame."""

    def loop(statement: ast.stmt, visit: iteration.Visit) -> None:
        taker, calls = cx.frame, list(cx.calls)

        def take(item: Any) -> None:
            inner, cx.calls = cx.calls, list(calls)  # The loop's body may call this generator again.
            try:
                with cx.entering(taker):
                    control.scope(cx, lambda join: visit(item, join))
            finally:
                cx.calls = inner

        consumer = Consumer(take, taker.assigned_by(statement))
        run(dataclasses.replace(frame, consumer=consumer, declared={}, loops=[]))

    return iteration.Iterator(cx.loops(), f"the generator `{frame.name}`", loop)


def give(cx: Context, statement: ast.Expr, value: Any) -> None:
    """Translates a `yield` or a `yield from` of an evaluated value."""
    if (consumer := cx.frame.consumer) is None:
        cx.fail("a kernel cannot `yield`; store its results in an array")

    def visit(item: Any, join: Join) -> None:
        consumer.take(item)

    if isinstance(statement.value, ast.Yield):
        consumer.take(value)
    else:
        iteration.each(cx, value, statement, visit, source.text_of(statement.value))
