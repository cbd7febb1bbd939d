"""Where CUDA cannot be used, the CPU still works and every request for CUDA says what is missing."""

import re

from harness import run_script

SCRIPT = """
    import sys

    {preamble}
    import numpy as np
    import inbounds as ib

    @ib.kernel
    def fill(out):
        out[ib.global_id()] = 3

    out = ib.zeros(4, ib.i32)
    fill.forall(4)(out)
    ib.synchronize()
    assert ib.device_info("cpu").multiprocessors == ib.settings.cpu_threads
    assert out.tolist() == [3] * 4
    assert not [name for name, module in sys.modules.items() if module and name.startswith("cuda.")]

    assert not ib.cuda_available()
    assert [info.name for info in ib.devices() if not info.name.startswith("vulkan")] == ["cpu"]
    messages = set()
    for request in (
        lambda: ib.device("cuda"),
        lambda: ib.device_info("cuda"),
        lambda: ib.empty(1, ib.u8, "cuda:0"),
        lambda: ib.to_device(out, "cuda"),
        lambda: ib.pack([b"a"], "cuda"),
        lambda: ib.synchronize("cuda"),
        ib.Stream,
        ib.Event,
    ):
        try:
            request()
        except ib.DeviceUnavailableError as error:
            messages.add(str(error))
        else:
            sys.exit("a request for CUDA fell back in silence")
    print(*messages, sep="\\0")
"""


def messages(folder, preamble="", **environment):
    return run_script(folder, SCRIPT.format(preamble=preamble), **environment).stdout.split("\0")


def test_without_the_cuda_extra(tmp_path):
    for message in messages(tmp_path, 'sys.modules["cuda"] = sys.modules["nvtx"] = None'):
        assert re.search(r"pip install \S+\[cuda\]", message)


def test_without_a_driver_or_a_visible_gpu(tmp_path):
    for message in messages(tmp_path, CUDA_VISIBLE_DEVICES=""):
        assert re.search(r"(?i)install|CUDA_VISIBLE_DEVICES", message)
