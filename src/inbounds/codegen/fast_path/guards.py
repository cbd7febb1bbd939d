"""The native guards of a launch: CPython builtins that read its arrays and test its kernel's bindings.

Each is bound to a tuple. Its first item is a `bytes` of 64-bit words, the plan, and its others keep alive the
objects whose addresses the plan holds.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from inbounds.codegen.writer import Function, Label, Module, Operand, word
from inbounds.frontend.specs import MAX_RANK
from inbounds.ir.nodes import SMALL


class ArraySource(enum.IntEnum):
    """How `read_arrays` finds an array's layout and the bounds of its memory."""

    NUMPY = 0  # from the public C struct of the array, and of its last base that is an array
    TENSOR = 1  # through DLPack's C exchange interface, and the tensor's storage
    FIELDS = 2  # from a tuple: the address, the shape, the strides, and where the memory starts and ends


class ArraysHead(NamedTuple):
    """The start of the plan of `read_arrays`. An `ArrayPlan` for each array follows, and then the pairs."""

    results: int
    pairs: int
    needs_overlap: int  # Whether at least one of the pairs that may overlap must really do so.
    least_total: int
    none: int  # `none` and `ndarray` are the addresses of those Python objects.
    ndarray: int


class ArrayPlan(NamedTuple):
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


class Lookup(enum.IntEnum):
    """How `bindings_hold` finds today's value from an owner and a key."""

    ENTRY = 0  # The owner is a dict. A missing key gives null.
    ATTRIBUTE = 1
    CALL = 2  # The owner is called, with the key as its tuple of arguments.


class BindingPlan(NamedTuple):
    """One binding. The plan has the addresses of a comparison function and of True, then one of these each."""

    lookup: int
    owner: int
    key: int
    value: int


_NULL = Operand("ptr", "null")
# Words after the header of NumPy's PyArrayObject, and of its PyArray_Descr since NumPy 2.0.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_ITEMSIZE = 3
_WRITEABLE = 0x400


def source() -> str:
    """`read_arrays(*arrays)` gives None unless each is as its plan says, and lies within its owner's memory.

    Extents and strides must be from 0 to below SMALL, and a written array may not overlap itself. The result
    has, for each array, its address, shape and strides in bytes, and one more item: a tensor's storage, or
    `(base, low, high)` for a NumPy array whose last base is not an array, or else None. It ends with the sum
    of `least_total` and the held arrays' bytes.

    `bindings_hold()` says whether each lookup still gives its value: the same object, a tuple of the same
    objects, or one that the comparison function accepts.
    """
    module = Module()
    _ArrayReader(Function(module, "read_arrays")).write()
    _same_items(Function(module, "same_items"))
    _bindings_hold(Function(module, "bindings_hold"))
    return str(module)


def _field(f: Function, type: str, base: Operand, index: Operand | int) -> Operand:
    return f.load(type, f.offset(base, index, "i64"))


def _record(f: Function, base: Operand, names: Sequence[str]) -> dict[str, Operand]:
    return {name: _field(f, "i64", base, position) for position, name in enumerate(names)}


def _pointer(f: Function, address: Operand) -> Operand:
    return f.from_bits(address, "ptr")


def _is_null(f: Function, pointer: Operand) -> Operand:
    return f.compare("eq", pointer, _NULL)


def _body(f: Function, python: Operand) -> Operand:
    """What follows the header of a Python object."""
    return f.offset(python, object.__basicsize__)


def _type(f: Function, python: Operand) -> Operand:
    """An object's type, which is the last word of its header in every build of CPython."""
    return _field(f, "ptr", _body(f, python), -1)


def _item(f: Function, python: Operand, position: Operand) -> Operand:
    """Where a tuple keeps an item, as `PyTuple_GET_ITEM` computes it."""
    return f.offset(f.offset(python, tuple.__basicsize__), position, "ptr")


def _plan(f: Function) -> Operand:
    return f.load("ptr", _item(f, f.parameter("ptr"), word(0)))


class _Layout(NamedTuple):
    """An array as a source describes it. `start` and `end` bound its memory; `base` is NumPy's, or null."""

    address: Operand
    shape: Operand
    strides: Operand
    start: Operand
    end: Operand
    base: Operand


