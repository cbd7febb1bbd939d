"""GPU kernels in Python that cannot go out of bounds, and an image codec written in them."""

import importlib as _importlib
import typing as _typing

from inbounds.checks.report import Report
from inbounds.ir import types as _types
from inbounds.language import annotations as _annotations
from inbounds.language import block, tile, warp
from inbounds.language.bits import (
    bit_cast,
    bit_reverse,
    byte_permute,
    clz,
    ctz,
    fma,
    funnel_shift_left,
    funnel_shift_right,
    popcount,
)
from inbounds.language.block import barrier
from inbounds.language.control import require, unroll
from inbounds.language.function import function
from inbounds.language.identity import block_id, block_size, global_id, grid_size, lane_id, thread_id, warp_id
from inbounds.language.memory import (
    atomic_add,
    atomic_and,
    atomic_compare_exchange,
    atomic_exchange,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_xor,
    fence,
    load_vector,
    local,
    shared,
    store_vector,
)
from inbounds.language.struct import struct
from inbounds.language.table import table
from inbounds.language.tile import matmul, tiles
from inbounds.runtime.backends.cpu.interrupts import cancel_on
from inbounds.runtime.backends.cuda.device import cuda_available
from inbounds.runtime.cache.store import CacheInfo, cache_info, clear_cache
from inbounds.runtime.device.features import DeviceFeatures, DeviceInfo
from inbounds.runtime.device.ops import Op, join, value
from inbounds.runtime.device.registry import device, device_info, devices
from inbounds.runtime.device.streams import Event, Stream, synchronize
from inbounds.runtime.files.batch import Files
from inbounds.runtime.graphs.graph import Graph, graph
from inbounds.runtime.launch.host_functions import mutates
from inbounds.runtime.launch.kernel import Kernel, kernel
from inbounds.runtime.launch.partitions import partition
from inbounds.runtime.memory.arrays import (
    ArrayInfo,
    MemoryUsage,
    array_info,
    empty,
    memory_usage,
    pinned,
    release_memory,
    zeros,
)
from inbounds.runtime.memory.bytes_output import Blanks
from inbounds.runtime.memory.copies import public_copy as copy
from inbounds.runtime.memory.copies import to_device
from inbounds.runtime.memory.device_array import DeviceArray
from inbounds.runtime.memory.overlap import Overlap, find_overlaps
from inbounds.runtime.memory.packing import pack
from inbounds.runtime.memory.slices import Slices
from inbounds.runtime.tuning.trials import Trial
from inbounds.runtime.tuning.tuner import Tuned, autotune
from inbounds.support.errors import (
    AssertError,
    BoundsError,
    CaptureError,
    CompileError,
    DeviceError,
    DeviceUnavailableError,
    DivisionError,
    Error,
    Fault,
    LaunchError,
    OutOfMemoryError,
    RaceError,
    SettingError,
    UnwrittenError,
)
from inbounds.support.profile import Profile, profile
from inbounds.support.settings import settings
from inbounds.support.tracing import span

if _typing.TYPE_CHECKING:
    from inbounds import archive, compression, image, kernels
    from inbounds.language import random

__version__ = "0.1.0"

# These serve as annotations as well as values, which a type checker allows only for `Any`.
i8: _typing.Any = _types.i8
i16: _typing.Any = _types.i16
i32: _typing.Any = _types.i32
i64: _typing.Any = _types.i64
u8: _typing.Any = _types.u8
u16: _typing.Any = _types.u16
u32: _typing.Any = _types.u32
u64: _typing.Any = _types.u64
f8e4m3: _typing.Any = _types.f8e4m3
f8e5m2: _typing.Any = _types.f8e5m2
f16: _typing.Any = _types.f16
bf16: _typing.Any = _types.bf16
f32: _typing.Any = _types.f32
f64: _typing.Any = _types.f64
complex64: _typing.Any = _types.complex64
complex128: _typing.Any = _types.complex128
Const: _typing.Any = _annotations.Const
Number: _typing.Any = _annotations.Number
Ragged: _typing.Any = _annotations.Ragged

if _typing.TYPE_CHECKING:
    from inbounds.language import interfaces as _interfaces

    Tile: _typing.TypeAlias = _interfaces.Tile
    MYPY = False  # mypy takes this name to be true.
    if MYPY:
        from inbounds.language.interfaces import Unchecked as Array
    else:
        from inbounds.language.interfaces import ArrayParameter as Array
else:
    Array, Tile = _annotations.Array, _annotations.Tile

__all__ = [
    "Array",
    "ArrayInfo",
    "AssertError",
    "Blanks",
    "BoundsError",
    "CacheInfo",
    "CaptureError",
    "CompileError",
    "Const",
    "DeviceArray",
    "DeviceError",
    "DeviceFeatures",
    "DeviceInfo",
    "DeviceUnavailableError",
    "DivisionError",
    "Error",
    "Event",
    "Fault",
    "Files",
    "Graph",
    "Kernel",
    "LaunchError",
    "MemoryUsage",
    "Number",
    "Op",
    "OutOfMemoryError",
    "Overlap",
    "Profile",
    "RaceError",
    "Ragged",
    "Report",
    "SettingError",
    "Slices",
    "Stream",
    "Tile",
    "Trial",
    "Tuned",
    "UnwrittenError",
    "archive",
    "array_info",
    "atomic_add",
    "atomic_and",
    "atomic_compare_exchange",
    "atomic_exchange",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "atomic_xor",
    "autotune",
    "barrier",
    "bf16",
    "bit_cast",
    "bit_reverse",
    "block",
    "block_id",
    "block_size",
    "byte_permute",
    "cache_info",
    "cancel_on",
    "clear_cache",
    "clz",
    "complex64",
    "complex128",
    "compression",
    "copy",
    "ctz",
    "cuda_available",
    "device",
    "device_info",
    "devices",
    "empty",
    "f8e4m3",
    "f8e5m2",
    "f16",
    "f32",
    "f64",
    "fence",
    "find_overlaps",
    "fma",
    "function",
    "funnel_shift_left",
    "funnel_shift_right",
    "global_id",
    "graph",
    "grid_size",
    "i8",
    "i16",
    "i32",
    "i64",
    "image",
    "join",
    "kernel",
    "kernels",
    "lane_id",
    "load_vector",
    "local",
    "matmul",
    "memory_usage",
    "mutates",
    "pack",
    "partition",
    "pinned",
    "popcount",
    "profile",
    "random",
    "release_memory",
    "require",
    "settings",
    "shared",
    "span",
    "store_vector",
    "struct",
    "synchronize",
    "table",
    "thread_id",
    "tile",
    "tiles",
    "to_device",
    "u8",
    "u16",
    "u32",
    "u64",
    "unroll",
    "value",
    "warp",
    "warp_id",
    "zeros",
]


if not _typing.TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name.

    def __getattr__(name: str) -> _typing.Any:
        """Imports the codecs, the archive, the kernel library or the random numbers when first named."""
        if name == "random":
            return _importlib.import_module("inbounds.language.random")
        if name in ("archive", "compression", "image", "kernels"):
            return _importlib.import_module(f"inbounds.{name}")
        raise AttributeError(f"module 'inbounds' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
