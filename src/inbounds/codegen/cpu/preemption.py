"""The native code that runs a kernel on one thread, and suspends or abandons it when a signal comes.

Kernels never poll, so stopping them costs their loops nothing. A kernel takes no lock, allocates nothing and
calls only pure functions. So a signal handler that has interrupted a kernel may call anything, Python
included, and may leave by `longjmp`. The handler knows that it interrupted a kernel from the thread's
*activation* record, which is set only during the kernel's call. The runtime's `interrupts` module sends the
signals.
"""

from __future__ import annotations

import os
import signal

from inbounds.codegen.cpu import job as fields
from inbounds.codegen.cpu import processor
from inbounds.codegen.cpu.job import at, change, read
from inbounds.codegen.writer import FunctionBuilder, Module, Operand, word

# We use the first of these that has no other handler. SIGURG does not stop a debugger, nor kill by default.
SIGNALS: list[int] = [signal.SIGURG] if hasattr(signal, "SIGURG") else []
SIGNALS += [signal.SIGRTMIN + offset for offset in range(20, 24)] if hasattr(signal, "SIGRTMIN") else []
_OURS = word(sum(1 << number - 1 for number in SIGNALS))

# 64-bit words of an activation. A `jmp_buf` takes at most 312 bytes, and a `sigset_t` 128.
_JOB, _IS_CALLER, _OWN_FLOAT_MODE, _OWN_MASK, _JUMP_BUFFER = range(5)
_ACTIVATION_WORDS = _JUMP_BUFFER + 64
_SIGNAL_SET = "[16 x i64]"

_KEY, _NULL = Operand("ptr", "@activation_key"), Operand("ptr", "null")


def write(module: Module) -> None:
    """Adds the functions below, and `activation_key`, a `Py_tss_t` that the loader must create."""
    module.definitions["activation_key"] = f"{_KEY.name} = global [2 x i64] zeroinitializer"
    for function in (_guarded, _work, _run_handlers, _on_signal, _interrupt):
        function(FunctionBuilder(module, function.__name__.lstrip("_")))


def _posix(f: FunctionBuilder, name: str, *args: Operand, attributes: str = "") -> Operand:
    """Windows has no signals for threads, so a kernel there runs to its end."""
    return f.call("i32", name, *args, attributes=attributes) if os.name == "posix" else word(0, "i32")


def send(f: FunctionBuilder, thread: Operand, number: Operand) -> None:
    """Sends a signal to a thread, unless that is 0."""
    with f.when(f.compare("ne", thread, 0)):
        _posix(f, "pthread_kill", thread, f.resize(number, "i32"))


def _activate(f: FunctionBuilder, activation: Operand) -> None:
    f.call("i32", "PyThread_tss_set", _KEY, activation)


def _guarded(f: FunctionBuilder) -> None:
    """Calls the kernel under `_setjmp`.

    This is a separate function so that no value is live across the jump.
    """
    activation, job, workspace = (f.parameter("ptr") for _ in range(3))
    has_jumped = _posix(f, "_setjmp", at(f, activation, _JUMP_BUFFER), attributes="returns_twice")
    with f.when(f.compare("eq", has_jumped, 0)):
        _activate(f, activation)
        f.do(f"call void {f.load('ptr', at(f, job, fields.ENTRY)).name}({job}, {workspace})")
        _activate(f, _NULL)
    f.do("ret void")
    f.finish(attributes="noinline")


