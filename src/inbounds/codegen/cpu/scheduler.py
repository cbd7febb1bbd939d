"""The CPU target's entry point: the loops over work items, segments, warps and threads.

A *segment* is the code between two collectives. A block runs one segment for all of its threads, then the
next.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from inbounds.checks.options import TargetTraits
from inbounds.codegen.cpu import job, thread
from inbounds.codegen.cpu.thread import FAULTED, FINISHED, CpuThread, ThreadContext
from inbounds.codegen.fault_record import DIVERGED
from inbounds.codegen.writer import FunctionBuilder, Operand, scalar_type, word
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.types import Pointer

TRAITS = TargetTraits(slow_int64=False, branches_delay_loads=False)


class CpuSource(NamedTuple):
    """A kernel's LLVM text, and what a launch must provide for it."""

    llvm: str
    workspace_bytes: int  # The scratch memory that each worker needs, aligned to 16 bytes.


def lower(program: ir.Program, unshared: frozenset[ir.Parameter], reverse: bool) -> CpuSource:
    """Lowers a placed program for the CPU. With `reverse`, threads run last to first, to expose races."""
    code = CpuThread(program, unshared)
    _Scheduler(code, reverse).write()

    f = FunctionBuilder(code.module, "run")
    shared_job, workspace = f.parameter("ptr"), f.parameter("ptr")
    parameters = [
        f.load(
            "ptr" if parameter.type is Pointer.GLOBAL else "i64",
            f.offset(shared_job, job.PARAMETERS + n, "i64"),
        )
        for n, parameter in enumerate(program.parameters)
    ]
    f.call("void", "work", shared_job, workspace, f.offset(workspace, code.shared_bytes), *parameters)
    f.do("ret void")
    f.finish(prefix="")
    threads = program.geometry.threads if isinstance(program.geometry, ir.Grid) else 0
    return CpuSource(str(code.module), code.shared_bytes + threads * code.frame_bytes)


