"""Writing LLVM IR as text, which is several times quicker than building it from llvmlite's objects."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inbounds.ir.types import NARROW_FLOATS, Scalar, f32, f64

_FIRST_LOOP_NODE = 1 << 24  # Lower numbers of metadata are left to the debug information.


class Operand(NamedTuple):
    """An LLVM value: its type, and its name or literal text."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def word(value: int, type: str = "i64") -> Operand:
    """An integer literal."""
    return Operand(type, str(value))


def scalar_type(type: Scalar) -> str:
    """The LLVM type of a number. Narrow floats are held as bits, since CPU code has no helpers for them."""
    return "float" if type is f32 else "double" if type is f64 else f"i{type.bits}"


def literal(type: Scalar, value: int | float) -> Operand:
    if type in NARROW_FLOATS:
        return word(int.from_bytes(type(value).tobytes(), "little"), scalar_type(type))
    if type.is_float:
        return Operand(scalar_type(type), "0x" + struct.pack(">d", value).hex())
    return Operand(scalar_type(type), str(value))


class Module:
    """Global definitions, each kept once under its name."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.definitions.values()) + "\n"


class BasicBlock:
    """A basic block with parameters, which become its phi nodes."""

    def __init__(self, name: str, parameters: Sequence[Operand]) -> None:
        self.name, self.parameters = name, parameters
        self.predecessors: list[tuple[str, Sequence[Operand]]] = []

    def __str__(self) -> str:
        lines = [f"{self.name}:"]
        for position, parameter in enumerate(self.parameters):
            pairs = ", ".join(f"[{args[position].name}, %{block}]" for block, args in self.predecessors)
            definition = f"phi {parameter.type} {pairs}" if pairs else f"freeze {parameter.type} poison"
            lines.append(f"{parameter.name} = {definition}")
        return "\n".join(lines)


class FunctionBuilder:
    """One function being written. It enters its module when `finish` is called."""

    def __init__(self, module: Module, name: str) -> None:
        self.module, self.name = module, name
        self.parameters: list[str] = []
        self.lines: list[str | BasicBlock] = []
        self.allocations: list[str] = []
        self.block = "entry"
        self.numbers = itertools.count()
        self.attachment = ""  # The metadata that follows each instruction, such as its source line.

    def fresh(self, type: str) -> Operand:
        return Operand(type, f"%v{next(self.numbers)}")

    def parameter(self, type: str, attributes: str = "") -> Operand:
        made = self.fresh(type)
        self.parameters.append(f"{type} {attributes} {made.name}")
        return made

    def finish(self, result: str = "void", prefix: str = "internal", attributes: str = "") -> None:
        head = f"define {prefix} {result} @{self.name}({', '.join(self.parameters)}) nounwind {attributes} {{"
        body = [head, "entry:", *self.allocations, *map(str, self.lines), "}"]
        self.module.definitions[self.name] = "\n".join(body)

    def do(self, instruction: str) -> None:
        self.lines.append(instruction + self.attachment)

    def let(self, type: str, instruction: str) -> Operand:
        made = self.fresh(type)
        self.do(f"{made.name} = {instruction}")
        return made

    def binary(self, opcode: str, a: Operand, b: Operand | int) -> Operand:
        return self.let(a.type, f"{opcode} {a}, {b if isinstance(b, int) else b.name}")

    def compare(self, predicate: str, a: Operand, b: Operand | int) -> Operand:
        return self.let("i1", f"icmp {predicate} {a}, {b if isinstance(b, int) else b.name}")

    def select(self, condition: Operand, a: Operand, b: Operand | int) -> Operand:
        return self.let(a.type, f"select {condition}, {a}, {word(b, a.type) if isinstance(b, int) else b}")

    def convert(self, opcode: str, value: Operand, type: str) -> Operand:
        return value if value.type == type else self.let(type, f"{opcode} {value} to {type}")

    def resize(self, value: Operand, type: str, signed: bool = False) -> Operand:
        """Truncates or extends an integer to another width."""
        narrower = int(type[1:]) < int(value.type[1:])
        return self.convert("trunc" if narrower else "sext" if signed else "zext", value, type)

    def to_bits(self, value: Operand, type: str = "i64") -> Operand:
        """Any number's bits, in the low end of an integer."""
        return self.resize(self.convert("bitcast", value, _INTEGER_OF.get(value.type, value.type)), type)

    def from_bits(self, bits: Operand, type: str) -> Operand:
        if type.startswith("ptr"):
            return self.convert("inttoptr", bits, type)
        return self.convert("bitcast", self.resize(bits, _INTEGER_OF.get(type, type)), type)

    def offset(self, pointer: Operand, distance: Operand | int, unit: str = "i8") -> Operand:
        index = word(distance) if isinstance(distance, int) else distance
        return self.let(pointer.type, f"getelementptr {unit}, {pointer}, {index}")

    def load(self, type: str, pointer: Operand) -> Operand:
        return self.let(type, f"load {type}, {pointer}")

    def store(self, value: Operand, pointer: Operand) -> None:
        self.do(f"store {value}, {pointer}")

    def allocate(self, type: str) -> Operand:
        made = self.fresh("ptr")
        self.allocations.append(f"{made.name} = alloca {type}, align 16")
        return made

    def call(self, result: str, name: str, *args: Operand, attributes: str = "") -> Operand:
        """Calls a function, and declares it unless the module already has it."""
        types = ", ".join(arg.type for arg in args)
        self.module.definitions.setdefault(name, f"declare {result} @{name}({types}) nounwind {attributes}")
        instruction = f"call {result} @{name}({', '.join(map(str, args))})"
        if result != "void":
            return self.let(result, instruction)
        self.do(instruction)
        return Operand("void", "")

    def intrinsic(self, name: str, *args: Operand) -> Operand:
        """Calls an LLVM intrinsic that is overloaded on its first operand's type, and returns that type."""
        return self.call(args[0].type, f"llvm.{name}.{suffix(args[0].type)}", *args)

    def label(self, *types: str) -> BasicBlock:
        return BasicBlock(f"b{next(self.numbers)}", [self.fresh(type) for type in types])

    def begin(self, label: BasicBlock) -> Sequence[Operand]:
        self.lines.append(label)
        self.block = label.name
        return label.parameters

    def goto(self, label: BasicBlock, *args: Operand) -> None:
        label.predecessors.append((self.block, args))
        self.do(f"br label %{label.name}")

    def unroll(self, count: int) -> None:
        """Asks LLVM to unroll the loop whose jump back was just written."""
        name = f"!{_FIRST_LOOP_NODE + len(self.module.definitions)}"
        self.module.definitions[name] = (
            f'{name} = distinct !{{{name}, !{{!"llvm.loop.unroll.count", i32 {count}}}}}'
        )
        self.lines[-1] = f"{self.lines[-1]}, !llvm.loop {name}"

    def branch(
        self, condition: Operand, then: BasicBlock, otherwise: BasicBlock, likely: bool = False
    ) -> None:
        weights = ', !prof !{!"branch_weights", i32 1000000, i32 1}' if likely else ""
        self.do(f"br {condition}, label %{then.name}, label %{otherwise.name}{weights}")

    def switch(self, value: Operand, default: BasicBlock, cases: dict[int, BasicBlock]) -> None:
        arms = " ".join(f"{value.type} {number}, label %{label.name}" for number, label in cases.items())
        self.do(f"switch {value}, label %{default.name} [{arms}]")

    @contextlib.contextmanager
    def unless(self, condition: Operand, likely: bool = True) -> Iterator[None]:
        """Writes a side exit, which must end in a terminator of its own."""
        onward, aside = self.label(), self.label()
        self.branch(condition, onward, aside, likely)
        self.begin(aside)
        yield
        self.begin(onward)

    @contextlib.contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        """Writes code that runs only under a condition, and then goes on."""
        inside, onward = self.label(), self.label()
        self.branch(condition, inside, onward)
        self.begin(inside)
        yield
        self.goto(onward)
        self.begin(onward)

    @contextlib.contextmanager
    def counting(self, start: Operand, stop: Operand | int) -> Iterator[Operand]:
        """Writes a loop from `start` up to `stop`, which must be greater. Neither may be negative."""
        head, again, after = self.label(start.type), self.label(), self.label()
        self.goto(head, start)
        (index,) = self.begin(head)
        yield index
        following = self.binary("add nuw nsw", index, 1)
        self.branch(self.compare("slt", following, stop), again, after)
        self.begin(again)
        self.goto(head, following)
        self.begin(after)


_INTEGER_OF = {"float": "i32", "double": "i64"}


def suffix(type: str) -> str:
    """A type as it is spelled in the name of an overloaded intrinsic."""
    return {"float": "f32", "double": "f64"}.get(type, type)
