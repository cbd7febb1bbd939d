"""Which device a launch goes to, and what happens to a host array among GPU arrays."""

import numpy as np
import pytest
from harness import run_script

import inbounds as ib

pytestmark = pytest.mark.gpu


@ib.kernel
def mix(out, pair, files):
    i = ib.global_id()
    out[i] = pair[0][i] + files[0][i]
    pair[1][i] = i


def arguments():
    there = ib.to_device(np.full(3, 10, np.int32), "cuda")
    return np.zeros(6, np.int32)[::2], (there, np.zeros(3, np.int32)), [b"\1\2\3"]


def test_a_host_array_is_refused_with_the_fix():
    with pytest.raises(ib.LaunchError, match=r"`out` is on cpu and `pair\[0\]` is on cuda:0.*ib.to_device"):
        mix.forall(3)(*arguments())


def test_the_fallback_copies_there_and_back():
    out, pair, files = arguments()
    with ib.settings.override(host_fallback=True):
        mix.forall(3)(out, pair, files)
        assert (out.tolist(), pair[1].tolist()) == ([11, 12, 13], [0, 1, 2])
        with pytest.raises(ib.LaunchError, match="overlaps"):
            mix.forall(3)(out, (pair[0], out), files)
        with pytest.raises(ib.LaunchError, match="read-only"):
            mix.forall(3)(bytes(3), pair, files)


def test_the_fallback_warns_once(tmp_path):
    script = """
        import numpy as np
        import inbounds as ib

        @ib.kernel
        def move(out, source):
            out[0] = source[0]

        for _ in range(3):
            move.forall(1)(np.zeros(1), ib.zeros(1, ib.f64, "cuda"))
    """
    assert run_script(tmp_path, script, INBOUNDS_HOST_FALLBACK="1").stderr.count("TIMINGS") == 1


def test_a_kernel_without_arrays_runs_on_the_enclosing_stream():
    @ib.kernel
    def check(n):
        assert n > 0

    with pytest.raises(ib.AssertError, match=", cpu"):
        check.forall(1)(0)
    with pytest.raises(ib.AssertError, match=", cuda:0"), ib.Stream("cuda") as stream:
        check.forall(1)(0)
        stream.synchronize()


def test_a_launch_that_prints_raises_its_own_fault(capsys):
    @ib.kernel
    def talk(a, k):
        print("before")
        a[k] = 1

    with pytest.raises(ib.BoundsError):
        talk.forall(1)(ib.zeros(1, ib.u8, "cuda"), 1)
    assert capsys.readouterr().out == "before\n"


def test_the_automatic_device_is_the_gpu_if_there_is_one_or_it_is_required():
    with ib.settings.override(require_cuda=False):
        assert ib.device("auto") == (ib.device("cuda") if ib.cuda_available() else "cpu")
    if not ib.cuda_available():
        with ib.settings.override(require_cuda=True), pytest.raises(ib.DeviceUnavailableError):
            ib.device("auto")
