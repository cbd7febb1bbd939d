"""The Vulkan back end's entry in the registry. It loads the rest of the back end at the first use."""

from __future__ import annotations

from typing import Any

from inbounds.runtime.device.interface import Device
from inbounds.runtime.device.registry import Backend
from inbounds.support.errors import DeviceUnavailableError
from inbounds.support.lazy import lazy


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

    def pinned_bytes(self) -> int:
        return sum(each.pinned.heap.reserved for each in self.devices_in_use())
