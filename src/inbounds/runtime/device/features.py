"""The public description of a device: what it can do, and its limits."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True, kw_only=True)
class DeviceFeatures:
    """What a device can do. Code chooses its kernels and grids from these, never from the device's name.

    The defaults promise nothing, so a back end states each feature that its devices have.
    """

    host_memory: bool = False
    """The device's arrays are the host's: NumPy reads them in place, and no staging or copy is needed."""

    hardware_warps: bool = False
    """A block's threads run side by side. Without this, serial kernels that vectorise are the faster ones."""

    warp_size: int = 32
    """The number of lanes in a warp, whether the hardware has warps or the back end emulates them."""

    f64: bool = False
    """Kernels may compute in `f64`."""

    shared_bytes: int = 0
    """The most shared memory that one block may use."""

    graphs: bool = False
    """The driver replays an `ib.graph` as one submission. Without this, its steps are run one by one."""

    blocks_may_wait: bool = False
    """A block may spin until an earlier block has stored a value, because that block keeps running."""


@dataclass(frozen=True)
class DeviceInfo:
    """What a device is, and the limits by which grids and tiles are sized. Memory is in bytes.

    A multiprocessor of the CPU is one of the `cpu_threads`, which runs one block at a time.
    """

    name: str
    description: str
    memory: int
    compute_capability: tuple[int, int] | None = None
    driver_version: tuple[int, int] | None = None  # The newest CUDA that the driver supports.
    _: KW_ONLY
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_memory_per_block: int
    shared_memory_per_multiprocessor: int
    features: DeviceFeatures = DeviceFeatures()
