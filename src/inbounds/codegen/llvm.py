"""Running LLVM. It is not thread-safe, so all use of it holds one lock."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.RLock()
# A child must not inherit the lock, or LLVM's state, from the middle of a compile.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _binding() -> Any:
    from llvmlite import binding  # It is slow to load, so it waits until there is a kernel.

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding


@contextlib.contextmanager
def session() -> Iterator[Any]:
    """Holds the lock, and gives llvmlite's binding."""
    with _lock:
        yield _binding()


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
        with (
            binding.create_pass_builder(machine, tuning) as builder,
            builder.getModulePassManager() as passes,
        ):
            passes.run(module, builder)


def inline(module: Any, context: Any, machine: Any, bodies: str) -> None:
    """Puts in the bodies of functions that the module only declares."""
    binding = _binding()
    module.link_in(binding.parse_assembly(_header(machine) + bodies, context))
    with (
        binding.create_pipeline_tuning_options() as tuning,
        binding.create_pass_builder(machine, tuning) as builder,
        binding.create_new_module_pass_manager() as passes,
    ):
        passes.add_always_inliner_pass()
        passes.run(module, builder)
