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

from inbounds.checks.options import CompileOptions
from inbounds.codegen.cuda import bulk_stores, consumers, tensor_cores
from inbounds.codegen.cuda.instructions import WARPGROUP, Ring, Step, native
from inbounds.codegen.cuda.producer import Slice, SliceCopier
from inbounds.codegen.cuda.roles import Roles
from inbounds.codegen.gpu.prefetching import unchanging
from inbounds.ir import nodes as ir
from inbounds.ir import ops, staging
from inbounds.ir.builder import Builder
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.simplify import remove_unused
from inbounds.ir.types import boolean, i32, i64, u32

_MOST_THREADS = 512
_STAGES, _STAGES_OUTSIDE_LOOPS = 6, 2  # unless the kernel asks for a number
_STORE_BYTES = 128  # for each thread
_MBARRIER_BYTES = 128  # for each fetch, since a ring has at most 8 stages


def find_slice(
    program: ir.Program, unshared: Collection[ir.Parameter], options: CompileOptions
) -> Slice | str:
    """The producer's part of a program, or the reason why it can have no producer."""
    assert isinstance(program.geometry, ir.Grid)
    in_loops = staging.in_loops(program, staging.Fetch)
    fetches = [
        op
        for op in staging.fetches(program.body.body)
        if op.attribute.source and op.attribute.source.array in unshared
    ]
    if options.max_registers:
        return "`max_registers` is set"
    if not any(map(tensor_cores.is_wgmma, program.ops({Opcode.MATMUL}))):
        return "no product on tensor cores suits `wgmma`"
    if program.geometry.threads > _MOST_THREADS:
        return f"the block has over {_MOST_THREADS} threads"
    if not in_loops:
        return "no loop multiplies a tile as it was loaded"
    if others := [op.attribute for op in in_loops if op not in fetches]:
        names = " or ".join(dict.fromkeys(each.name for each in others))
        is_written = all(each.source for each in others)
        return f"the kernel may write {names}" if is_written else f"the layout of {names} does not suit them"
    if program.checks() and _may_wait(program, fetches):
        return "a `while` loop may wait for other threads"
    part = Slice(program, fetches, unchanging(program, unshared))
    if obstacle := part.obstacle():
        line = obstacle.where.lineno
        return f"a check, a branch or a tile's place may differ between threads (line {line})"
    return part


def specialise(part: Slice, shared_limit: int) -> Roles | None:
    """Rewrites a program in place, unless its rings do not fit. It gains the grid's extents as parameters."""
    program, tiles = part.program, {op.results[0] for op in part.fetches}
    assert isinstance(program.geometry, ir.Grid)
    threads, in_loops = program.geometry.threads, set(staging.in_loops(program, staging.Fetch))
    by_block = part.depending_on_block()
    # A block must not wait for one that has been dealt to a block of the launch that has not started.
    may_poll = program.ops({Opcode.ATOMIC_LOAD, Opcode.COMPARE_EXCHANGE}) or _may_wait(program, part.fetches)
    is_persistent = part.has_regular_work() and not may_poll
    room = shared_limit - _MBARRIER_BYTES * max(len(tiles), 8) - staging.shared_bytes(program, tiles)
    if not (depths := _depths(part.fetches, in_loops, room, threads, is_persistent)):
        return None
    room -= sum(fetch.matrix.nbytes * depth for fetch, depth in depths.items())
    outboxes = bulk_stores.introduce(program, room)
    staging.drop_fills(program.body.body, tiles)
    readers = consumers.readers_of(program, part.fetches)
    rings = {fetch: Ring(fetch, depth, False) for fetch, depth in depths.items()}
    # Blocks that work in step must not fault alone.
    is_paired = by_block is not None and is_persistent and threads > WARPGROUP and not program.checks()
    for op in part.fetches:
        ring = rings[op.attribute]
        ring.is_read_by_threads |= not all(map(tensor_cores.is_wgmma, readers[op]))
        ring.is_multicast = is_paired and op in in_loops and ring.can_multicast
    held = max(held_by(node) for node in ir.walk(program.body.body) if isinstance(node, ir.AnyLoop))
    roles = Roles(threads, list(rings.values()), outboxes, is_persistent, held)
    _Writer(part, roles, rings, readers, by_block).write()
    return roles


def held_by(loop: ir.AnyLoop) -> int:
    """The registers that a loop needs for its carried values, and for the sums and factors of its `wgmma`."""
    products = [node for node in loop.body if tensor_cores.is_wgmma(node)]
    own_sums = (len(op.results) for op in products if op.results[0] not in loop.body[-1].args)
    return len(loop.carried) + sum(own_sums) + sum(len(tensor_cores.words_of(op)) for op in products)


def _may_wait(program: ir.Program, fetches: Collection[ir.Op]) -> bool:
    """Whether a thread may wait for another by polling, once the fetches have lost their barriers."""
    tiles, nodes = {op.results[0] for op in fetches}, list(ir.walk(program.body.body))
    dropped = set(ir.walk([node for node in nodes if staging.fills_only(node, tiles)]))
    repeated = set(ir.walk([node for node in nodes if isinstance(node, ir.Loop)]))
    return not (repeated - dropped).isdisjoint(program.ops(ops.ATOMICS | ops.COLLECTIVES))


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


class _Writer(Builder):
    """Replaces a program's body by a branch between the two roles, each with a loop over blocks."""

    def __init__(
        self,
        part: Slice,
        roles: Roles,
        rings: dict[staging.Fetch, Ring],
        readers: dict[ir.Op, list[ir.Node]],
        by_block: set[ir.Value] | None,
    ) -> None:
        """`by_block` is what `Slice.depending_on_block` gives."""
        self.program, self.kernel = part.program, part.program.body
        self.body = ir.Scope([], [], self.kernel.where)
        super().__init__(self.body.body, self.body.where)
        self.part, self.roles, self.rings, self.readers, self.by_block = part, roles, rings, readers, by_block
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
            consumers.consume(region, op, self.rings[op.attribute], self.readers[op], is_paired)
        loop.body.append(kernel)
        used = {arg for node in ir.walk(kernel.body) for arg in node.args}
        # The next block will use the shared arrays afresh.
        if any(op.results[0] in used for op in self.program.ops({Opcode.SHARED})):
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
