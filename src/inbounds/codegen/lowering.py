"""The lowering of one thread's code to LLVM, which all targets share.

A target supplies thread identity, address spaces and storage, collectives, and what a fault does.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from inbounds.codegen import matmul
from inbounds.codegen.arithmetic import Arithmetic
from inbounds.codegen.long_sums import long_sums
from inbounds.codegen.writer import BasicBlock, FunctionBuilder, Module, Operand, literal, scalar_type, word
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import NARROW_FLOATS, Pointer, Scalar, Type, bf16, boolean, f16, i32


class Lowering(abc.ABC):
    """Writes a program as one LLVM function. Each target subclasses it."""

    pointer_types: ClassVar[dict[Pointer, str]]
    atomic_scope = ""
    joins_checks = False
    arithmetic: Arithmetic

    def __init__(self, program: ir.Program, unshared: frozenset[ir.Parameter], name: str) -> None:
        """Starts the function `name`. `unshared` are the arrays that nothing writes while the kernel runs."""
        self.program, self.unshared = program, unshared
        self.module = Module()
        self.f = FunctionBuilder(self.module, name)
        self.sites: dict[ir.Node, int] = {check: number for number, check in enumerate(program.checks())}
        self.values: dict[ir.Value, Operand] = {}
        self.labels: dict[ir.Node, BasicBlock] = {}
        self.pending_checks: list[tuple[Operand, Callable[[], None]]] = []
        self.tables: dict[int, Operand] = {}
        self.tabled: list[Any] = []
        self.long_sums = long_sums(program)

    @abc.abstractmethod
    def identity(self, code: Opcode, axis: int) -> Operand: ...

    @abc.abstractmethod
    def storage(self, op: ir.Op) -> Operand:
        """The address of a shared or local array."""

    @abc.abstractmethod
    def collective(self, op: ir.Op) -> Operand | None: ...

    @abc.abstractmethod
    def fault_handler(self, site: int, reported: Sequence[Operand]) -> Callable[[], None]:
        """Gives a callback that emits the code to record a fault and end the thread.

        Each reported value is an i32 or has 64 bits.
        """

    @abc.abstractmethod
    def poll(self, waits_on: set[Opcode]) -> None:
        """Emits code that ends the thread if its launch has faulted.

        It goes between the iterations of a loop that may be waiting for another thread.
        """

    def locate(self, node: ir.Node) -> None:  # noqa: B027
        """Sets the source position of the instructions that follow."""

    def type_of(self, type: Type) -> str:
        return self.pointer_types[type] if isinstance(type, Pointer) else scalar_type(type)

    def use(self, value: ir.Value) -> Operand:
        return literal(value.type, value.value) if isinstance(value, ir.Const) else self.values[value]

    def uses(self, values: Sequence[ir.Value]) -> list[Operand]:
        return [self.use(value) for value in values]

    def define(self, value: ir.Value, operand: Operand) -> None:
        self.values[value] = operand

    def declare(self, f: FunctionBuilder, parameter: ir.Parameter) -> Operand:
        """Adds a kernel parameter to a function. Every parameter is passed as a 64-bit word."""
        if not isinstance(parameter.type, Pointer):
            return f.parameter("i64", "noundef")
        untouched = parameter in self.unshared or parameter.role is ir.Role.DESCRIPTORS
        return f.parameter(self.type_of(parameter.type), "noalias readonly" if untouched else "")

    def receive(self, parameter: ir.Parameter, passed: Operand) -> None:
        """Defines a parameter's value from the word in which it was passed."""
        f, type = self.f, parameter.type
        if type in NARROW_FLOATS:
            passed = self.arithmetic.narrow(f.from_bits(passed, "float"), type)
        elif parameter.fixed is not None:
            passed = word(parameter.fixed)
        elif parameter.bounds and parameter.bounds[1] < 2**31:
            passed = self.within(passed, parameter.bounds)
        elif not isinstance(type, Pointer):
            passed = f.from_bits(passed, scalar_type(type))
        self.values[parameter] = passed

    def within(self, value: Operand, bounds: tuple[int, int]) -> Operand:
        """Shows LLVM that a word fits in 32 bits."""
        short = self.f.resize(value, "i32")
        return self.f.convert("zext nneg" if bounds[0] >= 0 else "sext", short, "i64")

    # Control

    def region(self, region: ir.Region) -> None:
        for node in region:
            self.locate(node)
            if not _is_speculatable(node):
                self.flush_checks()
            match node:
                case ir.Op():
                    self.op(node)
                case ir.Check() | ir.RangeCheck():
                    self.check(node)
                case ir.Jump():
                    self.f.goto(self.labels[node.target], *self.uses(node.args))
                case ir.Scope() | ir.If():
                    self.forward(node)
                case ir.Loop():
                    self.loop(node)
                case ir.For():
                    self.counted_loop(node)
                case _:
                    raise TypeError(f"cannot lower {type(node).__name__}")

    def check(self, check: ir.AnyCheck, site: ir.Node | None = None) -> None:
        """Lowers a check. `site` is the program's own check, if this is a copy of one."""
        holds, reported = self.holds(check), self.uses(check.reported)
        self.pending_checks.append((holds, self.fault_handler(self.sites[site or check], reported)))
        if not self.joins_checks:
            self.flush_checks()

    def flush_checks(self) -> None:
        """Emits one branch for all pending checks. Only a thread that fails finds out which check it was."""
        f, pending_checks, self.pending_checks = self.f, self.pending_checks, []
        if pending_checks:
            # Not `and`: once a check has failed, the conditions after it may be poison.
            holds = functools.reduce(lambda a, b: f.select(a, b, 0), [holds for holds, _ in pending_checks])
            with f.unless(holds):
                for holds, fault in pending_checks[:-1]:
                    with f.unless(holds):
                        fault()
                pending_checks[-1][1]()

    def holds(self, check: ir.AnyCheck) -> Operand:
        if isinstance(check, ir.Check):
            return self.use(check.args[0])
        index, limit = self.uses(check.args[:2])
        if not check.upper:
            return self.f.compare("sge", index, 0)
        # The limit is never negative, so one unsigned comparison tests both sides.
        return self.f.compare("ule" if check.inclusive else "ult", index, limit)

    def label_for(self, values: Sequence[ir.Value]) -> BasicBlock:
        return self.f.label(*(self.type_of(value.type) for value in values))

    def enter(self, label: BasicBlock, values: Sequence[ir.Value]) -> None:
        for value, operand in zip(values, self.f.begin(label), strict=True):
            self.define(value, operand)

    def forward(self, node: ir.Scope | ir.If) -> None:
        """Lowers a `Scope` or an `If`, whose jumps all go forwards."""
        after = self.labels[node] = self.label_for(node.results)
        if isinstance(node, ir.Scope):
            self.region(node.body)
        else:
            arms = self.f.label(), self.f.label()
            self.f.branch(self.use(node.args[0]), *arms)
            for arm, region in zip(arms, node.regions, strict=True):
                self.f.begin(arm)
                self.region(region)
        if after.predecessors:
            self.enter(after, node.results)

    def loop(self, node: ir.Loop) -> None:
        head = self.labels[node] = self.label_for(node.carried)
        codes = {inner.code for inner in ir.walk(node.body) if isinstance(inner, ir.Op)}
        waits_on = codes & (ops.COLLECTIVES | ops.ATOMICS) if self.sites else set()
        if has_latch := bool((count := self.unrolling(node)) or waits_on):
            self.labels[node] = self.label_for(node.carried)
        self.f.goto(head, *self.uses(node.args))
        self.enter(head, node.carried)
        self.region(node.body)
        if has_latch:
            carried = self.f.begin(self.labels[node])
            if waits_on:
                self.poll(waits_on)
            self.f.goto(head, *carried)
            if count:
                self.f.unroll(count)

    def counted_loop(self, node: ir.For) -> None:
        f = self.f
        head = self.label_for([node.index, *node.carried])
        latch = self.labels[node] = self.label_for(node.carried)
        after = self.label_for(node.results)
        start, stop, step, *initial = self.uses(node.args)
        upwards = word(1, "i1") if node.exact else f.compare("sgt", step, 0)
        with f.unless(f.select(upwards, f.compare("slt", start, stop), f.compare("sgt", start, stop)), False):
            f.goto(after, *initial)
        f.goto(head, start, *initial)
        self.enter(head, [node.index, *node.carried])
        self.region(node.body)

        carried = f.begin(latch)
        index, stop, step = self.uses([node.index, *node.args[1:3]])
        self.locate(node)
        if node.exact:
            following = f.binary("add nsw", index, step)
            more = f.compare("slt", following, stop)
        elif constant(node.args[2]) in (1, -1):
            following = f.binary("add nsw", index, step)
            more = f.compare("ne", following, stop)
        else:  # compares distances, because `index + step` may wrap
            following, upwards = f.binary("add", index, step), f.compare("sgt", step, 0)
            left = f.select(upwards, f.binary("sub", stop, index), f.binary("sub", index, stop))
            more = f.compare("ugt", left, f.intrinsic("abs", step, word(0, "i1")))
        with f.unless(more, likely=False):
            f.goto(after, *carried)
        f.goto(head, following, *carried)
        if count := self.unrolling(node):
            f.unroll(count)
        self.enter(after, node.results)

    def unrolling(self, loop: ir.For | ir.Loop) -> int | None:
        """How many times LLVM is to unroll a loop, or None to leave that to it."""
        return None

    # Operations

    def op(self, op: ir.Op) -> None:
        if op.code is Opcode.LOAD:
            results = self.load(op)
        elif op.code is Opcode.MATMUL:
            results = self.matmul(op, self.uses(op.args))
        else:
            result = (
                self.collective(op) if op.code in ops.COLLECTIVES else self.simple(op, self.uses(op.args))
            )
            results = [result] if result else []
        for value, operand in zip(op.results, results, strict=True):
            self.define(value, self.arithmetic.opaque(operand) if value in self.long_sums else operand)

    def simple(self, op: ir.Op, args: list[Operand]) -> Operand | None:
        f, code = self.f, op.code
        if code in ops.ARITHMETIC:
            return self.arithmetic.lower(op, args)
        if code in ops.IDENTITIES:
            return f.resize(self.identity(code, op.attribute), scalar_type(op.results[0].type))
        if code in ops.ATOMICS:
            return self.atomic(op, args)
        match code:
            case Opcode.SHARED | Opcode.LOCAL:
                return self.storage(op)
            case Opcode.TABLE:
                return self.table(op.attribute)
            case Opcode.ELEMENT if 0 < (size := constant(op.args[2]) or 0) <= ir.SMALL:
                # In this form LLVM moves a constant that is added to the index into the access itself.
                return f.offset(
                    args[0], f.resize(args[1], "i64", op.args[1].type.is_signed), f"[{size} x i8]"
                )
            case Opcode.ELEMENT if op.args[1].type is op.args[2].type is i32:
                return f.offset(args[0], self.arithmetic.multiply_wide(args[1], args[2]))
            case Opcode.ELEMENT:
                index, stride = (f.resize(args[n], "i64", op.args[n].type.is_signed) for n in (1, 2))
                return f.offset(args[0], f.binary("mul", index, stride))
            case Opcode.ADDRESS:
                return f.resize(f.convert("ptrtoint", args[0], "i64"), scalar_type(op.results[0].type))
            case Opcode.STORE:
                self.store(op, args[0], args[1:])
            case _ if code in ops.COPIES:
                self.copy(op, args)
            case Opcode.FENCE:
                f.do(f"fence {self.atomic_scope} seq_cst")
            case _:
                raise TypeError(f"cannot lower {code}")
        return None

    def matmul(self, op: ir.Op, args: list[Operand]) -> list[Operand]:
        return matmul.multiply(self.arithmetic, self.table, op.attribute, args)

    def copy(self, op: ir.Op, args: list[Operand]) -> None:
        """Lowers an asynchronous copy as a synchronous one, so that there is nothing to wait for."""
        if op.code is Opcode.COPY:
            f, (target, source, is_wanted), piece = self.f, args, "<4 x i32>"
            f.store(Operand(piece, "zeroinitializer"), target)
            with f.when(is_wanted):
                f.store(f.let(piece, f"freeze {f.load(piece, source)}"), target)

    def table(self, array: np.ndarray[Any, Any]) -> Operand:
        if id(array) not in self.tables:
            self.tabled.append(array)  # Keeping the array alive stops another one from getting its id.
            name, type = f"table{len(self.tables)}", self.pointer_types[Pointer.GLOBAL]
            data = array.tobytes() or b"\0"
            text = "\\" + data.hex("\\")
            space = type.removeprefix("ptr")
            self.module.definitions[name] = (
                f'@{name} = internal {space} constant [{len(data)} x i8] c"{text}", align 16'
            )
            self.tables[id(array)] = Operand(type, f"@{name}")
        return self.tables[id(array)]

    def load(self, op: ir.Op) -> list[Operand]:
        f, element, count = self.f, op.results[0].type, len(op.results)
        if isinstance(element, Pointer):
            return [f.load(self.type_of(element), self.use(op.args[0]))]
        single = "i8" if element is boolean else scalar_type(element)
        in_pairs = element is bf16 and count > 2  # Then LLVM widens each to f32 with one instruction.
        type = single if count == 1 else f"<{count // 2} x i32>" if in_pairs else f"<{count} x {single}>"
        loaded = f.let(type, f"load {type}, {self.use(op.args[0])}, align {count * element.itemsize}")
        # Memory that is unwritten, or raced on, reads as undef, which could differ at each use.
        loaded = f.let(type, f"freeze {loaded}")
        if in_pairs:
            pairs = [f.let("i32", f"extractelement {loaded}, i32 {lane}") for lane in range(count // 2)]
            return [f.resize(f.binary("lshr", pair, shift), single) for pair in pairs for shift in (0, 16)]
        if count > 1:
            return [f.let(single, f"extractelement {loaded}, i32 {lane}") for lane in range(count)]
        if op.attribute and op.attribute[1] < 2**31:
            return [self.within(loaded, op.attribute)]
        return [f.compare("ne", loaded, 0) if element is boolean else loaded]

    def store(self, op: ir.Op, pointer: Operand, values: list[Operand]) -> None:
        f, element, stored = self.f, op.args[1].type, values[0]
        if element is boolean:
            stored = f.resize(stored, "i8")
        if len(values) > 1:
            stored = Operand(f"<{len(values)} x {stored.type}>", "poison")
            for lane, value in enumerate(values):
                stored = f.let(stored.type, f"insertelement {stored}, {value}, i32 {lane}")
        f.do(f"store {stored}, {pointer}, align {len(values) * element.itemsize}{self.hint(op)}")

    def hint(self, store: ir.Op) -> str:
        return ""

    def atomic(self, op: ir.Op, args: list[Operand]) -> Operand | None:
        f, scope, pointer = self.f, self.atomic_scope, args[0]
        element = (op.results or op.args[1:])[0].type
        type, align = scalar_type(element), f"align {element.itemsize}"
        if op.code is Opcode.ATOMIC_STORE:
            f.do(f"store atomic {args[1]}, {pointer} {scope} release, {align}")
            return None
        if op.code is Opcode.ATOMIC_LOAD:
            old = f.let(type, f"load atomic {type}, {pointer} {scope} acquire, {align}")
        elif op.code is Opcode.COMPARE_EXCHANGE:
            old = self.compare_exchange(*args)
        elif element in (f16, bf16):
            old = self.update_half(op.attribute, element, *args)
        else:
            name = "xchg" if op.attribute == "exchange" else op.attribute
            if name in ("min", "max") or (name == "add" and element.is_float):
                name = ("f" if element.is_float else "" if element.is_signed else "u") + name
            old = f.let(type, f"atomicrmw {name} {pointer}, {args[1]} {scope} monotonic")
        return f.let(type, f"freeze {old}")

    def compare_exchange(self, pointer: Operand, expected: Operand, value: Operand) -> Operand:
        """A relaxed compare-and-swap of exactly the value's bytes, which gives the old value."""
        swap = f"cmpxchg {pointer}, {expected}, {value} {self.atomic_scope} monotonic monotonic"
        return self.f.let(value.type, f"extractvalue {self.f.let(f'{{{value.type}, i1}}', swap)}, 0")

    def update_half(self, name: str, type: Scalar, pointer: Operand, value: Operand) -> Operand:
        """An atomic update of an f16 or a bf16, as a loop round a 16-bit compare-and-swap."""
        f, arithmetic = self.f, self.arithmetic
        attempt = f.label("i16")
        first = f.let("i16", f"load atomic i16, {pointer} {self.atomic_scope} monotonic, align 2")
        f.goto(attempt, f.let("i16", f"freeze {first}"))
        (old,) = f.begin(attempt)
        if name != "exchange":
            # An f32 has over twice the digits of a half, so rounding the sum twice does no harm.
            operands = [arithmetic.widen(each, type) for each in (old, value)]
            wide = f.binary("fadd", *operands) if name == "add" else f.intrinsic(f"{name}num", *operands)
            value = arithmetic.narrow(wide, type)
        found = f.let("i16", f"freeze {self.compare_exchange(pointer, old, value)}")
        with f.unless(f.compare("eq", found, old)):
            f.goto(attempt, found)
        return old


def _is_speculatable(node: ir.Node) -> bool:
    """Whether a node can be speculated: run although an earlier check has failed."""
    if not isinstance(node, ir.Op):
        return isinstance(node, ir.Check | ir.RangeCheck)
    return node.code in ops.PURE and (
        node.code not in (Opcode.FLOORDIV, Opcode.MOD) or bool(constant(node.args[1]))
    )
