"""The wording of `explain` and of strict mode: why a check was removed or kept, and how to remove it."""

from __future__ import annotations

from inbounds.checks.prover import Finding
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32


def subject(check: ir.AnyCheck) -> str:
    """What a check is about, such as "axis 0 of out"."""
    site = check.site
    if site.failure is ir.Failure.DIVISION:
        return "not zero"
    if site.failure is ir.Failure.LAYOUT:
        return f"layout of {site.subject}"
    return f"axis {site.axis} of {site.subject}"


def proof(finding: Finding) -> str:
    """Why a proved check cannot fail."""
    if finding.index and finding.by_range:
        return f"the index is {_span(*finding.index[:2])}"
    return "it follows from the conditions, loop bounds and checks on the way here"


def _span(low: int, high: int) -> str:
    return str(low) if low == high else f"from {low} to {high}"


def obstacle(check: ir.AnyCheck, finding: Finding) -> str:
    """Why a check stays in the kernel."""
    if finding.before:
        return f"it can only be hoisted, as it depends on {_origin(finding.obstacle)}"
    if check.site.failure is ir.Failure.DIVISION:
        return "nothing shows that this is not zero"
    if isinstance(check, ir.Check):
        return f"nothing rules out that `{check.site.subject}` {check.site.detail.pattern}"
    risks = ["be negative"][: not finding.lower] + ["pass the end"][: not finding.upper]
    small = finding.index and max(-finding.index.low, finding.index.high) < i32.max >> 2
    span = f", is {_span(*finding.index[:2])}" if finding.index and small else ""
    return f"the index depends on {_origin(finding.obstacle)}{span}, and may {' or '.join(risks)}"


def _origin(node: ir.Node | None) -> str:
    if node is None:
        return "values that are known only in the kernel"
    quoted = f"`{node.where.text}` (line {node.where.lineno})"
    if isinstance(node, ir.Loop | ir.For):
        return f"a value that changes in the loop on line {node.where.lineno}"
    if not isinstance(node, ir.Op):
        return f"which way was taken at {quoted}"
    if node.code is Opcode.LOAD or node.code in ops.ATOMICS:
        return f"{quoted}, which is loaded from memory"
    if node.code in ops.COLLECTIVES:
        return f"{quoted}, which comes from other threads"
    if node.code in (Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.CAST):
        return f"{quoted}, which may wrap"
    return quoted


def remedy(check: ir.AnyCheck, finding: Finding) -> str:
    """Advice on how to make a check provable."""
    site = check.site
    if site.failure is ir.Failure.DIVISION:
        return "Test it with an `if`, or keep it above 0 with `max`."
    if isinstance(check, ir.Check):
        return "Make the view once, from an argument, and keep offsets multiples of the vector's length."
    extent = f"{site.subject}.shape[{site.axis}]" if site.axis else f"len({site.subject})"
    guard = f"{'0 <= ' * (not finding.lower)}i{f' < {extent}' * (not finding.upper)}"
    return f"A guard such as `if {guard}:`, a clamp or a mask would prove it."
