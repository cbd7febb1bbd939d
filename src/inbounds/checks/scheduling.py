"""Instruction scheduling: moves checks ahead of loads, and interleaves the iterations of short loops.

This is for targets on which a thread issues no load until the branches before it resolve, such as GPUs.

Both passes only move a check earlier, to a point from which the thread was sure to reach it or to fault, and
keep it behind the checks that its proof may rest on. So they never change whether a launch faults.
"""

from __future__ import annotations

from collections.abc import Callable

from inbounds.checks import access
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.copier import Copier
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import UNSIGNED, Pointer

# How many iterations run side by side while that many are left, and how many after that. A loop gets the
# first choice whose widest group stays within the limits on nodes and on loaded bytes, which take registers.
_SIDE_BY_SIDE = ((16, 4, 2), (8, 2), (4,))
_MOST_NODES, _MOST_BYTES = 320, 192
_MOST_NODES_IN_ALL = 1280  # shared by a kernel's loops, since LLVM's time grows faster than its input
_REACH = 400  # The most nodes that a check is moved past.
_PASSABLE = ops.REMOVABLE | {Opcode.SHUFFLE}


def schedule(program: ir.Program, aliased: bool) -> ir.Program:
    """A scheduled copy of a program. `aliased` says that an output may overlap an input."""
    found = access.analyse(program)
    # A launch does not look for overlaps with the items of a list.
    lists = {parameter for parameter in program.parameters if parameter.role is ir.Role.DESCRIPTORS}

    def is_unchanging(pointer: ir.Value) -> bool:
        return (
            pointer.type is Pointer.GLOBAL
            and not aliased
            and found.origins[pointer].isdisjoint(found.written | lists)
        )

    scheduled = _Interleaver(program, is_unchanging).program()
    _gather_checks(scheduled.body.body)
    return scheduled


def _gather_checks(region: ir.Region) -> None:
    """Moves each check, with the arithmetic that it needs, up to the check or load that it must follow."""
    done: list[ir.Node] = []
    waiting: list[ir.Node] = []
    for node in region:
        for inner in node.regions:
            _gather_checks(inner)
        if isinstance(node, ir.Op) and node.code in _PASSABLE and len(waiting) < _REACH:
            waiting.append(node)
            continue
        needed = _needed_by(node, waiting) if isinstance(node, ir.Check | ir.RangeCheck) else None
        done += [*(op for op in waiting if needed is None or op in needed), node]
        waiting = [op for op in waiting if needed is not None and op not in needed]
    region[:] = done + waiting


def _needed_by(check: ir.Node, earlier: list[ir.Node]) -> set[ir.Node] | None:
    """The operations that compute a check's operands, unless a load or a shuffle is among them."""
    wanted, needed = set(check.args), set[ir.Node]()
    for op in reversed(earlier):
        if not wanted.isdisjoint(op.results):
            assert isinstance(op, ir.Op)
            if op.code not in ops.PURE:
                return None
            needed.add(op)
            wanted.update(op.args)
    return needed


