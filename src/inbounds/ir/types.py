"""The types of values and of array elements."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from inbounds.ir import float_formats
from inbounds.ir.float_formats import FloatFormat
from inbounds.support.torch_inline import GraphConstant


class Scalar(GraphConstant):
    """A number type. There is one object per type, and calling it is a cast."""

    __slots__ = (
        "bits",
        "dtype",
        "format",
        "is_float",
        "is_integer",
        "is_signed",
        "itemsize",
        "max",
        "min",
        "name",
    )

    def __init__(self, name: str, dtype: Any, format: FloatFormat | None = None) -> None:
        self.name = name
        self.format = format  # of a float that NumPy lacks
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.itemsize: int = self.dtype.itemsize
        self.bits = 1 if name == "bool" else 8 * self.itemsize
        self.is_integer = self.dtype.kind in "iu"
        self.is_float = self.dtype.kind in "fV"
        self.is_signed = self.is_float or self.dtype.kind == "i"
        self.min: Any
        self.max: Any
        if self.is_float:
            self.max = format.max if format else float(np.finfo(dtype).max)
            self.min = -self.max
        else:
            self.min = -(1 << self.bits - 1) if self.is_signed else 0
            self.max = self.min + (1 << self.bits) - 1

    @property
    def alignment(self) -> int:
        return self.itemsize

    def holds(self, value: int) -> bool:
        return bool(self.min <= value <= self.max)

    def wrap(self, value: int) -> int:
        """The integer of this type that is congruent to `value`."""
        return int((value - self.min) % (1 << self.bits) + self.min)

    def convert(self, value: int | float) -> int | float:
        """What the language's cast to this type makes of a Python number."""
        if self is boolean:
            return int(value != 0)
        if self.is_float:
            return _round_float(value, self)
        if isinstance(value, float):
            return 0 if value != value else int(min(max(value, self.min), self.max))
        return self.wrap(value)

    def __call__(self, value: Any) -> Any:
        number = self.convert(value.item() if isinstance(value, np.generic) else value)
        if self.format:
            return np.array(self.format.encode(number), f"u{self.itemsize}").view(self.dtype)[()]
        return self.dtype.type(number)

    def item(self, value: np.generic) -> Any:
        """The Python number that a NumPy scalar of this type holds."""
        return self.format.decode(int.from_bytes(value.tobytes(), "little")) if self.format else value.item()

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "boolean" if self is boolean else self.name


def _round_float(value: int | float, to: Scalar) -> float:
    if to is not f64 and isinstance(value, int) and abs(value) >> 53:
        # Keep a sticky bit, or rounding to a double first would round twice.
        excess = abs(value).bit_length() - 53
        value = (value >> excess | bool(value & (1 << excess) - 1)) << excess
    if to.format:
        return to.format.round(float(value))
    with np.errstate(all="ignore"):
        return float(to.dtype.type(float(value)))


