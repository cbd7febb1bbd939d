"""The IR verifier. A program that breaks its rules shows a bug in the compiler, never in a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, boolean

_SAME_TYPE = {
    Opcode.ADD,
    Opcode.SUB,
    Opcode.MUL,
    Opcode.FLOORDIV,
    Opcode.MOD,
    Opcode.MIN,
    Opcode.MAX,
    Opcode.AND,
    Opcode.OR,
    Opcode.XOR,
    Opcode.DIV,
    Opcode.NEG,
    Opcode.FMA,
    Opcode.MATH,
    Opcode.FUNNEL_LEFT,
    Opcode.FUNNEL_RIGHT,
    Opcode.BYTE_PERMUTE,
    Opcode.BIT_REVERSE,
    Opcode.WARP_SUM,
    Opcode.WARP_SCAN,
}
_ADDRESSED = ops.ATOMICS | {Opcode.LOAD, Opcode.STORE, Opcode.ELEMENT, Opcode.ADDRESS}


class VerifierError(Exception):
    """A pass has produced IR that breaks the rules."""

    def __init__(self, node: ir.Node, problem: str) -> None:
        super().__init__(f"internal error, please report it: {problem}\n{node.where.render()}")


def verify(program: ir.Program) -> None:
    _Verifier(program).node(program.body)


class _Verifier:
    def __init__(self, program: ir.Program) -> None:
        self.visible: set[ir.Value] = set(program.parameters)
        self.defined = set(self.visible)
        self.enclosing: list[ir.Node] = []
        self.left: set[ir.Node] = set()

    def region(self, owner: ir.Node, region: ir.Region, entry: Sequence[ir.Value]) -> None:
        own = list(entry)
        self.define(owner, entry)
        ended = False
        for node in region:
            if ended:
                raise VerifierError(node, "a node cannot be reached")
            ended = self.node(node)
            self.define(node, node.results)
            own += node.results
        if not ended:
            raise VerifierError(owner, "a region has no end")
        self.visible.difference_update(own)

    def define(self, node: ir.Node, values: Sequence[ir.Value]) -> None:
        if not self.defined.isdisjoint(values):
            raise VerifierError(node, "a value is defined twice")
        self.defined.update(values)
        self.visible.update(values)

    def node(self, node: ir.Node) -> bool:
        """Verifies a node, and says whether it ends its region."""
        if not all(isinstance(arg, ir.Const) or arg in self.visible for arg in node.args):
            raise VerifierError(node, "a value is used where it is not visible")
        if not _well_typed(node):
            raise VerifierError(node, f"the types {_types(node.args)} -> {_types(node.results)} are wrong")
        if isinstance(node, ir.Jump):
            if node.target not in self.enclosing:
                raise VerifierError(node, "a jump's target does not enclose it")
            self.left.add(node.target)
            return True
        if not node.regions:
            return False
        self.enclosing.append(node)
        for region in node.regions:
            self.region(node, region, [value for value in ir.definitions(node) if value not in node.results])
        self.enclosing.pop()
        return isinstance(node, ir.Loop) or not (isinstance(node, ir.For) or node in self.left)


def _types(values: Sequence[ir.Value]) -> list[object]:
    return [value.type for value in values]


def _well_typed(node: ir.Node) -> bool:
    args, results = _types(node.args), _types(node.results)
    match node:
        case ir.Op(code=code) if code in _SAME_TYPE:
            return len({*args, *results}) == 1 and node.args[0].type.bits not in (8, 16)
        case ir.Op(code=code) if code in ops.COMPARISONS:
            return args[0] is args[1] and results == [boolean]
        case ir.Op(code=Opcode.SELECT):
            return args == [boolean, *results, *results]
        case ir.Op(code=code):
            return code not in _ADDRESSED or isinstance(args[0], Pointer)
        case ir.Check() | ir.If():
            return args[0] is boolean
        case ir.RangeCheck():
            return args[0] is args[1] and node.args[0].type.is_integer
        case ir.Jump():
            return args == _types(ir.receivers(node.target))
        case ir.Loop():
            return args == _types(node.carried) and not results
        case ir.For():
            return args == [node.index.type] * 3 + results and results == _types(node.carried)
    return isinstance(node, ir.Scope)