class _ArrayReader:
    def __init__(self, f: Function) -> None:
        self.f, self.plan = f, f.call("ptr", "PyBytes_AsString", _plan(f))
        self.args, self.count = f.parameter("ptr"), f.parameter("i64")
        self.head = _record(f, self.plan, ArraysHead._fields)
        self.none = _pointer(f, self.head["none"])
        self.spans = f.let("ptr", f"alloca [2 x i64], {self.count}")
        self.result = f.call("ptr", "PyTuple_New", self.head["results"])
        with f.unless(f.compare("ne", self.result, _NULL)):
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
        self.require("ne", result, _NULL)
        return result

    def put(self, position: Operand, python: Operand) -> None:
        """Fills an empty item of the result tuple, which takes over the reference."""
        self.f.store(python, _item(self.f, self.result, position))

    def put_number(self, position: Operand, number: Operand) -> None:
        self.put(position, self.made("PyLong_FromLongLong", number))

    def write(self) -> None:
        f, arrays = self.f, self.f.offset(self.plan, len(ArraysHead._fields), "i64")
        unit = f"[{len(ArrayPlan._fields)} x i64]"
        with f.counting(word(0), self.count) as n:
            self.array(n, _record(f, f.offset(arrays, n, unit), ArrayPlan._fields))
        self.overlaps(f.offset(arrays, self.count, unit))
        self.put_number(f.load("i64", self.filled), f.load("i64", self.total))
        self.require("eq", f.call("ptr", "PyErr_Occurred"), _NULL)
        f.do(f"ret {self.result}")
        f.begin(self.refused)
        f.call("void", "Py_DecRef", self.result)
        with f.unless(_is_null(f, f.call("ptr", "PyErr_Occurred"))):
            f.do("ret ptr null")
        f.call("void", "Py_IncRef", self.none)
        f.do(f"ret {self.none}")
        f.finish("ptr", prefix="")

    def array(self, n: Operand, plan: dict[str, Operand]) -> None:
        f, argument, first = self.f, _field(self.f, "ptr", self.args, n), self.f.load("i64", self.filled)
        self.require("eq", _type(f, argument), _pointer(f, plan["type"]))
        last = f.binary("add", f.binary("add", first, 1), f.binary("shl", plan["rank"], 1))
        f.store(f.binary("add", last, 1), self.filled)
        readers = {
            ArraySource.NUMPY: self.numpy,
            ArraySource.TENSOR: self.tensor,
            ArraySource.FIELDS: self.fields,
        }
        labels: dict[int, Label] = {source: f.label() for source in readers}
        known = f.label("i64", "ptr", "ptr", "i64", "i64", "ptr")
        f.switch(plan["source"], self.refused, labels)
        for source, read in readers.items():
            f.begin(labels[source])
            f.goto(known, *read(argument, plan, last))
        layout = _Layout(*f.begin(known))
        self.put_number(first, layout.address)
        low, high = self.axes(layout, plan, f.binary("add", first, 1))
        with f.when(f.compare("ne", high, 0)):
            for predicate, a, b in ("sgt", layout.start, 0), ("sge", low, layout.start), ("ult", low, high):
                self.require(predicate, a, b)
            self.require("ule", high, layout.end)
        for position, edge in enumerate((low, high)):
            f.store(edge, f.offset(f.offset(self.spans, n, "[2 x i64]"), position, "i64"))
        self.update(self.total, "add", f.binary("mul", f.binary("sub", high, low), plan["is_held"]))
        with f.when(f.compare("ne", plan["source"], ArraySource.TENSOR.value)):
            self.put_base(last, layout.base, low, high)

    def put_base(self, position: Operand, base: Operand, low: Operand, high: Operand) -> None:
        f = self.f
        with f.when(_is_null(f, base)):
            f.call("void", "Py_IncRef", self.none)
            self.put(position, self.none)
        with f.when(f.compare("ne", base, _NULL)):
            self.put(position, items := self.made("PyTuple_New", word(3)))
            f.call("void", "Py_IncRef", base)
            f.store(base, _item(f, items, word(0)))
            for place, edge in enumerate((low, high), start=1):
                f.store(self.made("PyLong_FromLongLong", edge), _item(f, items, word(place)))

    def axes(self, layout: _Layout, plan: dict[str, Operand], position: Operand) -> tuple[Operand, Operand]:
        """Tests the shape and strides, and adds them to the result.

        Gives the span, or (0, 0) if it is empty.
        """
        f, rank, itemsize = self.f, plan["rank"], plan["itemsize"]
        bits, reach, gaps = self.variable(layout.address), self.variable(itemsize), self.variable(word(0))
        nbytes = self.variable(f.convert("sitofp", itemsize, "double"))  # A double cannot wrap.
        with f.when(f.compare("ne", rank, 0)), f.counting(word(0), rank) as axis:
            extent, step = _field(f, "i64", layout.shape, axis), _field(f, "i64", layout.strides, axis)
            stride, is_long = f.binary("mul", step, plan["stride_unit"]), f.compare("sgt", extent, 1)
            self.require("ult", f.binary("or", f.binary("or", extent, step), stride), SMALL)
            self.update(bits, "or", stride)
            self.update(reach, "add", f.binary("mul", f.binary("sub", extent, 1), stride))
            self.update(nbytes, "fmul", f.convert("sitofp", extent, "double"))
            f.store(f.resize(f.binary("and", is_long, f.compare("ne", stride, itemsize)), "i64"), gaps)
            with f.when(f.binary("and", is_long, f.compare("ne", plan["is_written"], 0))):
                self.require("sge", stride, self.finer_reach(layout, plan, axis))
            self.put_number(f.binary("add", position, axis), extent)
            self.put_number(f.binary("add", f.binary("add", position, rank), axis), stride)
        self.require("eq", f.load("i64", gaps), plan["has_gaps"])
        self.require("eq", f.binary("and", f.load("i64", bits), f.binary("sub", plan["alignment"], 1)), 0)
        size = f.call("i64", "llvm.fptosi.sat.i64.f64", f.load("double", nbytes))
        self.require("slt", size, 1 << 62)
        has_elements, high = f.compare("ne", size, 0), f.binary("add", layout.address, f.load("i64", reach))
        return f.select(has_elements, layout.address, 0), f.select(has_elements, high, 0)

    def finer_reach(self, layout: _Layout, plan: dict[str, Operand], axis: Operand) -> Operand:
        """The bytes that an axis must step over: those of all the others whose strides are no greater."""
        f, steps = self.f, self.variable(word(0))
        with f.counting(word(0), plan["rank"]) as other:
            extent, step = _field(f, "i64", layout.shape, other), _field(f, "i64", layout.strides, other)
            is_finer = f.compare("sle", step, _field(f, "i64", layout.strides, axis))
            is_finer = f.binary("and", is_finer, f.compare("ne", other, axis))
            self.update(
                steps, "add", f.select(is_finer, f.binary("mul", f.binary("sub", extent, 1), step), 0)
            )
        return f.binary("add", f.binary("mul", f.load("i64", steps), plan["stride_unit"]), plan["itemsize"])

    def overlaps(self, pairs: Operand) -> None:
        f, found = self.f, self.variable(word(0))
        with f.when(f.compare("ne", self.head["pairs"], 0)), f.counting(word(0), self.head["pairs"]) as n:
            pair = _record(f, f.offset(pairs, n, f"[{len(ArrayPair._fields)} x i64]"), ArrayPair._fields)
            one, other = (f.offset(self.spans, pair[name], "[2 x i64]") for name in ("first", "second"))
            sides = (
                f.compare("slt", _field(f, "i64", a, 0), _field(f, "i64", b, 1))
                for a, b in ((one, other), (other, one))
            )
            with f.when(f.binary("and", *sides)):
                self.require("ne", pair["may_overlap"], 0)
                f.store(word(1), found)
        self.require("eq", f.load("i64", found), self.head["needs_overlap"])

    def numpy(self, argument: Operand, plan: dict[str, Operand], last: Operand) -> _Layout:
        f, array = self.f, _body(self.f, argument)
        self.require("eq", f.resize(_field(f, "i32", array, _RANK), "i64"), plan["rank"])
        with f.when(f.compare("ne", plan["is_written"], 0)):
            self.require("ne", f.binary("and", _field(f, "i32", array, _FLAGS), _WRITEABLE), 0)

        follow, examine, found = f.label("ptr"), f.label(), f.label()
        f.goto(follow, array)
        (root,) = f.begin(follow)
        base = _field(f, "ptr", root, _BASE)
        f.branch(_is_null(f, base), found, examine)
        f.begin(examine)
        is_array = f.call("i32", "PyType_IsSubtype", _type(f, base), _pointer(f, self.head["ndarray"]))
        f.branch(f.compare("ne", is_array, 0), onward := f.label(), found)
        f.begin(onward)
        f.goto(follow, _body(f, base))
        f.begin(found)

        data, rank = _field(f, "i64", root, _DATA), f.resize(_field(f, "i32", root, _RANK), "i64")
        itemsize = _field(f, "i64", _body(f, _field(f, "ptr", root, _DTYPE)), _ITEMSIZE)
        start, end = self.variable(data), self.variable(f.binary("add", data, itemsize))
        with f.when(f.compare("ne", rank, 0)), f.counting(word(0), rank) as axis:
            extent, stride = (_field(f, "i64", _field(f, "ptr", root, at), axis) for at in (_SHAPE, _STRIDES))
            reach = f.binary("mul", f.binary("sub", extent, 1), stride)
            self.update(start, "add", f.intrinsic("smin", reach, word(0)))
            self.update(end, "add", f.intrinsic("smax", reach, word(0)))
            f.store(f.select(f.compare("ne", extent, 0), f.load("i64", start), 0), start)
        shape, strides = _field(f, "ptr", array, _SHAPE), _field(f, "ptr", array, _STRIDES)
        return _Layout(
            _field(f, "i64", array, _DATA), shape, strides, f.load("i64", start), f.load("i64", end), base
        )

    def tensor(self, argument: Operand, plan: dict[str, Operand], last: Operand) -> _Layout:
        """Reads a tensor. Its methods are called first, as a DLTensor's shape is valid only until other code
        runs.
        """
        f, described = self.f, self.f.allocate("[6 x i64]")

        def method(name: str) -> Operand:
            result = f.let("ptr", f"call ptr {_pointer(f, plan[name]).name}({argument}, ptr null)")
            self.require("ne", result, _NULL)
            return result

        def number(python: Operand) -> Operand:
            value = f.call("i64", "PyLong_AsLongLong", python)
            f.call("void", "Py_DecRef", python)
            self.require("ult", value, 1 << 56)
            return value

        self.require("eq", number(method("is_neg")), 0)
        skipped = f.binary("mul", number(method("storage_offset")), plan["itemsize"])
        self.put(last, storage := method("untyped_storage"))
        nbytes = f.call("i64", "PyObject_Size", storage)
        self.require("sge", nbytes, 0)
        describe = _pointer(f, plan["describe"])
        self.require("eq", f.let("i32", f"call i32 {describe.name}({argument}, {described})"), 0)
        data, device, rank_and_type, offset = (_field(f, "i64", described, n) for n in (0, 1, 2, 5))
        self.require("eq", device, plan["device"])
        self.require("eq", rank_and_type, plan["rank_and_type"])
        address = f.binary("add", data, offset)
        start = f.binary("sub", address, skipped)
        shape, strides = _field(f, "ptr", described, 3), _field(f, "ptr", described, 4)
        return _Layout(address, shape, strides, start, f.binary("add", start, nbytes), _NULL)

    def fields(self, argument: Operand, plan: dict[str, Operand], last: Operand) -> _Layout:
        f, fields = self.f, argument

        def number(items: Operand, position: Operand) -> Operand:
            return f.call("i64", "PyLong_AsLongLong", self.made("PyTuple_GetItem", items, position))

        def numbers(position: int) -> Operand:
            items, copy = (
                self.made("PyTuple_GetItem", fields, word(position)),
                f.allocate(f"[{MAX_RANK} x i64]"),
            )
            self.require("eq", f.call("i64", "PyTuple_Size", items), plan["rank"])
            with f.when(f.compare("ne", plan["rank"], 0)), f.counting(word(0), plan["rank"]) as axis:
                f.store(number(items, axis), f.offset(copy, axis, "i64"))
            return copy

        address, start, end = (number(fields, word(position)) for position in (0, 3, 4))
        return _Layout(address, numbers(1), numbers(2), start, end, _NULL)


