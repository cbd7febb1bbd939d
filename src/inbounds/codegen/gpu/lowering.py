"""The lowering that every GPU target shares: coarsened `forall` kernels, and collectives from primitives.

A target subclasses `GpuLowering` and supplies its abstract methods: a thread's position, barriers, a ballot,
a 32-bit shuffle, storage, and how a fault is recorded. It may override any other method with something
faster.

The code relies on two properties of the target, and one that lacks them must emulate them in its primitives.
A warp has `WARP_SIZE` lanes. Barriers and warp operations do not wait for a thread that has ended.
"""

from __future__ import annotations

import abc
import functools
import itertools

from inbounds.checks.host_floats import HostFloats
from inbounds.checks.options import CompileOptions
from inbounds.codegen.gpu.coarsening import choose_coarsening
from inbounds.codegen.gpu.guarded_loads import leading_loads
from inbounds.codegen.gpu.index_space import IndexSpace, WorkItem
from inbounds.codegen.gpu.stencils import Stencil
from inbounds.codegen.gpu.vectorisation.vectoriser import VectorKernel, vectorise
from inbounds.codegen.lowering import Lowering
from inbounds.codegen.writer import BasicBlock, Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import ARITHMETIC, REMOVABLE, WARP_SIZE, Opcode
from inbounds.ir.types import Scalar

ALL_LANES = word(-1, "i32")
_UNROLLING, _WHILE_UNROLLING = 16, 8  # copies
_LONGEST_UNROLLED = 48  # nodes
_POLL_EVERY = 256  # iterations of a loop that may be waiting for a thread that has faulted


