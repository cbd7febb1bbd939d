"""A kernel in LLVM IR for NVIDIA GPUs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from inbounds.checks.access import padded
from inbounds.checks.host_floats import HostFloats
from inbounds.checks.options import CompileOptions, TargetTraits
from inbounds.codegen.cuda import faults
from inbounds.codegen.cuda.arithmetic import CudaArithmetic
from inbounds.codegen.cuda.faults import GLOBAL, special
from inbounds.codegen.cuda.lines import LineTable
from inbounds.codegen.cuda.tiles import TileLowering
from inbounds.codegen.gpu.coarsening import IndexSpace, Turn, deal_for
from inbounds.codegen.gpu.stencils import Stencil
from inbounds.codegen.writer import Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.tiles import OPERAND_ALIGNMENT
from inbounds.ir.types import Pointer, f64

TRAITS = TargetTraits(slow_int64=True, branches_delay_loads=True)
STATIC_SHARED_LIMIT = 48 << 10
_REGISTER_FILE = 1 << 16  # in four parts, which give each of their warps a multiple of 8 for a thread
_POLL_EVERY = 256  # trips of a loop that may be waiting for a stopped thread
_SHARED = "ptr addrspace(3)"
_ALL_LANES = word(-1, "i32")
_REGISTERS = {Opcode.THREAD_ID: "tid", Opcode.BLOCK_ID: "ctaid", Opcode.GRID_SIZE: "nctaid"}
# The PTX name of each shuffle, and the lane beyond which a source counts as past the edge.
_SHUFFLES = {"index": ("idx", 31), "xor": ("bfly", 31), "up": ("up", 0), "down": ("down", 31)}


class CudaSource(NamedTuple):
    llvm: str
    entry: str
    dynamic_shared_bytes: int
    indices_per_block: int  # under `forall`, whose blocks have FORALL_BLOCK threads
    host_floats: list[
        tuple[str, str]
    ]  # the format and the expression of each word that the launcher computes


def lower(
    program: ir.Program, unshared: frozenset[ir.Parameter], capability: int, options: CompileOptions
) -> CudaSource:
    kernel = _Kernel(program, unshared, capability, options)
    floats = [
        ("d" if value.type is f64 else "f4x", text) for value, text in kernel.host_floats.passed.items()
    ]
    indices = kernel.turns * ir.FORALL_BLOCK
    return CudaSource(str(kernel.module), kernel.f.name, kernel.dynamic_bytes, indices, floats)


class _Kernel(TileLowering):
    pointer_types: ClassVar = {Pointer.GLOBAL: GLOBAL, Pointer.SHARED: _SHARED, Pointer.LOCAL: "ptr"}
    atomic_scope = 'syncscope("device")'

    def __init__(
        self, program: ir.Program, unshared: frozenset[ir.Parameter], capability: int, options: CompileOptions
    ) -> None:
        super().__init__(program, unshared, "ib_" + re.sub(r"\W", "_", program.name, flags=re.ASCII))
        f, geometry = self.f, program.geometry
        self.capability, self.joins_checks = capability, options.optimise and not options.sanitize
        self.arithmetic = CudaArithmetic(f, program.fast_math, capability)
        self.lines = LineTable(self.module, f.name, program.body.where) if options.lineinfo else None
        self.locate(program.body)
        for parameter in program.parameters:
            self.receive(parameter, self.declare(f, parameter))
        rank = geometry.rank if isinstance(geometry, ir.Forall) else 0
        divisors = [f.parameter("i64") for _ in range(rank - 1)]
        self.host_floats = HostFloats(program)
        self.passed = {
            value: f.from_bits(f.parameter("i64"), self.type_of(value.type))
            for value in self.host_floats.passed
        }
        self.fault_state, self.launch = f.parameter(GLOBAL), f.parameter("i64")

        broadcasts = bool(program.ops({Opcode.BLOCK_BROADCAST}))
        needed = sum(padded(op.attribute) for op in program.ops({Opcode.SHARED})) + 16 * broadcasts
        self.is_dynamic, self.dynamic_bytes = needed > STATIC_SHARED_LIMIT, 0
        # What may hold a matrix for the tensor cores comes first, where it needs no padding to be aligned.
        matrices = [op for op in program.ops({Opcode.SHARED}) if op.attribute % OPERAND_ALIGNMENT == 0]
        self.matrices = {
            op: self.shared(op.attribute, OPERAND_ALIGNMENT)
            for op in matrices
            if program.ops({Opcode.MATMUL})
        }
        if broadcasts:
            self.mailbox = self.shared(8)
        self.trips = f.allocate("i32")
        f.store(word(0, "i32"), self.trips)
        self.turn = Turn([], word(0, "i32"))
        self.turns, registers, stencil = deal_for(program, options)
        if isinstance(geometry, ir.Forall):
            shape = self.uses(program.parameters[-rank:])
            self.forall(IndexSpace(f, shape, divisors, geometry.small, self.turns), stencil or Stencil())
        else:
            self.region([program.body])
        if rank or self.labels[program.body].arrivals:
            self.drain()
            f.do("ret void")
        block = geometry.block if isinstance(geometry, ir.Grid) else (ir.FORALL_BLOCK,)
        attributes = f'convergent "nvvm.reqntid"="{",".join(map(str, block))}"'
        # A limit above what the block's size leaves would replace it, and the launch would be refused.
        warps = 4 * -(-math.prod(block) // (4 * WARP_SIZE))
        if registers and registers <= _REGISTER_FILE // (warps * WARP_SIZE) // 8 * 8:
            attributes += f' "nvvm.maxnreg"="{registers}"'
        f.finish(
            prefix="ptx_kernel",
            attributes=attributes + (f" !dbg {self.lines.function}" if self.lines else ""),
        )

    def locate(self, node: ir.Node) -> None:
        if self.lines:
            self.f.attachment = self.lines.attachment(node.where)

    def forall(self, space: IndexSpace, stencil: Stencil) -> None:
        """A thread's indices advance through the kernel side by side, so that their loads overlap."""
        f, body = self.f, self.program.body
        if space.turns > 1:
            self.region(stencil.prelude)
            for limit in stencil.limits:
                space.require_rows_up_to(self.use(limit))
            with f.unless(f.binary("xor", space.has_every_turn, 1), likely=False):
                states = [(dict(self.values), turn) for turn in space.together()]
                for node in body.body[:-1]:
                    for turn, (self.values, self.turn) in enumerate(states):
                        if (node, turn) in stencil.rows:
                            row, result = states[stencil.rows[node, turn]][1].coordinates[0], node.results[0]
                            self.define(result, f.resize(row, self.type_of(result.type)))
                        else:
                            self.region([node])
                self.settle()
                f.do("ret void")
        with f.counting(word(0, space.type), space.turns) as number:
            self.turn = space.alone(number)
            self.region([body])
            if not self.labels[body].arrivals:
                f.begin(f.label())

    def op(self, op: ir.Op) -> None:
        if op.results and op.results[0] in self.passed:
            self.define(op.results[0], self.passed[op.results[0]])
        elif self.host_floats.computed.isdisjoint(op.results):
            super().op(op)

    def identity(self, code: Opcode, axis: int) -> Operand:
        return (
            self.turn.coordinates[axis]
            if code is Opcode.GLOBAL_ID
            else special(self.f, _REGISTERS[code], axis)
        )

    def storage(self, op: ir.Op) -> Operand:
        if op.code is Opcode.SHARED:
            return self.matrices.get(op) or self.shared(op.attribute)
        return self.f.allocate(f"[{op.attribute} x i8]")

    def shared(self, size: int, alignment: int = 16) -> Operand:
        definitions = self.module.definitions
        if self.is_dynamic:
            definitions.setdefault(
                "shared", f"@shared = external addrspace(3) global [0 x i8], align {alignment}"
            )
            self.dynamic_bytes += padded(size)
            return self.f.offset(Operand(_SHARED, "@shared"), self.dynamic_bytes - padded(size))
        name = f"shared{len(definitions)}"
        definitions[name] = (
            f"@{name} = internal addrspace(3) global [{max(size, 1)} x i8] undef, align {alignment}"
        )
        return Operand(_SHARED, f"@{name}")

    def stopper(self, site: int, reported: Sequence[Operand]) -> Callable[[], None]:
        turn = self.turn.distance

        def stop() -> None:
            faults.record(self.f, self.fault_state, self.launch, site, turn, reported)
            self.end_thread()

        return stop

    def poll(self, waits_on: set[Opcode]) -> None:
        f, onward = self.f, self.f.label()
        trips = f.binary("add", f.load("i32", self.trips), 1)
        f.store(trips, self.trips)
        with f.unless(f.compare("ne", f.binary("and", trips, _POLL_EVERY - 1), 0)):
            with f.unless(f.binary("xor", faults.has_stopped(f, self.fault_state, self.launch), 1)):
                self.end_thread()
            f.goto(onward)
        f.goto(onward)
        f.begin(onward)

    def collective(self, op: ir.Op) -> Operand | None:
        f, args = self.f, self.uses(op.args)
        match op.code:
            case Opcode.BARRIER:
                self.barrier()
            case Opcode.WARP_SYNC:
                f.call("void", "llvm.nvvm.bar.warp.sync", _ALL_LANES)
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
                return self.warp_sum(args[0], op.results[0].type.is_float)
            case Opcode.WARP_SCAN:
                return self.warp_scan(args[0], op.results[0].type.is_float)
        return None

    def barrier(self) -> None:
        self.f.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", word(0, "i32"))

    def barrier_any(self, condition: Operand) -> Operand:
        return self.f.call("i1", "llvm.nvvm.barrier.cta.red.or.aligned.all", word(0, "i32"), condition)

    def ballot(self, condition: Operand) -> Operand:
        return self.f.call("i32", "llvm.nvvm.vote.ballot.sync", _ALL_LANES, condition)

    def require_lanes(self, lanes: Operand) -> None:
        """Whoever would take a uniform value from a stopped lane stops too."""
        if self.sites:
            present = self.f.binary("and", self.ballot(word(1, "i1")), lanes)
            with self.f.unless(self.f.compare("eq", present, lanes)):
                self.end_thread()

    def block_broadcast(self, value: Operand, source: Operand) -> Operand:
        f, geometry = self.f, self.program.geometry
        assert isinstance(geometry, ir.Grid)
        number = word(0)
        for axis in (2, 1, 0):
            number = f.binary("add", f.binary("mul", number, geometry.block[axis]), special(f, "tid", axis))
        is_source = f.compare("eq", f.resize(number, "i32"), source)
        self.barrier()  # everyone has read the previous broadcast
        with f.when(is_source):
            f.store(f.to_bits(value), self.mailbox)
        with f.unless(self.barrier_any(is_source)):
            self.end_thread()
        return f.from_bits(f.let("i64", f"freeze {f.load('i64', self.mailbox)}"), value.type)

    def shuffle(self, mode: str, value: Operand, operand: Operand) -> Operand:
        f, (name, edge) = self.f, _SHUFFLES[mode]

        def move(bits: Operand) -> Operand:
            half = f.resize(bits, "i32")
            moved = f.call(
                "i32", f"llvm.nvvm.shfl.sync.{name}.i32", _ALL_LANES, half, operand, word(edge, "i32")
            )
            return f.resize(moved, "i64")

        bits = f.to_bits(value)
        moved = move(bits)
        if value.type in ("i64", "double"):
            moved = f.binary("or", moved, f.binary("shl", move(f.binary("lshr", bits, 32)), 32))
        return f.from_bits(moved, value.type)

    def warp_sum(self, value: Operand, is_float: bool) -> Operand:
        self.require_lanes(_ALL_LANES)
        if value.type == "i32" and self.capability >= 80:
            return self.f.call("i32", "llvm.nvvm.redux.sync.add", value, _ALL_LANES)
        for distance in (16, 8, 4, 2, 1):
            value = self.f.binary(
                "fadd" if is_float else "add", value, self.shuffle("xor", value, word(distance, "i32"))
            )
        return value

    def warp_scan(self, value: Operand, is_float: bool) -> Operand:
        f = self.f
        lane = f.binary("and", f.resize(special(f, "tid", 0), "i32"), WARP_SIZE - 1)
        for distance in (1, 2, 4, 8, 16):
            if value.type in ("i32", "float"):  # the shuffle's own predicate says whether its source exists
                register, add = ("f", "add.rn.f32") if is_float else ("r", "add.s32")
                fetch = f"shfl.sync.up.b32 t|p, $0, {distance}, 0, -1;"
                code = f"{{ .reg .b32 t; .reg .pred p; {fetch} @p {add} $0, $0, t; }}"
                value = f.let(
                    value.type,
                    f'call {value.type} asm sideeffect "{code}", "={register},0"({value}) convergent',
                )
            else:
                sum = f.binary(
                    "fadd" if is_float else "add", value, self.shuffle("up", value, word(distance, "i32"))
                )
                value = f.select(f.compare("uge", lane, distance), sum, value)
        return value
