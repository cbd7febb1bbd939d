"""What needs no driver: the declarations, the free lists, and choosing from a device's claims."""

import ctypes
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import run_script

import inbounds as ib
from inbounds.codegen.fast_path import vulkan_submitter
from inbounds.codegen.vulkan.interface import REQUIRED_FEATURES
from inbounds.runtime.backends.vulkan import api, backend, driver
from inbounds.runtime.backends.vulkan.heaps import FreeRanges, memory_type
from inbounds.runtime.backends.vulkan.physical import AMD, CODECS_NEED, PhysicalDevice


def _claims():
    """Yields C expressions, each with the value that our declarations give it."""
    for name, structure in api.STRUCTURES.items():
        yield f"sizeof(Vk{name})", ctypes.sizeof(structure)
        for member in {member for member, _ in structure._fields_} - {"_"}:
            yield f"offsetof(Vk{name}, {member})", getattr(structure, member).offset
            yield f"sizeof(((Vk{name} *)0)->{member})", getattr(structure, member).size
    yield from ((f"VK_{result.name}", result.value) for result in api.Result)
    yield from ((f"VK_{name}", value) for name, value in vars(api).items() if isinstance(value, int))
    prefixes = "STRUCTURE_TYPE", "COMMAND_BUFFER", "PIPELINE_STAGE", "TIMEOUT"
    yield from ((f"VK_{name}", v) for name, v in vars(vulkan_submitter).items() if name.startswith(prefixes))


def test_the_declarations_are_those_of_the_headers():
    folders = [Path(prefix, "include") for prefix in (os.environ.get("VULKAN_SDK", "/usr"), "/usr")]
    folder = next((each for each in folders if (each / "vulkan/vulkan_core.h").exists()), None)
    if not (folder and shutil.which("cc")):
        pytest.skip("needs a C compiler and Vulkan's headers, in /usr or under VULKAN_SDK")
    header, claims = (folder / "vulkan/vulkan_core.h").read_text(), list(_claims())
    tags = {word.strip(",").replace("_", ""): word for word in header.split() if "VK_STRUCTURE_TYPE_" in word}
    claims += [
        (tags[f"VKSTRUCTURETYPE{name.upper()}"].strip(","), structure.structure_type)
        for name, structure in api.STRUCTURES.items()
        if structure.structure_type is not None
    ]
    lines = [f'_Static_assert({text} == {value}, "{text} is not {value}");' for text, value in claims]
    result = subprocess.run(
        ["cc", "-fsyntax-only", "-I", folder, "-x", "c", "-"],
        input="\n".join(["#include <stddef.h>", "#include <vulkan/vulkan_core.h>", *lines]),
        capture_output=True,
        text=True,
    )
    assert len(claims) > 500 and not result.returncode, result.stderr


@pytest.mark.parametrize("base", [1 << 40, -(1 << 47)], ids=["low", "top bit set"])
def test_free_ranges_never_give_a_byte_twice_and_join_again(base):
    chance, ranges, taken = random.Random(0), FreeRanges(), {}
    ranges.add(base, 1000)
    for _ in range(2000):
        if taken and chance.random() < 0.45:
            ranges.add(start := chance.choice(list(taken)), taken.pop(start))
        elif start := ranges.take(size := chance.randint(1, 60)):
            assert base <= start <= base + 1000 - size
            assert all(start + size <= other or other + length <= start for other, length in taken.items())
            taken[start] = size
        else:
            assert max(ranges.size_at.values(), default=0) < size
    for start, size in taken.items():
        ranges.add(start, size)
    assert ranges.by_size == [(1000, base)]


@pytest.mark.parametrize(
    ("flags", "device", "host"),
    [
        pytest.param([0, 1, 6, 14, 7], 1, 3, id="a discrete GPU"),
        pytest.param([0xC1, 0xCE, 7, 1, 6, 14], 3, 5, id="memory for debugging comes first"),
        pytest.param([7, 15], 0, 1, id="unified memory"),
        pytest.param([1, 11, 7], 0, 2, id="cached memory is not coherent"),
    ],
)
def test_memory_types(flags, device, host):
    assert [memory_type(flags, -1, for_host) for for_host in (False, True)] == [device, host]
    with pytest.raises(ib.DeviceError, match="no host memory"):
        memory_type(flags, 0, for_host=True)


def claiming(families=((15, 1),), features=(), **properties):
    device = object.__new__(PhysicalDevice)
    device.families = [SimpleNamespace(queueFlags=flags, queueCount=count) for flags, count in families]
    device.features = frozenset(features)
    device.properties = {"apiVersion": api.API_VERSION_1_2, "deviceType": 2, **properties}
    return device


def test_queues_come_from_the_families_that_do_not_draw():
    families = (15, 16), (12, 2), (14, 8), (0x2C, 1)  # The last decodes video.
    assert list(claiming(families).queue_counts.items()) == [(2, 8), (1, 2)]
    assert claiming(families, deviceType=api.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU).queue_counts == {2: 8}
    assert claiming().queue_counts == {0: 1}


def test_a_device_is_told_what_it_lacks():
    assert claiming(apiVersion=1 << 22 | 1 << 12).lacks == "Vulkan 1.2 (it has 1.1)"
    lacks = claiming(features=["shaderInt8"], families=[(4, 1)]).lacks
    assert "shaderInt64" in lacks and "a compute queue" in lacks and "shaderInt8" not in lacks


def test_auto_never_means_vulkan():
    vulkan = backend.VulkanBackend()
    physical = claiming(features=[*REQUIRED_FEATURES, "timelineSemaphore"], deviceType=2, vendorID=AMD)
    physical.code_properties = lambda: CODECS_NEED
    vars(vulkan)["_devices"] = SimpleNamespace(physical_devices=lambda: [physical], device=lambda _: True)
    assert vulkan.count() == 1 and not vulkan.is_preferred()


def test_errors_of_the_driver():
    with pytest.raises(ib.OutOfMemoryError, match="vkAllocateMemory failed with VK_ERROR_OUT_OF_DEVICE"):
        driver.check("vkAllocateMemory", -2)
    with pytest.raises(ib.DeviceError, match=r"VK_ERROR_DEVICE_LOST.*cannot be used again"):
        driver.check("a submission", -4)


@pytest.mark.skipif(sys.platform != "linux", reason="needs the loader's variable for its drivers")
def test_only_asking_for_vulkan_loads_it(tmp_path):
    source = """
        import sys
        import inbounds as ib

        ib.zeros(4, ib.u8), ib.synchronize(), ib.release_memory()
        loaded = {name.rpartition(".")[2] for name in sys.modules if "vulkan" in name}
        assert loaded == {"vulkan", "backend"}, loaded
        try:
            ib.device("vulkan")
        except ib.DeviceUnavailableError as error:
            print(error)
        assert not [each for each in ib.devices() if "vulkan" in each.name]
    """
    absent = str(tmp_path / "absent.json")
    printed = run_script(tmp_path, source, VK_DRIVER_FILES=absent, VK_ICD_FILENAMES=absent).stdout
    assert "Vulkan is not available" in printed and 'or use device="cpu"' in printed
