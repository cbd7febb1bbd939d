"""Compiling LLVM IR to PTX. This needs no GPU and no driver."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

from inbounds.codegen import llvm
from inbounds.codegen.cuda.nvvm import VECTOR_REDUCTION
from inbounds.support.errors import DeviceUnavailableError

# The oldest PTX version used for each architecture. LLVM aborts the process on a pair that does not fit.
_PTX_VERSIONS = {75: 78, 80: 78, 86: 78, 87: 78, 89: 78, 90: 80, 100: 86, 103: 88, 120: 87, 121: 88}
OLDEST_CAPABILITY = min(_PTX_VERSIONS)
# NVIDIA's assembler miscounts the iterations of a loop whose counter ends by wrapping round, which is how
# LLVM writes some descending loops, and its unrolled copy then runs past the array. LLVM unrolls instead.
_NO_UNROLLING = '.pragma "nounroll";\n'


@functools.cache
def _machine(capability: int, is_specific: bool, least_version: int = 0) -> Any:
    """The LLVM target machine. `is_specific` allows instructions that later architectures lack (`sm_90a`)."""
    if capability < OLDEST_CAPABILITY:
        raise DeviceUnavailableError(
            f"compute capability {capability / 10} is too old; 7.5 or later is needed"
        )
    # PTX for an older architecture runs on a newer one.
    known = max(known for known in _PTX_VERSIONS if known <= capability)
    with llvm.session() as binding:
        target = binding.Target.from_triple("nvptx64-nvidia-cuda")
        return target.create_target_machine(
            f"sm_{known}{'a' * is_specific}",
            f"+ptx{max(_PTX_VERSIONS[known], least_version)}",
            3,
            codemodel="default",
        )


def find_libdevice() -> Path | None:
    """NVIDIA's maths library, from the `nvidia-nvvm` package or a CUDA toolkit."""
    package = importlib.util.find_spec("nvidia")
    roots = [
        root
        for folder in (package and package.submodule_search_locations) or ()
        for root in Path(folder).iterdir()
    ]
    roots += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    candidates = (root / "nvvm/libdevice/libdevice.10.bc" for root in (*roots, Path("/usr/local/cuda")))
    return next((path for path in candidates if path.is_file()), None)


@functools.cache
def libdevice_identity() -> str:
    """Text that tells one release of the library from another, without reading it."""
    path = find_libdevice()
    return f"{path} {path.stat().st_size} {int(path.stat().st_mtime)}" if path else ""


@functools.cache
def _libdevice() -> bytes:
    path = find_libdevice()
    if path is None:
        raise DeviceUnavailableError(
            "`math` functions on the GPU need NVIDIA's libdevice; install it with `pip install nvidia-nvvm`"
        )
    return path.read_bytes()


@functools.lru_cache(maxsize=64)
def _libdevice_functions(names: frozenset[str]) -> bytes:
    """The bitcode of some functions and of what they use. The whole library takes 0.1 s to read."""
    with (
        llvm.session() as binding,
        binding.create_context() as context,
        binding.parse_bitcode(_libdevice(), context) as library,
    ):
        defined = [function for function in library.functions if not function.is_declaration]
        wanted = [function for function in defined if function.name in names]
        for function in defined:
            function.linkage = "external" if function.name in names else "linkonce_odr"
        llvm.remove_unused(library, _machine(OLDEST_CAPABILITY, False))
        for function in wanted:
            function.linkage = "linkonce_odr"  # It is dropped once it is inlined.
        return bytes(library.as_bitcode())


def compile_ptx(text: str, capability: int, level: int = 3) -> str:
    machine = _machine(capability, "wgmma.mma_async." in text, 81 if VECTOR_REDUCTION in text else 0)
    with llvm.session() as binding, llvm.parsed(text, machine) as (module, context):
        if names := frozenset(re.findall(r"@(__nv_\w+)", text)):
            library = binding.parse_bitcode(_libdevice_functions(names), context)
            library.triple, library.data_layout = module.triple, module.data_layout
            module.link_in(library)
        llvm.optimise(module, machine, level, vectorise=False)
        ptx = str(machine.emit_assembly(module))
    head, header_end, body = ptx.partition(".address_size 64\n")
    return head + header_end + _NO_UNROLLING + body
