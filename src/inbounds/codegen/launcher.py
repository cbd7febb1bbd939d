"""The native code of the launch path: CPython builtins, which cost a tenth of a call through ctypes.

Each is bound to a `bytes`, its plan, that holds the addresses of the functions that it calls.
"""

from __future__ import annotations

from inbounds.codegen.writer import Function, Module, Operand, word
from inbounds.ir.nodes import SMALL

# 64-bit words of the plan of `launch`, which one byte for each parameter follows: "d", "f" or an integer's.
# The plan of `replay` ends at FUNCTION, which is its graph.
LAUNCH, GET_CONTEXT, PUSH_CONTEXT, POP_CONTEXT, IS_CAPTURING, CONTEXT, FUNCTION = range(7)
THREADS, SHARED_BYTES, PLAN_WORDS = 7, 10, 11
_LEADING = 4  # arguments before the parameters: the stream, and the grid
CAPTURING = -1

_NULL = Operand("ptr", "null")


def source() -> str:
    """`launch(stream, *grid, *words)` gives the driver's status, or CAPTURING if the plan asks about that.

    `replay(stream)` does the same for a graph.

    `read_tensor(tensor)` gives `(address, end, *shape, *strides)`, in bytes, if the tensor is of the plan's
    kind, and else only its kind. That stands for the device, rank and dtype, and for whether the last axis is
    contiguous. It is -1 unless the tensor is aligned, with extents and strides from 0 to below SMALL.
    """
    module = Module()
    _launch(Function(module, "launch"))
    _replay(Function(module, "replay"))
    _read_tensor(Function(module, "read_tensor"))
    return str(module)


def _field(f: Function, type: str, base: Operand, index: Operand | int) -> Operand:
    return f.load(type, f.offset(base, index, "i64"))


def _through(f: Function, plan: Operand, field: int, *args: Operand) -> Operand:
    return f.let("i32", f"call i32 {_field(f, 'ptr', plan, field).name}({', '.join(map(str, args))})")


def _integer(f: Function, value: Operand) -> Operand:
    return f.call("i64", "PyLong_AsUnsignedLongLongMask", value)


def _launch(f: Function) -> None:
    bound, args, given = f.parameter("ptr"), f.parameter("ptr"), f.parameter("i64")
    plan, count = f.call("ptr", "PyBytes_AsString", bound), f.binary("sub", given, _LEADING)
    expected = f.binary("sub", f.call("i64", "PyBytes_Size", bound), 8 * PLAN_WORDS)
    with f.unless(f.compare("eq", count, expected)):
        f.call("i32", "PyErr_BadArgument")
        f.do("ret ptr null")
    words, pointers = f.let("ptr", f"alloca i64, {count}"), f.let("ptr", f"alloca ptr, {count}")
    with f.counting(word(0), count) as n:
        value, slot = _field(f, "ptr", args, f.binary("add", n, _LEADING)), f.offset(words, n, "i64")
        format = f.load("i8", f.offset(f.offset(plan, PLAN_WORDS, "i64"), n))
        f.store(slot, f.offset(pointers, n, "ptr"))
        double, single, integer, done = (f.label() for _ in range(4))
        f.switch(format, integer, {ord("d"): double, ord("f"): single})
        for label, type in ((double, "double"), (single, "float")):
            f.begin(label)
            f.store(f.convert("fptrunc", f.call("double", "PyFloat_AsDouble", value), type), slot)
            f.goto(done)
        f.begin(integer)
        f.store(_integer(f, value), slot)
        f.goto(done)
        f.begin(done)
    stream, *grid = (_integer(f, _field(f, "ptr", args, n)) for n in range(_LEADING))

    # A CUlaunchConfig. The driver takes one a little sooner than it takes `cuLaunchKernel`'s arguments.
    config = f.allocate("[7 x i64]")
    sizes = [*grid, *(_field(f, "i64", plan, field) for field in range(THREADS, SHARED_BYTES + 1))]
    for position, size in enumerate(sizes):
        f.store(f.resize(size, "i32"), f.offset(config, position, "i32"))
    for position, value in enumerate((stream, word(0), word(0)), start=4):  # and no attributes
        f.store(value, f.offset(config, position, "i64"))
    _finish_with_launch(f, plan, stream, config, _field(f, "ptr", plan, FUNCTION), pointers, _NULL)


def _replay(f: Function) -> None:
    plan, stream = f.call("ptr", "PyBytes_AsString", f.parameter("ptr")), _integer(f, f.parameter("ptr"))
    _finish_with_launch(f, plan, stream, _field(f, "ptr", plan, FUNCTION), stream)


