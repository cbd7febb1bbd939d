"""The guards of a launch fast path, which read the arguments into `w0`, `w1`, ... as `Arguments` would."""

from __future__ import annotations

import ctypes
import itertools
import sys
from collections.abc import Callable, Iterator
from types import BuiltinMethodType
from typing import Any

import numpy as np

from inbounds.checks import host_expressions
from inbounds.codegen.fast_path.array_guard import ArrayPair, ArraysHead, ArraySource, ExpectedArray
from inbounds.frontend.specs import (
    ArraySpec,
    ConstantSpec,
    GroupSpec,
    PartitionSpec,
    PythonFloatSpec,
    RaggedSpec,
    SmallIntSpec,
    Spec,
)
from inbounds.ir.nodes import SMALL
from inbounds.ir.types import Scalar, element_for, f32, f64, i64
from inbounds.language.struct import Struct
from inbounds.runtime.cache import native_code
from inbounds.runtime.device import spans
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.fast_path_writer import FastPathSource, FastPathWriter, NoFastPath
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.launch.arguments import ALWAYS_CONSTANT, Arguments
from inbounds.runtime.launch.execution import Call
from inbounds.runtime.launch.partitions import tile_mismatch_conditions
from inbounds.runtime.memory import dlpack, owners, ragged
from inbounds.runtime.memory.device_array import DeviceArray
from inbounds.runtime.memory.ragged import Pack, RaggedItems
from inbounds.support import float_mode

_ANYWHERE = f"{-spans.I64_MAX}, {spans.I64_MAX}"  # A device's own addresses may be negative.
_TENSOR_METHODS = "is_neg", "storage_offset", "untyped_storage"
_function_of, _flags_of = (
    ctypes.PYFUNCTYPE(result, ctypes.py_object)((f"PyCFunction_Get{name}", ctypes.pythonapi))
    for name, result in (("Function", ctypes.c_void_p), ("Flags", ctypes.c_int))
)


