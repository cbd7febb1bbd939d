"""`2 ** n` for an integer `n`, which in Python is an integer or, if `n` is negative, a float.

It is emitted as a shift behind a check that `n` is not negative. A conversion to a float is computed from `n`
instead, so a power that is only used as a float needs neither the shift nor the check.
"""

from __future__ import annotations

from typing import NamedTuple

from inbounds.ir import nodes as ir
from inbounds.ir import simplify


class Power(NamedTuple):
    exponent: ir.Value
    site: ir.Site


def drop_unused_checks(program: ir.Program, powers: dict[ir.Value, Power]) -> None:
    """Removes the checks of powers whose shifts are unused. The program must have been simplified."""
    if not powers:
        return
    nodes = [program.body, *ir.walk(program.body.body)]
    used = {arg for node in nodes for arg in node.args}
    unused = {id(power.site) for value, power in powers.items() if value not in used}
    for region in (region for node in nodes for region in node.regions):
        region[:] = [node for node in region if not (isinstance(node, ir.Check) and id(node.site) in unused)]
    simplify.remove_unused(program)
