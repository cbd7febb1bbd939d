"""Keeps LLVM, which takes most of the suite's time, from work that would show nothing new.

A kernel's level must not depend on which test compiles it first. So the `opt_level` marker applies only to
kernels that test files define, and it marks whole files.
"""

import dataclasses
from pathlib import Path

import pytest

import inbounds as ib
from inbounds.batching import features
from inbounds.ir import ops
from inbounds.runtime.backends.cpu.target import CpuTarget

_PACKAGE, _HELPERS = Path(ib.__file__).parent, Path(__file__).parent
# A CPU runs these only under the tests' devices `cpu-tiles` and `gpu-config-on-cpu`.
_GPU_KERNELS = {
    "direct.resample",
    "histogram._count_tiles",
    "onesweep._count_digits",
    "onesweep._sort_tile",
    "scan._scan_tile",
}


def _highest_level(request, marked):
    """The highest level that is worth its time. The package's kernels for the CPU keep the real one."""
    program, source = request.program, Path(request.program.body.where.filename)
    if request.reverse_threads:  # It tests the order of threads, and its twin tests the optimiser.
        return 0
    is_emulated = features.runs_warps("cpu") and program.ops(ops.COLLECTIVES)
    if is_emulated or f"{source.stem}.{program.name}" in _GPU_KERNELS:
        return 1
    return 3 if source.is_relative_to(_PACKAGE) or source.parent == _HELPERS else marked


@pytest.fixture(scope="module", autouse=True)
def quick_compiles(request):
    marker, compile_for_cpu = request.node.get_closest_marker("opt_level"), CpuTarget.compile

    def compile(self, request):
        level = min(request.options.opt_level, _highest_level(request, marker.args[0] if marker else 3))
        options = dataclasses.replace(request.options, opt_level=level)
        return compile_for_cpu(self, request._replace(options=options))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuTarget, "compile", compile)
        yield
