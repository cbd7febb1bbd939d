"""Compiling LLVM IR for this processor, and loading the result."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from inbounds.codegen import llvm
from inbounds.codegen.cpu import division

_library_numbers = itertools.count()
# Libraries stay loaded: unloading one from a finaliser would use LLVM without its lock.
_libraries: list[Any] = []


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
    """All that the code depends on in this processor."""
    with llvm.session() as binding:
        features = sorted(binding.get_host_cpu_features().items())
        return f"{binding.get_process_triple()} {binding.get_host_cpu_name()} {features}"


@functools.cache
def _linker() -> Any:
    with llvm.session() as binding:
        return binding.create_lljit_compiler()


def compile_object(text: str, level: int = 3) -> bytes:
    with llvm.session(), llvm.parsed(text, _machine(level)) as (module, context):
        if level == 1:
            llvm.optimise_quickly(module, _machine(level))
        else:
            llvm.optimise(module, _machine(level), level, vectorise=True)
        if division.PREFIX in text:
            llvm.inline(module, context, _machine(level), division.bodies())
        return bytes(_machine(level).emit_object(module))


def load(code: bytes, *names: str) -> list[int]:
    """The addresses of an object file's functions."""
    with llvm.session() as binding:
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        library = builder.link(_linker(), f"library{next(_library_numbers)}")
        _libraries.append(library)
    return [library[name] for name in names]
