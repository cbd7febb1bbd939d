"""Keeps threads together at collectives: after a fault, and where warps are emulated.

SPIR-V lets no thread end while others wait for it. Both passes here therefore *defer* every jump out of a
construct that holds a collective. The thread notes its destination in `pending`, skips each *run* of nodes
between collectives, and leaves every such construct by its end. So the whole group passes each point between
runs together, and can vote there.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import itertools
from collections.abc import Iterator

from inbounds.codegen.vulkan.rewriter import Rewriter, Stop, Variable, Zero
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.types import u32

# The values of `pending`. Those of destinations follow.
_RUNNING, _FAULTED, _MASKED = range(3)
# Stands, in a set of possible values, for a fault on which the thread's warp has agreed.
_WARP_FAULTED = -1
_ADDRESSES = {Opcode.SHARED, Opcode.LOCAL, Opcode.TABLE, Opcode.ELEMENT}


class Group(enum.IntEnum):
    """The threads that must reach a node together."""

    THREAD, WARP, BLOCK = range(3)


def _groups(node: ir.Node, found: dict[ir.Node, Group]) -> Group:
    if isinstance(node, ir.Op) and node.code in ops.COLLECTIVES:
        group = Group.BLOCK if node.code in ops.BLOCK_COLLECTIVES else Group.WARP
    else:
        group = max((_groups(inner, found) for inner in itertools.chain(*node.regions)), default=Group.THREAD)
    found[node] = group
    return group


def _uses(nodes: ir.Region) -> collections.Counter[ir.Value]:
    return collections.Counter(arg for node in ir.walk(nodes) for arg in node.args)


class FaultVotes(Rewriter):
    """Makes a warp or a block end together, at its first collective after one of its threads has stopped.

    The stopped thread runs nothing more, and no other takes a value from it.
    """

    def __init__(self, original: ir.Program) -> None:
        super().__init__(original)
        self.groups: dict[ir.Node, Group] = {}
        self.largest = _groups(original.body, self.groups)
        deferred = (node for node, group in self.groups.items() if group and node.regions)
        self.codes = {node: code for code, node in enumerate(deferred, _MASKED + 1)}
        self.uses = _uses(original.body.body)
        self.pending = Variable(u32)
        self.slots: dict[ir.Value, Variable] = {}
        self.possible: set[int] = set()
        """What `pending` may be here, apart from _RUNNING."""
        self.exits: list[tuple[ir.Construct, set[int]]] = []
        """The enclosing constructs to whose ends threads skip, each with what `pending` may be in them."""
        self.follows: ir.Node | None = None
        """The destination that comes straight after the current run, and so needs no note."""

    def program(self) -> ir.Program:
        with self.scope() as self.end:
            self.write(self.pending, ir.Const(u32, _RUNNING))
            self.sequence(self.original.body.body, self.largest, self.original.body)
        return dataclasses.replace(self.original, body=self.end)

    def is_pending(self, code: int) -> ir.Value:
        return self.op(Opcode.EQ, self.read(self.pending), code)

    # Values that cross the end of a run

    def keep(self, values: list[ir.Value], copies: list[ir.Value]) -> None:
        for value, copy in zip(values, copies, strict=True):
            self.write(self.slots.setdefault(value, Variable(value.type)), copy)

    def clear(self, values: list[ir.Value]) -> None:
        """Gives variables a value on every path, so that no older one stays in a register."""
        self.keep(values, [Zero(value.type) for value in values])

    def restore(self, values: list[ir.Value]) -> None:
        self.received(values, [self.read(self.slots[value]) for value in values])

    # Deferred jumps

    def copy_jump(self, jump: ir.Jump) -> None:
        if jump.target not in self.codes:
            return super().copy_jump(jump)
        self.note(jump)
        self.skip()

    def note(self, jump: ir.Jump) -> None:
        self.keep(ir.receivers(jump.target), self.all(jump.args))
        if jump.target is not self.follows or isinstance(jump, Stop):
            code = _FAULTED if isinstance(jump, Stop) else self.codes[jump.target]
            self.write(self.pending, ir.Const(u32, code))
            self.exits[-1][1].add(code)

    def skip(self) -> None:
        self.jump(self.exits[-1][0])

    @contextlib.contextmanager
    def skippable(self, exit: ir.Construct) -> Iterator[None]:
        self.exits.append((exit, set()))
        yield
        self.possible |= self.exits.pop()[1]

    def arrive(self, node: ir.Node) -> None:
        """Resumes the threads whose destination is this construct."""
        if (code := self.codes[node]) in self.possible:
            self.possible.remove(code)
            pending = self.read(self.pending)
            resumed = self.select(self.op(Opcode.EQ, pending, code), ir.Const(u32, _RUNNING), pending)
            self.write(self.pending, resumed)

    # Regions

    def sequence(self, nodes: ir.Region, group: Group, follows: ir.Node | None) -> None:
        """Copies nodes that a whole group reaches together."""
        parts = [list(part) for _, part in itertools.groupby(nodes, lambda node: self.groups[node] is group)]
        with self.scope() as exit, self.skippable(exit):
            for part in parts:
                if self.groups[part[0]] is group:
                    for node in part:
                        self.together(node, group)
                else:
                    self.run(part, follows if part is parts[-1] else None)
            self.keep_outputs(nodes)

    def outputs(self, nodes: ir.Region) -> list[ir.Value]:
        inner = _uses(nodes)
        return [value for node in nodes for value in node.results if self.uses[value] > inner[value]]

    def keep_outputs(self, nodes: ir.Region) -> None:
        outputs = self.outputs(nodes)
        self.keep(outputs, self.all(outputs))

    def run(self, nodes: ir.Region, follows: ir.Node | None) -> None:
        """Copies the nodes between two that need the whole group. Warps may have to meet in them."""
        nodes = self.hoist(nodes)
        outputs = self.outputs(nodes)
        self.clear(outputs)
        if any(self.groups[node] for node in nodes):
            self.sequence(nodes, Group.WARP, follows)
        elif nodes:
            enclosure = self.when(self.is_pending(_RUNNING)) if self.possible else self.scope()
            with enclosure as exit, self.skippable(exit):
                self.follows = follows
                self.nodes(nodes)
                self.keep_outputs(nodes)
        self.restore(outputs)

    def hoist(self, nodes: ir.Region) -> ir.Region:
        """Copies the nodes that no thread need skip, and gives the others.

        A driver keeps a local array in registers only if it sees that the addresses into it are constant.
        """
        kept: ir.Region = []
        inside: set[ir.Value] = set()
        for node in nodes:
            is_address = isinstance(node, ir.Op) and node.code in _ADDRESSES and inside.isdisjoint(node.args)
            if is_address or not (kept or self.possible or self.may_wait_or_leave(node)):
                self.node(node)
            else:
                kept.append(node)
                inside.update(node.results)
        return kept

    def may_wait_or_leave(self, node: ir.Node) -> bool:
        jumps = (inner for inner in ir.walk([node]) if isinstance(inner, ir.Jump))
        return bool(self.groups[node]) or any(jump.target in self.codes for jump in jumps)

    def together(self, node: ir.Node, group: Group) -> None:
        """Copies a collective, or a construct that holds one, after the group has agreed to run it."""
        self.where = node.where
        has_voted = self.vote(group)
        self.leave_if_pending()
        if isinstance(node, ir.Op):
            if not (has_voted and node.code is Opcode.BARRIER):  # A block's vote is a barrier.
                self.node(node)
            return
        self.clear(node.results)
        if isinstance(node, ir.Loop):
            self.repeat(node, group)
        elif isinstance(node, ir.If):
            choice, possible = ir.If(self.all(node.args), [], node.where), set[int]()
            self.region.append(choice)
            for old, new in zip(node.regions, choice.regions, strict=True):
                with self.inside(new):
                    self.sequence(old, group, node)
                    self.jump(choice)
                possible, self.possible = possible | self.possible, set()
            self.possible = possible
        else:
            self.sequence(node.regions[0], group, node)
        self.arrive(node)
        self.restore(node.results)

    def leave_if_pending(self) -> None:
        """Skips the rest of a region. The group must agree on whether it is running."""
        if self.possible:
            with self.when(self.negate(self.is_pending(_RUNNING))):
                self.skip()
            self.exits[-1][1].update(self.possible)
            self.possible = set()

    def repeat(self, node: ir.Loop, group: Group) -> None:
        self.keep(node.carried, self.all(node.args))
        with self.scope() as after, self.skippable(after), self.loop() as loop:
            self.iteration(node, group)
            self.vote(group)
            self.leave_if_pending()
            self.jump(loop)

    def iteration(self, node: ir.Loop, group: Group) -> None:
        self.restore(node.carried)
        self.clear(node.carried)
        self.sequence(node.body, group, node)
        self.arrive(node)

    def vote(self, group: Group) -> bool:
        """Stops the whole group if one of its threads has stopped. Gives whether that took a vote."""
        undecided = self.possible & ({_FAULTED} if group is Group.WARP else {_FAULTED, _WARP_FAULTED})
        if not undecided:
            return False
        self.possible -= undecided
        if group is Group.BLOCK:
            has_faulted = self.op(Opcode.BLOCK_ANY, self.is_pending(_FAULTED))
        else:
            has_faulted = self.op(Opcode.NE, self.op(Opcode.BALLOT, self.is_pending(_FAULTED), type=u32), 0)
        with self.when(has_faulted):
            if group is self.largest:
                self.jump(self.end)
            else:
                self.write(self.pending, ir.Const(u32, _FAULTED))
                self.possible.add(_WARP_FAULTED)
        return True


class Lockstep(FaultVotes):
    """Makes the whole block reach each warp operation together, so that barriers can emulate it.

    Every warp goes through both arms of a branch, and through a loop until the last has left it. A warp that
    is not running skips the runs, and gives zeros to the warp operations.
    """

    def together(self, node: ir.Node, group: Group) -> None:
        if group is Group.BLOCK:
            return super().together(node, group)
        if isinstance(node, ir.Op):
            return self.node(node)
        self.clear(node.results)
        was_masked = _MASKED in self.possible
        if isinstance(node, ir.Loop):
            self.possible.add(_MASKED)
            self.keep(node.carried, self.all(node.args))
            with self.scope() as after, self.loop() as loop:
                self.iteration(node, group)
                with self.when(self.negate(self.op(Opcode.BLOCK_ANY, self.is_pending(_RUNNING)))):
                    self.jump(after)
                self.jump(loop)
        elif isinstance(node, ir.If):
            self.both_arms(node)
        else:
            self.sequence(node.regions[0], group, node)
        if not was_masked:
            self.possible.discard(_MASKED)
        self.arrive(node)
        self.restore(node.results)

    def both_arms(self, node: ir.If) -> None:
        condition, before = self.get(node.args[0]), self.read(self.pending)
        after = []
        for region, is_taken in zip(node.regions, (condition, self.negate(condition)), strict=True):
            self.write(self.pending, self.select(is_taken, before, ir.Const(u32, _MASKED)))
            self.possible.add(_MASKED)
            self.sequence(region, Group.WARP, node)
            after.append(self.read(self.pending))
        self.write(self.pending, self.select(condition, *after))
