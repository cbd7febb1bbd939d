"""The registry of back ends, which finds a device by its name. `backends/__init__.py` has the rows."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from inbounds.runtime.device import scope
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.features import DeviceInfo
from inbounds.runtime.device.interface import Device
from inbounds.support.errors import DeviceUnavailableError


class Backend(ABC):
    """A family of devices. Making one must not load its driver, because `import inbounds` makes them all."""

    name: str
    """The prefix of the devices' names, such as "cuda"."""
    code_generator: str | None = None
    """The module of `inbounds.codegen` to load with the compiler, unless the target loads its own."""
    host_device: Device | None = None
    """The CPU back end's only device. Every other back end is an accelerator, whose devices have numbers."""
    dlpack_types: tuple[int, ...] = ()
    """The DLPack device type codes of the memory that the back end's kernels can use."""
    torch_flag: str | None = None
    """The attribute of a torch tensor that is true if the tensor is on one of these devices."""

    @abstractmethod
    def device(self, ordinal: int) -> Device:
        """Returns the device with this number. Raises DeviceUnavailableError, with the fix, if unusable."""

    @abstractmethod
    def count(self) -> int:
        """Returns the number of devices, whether or not they are usable. This may load the driver."""

    def devices(self) -> list[Device]:
        """Returns every usable device."""
        found = []
        for ordinal in range(self.count()):
            with contextlib.suppress(DeviceUnavailableError):
                found.append(self.device(ordinal))
        return found

    @abstractmethod
    def devices_in_use(self) -> Sequence[Device]:
        """Returns the devices on which this process has done any work. This must not load the driver."""

    def current_device(self) -> Device:
        """Returns the device that the back end's name means without a number, outside any stream or graph."""
        return self.device(0)

    def is_preferred(self) -> bool:
        """Returns whether the device "auto" should mean this accelerator."""
        return False

    def pinned_bytes(self) -> int:
        """Returns the size of the back end's pool of pinned host memory."""
        return 0

    def describe_foreign_array(self, value: Any) -> Buffer | None:
        """Describes an array whose type or protocol only this back end knows, and returns None for others."""
        return None

    def library_streams(self) -> Mapping[Hashable, Any]:
        """Returns this thread's current streams in other libraries, for `WorkScope.caller_streams`."""
        return {}


BACKENDS: dict[str, Backend] = {}
ACCELERATORS: list[Backend] = []


def register(backend: Backend) -> None:
    BACKENDS[backend.name] = backend
    if not backend.host_device:
        ACCELERATORS.append(backend)


def resolve(name: object) -> Device:
    """Returns the device for a name, or for anything that prints as one, such as a `torch.device`."""
    text = str(name)
    if text == "auto":
        text = next((backend.name for backend in ACCELERATORS if backend.is_preferred()), "cpu")
    if backend := BACKENDS.get(text):
        if backend.host_device:
            return backend.host_device
        enclosing = scope.enclosing_device()
        return enclosing if enclosing and enclosing.backend == text else backend.current_device()
    prefix, _, ordinal = text.partition(":")
    if (backend := BACKENDS.get(prefix)) and not backend.host_device and ordinal.isdecimal():
        return backend.device(int(ordinal))
    *others, last = ['"cpu"', *(f'"{each.name}{number}"' for each in ACCELERATORS for number in ("", ":N"))]
    raise ValueError(f"there is no device {name!r}; use {', '.join(others)} or {last}")


def device(name: object) -> str:
    """Returns a device's full name, such as "cuda:0".

    Raises DeviceUnavailableError, with the fix, if the device cannot be used.
    """
    return resolve(name).name


def device_info(device: object) -> DeviceInfo:
    """Describes one device and touches no other, so asking about "cpu" leaves CUDA alone."""
    return resolve(device).info


def devices(backend: str | None = None) -> list[DeviceInfo]:
    """Describes the CPU and each GPU that can be used, or only those of one back end, such as "cuda".

    Listing a back end's devices initialises its driver.
    """
    if backend is not None and backend not in BACKENDS:
        raise ValueError(f"there is no back end {backend!r}; there are {', '.join(BACKENDS)}")
    chosen = BACKENDS.values() if backend is None else [BACKENDS[backend]]
    return [each.info for one in chosen for each in one.devices()]
