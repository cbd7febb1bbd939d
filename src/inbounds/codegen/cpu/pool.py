"""The native code of the worker pool, whose helpers never take the GIL.

A launch posts its job on a free notice of the board, with a number of seats. An idle helper spins over the
notices for about a millisecond, then sleeps on a lock of its own. A missed wake-up only loses help, as the
caller works too. The locks are CPython's, which need no GIL and exist on every platform.
"""

from __future__ import annotations

import platform

from inbounds.codegen.writer import Function, Module, Operand, word

# 64-bit words of the board: a lock that is never free, the number of helpers, notices, and a bed per helper.
NEVER_FREE, HELPERS = range(2)
NOTICES, _NOTICE_WORDS, _FIRST_NOTICE = 8, 8, 8
_SEATS, _BUSY, _ENTRY, _JOB, _WORKSPACE_BYTES = range(5)
FIRST_BED, BED_WORDS = _FIRST_NOTICE + NOTICES * _NOTICE_WORDS, 2
_ASLEEP, LOCK = range(BED_WORDS)

_SPINS = 20_000
_NAP_MICROSECONDS = 50


def source() -> str:
    """`serve(board, helper)` never returns. `launch(board, notice, seats, entry, job, workspace bytes)` gives
    0 if there was no memory for the caller's workspace."""
    module = Module()
    for write in (_wake, _work, _serve, _launch):
        write(Function(module, write.__name__.lstrip("_")))
    return str(module)


def _at(f: Function, base: Operand, field: int) -> Operand:
    return f.offset(base, field, "i64")


def _item(f: Function, board: Operand, first: int, words: int, number: Operand) -> Operand:
    return f.offset(_at(f, board, first), f.binary("mul", number, words), "i64")


def _read(f: Function, base: Operand, field: int) -> Operand:
    return f.let("i64", f"load atomic i64, {_at(f, base, field)} seq_cst, align 8")


def _change(f: Function, how: str, base: Operand, field: int, value: Operand) -> Operand:
    return f.let("i64", f"atomicrmw {how} {_at(f, base, field)}, {value} seq_cst")


def _pause(f: Function) -> None:
    if platform.machine().lower() in ("x86_64", "amd64"):
        f.call("void", "llvm.x86.sse2.pause")
    elif platform.machine().lower() in ("aarch64", "arm64"):
        f.call("void", "llvm.aarch64.isb", word(15, "i32"))


def _wake(f: Function) -> None:
    """Wakes one sleeper. Each who takes a seat wakes two more, so no one pays for them all."""
    board = f.parameter("ptr")
    with f.counting(word(0), _read(f, board, HELPERS)) as helper:
        bed = _item(f, board, FIRST_BED, BED_WORDS, helper)
        with f.when(f.compare("ne", _read(f, bed, _ASLEEP), 0)):
            was_asleep = _change(f, "xchg", bed, _ASLEEP, word(0))
            with f.unless(f.compare("eq", was_asleep, 0), likely=False):
                f.call("void", "PyThread_release_lock", f.load("ptr", _at(f, bed, LOCK)))
                f.do("ret void")
    f.do("ret void")
    f.finish()


def _work(f: Function) -> None:
    entry, job, size = f.parameter("ptr"), f.parameter("ptr"), f.parameter("i64")
    workspace = f.call("ptr", "PyMem_RawMalloc", size)
    with f.unless(f.let("i1", f"icmp ne {workspace}, null")):
        f.do("ret i64 0")
    f.do(f"call void {entry.name}({job}, {workspace})")
    f.call("void", "PyMem_RawFree", workspace)
    f.do("ret i64 1")
    f.finish("i64")


def _serve(f: Function) -> None:
    board, helper = f.parameter("ptr"), f.parameter("i64")
    bed, awake = _item(f, board, FIRST_BED, BED_WORDS, helper), f.label()
    f.goto(awake)
    f.begin(awake)
    with f.counting(word(0), _SPINS):
        _pause(f)
        with f.counting(word(0), NOTICES) as number:
            notice = _item(f, board, _FIRST_NOTICE, _NOTICE_WORDS, number)
            with f.unless(f.compare("sle", _read(f, notice, _SEATS), 0)):
                _help(f, board, notice)
                f.goto(awake)
    _change(f, "xchg", bed, _ASLEEP, word(1))
    f.call("i32", "PyThread_acquire_lock", f.load("ptr", _at(f, bed, LOCK)), word(1, "i32"))
    f.goto(awake)
    f.finish(prefix="")


def _help(f: Function, board: Operand, notice: Operand) -> None:
    """A helper counts as busy before it takes a seat, so a caller who withdraws the seats sees it."""
    _change(f, "add", notice, _BUSY, word(1))
    seats = _change(f, "sub", notice, _SEATS, word(1))
    for needed in (1, 2):
        with f.when(f.compare("sgt", seats, needed)):
            f.call("void", "wake", board)
    with f.when(f.compare("sgt", seats, 0)):
        entry, job = (f.load("ptr", _at(f, notice, field)) for field in (_ENTRY, _JOB))
        f.call("i64", "work", entry, job, f.load("i64", _at(f, notice, _WORKSPACE_BYTES)))
    _change(f, "sub", notice, _BUSY, word(1))


def _launch(f: Function) -> None:
    board, number, seats = f.parameter("ptr"), f.parameter("i64"), f.parameter("i64")
    task = f.parameter("ptr"), f.parameter("ptr"), f.parameter("i64")
    notice = _item(f, board, _FIRST_NOTICE, _NOTICE_WORDS, number)
    for field, value in zip((_ENTRY, _JOB, _WORKSPACE_BYTES), task, strict=True):
        f.store(value, _at(f, notice, field))
    _change(f, "xchg", notice, _SEATS, seats)
    f.call("void", "wake", board)
    worked = f.call("i64", "work", *task)
    _change(f, "xchg", notice, _SEATS, word(0))

    waiting = f.label("i64")
    f.goto(waiting, word(0))
    (spins,) = f.begin(waiting)
    with f.unless(f.compare("ne", _read(f, notice, _BUSY), 0)):
        f.do(f"ret {worked}")
    _pause(f)
    with f.when(f.compare("sgt", spins, _SPINS)):
        never_free = f.load("ptr", _at(f, board, NEVER_FREE))
        f.call("i32", "PyThread_acquire_lock_timed", never_free, word(_NAP_MICROSECONDS), word(0, "i32"))
    f.goto(waiting, f.binary("add", spins, 1))
    f.finish("i64", prefix="")
