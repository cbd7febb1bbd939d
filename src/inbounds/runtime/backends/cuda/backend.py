"""The CUDA back end's entry in the registry."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import Any

from inbounds.runtime.backends.cuda import driver, foreign_arrays, libraries, pinned
from inbounds.runtime.backends.cuda.device import (
    DLPACK_CUDA,
    DLPACK_CUDA_MANAGED,
    cuda_available,
    current_gpu,
    gpu,
)
from inbounds.runtime.device.registry import Backend
from inbounds.support.errors import DeviceUnavailableError
from inbounds.support.settings import settings


class CudaBackend(Backend):
    name, code_generator, torch_flag = "cuda", "inbounds.codegen.cuda.kernel", "is_cuda"
    dlpack_types = DLPACK_CUDA, DLPACK_CUDA_MANAGED

    device = staticmethod(gpu)
    current_device = staticmethod(current_gpu)
    devices_in_use = staticmethod(driver.in_use)
    pinned_bytes = staticmethod(pinned.locked_bytes)
    describe_foreign_array = staticmethod(foreign_arrays.describe)

    def count(self) -> int:
        try:
            return int(driver.call("cuDeviceGetCount"))
        except DeviceUnavailableError:
            return 0

    def is_preferred(self) -> bool:
        return settings.require_cuda or cuda_available()

    def library_streams(self) -> dict[Hashable, Any]:
        torch, cupy, found = sys.modules.get("torch"), sys.modules.get("cupy"), dict[Hashable, Any]()
        ordinals = {each.ordinal for each in driver.in_use()}
        if torch and torch.cuda.is_initialized():
            for ordinal in {*ordinals, torch.cuda.current_device()}:
                found["torch", ordinal] = libraries.torch_stream_getter()(ordinal)
        if cupy and driver.is_initialised() and cuda_available():
            for ordinal in {*ordinals, current_gpu().ordinal}:
                found["cupy", ordinal] = cupy.cuda.get_current_stream(ordinal)
        return found
