"""The state of one translation."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from inbounds.frontend import source
from inbounds.frontend.alignment import KnownAlignment
from inbounds.frontend.powers import Power
from inbounds.frontend.precision import Precision
from inbounds.frontend.specs import MAX_SHORT_EXTENT
from inbounds.frontend.values import Deferred, StructInstance, View
from inbounds.ir import nodes as ir
from inbounds.ir.builder import Builder
from inbounds.ir.ops import COLLECTIVES, WRITES, Opcode
from inbounds.ir.types import Pointer, Type
from inbounds.language.function import Function
from inbounds.support.errors import CompileError
from inbounds.support.location import Location

_EFFECTS = WRITES | COLLECTIVES | {Opcode.ATOMIC_LOAD, Opcode.FENCE}
_ARITHMETIC = frozenset({Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.CAST})
_POINTERS = frozenset({Opcode.ELEMENT, Opcode.SHARED, Opcode.LOCAL, Opcode.TABLE})


class Unreachable(Exception):
    """Raised when translation reaches a point that control never passes: a jump, or an endless loop."""


@dataclass(eq=False)
class PendingJump:
    """A jump whose arguments are not known until every path to its target has been seen."""

    region: ir.Region
    variables: Variables
    where: Location


@dataclass(eq=False)
class Join:
    """A construct that is still being translated, and the jumps to it so far."""

    node: ir.Construct
    jumps: list[PendingJump] = field(default_factory=list)
    first_serial: int = field(default_factory=ir.next_serial)
    error_if_effects: CompileError | None = None  # for a loop that must not store: see `arrays.fresh`
    holds_loaded_view: bool = False  # for a loop whose iterations may start with one: see `loaded_views`
    stores: int = 0  # for a loop, how many of the context's stores there were at its end


@dataclass(frozen=True)
class Consumer:
    """The loop that takes a generator's items: what translates its body, and the variables it assigns."""

    take: Callable[[Any], None]
    assigned: list[tuple[CallFrame, str]]


@dataclass(eq=False)
class CallFrame:
    """The scope of one inlined call, or of one comprehension."""

    function: Function
    definition: source.Definition
    name: str
    caller: Location | None
    local_names: frozenset[str]
    enclosing: CallFrame | None = None  # where a nested function or a comprehension was written
    exit: Join | None = None
    loops: list[tuple[Join, Join]] = field(default_factory=list)  # the targets of break and continue
    declared: dict[str, Any] = field(default_factory=dict)
    is_own: bool = False  # It is a helper of the compiler's, and counts as part of the line that needs it.
    consumer: Consumer | None = None  # for the call of a generator function

    def assigned_by(self, statement: ast.stmt) -> list[tuple[CallFrame, str]]:
        """The variables that a statement may assign. By `yield`, it runs the body of another frame's loop."""
        keys = [(self, name) for name in source.assigned_in(statement)]
        return keys + self.consumer.assigned if self.consumer and source.yields(statement) else keys

    def locate(self, node: ast.expr | ast.stmt | ast.pattern) -> Location:
        if self.caller and self.is_own:
            return self.caller
        return source.locate(self.function, self.name, node, self.caller)


Key = tuple[CallFrame | StructInstance | Join, str]
Variables = dict[Key, Any]


