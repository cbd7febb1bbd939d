"""Running LLVM. It is not thread-safe, so all use of it holds one lock."""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from inbounds.support import float_mode
from inbounds.support.forking import lock_against_fork
from inbounds.support.gc_pause import gc_paused

_lock = lock_against_fork()  # A child must not inherit LLVM's state from the middle of a compile.
_dropped: collections.deque[Any] = collections.deque()
_QUICK_PASSES = (
    "always_inliner",
    "sroa",
    "sccp",
    "simplify_cfg",
    "instruction_combine",
    "jump_threading",
    "aggressive_dce",
    "simplify_cfg",
    "loop_rotate",
    "sinking",
    "simplify_cfg",
)


@functools.cache
@gc_paused()
def _binding() -> Any:
    from llvmlite import binding  # The module is slow to load, so it waits until there is a kernel.

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding


@contextlib.contextmanager
def session() -> Iterator[Any]:
    """Holds the lock, and gives llvmlite's binding. LLVM folds `math` calls in this thread's float mode."""
    with _lock, float_mode.standard():
        yield _binding()
        _close_dropped()


def preload() -> None:
    """Starts to load LLVM on another thread. A process's first launch needs it, even with a warm cache."""

    def load() -> None:
        with contextlib.suppress(Exception), session():  # The first real session meets any error again.
            pass

    with contextlib.suppress(RuntimeError):  # The process may not start another thread.
        threading.Thread(target=load, name="inbounds-start-up").start()


def drop(resource: Any) -> None:
    """Closes an llvmlite object for a finaliser: now if the lock is free, and otherwise as a session ends."""
    _dropped.append(resource)
    if _lock.acquire(blocking=False):
        try:
            _close_dropped()
        finally:
            _lock.release()


def _close_dropped() -> None:
    with contextlib.suppress(IndexError):
        while True:
            _dropped.popleft().close()


def _header(machine: Any) -> str:
    return f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'


@contextlib.contextmanager
def parsed(text: str, machine: Any) -> Iterator[tuple[Any, Any]]:
    """A module for a target machine, and its own context, so that a compile leaves nothing behind."""
    with (
        session() as binding,
        binding.create_context() as context,
        binding.parse_assembly(_header(machine) + text, context) as module,
    ):
        module.verify()
        yield module, context


def optimise(module: Any, machine: Any, level: int, vectorise: bool) -> None:
    with session() as binding, binding.create_pipeline_tuning_options(speed_level=level) as tuning:
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = vectorise
        with binding.create_pass_builder(machine, tuning) as builder:
            _run_once(builder.getModulePassManager(), module, builder)


def optimise_quickly(module: Any, machine: Any) -> None:
    """Runs a short list of passes in under half the time of LLVM's level 1.

    The result is as good for code that mostly branches and has no loops to vectorise.
    """
    _run(module, machine, _QUICK_PASSES)


def inline(module: Any, context: Any, machine: Any, bodies: str) -> None:
    """Links in and inlines the bodies of functions that the module only declares."""
    module.link_in(_binding().parse_assembly(_header(machine) + bodies, context))
    _run(module, machine, ["always_inliner"])


def remove_unused(module: Any, machine: Any) -> None:
    """Deletes the functions and variables that nothing uses, if their linkage allows it."""
    _run(module, machine, ["global_dead_code_eliminate"])


def _run(module: Any, machine: Any, names: Iterable[str]) -> None:
    with (
        session() as binding,
        binding.create_pipeline_tuning_options() as tuning,
        binding.create_pass_builder(machine, tuning) as builder,
    ):
        passes = binding.create_new_module_pass_manager()
        for name in names:
            getattr(passes, f"add_{name}_pass")()
        _run_once(passes, module, builder)


def _run_once(passes: Any, module: Any, builder: Any) -> None:
    """Runs a pass manager and frees it. In llvmlite, its own `close` inherits a method that frees nothing."""
    try:
        passes.run(module, builder)
    finally:
        _binding().NewPassManager._dispose(passes)
        passes.detach()
