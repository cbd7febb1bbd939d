"""Loop-invariant code motion for factors: one that a loop does not change is stored in shared memory once."""

from __future__ import annotations

from inbounds.ir import nodes as ir
from inbounds.ir import ops, staging
from inbounds.ir.copier import PartialCopier
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, i32


def hoist(program: ir.Program, shared_limit: int) -> None:
    """Gives such factors storage of their own, in place, while they take at most half of what is free."""
    room = (shared_limit - staging.shared_bytes(program, ())) // 2
    for region in program.regions():
        for loop in [node for node in region if isinstance(node, ir.For)]:
            for op in _spills(loop):
                if (nbytes := op.attribute.matrix.nbytes) <= room and (code := _invariant_code(loop, op)):
                    room -= nbytes
                    _Hoister(program).move(op, code, loop, region)


def _spills(loop: ir.For) -> list[ir.Op]:
    """The factors that every iteration stores, and that the tensor cores cannot read from registers."""
    return [op for op in staging.stages(loop.body, staging.Spill) if op in loop.body and not op.args[2:]]


def _invariant_code(loop: ir.For, op: ir.Op) -> list[ir.Node] | None:
    """The code that stores a factor, if it can run before the loop."""
    code, varying = staging.filling_code(loop.body, op)[0], {loop.index, *loop.carried}
    is_pure = all(isinstance(each, ir.Op) and (each.code in ops.PURE or each is op) for each in code[:-1])
    # A division may be defined only because the loop runs, or because a check in it has passed.
    divides = any(getattr(each, "code", None) in (Opcode.FLOORDIV, Opcode.MOD) for each in code)
    is_invariant = all(varying.isdisjoint(each.args) for each in ir.walk(code) if each is not op)
    return code if is_pure and is_invariant and not divides else None


class _Hoister(PartialCopier):
    def move(self, op: ir.Op, code: list[ir.Node], loop: ir.For, region: ir.Region) -> None:
        with self.inside(declaration := list[ir.Node]()):
            storage = self.op(Opcode.SHARED, type=Pointer.SHARED, attribute=op.attribute.matrix.nbytes)
        self.copies[op.results[0]] = storage
        self.emit(Opcode.BARRIER)
        self.nodes(node for node in code if node is not op)
        self.emit(Opcode.AWAIT_COPIES)
        self.emit(Opcode.BARRIER)
        region[region.index(loop) : region.index(loop)] = self.region
        self.original.body.body[:0] = declaration
        staging.drop_fills(loop.body, op.results)
        op.code, op.args, op.attribute = Opcode.ELEMENT, [storage, ir.Const(i32, 0), ir.Const(i32, 1)], None