boolean = Scalar("bool", np.bool_)
i8, i16, i32, i64 = (Scalar(f"i{bits}", f"int{bits}") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (Scalar(f"u{bits}", f"uint{bits}") for bits in (8, 16, 32, 64))
f16, f32, f64 = (Scalar(f"f{bits}", f"float{bits}") for bits in (16, 32, 64))
bf16 = Scalar("bf16", [("bfloat16", "<u2")], float_formats.BFLOAT16)
f8e4m3 = Scalar("f8e4m3", [("float8_e4m3fn", "u1")], float_formats.E4M3)
f8e5m2 = Scalar("f8e5m2", [("float8_e5m2", "u1")], float_formats.E5M2)

SCALARS = (boolean, i8, i16, i32, i64, u8, u16, u32, u64, f8e4m3, f8e5m2, f16, bf16, f32, f64)
NARROW_FLOATS = (f8e4m3, f8e5m2, f16, bf16)  # They are computed with as f32.
# The floats that NumPy lacks, by their names in torch and ml_dtypes. Host arrays hold their bit patterns,
# in a record whose one field has that name.
NON_NUMPY_FLOATS = {"bfloat16": bf16, "float8_e4m3fn": f8e4m3, "float8_e5m2": f8e5m2}
UNSIGNED = {scalar.itemsize: scalar for scalar in (u8, u16, u32, u64)}
_BY_DTYPE = {scalar.dtype: scalar for scalar in SCALARS}


class Pointer(enum.Enum):
    """An address in one kind of memory. Tables count as global."""

    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"

    def __repr__(self) -> str:
        return f"ptr<{self.value}>"


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    element: Element
    offset: int
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Record:
    """The layout of a structured array's element, and the struct class with its methods, if any."""

    fields: tuple[Field, ...]
    itemsize: int
    alignment: int
    struct: type | None

    def __hash__(self) -> int:
        return hash((self.itemsize, self.struct))  # every launch hashes its arguments' types

    def __repr__(self) -> str:
        return self.struct.__name__ if self.struct else f"record({', '.join(f.name for f in self.fields)})"


@dataclass(frozen=True, slots=True)
class ComplexType(Record, GraphConstant):
    """A complex number type, which in memory is a record of two floats. Calling it is a cast."""

    @property
    def part(self) -> Scalar:
        return f32 if self.itemsize == 8 else f64

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(repr(self))

    def __call__(self, *parts: Any) -> Any:
        return self.dtype.type(*parts)

    def __hash__(self) -> int:
        return self.itemsize

    def __repr__(self) -> str:
        return f"complex{8 * self.itemsize}"


def _complex_type(part: Scalar, alignment: int) -> ComplexType:
    fields = Field("real", part, 0, ()), Field("imag", part, part.itemsize, ())
    return ComplexType(fields, 2 * part.itemsize, alignment, None)


# An array's elements are aligned to their whole size, so that one access moves both parts.
complex64, complex128 = _complex_type(f32, 8), _complex_type(f64, 16)
_COMPLEX_BY_DTYPE = {each.dtype: each for each in (complex64, complex128)}

Type = Scalar | Pointer
Element = Scalar | Record


def element_of(dtype: Any) -> Element:
    """The element type for a NumPy dtype, or anything that names one. Raises TypeError with the cause."""
    if isinstance(dtype, Scalar | Record) and not isinstance(dtype, ComplexType):
        return dtype
    dtype = np.dtype(dtype)
    if dtype in _COMPLEX_BY_DTYPE:
        return _COMPLEX_BY_DTYPE[dtype]
    if scalar := _BY_DTYPE.get(dtype):
        return scalar
    if scalar := NON_NUMPY_FLOATS.get(dtype.name):
        return scalar
    if dtype.names:
        return _record_of(dtype)
    if not dtype.isnative:
        raise TypeError(f"dtype {dtype.str} is byte-swapped; convert with `a.astype(a.dtype.newbyteorder())`")
    fix = "; pass `a.view(np.int64)`, which counts in its unit" * (dtype.kind in "mM")
    raise TypeError(f"dtype {dtype} is not supported{fix}")


_elements: dict[int, tuple[np.dtype[Any], Element]] = {}


def element_for(dtype: np.dtype[Any]) -> Element:
    """A cached `element_of`. It is keyed by identity, since equal dtypes may belong to different structs."""
    if (entry := _elements.get(id(dtype))) is None:
        if len(_elements) > 1024:
            _elements.clear()
        entry = _elements[id(dtype)] = dtype, element_of(dtype)
    return entry[1]


def _record_of(dtype: Any) -> Record:
    fields = []
    for name in dtype.names:
        field_dtype, offset = dtype.fields[name][:2]
        element = element_of(field_dtype.base)
        if isinstance(element, ComplexType):  # C aligns a complex field only as it does its parts.
            element = _complex_type(element.part, element.part.alignment)
        field = Field(name, element, offset, field_dtype.shape)
        if offset % field.element.alignment or dtype.itemsize % field.element.alignment:
            raise TypeError(f"field `{name}` of {dtype} is misaligned; make the dtype with `align=True`")
        fields.append(field)
    alignment = max(field.element.alignment for field in fields)
    return Record(tuple(fields), dtype.itemsize, alignment, (dtype.metadata or {}).get("struct"))
