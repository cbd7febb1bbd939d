"""Compiling LLVM IR for this processor."""

from __future__ import annotations

import functools
from typing import Any

from inbounds.codegen import llvm
from inbounds.codegen.cpu import division


@functools.cache
def _machine(level: int) -> Any:
    with llvm.session() as binding:
        target = binding.Target.from_triple(binding.get_process_triple())
        features = binding.get_host_cpu_features().flatten()
        # The loader may put an object's sections more than 2 GiB apart, which only the large model allows.
        relocation = "static" if target.name.startswith("x86") else "default"
        return target.create_target_machine(
            binding.get_host_cpu_name(), features, level, relocation, "jitdefault"
        )


@functools.cache
def target() -> str:
    """Text that identifies this processor's triple, model and features, for the cache key."""
    with llvm.session() as binding:
        features = sorted(binding.get_host_cpu_features().items())
        return f"{binding.get_process_triple()} {binding.get_host_cpu_name()} {features}"


def compile_object(text: str, level: int = 3) -> bytes:
    with llvm.session(), llvm.parsed(text, _machine(level)) as (module, context):
        if level == 1:
            llvm.optimise_quickly(module, _machine(level))
        else:
            llvm.optimise(module, _machine(level), level, vectorise=True)
        if division.PREFIX in text:
            llvm.inline(module, context, _machine(level), division.bodies())
        return bytes(_machine(level).emit_object(module))
