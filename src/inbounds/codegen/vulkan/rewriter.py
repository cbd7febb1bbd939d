"""The base class of the legalising passes, and the few nodes that they add to the IR."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from inbounds.ir import nodes as ir
from inbounds.ir.copier import Copier
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar, Type, i32, u32
from inbounds.support.errors import CompileError
from inbounds.support.location import Location

# The attribute of an ATOMIC_LOAD or ATOMIC_STORE that orders nothing.
RELAXED = "relaxed"
# The attribute of an FMA that may round once or twice.
UNFUSED = "unfused"


class Zero(ir.Value):
    """A value of any type whose bits are zero. It is visible everywhere."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Variable:
    """A thread's mutable value."""

    type: Type


@dataclass(eq=False, repr=False, slots=True)
class Read(ir.Node):
    variable: Variable


@dataclass(eq=False, repr=False, slots=True)
class Write(ir.Node):
    variable: Variable


@dataclass(eq=False, repr=False, slots=True)
class Call(ir.Node):
    """Runs a *routine*: a program whose parameters are numbers, and whose body may have a result."""

    routine: ir.Program


class Stop(ir.Jump):
    """The jump out of the kernel by which a thread ends after a fault."""

    __slots__ = ()


def refusal(program: ir.Program, need: str, where: Location | None = None) -> CompileError:
    """The error for a kernel that needs what the device lacks."""
    return CompileError(
        f"`{program.name}` cannot run on this Vulkan device: it needs {need}", where or program.body.where
    )


class Rewriter(Copier):
    """A copier with builders of control flow. A value that has no copy stands for itself."""

    def get(self, value: ir.Value) -> ir.Value:
        return self.copies.get(value, value)

    def node(self, node: ir.Node) -> None:
        self.where = node.where
        if isinstance(node, ir.Jump):
            self.copy_jump(node)
        elif isinstance(node, Read | Write | Call):
            results = [ir.Value(value.type) for value in node.results]
            self.region.append(dataclasses.replace(node, args=self.all(node.args), results=results))
            self.received(node.results, results)
        else:
            super().node(node)

    def nodes(self, nodes: ir.Region) -> None:
        for node in nodes:
            self.node(node)

    def copy_jump(self, jump: ir.Jump) -> None:
        self.region.append(type(jump)(self.all(jump.args), [], jump.where, self.targets[jump.target]))

    def jump(self, target: ir.Construct, *args: ir.Value) -> None:
        """Ends the region with a jump, unless it plainly has an end."""
        if not (self.region and isinstance(self.region[-1], ir.Jump | ir.Loop)):
            self.region.append(ir.Jump(list(args), [], self.where, target))

    @contextlib.contextmanager
    def scope(self, *types: Type) -> Iterator[ir.Scope]:
        scope = ir.Scope([], [ir.Value(type) for type in types], self.where)
        self.region.append(scope)
        with self.inside(scope.body):
            yield scope
            self.jump(scope)

    @contextlib.contextmanager
    def when(self, condition: ir.Value) -> Iterator[ir.If]:
        choice = ir.If([condition], [], self.where)
        self.region.append(choice)
        with self.inside(choice.otherwise):
            self.jump(choice)
        with self.inside(choice.then):
            yield choice
            self.jump(choice)

    @contextlib.contextmanager
    def loop(self, *initial: ir.Value) -> Iterator[ir.Loop]:
        loop = ir.Loop(list(initial), [], self.where, [ir.Value(value.type) for value in initial])
        self.region.append(loop)
        with self.inside(loop.body):
            yield loop

    @contextlib.contextmanager
    def counting(self, count: int, *initial: ir.Value) -> Iterator[ir.For]:
        bounds = [ir.Const(i32, number) for number in (0, count, 1)]
        results, carried = ([ir.Value(value.type) for value in initial] for _ in range(2))
        loop = ir.For([*bounds, *initial], results, self.where, ir.Value(i32), carried, exact=True)
        self.region.append(loop)
        with self.inside(loop.body):
            yield loop

    def read(self, variable: Variable) -> ir.Value:
        self.region.append(Read([], [ir.Value(variable.type)], self.where, variable))
        return self.region[-1].results[0]

    def write(self, variable: Variable, value: ir.Value) -> None:
        self.region.append(Write([value], [], self.where, variable))

    def call(self, routine: ir.Program, *args: ir.Value) -> list[ir.Value]:
        results = [ir.Value(value.type) for value in routine.body.results]
        self.region.append(Call(list(args), results, self.where, routine))
        return results

    def element(self, pointer: ir.Value, index: ir.Value | int, stride: int = 1) -> ir.Value:
        index = index if isinstance(index, ir.Value) else ir.Const(i32, index)
        return self.op(Opcode.ELEMENT, pointer, index, ir.Const(i32, stride))

    def load(self, pointer: ir.Value, type: Type) -> ir.Value:
        return self.emit(Opcode.LOAD, [pointer], [type])[0]

    def store(self, pointer: ir.Value, *values: ir.Value) -> None:
        self.emit(Opcode.STORE, [pointer, *values])

    def reinterpret(self, value: ir.Value, type: Scalar) -> ir.Value:
        """The same bits as another type."""
        if value.type.is_float is type.is_float:
            return self.cast(value, type)
        return self.op(Opcode.BIT_CAST, value, type=type)

    def position(self, code: Opcode, axis: int = 0) -> ir.Value:
        """The hardware's THREAD_ID or BLOCK_ID. A workgroup has only axis 0."""
        return self.op(code, type=u32, attribute=axis)
