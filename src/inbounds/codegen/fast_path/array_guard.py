"""The fast path's guard on arrays: a builtin that reads a launch's arrays and verifies them in native code.

`read_arrays(*arrays)` gives None unless each array is as expected, and lies within its owner's memory.
Extents and strides must be from 0 to below SMALL, and a written array may not overlap itself.

The result has, for each array, its address, shape and strides in bytes, and one more item: a tensor's
storage, or `(base, low, high)` for a NumPy array whose last base is not an array, or else None. It ends with
the sum of `least_total` and the held arrays' bytes.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from inbounds.codegen.fast_path.cpython import (
    NULL,
    as_pointer,
    bound_argument_block,
    field_at,
    is_null,
    named_fields,
    object_body,
    object_type,
    tuple_item,
)
from inbounds.codegen.writer import BasicBlock, FunctionBuilder, Module, Operand, word
from inbounds.frontend.specs import MAX_RANK
from inbounds.ir.nodes import SMALL

# Words after the header of NumPy's PyArrayObject, and of its PyArray_Descr since NumPy 2.0.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_ITEMSIZE = 3
_WRITEABLE = 0x400


class ArraySource(enum.IntEnum):
    """How `read_arrays` finds an array's layout and the bounds of its memory."""

    NUMPY = 0  # from the public C struct of the array, and of its last base that is an array
    TENSOR = 1  # through DLPack's C exchange interface, and the tensor's storage
    FIELDS = 2  # from a tuple: the address, the shape, the strides, and where the memory starts and ends


class ArraysHead(NamedTuple):
    """The start of the argument block. An `ExpectedArray` for each array follows, and then the pairs."""

    results: int
    pairs: int
    needs_overlap: int  # Whether at least one of the pairs that may overlap must really do so.
    least_total: int
    none: int  # `none` and `ndarray` are the addresses of those Python objects.
    ndarray: int


class ExpectedArray(NamedTuple):
    """What the guard expects of one array."""

    source: int
    type: int  # the address of the exact class of what is given
    rank: int
    itemsize: int
    alignment: int
    stride_unit: int  # the bytes in which the source counts strides
    has_gaps: int  # whether the last axis is not contiguous
    is_written: int
    is_held: int  # whether its bytes count in the total
    # For a tensor, the C functions of the methods `is_neg`, `storage_offset` and `untyped_storage`.
    is_neg: int = 0
    storage_offset: int = 0
    untyped_storage: int = 0
    describe: int = 0  # DLPack's `dltensor_from_py_object_no_sync`
    device: int = 0  # `describe` must put `device` and `rank_and_type` in the DLTensor.
    rank_and_type: int = 0


class ArrayPair(NamedTuple):
    """Two arrays, by position, whose spans the guard compares."""

    first: int
    second: int
    may_overlap: int


def write(module: Module) -> None:
    """Adds `read_arrays` to a module."""
    _ArrayReader(FunctionBuilder(module, "read_arrays")).write()


class _ArrayFields(NamedTuple):
    """An array as a source describes it. `start` and `end` bound its memory; `base` is NumPy's, or null."""

    address: Operand
    shape: Operand
    strides: Operand
    start: Operand
    end: Operand
    base: Operand