class _Scheduler:
    """Writes the function `work`, which takes chunks of a job and runs their threads."""

    def __init__(self, code: CpuThread, reverse: bool) -> None:
        self.code, self.reverse = code, reverse
        f = self.f = FunctionBuilder(code.module, "work")
        pointers = (
            f.parameter("ptr"),
            f.parameter("ptr", "noalias align 16"),
            f.parameter("ptr", "noalias align 16"),
        )
        self.context = ThreadContext(*pointers, f.allocate(f"[{thread.EXCHANGE_WORDS} x i64]"))
        self.parameters = [code.declare(f, parameter) for parameter in code.program.parameters]

    def job_word(self, index: int) -> Operand:
        return self.f.load("i64", self.f.offset(self.context.job, index, "i64"))

    def write(self) -> None:
        f, geometry = self.f, self.code.program.geometry
        total, chunk = self.job_word(job.TOTAL), self.job_word(job.CHUNK)
        grid = [self.job_word(job.GRID + axis) for axis in range(3)]
        stripes = self.job_word(job.WORKERS) if isinstance(geometry, ir.Forall) else word(1)
        per_round = f.binary("mul", chunk, stripes)
        rounds = f.binary("udiv", f.binary("add", total, f.binary("sub", per_round, 1)), per_round)
        claim = f.label()
        f.goto(claim)
        f.begin(claim)
        ticket = f.let("i64", f"atomicrmw add {f.offset(self.context.job, job.NEXT, 'i64')}, i64 1 monotonic")
        stripe, round_number = self.split(ticket, [stripes, rounds])
        with f.unless(
            f.binary("and", f.compare("ult", round_number, rounds), thread.is_running(f, self.context.job))
        ):
            f.do("ret void")
        first = f.binary("mul", f.binary("add", f.binary("mul", stripe, rounds), round_number), chunk)
        with f.unless(f.compare("ult", first, total)):
            f.goto(claim)
        end = f.intrinsic("umin", f.binary("add", first, chunk), total)
        if isinstance(geometry, ir.Forall):
            self.indices(first, end, self.parameters[-geometry.rank :])
        else:
            with f.counting(first, end) as block:
                self.block(geometry, block, [*self.split(block, grid), *grid])
        f.goto(claim)
        f.finish(attributes="noinline")

    def split(self, flat: Operand, extents: Sequence[Operand]) -> list[Operand]:
        """The coordinates of a flat index, for extents given fastest first."""
        coordinates = []
        for extent in extents[:-1]:
            coordinates.append(self.f.binary("urem", flat, extent))
            flat = self.f.binary("udiv", flat, extent)
        return [*coordinates, flat]

    def ordered(self, index: Operand, count: int) -> Operand:
        return self.f.binary("sub", word(count - 1), index) if self.reverse else index

    def step(self, state: int, block: Operand, number: Operand, position: Sequence[Operand]) -> Operand:
        """Runs one thread to its next collective. A fault abandons everything."""
        f = self.f
        reached = f.call(
            "i32", "thread", word(state, "i32"), *self.context, block, number, *position, *self.parameters
        )
        with f.unless(f.compare("ne", reached, FAULTED)):
            f.do("ret void")
        return reached

    def indices(self, first: Operand, end: Operand, shape: Sequence[Operand]) -> None:
        """Runs a range of `forall`'s indices row by row, so that the inner loop can be vectorised."""
        f, row = self.f, self.f.label("i64")
        f.goto(row, first)
        (flat,) = f.begin(row)
        column, *outer = self.split(flat, shape[::-1])
        length = f.intrinsic("umin", f.binary("sub", end, flat), f.binary("sub", shape[-1], column))
        origin, stop = f.binary("sub", flat, column), f.binary("add", column, length)
        with f.counting(column, stop) as index:
            if self.reverse:
                index = f.binary("sub", f.binary("add", column, stop), f.binary("add", index, 1))
            self.step(0, f.binary("add", origin, index), word(0), [*outer[::-1], index])
        following = f.binary("add", flat, length)
        with f.unless(f.compare("eq", following, end), likely=False):
            f.goto(row, following)

    def block(self, geometry: ir.Grid, block: Operand, place: Sequence[Operand]) -> None:
        f, collectives = self.f, self.code.collectives
        width = WARP_SIZE if any(op.code in ops.WARP_COLLECTIVES for op in collectives) else geometry.block[0]
        groups = geometry.threads // width
        self.set_word(thread.BLOCK_ACCUMULATOR, word(0))
        self.set_word(thread.WARP_ACCUMULATOR, word(0))
        reached = _AllEqual(f)

        segment = f.label("i32")
        f.goto(segment, word(0, "i32"))
        (state,) = f.begin(segment)
        reached.reset()
        with f.counting(word(0), groups) as group:
            first = f.binary("mul nuw nsw", self.ordered(group, groups), width)
            reached.add(self.group(geometry, state, block, place, first, width))
        state = self.agreed(reached, block)
        self.publish(thread.BLOCK_ACCUMULATOR, thread.BLOCK_RESULT)
        with f.unless(f.compare("eq", state, FINISHED), likely=False):
            f.goto(segment, state)

    def group(
        self,
        geometry: ir.Grid,
        state: Operand,
        block: Operand,
        place: Sequence[Operand],
        first: Operand,
        width: int,
    ) -> Operand:
        """Runs `width` threads that lie along axis 0 to their next barrier, or to their end."""
        f, collectives = self.f, self.code.collectives
        column, *outer = self.split(first, [word(extent) for extent in geometry.block])
        dispatch, paused, done, reached = f.label("i32"), f.label(), f.label(), _AllEqual(f)
        f.goto(dispatch, state)
        (state,) = f.begin(dispatch)
        reached.reset()
        segments = [f.label() for _ in range(len(collectives) + 1)]
        f.switch(state, segments[0], dict(enumerate(segments[1:], 1)))
        for number, segment in enumerate(segments):
            f.begin(segment)
            with f.counting(word(0), width) as index:
                lane = self.ordered(index, width)
                position = [f.binary("add nuw nsw", column, lane), *outer, *place]
                reached.add(self.step(number, block, f.binary("add nuw nsw", first, lane), position))
            f.goto(paused)

        f.begin(paused)
        state = self.agreed(reached, block)
        exchanges = {n: f.label() for n, op in enumerate(collectives, 1) if op.code in ops.WARP_COLLECTIVES}
        f.switch(state, done, exchanges)
        for number, exchange in exchanges.items():
            f.begin(exchange)
            self.exchange(collectives[number - 1])
            f.goto(dispatch, word(number, "i32"))
        f.begin(done)
        return state

    def agreed(self, reached: _AllEqual, block: Operand) -> Operand:
        """Gives the collective that all threads reached, and records a fault if they reached different ones.

        A thread that resumed from a collective that it never reached would use values that it never checked.
        """
        f = self.f
        state, unanimous = reached.outcome()
        with f.unless(unanimous):
            thread.record_fault(f, self.context.job, [word(DIVERGED), block, word(0)])
            f.do("ret void")
        return state

    def set_word(self, index: int, value: Operand) -> None:
        self.f.store(value, self.f.offset(self.context.exchange, index, "i64"))

    def publish(self, accumulator: int, result: int) -> None:
        self.set_word(result, self.f.load("i64", self.f.offset(self.context.exchange, accumulator, "i64")))
        self.set_word(accumulator, word(0))

    def exchange(self, op: ir.Op) -> None:
        f = self.f
        if op.code in (Opcode.BALLOT, Opcode.WARP_BROADCAST):
            self.publish(thread.WARP_ACCUMULATOR, thread.WARP_RESULT)
        elif op.code is not Opcode.WARP_SYNC:
            words = f"<{WARP_SIZE} x i64>"
            source, result = (
                f.offset(self.context.exchange, at, "i64") for at in (thread.LANE_SLOTS, thread.LANE_RESULTS)
            )
            lanes = f.let(words, f"load {words}, {source}, align 8")
            if op.code is not Opcode.SHUFFLE:
                type = op.results[0].type
                bits, numbers = (f"<{WARP_SIZE} x {name}>" for name in (f"i{type.bits}", scalar_type(type)))
                lanes = f.convert("bitcast", f.convert("trunc", lanes, bits), numbers)
                lanes = self.add_up(lanes, "fadd" if type.is_float else "add", op.code is Opcode.WARP_SCAN)
                lanes = f.convert("zext", f.convert("bitcast", lanes, bits), words)
            f.do(f"store {lanes}, {result}, align 8")

    def add_up(self, lanes: Operand, add: str, scan: bool) -> Operand:
        def permuted(a: Operand, b: Operand, sources: Sequence[int]) -> Operand:
            mask = ", ".join(f"i32 {source}" for source in sources)
            return self.f.let(a.type, f"shufflevector {a}, {b}, <{WARP_SIZE} x i32> <{mask}>")

        every = range(WARP_SIZE)
        for distance in (1, 2, 4, 8, 16) if scan else (16, 8, 4, 2, 1):
            partners = [max(lane - distance, 0) if scan else lane ^ distance for lane in every]
            sums = self.f.binary(add, lanes, permuted(lanes, lanes, partners))
            lanes = (
                permuted(lanes, sums, [lane + WARP_SIZE * (lane >= distance) for lane in every])
                if scan
                else sums
            )
        return lanes


class _AllEqual:
    """Tells whether a series of numbers were all equal, by their bitwise AND and OR."""

    def __init__(self, f: FunctionBuilder) -> None:
        self.f, self.cells = f, {"and": f.allocate("i32"), "or": f.allocate("i32")}

    def reset(self) -> None:
        self.f.store(word(-1, "i32"), self.cells["and"])
        self.f.store(word(0, "i32"), self.cells["or"])

    def add(self, number: Operand) -> None:
        for opcode, cell in self.cells.items():
            self.f.store(self.f.binary(opcode, self.f.load("i32", cell), number), cell)

    def outcome(self) -> tuple[Operand, Operand]:
        low, high = (self.f.load("i32", cell) for cell in self.cells.values())
        return high, self.f.compare("eq", low, high)
