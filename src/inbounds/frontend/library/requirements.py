"""The rule for `ib.require`, whose precondition each launch verifies."""

from __future__ import annotations

from typing import Any

from inbounds.frontend import numbers, source
from inbounds.frontend.context import Context
from inbounds.frontend.rules import implements
from inbounds.ir import nodes as ir
from inbounds.language import control


@implements(control.require)
def _require(cx: Context, condition: Any) -> None:
    if not all(isinstance(join.node, ir.Scope) and not join.jumps for join in cx.joins):
        cx.fail("`ib.require` holds for the whole launch; move it before any loop, branch or early exit")
    text = source.text_of(cx.call.args[0]) if cx.call and cx.call.args else cx.where.text
    cx.check(numbers.condition(cx, condition), cx.site(ir.Failure.REQUIREMENT, detail=text))
