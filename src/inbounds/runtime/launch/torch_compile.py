"""Launches under `torch.compile`, as calls of one operator that declares the tensors which it writes.

Dynamo traces `TracedLaunch`, which encodes the arguments as nested tuples and puts `_launch` in its graph.
When that runs on fake tensors, it analyses the kernel to find what is written, and calls `inbounds::launch`.
The operator makes an ordinary launch, with all its checks. A call of a `HostFunction` goes the same way,
but what it writes is declared.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from inbounds.frontend.specs import wanted_limit
from inbounds.language.annotations import Const
from inbounds.language.struct import struct_of
from inbounds.runtime.launch.arguments import ALWAYS_CONSTANT, Arguments
from inbounds.runtime.launch.partitions import Partition, partition
from inbounds.runtime.memory.torch_tensors import numpy_dtype
from inbounds.support.errors import CompileError, LaunchError
from inbounds.support.torch_inline import GraphConstant, HostFunction, graph_key, graph_objects

_plans: dict[str, _Plan] = {}  # A graph names a plan by its key.


class TracedLaunch:
    """A launch in traced code: `target.method(grid)`, or `target` itself if there is no method."""

    def __init__(self, target: Any, method: str | None, grid: Any) -> None:
        self.target, self.method, self.grid = target, method, grid

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        if torch.compiler.is_compiling():  # It is not if the graph broke after this object was made.
            kinds: set[str] = set()
            grid = _encode(self.grid, kinds)
            values = tuple([_encode(value, kinds) for value in (*args, *keywords.values())])
            if kinds == {"tensor"}:
                return _launch(_key_of(self.target), self.method, grid, values, tuple(keywords))
        _outside_the_graph(self, "__call__")(*args, **keywords)  # A graph cannot hold these arguments.

    def __getattr__(self, name: str) -> Any:
        if name not in ("op", "ptx", "explain"):
            raise AttributeError(name)
        return _outside_the_graph(self, name)


def _resolve(target: Any, method: str | None, grid: Any) -> Any:
    return getattr(target, method)(grid) if method else target


def _untraced_method(launch: TracedLaunch, name: str) -> Any:
    return torch.compiler.disable(getattr(_resolve(launch.target, launch.method, launch.grid), name))


def _key_of(value: Any) -> int:
    if not isinstance(value, GraphConstant):
        return _key_of_python_constant(value)
    id(value)  # This makes Dynamo guard on the object's identity, so that it compiles again for another.
    return value._graph_key()


def _field_names(cls: type) -> tuple[str, ...] | None:
    return tuple(struct.fields) if (struct := struct_of(cls)) else None


_outside_the_graph: Callable[[TracedLaunch, str], Any] = torch.compiler.disable(_untraced_method)
_key_of_python_constant: Callable[[Any], int] = torch.compiler.assume_constant_result(graph_key)
_fields_of: Callable[[type], Any] = torch.compiler.assume_constant_result(_field_names)


def _encode(value: Any, kinds: set[str]) -> Any:
    """Returns a number, a string, a tensor or `(kind, key, *parts)`.

    It adds to `kinds` whether it met a tensor, and whether it met a value that no graph can hold.
    """
    if value is None or type(value) in (bool, int, float, complex, str):
        return value
    if isinstance(value, torch.Tensor):
        kinds.add("tensor")
        return value
    if isinstance(value, ALWAYS_CONSTANT):
        return "constant", _key_of(value)
    if isinstance(value, Partition):
        return "partition", None, _encode(value.array, kinds), _encode(value.tile_shape, kinds)
    if isinstance(value, (tuple, list)):
        return "sequence", _key_of(type(value)), *[_encode(item, kinds) for item in value]
    if (names := _fields_of(type(value))) is not None:
        return "struct", _key_of(type(value)), *[_encode(getattr(value, name), kinds) for name in names]
    kinds.add("other")
    return None


def _decode(encoded: Any, tensors: Sequence[Any], integers: Sequence[int]) -> Any:
    """Reverses `_encode` and `_Operands.take`."""
    if not isinstance(encoded, tuple):
        return encoded
    kind, key, *parts = encoded
    items = [_decode(part, tensors, integers) for part in parts]
    match kind:
        case "tensor":
            return tensors[key]
        case "integer":
            return integers[key]
        case "partition":
            return partition(*items)
        case "sequence" if issubclass(cls := graph_objects[key], tuple):
            return tuple.__new__(cls if hasattr(cls, "_fields") else tuple, items)
        case "sequence":
            return items
        case "struct":
            instance = object.__new__(cls := graph_objects[key])
            vars(instance).update(zip(_fields_of(cls), items, strict=True))
            return instance
    return graph_objects[key]


class _Template(NamedTuple):
    """An encoded launch. The last of its values are passed by the names in `keywords`."""

    target: int
    method: str | None
    grid: Any
    values: tuple[Any, ...]
    keywords: tuple[str, ...]

    def fill(self, tensors: Sequence[Any], integers: Sequence[int]) -> tuple[Any, Any, dict[str, Any]]:
        """Returns the launch, and its positional and keyword arguments."""
        grid, *values = (_decode(each, tensors, integers) for each in (self.grid, *self.values))
        count = len(values) - len(self.keywords)
        keywords = dict(zip(self.keywords, values[count:], strict=True))
        return _resolve(graph_objects[self.target], self.method, grid), tuple(values[:count]), keywords

    def run(self, tensors: Sequence[Any], integers: Sequence[int]) -> None:
        launch, args, keywords = self.fill(tensors, integers)
        launch(*args, **keywords)


class _Operands:
    """The tensors and the symbolic integers of a launch, which the operator is given each time it runs."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.integers: list[Any] = []

    def template(self, call: _Template) -> _Template:
        target = graph_objects[call.target]
        if isinstance(target, HostFunction):
            return call._replace(values=tuple(self.take(value, False) for value in call.values))
        kernel = target if call.method else target._kernel
        count, annotations = len(call.values) - len(call.keywords), kernel._function.annotations
        names = dict(enumerate(kernel._names[:count])) | dict(enumerate(call.keywords, count))
        values = [self.take(v, annotations.get(names.get(n)) is Const) for n, v in enumerate(call.values)]
        # A block's shape is compiled in, and the number of blocks or indices is not.
        if call.method == "__getitem__" and isinstance(call.grid, tuple):
            grid = *call.grid[:2], *(self.take(each, n > 0) for n, each in enumerate(call.grid[2:]))
        else:
            grid = self.take(call.grid, call.method != "forall")
        return call._replace(grid=grid, values=tuple(values))

    def take(self, encoded: Any, is_constant: bool) -> Any:
        """Replaces each operand by its position. To convert a symbol makes torch guard on its value."""
        if isinstance(encoded, torch.Tensor):
            self.tensors.append(encoded)
            return "tensor", len(self.tensors) - 1
        if isinstance(encoded, torch.SymInt) and not is_constant:
            self.integers.append(encoded)
            return "integer", len(self.integers) - 1
        if not isinstance(encoded, tuple):
            convert = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(encoded))
            return convert(encoded) if convert else encoded
        kind, key, *parts = encoded
        constants = [False, True] if kind == "partition" else [False] * len(parts)
        if kind == "struct" and (struct := struct_of(graph_objects[key])):
            constants = [annotation is Const for annotation in struct.fields.values()]
        return kind, key, *(self.take(p, is_constant or c) for p, c in zip(parts, constants, strict=True))


