"""Launches from several threads, and from forked processes."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import BACKENDS, out_of_bounds, run_script, wait_for_python

import inbounds as ib
from inbounds.codegen.cpu import native


def test_many_threads_compile_launch_and_fault_at_once(device):
    @ib.kernel
    def kernel(out, value, last):
        i = ib.global_id()
        out[last if i == 777 else i] = value

    start = threading.Barrier(8)

    def work(number):
        dtype = (np.int32, np.int64)[number % 2]
        start.wait()
        with ib.Stream(device) as stream:
            out = ib.zeros(5000 + number, dtype, device)
            for turn in range(20):
                with out_of_bounds("out[last if i == 777 else i]", -1 - number, out.shape):
                    kernel.forall(len(out))(out, 0, -1 - number)
                    stream.synchronize()
                kernel.forall(len(out))(out, number + turn, 777)
                assert (out.numpy() == number + turn).all()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_cpu_launch_releases_the_gil():
    flags = np.zeros(3, np.int32)
    with ThreadPoolExecutor(1) as pool:
        launch = pool.submit(wait_for_python.forall(1), flags, BACKENDS["cpu"].patience)
        while not flags[0] and not launch.done():
            time.sleep(0.001)
        flags[1] = 1
        launch.result()
    assert flags[2] == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_compiles_and_launches(tmp_path):
    script = """
        import os
        import signal
        import threading

        import numpy as np
        import inbounds as ib

        @ib.kernel
        def fill(out, value: ib.Const):
            out[ib.global_id()] = value

        def check(value):
            out = np.zeros(1 << 20, np.int32)
            fill.forall(len(out))(out, value)
            return (out == value).all()

        def keep_compiling():
            value = 100
            while not stop.is_set():
                assert check(value := value + 1)

        assert check(1)
        stop = threading.Event()
        busy = threading.Thread(target=keep_compiling)
        busy.start()
        for turn in range(6):
            if (child := os.fork()) == 0:
                signal.alarm(15)
                os._exit(0 if check(1) and check(2 + turn) else 1)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        stop.set()
        busy.join()
        assert check(50)
    """
    result = run_script(tmp_path, script, "-W", "ignore::DeprecationWarning")
    assert (result.stdout.split(), result.stderr) == (["0"] * 6, "")


def test_a_kernel_is_analysed_while_another_is_in_llvm(monkeypatch):
    @ib.kernel
    def fill(out, value: ib.Const):
        out[ib.global_id()] = value

    out, compile_object, was_stuck = np.zeros(3), native.compile_object, []

    def meanwhile(*args):
        other = threading.Thread(target=fill.forall(0), args=(out, 2))
        other.start()
        other.join(20)
        was_stuck.append(other.is_alive())
        return compile_object(*args)

    monkeypatch.setattr(native, "compile_object", meanwhile)
    with ib.settings.override(cache=False):
        fill.forall(3)(out, 1)
    assert (was_stuck[0], out.tolist(), len(fill._analysed)) == (False, [1] * 3, 2)
    assert gc.isenabled()


def test_a_profile_may_start_at_any_moment_of_anothers_end():
    """A trace function stands in for a thread that is switched to as a call returns."""
    started = []

    def interrupt(frame, event, _):
        if event == "return":
            started.append(ib.profile().__enter__())
        return interrupt

    first, earlier = ib.profile().__enter__(), sys.gettrace()
    sys.settrace(interrupt)
    try:
        first.__exit__()
    finally:
        sys.settrace(earlier)
    with ib.span("seen"):
        pass
    for profile in started:
        profile.__exit__()
    assert {len(profile.rows) for profile in started} == {1}
