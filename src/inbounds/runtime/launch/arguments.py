"""Turning a launch's Python arguments into types, for the compiler, and words, for the kernel."""

from __future__ import annotations

import bisect
import copy
import dataclasses
import enum
import itertools
import operator
import types
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from inbounds.frontend.specs import (
    ArraySpec,
    ConstantSpec,
    GroupSpec,
    PartitionSpec,
    PythonFloatSpec,
    RaggedSpec,
    SmallIntSpec,
    Spec,
    wanted_limit,
)
from inbounds.ir.nodes import SMALL
from inbounds.ir.types import ComplexType, Scalar, boolean, element_for, i64
from inbounds.language.annotations import ArrayAnnotation, Const
from inbounds.language.function import Function
from inbounds.language.struct import scalar_named, struct_of
from inbounds.language.table import Table
from inbounds.runtime.backends import HOST
from inbounds.runtime.device import scope
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.interface import Device
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.launch.partitions import Partition, fit_to_tiles, tile_width
from inbounds.runtime.memory import ragged
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.bytes_output import Blanks
from inbounds.runtime.memory.overlap import shares_bytes
from inbounds.runtime.memory.ragged import Pack, RaggedItems
from inbounds.support.errors import LaunchError
from inbounds.support.float_mode import in_standard

ALWAYS_CONSTANT = (types.NoneType, str, Scalar, ComplexType, np.dtype, type, Function, Table, enum.Enum)
_PYTHON_FLOAT, _SMALL_INT = PythonFloatSpec(), SmallIntSpec()


def copy_containers(value: Any) -> Any:
    """Copies an argument's lists and structs, so that later changes to them do not reach it.

    The arrays in them are shared.
    """
    if isinstance(value, list):
        return [*map(copy_containers, value)]
    if isinstance(value, tuple):
        items = [*map(copy_containers, value)]
        return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)
    if struct := struct_of(type(value)):
        value = copy.copy(value)
        for name in struct.fields:
            setattr(value, name, copy_containers(getattr(value, name)))
    return value


@dataclass(slots=True, eq=False)
class ArrayArgument:
    """An array or a ragged array among the arguments, and the position of its address among the words."""

    name: str
    position: int
    contents: Buffer | RaggedItems
    is_partitioned: bool = False
    _edges: tuple[list[int], list[int]] | None = None

    @property
    def is_array(self) -> bool:
        return isinstance(self.contents, Buffer)

    @property
    def buffers(self) -> Any:
        return self.contents.buffers if isinstance(self.contents, RaggedItems) else (self.contents,)

    def why_unwritable(self) -> str | None:
        if isinstance(self.contents, RaggedItems):
            return self.contents.unwritable and f"its {self.contents.unwritable}"
        reason = self.contents.why_unwritable()
        return reason and f"it {reason}"

    def spans(self) -> Any:
        return (
            self.contents.spans if isinstance(self.contents, RaggedItems) else np.array([self.contents.span])
        )

    def edges(self) -> tuple[list[int], list[int]]:
        """Returns the sorted starts and the sorted ends of the argument's spans, without the empty spans."""
        if self._edges is None and isinstance(self.contents, Buffer):
            low, high = self.contents.span
            self._edges = ([low], [high]) if low < high else ([], [])
        elif self._edges is None:
            spans = self.spans()
            starts, ends = np.sort(spans[spans[:, 0] < spans[:, 1]].T).tolist()
            self._edges = starts, ends
        return self._edges

    def overlaps(self, other: ArrayArgument) -> bool:
        """Returns whether a span of this argument shares a byte with a span of another."""
        ours, theirs = self.edges(), other.edges()
        few, (starts, ends) = (ours, theirs) if len(ours[0]) < len(theirs[0]) else (theirs, ours)
        # Paired in order, the edges cover the same bytes. A span overlaps those that start before its end,
        # less those that end by its start.
        for low, high in zip(*few, strict=True):
            if bisect.bisect_left(starts, high) > bisect.bisect_right(ends, low):
                return True
        return False

    def conflicts_with(self, other: ArrayArgument) -> bool:
        """Returns what `overlaps` does, but False for two arrays that only interleave.

        It decides what is refused. Spans decide the variant, since the fast path can compare those.
        """
        if not self.overlaps(other):
            return False
        return not (self.is_array and other.is_array) or shares_bytes(*self.buffers, *other.buffers)


