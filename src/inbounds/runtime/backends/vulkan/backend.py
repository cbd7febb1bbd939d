"""The Vulkan back end's entry in the registry. It loads the rest of the back end at the first use."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from inbounds.runtime.device.interface import Device
from inbounds.runtime.device.registry import Backend
from inbounds.support.errors import DeviceUnavailableError
from inbounds.support.lazy import lazy

# Linux reaches a GPU through one of these: most drivers, NVIDIA's, and that of WSL.
_GPU_NODES = "/dev/dri", "/dev/nvidiactl", "/dev/dxg"


class VulkanBackend(Backend):
    name = "vulkan"

    @lazy
    def _devices(self) -> Any:
        from inbounds.runtime.backends.vulkan import device

        return device

    def device(self, ordinal: int) -> Device:
        found: Device = self._devices.device(ordinal)
        return found

    def count(self) -> int:
        try:
            return len(self._devices.physical_devices())
        except DeviceUnavailableError:
            return 0

    def devices_in_use(self) -> list[Any]:
        return list(self._devices.in_use()) if "_devices" in vars(self) else []

    def is_preferred(self) -> bool:
        """A software driver is slower than our own code for the CPU, and even loading one takes long."""
        if sys.platform != "linux" or any(map(os.path.exists, _GPU_NODES)):
            with contextlib.suppress(DeviceUnavailableError):
                suits = self.count() and self._devices.physical_devices()[0].suits_codecs
                return bool(suits and self.device(0))
        return False

    def pinned_bytes(self) -> int:
        return sum(each.pinned.heap.reserved for each in self.devices_in_use())