class _Plan:
    """A call in a compiled graph, and the positions of the tensors that torch is told it writes."""

    def __init__(
        self, template: _Template, tensors: Sequence[Any], name: str, writes: set[int], variant: Any = None
    ) -> None:
        self.template = template
        # torch may give the operator a copy of a written tensor. What shares its memory must share the copy.
        bases = [id(each if each._base is None else each._base) for each in tensors]
        written = {bases[position] for position in writes}
        self.written = [position for position, base in enumerate(bases) if base in written]
        self.read = [position for position, base in enumerate(bases) if base not in written]
        identity = template, self.written, [(each.dtype, each.ndim) for each in tensors], variant
        self.key = f"{name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"

    def run(self, written: list[Any], read: list[Any], integers: list[int]) -> None:
        given = dict(zip((*self.written, *self.read), (*written, *read), strict=True))
        self._run([given[position] for position in range(len(given))], integers)

    def _run(self, tensors: list[Any], integers: list[int]) -> None:
        self.template.run(tensors, integers)


def _plan_function(template: _Template, operands: _Operands) -> _Plan:
    target, count = graph_objects[template.target], len(template.values) - len(template.keywords)
    values = dict(zip(target.names, template.values[:count], strict=False))
    values |= zip(template.keywords, template.values[count:], strict=True)
    writes = {position for name in target.written for position in _tensor_positions(values.get(name))}
    return _Plan(template, operands.tensors, target.function.__name__, writes)


