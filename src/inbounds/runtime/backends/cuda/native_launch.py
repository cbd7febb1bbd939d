"""Native functions that launch a kernel or a graph, as Python builtins that are bound to their plans.

`codegen/fast_path/cuda_launch.py` has their code, and the layout of a plan.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any

from inbounds.codegen.fast_path import cuda_launch
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.cache import native_code

# These are in the order of a plan's words, after the function that launches.
_DRIVER_FUNCTIONS = ("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamIsCapturing")


@functools.cache
def _methods() -> dict[str, native_code.Method]:
    return native_code.load_methods(
        cuda_launch.source(), launch=native_code.FAST_CALL, replay=native_code.ONE_ARGUMENT
    )


def plan_for(gpu: Gpu, driver_function: str, handle: Any, allows_capture: bool) -> list[int]:
    """Returns the first words of a plan. Unless it `allows_capture`, a captured stream gets no launch."""
    plan = [*map(gpu.address_of, (driver_function, *_DRIVER_FUNCTIONS)), int(gpu.context), int(handle)]
    if allows_capture:
        plan[cuda_launch.IS_CAPTURING] = 0
    return plan


def launch(plan: list[int], formats: str) -> Callable[..., int]:
    """Returns a function of the stream, the grid and the words, which returns 0 if it launched the kernel."""
    return _methods()["launch"].bind(struct.pack(f"{cuda_launch.PLAN_WORDS}Q", *plan) + formats.encode())


def replay(gpu: Gpu, graph: Any) -> Callable[[int], int]:
    """Returns a function of the stream, which launches a graph and returns the driver's status."""
    plan = plan_for(gpu, "cuGraphLaunch", graph, allows_capture=True)
    return _methods()["replay"].bind(struct.pack(f"{len(plan)}Q", *plan))
