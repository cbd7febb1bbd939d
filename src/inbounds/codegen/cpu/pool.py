"""The native code of a CPU launch and of the worker pool, whose helper threads never take the GIL.

A launch posts its job in a free job slot of the pool, with the number of helpers that it wants. An idle
helper polls the slots for about a millisecond, then sleeps on a lock of its own. A missed wake-up only costs
parallelism, because the caller works too. The locks are CPython's, which need no GIL and exist on every
platform.
"""

from __future__ import annotations

from inbounds.codegen.cpu import job as fields
from inbounds.codegen.cpu import preemption, processor
from inbounds.codegen.cpu.job import at, change, read
from inbounds.codegen.writer import Function, Module, Operand, word

# The 64-bit words of the pool's state: a lock that is never free, the number of helpers, the job slots, and a
# record for each helper.
NEVER_FREE, HELPERS = range(2)
_NOTICES, _NOTICE_WORDS, FIRST_NOTICE = 8, 8, 8
_SEATS, _BUSY, _JOB = range(3)
FIRST_BED, BED_WORDS = FIRST_NOTICE + _NOTICES * _NOTICE_WORDS, 3
_ASLEEP, LOCK, _THREAD = range(BED_WORDS)

STOPPED = -1

_SPINS = 20_000
_NAP_MICROSECONDS = 50


def source() -> str:
    """The LLVM text of the pool.

    `serve(pool_state, helper)` is a helper thread's main loop, and never returns. The builtin `launch(job's
    address)` raises what a signal handler raised. It gives STOPPED for a cancelled job, and 0 if the caller
    got no memory for its workspace.
    """
    module = Module()
    preemption.write(module)
    for write in (_wake, _serve, _share, _launch):
        write(Function(module, write.__name__.lstrip("_")))
    return str(module)


def _item(f: Function, board: Operand, first: int, words: int, number: Operand) -> Operand:
    return f.offset(at(f, board, first), f.binary("mul", number, words), "i64")


def _wake(f: Function) -> None:
    """Wakes one sleeping helper.

    Each helper that joins a job wakes two more, so no thread has to wake all.
    """
    board = f.parameter("ptr")
    with f.counting(word(0), read(f, board, HELPERS)) as helper:
        bed = _item(f, board, FIRST_BED, BED_WORDS, helper)
        with f.when(f.compare("ne", read(f, bed, _ASLEEP), 0)):
            was_asleep = change(f, "xchg", bed, _ASLEEP, word(0))
            with f.unless(f.compare("eq", was_asleep, 0), likely=False):
                f.call("void", "PyThread_release_lock", f.load("ptr", at(f, bed, LOCK)))
                f.do("ret void")
    f.do("ret void")
    f.finish()


def _serve(f: Function) -> None:
    board, helper = f.parameter("ptr"), f.parameter("i64")
    bed, awake = _item(f, board, FIRST_BED, BED_WORDS, helper), f.label()
    change(f, "xchg", bed, _THREAD, f.call("i64", "PyThread_get_thread_ident"))
    f.goto(awake)
    f.begin(awake)
    with f.counting(word(0), _SPINS):
        processor.pause(f)
        with f.counting(word(0), _NOTICES) as number:
            notice = _item(f, board, FIRST_NOTICE, _NOTICE_WORDS, number)
            with f.unless(f.compare("sle", read(f, notice, _SEATS), 0)):
                _help(f, board, notice)
                f.goto(awake)
    change(f, "xchg", bed, _ASLEEP, word(1))
    f.call("i32", "PyThread_acquire_lock", f.load("ptr", at(f, bed, LOCK)), word(1, "i32"))
    f.goto(awake)
    f.finish(prefix="")


