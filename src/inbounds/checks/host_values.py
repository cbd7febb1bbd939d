"""Finds the values that follow from a launch's arguments and grid alone, and writes their host expressions.

Floats need care: the launching thread may flush denormals or round in another way than the kernel. So a value
that depends on a float can make `ib.require` refuse a launch, but the prover is never given it.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.checks.conditions import All, Equals, Multiple, NotNegative, Some, Test
from inbounds.checks.host_expressions import VARIABLE
from inbounds.checks.polynomial import Atom, Polynomial
from inbounds.ir import nodes as ir
from inbounds.ir.ops import REMOVABLE, Opcode
from inbounds.ir.types import Pointer, boolean

_LONGEST, _MOST_PARENTHESES = 2000, 120  # Python refuses to nest more than 200

_WRAPPING = {
    Opcode.ADD: "{} + {}",
    Opcode.SUB: "{} - {}",
    Opcode.MUL: "{} * {}",
    Opcode.FLOORDIV: "{} // ({} or 1)",
    Opcode.SHL: "{} << count({})",
}
_PLAIN = {
    Opcode.MOD: "({} % ({} or 1))",
    Opcode.MIN: "min({}, {})",
    Opcode.MAX: "max({}, {})",
    Opcode.AND: "({} & {})",
    Opcode.OR: "({} | {})",
    Opcode.XOR: "({} ^ {})",
    Opcode.SHR: "({} >> count({}))",
}
_ON_ANY_TYPE = {
    Opcode.EQ: "({} == {})",
    Opcode.NE: "({} != {})",
    Opcode.LT: "({} < {})",
    Opcode.LE: "({} <= {})",
    Opcode.SELECT: "({1} if {0} else {2})",
}


class HostValues:
    """Maps each IR value that the host can compute to its expression, and writes tests as expressions."""

    def __init__(self, program: ir.Program) -> None:
        self.texts: dict[ir.Value, str | None] = {}
        self.inexact: set[ir.Value] = set()
        """The values whose expressions depend on a float."""
        self.names = {f"d{axis}": f"grid_size({axis})" for axis in range(3)}
        """How the user would write each variable."""
        axes = [parameter for parameter in program.parameters if parameter.role is ir.Role.DOMAIN]
        for position, parameter in enumerate(program.parameters):
            variable = f"d{axes.index(parameter)}" if parameter in axes else f"w{position}"
            self.texts[parameter] = variable
            self.names[variable] = (
                f"&{parameter.name}" if parameter.type is Pointer.GLOBAL else parameter.name
            )
        self._region(program.body.body)

    def _region(self, region: ir.Region) -> None:
        for node in region:
            for inner in node.regions:
                self._region(inner)
            if isinstance(node, ir.Op) and len(node.results) == 1:
                self._define(node.results[0], self._operation(node), node.args)
            elif isinstance(node, ir.If) and node.results and self.text(node.args[0]) and _only_chooses(node):
                for position, result in enumerate(node.results):
                    operands = [node.args[0], *(region[-1].args[position] for region in node.regions)]
                    texts = [self.text(operand) for operand in operands]
                    if None not in texts and not isinstance(result.type, Pointer):
                        self._define(result, _ON_ANY_TYPE[Opcode.SELECT].format(*texts), operands)

    def _define(self, value: ir.Value, text: str | None, operands: Sequence[ir.Value]) -> None:
        if text and len(text) <= _LONGEST and text.count("(") <= _MOST_PARENTHESES:
            self.texts[value] = text
            if any(each in self.inexact or getattr(each.type, "is_float", False) for each in operands):
                self.inexact.add(value)

    def _operation(self, op: ir.Op) -> str | None:
        if op.code is Opcode.GRID_SIZE:
            return f"d{op.attribute}"
        args, type = [self.text(arg) for arg in op.args], op.results[0].type
        if None in args or isinstance(type, Pointer):
            return None
        if op.code is Opcode.CAST:
            source = op.args[0].type
            widens = (
                not (source.is_float or type.is_float) and type.holds(source.min) and type.holds(source.max)
            )
            return args[0] if widens else f"{type.name}({args[0]})"
        if op.code in _ON_ANY_TYPE:
            return _ON_ANY_TYPE[op.code].format(*args)
        if op.code in _WRAPPING and type.is_integer:
            return f"{type.name}({_WRAPPING[op.code].format(*args)})"
        return _PLAIN[op.code].format(*args) if op.code in _PLAIN else None

    def of(self, value: ir.Value) -> str | None:
        """The expression of an integer or a bool, if it is sure to have the kernel's value."""
        return None if value in self.inexact else self.text(value)

    def text(self, value: ir.Value) -> str | None:
        """The expression of any value, even one that depends on a float, or None if it has none."""
        if isinstance(value, ir.Const):
            return repr(bool(value.value) if value.type is boolean else value.value)
        return self.texts.get(value)

    def readable(self, expression: str) -> str:
        """An expression with its variables renamed to what the user would write."""
        return VARIABLE.sub(lambda match: self.names[match[0]], expression)

    def test(self, test: Test) -> str:
        """The expression of a test."""
        match test:
            case NotNegative(poly):
                left = Polynomial({monomial: -own for monomial, own in poly.items() if own < 0})
                return f"{self._sum(left)} <= {self._sum(poly + left)}"
            case Multiple(poly, modulus):
                return f"{self._sum(poly, enclosed=True)} % {modulus} == 0"
            case Equals(value, truth):
                return f"{'' if truth else 'not '}{self.of(value)}"
            case All(parts) | Some(parts):
                texts = sorted(map(self.test, parts), key=len)
                return f"({(' and ' if isinstance(test, All) else ' or ').join(texts)})"
        return repr(test)

    def _sum(self, poly: Polynomial, enclosed: bool = False) -> str:
        terms = [
            " * ".join([*[str(own)][: own != 1 or not monomial], *map(self._atom, monomial)])
            for monomial, own in sorted(poly.items(), reverse=True)
        ]
        text = " + ".join(terms).replace("+ -", "- ") or "0"
        return f"({text})" if enclosed and " " in text else text

    def _atom(self, atom: Atom) -> str:
        if atom.quotient:
            return f"({self._sum(atom.quotient[0], enclosed=True)} // {atom.quotient[1]})"
        text = atom.value and self.of(atom.value)
        assert text
        return text


def _only_chooses(branch: ir.If) -> bool:
    """Whether each arm does nothing but compute the results."""
    return all(
        isinstance(region[-1], ir.Jump)
        and region[-1].target is branch
        and all(
            isinstance(node, ir.AnyCheck)
            or (isinstance(node, ir.Op) and node.code in REMOVABLE)
            or (isinstance(node, ir.If) and _only_chooses(node))
            for node in region[:-1]
        )
        for region in branch.regions
    )
