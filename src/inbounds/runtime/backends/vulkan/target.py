"""Compiling a kernel to SPIR-V, which needs no driver."""

from __future__ import annotations

import functools
from types import ModuleType

from inbounds.checks.options import TargetTraits
from inbounds.codegen.vulkan.interface import DeviceProperties, Shader
from inbounds.runtime.cache import store
from inbounds.runtime.device.target import Binary, CompileRequest, Target
from inbounds.support.tracing import timed


@functools.cache
def _generator() -> ModuleType:
    """Loads the code generator, which a process that compiles for no Vulkan device need not pay for."""
    from inbounds.codegen.vulkan import kernel

    store.confirm_source()
    return kernel


class SpirvTarget(Target):
    """SPIR-V for the devices that have some properties."""

    kind = "spv"

    def __init__(self, properties: DeviceProperties) -> None:
        self.properties = properties

    def cache_key(self) -> str:
        return repr(self.properties)

    def traits(self) -> TargetTraits:
        traits: TargetTraits = _generator().TRAITS
        return traits

    def compile(self, request: CompileRequest) -> Binary:
        """Compiles a program. The binary's code is followed by its tables, and `shader_of` parts them."""
        with timed("compile", "lowering"):
            shader = _generator().lower(request.program, request.unshared, self.properties, request.options)
        request.dump(spv=shader.code)
        return Binary(shader.code + shader.tables, [len(shader.code), *shader[2:]])


def shader_of(binary: Binary) -> Shader:
    length, *details = binary.details
    return Shader(binary.code[:length], binary.code[length:], *details)