def _help(f: Function, board: Operand, notice: Operand) -> None:
    """Joins a job if it still wants a helper.

    The helper counts itself as busy first, so that a caller that stops wanting helpers still waits for it.
    """
    change(f, "add", notice, _BUSY, word(1))
    seats = change(f, "sub", notice, _SEATS, word(1))
    for needed in (1, 2):
        with f.when(f.compare("sgt", seats, needed)):
            f.call("void", "wake", board)
    with f.when(f.compare("sgt", seats, 0)):
        f.call("i64", "work", f.from_bits(read(f, notice, _JOB), "ptr"), word(0))
    change(f, "sub", notice, _BUSY, word(1))


def _launch(f: Function) -> None:
    f.parameter("ptr")
    job = f.call("ptr", "PyLong_AsVoidPtr", f.parameter("ptr"))
    f.store(f.call("i64", "PyThread_get_thread_ident"), at(f, job, fields.CALLER))
    state = f.call("ptr", "PyEval_SaveThread")
    f.store(state, at(f, job, fields.THREAD_STATE))
    worked = f.call("i64", "share", job)
    f.call("void", "PyEval_RestoreThread", state)
    f.store(word(0), at(f, job, fields.CALLER))
    with f.unless(f.let("i1", f"icmp eq {f.call('ptr', 'PyErr_Occurred')}, null")):
        f.do("ret ptr null")
    outcome = f.select(f.compare("eq", read(f, job, fields.STOPPING), 0), worked, STOPPED)
    f.do(f"ret {f.call('ptr', 'PyLong_FromLongLong', outcome)}")
    f.finish("ptr", prefix="")


def _share(f: Function) -> None:
    """Runs a job with helpers. If every job slot is taken no core is idle, so the caller works alone."""
    job = f.parameter("ptr")
    seats = f.binary("sub", f.load("i64", at(f, job, fields.WORKERS)), 1)
    board, address = f.load("ptr", at(f, job, fields.BOARD)), f.convert("ptrtoint", job, "i64")
    with f.when(f.compare("ne", seats, 0)), f.counting(word(0), _NOTICES) as number:
        notice = _item(f, board, FIRST_NOTICE, _NOTICE_WORDS, number)
        claim = f.let("{i64, i1}", f"cmpxchg {at(f, notice, _JOB)}, i64 0, {address} seq_cst seq_cst")
        with f.unless(f.compare("ne", f.let("i64", f"extractvalue {claim}, 0"), 0), likely=False):
            change(f, "xchg", notice, _SEATS, seats)
            f.call("void", "wake", board)
            worked = f.call("i64", "work", job, word(1))
            change(f, "xchg", notice, _SEATS, word(0))
            _wait_for_helpers(f, job, board, notice)
            change(f, "xchg", notice, _JOB, word(0))
            f.do(f"ret {worked}")
    f.do(f"ret {f.call('i64', 'work', job, word(1))}")
    f.finish("i64")


def _wait_for_helpers(f: Function, job: Operand, board: Operand, notice: Operand) -> None:
    """Waits until no helper is working on the job.

    If the job is being cancelled, the helpers are signalled again after each sleep, as one may not have
    begun.
    """
    waiting = f.label("i64")
    f.goto(waiting, word(0))
    (spins,) = f.begin(waiting)
    with f.unless(f.compare("eq", read(f, notice, _BUSY), 0), likely=False):
        processor.pause(f)
        with f.when(f.compare("sgt", spins, _SPINS)):
            f.call("void", "run_handlers", job)
            number = read(f, job, fields.STOPPING)
            with f.when(f.compare("sgt", number, 0)), f.counting(word(0), read(f, board, HELPERS)) as helper:
                preemption.send(f, read(f, _item(f, board, FIRST_BED, BED_WORDS, helper), _THREAD), number)
            never_free = f.load("ptr", at(f, board, NEVER_FREE))
            f.call("i32", "PyThread_acquire_lock_timed", never_free, word(_NAP_MICROSECONDS), word(0, "i32"))
        f.goto(waiting, f.binary("add", spins, 1))
