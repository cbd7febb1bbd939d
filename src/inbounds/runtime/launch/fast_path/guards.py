"""The part of a shortcut that reads the arguments into `w0`, `w1`, ..., as `Arguments` would."""

from __future__ import annotations

import ctypes
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from inbounds.checks import host_expressions
from inbounds.codegen.fast_path.array_guard import ArrayPair, ArrayPlan, ArraysHead, ArraySource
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
from inbounds.runtime.backends.cuda import native_launch
from inbounds.runtime.backends.cuda.queue import LEAST_COST
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.launch.arguments import ALWAYS_CONSTANT, Arguments
from inbounds.runtime.launch.execution import Call
from inbounds.runtime.launch.partitions import misfits
from inbounds.runtime.memory import dlpack, owners, ragged
from inbounds.runtime.memory.buffers import Buffer
from inbounds.runtime.memory.device_array import DeviceArray
from inbounds.runtime.memory.ragged import Items, Pack
from inbounds.support import float_mode

_ANYWHERE = ", ".join(map(str, owners.ANYWHERE))
_TENSOR_METHODS = "is_neg", "storage_offset", "untyped_storage"


class Unusual(Exception):
    """A launch like this has no shortcut."""


class Guards:
    """The lines may raise anything on arguments of other kinds, which counts as a failed guard."""

    def __init__(self, call: Call) -> None:
        self.call, self.analysed, self.gpu = call, call.code.analysed, call.code.gpu
        self.contents = {memory.position: memory.contents for memory in call.arguments.memories}
        self.names: dict[str, Any] = {
            **host_expressions.NAMES,
            "type": type,
            "len": len,
            "Exception": Exception,
        }
        self.lines: list[str] = []
        self.words, self.temporaries = 0, itertools.count()
        self.arrays: dict[
            int, tuple[str, ArrayPlan]
        ] = {}  # by position: what `read_arrays` is given, and how
        self.results: list[str] = []  # the variables that it gives
        self.named: list[Any] = []  # the objects that its plan names
        self.later: list[str] = []  # the lines that need those
        self.partitioned: set[int] = set()  # the positions of some of the arrays
        self.allocations: list[tuple[str, bool]] = []  # ours, each with whether it is written
        self.holds: list[str] = []  # what keeps another library's memory alive
        self.written_tensors: list[str] = []
        self.written_bases: list[str] = []  # each is the tensor behind a NumPy array, or None
        self.libraries: set[str] = set()
        declared = self.analysed.function.annotations
        variables = self.unpack("args", len(call.values))
        for variable, value, (name, spec) in zip(
            variables, call.values, self.analysed.specs.items(), strict=True
        ):
            self.add(variable, value, spec, declared.get(name))
        if self.arrays:
            self.read_arrays()

    def bind(self, value: Any) -> str:
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

    def address(self, value: Any) -> int:
        """The address of an object that a native guard's plan names."""
        self.named.append(value)
        return id(value)

    def let(self, expression: str) -> str:
        name = f"t{next(self.temporaries)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        names = [f"t{next(self.temporaries)}" for _ in range(count)]
        self.assign(names, expression)
        return names

    def assign(self, names: list[str], expression: str) -> None:
        self.lines.append(f"[{', '.join(names)}] = {expression}")

    def refuse(self, *conditions: str) -> None:
        if conditions:
            self.lines.append(f"if {' or '.join(conditions)}: return False")

    def require_type(self, x: str, value: Any) -> None:
        self.refuse(f"type({x}) is not {self.bind(type(value))}")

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
            case GroupSpec():
                for part, item, inner in zip(self.unpack(x, len(value)), value, spec.items, strict=True):
                    self.add(part, item, inner, None)
            case ArraySpec():
                self.array(x, value, spec)
            case PartitionSpec():
                self.refuse(f"{x}.tile_shape != {self.bind(spec.tile_shape)}")
                self.partitioned.add(self.words)
                self.add(self.let(f"{x}.array"), value.array, spec.array, None)
            case RaggedSpec():
                self.ragged(x, value, spec)
            case _:
                self.number(x, value, spec, annotation)

    def constant(self, x: str, value: Any, spec: ConstantSpec) -> None:
        differs = f"{self.bind(self.blank().constant_key)}('', {x}) != {self.bind(spec.key)}"
        if type(value) in (int, bool, str):
            self.refuse(f"{x} != {self.bind(value)}")
        elif isinstance(value, ALWAYS_CONSTANT):
            self.refuse(f"{x} is not {self.bind(value)} and {differs}")
        else:
            self.refuse(differs)

    def blank(self) -> Arguments:
        return Arguments(self.analysed.function, {})

    def number(self, x: str, value: Any, spec: Spec, annotation: Any) -> None:
        (word,) = self.take_words(1)
        if type(value) in (int, bool) and isinstance(spec, SmallIntSpec):
            self.refuse(f"not {-SMALL} <= {x} <= {SMALL}")
        elif type(value) in (int, bool) and isinstance(spec, Scalar) and not spec.is_float:
            self.refuse(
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
            raise Unusual
        address, *axes = self.take_words(1 + 2 * spec.ndim)
        extra, element, written = f"x{position}", spec.element, position in self.analysed.written
        self.results += [address, *axes, extra]
        plan = ArrayPlan(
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
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
            self.arrays[position] = self.tensor(x, value, plan, extra)
        elif type(value) is DeviceArray:
            self.require_type(x, value)
            self.dtype(f"{x}._dtype", buffer, spec)
            self.ours(f"{x}._allocation", written)
            self.arrays[position] = f"({x}._address, {x}._shape, {x}._strides, {_ANYWHERE})", plan
        elif cupy and type(value) is cupy.ndarray and self.gpu:
            self.require_type(x, value)
            self.dtype(f"{x}.dtype", buffer, spec)
            self.arrays[position] = self.cupy(x, plan)
        elif issubclass(type(value), np.ndarray | bytes | bytearray | memoryview) and not self.gpu:
            if not isinstance(value, np.ndarray):
                self.require_type(x, value)
                x = self.let(f"{self.bind(np.asarray)}({self.bind(memoryview)}({x}))")
            self.dtype(f"{x}.dtype", buffer, spec)
            self.arrays[position] = (
                x,
                plan._replace(source=ArraySource.NUMPY, type=self.address(type(buffer.owner))),
            )
            self.later.append(f"if {extra}: {extra} = {self.bind(owners.verify_view)}(*{extra})")
            self.written_bases += [extra] * written
        else:
            raise Unusual
        if (width := self.call.arguments.tile_width) and isinstance(element, Scalar):
            conditions = misfits(address, axes[: spec.ndim], axes[spec.ndim :], spec, width)
            self.later += [f"if {condition}: return False" for condition in conditions]

    def dtype(self, dtype: str, buffer: Buffer, spec: ArraySpec) -> None:
        element = f"{self.bind(element_for)}({dtype})"
        self.refuse(f"{dtype} is not {self.bind(buffer.dtype)} and {element} != {self.bind(spec.element)}")

    def ours(self, allocation: str, written: bool) -> None:
        allocation = self.let(allocation)
        self.refuse(f"{allocation}.gpu is not {self.bind(self.gpu)}")
        self.allocations.append((allocation, written))

    def cupy(self, x: str, plan: ArrayPlan) -> tuple[str, ArrayPlan]:
        assert self.gpu
        pointer = self.let(f"{x}.data")
        self.refuse(f"{pointer}.device_id != {self.gpu.ordinal}")
        start, end = self.unpack(f"{self.bind(owners.bounds_of_cupy)}({pointer}.mem)", 2)
        self.holds.append(x)
        self.libraries.add("cupy")
        return f"({pointer}.ptr, {x}.shape, {x}.strides, {start}, {end})", plan._replace(is_held=True)

    def tensor(self, x: str, value: Any, plan: ArrayPlan, extra: str) -> tuple[str, ArrayPlan]:
        self.libraries.add("torch")
        self.written_tensors += [x] * plan.is_written
        plan = plan._replace(stride_unit=plan.itemsize, is_held=bool(self.gpu))
        methods = [native_launch.c_function(getattr(value, name)) for name in _TENSOR_METHODS]
        if all(methods) and (exchange := dlpack.exchange_reader(value)):
            self.holds.append(extra)
            native = dict(
                zip(
                    (*_TENSOR_METHODS, "describe", "device", "rank_and_type"),
                    (*methods, *exchange),
                    strict=True,
                )
            )
            return x, plan._replace(source=ArraySource.TENSOR, type=self.address(type(value)), **native)
        self.require_type(x, value)
        self.refuse(f"{x}.dtype is not {self.bind(value.dtype)}", f"{x}.device != {self.bind(value.device)}")
        self.refuse(f"{x}.layout is not {self.bind(value.layout)}", f"{x}.is_neg()")
        self.holds.append(storage := self.let(f"{x}.untyped_storage()"))
        start = self.let(f"{storage}.data_ptr()")
        return f"({x}.data_ptr(), {x}.shape, {x}.stride(), {start}, {start} + len({storage}))", plan

    def read_arrays(self) -> None:
        """One native call reads the layouts of all the arrays, and tests them and their overlaps."""
        given, plans = zip(*self.arrays.values(), strict=True)
        pairs, aliased = list(self.pairs()), self.call.code.variant.aliased
        head = ArraysHead(len(self.results) + 1, len(pairs), aliased, LEAST_COST, id(None), id(np.ndarray))
        read = native_launch.guard("read_arrays", [head, *plans, *pairs], self.named)
        self.assign([*self.results, "cost"], f"{self.bind(read)}({', '.join(given)})")
        self.lines += self.later

    def pairs(self) -> Iterator[ArrayPair]:
        """The arrays whose overlap decides whether the launch is refused, or which variant it runs."""
        written, relied_on = self.analysed.written, self.analysed.relied_on
        for (first, one), (second, other) in itertools.combinations(enumerate(self.arrays), 2):
            if self.partitioned & {one, other}:
                yield ArrayPair(first, second, may_overlap=False)
            elif len(inputs := {one, other} - written) == 1:
                yield ArrayPair(first, second, self.call.code.variant.aliased and not inputs & relied_on)

    def ragged(self, x: str, value: Any, spec: RaggedSpec) -> None:
        """Only one that is just read, decides no collective and meets no partition may overlap others."""
        sample = self.contents[self.words]
        assert isinstance(sample, Items)
        is_passive = self.words not in self.analysed.written | self.analysed.relied_on
        is_passive &= not any(memory.is_partitioned for memory in self.call.arguments.memories)
        if not is_passive or not len(sample.rows) or (self.gpu and not sample.uploaded):
            raise Unusual
        address, count = self.take_words(2)
        items = self.let(f"{x}._items" if isinstance(value, Pack) else f"{self.bind(ragged.snapshot)}({x})")
        self.lines.append(f"{count} = len({items}.rows)")
        self.refuse(f"not {count}", f"{items}.spec != {self.bind(spec.item)}")
        self.refuse(f"{items}.device is not {self.bind(self.gpu)}")
        if self.gpu:
            self.ours(f"{items}.uploaded.owner", written=False)
            self.lines.append(f"{address} = {items}.uploaded.address")
        else:
            self.lines.append(f"{address} = {self.bind(address_of)}({items}.rows)")


def _converter(function: Any, annotation: Any, spec: Spec) -> Callable[[Any], Any]:
    @float_mode.in_standard
    def convert(value: Any) -> Any:
        arguments = Arguments(function, {})
        if arguments.number("", value, annotation) != spec:
            raise Unusual
        return arguments.words[0]

    return convert