class ArgumentGuards(FastPathSource):
    """A fast path that starts with the guards for a call's arguments.

    The lines may raise any exception on arguments of other kinds, which counts as a failed guard. In the
    methods, `x` names the variable that holds an argument, and `value` is that argument in the sample call.
    """

    def __init__(self, call: Call, writer: FastPathWriter) -> None:
        super().__init__({**host_expressions.NAMES, "type": type, "len": len, "Exception": Exception})
        self.call, self.writer, self.analysed = call, writer, call.code.analysed
        self.device, self.on_host = call.device, call.device.features.host_memory
        self.contents = {array.position: array.contents for array in call.arguments.arrays}
        self.words = 0
        # For the position of each array: the expression that `read_arrays` gets, and how it reads that.
        self.arrays: dict[int, tuple[str, ExpectedArray]] = {}
        self.results: list[str] = []  # The variables that `read_arrays` assigns.
        self.named: list[Any] = []  # The objects whose addresses are in its argument block.
        self.later: list[str] = []  # The lines that must follow it.
        self.partitioned: set[int] = set()  # The positions of the partitioned arrays.
        self.written_tensors: list[str] = []
        self.written_bases: list[str] = []  # Each holds the tensor behind a written NumPy array, or None.
        declared = self.analysed.function.annotations
        variables = self.unpack("args", len(call.values))
        for variable, value, (name, spec) in zip(
            variables, call.values, self.analysed.specs.items(), strict=True
        ):
            self.add(variable, value, spec, declared.get(name))
        if self.arrays:
            self.read_arrays()

    def address(self, value: Any) -> int:
        """Returns an object's address for the argument block of a native guard, which keeps it alive."""
        self.named.append(value)
        return id(value)

    def require_type(self, x: str, value: Any) -> None:
        self.exit_if(f"type({x}) is not {self.bind(type(value))}")

    def take_words(self, count: int) -> list[str]:
        self.words += count
        return [f"w{n}" for n in range(self.words - count, self.words)]

    def add(self, x: str, value: Any, spec: Spec, annotation: Any) -> None:
        if not isinstance(spec, ArraySpec):
            self.require_type(x, value)
        match spec:
            case ConstantSpec():
                self.constant(x, value, spec)
            case GroupSpec(kind=Struct() as struct):
                for (name, kind), item in zip(struct.fields.items(), spec.items, strict=True):
                    self.add(self.let(f"{x}.{name}"), getattr(value, name), item, kind)
            case GroupSpec(kind=kind) if kind is complex:
                for name, item in zip(("real", "imag"), spec.items, strict=True):
                    self.number(self.let(f"{x}.{name}"), getattr(value, name), item, None)
            case GroupSpec():
                for part, item, inner in zip(self.unpack(x, len(value)), value, spec.items, strict=True):
                    self.add(part, item, inner, None)
            case ArraySpec():
                self.array(x, value, spec)
            case PartitionSpec():
                self.exit_if(f"{x}.tile_shape != {self.bind(spec.tile_shape)}")
                self.partitioned.add(self.words)
                self.add(self.let(f"{x}.array"), value.array, spec.array, None)
            case RaggedSpec():
                self.ragged(x, value, spec)
            case _:
                self.number(x, value, spec, annotation)

    def constant(self, x: str, value: Any, spec: ConstantSpec) -> None:
        key_of = self.bind(Arguments(self.analysed.function, {}).constant_key)
        differs = f"{key_of}('', {x}) != {self.bind(spec.key)}"
        if type(value) in (int, bool, str):
            self.exit_if(f"{x} != {self.bind(value)}")
        elif isinstance(value, ALWAYS_CONSTANT):
            self.exit_if(f"{x} is not {self.bind(value)} and {differs}")
        else:
            self.exit_if(differs)

    def number(self, x: str, value: Any, spec: Spec, annotation: Any) -> None:
        (word,) = self.take_words(1)
        if type(value) in (int, bool) and isinstance(spec, SmallIntSpec):
            self.exit_if(f"not {-SMALL} <= {x} <= {SMALL}")
        elif type(value) in (int, bool) and isinstance(spec, Scalar) and not spec.is_float:
            self.exit_if(
                f"not {spec.min} <= {x} <= {spec.max}", *[f"{-SMALL} <= {x} <= {SMALL}"][: spec is i64]
            )
        elif type(value) in (float, np.float64) and (spec is f64 or isinstance(spec, PythonFloatSpec)):
            x = x if type(value) is float else f"{self.bind(float)}({x})"
        else:
            converted = f"{self.bind(_converter(self.analysed.function, annotation, spec))}({x})"
            if type(value) in (float, np.float32) and spec is f32:
                quick = (
                    f"{self.bind(ctypes.c_float)}({x}).value"
                    if type(value) is float
                    else f"{self.bind(float)}({x})"
                )
                converted = f"{quick} if {self.bind(float_mode.is_standard)}() else {converted}"
            x = converted
        self.lines.append(f"{word} = {x}")

    def array(self, x: str, value: Any, spec: ArraySpec) -> None:
        position, buffer = self.words, self.contents[self.words]
        assert isinstance(buffer, Buffer)
        if max((*buffer.shape, *buffer.strides, 0)) >= SMALL or min(buffer.strides, default=0) < 0:
            raise NoFastPath
        address, *axes = self.take_words(1 + 2 * spec.ndim)
        extra, element, written = f"x{position}", spec.element, position in self.analysed.written
        self.results += [address, *axes, extra]
        expected = ExpectedArray(
            ArraySource.FIELDS,
            id(tuple),
            spec.ndim,
            element.itemsize,
            element.alignment,
            1,
            not spec.unit_stride,
            written,
            False,
        )
        torch = sys.modules.get("torch")
        if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
            self.arrays[position] = self.tensor(x, value, expected, extra)
        elif type(value) is DeviceArray:
            self.require_type(x, value)
            self.dtype(f"{x}._dtype", buffer, spec)
            self.allocation(f"{x}._allocation", written)
            self.arrays[position] = f"({x}._address, {x}._shape, {x}._strides, {_ANYWHERE})", expected
        elif issubclass(type(value), np.ndarray | bytes | bytearray | memoryview) and self.on_host:
            if not isinstance(value, np.ndarray):
                self.require_type(x, value)
                x = self.let(f"{self.bind(np.asarray)}({self.bind(memoryview)}({x}))")
            self.dtype(f"{x}.dtype", buffer, spec)
            self.arrays[position] = (
                x,
                expected._replace(source=ArraySource.NUMPY, type=self.address(type(buffer.owner))),
            )
            self.later.append(f"if {extra}: {extra} = {self.bind(owners.verify_view)}(*{extra})")
            self.written_bases += [extra] * written
        else:
            self.require_type(x, value)
            fields = self.writer.write_foreign_array(self, self.device, x, value)
            self.dtype(f"{x}.dtype", buffer, spec)
            self.arrays[position] = fields, expected._replace(is_held=True)
        for axis, limit, extent in spec.short_extents:
            differs = f"{axes[axis]} != {extent}" if extent else f"0 < {axes[axis]} <= {limit}"
            self.later.append(f"if {differs}: return False")
        if (width := self.call.arguments.tile_width) and isinstance(element, Scalar):
            conditions = tile_mismatch_conditions(address, axes[: spec.ndim], axes[spec.ndim :], spec, width)
            self.later += [f"if {condition}: return False" for condition in conditions]

    def dtype(self, dtype: str, buffer: Buffer, spec: ArraySpec) -> None:
        element = f"{self.bind(element_for)}({dtype})"
        self.exit_if(f"{dtype} is not {self.bind(buffer.dtype)} and {element} != {self.bind(spec.element)}")

    def allocation(self, allocation: str, written: bool) -> None:
        allocation = self.let(allocation)
        self.exit_if(f"{allocation}.device is not {self.bind(self.device)}")
        self.allocations.append((allocation, written))

    def tensor(self, x: str, value: Any, expected: ExpectedArray, extra: str) -> tuple[str, ExpectedArray]:
        self.libraries.add("torch")
        if value.is_complex():
            self.exit_if(f"{x}.is_conj()")
        self.written_tensors += [x] * expected.is_written
        expected = expected._replace(stride_unit=expected.itemsize, is_held=not self.on_host)
        methods = [_c_function(getattr(value, name)) for name in _TENSOR_METHODS]
        if all(methods) and (exchange := dlpack.exchange_reader(value)):
            self.holds.append(extra)
            native = dict(
                zip(
                    (*_TENSOR_METHODS, "describe", "device", "rank_and_type"),
                    (*methods, *exchange),
                    strict=True,
                )
            )
            return x, expected._replace(source=ArraySource.TENSOR, type=self.address(type(value)), **native)
        self.require_type(x, value)
        self.exit_if(f"{x}.dtype is not {self.bind(value.dtype)}", f"{x}.device != {self.bind(value.device)}")
        self.exit_if(f"{x}.layout is not {self.bind(value.layout)}", f"{x}.is_neg()")
        self.holds.append(storage := self.let(f"{x}.untyped_storage()"))
        start = self.let(f"{storage}.data_ptr()")
        return f"({x}.data_ptr(), {x}.shape, {x}.stride(), {start}, {start} + len({storage}))", expected

    def read_arrays(self) -> None:
        """Adds one native call that reads all the arrays' layouts, and tests them and their overlaps."""
        given, expected = zip(*self.arrays.values(), strict=True)
        pairs, aliased = list(self.pairs()), self.call.code.variant.aliased
        by_position = {array.position: array for array in self.call.arguments.arrays}
        sample = [by_position[position] for position in self.arrays]
        if any(not each.may_overlap and sample[each.first].overlaps(sample[each.second]) for each in pairs):
            raise NoFastPath  # They only interleave, which the guard cannot tell from an overlap.
        head = ArraysHead(
            len(self.results) + 1, len(pairs), aliased, self.writer.min_hold_bytes, id(None), id(np.ndarray)
        )
        read = native_code.guard("read_arrays", [head, *expected, *pairs], self.named)
        self.assign([*self.results, "cost"], f"{self.bind(read)}({', '.join(given)})")
        self.lines += self.later

    def pairs(self) -> Iterator[ArrayPair]:
        """Yields the arrays whose overlap decides whether the launch is refused, or which variant it runs."""
        written, relied_on = self.analysed.written, self.analysed.relied_on
        for (first, one), (second, other) in itertools.combinations(enumerate(self.arrays), 2):
            if self.partitioned & {one, other} or {one, other} in map(set, self.analysed.copies):
                yield ArrayPair(first, second, may_overlap=False)
            elif len(inputs := {one, other} - written) == 1:
                yield ArrayPair(first, second, self.call.code.variant.aliased and not inputs & relied_on)

    def ragged(self, x: str, value: Any, spec: RaggedSpec) -> None:
        """Adds the guards of a ragged array, which has a fast path only if its overlaps cannot matter.

        That is so if the kernel only reads it, it decides no collective, and the launch has no partition.
        """
        sample = self.contents[self.words]
        assert isinstance(sample, RaggedItems)
        is_passive = self.words not in self.analysed.written | self.analysed.relied_on
        is_passive &= not self.call.arguments.has_partition
        if not is_passive or not len(sample.rows) or not (self.on_host or sample.uploaded):
            raise NoFastPath
        address, count = self.take_words(2)
        items = self.let(f"{x}._items" if isinstance(value, Pack) else f"{self.bind(ragged.snapshot)}({x})")
        self.lines.append(f"{count} = len({items}.rows)")
        self.exit_if(f"not {count}", f"{items}.spec != {self.bind(spec.item)}")
        self.exit_if(f"{items}.device is not {self.bind(self.device)}")
        if not self.on_host:
            self.allocation(f"{items}.uploaded.owner", written=False)
            self.lines.append(f"{address} = {items}.uploaded.address")
        else:
            self.lines.append(f"{address} = {self.bind(address_of)}({items}.rows)")


def _c_function(method: object) -> int:
    """Returns the address of the C function behind a bound method without arguments, or else 0."""
    is_plain = type(method) is BuiltinMethodType and _flags_of(method) == native_code.NO_ARGUMENTS
    return _function_of(method) if is_plain else 0


def _converter(function: Any, annotation: Any, spec: Spec) -> Callable[[Any], Any]:
    """Returns a function that converts a number as the general path does, and fails if its type differs."""

    @float_mode.in_standard
    def convert(value: Any) -> Any:
        arguments = Arguments(function, {})
        if arguments.add_number("", value, annotation) != spec:
            raise NoFastPath
        return arguments.words[0]

    return convert