def _work(f: FunctionBuilder) -> None:
    """`work(job, is_caller)` runs the kernel in the standard float mode. It gives 0 if there is no memory."""
    job, is_caller = f.parameter("ptr"), f.parameter("i64")
    workspace = f.call("ptr", "PyMem_RawMalloc", f.load("i64", at(f, job, fields.WORKSPACE_BYTES)))
    with f.unless(f.let("i1", f"icmp ne {workspace}, null")):
        f.do("ret i64 0")
    activation = f.allocate(f"[{_ACTIVATION_WORDS} x i64]")
    mode, mask = processor.float_mode(f), _change_mask(f, "SIG_UNBLOCK", _OURS)
    for field, value in ((_JOB, job), (_IS_CALLER, is_caller), (_OWN_FLOAT_MODE, mode), (_OWN_MASK, mask)):
        f.store(value, at(f, activation, field))
    processor.set_float_mode(f, processor.standard_float_mode())
    f.call("void", "guarded", activation, job, workspace)
    processor.set_float_mode(f, f.load("i64", at(f, activation, _OWN_FLOAT_MODE)))
    _change_mask(f, "SIG_BLOCK", f.binary("and", mask, _OURS))
    f.call("void", "PyMem_RawFree", workspace)
    f.do("ret i64 1")
    f.finish("i64")


def _run_handlers(f: FunctionBuilder) -> None:
    """`run_handlers(job)` runs Python's signal handlers if that is due. One that raises stops the job."""
    job = f.parameter("ptr")
    number = change(f, "xchg", job, fields.DUE, word(0))
    with f.when(
        f.binary("and", f.compare("ne", number, 0), f.compare("eq", read(f, job, fields.STOPPING), 0))
    ):
        f.call("void", "PyEval_RestoreThread", f.load("ptr", at(f, job, fields.THREAD_STATE)))
        caller = change(f, "xchg", job, fields.CALLER, word(0))
        with f.when(f.compare("ne", f.call("i32", "PyErr_CheckSignals"), 0)):
            change(f, "xchg", job, fields.STOPPING, number)
        change(f, "xchg", job, fields.CALLER, caller)
        f.call("ptr", "PyEval_SaveThread")
    f.do("ret void")
    f.finish()


def _on_signal(f: FunctionBuilder) -> None:
    """The signal handler. If it has interrupted another handler, it does nothing until the next signal."""
    f.parameter("i32")
    activation = f.call("ptr", "PyThread_tss_get", _KEY)
    with f.when(f.let("i1", f"icmp ne {activation}, null")):
        _activate(f, _NULL)
        job, own_mode = f.load("ptr", at(f, activation, _JOB)), at(f, activation, _OWN_FLOAT_MODE)
        expected = f.binary("or", f.load("i64", at(f, activation, _OWN_MASK)), _OURS)
        # Our signals are unblocked because a Python handler may launch a kernel, and because `_longjmp` does
        # not restore the mask.
        blocked = _change_mask(f, "SIG_UNBLOCK", _OURS)
        with f.when(f.compare("eq", f.binary("or", blocked, expected), expected)):
            with f.when(f.compare("ne", f.load("i64", at(f, activation, _IS_CALLER)), 0)):
                processor.set_float_mode(f, f.load("i64", own_mode))
                f.call("void", "run_handlers", job)
                f.store(processor.float_mode(f), own_mode)  # Returning from the signal restores the kernel's.
            with f.when(f.compare("ne", read(f, job, fields.STOPPING), 0)):
                _posix(f, "_longjmp", at(f, activation, _JUMP_BUFFER), word(1, "i32"))
        _activate(f, activation)
    f.do("ret void")
    f.finish(prefix="")


def _change_mask(f: FunctionBuilder, how: str, signals: Operand) -> Operand:
    """Blocks or unblocks signals, and gives those that were blocked. Bit n of a word is signal n + 1."""
    given, before = f.allocate(_SIGNAL_SET), f.allocate(_SIGNAL_SET)
    f.store(signals, given)
    f.store(word(0), before)
    with f.when(f.compare("ne", signals, 0)):
        _posix(f, "pthread_sigmask", word(int(getattr(signal, how, 0)), "i32"), given, before)
    return f.load("i64", before)


def _interrupt(f: FunctionBuilder) -> None:
    """`interrupt(job, signal)` signals a job's caller.

    It needs the GIL, which keeps the caller in the launch.
    """
    job, number = f.parameter("ptr"), f.parameter("i64")
    change(f, "xchg", job, fields.DUE, number)
    send(f, read(f, job, fields.CALLER), number)
    f.do("ret void")
    f.finish(prefix="")
