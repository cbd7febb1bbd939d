"""Interprets a program for one thread, as a generator that yields at each collective."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

from inbounds.codegen.interpreter import debugger, memory, tiles
from inbounds.codegen.interpreter.arithmetic import Rule
from inbounds.codegen.interpreter.errors import FailedCheck, InvalidProgramError
from inbounds.ir.nodes import (
    AnyCheck,
    Check,
    Construct,
    For,
    If,
    Jump,
    Loop,
    Node,
    Op,
    RangeCheck,
    Region,
    Scope,
    Value,
)
from inbounds.ir.ops import COLLECTIVES, IDENTITIES, Opcode


class Arrival(NamedTuple):
    """A thread waiting at a collective."""

    op: Op
    # The iteration of each enclosing loop. A collective on another iteration is a different one.
    iterations: tuple[int, ...]
    operands: list[Any]


class Exit(NamedTuple):
    """A jump on its way to its target."""

    target: Construct
    operands: list[Any]


# An operation that needs only its operands: its rule, what fetches them from a thread's values, and its
# result. Python unpacks a plain tuple much faster than a named one.
Step = tuple[Rule, Callable[[Mapping[Value, Any]], Sequence[Any]], Value]


def step_of(op: Op, rule: Rule) -> Step:
    args = op.args
    if len(args) > 1:
        return rule, operator.itemgetter(*args), op.results[0]
    return rule, lambda values: (values[args[0]],) if args else (), op.results[0]


# A walk yields at each collective, and is sent that collective's result.
Walk = Generator[Arrival, Any, Exit | None]
Storage = dict[Op, memory.TaggedPointer]


class InterpretedThread:
    """The state of one thread. `shared` is its block's storage, and `rules` holds the pure operations."""

    def __init__(
        self,
        number: int,
        identity: Mapping[Opcode, Sequence[int]],
        values: dict[Value, Any],
        rules: Mapping[Node, Step],
        shared: Storage,
    ) -> None:
        self.number, self.identity, self.values, self.rules = number, identity, values, rules
        self.storage: dict[Opcode, Storage] = {Opcode.SHARED: shared, Opcode.LOCAL: {}}
        self.iterations: list[int] = []

    def run(self, body: Scope) -> Walk:
        if (yield from self._scope(body)) is not None:
            raise InvalidProgramError("a jump's target does not enclose it")
        return None

    def note_read(self, op: Op, pointer: memory.TaggedPointer, size: int) -> None:
        """Tells the race detector which bytes an operation outside `memory.ACCESSES` reads."""

    def note_copy(self, op: Op, pointer: memory.TaggedPointer, size: int) -> None:
        """Tells the race detector which bytes a copy starts to write. They are written once it is awaited."""

    def _region(self, region: Region) -> Generator[Arrival, Any, Exit]:
        values, rules, fetch_one = self.values, self.rules, self.values.__getitem__
        for node in region:
            if node in rules:
                rule, fetch, name = rules[node]
                try:
                    values[name] = rule(*fetch(values))
                    continue
                except Exception:  # The operation is pure, so the careful way below can try it again.
                    pass
            try:
                operands = [*map(fetch_one, node.args)]
            except KeyError:
                raise InvalidProgramError("a value is used before it is defined").at(node.where) from None
            if isinstance(node, Jump):
                return Exit(node.target, operands)
            if enter := _CONSTRUCTS.get(type(node)):
                inner: Walk = getattr(self, enter)(node, *operands)
                if exit := (yield from inner):
                    return exit
                continue
            try:
                if not isinstance(node, Op):
                    getattr(self, _CHECKS[type(node)])(node, *operands)
                elif node in rules:
                    values[name] = self._apply(rule, operands)
                elif node.code in COLLECTIVES:
                    result = yield Arrival(node, tuple(self.iterations), operands)
                    values.update(dict.fromkeys(node.results, result))
                else:
                    self._bind(node.results, self._perform(node, operands))
            except InvalidProgramError as error:
                raise error.at(node.where) from None
        raise InvalidProgramError("a thread ran off the end of a region")

    def _apply(self, rule: Rule, operands: list[Any]) -> Any:
        return rule(*operands)

    def _bind(self, names: Sequence[Value], operands: Sequence[Any]) -> None:
        if len(names) != len(operands):
            raise InvalidProgramError(f"{len(operands)} values are given where {len(names)} are expected")
        if len(names) == 1:
            self.values[names[0]] = operands[0]
        elif names:
            self.values.update(zip(names, operands, strict=True))

    def _perform(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if access := memory.ACCESSES.get(op.code):
            return access(op, *operands)
        if operation := tiles.OPERATIONS.get(op.code):
            return operation(self, op, *operands)
        if op.code is Opcode.BREAKPOINT:
            debugger.stop(op, operands, self.identity)
            return ()
        if op.code in IDENTITIES:
            if op.code not in self.identity:
                raise InvalidProgramError(f"this kind of launch has no {op.code.name}")
            return [self.identity[op.code][op.attribute]]
        storage = self.storage[op.code]
        if op not in storage:
            storage[op] = memory.allocate(f"a {op.code.name.lower()} array", memory.JUNK * op.attribute)
        return [storage[op]]

    def _check(self, check: Check, holds: int, *reported: int) -> None:
        if not holds:
            self._fail(check, reported)

    def _range_check(self, check: RangeCheck, index: int, limit: int, *reported: int) -> None:
        if limit < 0:
            raise InvalidProgramError(f"a range check's limit is {limit}")
        below, above = index < 0, index > limit if check.inclusive else index >= limit
        if (below and not check.lower) or (above and not check.upper):
            raise InvalidProgramError(f"{index} fails a side of the limit {limit} that is said to hold")
        if below or above:
            self._fail(check, reported)

    def _fail(self, check: AnyCheck, reported: tuple[int, ...]) -> None:
        raise FailedCheck(check, self.number, reported)

    def _once(self, construct: Scope | If, region: Region) -> Walk:
        exit = yield from self._region(region)
        if exit.target is not construct:
            return exit
        self._bind(construct.results, exit.operands)
        return None

    def _scope(self, scope: Scope, *filled_tiles: Any) -> Walk:
        return self._once(scope, scope.body)

    def _if(self, branch: If, condition: int) -> Walk:
        return self._once(branch, branch.then if condition else branch.otherwise)

    def _iteration(self, loop: Loop | For, number: int) -> Walk:
        self.iterations.append(number)
        exit = yield from self._region(loop.body)
        self.iterations.pop()
        if exit.target is not loop:
            return exit
        self._bind(loop.carried, exit.operands)
        return None

    def _loop(self, loop: Loop, *initial: Any) -> Walk:
        self._bind(loop.carried, initial)
        iterations = itertools.count()
        while not (exit := (yield from self._iteration(loop, next(iterations)))):
            pass
        return exit

    def _for(self, loop: For, start: int, stop: int, step: int, *initial: Any) -> Walk:
        if step == 0:
            raise InvalidProgramError("no check stopped a range with the step 0").at(loop.where)
        self._bind(loop.carried, initial)
        for iteration, index in enumerate(range(start, stop, step)):
            if loop.exact and not (step > 0 and loop.index.type.holds(index + step)):
                raise InvalidProgramError(f"a step of {step} from {index} is said not to wrap").at(loop.where)
            self.values[loop.index] = index
            if exit := (yield from self._iteration(loop, iteration)):
                return exit
        self._bind(loop.results, [self.values[carried] for carried in loop.carried])
        return None


# Methods by name, so that a subclass's are found.
_CHECKS: dict[type, str] = {Check: "_check", RangeCheck: "_range_check"}
_CONSTRUCTS: dict[type, str] = {Scope: "_scope", If: "_if", Loop: "_loop", For: "_for"}
