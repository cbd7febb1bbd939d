"""Dropped kernels free their code on the CPU, but only once nothing can run it."""

import ctypes
import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import BACKENDS, run_script

import inbounds as ib
from inbounds.codegen import llvm
from inbounds.codegen.cpu import linker, native
from inbounds.runtime.compile import specialisation


@pytest.fixture(autouse=True)
def nothing_else_holds_kernels(monkeypatch):
    monkeypatch.setattr(specialisation, "observers", [])


def is_executable(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions = line.split()[:2]
        low, high = (int(end, 16) for end in span.split("-"))
        if low <= address < high:
            return "x" in permissions
    return False


def define(value):
    @ib.kernel
    def wait_and_set(flags, patience):
        ib.atomic_store(flags, 0, 1)
        for _ in range(patience):
            if ib.atomic_load(flags, 1):
                flags[2] = value
                return

    return wait_and_set


def run(kernel):
    """Gives what the kernel sets, and the address of its code."""
    flags = np.ones(3, np.int32)
    for _ in range(3):  # which makes a fast path
        kernel.forall(1)(flags, 1)
    ((analysed,),) = kernel._analysed.values()
    (code,) = analysed.specialisations.values()
    return flags[2], code.loaded.address


def test_identical_kernels_share_their_code_until_the_last_is_dropped():
    first, second, other = define(101), define(101), define(102)
    (_, address), (_, others) = run(first), run(other)
    assert run(second) == (101, address) and others != address
    del first, other
    gc.collect()
    assert (is_executable(address), is_executable(others), run(second)) == (True, False, (101, address))
    del second
    gc.collect()
    assert not is_executable(address)


def test_a_graph_and_a_running_launch_keep_the_code():
    flags, kernel = np.zeros(3, np.int32), define(103)
    _, address = run(kernel)
    with ib.graph("cpu") as graph:
        kernel.forall(1)(flags, BACKENDS["cpu"].patience)
    del kernel
    gc.collect()
    with ThreadPoolExecutor(1) as pool:
        replay = pool.submit(graph.launch().sync)
        del graph
        while not (flags[0] or replay.done()):
            os.sched_yield()
        gc.collect()
        assert is_executable(address)
        flags[1] = 1
        replay.result()
    gc.collect()
    assert (flags[2], is_executable(address)) == (103, False)


def test_code_that_is_dropped_during_a_compile_is_freed_after_it():
    kernels = [define(104)]
    _, address = run(kernels[0])
    with llvm.session():
        dropper = threading.Thread(target=lambda: (kernels.clear(), gc.collect()))
        dropper.start()
        dropper.join(20)
        assert not dropper.is_alive() and is_executable(address)
    assert not is_executable(address)


def test_a_library_outlives_the_jit_that_linked_it():
    code = native.compile_object("define i32 @seven() { ret i32 7 }", 1)
    kept = linker.load(code, "seven")
    for number in range(70):
        linker.load(code + bytes(1 + number), "seven")
    assert ctypes.CFUNCTYPE(ctypes.c_int)(kept.addresses[0])() == 7


def test_compiling_and_loading_leave_nothing_on_the_heap(tmp_path):
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc's mallinfo2")
    script = """
        import ctypes
        from inbounds.codegen.cpu import linker, native

        class Usage(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = Usage

        def work(numbers):
            for number in numbers:
                text = f"define i32 @f{number}() {{ ret i32 {number} }}"
                linker.load(native.compile_object(text, 1 + number % 3), f"f{number}")
            return mallinfo().counts[7]

        before = work(range(64))
        print((work(range(64, 192)) - before) // 128)
    """
    assert int(run_script(tmp_path, script).stdout) < 2000


def test_a_dropped_kernel_lets_go_of_its_closure():
    def launch(table):
        @ib.kernel
        def kernel(out):
            out[0] = table[1]

        for _ in range(3):
            kernel.forall(1)(np.zeros(1))
        return weakref.ref(table.array)

    watched = launch(ib.table([1.0, 2.0]))
    gc.collect()
    assert watched() is None
