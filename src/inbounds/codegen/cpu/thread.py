"""One thread's code on the CPU.

The code becomes a function `thread(state, ...)`. It runs from the start (state 0), or from just after
collective number `state`, to the next collective, and returns that collective's number. Values that are live
across a collective are kept in the thread's frame. Callers pass a constant state and inline the function, so
each segment between collectives turns into a plain loop over threads.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from inbounds.checks.access import padded
from inbounds.codegen.cpu import job
from inbounds.codegen.cpu.byte_words import byte_words
from inbounds.codegen.cpu.division import CpuArithmetic
from inbounds.codegen.cpu.liveness import RECOMPUTED, kept_across_collectives
from inbounds.codegen.fault_record import FAULT_RECORD_WORDS
from inbounds.codegen.lowering import Lowering
from inbounds.codegen.writer import BasicBlock, FunctionBuilder, Module, Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.types import Pointer

FINISHED, FAULTED = 0, -1
_MOST_UNSWITCHED = 24  # checks in one loop

# Words of the exchange area. Threads OR their contributions into an accumulator, or put them in their lane's
# slot. Between two segments, the scheduler moves the outcome to the matching result.
BLOCK_ACCUMULATOR, BLOCK_RESULT, WARP_ACCUMULATOR, WARP_RESULT = range(4)
LANE_SLOTS = 4
LANE_RESULTS = LANE_SLOTS + WARP_SIZE
EXCHANGE_WORDS = LANE_RESULTS + WARP_SIZE


class ThreadContext(NamedTuple):
    """The pointers that a thread is given."""

    job: Operand
    shared: Operand
    frames: Operand
    exchange: Operand


class CpuThread(Lowering):
    """Lowers a program to the function `thread`.

    Its parameters are the state, the `ThreadContext`, the block's and the thread's number, the thread's
    position, and the kernel's parameters.
    """

    pointer_types = dict.fromkeys(Pointer, "ptr")

    def __init__(self, program: ir.Program, unshared: frozenset[ir.Parameter]) -> None:
        super().__init__(program, unshared, "thread")
        self.arithmetic = CpuArithmetic(self.f, program.fast_math)
        self.collectives = program.ops(ops.COLLECTIVES)
        self.resumes: dict[ir.Op, BasicBlock] = {op: self.f.label() for op in self.collectives}
        self.slots = {
            value: 8 * n
            for n, value in enumerate(kept_across_collectives(program) if self.collectives else ())
        }
        self.shared_bytes = 0
        self.frame_bytes = padded(8 * len(self.slots))
        self.offsets = {op: self.reserve(op) for op in program.ops({Opcode.SHARED, Opcode.LOCAL})}
        self.byte_words = byte_words(program)
        self.checks_in_loop = 0  # The checks so far in the innermost loop, which may be the one over threads.
        self.write()

    def reserve(self, op: ir.Op) -> int:
        size = padded(op.attribute)
        if op.code is Opcode.SHARED:
            self.shared_bytes += size
            return self.shared_bytes - size
        self.frame_bytes += size if self.collectives else 0
        return self.frame_bytes - size

    def write(self) -> None:
        f, geometry = self.f, self.program.geometry
        state = f.parameter("i32")
        self.context = ThreadContext(*(f.parameter("ptr") for _ in ThreadContext._fields))
        self.block, self.number = f.parameter("i64"), f.parameter("i64")
        self.position = {key: f.parameter("i64") for key in position_keys(geometry)}
        for parameter in self.program.parameters:
            self.receive(parameter, f.parameter("ptr" if parameter.type is Pointer.GLOBAL else "i64"))
        self.frame = f.offset(self.context.frames, f.binary("mul", self.number, self.frame_bytes))
        self.lane = f.binary("and", self.number, WARP_SIZE - 1)
        for op in self.program.ops(RECOMPUTED):
            super().op(op)
        start = f.label()
        f.switch(state, start, dict(enumerate(self.resumes.values(), 1)))
        f.begin(start)
        self.region([self.program.body])
        if self.labels[self.program.body].predecessors:
            f.do(f"ret i32 {FINISHED}")
        f.finish("i32", attributes="alwaysinline")

    def holds(self, check: ir.AnyCheck) -> Operand:
        """Gives a check's condition, and limits loop unswitching.

        LLVM copies a whole loop for each invariant check that it unswitches, which takes cubic time. It
        copies no loop that holds a convergent call, so each loop with many checks gets one that does nothing.
        """
        self.checks_in_loop += 1
        if self.checks_in_loop >= _MOST_UNSWITCHED:
            self.module.definitions["llvm.sideeffect"] = "declare void @llvm.sideeffect()"
            self.f.do("call void @llvm.sideeffect() convergent")
            self.checks_in_loop = 0
        return super().holds(check)

    @contextlib.contextmanager
    def counting_checks(self) -> Iterator[None]:
        outer, self.checks_in_loop = self.checks_in_loop, 0
        yield
        self.checks_in_loop += outer

    def loop(self, node: ir.Loop) -> None:
        with self.counting_checks():
            super().loop(node)

    def counted_loop(self, node: ir.For) -> None:
        with self.counting_checks():
            super().counted_loop(node)

    def op(self, op: ir.Op) -> None:
        if op.code not in RECOMPUTED:
            super().op(op)

    def simple(self, op: ir.Op, args: list[Operand]) -> Operand | None:
        if not (found := self.byte_words.get(op)):
            return super().simple(op, args)
        f, type = self.f, f"i{found.bits}"
        loaded = f.let(type, f"load {type}, {self.use(found.address)}, align 1")
        loaded = f.let(type, f"freeze {loaded}")
        loaded = f.intrinsic("bswap", loaded) if found.is_big_endian else loaded
        return f.binary("shl", f.resize(loaded, args[0].type), found.shift)

    def define(self, value: ir.Value, operand: Operand) -> None:
        if value in self.slots:
            self.f.store(operand, self.f.offset(self.frame, self.slots[value]))
        else:
            super().define(value, operand)

    def use(self, value: ir.Value) -> Operand:
        if value in self.slots:
            return self.f.load(self.type_of(value.type), self.f.offset(self.frame, self.slots[value]))
        return super().use(value)

    def identity(self, code: Opcode, axis: int) -> Operand:
        return self.position[code, axis]

    def storage(self, op: ir.Op) -> Operand:
        if op.code is Opcode.SHARED:
            return self.f.offset(self.context.shared, self.offsets[op])
        return (
            self.f.offset(self.frame, self.offsets[op])
            if self.collectives
            else self.f.allocate(f"[{op.attribute} x i8]")
        )

    def hint(self, store: ir.Op) -> str:
        """Marks an uncached store as non-temporal, unless the kernel has an atomic store.

        On x86 only a locked instruction orders a non-temporal store. A launch ends with one, but a release
        store is not one.
        """
        is_wanted = store.attribute == ops.UNCACHED and not self.program.ops({Opcode.ATOMIC_STORE})
        return ", !nontemporal !{i32 1}" if is_wanted else ""

    def fault_handler(self, site: int, reported: Sequence[Operand]) -> Callable[[], None]:
        return functools.partial(self.fault, site, reported)

    def fault(self, site: int, reported: Sequence[Operand]) -> None:
        words = [self.f.resize(value, "i64", signed=True) for value in reported]
        record_fault(self.f, self.context.job, [word(site), self.block, self.number, *words])
        self.f.do(f"ret i32 {FAULTED}")

    def poll(self, waits_on: set[Opcode]) -> None:
        if waits_on & ops.ATOMICS:  # a fault ends its own block at once, so only other blocks can wait for it
            with self.f.unless(is_running(self.f, self.context.job)):
                self.f.do(f"ret i32 {FAULTED}")

    def exchanged(self, first: int, lane: Operand | None = None) -> Operand:
        base = self.f.offset(self.context.exchange, first, "i64")
        return self.f.offset(base, lane, "i64") if lane else base

    def collective(self, op: ir.Op) -> Operand | None:
        f, code, args = self.f, op.code, self.uses(op.args)
        by_block = code in ops.BLOCK_COLLECTIVES
        by_lane = code in (Opcode.SHUFFLE, Opcode.WARP_SUM, Opcode.WARP_SCAN)
        if by_lane:
            f.store(f.to_bits(args[0]), self.exchanged(LANE_SLOTS, self.lane))
        elif args:
            bits = f.to_bits(args[0])
            if code is Opcode.BALLOT:
                bits = f.binary("shl", bits, self.lane)
            elif code is not Opcode.BLOCK_ANY:
                bits = f.select(
                    f.compare("eq", f.resize(args[1], "i64"), self.number if by_block else self.lane), bits, 0
                )
            accumulator = self.exchanged(BLOCK_ACCUMULATOR if by_block else WARP_ACCUMULATOR)
            f.store(f.binary("or", f.load("i64", accumulator), bits), accumulator)
        f.do(f"ret i32 {self.collectives.index(op) + 1}")
        f.begin(self.resumes[op])
        if not op.results:
            return None
        if by_lane:
            result = self.exchanged(
                LANE_RESULTS, self.source_lane(op) if code is Opcode.SHUFFLE else self.lane
            )
        else:
            result = self.exchanged(BLOCK_RESULT if by_block else WARP_RESULT)
        return f.from_bits(f.load("i64", result), self.type_of(op.results[0].type))

    def source_lane(self, shuffle: ir.Op) -> Operand:
        f, operand = self.f, self.f.resize(self.use(shuffle.args[1]), "i64")
        if shuffle.attribute == "index":
            return operand
        source = f.binary({"xor": "xor", "up": "sub", "down": "add"}[shuffle.attribute], self.lane, operand)
        return f.select(f.compare("ult", source, WARP_SIZE), source, self.lane)


def position_keys(geometry: ir.Geometry) -> list[tuple[Opcode, int]]:
    if isinstance(geometry, ir.Forall):
        return [(Opcode.GLOBAL_ID, axis) for axis in range(geometry.rank)]
    return [
        (code, axis) for code in (Opcode.THREAD_ID, Opcode.BLOCK_ID, Opcode.GRID_SIZE) for axis in range(3)
    ]


def is_running(f: FunctionBuilder, shared_job: Operand) -> Operand:
    """Whether no thread of the job has faulted yet."""
    flag = f.offset(shared_job, job.FAULTED, "i64")
    return f.compare("eq", f.let("i64", f"load atomic i64, {flag} monotonic, align 8"), 0)


def record_fault(f: FunctionBuilder, shared_job: Operand, words: Sequence[Operand]) -> None:
    """Emits a call that writes the job's fault record, unless another thread already has."""
    assert len(words) <= FAULT_RECORD_WORDS
    name = f"record{len(words)}"
    if name not in f.module.definitions:
        _write_recorder(f.module, name, len(words))
    f.call("void", name, shared_job, *words)


def _write_recorder(module: Module, name: str, count: int) -> None:
    f = FunctionBuilder(module, name)
    shared_job, words = f.parameter("ptr"), [f.parameter("i64") for _ in range(count)]
    earlier = f.let("i64", f"atomicrmw xchg {f.offset(shared_job, job.FAULTED, 'i64')}, i64 1 seq_cst")
    with f.unless(f.compare("eq", earlier, 0)):
        f.do("ret void")
    for position, value in enumerate(words):
        f.store(value, f.offset(shared_job, job.RECORD + position, "i64"))
    f.do("ret void")
    f.finish(attributes="cold noinline")
