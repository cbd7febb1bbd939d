"""The native code of a CPU launch and of the worker pool, whose helper threads never take the GIL.

A launch posts its job in a free job slot of the pool, with the number of helpers that it wants. An idle
helper polls the slots for a while, then sleeps on a lock of its own. A missed wake-up only costs parallelism,
because the caller works too. The locks are CPython's, which need no GIL and exist on every platform.
"""

from __future__ import annotations

import os

from inbounds.codegen.cpu import job as fields
from inbounds.codegen.cpu import preemption, processor
from inbounds.codegen.cpu.job import at, change, read
from inbounds.codegen.writer import FunctionBuilder, Module, Operand, word

# The 64-bit words of the pool's state: a lock that is never free, the number of helpers, how often an idle
# one polls, the job slots, and a record for each helper.
NEVER_FREE, HELPERS, SPINS = range(3)
_SLOTS, _SLOT_WORDS, FIRST_SLOT = 8, 8, 8
_WANTED, _BUSY, _JOB = range(3)
FIRST_HELPER, HELPER_WORDS = FIRST_SLOT + _SLOTS * _SLOT_WORDS, 3
_ASLEEP, LOCK, _THREAD = range(HELPER_WORDS)

STOPPED = -1

KERNEL_SPINS = 20_000  # About a millisecond.
# A polling helper offers its core this often. Otherwise the idle helpers of several processes, such as a
# DataLoader's workers, would take most of the machine from the threads that have work.
_SPINS_PER_YIELD = 128
_SLEEP_MICROSECONDS = 50


def source() -> str:
    """The LLVM text of the pool.

    `serve(pool_state, helper)` is a helper thread's main loop, and never returns. The builtin `launch(job's
    address)` raises what a signal handler raised. It gives STOPPED for a cancelled job, and 0 if the caller
    got no memory for its workspace.
    """
    module = Module()
    preemption.write(module)
    for write in (_wake, _serve, _share, _launch):
        write(FunctionBuilder(module, write.__name__.lstrip("_")))
    return str(module)


def _item(f: FunctionBuilder, pool_state: Operand, first: int, words: int, number: Operand) -> Operand:
    return f.offset(at(f, pool_state, first), f.binary("mul", number, words), "i64")


def _wake(f: FunctionBuilder) -> None:
    """Wakes one sleeping helper.

    Each helper that joins a job wakes two more, so no thread has to wake all.
    """
    pool_state = f.parameter("ptr")
    with f.counting(word(0), read(f, pool_state, HELPERS)) as helper:
        record = _item(f, pool_state, FIRST_HELPER, HELPER_WORDS, helper)
        with f.when(f.compare("ne", read(f, record, _ASLEEP), 0)):
            was_asleep = change(f, "xchg", record, _ASLEEP, word(0))
            with f.unless(f.compare("eq", was_asleep, 0), likely=False):
                f.call("void", "PyThread_release_lock", f.load("ptr", at(f, record, LOCK)))
                f.do("ret void")
    f.do("ret void")
    f.finish()


def _serve(f: FunctionBuilder) -> None:
    pool_state, helper = f.parameter("ptr"), f.parameter("i64")
    record, awake = _item(f, pool_state, FIRST_HELPER, HELPER_WORDS, helper), f.label()
    change(f, "xchg", record, _THREAD, f.call("i64", "PyThread_get_thread_ident"))
    f.goto(awake)
    f.begin(awake)
    with f.counting(word(0), read(f, pool_state, SPINS)) as spins:
        processor.pause(f)
        if hasattr(os, "sched_yield"):
            with f.when(f.compare("eq", f.binary("urem", spins, _SPINS_PER_YIELD), _SPINS_PER_YIELD - 1)):
                f.call("i32", "sched_yield")
        with f.counting(word(0), _SLOTS) as number:
            slot = _item(f, pool_state, FIRST_SLOT, _SLOT_WORDS, number)
            with f.unless(f.compare("sle", read(f, slot, _WANTED), 0)):
                _help(f, pool_state, slot)
                f.goto(awake)
    change(f, "xchg", record, _ASLEEP, word(1))
    f.call("i32", "PyThread_acquire_lock", f.load("ptr", at(f, record, LOCK)), word(1, "i32"))
    f.goto(awake)
    f.finish(prefix="")


def _help(f: FunctionBuilder, pool_state: Operand, slot: Operand) -> None:
    """Joins a job if it still wants a helper.

    The helper counts itself as busy first, so that a caller that stops wanting helpers still waits for it.
    """
    change(f, "add", slot, _BUSY, word(1))
    wanted = change(f, "sub", slot, _WANTED, word(1))
    for needed in (1, 2):
        with f.when(f.compare("sgt", wanted, needed)):
            f.call("void", "wake", pool_state)
    with f.when(f.compare("sgt", wanted, 0)):
        f.call("i64", "work", f.from_bits(read(f, slot, _JOB), "ptr"), word(0))
    change(f, "sub", slot, _BUSY, word(1))


def _launch(f: FunctionBuilder) -> None:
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


def _share(f: FunctionBuilder) -> None:
    """Runs a job with helpers. If every job slot is taken no core is idle, so the caller works alone."""
    job = f.parameter("ptr")
    wanted = f.binary("sub", f.load("i64", at(f, job, fields.WORKERS)), 1)
    pool_state, address = f.load("ptr", at(f, job, fields.POOL_STATE)), f.convert("ptrtoint", job, "i64")
    with f.when(f.compare("ne", wanted, 0)), f.counting(word(0), _SLOTS) as number:
        slot = _item(f, pool_state, FIRST_SLOT, _SLOT_WORDS, number)
        claim = f.let("{i64, i1}", f"cmpxchg {at(f, slot, _JOB)}, i64 0, {address} seq_cst seq_cst")
        with f.unless(f.compare("ne", f.let("i64", f"extractvalue {claim}, 0"), 0), likely=False):
            change(f, "xchg", slot, _WANTED, wanted)
            f.call("void", "wake", pool_state)
            worked = f.call("i64", "work", job, word(1))
            change(f, "xchg", slot, _WANTED, word(0))
            _wait_for_helpers(f, job, pool_state, slot)
            change(f, "xchg", slot, _JOB, word(0))
            f.do(f"ret {worked}")
    f.do(f"ret {f.call('i64', 'work', job, word(1))}")
    f.finish("i64")


def _wait_for_helpers(f: FunctionBuilder, job: Operand, pool_state: Operand, slot: Operand) -> None:
    """Waits until no helper is working on the job.

    If the job is being cancelled, the helpers are signalled again after each sleep, as one may not have
    begun.
    """
    waiting = f.label("i64")
    f.goto(waiting, word(0))
    (spins,) = f.begin(waiting)
    with f.unless(f.compare("eq", read(f, slot, _BUSY), 0), likely=False):
        processor.pause(f)
        with f.when(f.compare("sgt", spins, read(f, pool_state, SPINS))):
            f.call("void", "run_handlers", job)
            number = read(f, job, fields.STOPPING)
            with (
                f.when(f.compare("sgt", number, 0)),
                f.counting(word(0), read(f, pool_state, HELPERS)) as helper,
            ):
                preemption.send(
                    f, read(f, _item(f, pool_state, FIRST_HELPER, HELPER_WORDS, helper), _THREAD), number
                )
            never_free = f.load("ptr", at(f, pool_state, NEVER_FREE))
            f.call(
                "i32", "PyThread_acquire_lock_timed", never_free, word(_SLEEP_MICROSECONDS), word(0, "i32")
            )
        f.goto(waiting, f.binary("add", spins, 1))
