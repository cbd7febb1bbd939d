import dataclasses

import pytest
from gpus import IS_VULKAN, VULKAN

from inbounds.runtime.backends.vulkan.target import SpirvTarget
from inbounds.runtime.device import registry


@pytest.fixture(autouse=True)
def shaders_run_only_when_asked(request):
    if request.node.get_closest_marker("vulkan") and not IS_VULKAN:
        pytest.skip("a driver takes long to compile these shaders; `make test-vulkan` runs them")


@pytest.fixture
def claim(monkeypatch):
    """Changes the properties for which the Vulkan device's kernels are compiled."""
    device = registry.resolve(VULKAN)

    def change(**properties):
        monkeypatch.setattr(
            device, "target", SpirvTarget(dataclasses.replace(device.target.properties, **properties))
        )

    return change


@pytest.fixture
def lanes(claim):
    """Makes the device's subgroups the warps, however wide they are, and gives their width."""
    device = registry.resolve(VULKAN)
    width = device.target.properties.subgroup_size or device.physical.properties["subgroupSize"]
    if width > 32 or not device.target.properties.maximal_reconvergence:
        pytest.skip("needs maximal reconvergence, and subgroups of at most 32")
    claim(subgroup_size=width)
    return width
