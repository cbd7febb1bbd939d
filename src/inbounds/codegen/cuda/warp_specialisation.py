"""Warp specialisation: further threads, the producer, fetch all of a kernel's tiles by bulk copies.

The kernel's own threads, the consumers, wait for each tile before its first use, and release it after its
last. Both go through the same control flow, so they meet the same fetches in the same order.

A block of the launch runs several blocks of the kernel's grid in turn, so that the producer is at work on the
next while the consumers store their results. In a cluster, two blocks run neighbours, and each copies half of
a tile that both want.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import NamedTuple

from inbounds.codegen.cuda import bulk_stores, tensor_cores
from inbounds.codegen.cuda.instructions import WARPGROUP, WORKING_REGISTERS, Outbox, Ring, Step, native
from inbounds.codegen.cuda.producer import Slice, SliceCopier
from inbounds.codegen.gpu.prefetching import unchanging
from inbounds.ir import dataflow, ops, staging
from inbounds.ir import nodes as ir
from inbounds.ir.builder import Builder
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.simplify import remove_unused
from inbounds.ir.types import Pointer, boolean, i32, i64, u32

_MOST_THREADS = 512
_STAGES, _STAGES_OUTSIDE_LOOPS = 6, 2  # unless the kernel asks for a number
_MBARRIER_BYTES, _STORE_BYTES = 1 << 10, 128  # for a block, and for each thread
_REGISTER_FILE, _MOST_REGISTERS, _PRODUCER_REGISTERS = 1 << 16, 255, 24


class Roles(NamedTuple):
    """How a block is divided."""

    consumers: int
    rings: list[Ring]
    outboxes: list[Outbox]
    is_persistent: bool
    """Whether to launch only as many blocks as run at once, which needs their work to be regular."""
    held: int
    """The most registers in which a consumer holds a loop's sums and factors."""

    @property
    def buffers(self) -> list[Ring | Outbox]:
        """What has shared memory and a tensor map of its own."""
        return [*self.rings, *self.outboxes]

    @property
    def cluster(self) -> int:
        return 1 + any(ring.is_multicast for ring in self.rings)

    @property
    def threads(self) -> int:
        """A large block gets a whole warpgroup, since only that can give its registers to the others."""
        return self.consumers + (WARPGROUP if self.consumers > WARPGROUP else WARP_SIZE)

    @property
    def registers(self) -> int | None:
        """The registers that each thread must start with, if the producer gives some away."""
        return _REGISTER_FILE // self.threads // 8 * 8 if self.consumers > WARPGROUP else None

    @property
    def consumer_registers(self) -> int:
        if not self.registers:
            return _MOST_REGISTERS
        most = (self.registers * self.threads - _PRODUCER_REGISTERS * WARPGROUP) // self.consumers // 8 * 8
        # With the least, the producer spills a little. That is better than if the consumers did.
        return most - 8 if self.held + WORKING_REGISTERS <= most - 8 else most

    @property
    def producer_registers(self) -> int:
        assert self.registers
        return (
            (self.registers * self.threads - self.consumer_registers * self.consumers) // WARPGROUP // 8 * 8
        )


def find_slice(program: ir.Program, unshared: Collection[ir.Parameter]) -> Slice | str:
    """The producer's part of a program, or the reason why it can have no producer."""
    assert isinstance(program.geometry, ir.Grid)
    in_loops = set(staging.in_loops(program, staging.Fetch))
    fetches = [
        op
        for op in staging.fetches(program.body.body)
        if op.attribute.source and op.attribute.source.array in unshared
    ]
    if not any(tensor_cores.suits_wgmma(op.attribute) for op in program.ops({Opcode.MATMUL})):
        return "no product on tensor cores has 64 rows for each 128 threads"
    if program.geometry.threads > _MOST_THREADS:
        return f"the block has over {_MOST_THREADS} threads"
    if not in_loops or not in_loops <= {*fetches}:
        return "a tile is not from aligned rows of an argument that is only read, with a padding of 0"
    if program.checks() and _may_wait(program):
        return "a `while` loop may wait for other threads"
    part = Slice(program, fetches, unchanging(program, unshared))
    if obstacle := part.obstacle():
        return (
            f"a check, a branch or a tile's place may differ between threads (line {obstacle.where.lineno})"
        )
    return part