class GpuLowering(Lowering):
    """The base class of GPU targets.

    A target's constructor calls `receive_parameters`, declares its own parameters and storage, and then calls
    `write_body`.
    """

    vectorises = False
    """Whether the target lowers a `VectorKernel`. Its launches must then count on `items_per_thread`."""
    broadcast_slot: Operand
    """Eight bytes of shared memory, which the target must provide if the program has a BLOCK_BROADCAST."""

    def __init__(
        self, program: ir.Program, unshared: frozenset[ir.Parameter], name: str, options: CompileOptions
    ) -> None:
        super().__init__(program, unshared, name)
        self.joins_checks = options.optimise and not options.sanitize
        self.options, self.coarsening = options, choose_coarsening(program, options)
        self.host_floats = HostFloats(program)
        self.item = WorkItem([], word(0, "i32"))
        """Under `forall`, the index for which code is being emitted."""
        self.items_per_thread = self.coarsening.items_per_thread
        """Under `forall`, how many indices each thread takes. Only `write_body` makes it final."""
        self.loaded_ahead: set[ir.Value] = set()
        self.sources: dict[ir.Node, tuple[ir.Node, int]] = {}

    # What a target supplies

    @abc.abstractmethod
    def position(self, code: Opcode, axis: int) -> Operand:
        """The hardware's THREAD_ID, BLOCK_ID or GRID_SIZE on an axis, as an i64."""

    @abc.abstractmethod
    def barrier(self) -> None:
        """Waits for the block's threads, and orders their memory accesses."""

    @abc.abstractmethod
    def barrier_any(self, condition: Operand) -> Operand:
        """A barrier that also gives whether the condition holds in any thread."""

    @abc.abstractmethod
    def warp_sync(self) -> None:
        """Waits for the warp's lanes, and orders their memory accesses."""

    @abc.abstractmethod
    def ballot(self, condition: Operand) -> Operand:
        """An i32 with a bit for each lane in which the condition holds. A lane that has ended gives 0."""

    @abc.abstractmethod
    def shuffle_word(self, mode: str, value: Operand, operand: Operand) -> Operand:
        """A SHUFFLE of an i32."""

    @abc.abstractmethod
    def has_faulted(self) -> Operand:
        """Whether any thread of this launch has recorded a fault."""

    @abc.abstractmethod
    def end_thread(self) -> None:
        """Ends the thread early. It terminates the current basic block."""

    def has_wide_atomic_add(self, type: Scalar) -> bool:
        """Whether an ATOMIC without a result can add to 4, 8 or 16 bytes of consecutive elements."""
        return False

    # The kernel

    def receive_parameters(self) -> None:
        """Declares the program's parameters, then `forall`'s reciprocals, then the floats from the host."""
        f, geometry = self.f, self.program.geometry
        for parameter in self.program.parameters:
            self.receive(parameter, self.declare(f, parameter))
        rank = geometry.rank if isinstance(geometry, ir.Forall) else 0
        self.reciprocals = [f.parameter("i64") for _ in range(rank - 1)]
        self.passed_floats = {
            value: f.from_bits(f.parameter("i64"), self.type_of(value.type))
            for value in self.host_floats.passed
        }

    def write_body(self) -> bool:
        """Emits the kernel's code. Gives whether control reaches its end, where the target must return."""
        f, program, geometry = self.f, self.program, self.program.geometry
        self.polled_iterations = f.allocate("i32")
        f.store(word(0, "i32"), self.polled_iterations)
        if isinstance(geometry, ir.Grid):
            self.region([program.body])
            return bool(self.labels[program.body].predecessors)
        shape, count = self.uses(program.parameters[-geometry.rank :]), self.coarsening.items_per_thread
        space = functools.partial(IndexSpace, f, self.position, shape, self.reciprocals, geometry.small)
        if self.vectorises:
            given = self.host_floats.computed
            vector = vectorise(program, self.unshared, self.options, self.has_wide_atomic_add, given)
            if isinstance(vector, VectorKernel):
                self.items_per_thread = vector.width
                self._items_as_vector(space(1, vector.width), vector)
        if (rounds := self.items_per_thread // count) == 1:
            self._scalar_items(space(count))
        else:
            with f.counting(word(0, "i32"), rounds) as round:
                self._scalar_items(space(count, rounds, round))
        return True

    def _items_as_vector(self, space: IndexSpace, vector: VectorKernel) -> None:
        """Emits the path of an aligned launch. In one dimension, a last block that is not full goes on."""
        f, self.sources = self.f, vector.sources
        self.values.update(self.passed_floats)
        self.region(vector.prelude)
        applies, has_rows = self.use(vector.applies), len(space.shape) > 1
        if not has_rows:
            applies = f.binary("and", applies, space.is_whole_block(vector.width))
        with f.unless(f.binary("xor", applies, 1), likely=False):
            exists, self.item = space.group(vector.width)
            with f.unless(exists if has_rows else word(1, "i1")):
                f.do("ret void")
            self.region([vector.body])
            if not self.labels[vector.body].predecessors:
                f.begin(f.label())
            f.do("ret void")

    def _scalar_items(self, space: IndexSpace) -> None:
        done = self.f.label()
        if space.items_per_thread > 1:
            self._items_interleaved(space, self.coarsening.stencil or Stencil(), done)
        self._items_in_turn(space)
        self.f.goto(done)
        self.f.begin(done)

    def _items_interleaved(self, space: IndexSpace, stencil: Stencil, done: BasicBlock) -> None:
        """Emits the path of a thread that has all its items. It interleaves them so that loads overlap."""
        f = self.f
        self.region(stencil.prelude)
        for limit in stencil.limits:
            space.require_rows_up_to(self.use(limit))
        with f.unless(f.binary("xor", space.has_every_item, 1), likely=False):
            states = [(dict(self.values), item) for item in space.all_items()]
            for node in self.program.body.body[:-1]:
                if isinstance(node, ir.If) and (ahead := leading_loads(node)):
                    for self.values, self.item in states:
                        self.region([ahead])
                    self.loaded_ahead = set(ahead.results)
                for number, (self.values, self.item) in enumerate(states):
                    if (node, number) in stencil.rows:
                        row, result = states[stencil.rows[node, number]][1].coordinates[0], node.results[0]
                        self.define(result, f.resize(row, self.type_of(result.type)))
                    else:
                        self.region([node])
            self.loaded_ahead = set()
            self.flush_checks()
            f.goto(done)

    def _items_in_turn(self, space: IndexSpace) -> None:
        """Emits the path of any other thread, which runs its items one after another."""
        f, body = self.f, self.program.body
        with f.counting(word(0, space.type), space.items_per_thread) as number:
            self.item = space.single_item(number)
            self.region([body])
            if not self.labels[body].predecessors:
                f.begin(f.label())

    def check(self, check: ir.AnyCheck, site: ir.Node | None = None) -> None:
        """Lowers a check. One in vectorised code reports its original's site, and its own lane's index."""
        if check not in self.sources:
            return super().check(check)
        first, (site, lane) = self.item, self.sources[check]
        self.item = first._replace(distance=self.f.binary("add", first.distance, lane))
        super().check(check, site)
        self.item = first

    def op(self, op: ir.Op) -> None:
        """Lowers an operation, unless the host computes its result, or it is a load that was made ahead."""
        if op.results and op.results[0] in self.passed_floats:
            self.define(op.results[0], self.passed_floats[op.results[0]])
        elif self.host_floats.computed.isdisjoint(op.results) and self.loaded_ahead.isdisjoint(op.results):
            super().op(op)

    def unrolling(self, loop: ir.For | ir.Loop) -> int | None:
        """Unrolls a loop of a little float arithmetic, in which counting and moves would be costly.

        A `for` must be long and fixed, and may load. A `while` must only compute.
        """
        nodes = list(itertools.islice(ir.walk(loop.body), _LONGEST_UNROLLED + 1))
        has_floats = any(getattr(value.type, "is_float", False) for value in loop.carried)
        if len(nodes) > _LONGEST_UNROLLED or not (has_floats and self.options.optimise):
            return None
        codes = {node.code if isinstance(node, ir.Op) else type(node) for node in nodes}
        if isinstance(loop, ir.Loop):
            return _WHILE_UNROLLING if codes <= {*ARITHMETIC - {Opcode.MATH}, ir.If, ir.Jump} else None
        start, stop, step = map(constant, loop.args[:3])
        is_long = start is not None and stop is not None and step and (stop - start) // step >= 8 * _UNROLLING
        return _UNROLLING if is_long and codes <= {*REMOVABLE, ir.Jump} else None

    def identity(self, code: Opcode, axis: int) -> Operand:
        return self.item.coordinates[axis] if code is Opcode.GLOBAL_ID else self.position(code, axis)

    def poll(self, waits_on: set[Opcode]) -> None:
        f, onward = self.f, self.f.label()
        iterations = f.binary("add", f.load("i32", self.polled_iterations), 1)
        f.store(iterations, self.polled_iterations)
        with f.unless(f.compare("ne", f.binary("and", iterations, _POLL_EVERY - 1), 0)):
            with f.unless(f.binary("xor", self.has_faulted(), 1)):
                self.end_thread()
            f.goto(onward)
        f.goto(onward)
        f.begin(onward)

    # Collectives

    def collective(self, op: ir.Op) -> Operand | None:
        f, args = self.f, self.uses(op.args)
        match op.code:
            case Opcode.BARRIER:
                self.barrier()
            case Opcode.WARP_SYNC:
                self.warp_sync()
            case Opcode.BLOCK_ANY:
                return self.barrier_any(args[0])
            case Opcode.BLOCK_BROADCAST:
                return self.block_broadcast(*args)
            case Opcode.BALLOT:
                return self.ballot(args[0])
            case Opcode.SHUFFLE:
                return self.shuffle(op.attribute, *args)
            case Opcode.WARP_BROADCAST:
                self.require_lanes(f.binary("shl", word(1, "i32"), args[1]))
                return self.shuffle("index", *args)
            case Opcode.WARP_SUM:
                self.require_lanes(ALL_LANES)
                return self.warp_sum(args[0], op.results[0].type.is_float)
            case Opcode.WARP_SCAN:
                return self.warp_scan(args[0], op.results[0].type.is_float)
        return None

    def require_lanes(self, lanes: Operand) -> None:
        """Ends the thread if one of these lanes has ended, so that it takes no uniform value from it."""
        if self.sites:
            present = self.f.binary("and", self.ballot(word(1, "i1")), lanes)
            with self.f.unless(self.f.compare("eq", present, lanes)):
                self.end_thread()

    def block_broadcast(self, value: Operand, source: Operand) -> Operand:
        """Passes a value through shared memory. If the source thread has ended, so do the others."""
        f, geometry = self.f, self.program.geometry
        assert isinstance(geometry, ir.Grid)
        number = word(0)
        for axis in (2, 1, 0):
            scaled = f.binary("mul", number, geometry.block[axis])
            number = f.binary("add", scaled, self.position(Opcode.THREAD_ID, axis))
        is_source = f.compare("eq", f.resize(number, "i32"), source)
        self.barrier()  # Every thread has now read the previous broadcast.
        with f.when(is_source):
            f.store(f.to_bits(value), self.broadcast_slot)
        with f.unless(self.barrier_any(is_source)):
            self.end_thread()
        return f.from_bits(f.let("i64", f"freeze {f.load('i64', self.broadcast_slot)}"), value.type)

    def shuffle(self, mode: str, value: Operand, operand: Operand) -> Operand:
        """Shuffles a number of any type, as one or two 32-bit words."""
        f = self.f

        def move(bits: Operand) -> Operand:
            return f.resize(self.shuffle_word(mode, f.resize(bits, "i32"), operand), "i64")

        bits = f.to_bits(value)
        moved = move(bits)
        if value.type in ("i64", "double"):
            moved = f.binary("or", moved, f.binary("shl", move(f.binary("lshr", bits, 32)), 32))
        return f.from_bits(moved, value.type)

    def warp_sum(self, value: Operand, is_float: bool) -> Operand:
        """A butterfly reduction by shuffles, in the order that WARP_SUM specifies."""
        for distance in (16, 8, 4, 2, 1):
            other = self.shuffle("xor", value, word(distance, "i32"))
            value = self.f.binary("fadd" if is_float else "add", value, other)
        return value

    def warp_scan(self, value: Operand, is_float: bool) -> Operand:
        """An inclusive scan by shuffles, in the order that WARP_SCAN specifies."""
        lane = self.f.binary("and", self.f.resize(self.position(Opcode.THREAD_ID, 0), "i32"), WARP_SIZE - 1)
        for distance in (1, 2, 4, 8, 16):
            value = self.scan_step(value, distance, lane, is_float)
        return value

    def scan_step(self, value: Operand, distance: int, lane: Operand, is_float: bool) -> Operand:
        """Adds the value of the lane `distance` below, in each lane that has one."""
        f = self.f
        sum = f.binary("fadd" if is_float else "add", value, self.shuffle("up", value, word(distance, "i32")))
        return f.select(f.compare("uge", lane, distance), sum, value)
