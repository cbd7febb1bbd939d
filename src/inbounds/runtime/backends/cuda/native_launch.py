"""Native functions that launch a kernel or a graph, as Python builtins bound to argument blocks.

`codegen/fast_path/cuda_launch.py` has their code, and the layout of an argument block.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any

from inbounds.codegen.fast_path import cuda_launch
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.cache import native_code

# These are in the order of an argument block's words, after the function that launches.
_DRIVER_FUNCTIONS = ("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamIsCapturing")


@functools.cache
def _methods() -> dict[str, native_code.Method]:
    return native_code.load_methods(
        cuda_launch.source(), launch=native_code.FAST_CALL, replay=native_code.ONE_ARGUMENT
    )


def argument_block_for(gpu: Gpu, driver_function: str, handle: Any, allows_capture: bool) -> list[int]:
    """Returns an argument block's first words. Without `allows_capture`, a captured stream gets no launch."""
    argument_block = [
        *map(gpu.address_of, (driver_function, *_DRIVER_FUNCTIONS)),
        int(gpu.context),
        int(handle),
    ]
    if allows_capture:
        argument_block[cuda_launch.IS_CAPTURING] = 0
    return argument_block


def launch(argument_block: list[int], formats: str) -> Callable[..., int]:
    """Returns a function of the stream, the grid and the words, which returns 0 if it launched the kernel."""
    return _methods()["launch"].bind(
        struct.pack(f"{cuda_launch.ARGUMENT_WORDS}Q", *argument_block) + formats.encode()
    )


def replay(gpu: Gpu, graph: Any) -> Callable[[int], int]:
    """Returns a function of the stream, which launches a graph and returns the driver's status."""
    argument_block = argument_block_for(gpu, "cuGraphLaunch", graph, allows_capture=True)
    return _methods()["replay"].bind(struct.pack(f"{len(argument_block)}Q", *argument_block))
