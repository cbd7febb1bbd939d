"""The native code that examines and reads many files, on Linux.

`stat_files` and `read_ranges` are entry points of a job of the worker pool, like a kernel's `run`. They hold
descriptors, so no signal may abandon them. Instead a worker takes no more items after the job's deadline, and
the runtime runs the job again once Python has handled its signals.
"""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable

from inbounds.codegen.cpu import job as fields
from inbounds.codegen.cpu.job import at, change
from inbounds.codegen.writer import FunctionBuilder, Module, Operand, word

# The parameters of a job. A file has a word in FILES, which is its descriptor or the address of its name,
# three words in VERSIONS, and a word in ERRORS. ENDED is when the latest chunk of items was done.
JOB_WORDS = fields.PARAMETERS + 7
DEADLINE, ENDED, ARE_DESCRIPTORS, FILES, VERSIONS, ERRORS, RANGES = range(fields.PARAMETERS, JOB_WORDS)
WORKSPACE_BYTES = 256  # A `struct statx`, whose layout is the same on every processor.

# The words of a row of RANGES.
_FILE, _OFFSET, _LENGTH, _ADDRESS, _RANGE_WORDS = range(5)
_VERSION_WORDS = 3

_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_STATX_TYPE_MTIME_INO_SIZE = 0x341
_STX_MODE, _STX_INO, _STX_SIZE, _STX_MTIME = 0x1C, 0x20, 0x28, 0x70
_FILE_TYPE_BITS = 0o170000


def source() -> str:
    """The LLVM text of `stat_files`, whose items are files, and `read_ranges`, whose items are ranges."""
    module = Module()
    module.definitions["open"] = "declare i32 @open(ptr, i32, ...) nounwind"
    module.definitions["no_name"] = "@no_name = private constant i8 0"
    for write in (_examine, _read_range, _read_file, _stat_files, _read_ranges):
        write(FunctionBuilder(module, write.__name__.lstrip("_")))
    return str(module)


def _parameter(f: FunctionBuilder, job: Operand, field: int, type: str = "ptr") -> Operand:
    return f.load(type, at(f, job, field))


def _row(f: FunctionBuilder, job: Operand, table: int, number: Operand, words: int = 1) -> Operand:
    return f.offset(_parameter(f, job, table), f.binary("mul", number, words), "i64")


def _system_call(f: FunctionBuilder, call: Callable[[], Operand]) -> Operand:
    """Repeats a call that a signal interrupts. If it fails, the function being written returns the errno."""
    again = f.label()
    f.goto(again)
    f.begin(again)
    result = call()
    with f.unless(f.compare("sge", result, 0)):
        code = f.resize(f.load("i32", f.call("ptr", "__errno_location")), "i64")
        with f.unless(f.compare("ne", code, errno.EINTR)):
            f.goto(again)
        f.do(f"ret {code}")
    return result


def _return_unless(f: FunctionBuilder, condition: Operand, code: Operand) -> None:
    with f.unless(condition):
        f.do(f"ret {code}")


def _nanoseconds(f: FunctionBuilder, timestamp: Operand) -> Operand:
    """Reads a `timespec` or a `statx_timestamp`."""
    fraction = f.resize(f.load("i32", f.offset(timestamp, 8)), "i64")
    return f.binary("add", f.binary("mul", f.load("i64", timestamp), 10**9), fraction)


def _examine(f: FunctionBuilder) -> None:
    """`examine(file, is_descriptor, version, workspace)` stores a file's version, or gives an errno."""
    file, is_descriptor, version, status = (f.parameter(type) for type in ("i64", "i1", "ptr", "ptr"))
    arguments = (
        f.select(is_descriptor, f.resize(file, "i32"), _AT_FDCWD),
        f.select(is_descriptor, Operand("ptr", "@no_name"), f.from_bits(file, "ptr")),
        f.select(is_descriptor, word(_AT_EMPTY_PATH, "i32"), 0),
        word(_STATX_TYPE_MTIME_INO_SIZE, "i32"),
    )
    _system_call(f, lambda: f.call("i32", "statx", *arguments, status))
    kind = f.binary("and", f.resize(f.load("i16", f.offset(status, _STX_MODE)), "i64"), _FILE_TYPE_BITS)
    _return_unless(f, f.compare("ne", kind, stat.S_IFDIR), word(errno.EISDIR))
    _return_unless(f, f.compare("eq", kind, stat.S_IFREG), word(errno.ESPIPE))
    size, inode = (f.load("i64", f.offset(status, place)) for place in (_STX_SIZE, _STX_INO))
    for number, value in enumerate((size, _nanoseconds(f, f.offset(status, _STX_MTIME)), inode)):
        f.store(value, at(f, version, number))
    f.do("ret i64 0")
    f.finish("i64")


