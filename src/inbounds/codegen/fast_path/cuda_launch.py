"""The launch fast path's call of the CUDA driver: CPython builtins, at a tenth of the cost of ctypes.

Each builtin is bound to a `bytes` object, its argument block, which holds the addresses of the functions
that it calls.
"""

from __future__ import annotations

from inbounds.codegen.fast_path.cpython import (
    NULL,
    field_at,
)
from inbounds.codegen.writer import FunctionBuilder, Module, Operand, literal, word
from inbounds.ir.types import f64

# The 64-bit words of the argument block of `launch`. One byte for each parameter follows them: "d", "f", "s"
# for bytes, or an integer's format. The argument block of `replay` ends at FUNCTION, which is its graph.
LAUNCH, GET_CONTEXT, PUSH_CONTEXT, POP_CONTEXT, IS_CAPTURING, CONTEXT, FUNCTION = range(7)
THREADS, SHARED_BYTES, ARGUMENT_WORDS = 7, 10, 11
_LEADING = 4  # arguments before the parameters: the stream, and the grid
CAPTURING = -1


def source() -> str:
    """The LLVM text of the builtins.

    `launch(stream, *grid, *words)` gives the driver's status. It gives CAPTURING instead if the argument
    block asks whether the stream is being captured, and it is.

    `replay(stream)` does the same for a graph.
    """
    module = Module()
    _launch(FunctionBuilder(module, "launch"))
    _replay(FunctionBuilder(module, "replay"))
    return str(module)


def _through(f: FunctionBuilder, argument_block: Operand, field: int, *args: Operand) -> Operand:
    return f.let(
        "i32", f"call i32 {field_at(f, 'ptr', argument_block, field).name}({', '.join(map(str, args))})"
    )


def _integer(f: FunctionBuilder, value: Operand) -> Operand:
    return f.call("i64", "PyLong_AsUnsignedLongLongMask", value)


def _single_bits(f: FunctionBuilder, number: Operand) -> Operand:
    """The bits of an f32 that is held in a double. A denormal is scaled, since `fptrunc` may flush it."""
    bits, size = f.to_bits(f.convert("fptrunc", number, "float"), "i32"), f.intrinsic("fabs", number)
    denormal = f.convert("fptoui", f.binary("fmul", size, literal(f64, 2.0**149)), "i32")
    is_denormal = f.let("i1", f"fcmp olt {size}, {literal(f64, 2.0**-126).name}")
    return f.select(is_denormal, f.binary("or", f.binary("and", bits, -(1 << 31)), denormal), bits)


def _launch(f: FunctionBuilder) -> None:
    bound, args, given = f.parameter("ptr"), f.parameter("ptr"), f.parameter("i64")
    argument_block, count = f.call("ptr", "PyBytes_AsString", bound), f.binary("sub", given, _LEADING)
    expected = f.binary("sub", f.call("i64", "PyBytes_Size", bound), 8 * ARGUMENT_WORDS)
    with f.unless(f.compare("eq", count, expected)):
        f.call("i32", "PyErr_BadArgument")
        f.do("ret ptr null")
    words, pointers = f.let("ptr", f"alloca i64, {count}"), f.let("ptr", f"alloca ptr, {count}")
    with f.counting(word(0), count) as n:
        value, slot = field_at(f, "ptr", args, f.binary("add", n, _LEADING)), f.offset(words, n, "i64")
        format = f.load("i8", f.offset(f.offset(argument_block, ARGUMENT_WORDS, "i64"), n))
        f.store(slot, f.offset(pointers, n, "ptr"))
        double, single, data, integer, done = (f.label() for _ in range(5))
        f.switch(format, integer, {ord("d"): double, ord("f"): single, ord("s"): data})
        f.begin(data)
        f.store(f.call("ptr", "PyBytes_AsString", value), f.offset(pointers, n, "ptr"))
        f.goto(done)
        for label in (double, single):
            f.begin(label)
            number = f.call("double", "PyFloat_AsDouble", value)
            f.store(number if label is double else _single_bits(f, number), slot)
            f.goto(done)
        f.begin(integer)
        f.store(_integer(f, value), slot)
        f.goto(done)
        f.begin(done)
    stream, *grid = (_integer(f, field_at(f, "ptr", args, n)) for n in range(_LEADING))

    # A CUlaunchConfig. The driver takes one a little sooner than it takes `cuLaunchKernel`'s arguments.
    config = f.allocate("[7 x i64]")
    sizes = [
        *grid,
        *(field_at(f, "i64", argument_block, field) for field in range(THREADS, SHARED_BYTES + 1)),
    ]
    for position, size in enumerate(sizes):
        f.store(f.resize(size, "i32"), f.offset(config, position, "i32"))
    for position, value in enumerate((stream, word(0), word(0)), start=4):  # and no attributes
        f.store(value, f.offset(config, position, "i64"))
    _finish_with_launch(
        f, argument_block, stream, config, field_at(f, "ptr", argument_block, FUNCTION), pointers, NULL
    )


def _replay(f: FunctionBuilder) -> None:
    argument_block = f.call("ptr", "PyBytes_AsString", f.parameter("ptr"))
    stream = _integer(f, f.parameter("ptr"))
    _finish_with_launch(f, argument_block, stream, field_at(f, "ptr", argument_block, FUNCTION), stream)


def _finish_with_launch(
    f: FunctionBuilder, argument_block: Operand, stream: Operand, *arguments: Operand
) -> None:
    """Calls the driver's function in the argument block's context, and returns the status."""
    with f.unless(f.let("i1", f"icmp eq {f.call('ptr', 'PyErr_Occurred')}, null")):
        f.do("ret ptr null")

    current, capture, status = f.allocate("i64"), f.allocate("i32"), f.allocate("i32")
    f.store(word(0), current)
    f.store(word(0, "i32"), capture)
    f.store(word(CAPTURING, "i32"), status)
    # The driver blocks when its queue is full, which must not stop other threads.
    thread = f.call("ptr", "PyEval_SaveThread")
    _through(f, argument_block, GET_CONTEXT, current)
    context = field_at(f, "i64", argument_block, CONTEXT)
    is_foreign = f.compare("ne", f.load("i64", current), context)
    with f.when(is_foreign):
        _through(f, argument_block, PUSH_CONTEXT, context)
    asks = f.compare("ne", field_at(f, "i64", argument_block, IS_CAPTURING), 0)
    with f.when(f.binary("and", asks, f.compare("ne", stream, 0))):
        _through(f, argument_block, IS_CAPTURING, stream, capture)
    with f.when(f.compare("eq", f.load("i32", capture), 0)):
        f.store(_through(f, argument_block, LAUNCH, *arguments), status)
    with f.when(is_foreign):
        _through(f, argument_block, POP_CONTEXT, current)
    f.call("void", "PyEval_RestoreThread", thread)
    f.do(f"ret {f.call('ptr', 'PyLong_FromLongLong', f.resize(f.load('i32', status), 'i64', signed=True))}")
    f.finish("ptr", prefix="")
