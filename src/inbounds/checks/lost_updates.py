"""Finding plain read-modify-writes that two threads are sure to make to one element.

The proof is a pair of threads, such as 0 and 1, that both reach the update on the first iteration of every
loop. Their addresses and paths are computed from the launch's arguments alone. So anything that depends on
data proves nothing, and a kernel is never refused for an update that only one thread may make.
"""

from __future__ import annotations

import functools
import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from inbounds.checks import host_expressions, host_values
from inbounds.checks.access import AccessSummary
from inbounds.ir import dataflow, ops
from inbounds.ir import nodes as ir
from inbounds.ir.builder import Builder
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, boolean, i64
from inbounds.support.errors import CompileError
from inbounds.support.location import Location

MESSAGE = (
    "several threads read and write the same element here, so updates would be lost; use an atomic such as "
    "`ib.atomic_add`, or leave the update to one thread"
)
_DEEPEST = 40  # operations that are followed back from an address or a condition
_MOST_VISITED = 64  # values that are searched for a load or a modulus
_SAMPLES, _SAMPLED_WORDS = 32, (0, 1, 2, 4, 1000, 4096)
_ORDERING = ops.BLOCK_COLLECTIVES | {Opcode.WARP_SYNC}
_TRUE, _FALSE = ir.Const(boolean, True), ir.Const(boolean, False)

Axis = tuple[Opcode, int]


class LostUpdate(NamedTuple):
    """An update that some launches would lose."""

    condition: str
    """A host expression that is true for those launches."""
    where: Location


class _Update(NamedTuple):
    """A load, and a store of a value computed from it to the same array."""

    load: ir.Op
    store: ir.Op


def find(program: ir.Program, access: AccessSummary) -> list[LostUpdate]:
    """The updates that some launches would lose. Raises CompileError for one that every launch would lose."""
    search = _UpdateSearch(program, access)
    updates = list(search.updates())
    pairs = [(update, update) for update in updates]
    for one, other in itertools.pairwise(updates):
        if (
            one.store is not other.store
            and access.origins[one.store.args[0]] == access.origins[other.store.args[0]]
        ):
            pairs += (one, other), (other, one)
    found = [(search.races(*pair), pair[0].store.where) for pair in pairs]
    if not any(constant(condition) != 0 for conditions, _ in found for condition in conditions):
        return []
    scratch = ir.Scope([], [], program.body.where, search.out.region)
    texts = host_values.HostValues(ir.Program(program.name, program.geometry, program.parameters, scratch))
    races = []
    for conditions, where in found:
        if any(constant(condition) for condition in conditions):
            raise CompileError(MESSAGE, where)
        known = dict.fromkeys(text for condition in conditions if (text := texts.of(condition)))
        if needed := known and _needed_conditions([*known], program):
            races.append(LostUpdate(" or ".join(needed), where))
    return races


def _needed_conditions(conditions: list[str], program: ir.Program) -> list[str]:
    """Keeps only the conditions that some sample arguments need, since each launch has to evaluate them."""
    words, choose = len(program.parameters), random.Random(0).choice
    axes = program.geometry.rank if isinstance(program.geometry, ir.Forall) else 3
    evaluate, needed = host_expressions.evaluator(conditions, words, axes), set()
    samples = [[word] * words + [4096] * axes for word in _SAMPLED_WORDS]
    for _ in range(_SAMPLES):
        samples.append(
            [choose(_SAMPLED_WORDS) for _ in range(words)] + [choose((1, 4096)) for _ in range(axes)]
        )
    for sample in samples:
        needed.update([position for position, holds in enumerate(evaluate(*sample)) if holds][:1])
    return [conditions[position] for position in sorted(needed)]


