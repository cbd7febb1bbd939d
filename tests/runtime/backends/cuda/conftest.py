"""These tests run scripts in new processes: on the mock driver, and on a real GPU where they can."""

import textwrap

import mock_driver
import pytest

PREAMBLE = """
import gc, sys, threading, time
import numpy as np
import inbounds as ib
from mock_driver import Foreign

@ib.kernel
def poke(a, k):
    a[k] = 1

@ib.kernel
def spin(a, trips):
    x = ib.u32(1)
    for _ in range(trips):
        x ^= x << 13
        x ^= x >> 17
        x ^= x << 5
    if not x:
        a[0] = 1

def stall(a):
    "Keeps a real GPU's stream busy for a good part of a second, as a lazy mock's always is."
    spin.forall(1)(a, 1 << 24)

def fault(a, index=12):
    if cuda:
        cuda.fail(index, 4)
    poke.forall(1)(a, index)

def raised(kind, function, *args):
    try:
        function(*args)
    except kind as error:
        return str(error)
    sys.exit(f"{function} raised no {kind}")

def in_thread(function, *args):
    results = []
    thread = threading.Thread(target=lambda: results.append(function(*args)))
    thread.start()
    thread.join()
    return results[0]
"""


def runner(folder, is_real):
    def run(*sources, **options):
        source = PREAMBLE + "".join(map(textwrap.dedent, sources))
        return mock_driver.run(folder, source, is_real=is_real, **options)

    return run


@pytest.fixture
def on_mock(tmp_path):
    return runner(tmp_path, is_real=False)


@pytest.fixture
def on_gpu(tmp_path):
    return runner(tmp_path, is_real=True)


@pytest.fixture(params=["mock", pytest.param("gpu", marks=pytest.mark.gpu)])
def on_either(request, tmp_path):
    return runner(tmp_path, is_real=request.param == "gpu")
