import dataclasses

import pytest
from gpus import VULKAN

from inbounds.runtime.backends.vulkan.target import SpirvTarget
from inbounds.runtime.device import registry


@pytest.fixture
def claim(monkeypatch):
    """Changes the properties for which the Vulkan device's kernels are compiled."""
    device = registry.resolve(VULKAN)

    def change(**properties):
        monkeypatch.setattr(
            device, "target", SpirvTarget(dataclasses.replace(device.target.properties, **properties))
        )

    return change