def _read_range(f: FunctionBuilder) -> None:
    """`read_range(descriptor, row)` gives an errno or 0. A file that ends too soon has changed."""
    descriptor, row = f.parameter("i32"), f.parameter("ptr")
    offset, length = (f.load("i64", at(f, row, field)) for field in (_OFFSET, _LENGTH))
    target, loop = f.load("ptr", at(f, row, _ADDRESS)), f.label("i64")
    f.goto(loop, word(0))
    (done,) = f.begin(loop)
    _return_unless(f, f.compare("slt", done, length), word(0))
    rest = f.offset(target, done), f.binary("sub", length, done), f.binary("add", offset, done)
    count = _system_call(f, lambda: f.call("i64", "pread", descriptor, *rest))
    _return_unless(f, f.compare("ne", count, 0), word(errno.ESTALE))
    f.goto(loop, f.binary("add", done, count))
    f.finish("i64")


def _read_file(f: FunctionBuilder) -> None:
    """`read_file(job, workspace, first, end, opened)` reads some ranges of one file, and gives an errno or 0.

    It stores a descriptor that it opens in `opened`. Comparing the version after the reads shows that the
    file has not changed since it was first examined.
    """
    job, status, first, end, opened = (f.parameter(type) for type in ("ptr", "ptr", "i64", "i64", "ptr"))
    number = f.load("i64", _row(f, job, RANGES, first, _RANGE_WORDS))
    file, is_open = f.load("i64", _row(f, job, FILES, number)), f.label("i32")
    with f.unless(f.compare("eq", _parameter(f, job, ARE_DESCRIPTORS, "i64"), 0), likely=False):
        f.goto(is_open, f.resize(file, "i32"))
    name, flags = f.from_bits(file, "ptr"), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
    own = _system_call(f, lambda: f.let("i32", f"call i32 (ptr, i32, ...) @open({name}, i32 {flags})"))
    f.store(own, opened)
    f.goto(is_open, own)
    (descriptor,) = f.begin(is_open)
    with f.counting(first, end) as item:
        code = f.call("i64", "read_range", descriptor, _row(f, job, RANGES, item, _RANGE_WORDS))
        _return_unless(f, f.compare("eq", code, 0), code)
    found = f.allocate(f"[{_VERSION_WORDS} x i64]")
    code = f.call("i64", "examine", f.resize(descriptor, "i64"), word(1, "i1"), found, status)
    _return_unless(f, f.compare("eq", code, 0), code)
    expected = _row(f, job, VERSIONS, number, _VERSION_WORDS)
    for field in range(_VERSION_WORDS):
        is_same = f.compare("eq", f.load("i64", at(f, found, field)), f.load("i64", at(f, expected, field)))
        _return_unless(f, is_same, word(errno.ESTALE))
    f.do("ret i64 0")
    f.finish("i64")


def _entry_point(f: FunctionBuilder, work: Callable[[Operand, Operand, Operand, Operand], None]) -> None:
    """Writes a loop that takes chunks of items. `work(job, workspace, first, end)` writes its body."""
    job, workspace = f.parameter("ptr"), f.parameter("ptr")
    total, chunk = (_parameter(f, job, field, "i64") for field in (fields.TOTAL, fields.CHUNK))
    now, loop, done = f.allocate("[2 x i64]"), f.label(), f.label()
    f.goto(loop)
    f.begin(loop)
    first = change(f, "add", job, fields.NEXT, chunk)
    with f.unless(f.compare("slt", first, total)):
        f.goto(done)
    work(job, workspace, first, f.intrinsic("smin", f.binary("add", first, chunk), total))
    f.call("i32", "clock_gettime", word(time.CLOCK_MONOTONIC, "i32"), now)
    change(f, "max", job, ENDED, ended := _nanoseconds(f, now))
    f.branch(f.compare("slt", ended, _parameter(f, job, DEADLINE, "i64")), loop, done)
    f.begin(done)
    f.do("ret void")
    f.finish(prefix="")


def _stat_files(f: FunctionBuilder) -> None:
    def work(job: Operand, status: Operand, first: Operand, end: Operand) -> None:
        is_descriptor = f.compare("ne", _parameter(f, job, ARE_DESCRIPTORS, "i64"), 0)
        with f.counting(first, end) as number:
            file, version = _row(f, job, FILES, number), _row(f, job, VERSIONS, number, _VERSION_WORDS)
            code = f.call("i64", "examine", f.load("i64", file), is_descriptor, version, status)
            f.store(code, _row(f, job, ERRORS, number))

    _entry_point(f, work)


def _read_ranges(f: FunctionBuilder) -> None:
    def work(job: Operand, status: Operand, first: Operand, end: Operand) -> None:
        def file_of(item: Operand) -> Operand:
            return f.load("i64", _row(f, job, RANGES, item, _RANGE_WORDS))

        opened, start = f.allocate("i32"), f.allocate("i64")
        f.store(first, start)
        with f.counting(first, end) as item:
            number, following = file_of(item), f.binary("add", item, 1)
            is_last = f.compare("eq", following, end)
            is_other = f.compare("ne", file_of(f.select(is_last, item, following)), number)
            with f.when(f.binary("or", is_last, is_other)):
                f.store(word(-1, "i32"), opened)
                code = f.call("i64", "read_file", job, status, f.load("i64", start), following, opened)
                with f.when(f.compare("ne", code, 0)):
                    change(f, "xchg", _row(f, job, ERRORS, number), 0, code)
                with f.when(f.compare("sge", descriptor := f.load("i32", opened), 0)):
                    f.call("i32", "close", descriptor)
                f.store(following, start)

    _entry_point(f, work)
