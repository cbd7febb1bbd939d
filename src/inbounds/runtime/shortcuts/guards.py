"""The part of a shortcut that reads the arguments into `w0`, `w1`, ..., as `Arguments` would."""

from __future__ import annotations

import ctypes
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from inbounds.checks import host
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
from inbounds.runtime import ragged, stubs
from inbounds.runtime.arguments import ALWAYS_CONSTANT, Arguments
from inbounds.runtime.buffers import Buffer, describe
from inbounds.runtime.device_array import DeviceArray
from inbounds.runtime.execution import Call
from inbounds.runtime.partitions import misfits
from inbounds.runtime.ragged import Items, Pack
from inbounds.runtime.strides import address_of


class Unusual(Exception):
    """A launch like this has no shortcut."""


class Array(NamedTuple):
    """The variables of an array."""

    address: str
    end: str
    shape: list[str]
    strides: list[str]
    outer: tuple[str, str]  # an extent and a stride whose product is about its size, and quick to compute


def overlap(one: Array, other: Array) -> str:
    return f"{one.address} < {other.end} and {other.address} < {one.end}"


class Guards:
    """The lines may raise anything on arguments of other kinds, which counts as a failed guard."""

    def __init__(self, call: Call) -> None:
        self.call, self.analysed, self.gpu = call, call.code.analysed, call.code.gpu
        self.contents = {memory.position: memory.contents for memory in call.arguments.memories}
        self.names: dict[str, Any] = {**host.NAMES, "type": type, "len": len, "Exception": Exception}
        self.lines: list[str] = []
        self.words, self.temporaries = 0, itertools.count()
        self.arrays: dict[int, Array] = {}  # by position
        self.partitioned: set[int] = set()  # the positions of some of those
        self.allocations: list[tuple[str, bool]] = []  # ours, each with whether it is written
        self.holds: list[tuple[str, Array]] = []  # what keeps another library's memory alive
        self.libraries: set[str] = set()
        declared = self.analysed.function.annotations
        variables = self.unpack("args", len(call.values))
        for variable, value, (name, spec) in zip(
            variables, call.values, self.analysed.specs.items(), strict=True
        ):
            self.add(variable, value, spec, declared.get(name))

    def bind(self, value: Any) -> str:
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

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

    def take_words(self, count: int) -> list[str]:
        self.words += count
        return [f"w{n}" for n in range(self.words - count, self.words)]

    def add(self, x: str, value: Any, spec: Spec, annotation: Any) -> None:
        self.refuse(f"type({x}) is not {self.bind(type(value))}")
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
        elif type(value) is float and spec is f32:
            x = f"{self.bind(ctypes.c_float)}({x}).value"
        elif not (type(value) is float and (spec is f64 or isinstance(spec, PythonFloatSpec))):
            x = f"{self.bind(_converter(self.analysed.function, annotation, spec))}({x})"
        self.lines.append(f"{word} = {x}")

    def array(self, x: str, value: Any, spec: ArraySpec) -> None:
        position, buffer = self.words, self.contents[self.words]
        assert isinstance(buffer, Buffer)
        if max((*buffer.shape, *buffer.strides, 0)) >= SMALL or min(buffer.strides, default=0) < 0:
            raise Unusual
        address, *axes = self.take_words(1 + 2 * spec.ndim)
        shape, strides, outer = axes[: spec.ndim], axes[spec.ndim :], ("0", "0")
        if spec.ndim:
            axis = max(range(spec.ndim), key=lambda axis: buffer.shape[axis] * buffer.strides[axis])
            is_run = spec.ndim == 1 and spec.unit_stride
            outer = shape[axis], str(spec.element.itemsize) if is_run else strides[axis]
        array = self.arrays[position] = Array(address, f"e{position}", shape, strides, outer)
        written = position in self.analysed.written
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
            self.tensor(x, value, array, spec, torch)
        else:
            if issubclass(type(value), np.ndarray):
                fields = f"{self.bind(address_of)}({x})", f"{x}.shape", f"{x}.strides", f"{x}.dtype"
                self.refuse(*[f"not {x}.flags.writeable"][:written])
            elif type(value) is DeviceArray:
                fields = f"{x}._address", f"{x}._shape", f"{x}._strides", f"{x}._dtype"
                self.ours(f"{x}._allocation", written)
            elif cupy and type(value) is cupy.ndarray and self.gpu:
                pointer = self.let(f"{x}.data")
                fields = f"{pointer}.ptr", f"{x}.shape", f"{x}.strides", f"{x}.dtype"
                self.refuse(f"{pointer}.device_id != {self.gpu.ordinal}")
                self.holds.append((x, array))
                self.libraries.add("cupy")
            elif type(value) in (bytes, bytearray, memoryview):
                held = self.let(f"{self.bind(describe)}({x})")
                fields = f"{held}.address", f"{held}.shape", f"{held}.strides", f"{held}.dtype"
                self.refuse(*[f"{held}.readonly"][:written])
            else:
                raise Unusual
            dtype, element = fields[3], f"{self.bind(element_for)}({fields[3]})"
            self.refuse(
                f"{dtype} is not {self.bind(buffer.dtype)} and {element} != {self.bind(spec.element)}"
            )
            self.layout(array, spec, *fields[:3])
        if (width := self.call.arguments.tile_width) and isinstance(spec.element, Scalar):
            self.refuse(*misfits(address, shape, strides, spec, width))
        if written:
            self.one_to_one(array, spec, buffer)

    def ours(self, allocation: str, written: bool) -> None:
        allocation = self.let(allocation)
        self.refuse(f"{allocation}.gpu is not {self.bind(self.gpu)}")
        self.allocations.append((allocation, written))

    def tensor(self, x: str, value: Any, array: Array, spec: ArraySpec, torch: Any) -> None:
        if read := stubs.tensor_reader(value):
            self.assign([array.address, array.end, *array.shape, *array.strides], f"{self.bind(read)}({x})")
            self.refuse(f"{x}.is_neg()")
        else:
            self.refuse(
                f"{x}.dtype is not {self.bind(value.dtype)}", f"{x}.device != {self.bind(value.device)}"
            )
            self.refuse(f"{x}.layout is not {self.bind(torch.strided)}", f"{x}.is_neg()")
            strides = f"[step * {spec.element.itemsize} for step in {x}.stride()]"
            self.layout(array, spec, f"{x}.data_ptr()", f"{x}.shape", strides)
        self.holds.append((self.let(f"{x}.untyped_storage()"), array))
        self.libraries.add("torch")

    def layout(self, array: Array, spec: ArraySpec, address: str, shape: str, strides: str) -> None:
        """The end of an empty array may be anywhere, which can only make an overlap where there is none."""
        size, mask = spec.element.itemsize, spec.element.alignment - 1
        self.lines.append(f"{array.address} = {address}")
        self.assign(array.shape, shape)
        self.assign(array.strides, strides)
        if spec.ndim:
            gaps = f"({array.strides[-1]} != {size} and {array.shape[-1]} > 1)"
            self.refuse(f"not 0 <= {' | '.join(array.shape + array.strides)} < {SMALL}")
            self.refuse(gaps if spec.unit_stride else f"not {gaps}")
        if mask:
            self.refuse(f"({' | '.join([*array.strides, array.address])}) & {mask}")
        steps = [f"({n} - 1) * {stride}" for n, stride in zip(array.shape, array.strides, strict=True)]
        self.lines.append(f"{array.end} = {' + '.join([*steps, str(size), array.address])}")

    def one_to_one(self, array: Array, spec: ArraySpec, buffer: Buffer) -> None:
        """Each axis steps over all the finer ones, in the order that they have in this launch."""
        if spec.ndim == 1 and spec.unit_stride:
            return
        reach = str(spec.element.itemsize)
        for axis in sorted(range(spec.ndim), key=lambda axis: (buffer.strides[axis], -axis)):
            extent, stride = array.shape[axis], array.strides[axis]
            self.refuse(f"{stride} < {reach} and {extent} > 1")
            reach += f" + ({extent} - 1) * {stride}"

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
    def convert(value: Any) -> Any:
        arguments = Arguments(function, {})
        if arguments.number("", value, annotation) != spec:
            raise Unusual
        return arguments.words[0]

    return convert
