"""Keeps LLVM, which takes most of the suite's time, from work that would show nothing new."""

import dataclasses

import pytest

from inbounds.batching import features
from inbounds.ir import ops
from inbounds.runtime.backends.cpu.target import CpuTarget


def _is_only_for_tests(request):
    """Whether the CPU runs this code only to test the order of its threads, or a codec's GPU kernel."""
    is_emulated = features.runs_warps("cpu") and request.program.ops(ops.COLLECTIVES)
    return request.reverse_threads or bool(is_emulated)


@pytest.fixture(scope="session", autouse=True)
def quick_compiles():
    """Such code gets the short list of passes."""
    compile_for_cpu = CpuTarget.compile

    def compile(self, request):
        if request.options.opt_level > 1 and _is_only_for_tests(request):
            request = request._replace(options=dataclasses.replace(request.options, opt_level=1))
        return compile_for_cpu(self, request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuTarget, "compile", compile)
        yield