def specialise(part: Slice, shared_limit: int) -> Roles | None:
    """Rewrites a program in place, unless its rings do not fit. It gains the grid's extents as parameters."""
    program = part.program
    assert isinstance(program.geometry, ir.Grid)
    threads, in_loops = program.geometry.threads, set(staging.in_loops(program, staging.Fetch))
    by_block = part.depending_on_block()
    is_persistent = part.has_regular_work() and not _may_wait(program)
    room = (
        shared_limit - _MBARRIER_BYTES - staging.shared_bytes(program, {op.results[0] for op in part.fetches})
    )
    if not (depths := _depths(part.fetches, in_loops, room, threads, is_persistent)):
        return None
    left = room - sum(fetch.matrix.nbytes * depth for fetch, depth in depths.items())
    outboxes = bulk_stores.introduce(program, left)
    users = _tile_users(program, part.fetches)
    rings = {fetch: Ring(fetch, depth, False) for fetch, depth in depths.items()}
    for op in part.fetches:
        ring = rings[op.attribute]
        ring.is_read_by_threads |= not all(map(tensor_cores.is_wgmma, users[op]))
        # Blocks that work in step must not fault alone.
        is_paired = by_block is not None and is_persistent and threads > WARPGROUP and not program.checks()
        ring.is_multicast = is_paired and op in in_loops and ring.can_multicast
    roles = Roles(threads, list(rings.values()), outboxes, is_persistent, _held(program))
    _Writer(part, roles, rings, users, by_block).write()
    return roles


def _held(program: ir.Program) -> int:
    def in_loop(loop: ir.For | ir.Loop) -> int:
        products = filter(tensor_cores.is_wgmma, loop.body)
        return len(loop.carried) + sum(
            len(op.args) - 3 - len(op.results) * (op.results[0] in loop.body[-1].args) for op in products
        )

    return max(in_loop(node) for node in ir.walk(program.body.body) if isinstance(node, ir.For | ir.Loop))


def _may_wait(program: ir.Program) -> bool:
    """Whether a thread may wait for another by polling."""
    loops = (node for node in ir.walk(program.body.body) if isinstance(node, ir.Loop))
    codes = {node.code for loop in loops for node in ir.walk(loop.body) if isinstance(node, ir.Op)}
    return not codes.isdisjoint(ops.ATOMICS | ops.COLLECTIVES)