class Arguments:
    """A snapshot of one launch's arguments."""

    @in_standard
    def __init__(
        self, function: Function, values: dict[str, Any], replacements: dict[str, Any] | None = None
    ) -> None:
        """`replacements` holds arrays to use in place of some arguments, by names such as `pair[0]`."""
        self.kernel, self.replacements = function.python.__name__, replacements or {}
        self.words: list[Any] = []
        self.arrays: list[ArrayArgument] = []
        self.has_partition = False
        self.tile_width = tile_width(values.values())
        declared = function.annotations
        self.specs = tuple([self.add(name, value, declared.get(name)) for name, value in values.items()])

    def fix_extents(self, wanted: frozenset[tuple[str, int, int]]) -> None:
        """Adds to the specs the extents of some axes of arrays, each given with the array's name."""
        arrays = iter(self.arrays)

        def fixed(spec: Any) -> Any:
            if isinstance(spec, GroupSpec):
                return dataclasses.replace(spec, items=tuple(map(fixed, spec.items)))
            if isinstance(spec, PartitionSpec):
                return dataclasses.replace(spec, array=fixed(spec.array))
            array = next(arrays) if isinstance(spec, ArraySpec | RaggedSpec) else None
            if not (array and isinstance(spec, ArraySpec)):
                return spec
            extents = tuple(
                (axis, limit, extent if 0 < extent <= limit else None)
                for axis, extent in enumerate(array.buffers[0].shape)
                if (limit := wanted_limit(wanted, array.name, axis))
            )
            return dataclasses.replace(spec, short_extents=extents)

        self.specs = tuple(map(fixed, self.specs))

    def refuse(self, name: str, reason: object) -> LaunchError:
        return LaunchError(f"argument `{name}` of `{self.kernel}`: {reason}")

    def verify_writable(self, output: ArrayArgument) -> None:
        if reason := output.why_unwritable():
            raise self.refuse(output.name, f"the kernel writes to it, but {reason}; pass a writable copy")

    def verify_apart(self, *positions: int) -> None:
        output, source = (next(each for each in self.arrays if each.position == at) for at in positions)
        if output.conflicts_with(source):
            reason = f"a slice of it is assigned from `{source.name}`, which overlaps it"
            raise self.refuse(output.name, f"{reason}; pass a copy, or use one parameter for both")

    def verify_partitions(self) -> None:
        for ours, other in itertools.permutations(self.arrays, 2):
            if ours.is_partitioned and ours.conflicts_with(other):
                reason = f"it is partitioned, but `{other.name}` overlaps it, so blocks could race"
                raise self.refuse(ours.name, f"{reason}; pass a copy, or read the piece itself with `load()`")

    def add(self, name: str, value: Any, annotation: Any) -> Spec:
        """Appends an argument's words, and returns its type for the compiler."""
        if annotation is Const:
            return ConstantSpec(self.constant_key(name, value), value)
        if isinstance(value, (int, float, complex, np.generic)):
            if isinstance(value, (complex, np.complex64)):
                parts = ((f"{name}.real", value.real), (f"{name}.imag", value.imag))
                return GroupSpec(complex, tuple(self.add_number(*part, None) for part in parts))
            return self.add_number(name, value, annotation)
        if isinstance(value, ALWAYS_CONSTANT):
            return ConstantSpec(self.constant_key(name, value), value)
        if isinstance(value, tuple):
            return GroupSpec(
                type(value), tuple(self.add(f"{name}[{n}]", item, None) for n, item in enumerate(value))
            )
        if struct := struct_of(type(value)):
            fields = struct.fields.items()
            return GroupSpec(
                struct, tuple(self.add(f"{name}.{key}", getattr(value, key), kind) for key, kind in fields)
            )
        try:
            if isinstance(value, Partition):
                array: Any = self.add_array(name, self.replacements.get(name, value.array), annotation)
                self.arrays[-1].is_partitioned = self.has_partition = True
                return PartitionSpec(array, value.tile_shape)
            return self.add_array(name, self.replacements.get(name, value), annotation)
        except (TypeError, LaunchError) as error:
            raise self.refuse(name, error) from None

    def add_array(self, name: str, value: Any, annotation: Any) -> Spec:
        if isinstance(value, (list, Pack)):
            if isinstance(value, Blanks):
                scope.refuse_in_graph("use `ib.Blanks`", "a replay could change finished `bytes`")
            items = value._items if isinstance(value, Pack) else ragged.snapshot(value)
            self.arrays.append(ArrayArgument(name, len(self.words), items))
            self.words += (
                items.uploaded.address if items.uploaded else address_of(items.rows),
                len(items.rows),
            )
            if len(items.rows) or not isinstance(annotation, ArrayAnnotation):
                return RaggedSpec(items.spec)
            # An empty list is of whatever type the kernel wants.
            element, ndim = annotation.element or items.spec.element, annotation.ndim or items.spec.ndim
            return RaggedSpec(dataclasses.replace(items.spec, element=element, ndim=ndim))
        buffer = describe(value)
        spec = ragged.spec_of(buffer)
        self.arrays.append(ArrayArgument(name, len(self.words), buffer))
        self.words += (buffer.address, *buffer.shape, *buffer.strides)
        if self.tile_width and isinstance(spec.element, Scalar):
            layout = buffer.address, buffer.shape, buffer.strides, spec.element.itemsize
            axis, width = fit_to_tiles(*layout, self.tile_width)
            return dataclasses.replace(spec, aligned_axis=axis, width=width)
        return spec

    def add_number(self, name: str, value: Any, annotation: Any) -> Spec:
        own: Any = boolean if isinstance(value, bool) else i64 if isinstance(value, int) else None
        if isinstance(value, np.generic):
            try:
                own = element_for(value.dtype)
            except TypeError as error:
                raise self.refuse(name, error) from None
            if not isinstance(own, Scalar):
                raise self.refuse(name, "a record cannot be passed alone; pass a struct, or an array of one")
            value = own.item(value)
        wanted = None if annotation is float else scalar_named(annotation)
        if annotation is float and not (own and own.is_float):
            own = None
        elif wanted and (wanted.is_float or not isinstance(value, float)):
            own = wanted
        if own and not own.is_float and not own.holds(value):
            raise self.refuse(name, f"{value} does not fit in {own}")
        try:
            self.words.append(own.convert(value) if own else float(value))
        except OverflowError:
            raise self.refuse(name, "it is too large for a float") from None
        if own is i64 and abs(value) <= SMALL:
            return _SMALL_INT
        spec: Spec = own or _PYTHON_FLOAT
        return spec

    def constant_key(self, name: str, value: Any) -> tuple[Any, ...]:
        """Returns a key that is equal for two constants only if they compile alike."""
        if isinstance(value, tuple | list):
            return type(value), *(self.constant_key(name, item) for item in value)
        if isinstance(value, float | complex | np.generic):
            return type(value), np.asarray(value).tobytes()
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return type(value), *(
                self.constant_key(name, getattr(value, f.name)) for f in dataclasses.fields(value)
            )
        if isinstance(value, np.dtype):
            return value, value.metadata and value.metadata.get("struct")
        if not isinstance(value, Hashable) or hasattr(value, "__dlpack__"):
            raise self.refuse(
                name, f"a `{type(value).__name__}` cannot be an `ib.Const`; for an array, use `ib.table`"
            )
        return type(value), value

    def located(self) -> list[ArrayArgument]:
        """Returns the array arguments that are on a device. An empty list is on none, and so suits any."""
        return [m for m in self.arrays if isinstance(m.contents, Buffer) or len(m.contents.rows)]

    def device(self) -> Device:
        """Returns the one device that all the arrays are on. Raises LaunchError if they are on several."""
        located = self.located()
        for array in located[1:]:
            if array.contents.device is not located[0].contents.device:
                first, second = (f"`{m.name}` is on {m.contents.device.name}" for m in (located[0], array))
                raise LaunchError(
                    f"the arrays of `{self.kernel}` must be on one device, but {first} and {second}; "
                    "move one with `ib.to_device`, or a list with `ib.pack`"
                )
        return located[0].contents.device if located else scope.enclosing_device() or HOST