def _group_sizes(loop: ir.For, most_nodes: int = _MOST_NODES) -> tuple[int, ...]:
    loads = [node for node in loop.body if isinstance(node, ir.Op) and node.code is Opcode.LOAD]
    loaded = sum(max(getattr(value.type, "itemsize", 8), 4) for load in loads for value in load.results)
    widest = min(most_nodes // len(loop.body), _MOST_BYTES // max(loaded, 1))
    return next((sizes for sizes in _SIDE_BY_SIDE if sizes[0] <= widest), ())


class _Interleaver(Copier):
    """Runs the first parts of several iterations of a short loop side by side, to overlap their loads."""

    def __init__(self, original: ir.Program, is_unchanging: Callable[[ir.Value], bool]) -> None:
        """`is_unchanging` says of a pointer whether nothing writes there while the kernel runs."""
        super().__init__(original)
        self.is_unchanging = is_unchanging
        loops = (node for node in ir.walk(original.body.body) if isinstance(node, ir.For))
        self.early = {loop: early for loop in loops if (early := self.early_part(loop))}
        self.most_nodes = min(_MOST_NODES, _MOST_NODES_IN_ALL // max(len(self.early), 1))

    def construct(self, node: ir.Construct) -> None:
        if not (isinstance(node, ir.For) and (early := self.early.get(node))):
            return super().construct(node)
        start, stop, step, *first = self.all(node.args)
        state = [start, *first]
        for count in _group_sizes(node, self.most_nodes):
            rest = ir.Scope([], [ir.Value(value.type) for value in state], node.where)
            loop = ir.Loop(state, [], node.where, [ir.Value(value.type) for value in state])
            self.region.append(rest)
            rest.body.append(loop)
            with self.inside(loop.body):
                self.leave_unless(self.has_room(loop.carried[0], stop, step, count), rest, loop.carried)
                self.region.append(
                    ir.Jump(self.iterations(node, early, loop.carried, step, count), [], node.where, loop)
                )
            state = list(rest.results)
        position = len(self.region)
        super().construct(node)
        self.region[position].args = [state[0], stop, step, *state[1:]]

    def early_part(self, loop: ir.For) -> list[ir.Node]:
        """An iteration's nodes that can run before earlier iterations end, or none if that would not pay."""
        *body, end = loop.body
        is_straight = isinstance(end, ir.Jump) and end.target is loop and not any(n.regions for n in body)
        is_fixed = all(isinstance(bound, ir.Const) for bound in loop.args[:3])
        if not (loop.exact and loop.independent and is_straight) or is_fixed or not _group_sizes(loop):
            return []
        codes = {node.code for node in body if isinstance(node, ir.Op)}
        if not codes <= ops.REMOVABLE | {Opcode.STORE, Opcode.ATOMIC} or self.original.prints:
            return []
        early, late = list[ir.Node](), set(loop.carried)
        for node in body:
            code = node.code if isinstance(node, ir.Op) else None
            is_stale = code is Opcode.LOAD and codes & ops.WRITES and not self.is_unchanging(node.args[0])
            if late.isdisjoint(node.args) and not is_stale and code not in ops.WRITES:
                early.append(node)
            elif code is None:
                break
            else:
                late.update(node.results)
        has_load = any(isinstance(node, ir.Op) and node.code is Opcode.LOAD for node in early)
        return early if has_load else []

    def has_room(self, index: ir.Value, stop: ir.Value, step: ir.Value, count: int) -> ir.Value:
        unsigned = UNSIGNED[index.type.itemsize]
        distance = self.cast(self.op(Opcode.SUB, self.op(Opcode.SUB, stop, 1), index), unsigned)
        fits = self.op(Opcode.LE, self.cast(step, unsigned), self.op(Opcode.FLOORDIV, distance, count - 1))
        return self.op(Opcode.AND, self.op(Opcode.LT, index, stop), fits)

    def leave_unless(self, condition: ir.Value, target: ir.Scope, values: list[ir.Value]) -> None:
        branch = ir.If([condition], [], self.where)
        branch.then.append(ir.Jump([], [], self.where, branch))
        branch.otherwise.append(ir.Jump(list(values), [], self.where, target))
        self.region.append(branch)

    def iterations(
        self, loop: ir.For, early: list[ir.Node], state: list[ir.Value], step: ir.Value, count: int
    ) -> list[ir.Value]:
        """Emits `count` interleaved iterations. Gives the index and the carried values after them."""
        (index, *carried), versions = state, []
        for _ in range(count):
            versions.append({loop.index: index})
            index = self.op(Opcode.ADD, index, step, attribute=PROVED)
        for node in early:
            for version in versions:
                self.copy_in(version, node)
        *late, end = (node for node in loop.body if node not in early)
        for version in versions:
            version.update(zip(loop.carried, carried, strict=True))
            for node in late:
                self.copy_in(version, node)
            carried = [version.get(value) or self.get(value) for value in end.args]
        return [index, *carried]

    def copy_in(self, version: dict[ir.Value, ir.Value], node: ir.Node) -> None:
        self.copies.update((arg, version[arg]) for arg in node.args if arg in version)
        self.node(node)
        version.update((result, self.copies[result]) for result in node.results)
