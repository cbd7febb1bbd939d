"""Holds every shader that the tests compile to `spirv-val`, where that is installed."""

import shutil
import subprocess

import pytest

import inbounds as ib
from inbounds.runtime.backends.vulkan.target import SpirvTarget, shader_of


def verify_spirv(code):
    result = subprocess.run(["spirv-val", "--target-env", "vulkan1.2", "-"], input=code, capture_output=True)
    assert not result.returncode, f"spirv-val refuses the shader:\n{result.stderr.decode()}"


@pytest.fixture(scope="session", autouse=True)
def shaders_are_valid():
    compile_for_vulkan, has_tool = SpirvTarget.compile, bool(shutil.which("spirv-val"))
    assert has_tool or not ib.settings.vulkan_validation, "INBOUNDS_VULKAN_VALIDATION needs spirv-val"

    def compile(self, request):
        binary = compile_for_vulkan(self, request)
        if has_tool:
            verify_spirv(shader_of(binary).code)
        return binary

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SpirvTarget, "compile", compile)
        yield