class _ArrayReader:
    """Writes the function `read_arrays`."""

    def __init__(self, f: FunctionBuilder) -> None:
        self.f, self.argument_block = f, f.call("ptr", "PyBytes_AsString", bound_argument_block(f))
        self.args, self.count = f.parameter("ptr"), f.parameter("i64")
        self.head = named_fields(f, self.argument_block, ArraysHead._fields)
        self.none = as_pointer(f, self.head["none"])
        self.spans = f.let("ptr", f"alloca [2 x i64], {self.count}")
        self.result = f.call("ptr", "PyTuple_New", self.head["results"])
        with f.unless(f.compare("ne", self.result, NULL)):
            f.do("ret ptr null")
        self.refused = f.label()
        self.filled, self.total = self.variable(word(0)), self.variable(self.head["least_total"])

    def variable(self, first: Operand) -> Operand:
        made = self.f.allocate(first.type)
        self.f.store(first, made)
        return made

    def update(self, variable: Operand, opcode: str, operand: Operand) -> None:
        self.f.store(self.f.binary(opcode, self.f.load(operand.type, variable), operand), variable)

    def require(self, predicate: str, a: Operand, b: Operand | int) -> None:
        self.f.branch(self.f.compare(predicate, a, b), onward := self.f.label(), self.refused, likely=True)
        self.f.begin(onward)

    def made(self, name: str, *args: Operand) -> Operand:
        """Calls a function of CPython's that gives an object, and refuses the launch if it raises."""
        result = self.f.call("ptr", name, *args)
        self.require("ne", result, NULL)
        return result

    def put(self, position: Operand, python: Operand) -> None:
        """Fills an empty item of the result tuple, which takes over the reference."""
        self.f.store(python, tuple_item(self.f, self.result, position))

    def put_number(self, position: Operand, number: Operand) -> None:
        self.put(position, self.made("PyLong_FromLongLong", number))

    def write(self) -> None:
        f, arrays = self.f, self.f.offset(self.argument_block, len(ArraysHead._fields), "i64")
        unit = f"[{len(ExpectedArray._fields)} x i64]"
        with f.counting(word(0), self.count) as n:
            self.array(n, named_fields(f, f.offset(arrays, n, unit), ExpectedArray._fields))
        self.overlaps(f.offset(arrays, self.count, unit))
        self.put_number(f.load("i64", self.filled), f.load("i64", self.total))
        self.require("eq", f.call("ptr", "PyErr_Occurred"), NULL)
        f.do(f"ret {self.result}")
        f.begin(self.refused)
        f.call("void", "Py_DecRef", self.result)
        with f.unless(is_null(f, f.call("ptr", "PyErr_Occurred"))):
            f.do("ret ptr null")
        f.call("void", "Py_IncRef", self.none)
        f.do(f"ret {self.none}")
        f.finish("ptr", prefix="")

    def array(self, n: Operand, expected: dict[str, Operand]) -> None:
        f, argument, first = self.f, field_at(self.f, "ptr", self.args, n), self.f.load("i64", self.filled)
        self.require("eq", object_type(f, argument), as_pointer(f, expected["type"]))
        last = f.binary("add", f.binary("add", first, 1), f.binary("shl", expected["rank"], 1))
        f.store(f.binary("add", last, 1), self.filled)
        readers = {
            ArraySource.NUMPY: self.numpy,
            ArraySource.TENSOR: self.tensor,
            ArraySource.FIELDS: self.fields,
        }
        labels: dict[int, BasicBlock] = {source: f.label() for source in readers}
        known = f.label("i64", "ptr", "ptr", "i64", "i64", "ptr")
        f.switch(expected["source"], self.refused, labels)
        for source, read in readers.items():
            f.begin(labels[source])
            f.goto(known, *read(argument, expected, last))
        array = _ArrayFields(*f.begin(known))
        self.put_number(first, array.address)
        low, high = self.axes(array, expected, f.binary("add", first, 1))
        with f.when(f.compare("ne", high, 0)):
            for predicate, a, b in ("ne", array.start, 0), ("sge", low, array.start), ("slt", low, high):
                self.require(predicate, a, b)
            self.require("sle", high, array.end)
        for position, edge in enumerate((low, high)):
            f.store(edge, f.offset(f.offset(self.spans, n, "[2 x i64]"), position, "i64"))
        self.update(self.total, "add", f.binary("mul", f.binary("sub", high, low), expected["is_held"]))
        with f.when(f.compare("ne", expected["source"], ArraySource.TENSOR.value)):
            self.put_base(last, array.base, low, high)

    def put_base(self, position: Operand, base: Operand, low: Operand, high: Operand) -> None:
        f = self.f
        with f.when(is_null(f, base)):
            f.call("void", "Py_IncRef", self.none)
            self.put(position, self.none)
        with f.when(f.compare("ne", base, NULL)):
            self.put(position, items := self.made("PyTuple_New", word(3)))
            f.call("void", "Py_IncRef", base)
            f.store(base, tuple_item(f, items, word(0)))
            for place, edge in enumerate((low, high), start=1):
                f.store(self.made("PyLong_FromLongLong", edge), tuple_item(f, items, word(place)))

    def axes(
        self, array: _ArrayFields, expected: dict[str, Operand], position: Operand
    ) -> tuple[Operand, Operand]:
        """Tests the shape and strides, and adds them to the result.

        Gives the span, or (0, 0) if it is empty.
        """
        f, rank, itemsize = self.f, expected["rank"], expected["itemsize"]
        bits, reach, gaps = self.variable(array.address), self.variable(itemsize), self.variable(word(0))
        nbytes = self.variable(f.convert("sitofp", itemsize, "double"))  # A double cannot wrap.
        with f.when(f.compare("ne", rank, 0)), f.counting(word(0), rank) as axis:
            extent, step = field_at(f, "i64", array.shape, axis), field_at(f, "i64", array.strides, axis)
            stride, is_long = f.binary("mul", step, expected["stride_unit"]), f.compare("sgt", extent, 1)
            self.require("ult", f.binary("or", f.binary("or", extent, step), stride), SMALL)
            self.update(bits, "or", stride)
            self.update(reach, "add", f.binary("mul", f.binary("sub", extent, 1), stride))
            self.update(nbytes, "fmul", f.convert("sitofp", extent, "double"))
            f.store(f.resize(f.binary("and", is_long, f.compare("ne", stride, itemsize)), "i64"), gaps)
            with f.when(f.binary("and", is_long, f.compare("ne", expected["is_written"], 0))):
                self.require("sge", stride, self.finer_reach(array, expected, axis))
            self.put_number(f.binary("add", position, axis), extent)
            self.put_number(f.binary("add", f.binary("add", position, rank), axis), stride)
        self.require("eq", f.load("i64", gaps), expected["has_gaps"])
        self.require("eq", f.binary("and", f.load("i64", bits), f.binary("sub", expected["alignment"], 1)), 0)
        size = f.call("i64", "llvm.fptosi.sat.i64.f64", f.load("double", nbytes))
        self.require("slt", size, 1 << 62)
        has_elements, high = f.compare("ne", size, 0), f.binary("add", array.address, f.load("i64", reach))
        return f.select(has_elements, array.address, 0), f.select(has_elements, high, 0)

    def finer_reach(self, array: _ArrayFields, expected: dict[str, Operand], axis: Operand) -> Operand:
        """The bytes that an axis must step over: those of all the others whose strides are no greater."""
        f, steps = self.f, self.variable(word(0))
        with f.counting(word(0), expected["rank"]) as other:
            extent, step = field_at(f, "i64", array.shape, other), field_at(f, "i64", array.strides, other)
            is_finer = f.compare("sle", step, field_at(f, "i64", array.strides, axis))
            is_finer = f.binary("and", is_finer, f.compare("ne", other, axis))
            self.update(
                steps, "add", f.select(is_finer, f.binary("mul", f.binary("sub", extent, 1), step), 0)
            )
        return f.binary(
            "add", f.binary("mul", f.load("i64", steps), expected["stride_unit"]), expected["itemsize"]
        )

    def overlaps(self, pairs: Operand) -> None:
        f, found = self.f, self.variable(word(0))
        with f.when(f.compare("ne", self.head["pairs"], 0)), f.counting(word(0), self.head["pairs"]) as n:
            pair = named_fields(f, f.offset(pairs, n, f"[{len(ArrayPair._fields)} x i64]"), ArrayPair._fields)
            one, other = (f.offset(self.spans, pair[name], "[2 x i64]") for name in ("first", "second"))
            sides = (
                f.compare("slt", field_at(f, "i64", a, 0), field_at(f, "i64", b, 1))
                for a, b in ((one, other), (other, one))
            )
            with f.when(f.binary("and", *sides)):
                self.require("ne", pair["may_overlap"], 0)
                f.store(word(1), found)
        self.require("eq", f.load("i64", found), self.head["needs_overlap"])

    def numpy(self, argument: Operand, expected: dict[str, Operand], last: Operand) -> _ArrayFields:
        f, array = self.f, object_body(self.f, argument)
        self.require("eq", f.resize(field_at(f, "i32", array, _RANK), "i64"), expected["rank"])
        with f.when(f.compare("ne", expected["is_written"], 0)):
            self.require("ne", f.binary("and", field_at(f, "i32", array, _FLAGS), _WRITEABLE), 0)

        follow, examine, found = f.label("ptr"), f.label(), f.label()
        f.goto(follow, array)
        (root,) = f.begin(follow)
        base = field_at(f, "ptr", root, _BASE)
        f.branch(is_null(f, base), found, examine)
        f.begin(examine)
        is_array = f.call(
            "i32", "PyType_IsSubtype", object_type(f, base), as_pointer(f, self.head["ndarray"])
        )
        f.branch(f.compare("ne", is_array, 0), onward := f.label(), found)
        f.begin(onward)
        f.goto(follow, object_body(f, base))
        f.begin(found)

        data, rank = field_at(f, "i64", root, _DATA), f.resize(field_at(f, "i32", root, _RANK), "i64")
        itemsize = field_at(f, "i64", object_body(f, field_at(f, "ptr", root, _DTYPE)), _ITEMSIZE)
        start, end = self.variable(data), self.variable(f.binary("add", data, itemsize))
        with f.when(f.compare("ne", rank, 0)), f.counting(word(0), rank) as axis:
            extent, stride = (
                field_at(f, "i64", field_at(f, "ptr", root, at), axis) for at in (_SHAPE, _STRIDES)
            )
            reach = f.binary("mul", f.binary("sub", extent, 1), stride)
            self.update(start, "add", f.intrinsic("smin", reach, word(0)))
            self.update(end, "add", f.intrinsic("smax", reach, word(0)))
            f.store(f.select(f.compare("ne", extent, 0), f.load("i64", start), 0), start)
        shape, strides = field_at(f, "ptr", array, _SHAPE), field_at(f, "ptr", array, _STRIDES)
        return _ArrayFields(
            field_at(f, "i64", array, _DATA), shape, strides, f.load("i64", start), f.load("i64", end), base
        )

    def tensor(self, argument: Operand, expected: dict[str, Operand], last: Operand) -> _ArrayFields:
        """Reads a tensor.

        Its methods are called first, because a DLTensor's shape is valid only until other code runs.
        """
        f, described = self.f, self.f.allocate("[6 x i64]")

        def method(name: str) -> Operand:
            result = f.let("ptr", f"call ptr {as_pointer(f, expected[name]).name}({argument}, ptr null)")
            self.require("ne", result, NULL)
            return result

        def number(python: Operand) -> Operand:
            value = f.call("i64", "PyLong_AsLongLong", python)
            f.call("void", "Py_DecRef", python)
            self.require("ult", value, 1 << 56)
            return value

        self.require("eq", number(method("is_neg")), 0)
        skipped = f.binary("mul", number(method("storage_offset")), expected["itemsize"])
        self.put(last, storage := method("untyped_storage"))
        nbytes = f.call("i64", "PyObject_Size", storage)
        self.require("sge", nbytes, 0)
        describe = as_pointer(f, expected["describe"])
        self.require("eq", f.let("i32", f"call i32 {describe.name}({argument}, {described})"), 0)
        data, device, rank_and_type, offset = (field_at(f, "i64", described, n) for n in (0, 1, 2, 5))
        self.require("eq", device, expected["device"])
        self.require("eq", rank_and_type, expected["rank_and_type"])
        address = f.binary("add", data, offset)
        start = f.binary("sub", address, skipped)
        shape, strides = field_at(f, "ptr", described, 3), field_at(f, "ptr", described, 4)
        return _ArrayFields(address, shape, strides, start, f.binary("add", start, nbytes), NULL)

    def fields(self, argument: Operand, expected: dict[str, Operand], last: Operand) -> _ArrayFields:
        f, fields = self.f, argument

        def number(items: Operand, position: Operand) -> Operand:
            return f.call("i64", "PyLong_AsLongLong", self.made("PyTuple_GetItem", items, position))

        def numbers(position: int) -> Operand:
            items, copy = (
                self.made("PyTuple_GetItem", fields, word(position)),
                f.allocate(f"[{MAX_RANK} x i64]"),
            )
            self.require("eq", f.call("i64", "PyTuple_Size", items), expected["rank"])
            with f.when(f.compare("ne", expected["rank"], 0)), f.counting(word(0), expected["rank"]) as axis:
                f.store(number(items, axis), f.offset(copy, axis, "i64"))
            return copy

        address, start, end = (number(fields, word(position)) for position in (0, 3, 4))
        return _ArrayFields(address, numbers(1), numbers(2), start, end, NULL)