def _same_items(f: Function) -> None:
    """Whether two objects are both plain tuples, of the very same objects."""
    one, other = f.parameter("ptr"), f.parameter("ptr")
    f.module.definitions["PyTuple_Type"] = "@PyTuple_Type = external global i8"

    def require(a: Operand, b: Operand) -> None:
        with f.unless(f.compare("eq", a, b)):
            f.do("ret i1 false")

    for each in (one, other):
        require(_type(f, each), Operand("ptr", "@PyTuple_Type"))
    require(count := f.call("i64", "PyTuple_Size", one), f.call("i64", "PyTuple_Size", other))
    with f.when(f.compare("ne", count, 0)), f.counting(word(0), count) as n:
        require(*(f.load("ptr", _item(f, each, n)) for each in (one, other)))
    f.do("ret i1 true")
    f.finish("i1")


def _bindings_hold(f: Function) -> None:
    words = _plan(f)
    f.parameter("ptr")
    plan, size = f.call("ptr", "PyBytes_AsString", words), len(BindingPlan._fields)
    count, pair = f.binary("udiv", f.call("i64", "PyBytes_Size", words), 8 * size), f.allocate("[2 x ptr]")
    changed = f.label()
    with f.when(f.compare("ne", count, 0)), f.counting(word(0), count) as n:
        record = f.offset(f.offset(plan, 2, "i64"), n, f"[{size} x i64]")
        owner, key, value = (_field(f, "ptr", record, position) for position in range(1, size))
        entry, attribute, call, differs, holds = (f.label() for _ in range(5))
        owned = f.label("ptr")
        f.switch(_field(f, "i64", record, 0), call, {Lookup.ENTRY: entry, Lookup.ATTRIBUTE: attribute})
        f.begin(entry)
        borrowed = f.call("ptr", "PyDict_GetItemWithError", owner, key)
        f.branch(f.compare("eq", borrowed, value), holds, differs, likely=True)
        f.begin(differs)
        with f.unless(f.compare("ne", value, _NULL)):
            f.goto(changed)
        f.call("void", "Py_IncRef", borrowed)
        f.goto(owned, borrowed)
        for label, function in (attribute, "PyObject_GetAttr"), (call, "PyObject_CallObject"):
            f.begin(label)
            f.goto(owned, f.call("ptr", function, owner, key))

        (found,) = f.begin(owned)
        with f.unless(f.compare("ne", found, _NULL)):
            f.goto(changed)
        with (
            f.when(f.compare("ne", found, value)),
            f.when(f.binary("xor", f.call("i1", "same_items", found, value), 1)),
        ):
            for position, each in enumerate((found, value)):
                f.store(each, f.offset(pair, position, "ptr"))
            verdict = f.call("ptr", "PyObject_Vectorcall", f.load("ptr", plan), pair, word(2), _NULL)
            is_same = f.compare("eq", verdict, _field(f, "ptr", plan, 1))
            f.call("void", "Py_DecRef", verdict)
            with f.unless(is_same):
                f.call("void", "Py_DecRef", found)
                f.goto(changed)
        f.call("void", "Py_DecRef", found)
        f.goto(holds)
        f.begin(holds)
    answered = f.label("i64")
    f.goto(answered, word(1))
    f.begin(changed)
    f.goto(answered, word(0))
    (answer,) = f.begin(answered)
    with f.unless(_is_null(f, f.call("ptr", "PyErr_Occurred"))):
        f.do("ret ptr null")
    f.do(f"ret {f.call('ptr', 'PyBool_FromLong', answer)}")
    f.finish("ptr", prefix="")
