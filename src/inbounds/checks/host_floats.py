"""The f64 arithmetic that follows from a launch's arguments alone, such as `1 - beta`.

Such arithmetic keeps Python's precision. Most GPUs are slow at f64, so the launcher computes it and passes
the results as extra parameters.
"""

from __future__ import annotations

from inbounds.checks.host_values import HostValues
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import f32, f64

_MOST_WORDS = 32
_OPERATORS = {Opcode.ADD: "({} + {})", Opcode.SUB: "({} - {})", Opcode.MUL: "({} * {})", Opcode.NEG: "(-{})"}


class HostFloats(HostValues):
    """Finds the f64 values that the host can compute.

    Their expressions may also call `divide`, `libm` with a function's name, and `single` to round to f32.
    """

    def __init__(self, program: ir.Program) -> None:
        self.computed: set[ir.Value] = set()
        """The floats that have an expression with some arithmetic in it."""
        super().__init__(program)
        self.computed &= self.texts.keys()
        nodes = (node for node in ir.walk(program.body.body) if self.computed.isdisjoint(node.results))
        used = dict.fromkeys(arg for node in nodes for arg in node.args if arg in self.computed)
        if len(used) > _MOST_WORDS:
            self.computed, used = set(), {}
        self.passed = {value: str(self.texts[value]) for value in used}
        """The expression of each of those floats that the rest of the kernel uses."""

    def _operation(self, op: ir.Op) -> str | None:
        args, (result,) = [self.text(arg) for arg in op.args], op.results
        if None in args or not args or op.args[0].type is not f64:
            return super()._operation(op)
        if op.code is Opcode.CAST and result.type is f32 and op.args[0] in self.computed:
            text = f"single({args[0]})"
        elif op.code is Opcode.DIV:
            text = "divide({}, {})".format(*args)
        elif op.code is Opcode.MATH:
            text = f"libm({op.attribute!r}, {', '.join(map(str, args))})"
        elif op.code in _OPERATORS:
            text = _OPERATORS[op.code].format(*args)
        else:
            return super()._operation(op)
        self.computed.add(result)
        return text