def _finish_with_launch(f: Function, plan: Operand, stream: Operand, *arguments: Operand) -> None:
    """Calls the driver's function in the plan's context, and returns the status."""
    with f.unless(f.let("i1", f"icmp eq {f.call('ptr', 'PyErr_Occurred')}, null")):
        f.do("ret ptr null")

    current, capture, status = f.allocate("i64"), f.allocate("i32"), f.allocate("i32")
    f.store(word(0), current)
    f.store(word(0, "i32"), capture)
    f.store(word(CAPTURING, "i32"), status)
    # The driver blocks when its queue is full, which must not stop other threads.
    thread = f.call("ptr", "PyEval_SaveThread")
    _through(f, plan, GET_CONTEXT, current)
    context = _field(f, "i64", plan, CONTEXT)
    is_foreign = f.compare("ne", f.load("i64", current), context)
    with f.when(is_foreign):
        _through(f, plan, PUSH_CONTEXT, context)
    asks = f.compare("ne", _field(f, "i64", plan, IS_CAPTURING), 0)
    with f.when(f.binary("and", asks, f.compare("ne", stream, 0))):
        _through(f, plan, IS_CAPTURING, stream, capture)
    with f.when(f.compare("eq", f.load("i32", capture), 0)):
        f.store(_through(f, plan, LAUNCH, *arguments), status)
    with f.when(is_foreign):
        _through(f, plan, POP_CONTEXT, current)
    f.call("void", "PyEval_RestoreThread", thread)
    f.do(f"ret {f.call('ptr', 'PyLong_FromLongLong', f.resize(f.load('i32', status), 'i64', signed=True))}")
    f.finish("ptr", prefix="")


def _read_tensor(f: Function) -> None:
    """The plan has DLPack's `dltensor_from_py_object_no_sync`, which fills in a DLTensor, and a kind."""
    plan, tensor = f.call("ptr", "PyBytes_AsString", f.parameter("ptr")), f.parameter("ptr")
    described = f.allocate("[6 x i64]")
    with f.unless(f.compare("eq", _through(f, plan, 0, tensor, described), 0)):
        f.do("ret ptr null")
    data, device, rank_and_type, offset = (_field(f, "i64", described, n) for n in (0, 1, 2, 5))
    shape, steps = _field(f, "ptr", described, 3), _field(f, "ptr", described, 4)
    address, rank = f.binary("add", data, offset), f.binary("and", rank_and_type, 0xFFFFFFFF)
    itemsize = f.binary("and", f.binary("lshr", rank_and_type, 43), 0x1F)

    bits, end, gaps = f.allocate("i64"), f.allocate("i64"), f.allocate("i1")
    f.store(word(0), bits)
    f.store(f.binary("add", address, itemsize), end)
    f.store(word(0, "i1"), gaps)
    with f.when(f.compare("ne", rank, 0)), f.counting(word(0), rank) as axis:
        extent, step = _field(f, "i64", shape, axis), _field(f, "i64", steps, axis)
        stride = f.binary("mul", step, itemsize)
        for part in (extent, step, stride):
            f.store(f.binary("or", f.load("i64", bits), part), bits)
        f.store(f.binary("add", f.load("i64", end), f.binary("mul", f.binary("sub", extent, 1), stride)), end)
        f.store(f.binary("and", f.compare("ne", step, 1), f.compare("sgt", extent, 1)), gaps)
    is_aligned = f.compare("eq", f.binary("and", address, f.binary("sub", itemsize, 1)), 0)
    is_ordinary = f.binary("and", is_aligned, f.compare("ult", f.load("i64", bits), SMALL))
    is_ordinary = f.binary("and", is_ordinary, f.compare("ult", rank, 256))
    # From the top: the dtype, the gaps, the device's number and its type, and a byte of rank.
    kind, number = f.binary("and", device, 0x7F), f.binary("lshr", device, 32)
    for part, shift in ((number, 7), (f.resize(f.load("i1", gaps), "i64"), 23)):
        kind = f.binary("or", kind, f.binary("shl", part, shift))
    kind = f.select(is_ordinary, f.binary("or", f.binary("shl", kind, 8), rank_and_type), -1)
    with f.unless(f.compare("eq", kind, _field(f, "i64", plan, 1))):
        f.do(f"ret {f.call('ptr', 'PyLong_FromLongLong', kind)}")

    result = f.call("ptr", "PyTuple_New", f.binary("add", f.binary("shl", rank, 1), 2))
    with f.unless(f.let("i1", f"icmp ne {result}, null")):
        f.do("ret ptr null")

    def put(position: Operand, value: Operand) -> None:
        made = f.call("ptr", "PyLong_FromLongLong", value)
        with f.unless(f.let("i1", f"icmp ne {made}, null")):
            f.call("void", "Py_DecRef", result)
            f.do("ret ptr null")
        f.call("i32", "PyTuple_SetItem", result, position, made)

    put(word(0), address)
    put(word(1), f.load("i64", end))
    with f.when(f.compare("ne", rank, 0)), f.counting(word(0), rank) as axis:
        position = f.binary("add", axis, 2)
        put(position, _field(f, "i64", shape, axis))
        put(f.binary("add", position, rank), f.binary("mul", _field(f, "i64", steps, axis), itemsize))
    f.do(f"ret {result}")
    f.finish("ptr", prefix="")
