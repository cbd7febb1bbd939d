"""Compiles every kernel of the codecs and the library for an AMD GPU, with Mesa's RADV driver and no card.

    python tests/compile_for_amd.py
    python tests/compile_for_amd.py --family vega10 library

The kernels are those that `audit/workloads.py` launches on the CPU, in the forms that a GPU gets. None runs
on the driver, which must obey RADV_FORCE_FAMILY, as Mesa 22 to 25 do. VK_DRIVER_FILES names its manifest if
it is not installed. The exit status is 1 if a kernel is refused, or if the workloads missed one.
Three are reached only by the files in INBOUNDS_CORPUS. Each of the codecs' kernels must also become valid
SPIR-V for the poorest GPU that suits every codec.
"""

import argparse
import dataclasses
import math
import os
import shutil
import sys

from assembler import full_name, is_host_kernel
from audit import workloads
from spirv_tools import verify_spirv

import inbounds as ib
from inbounds import compression, image, kernels
from inbounds.kernels import hardware
from inbounds.runtime.backends.vulkan.physical import AMD, CODECS_NEED, physical_devices
from inbounds.runtime.backends.vulkan.pipelines import Pipelines
from inbounds.runtime.backends.vulkan.target import SpirvTarget, shader_of
from inbounds.runtime.device.target import Binary

PACKAGES = {"library": [kernels], "codecs": [compression, image]}


def library(shared_bytes):
    limits = {"shared_memory_per_block": shared_bytes, "shared_memory_per_multiprocessor": shared_bytes}
    return workloads.library([dataclasses.replace(hardware.CPU, **limits)])


def valid_shader(analysed, target):
    (_, *details), code = analysed.passes.compile(target, frozenset(), False, False)
    shader = shader_of(Binary(code, details))
    if shutil.which("spirv-val"):
        verify_spirv(shader.code)
    return shader


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PACKAGES, help=f"some of {', '.join(PACKAGES)}")
    parser.add_argument("--family", default="navi21", help="RADV's name for a chip")
    parser.add_argument("--forms", type=int, default=math.inf, help="the most signatures of one kernel")
    parser.add_argument(
        "--shared-bytes", type=int, help="a lower limit than the chip's, such as NVIDIA's 49152"
    )
    options = parser.parse_args()
    os.environ["RADV_FORCE_FAMILY"] = options.family
    physical = next((each for each in physical_devices() if each.properties["vendorID"] == AMD), None)
    if not physical or physical.lacks:
        return f"the device lacks {physical.lacks}" if physical else "RADV is not among the loader's drivers"
    properties = physical.code_properties()
    properties = dataclasses.replace(properties, shared_bytes=options.shared_bytes or properties.shared_bytes)
    target, pipelines = SpirvTarget(properties), Pipelines(physical.open(), physical)
    print(physical.description, target.properties, sep="\n", flush=True)

    compiled, failures = [], []
    for part in options.parts:
        found = (
            workloads.codec(has_cpu_forms=False)
            if part == "codecs"
            else library(properties.shared_bytes - 16)
        )
        missed = [f"inbounds.{name}" for each in PACKAGES[part] for name in workloads.unreached(each, found)]
        failures += [f"{name} was not reached" for name in missed if not is_host_kernel(name)]
        for analysed in reversed(found):  # The later forms are those of a GPU.
            name = full_name(analysed.function.python)
            if is_host_kernel(name) or compiled.count(name) >= options.forms:
                continue
            try:
                shader = valid_shader(analysed, target)
                pipelines.load(shader.code, shader.subgroup_size, analysed)
                compiled.append(name)
                if part == "codecs":
                    valid_shader(analysed, SpirvTarget(CODECS_NEED))
                print(name, file=sys.stderr, flush=True)
            except (ib.Error, AssertionError) as error:
                failures.append(f"{name}: {error}")
    print(*failures, f"{len(compiled)} forms of {len(set(compiled))} kernels compiled", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    with ib.settings.override(cache=False):
        sys.exit(main())