class _UpdateSearch:
    """Finds a program's updates, and builds the conditions under which two threads share one."""

    def __init__(self, program: ir.Program, access: AccessSummary) -> None:
        self.program, self.access = program, access
        self.out = Builder([], program.body.where)
        self.expressions: dict[Any, ir.Value] = {}
        self.elements: dict[ir.Value, list[ir.Value]] = {}  # The operands of each address in `expressions`.
        self.at_launch: set[ir.Value] = {_TRUE, *program.parameters}  # The values that no data goes into.
        self.threads: dict[Any, _SymbolicThread] = {}
        self.earlier_jumps: dict[ir.Node, list[ir.Jump] | None] = {}
        self.nodes = list(ir.walk(program.body.body))

    @functools.cached_property
    def definers(self) -> dict[ir.Value, ir.Node]:
        return {value: node for node in self.nodes for value in ir.definitions(node)}

    @functools.cached_property
    def positions(self) -> dict[ir.Node, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    @functools.cached_property
    def sources(self) -> dataflow.Edges:
        return dataflow.sources(self.program)

    @functools.cached_property
    def parents(self) -> dict[ir.Node, tuple[ir.Node, ir.Region]]:
        owners = self.program.body, *self.nodes
        return {node: (owner, region) for owner in owners for region in owner.regions for node in region}

    @functools.cached_property
    def jumps(self) -> dict[ir.Node, list[ir.Jump]]:
        """The jumps to each construct."""
        found = defaultdict[ir.Node, list[ir.Jump]](list)
        for node in self.nodes:
            if isinstance(node, ir.Jump):
                found[node.target].append(node)
        return found

    @functools.cached_property
    def atomics(self) -> list[ir.Op]:
        return self.program.ops(ops.ATOMICS)

    def ancestors(self, node: ir.Node) -> Iterator[tuple[ir.Node, ir.Region]]:
        while node in self.parents:
            yield self.parents[node]
            node = self.parents[node][0]

    def jumps_before(self, node: ir.Node) -> list[ir.Jump] | None:
        """The earlier jumps that could skip a node, or None if no thread is sure to reach it."""
        if node not in self.earlier_jumps:
            around = {owner for owner, _ in self.ancestors(node)}
            candidates = *self.atomics, *(jump for owner in around for jump in self.jumps[owner])
            earlier = [each for each in candidates if self.positions[each] < self.positions[node]]
            owners = (owner for each in earlier for owner, _ in self.ancestors(each) if owner not in around)
            # A later iteration of an earlier loop may jump away, or wait for a lock.
            is_unsure = any(isinstance(owner, ir.AnyLoop) for owner in owners)
            jumps = sorted(
                (each for each in earlier if isinstance(each, ir.Jump)), key=self.positions.__getitem__
            )
            self.earlier_jumps[node] = None if is_unsure else jumps
        return self.earlier_jumps[node]

    def inputs(self, values: list[ir.Value]) -> Iterator[ir.Op]:
        """The nearest operations that some values are computed from, up to loads."""
        queue = values[:]
        for value in queue:
            definer = self.definers.get(value)
            if isinstance(definer, ir.Op):
                yield definer
            more = (
                definer.args * (definer.code in ops.PURE)
                if isinstance(definer, ir.Op)
                else self.sources.get(value)
            )
            if more and len(queue) < _MOST_VISITED:
                queue += [each for each in more if each not in queue]

    def updates(self) -> Iterator[_Update]:
        """Each load whose value is stored in the same array. One operation stands for a tile's update."""
        origins, accesses = self.access.origins, [node for node in self.nodes if isinstance(node, ir.Op)]
        read = {origin for op in accesses if op.code is Opcode.LOAD for origin in origins[op.args[0]]}
        for op in accesses:
            if op.code is Opcode.REQUIRE_UNIFORM and op.attribute == ops.UPDATE:
                yield _Update(op, op)
            elif (
                op.code is Opcode.STORE
                and op.args[0].type is not Pointer.LOCAL
                and read & origins[op.args[0]]
            ):
                loads = (each for each in self.inputs(op.args[1:]) if each.code is Opcode.LOAD)
                yield from (
                    _Update(load, op) for load in loads if origins[load.args[0]] == origins[op.args[0]]
                )

    def races(self, one: _Update, other: _Update) -> list[ir.Value]:
        """For some pairs of threads, the condition that they make the two updates to one element."""
        conditions: list[ir.Value] = []
        if any(self.jumps_before(op) is None for op in (*one, *other)):
            return conditions
        for first, second in self.pairs(one, other):
            steps = [(first, op) for op in one] + [(second, op) for op in other]
            if self.sure(thread.reaches(op) for thread, op in steps) is _FALSE:
                continue
            address, *others = (thread.value(op.args[0]) for thread, op in steps)
            same = self.sure(self.is_same(address, each) for each in others)
            paths = [thread.reaches(op) for thread, op in steps]
            conditions.append(self.sure([same, first.exists(), second.exists(), *paths]))
        return conditions

    def pairs(self, one: _Update, other: _Update) -> Iterator[tuple[_SymbolicThread, _SymbolicThread]]:
        """The pairs of threads to try: neighbours on each axis, and those a modulus in the address apart."""
        counts, store = self.counts, one.store
        axes = [axis for axis, count in counts.items() if constant(count) != 1]
        is_partitioned = not self.program.partitioned.isdisjoint(self.access.origins[store.args[0]])
        if is_partitioned or store.args[0].type is Pointer.SHARED:
            axes = [axis for axis in axes if axis[0] is Opcode.THREAD_ID]
        if one.load is store or other.load is other.store or self.is_ordered(one, other):
            axes = [axis for axis in axes if axis[0] is not Opcode.THREAD_ID]
        zeros = dict.fromkeys(counts, self.number(0))
        inside = {
            axis: self.op(Opcode.MIN, self.op(Opcode.SUB, n, self.number(1)), self.number(1))
            for axis, n in counts.items()
        }
        steps = [self.number(1), *self.moduli(self.thread(zeros), store)]
        for axis in axes:
            yield from ((self.thread(zeros), self.thread(zeros | {axis: step})) for step in steps)
            for base in (zeros, inside):
                yield self.thread(base | {axis: self.number(1)}), self.thread(base | {axis: self.number(2)})

    def is_ordered(self, one: _Update, other: _Update) -> bool:
        """Whether a barrier lies between the accesses.

        Threads that all load before it may store one value.
        """
        start, *_, end = sorted(self.positions[op] for op in (*one, *other))
        ordering = _ORDERING if one is other else ops.COLLECTIVES
        return any(isinstance(node, ir.Op) and node.code in ordering for node in self.nodes[start:end])

    def moduli(self, thread: _SymbolicThread, store: ir.Op) -> Iterator[ir.Value]:
        for op in self.inputs(store.args[:1]):
            if op.code is Opcode.MOD and op.results[0].type is i64:
                yield self.op(Opcode.MAX, thread.value(op.args[1]), self.number(1))
            elif op.code is Opcode.AND and 0 < (mask := constant(op.args[1]) or 0) < ir.SMALL:
                yield self.number(1 << mask.bit_length())

    @functools.cached_property
    def counts(self) -> dict[Axis, ir.Value]:
        geometry = self.program.geometry
        if isinstance(geometry, ir.Forall):
            shape = self.program.parameters[-geometry.rank :]
            return {(Opcode.GLOBAL_ID, axis): extent for axis, extent in enumerate(shape)}
        threads = {(Opcode.THREAD_ID, axis): self.number(size) for axis, size in enumerate(geometry.block)}
        return threads | {
            (Opcode.BLOCK_ID, axis): self.op(Opcode.GRID_SIZE, attribute=axis) for axis in range(3)
        }

    def thread(self, position: dict[Axis, ir.Value]) -> _SymbolicThread:
        if (key := tuple(position.values())) not in self.threads:
            self.threads[key] = _SymbolicThread(self, position)
        return self.threads[key]

    def shared(self, value: ir.Value) -> ir.Value:
        """Interns a constant, so that equal constants are one object."""
        if isinstance(value, ir.Const):
            value = self.expressions.setdefault((value.type, repr(value.value)), value)
            self.at_launch.add(value)
        return value

    def number(self, number: int) -> ir.Value:
        return self.shared(ir.Const(i64, number))

    def op(self, code: Opcode, *args: ir.Value, type: Any = None, attribute: Any = None) -> ir.Value:
        """Emits an operation with value numbering: equal operations on equal operands give one object."""
        key = code, args, type, attribute
        if key not in self.expressions:
            self.expressions[key] = self.shared(self.out.op(code, *args, type=type, attribute=attribute))
            if self.at_launch.issuperset(args):
                self.at_launch.add(self.expressions[key])
        return self.expressions[key]

    def all(self, conditions: list[ir.Value]) -> ir.Value:
        return functools.reduce(functools.partial(self.op, Opcode.AND), dict.fromkeys([_TRUE, *conditions]))

    def sure(self, conditions: Iterable[ir.Value]) -> ir.Value:
        """Their conjunction, or False as soon as one of them is false or depends on data."""
        needed = []
        for condition in conditions:
            if condition not in self.at_launch or constant(condition) == 0:
                return _FALSE
            needed.append(condition)
        return self.all(needed)

    def is_same(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Whether two addresses are formed from one pointer by equal indices."""
        (base, ours), (other, theirs) = self.subscripts(a), self.subscripts(b)
        zero = self.number(0)
        pairs = [(ours.get(stride, zero), theirs.get(stride, zero)) for stride in ours | theirs]
        return (
            self.all([self.op(Opcode.EQ, x, y) for x, y in pairs if x is not y]) if base is other else _FALSE
        )

    def subscripts(self, pointer: ir.Value) -> tuple[ir.Value, dict[ir.Value, ir.Value]]:
        """The pointer that an address is formed from, and the index for each stride."""
        indices: dict[ir.Value, ir.Value] = {}
        while pointer in self.elements:
            pointer, index, stride = self.elements[pointer]
            index = self.op(Opcode.CAST, index, type=i64)
            indices[stride] = self.op(Opcode.ADD, indices.get(stride, self.number(0)), index)
        return pointer, indices


class _SymbolicThread:
    """Evaluates one thread's values in every loop's first iteration. An unknown value is a new `Value`."""

    def __init__(self, search: _UpdateSearch, position: dict[Axis, ir.Value]) -> None:
        self.search, self.position = search, position
        self.values: dict[ir.Value, ir.Value] = {}
        self.entries: dict[ir.Node, ir.Value] = {}
        self.paths: dict[ir.Node, ir.Value] = {}

    def exists(self) -> ir.Value:
        search = self.search
        inner = [(at, search.counts[axis]) for axis, at in self.position.items() if constant(at) != 0]
        return search.all([search.op(Opcode.LT, *pair) for pair in inner])

    def value(self, value: ir.Value, depth: int = 0) -> ir.Value:
        if isinstance(value, ir.Given):
            return self.search.shared(value)
        if value not in self.values:
            found = self._evaluate(value, depth + 1) if depth < _DEEPEST else None
            self.values[value] = found or ir.Value(value.type)
        return self.values[value]

    def _evaluate(self, value: ir.Value, depth: int) -> ir.Value | None:
        search = self.search
        definer, incoming = search.definers[value], search.sources.get(value, [])
        if isinstance(definer, ir.Op):
            return self._operation(definer, value, depth)
        if isinstance(definer, ir.For) and value is definer.index:
            return self.value(definer.args[0], depth)
        if isinstance(definer, ir.AnyLoop):
            return self.value(incoming[0], depth) if value in definer.carried else None
        ends = [region[-1] for region in definer.regions]
        if (
            isinstance(definer, ir.If)
            and len(incoming) == 2
            and all(getattr(e, "target", 0) is definer for e in ends)
        ):
            args = (self.value(each, depth) for each in (definer.args[0], *incoming))
            return search.op(Opcode.SELECT, *args, type=value.type)
        return None

    def _operation(self, op: ir.Op, result: ir.Value, depth: int) -> ir.Value | None:
        search = self.search
        if op.code in ops.IDENTITIES and op.code is not Opcode.GRID_SIZE:
            return self.position[op.code, op.attribute]
        if op.code in (Opcode.SHARED, Opcode.TABLE):
            return result
        is_input = op.code is Opcode.LOAD and op.args[0].type is Pointer.GLOBAL
        if is_input and search.access.written.isdisjoint(search.access.origins[op.args[0]]):
            key = self.value(op.args[0], depth), op.results.index(result), result.type
            return search.expressions.setdefault(key, ir.Value(result.type))
        if op.code not in ops.PURE:
            return None
        args = [self.value(arg, depth) for arg in op.args]
        made = search.op(op.code, *args, type=result.type, attribute=op.attribute)
        if op.code is Opcode.ELEMENT and made is not args[0]:
            search.elements[made] = args
        return made

    def reaches(self, node: ir.Node) -> ir.Value:
        """A condition under which the thread is sure to run a node, unless it faults first."""
        if node not in self.paths:
            search = self.search
            jumps = search.jumps_before(node)
            assert jumps is not None  # `races` asks only about nodes that a thread can be sure to reach.
            stays = (search.op(Opcode.XOR, self._enters(jump), _TRUE) for jump in jumps)
            self.paths[node] = search.sure(itertools.chain([self._enters(node)], stays))
        return self.paths[node]

    def _enters(self, node: ir.Node) -> ir.Value:
        """Whether the branches and loops round a node lead to it."""
        if node not in self.entries:
            self.entries[node] = self._entry_condition(node)
        return self.entries[node]

    def _entry_condition(self, node: ir.Node) -> ir.Value:
        search, conditions = self.search, []
        for owner, region in search.ancestors(node):
            if isinstance(owner, ir.If):
                holds = self.value(owner.args[0])
                conditions.append(holds if region is owner.then else search.op(Opcode.XOR, holds, _TRUE))
            elif isinstance(owner, ir.For):
                start, stop, step = map(self.value, owner.args[:3])
                up, down = search.op(Opcode.LT, start, stop), search.op(Opcode.LT, stop, start)
                rises = search.op(Opcode.LT, search.number(0), step)
                conditions.append(search.op(Opcode.SELECT, rises, up, down, type=boolean))
        return search.all(conditions)
