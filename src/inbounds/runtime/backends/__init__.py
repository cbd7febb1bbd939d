"""The back ends, which are the only code that calls a driver, and the registry's row for each of them."""

from inbounds.runtime.backends.cpu.device import HOST, CpuBackend
from inbounds.runtime.backends.cuda.backend import CudaBackend
from inbounds.runtime.backends.vulkan.backend import VulkanBackend
from inbounds.runtime.device import registry

__all__ = ["HOST"]

registry.register(CpuBackend())
registry.register(CudaBackend())
registry.register(VulkanBackend())
