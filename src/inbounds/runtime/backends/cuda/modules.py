"""Has the driver assemble PTX, and loads and unloads the result.

Only the driver's linker gives a cubin for our cache, but it compiles relocatable code. In that, the assembler
ignores `setmaxnreg`, may serialise `wgmma`, and gives a short kernel up to half as many registers again. So
such kernels are loaded as whole programs, which the driver keeps in a cache of its own.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import weakref
from collections.abc import Iterator
from typing import Any

from inbounds.checks.options import CompileOptions
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.cache import store
from inbounds.support.errors import DeviceError
from inbounds.support.tracing import timed

_SHORT_PTX = 32 << 10  # bytes

# The modules that nothing can run any more. Finalisers never call the driver, and only put them here.
dropped: dict[Gpu, collections.deque[Any]] = collections.defaultdict(collections.deque)


def cubin_key(ptx: bytes, capability: int, driver_version: int, options: CompileOptions) -> str:
    return store.key("cubin", ptx, repr((capability, driver_version, options.lineinfo, options.debug)))


def load(gpu: Gpu, ptx: bytes, options: CompileOptions, owner: object) -> Any:
    """Loads a module that lasts as long as `owner`. Work in flight and graphs must hold the owner."""
    module = _load(gpu, ptx, options)
    weakref.finalize(owner, dropped[gpu].append, module).atexit = False
    return module


def unload_dropped(gpu: Gpu) -> None:
    """Unloads the modules of dropped kernels. The driver may wait for all of the GPU's work to do this."""
    while True:
        try:
            module = dropped[gpu].popleft()
        except IndexError:
            return
        gpu.call("cuModuleUnload", module)


def _load(gpu: Gpu, ptx: bytes, options: CompileOptions) -> Any:
    """Loads a whole program or the cached cubin. It assembles anew if the driver takes no cubin."""
    if len(ptx) <= _SHORT_PTX or b".target sm_90a" in ptx:
        with timed("compile", "load"), _jit_options(gpu, options) as given:
            return gpu.call("cuModuleLoadDataEx", ptx + b"\0", *given)
    key = cubin_key(ptx, gpu.capability, gpu.driver_version, options)
    if entry := store.load(key):
        with timed("compile", "load"):
            status, module = gpu.try_call("cuModuleLoadData", entry.code)
        if not status:
            return module
    with timed("compile", "assemble"):
        cubin = _assemble(gpu, ptx, options)
    with timed("compile", "load"):
        module = gpu.call("cuModuleLoadData", cubin)
    store.save(key, store.CacheEntry(None, cubin))
    return module


def _assemble(gpu: Gpu, ptx: bytes, options: CompileOptions) -> bytes:
    with _jit_options(gpu, options) as given:
        linker = gpu.call("cuLinkCreate", *given)
        try:
            kind = gpu.api.CUjitInputType.CU_JIT_INPUT_PTX
            gpu.call("cuLinkAddData", linker, kind, ptx + b"\0", len(ptx) + 1, b"kernel.ptx", 0, [], [])
            address, size = gpu.call("cuLinkComplete", linker)
            return ctypes.string_at(int(address), size)
        finally:
            gpu.try_call("cuLinkDestroy", linker)


@contextlib.contextmanager
def _jit_options(gpu: Gpu, options: CompileOptions) -> Iterator[tuple[int, list[Any], list[Any]]]:
    """Gives the count, names and values of the assembler's options, and adds its log to any error."""
    log = bytearray(4096)
    values: dict[str, Any] = {"ERROR_LOG_BUFFER": log, "ERROR_LOG_BUFFER_SIZE_BYTES": len(log)}
    if options.lineinfo:
        values["GENERATE_LINE_INFO"] = 1
    if options.debug:
        values["OPTIMIZATION_LEVEL"] = 0
    try:
        yield (
            len(values),
            [getattr(gpu.api.CUjit_option, f"CU_JIT_{name}") for name in values],
            [*values.values()],
        )
    except DeviceError as error:
        log_text = log.partition(b"\0")[0].decode(errors="replace")
        raise type(error)(f"{error}\n{log_text}".strip()) from None