def _depths(
    fetches: Collection[ir.Op], in_loops: set[ir.Op], room: int, threads: int, is_persistent: bool
) -> dict[staging.Fetch, int]:
    """The stages of each ring.

    Unless the kernel asks for a number, they leave room for a store's buffers, and a small block for another.
    """
    once = {op.attribute: op.attribute.matrix.nbytes for op in fetches if op not in in_loops}
    wanted = {op.attribute: op.attribute.stages or _STAGES for op in in_loops}
    budgets = [room]
    if not any(fetch.stages for fetch in wanted):
        shares = [room // 2, room] if threads <= WARPGROUP else [room]
        budgets[:0] = (share - _STORE_BYTES * threads for share in shares)
    for budget in budgets:
        for outside in range(_STAGES_OUTSIDE_LOOPS if is_persistent else 1, 0, -1):
            if depths := staging.ring_depths(wanted, budget - outside * sum(once.values())):
                return {op.attribute: depths.get(op.attribute, outside) for op in fetches}
    return {}


def _tile_users(program: ir.Program, fetches: Collection[ir.Op]) -> dict[ir.Op, list[ir.Node]]:
    """Drops the code that fills some tiles, and finds the operations that read each."""
    staging.drop_fills(program.body.body, {op.results[0] for op in fetches})
    derived: dataflow.Edges = {}
    for op in program.ops({Opcode.ELEMENT}):
        derived.setdefault(op.args[0], []).append(op.results[0])
    for receiver, values in dataflow.sources(program).items():
        for value in values:
            derived.setdefault(value, []).append(receiver)
    readers = program.ops({Opcode.LOAD, Opcode.MATMUL})
    pointers = {op: dataflow.closure(op.results, derived) for op in fetches}
    return {op: [each for each in readers if not pointers[op].isdisjoint(each.args[:2])] for op in fetches}


class _Writer(Builder):
    """Replaces a program's body by a branch between the two roles, each with a loop over blocks."""

    def __init__(
        self,
        part: Slice,
        roles: Roles,
        rings: dict[staging.Fetch, Ring],
        users: dict[ir.Op, list[ir.Node]],
        by_block: set[ir.Value] | None,
    ) -> None:
        self.program, self.kernel = part.program, part.program.body
        self.body = ir.Scope([], [], self.kernel.where)
        super().__init__(self.body.body, self.body.where)
        self.part, self.roles, self.rings, self.users, self.by_block = part, roles, rings, users, by_block
        self.grid = [
            ir.Parameter(i64, f"grid[{axis}]", ir.Role.DOMAIN, (1, most))
            for axis, most in enumerate(ir.MAX_GRID)
        ]

    def step(self, step: Step, detail: object = None, *args: ir.Value) -> None:
        self.region.append(native(self.where, step, detail, args))

    def branch(self, condition: ir.Value) -> ir.If:
        self.region.append(made := ir.If([condition], [], self.where))
        return made

    def write(self) -> None:
        roles = self.roles
        self.extents = [self.cast(each, i32) for each in self.grid]
        self.total = functools.reduce(functools.partial(self.op, Opcode.MUL), self.extents)
        self.step(Step.START)
        # A broadcast shows the assembler that whole warps take each arm.
        warp = self.op(Opcode.SHR, self.op(Opcode.THREAD_ID, type=i32, attribute=0), 5)
        warp = self.op(Opcode.SHUFFLE, warp, 0, attribute="index")
        roles_branch = self.branch(self.op(Opcode.LT, warp, roles.consumers // WARP_SIZE))
        with self.inside(roles_branch.otherwise):
            if roles.registers:
                self.step(Step.SET_REGISTERS, ("dec", roles.producer_registers))
            self.region.append(elected := native(self.where, Step.ELECT, types=[boolean]))
            is_first = self.op(Opcode.EQ, warp, roles.consumers // WARP_SIZE)
            producer = self.branch(self.op(Opcode.AND, is_first, *elected.results))
            with self.inside(producer.then):
                self.write_producer()
        with self.inside(roles_branch.then):
            if roles.registers:
                self.step(Step.SET_REGISTERS, ("inc", roles.consumer_registers))
            self.write_consumers()
        for construct in producer, roles_branch, self.body:
            for region in construct.regions:
                region.append(ir.Jump([], [], self.where, construct))
        self.program.body, self.program.parameters = self.body, [*self.program.parameters, *self.grid]
        remove_unused(self.program)

    def blocks(self) -> ir.For:
        """Appends an empty loop over the blocks of the kernel's grid that this one runs."""
        first, step = (self.op(code, type=i32, attribute=0) for code in (Opcode.BLOCK_ID, Opcode.GRID_SIZE))
        self.region.append(
            loop := ir.For([first, self.total, step], [], self.where, ir.Value(i32), exact=True)
        )
        return loop

    def identity(self, op: ir.Op, block: ir.Value) -> ir.Value:
        """What a BLOCK_ID or a GRID_SIZE of the kernel gives in a block."""
        if op.code is Opcode.GRID_SIZE:
            return self.cast(self.grid[op.attribute], op.results[0].type)
        place = self.cast(self.in_order(block), u32)
        for extent in self.extents[: op.attribute]:
            place = self.op(Opcode.FLOORDIV, place, self.cast(extent, u32))
        return self.cast(
            self.op(Opcode.MOD, place, self.cast(self.extents[op.attribute], u32)), op.results[0].type
        )

    def in_order(self, block: ir.Value) -> ir.Value:
        """The flat position in the kernel's grid of the block that runs at some place in the order."""
        if self.by_block is not None or not self.roles.is_persistent:
            return block
        # Blocks may differ in work, so every other round is dealt backwards, which evens out a trend.
        own, size = (self.op(code, type=i32, attribute=0) for code in (Opcode.BLOCK_ID, Opcode.GRID_SIZE))
        first = self.op(Opcode.SUB, block, own)
        round = self.op(Opcode.FLOORDIV, self.cast(first, u32), self.cast(size, u32))
        last = self.op(Opcode.SUB, self.op(Opcode.MIN, self.op(Opcode.ADD, first, size), self.total), 1)
        return self.select(
            self.op(Opcode.EQ, self.op(Opcode.AND, round, 1), 0), block, self.op(Opcode.SUB, last, own)
        )

    def partner(self, block: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Whether the cluster's other block has work in this round, and its block, or else this one."""
        if self.roles.cluster == 1:
            return ir.Const(boolean, False), block
        other = self.op(Opcode.XOR, block, 1)
        is_paired = self.op(Opcode.LT, other, self.total)
        return is_paired, self.select(is_paired, other, block)

    def write_producer(self) -> None:
        self.region.append(exit := ir.Scope([], [], self.where))
        with self.inside(exit.body):
            loop = self.blocks()
            for ring in self.roles.rings:
                if ring.is_multicast:  # The other block must not signal to one that has ended.
                    self.step(Step.DRAIN, ring)
        exit.body.append(ir.Jump([], [], self.where, exit))
        with self.inside(loop.body):
            copier = _ProducerCopier(self, exit, loop.index, *self.partner(loop.index))
        copier.copy_body(body := ir.Scope([], [], self.where))
        loop.body += body, ir.Jump([], [], self.where, loop)

    def write_consumers(self) -> None:
        loop, kernel = self.blocks(), self.kernel
        with self.inside(loop.body):
            self.step(Step.BEGIN_BLOCK, None, self.in_order(loop.index))
            is_paired, _ = self.partner(loop.index)
            found = self.program.ops({Opcode.BLOCK_ID, Opcode.GRID_SIZE})
            identities = {op.results[0]: self.identity(op, loop.index) for op in found}
        for node in ir.walk(kernel.body):
            node.args = [identities.get(arg, arg) for arg in node.args]
        for op in self.part.fetches:
            (region,) = (each for each in self.part.parents[op].regions if op in each)
            _consume(region, op, self.rings[op.attribute], self.users[op], is_paired)
        loop.body.append(kernel)
        used = {arg for node in ir.walk(kernel.body) for arg in node.args}
        if any(
            op.results[0] in used for op in self.program.ops({Opcode.SHARED})
        ):  # The next block will use them afresh.
            loop.body.append(ir.Op([], [], self.where, Opcode.BARRIER))
        loop.body.append(ir.Jump([], [], self.where, loop))


class _ProducerCopier(SliceCopier):
    """Writes the producer's code for one block. In a cluster it also works out the other block's tiles."""

    def __init__(
        self, writer: _Writer, exit: ir.Scope, block: ir.Value, is_paired: ir.Value, other: ir.Value
    ) -> None:
        super().__init__(writer.part, exit)
        self.writer, self.block, self.is_paired, self.other = writer, block, is_paired, other
        self.theirs: dict[ir.Value, ir.Value] = {}

    def operation(self, op: ir.Op) -> None:
        if op.code is Opcode.STAGE:
            return self.fill(op)
        self.compute(op, self.block)
        if self.writer.roles.cluster > 1 and not (self.writer.by_block or set()).isdisjoint(op.results):
            own, self.copies = self.copies, {arg: self.theirs.get(arg) or self.get(arg) for arg in op.args}
            self.compute(op, self.other)
            self.theirs.update((each, self.copies[each]) for each in op.results)
            self.copies = own
        return None

    def compute(self, op: ir.Op, block: ir.Value) -> None:
        if op.code not in (Opcode.BLOCK_ID, Opcode.GRID_SIZE):
            return super().operation(op)
        with self.writer.inside(self.region):
            self.copies[op.results[0]] = self.writer.identity(op, block)
        return None

    def fill(self, op: ir.Op) -> None:
        ring, operands = self.writer.rings[op.attribute], op.args[2:]
        is_shared = self.is_paired if ring.is_multicast else ir.Const(boolean, False)
        for each in operands:
            if each in self.theirs:
                is_shared = self.op(
                    Opcode.AND, is_shared, self.op(Opcode.EQ, self.get(each), self.theirs[each])
                )
        self.region.append(native(op.where, Step.FILL, ring, [is_shared, *self.all(operands)]))


def _consume(region: ir.Region, op: ir.Op, ring: Ring, users: list[ir.Node], is_paired: ir.Value) -> None:
    """Replaces a STAGE by an ACQUIRE as late as possible, and a RELEASE on every path that follows it."""
    start, readers = region.index(op), set(users)
    del region[start]
    rest = list(enumerate(region[start:], start))
    first = next(
        at
        for at, node in rest
        if ir.may_leave(node) or any(op.results[0] in each.args for each in ir.walk([node]))
    )
    end = max([first, *(at + 1 for at, node in rest if not readers.isdisjoint(ir.walk([node])))])
    acquire = native(op.where, Step.ACQUIRE, ring, types=[Pointer.SHARED, i32])
    acquire.results[0] = op.results[0]

    def release() -> ir.Op:
        return native(op.where, Step.RELEASE, ring, [acquire.results[1], is_paired])

    for node in region[first:end]:
        inside = list(ir.walk([node]))
        for inner in (inner for each in inside for inner in each.regions):
            if isinstance(last := inner[-1], ir.Jump) and last.target not in inside:
                inner.insert(-1, release())
    if end < len(region):  # Otherwise the last reader is a construct that is left only by such jumps.
        region.insert(end, release())
    region.insert(first, acquire)
