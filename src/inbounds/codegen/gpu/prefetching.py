"""Software pipelining: a loop's threads start to copy its tiles to shared memory some iterations early.

Each tile gets a ring of stages. An iteration waits for its copies and passes a barrier, after which the
previous iteration's stage is free, and is refilled. Only arrays that nothing writes are read early, so no
result changes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from inbounds.checks import access
from inbounds.ir import nodes as ir
from inbounds.ir import ops, staging
from inbounds.ir.copier import PartialCopier
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import UNSIGNED, Pointer, i32

_STAGES = 3  # unless the kernel asks for a number
_FILLING = ops.REMOVABLE | {Opcode.STAGE, Opcode.STORE, Opcode.COPY}
NO_ROOM = "two of each tile do not fit in shared memory"
IsUnchanging = Callable[[ir.Value], bool]
_Plan = dict[ir.Op, list[ir.Node]]  # the code that makes each of a loop's fetches for a given index


def unchanging(program: ir.Program, unshared: Collection[ir.Parameter]) -> IsUnchanging:
    """A test of whether a pointer leads to memory that nothing writes while the kernel runs."""
    origins = access.analyse(program).origins

    def test(pointer: ir.Value) -> bool:
        return all(
            each in unshared or getattr(each, "code", None) is Opcode.TABLE for each in origins[pointer]
        )

    return test


def prefetch(program: ir.Program, unshared: Collection[ir.Parameter], shared_limit: int) -> None:
    """Pipelines each loop that can be, in place, with as many stages as it asks for or as fit."""
    plans, depths, _ = _plan(program, unshared, shared_limit)
    regions = {node: region for region in program.regions() for node in region if node in plans}
    rings = {
        fetch: ir.Op(
            [], [ir.Value(Pointer.SHARED)], program.body.where, Opcode.SHARED, depth * fetch.matrix.nbytes
        )
        for fetch, depth in depths.items()
    }
    program.body.body[:0] = rings.values()
    for loop, plan in plans.items():
        storage = {op: rings[op.attribute].results[0] for op in plan}
        stages = min(depths[op.attribute] for op in plan)
        _Pipeliner(program, loop, plan, storage, stages).rewrite(regions[loop])


def obstacles(program: ir.Program, unshared: Collection[ir.Parameter], shared_limit: int) -> dict[ir.Op, str]:
    """Why each fetch in a loop cannot be made early."""
    return _plan(program, unshared, shared_limit)[2]


def _plan(
    program: ir.Program, unshared: Collection[ir.Parameter], shared_limit: int
) -> tuple[dict[ir.For, _Plan], dict[staging.Fetch, int], dict[ir.Op, str]]:
    """The loops to pipeline, the stages of each ring, and why the other fetches in loops are left."""
    is_unchanging, plans, reasons = unchanging(program, unshared), dict[ir.For, _Plan](), dict[ir.Op, str]()
    loops = (node for node in ir.walk(program.body.body) if isinstance(node, ir.For))
    owners = {node: loop for loop in loops for node in loop.body}
    for op in staging.in_loops(program, staging.Fetch):
        if (loop := owners.get(op)) is None:
            reasons[op] = f"{op.attribute.name} is not loaded in every iteration of a `for` loop"
            continue
        code, earlier = staging.filling_code(loop.body, op)
        if reason := _obstacle(loop, code, earlier, is_unchanging):
            reasons[op] = f"{op.attribute.name} {reason}"
        else:
            plans.setdefault(loop, {})[op] = code
    asked = {
        op: max(each.attribute.stages or _STAGES for each in plan) for plan in plans.values() for op in plan
    }
    room = shared_limit - staging.shared_bytes(program, {op.results[0] for op in asked})
    depths = staging.ring_depths({op.attribute: stages for op, stages in asked.items()}, room)
    return (plans, depths, reasons) if depths else ({}, {}, reasons | dict.fromkeys(asked, NO_ROOM))


def _obstacle(loop: ir.For, code: ir.Region, earlier: ir.Region, is_unchanging: IsUnchanging) -> str | None:
    """Why the code of a fetch cannot run for a later index. `earlier` is all that precedes its copies."""
    inside = list(ir.walk(code))
    operations = [node for node in inside if isinstance(node, ir.Op)]
    reads = (op.args[op.code is Opcode.COPY] for op in operations if op.code in (Opcode.LOAD, Opcode.COPY))
    if not all(map(is_unchanging, reads)):
        return "is read from, or indexed by, an array that the kernel may write"
    # The proofs about an iteration may rest on the checks and branches that lead to it.
    if stop := next(filter(ir.may_leave, earlier if loop.independent else loop.body[:-1]), None):
        return f"is loaded after a check or an exit (line {stop.where.lineno})"
    if (
        not (loop.exact and constant(loop.args[2]))
        or any(arg in loop.carried for node in inside for arg in node.args)
        or any(op.code not in _FILLING for op in operations)
        or any(node.code in ops.WRITES for node in ir.walk(code[:-1]) if isinstance(node, ir.Op))
    ):
        return "has a tile whose place does not follow from the loop's index alone"
    return None


class _Pipeliner(PartialCopier):
    """Rewrites one loop. It copies the code that fills the tiles, for other values of the loop's index."""

    def __init__(
        self,
        program: ir.Program,
        loop: ir.For,
        plan: _Plan,
        rings: dict[ir.Op, ir.Value],
        stages: int,
    ) -> None:
        super().__init__(program)
        self.loop, self.plan, self.rings, self.stages = loop, plan, rings, stages
        self.where, self.unsigned = loop.where, UNSIGNED[loop.index.type.itemsize]
        self.start, self.stop, self.step = loop.args[:3]

    def rewrite(self, region: ir.Region) -> None:
        loop, ahead, type = self.loop, self.stages - 1, self.loop.index.type
        self.emit(Opcode.AWAIT_COPIES, attribute=0)  # An earlier run of the loop may have been left half way.
        self.emit(Opcode.BARRIER)
        prologue = ir.For(
            [ir.Const(type, n) for n in (0, ahead, 1)], [], self.where, ir.Value(type), exact=True
        )
        self.region.append(prologue)
        with self.inside(prologue.body):
            self.fetch(self.start, prologue.index)
        prologue.body.append(ir.Jump([], [], self.where, prologue))
        region[region.index(loop) : region.index(loop)] = self.region

        with self.inside(head := list[ir.Node]()):
            self.emit(Opcode.AWAIT_COPIES, attribute=ahead - 1)
            self.emit(Opcode.BARRIER)
            self.fetch(loop.index, ir.Const(type, ahead))
            stage = self.stage_of(loop.index)
        staging.drop_fills(loop.body, {op.results[0] for op in self.plan})
        loop.body[:0] = head
        for op in self.plan:
            op.code, op.args, op.attribute = Opcode.ELEMENT, self.place(op, stage), None

    def place(self, op: ir.Op, stage: ir.Value) -> list[ir.Value]:
        return [self.rings[op], stage, ir.Const(i32, op.attribute.matrix.nbytes)]

    def distance(self, low: ir.Value, high: ir.Value) -> ir.Value:
        return self.cast(self.op(Opcode.SUB, high, low), self.unsigned)

    def stage_of(self, index: ir.Value) -> ir.Value:
        iteration = self.op(
            Opcode.FLOORDIV, self.distance(self.start, index), self.cast(self.step, self.unsigned)
        )
        return self.cast(self.op(Opcode.MOD, iteration, self.stages), i32)

    def fetch(self, index: ir.Value, ahead: ir.Value) -> None:
        """Starts the copies of the iteration that is `ahead` after the one at `index`, if there is one."""
        # The division keeps the comparison exact where the product would wrap.
        steps_left = self.op(
            Opcode.FLOORDIV,
            self.op(Opcode.SUB, self.distance(index, self.stop), 1),
            self.cast(self.step, self.unsigned),
        )
        exists = self.op(
            Opcode.AND,
            self.op(Opcode.LT, index, self.stop),
            self.op(Opcode.LE, self.cast(ahead, self.unsigned), steps_left),
        )
        branch = ir.If([exists], [], self.where)
        self.region.append(branch)
        with self.inside(branch.then):
            later = self.op(Opcode.ADD, index, self.op(Opcode.MUL, ahead, self.step))
            self.copies, stage = {self.loop.index: later}, self.stage_of(later)
            for op, code in self.plan.items():
                self.copies[op.results[0]] = self.op(Opcode.ELEMENT, *self.place(op, stage))
                self.nodes(node for node in code if node is not op)
        for arm in branch.regions:
            arm.append(ir.Jump([], [], self.where, branch))
        self.emit(Opcode.COMMIT_COPIES)