class Context(Builder):
    """An IR builder that also holds the variables, the calls in progress and the launch's geometry."""

    def __init__(self, program: ir.Program, frame: CallFrame, forall_block: int) -> None:
        super().__init__(program.body.body, program.body.where)
        self.program = program
        self.frame = self.kernel_frame = frame
        self.calls: list[source.Definition] = []
        self.variables: Variables = {}
        self.loop_types: dict[Any, Any] = {}  # See `loop_type_cache`.
        self.joins: list[Join] = []
        self.domain: list[ir.Parameter] = []
        self.forall_block = forall_block  # Under `forall`, how many indices count as one block.
        self.grid_sizes: list[ir.Value] = []  # Under `forall`, the results of `grid_size()` on the last axis.
        self.thread_ids: list[ir.Value] = []  # Under `forall`, the results of `thread_id()` on the last axis.
        self.is_elementwise = False  # the code is for one element of a tile
        self.log: ir.Parameter | None = None
        # The shared memory that tile operations take in turn, and whether each use is for staged tiles.
        self.scratch: dict[ir.Value, bool] = {}
        self.arguments: dict[ir.Value, View] = {}  # each array argument, by its pointer
        self.paddings: dict[bytes, Any] = {}  # the tables that stand in for what lies past an edge
        self.partition: Any = None  # The name, grid and index of the first partitioned argument.
        self.call: ast.Call | None = None  # the call being made, whose arguments messages may quote
        self.open_extents: dict[Any, frozenset[tuple[str, int]]] = {}  # See `specs.ExtentsWanted`.
        self.passed_limits: dict[tuple[str, int], int] = {}  # what each such axis is known not to be within
        self.short_extent = MAX_SHORT_EXTENT  # Arithmetic on rows up to this length is done in registers.
        self.has_longer_rows = False  # A greater `short_extent` could have put some array in registers.
        self.arithmetic: dict[ir.Value, tuple[Opcode, Sequence[ir.Value]]] = {}  # See `windows`.
        self.alignment = KnownAlignment()
        self.precision = Precision()
        self.powers: dict[ir.Value, Power] = {}
        self.consumed: dict[Deferred, None] = {}  # the iterators that have given their items, in order
        self.stores: list[ir.Value] = []  # the address of each write so far
        self.aliases: dict[str, frozenset[Location]] = {}  # See `small_arrays.note_alias`.
        self.read_only: dict[ir.Value, Location] = {}  # See `views.read_only`.
        self.loaded_views: list[ir.Value] = []  # See `loaded_views`.
        # The place of each read of one, the number of stores so far, and the loops round it.
        self.loaded_view_reads: list[tuple[Location, int, tuple[Join, ...]]] = []
        self.effects = 0  # how many operations so far could change what a load gives
        self.global_effects = 0  # how many of those could change an argument, or show another block's change
        self.pointers: dict[
            ir.Value, Sequence[ir.Value]
        ] = {}  # the operands of each, or none for new storage

    def emit(
        self, code: Opcode, args: Sequence[ir.Value] = (), types: Sequence[Type] = (), attribute: Any = None
    ) -> list[ir.Value]:
        results = super().emit(code, args, types, attribute)
        if code in _ARITHMETIC:
            self.arithmetic[results[0]] = code, args
        elif code in _POINTERS:
            self.pointers[results[0]] = args
        elif code in _EFFECTS:
            self.effects += 1
            self.stores += args[: code in WRITES]
            self.global_effects += code is Opcode.FENCE or (
                code not in COLLECTIVES and args[0].type is Pointer.GLOBAL
            )
        if self.alignment.known and results:
            self.alignment.note(code, args, results[0])
        return results

    # The syntax-tree walk is recursive. The modules below `statements` call back into it through these.

    def run_body(self, definition: source.Definition) -> NoReturn:
        """Translates the body of the function whose frame is current."""
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any) -> None:
        """Translates an assignment to a name, a field, an element or a tuple of them."""
        raise NotImplementedError

    def invoke(self, callee: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Translates a call whose arguments have been evaluated."""
        raise NotImplementedError

    def fail(self, message: str) -> NoReturn:
        raise CompileError(message, self.where)

    @contextlib.contextmanager
    def at(self, node: ast.expr | ast.stmt | ast.pattern) -> Iterator[None]:
        outer, self.where = self.where, self.frame.locate(node)
        try:
            yield
        finally:
            self.where = outer

    @contextlib.contextmanager
    def entering(self, frame: CallFrame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        try:
            yield
        finally:
            self.frame = outer

    def checkpoint(self) -> Callable[[], None]:
        """A function that undoes the expressions that are translated from now on."""
        variables, effects = dict(self.variables), self.effects
        nodes, consumed = len(self.region), len(self.consumed)

        def undo() -> None:
            self.variables, self.effects = dict(variables), effects
            del self.region[nodes:]
            while len(self.consumed) > consumed:
                self.consumed.popitem()

        return undo

    def grid(self) -> ir.Grid:
        """The launch's grid, for an operation that needs whole blocks.

        It is a CompileError under `forall`.
        """
        if not isinstance(self.program.geometry, ir.Grid):
            self.fail(
                "collectives, tiles and shared memory need whole blocks, which `forall` does not give; "
                f"launch with `{self.program.name}[blocks, threads](...)`"
            )
        return self.program.geometry

    def loops(self) -> tuple[Join, ...]:
        return tuple(join for join in self.joins if isinstance(join.node, ir.Loop | ir.For))

    def epoch(self) -> object:
        """A key that is equal at two points of a thread's code only if no argument changes between them."""
        return self.global_effects, self.loops()

    def forget(self, frame: CallFrame) -> None:
        for name in frame.local_names:
            self.variables.pop((frame, name), None)

    def site(self, failure: ir.Failure, subject: str = "", axis: int = 0, detail: str = "") -> ir.Site:
        return ir.Site(failure, self.where, subject, axis, ir.Template(detail))