def _tensor_positions(encoded: Any) -> list[int]:
    if not isinstance(encoded, tuple):
        return []
    kind, key, *parts = encoded
    return [key] if kind == "tensor" else [position for part in parts for position in _tensor_positions(part)]


class _LaunchPlan(_Plan):
    """The plan of a launch, whose kernel is analysed to find what it writes."""

    def __init__(self, template: _Template, operands: _Operands) -> None:
        self.template, self.integers = template, [1] * len(operands.integers)
        self._analyse(operands.tensors)
        super().__init__(
            template, operands.tensors, self.analysed.name, self.writes, sorted(self.extents.items())
        )

    def _analyse(self, tensors: Sequence[Any]) -> None:
        """Finds the positions of the tensors that the kernel writes, with its globals as they are now.

        Of their sizes, only the extents that the kernel asks for matter, so torch must guard on no others.
        """
        launch, arguments, positions = self._sample(tensors, {})
        kernel, wanted = launch._kernel, None
        while wanted != kernel._wanted_extents:
            wanted = kernel._wanted_extents
            limits = {
                (n, axis): limit
                for array in arguments.arrays
                if array.is_array
                for n in positions[array.position]
                for axis in range(tensors[n].ndim)
                if (limit := wanted_limit(wanted, array.name, axis))
            }
            extents = _sample_extents(tensors, limits)
            launch, arguments, _ = self._sample(tensors, extents)
            try:
                analysed = kernel._analyse(arguments, launch._geometry)
            except CompileError:
                if wanted == kernel._wanted_extents:  # Otherwise it has seen an extent that is not true.
                    raise
        self.writes = {n for position in analysed.written for n in positions.get(position, ())}
        self.analysed, self.limits, self.extents = analysed, limits, extents

    def _sample(
        self, tensors: Sequence[Any], extents: dict[tuple[int, int], int]
    ) -> tuple[Any, Arguments, dict[int, list[int]]]:
        """Returns the launch, arguments with small arrays for the tensors, and the tensors in each of those.

        `extents` has extents by the position of a tensor and an axis. All others are 1.
        """
        samples = [
            np.zeros([extents.get((n, axis), 1) for axis in range(each.ndim)], numpy_dtype(each.dtype))
            for n, each in enumerate(tensors)
        ]
        launch, args, keywords = self.template.fill(samples, self.integers)
        launch = launch._for(args, keywords) if hasattr(launch, "_for") else launch
        arguments = launch._kernel._arguments(args, keywords)
        found = {sample.ctypes.data: n for n, sample in enumerate(samples)}
        positions = {
            each.position: [found[buffer.address] for buffer in each.buffers if buffer.address in found]
            for each in arguments.arrays
        }
        return launch, arguments, positions

    def _run(self, tensors: list[Any], integers: list[int]) -> None:
        is_resized = self.limits and _sample_extents(tensors, self.limits) != self.extents
        if is_resized or not self.analysed.dependencies.bindings.are_unchanged():
            self._analyse(tensors)
        if not self.writes.isdisjoint(self.read):
            raise LaunchError(
                f"a global of `{self.analysed.name}` has changed, so that it writes a tensor that it only "
                "read when torch compiled it; call `torch.compiler.reset()`, or pass the value as an argument"
            )
        self.template.run(tensors, integers)


def _sample_extents(tensors: Sequence[Any], limits: dict[tuple[int, int], int]) -> dict[tuple[int, int], int]:
    """Returns, for each axis with a limit, an extent that specialises a kernel as the true one does."""
    return {
        (n, axis): int(extent) if 0 < (extent := tensors[n].shape[axis]) <= limit else limit + 1
        for (n, axis), limit in limits.items()
    }


_operator = torch.library.custom_op(
    "inbounds::launch",
    lambda plan, written, read, integers: _plans[plan].run(written, read, integers),
    mutates_args=["written"],
    schema="(str plan, Tensor(a!)[] written, Tensor[] read, SymInt[] integers) -> ()",
)


def _launch(*encoded: Any) -> None:
    operands = _Operands()
    template = operands.template(_Template(*encoded))
    # The back end "eager" calls this function itself, on real tensors.
    if all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in operands.tensors):
        return template.run(operands.tensors, operands.integers)
    is_function = isinstance(graph_objects[template.target], HostFunction)
    plan = (_plan_function if is_function else _LaunchPlan)(template, operands)
    _plans[plan.key] = plan
    written, read = ([operands.tensors[n] for n in positions] for positions in (plan.written, plan.read))
    _operator(plan.key, written, read, operands.integers)


torch.compiler.allow_in_graph(_launch)
