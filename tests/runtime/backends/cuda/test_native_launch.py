"""What the native launch path gives to the driver, seen through stand-ins for its functions."""

import ctypes
import struct

import pytest

from inbounds.codegen.fast_path import cuda_launch
from inbounds.runtime.backends.cuda import native_launch

CONTEXT, HANDLE = 0x1234_5678_9ABC, 0x2345_6789_ABCD
WORD = ctypes.c_uint64


class Driver:
    """`launch` gets the words that the driver's launching function would."""

    def __init__(self, launch, count, current=CONTEXT, capturing=0):
        self.context, self.stack = CONTEXT, [current]
        stand_ins = {
            "cuCtxGetCurrent": (1, lambda at: setattr(WORD.from_address(at), "value", self.stack[-1])),
            "cuCtxPushCurrent": (1, self.stack.append),
            "cuCtxPopCurrent": (1, lambda _: self.stack.pop() and 0),
            "cuStreamIsCapturing": (
                2,
                lambda _, at: setattr(ctypes.c_int.from_address(at), "value", capturing),
            ),
            None: (count, launch),
        }
        self.functions = {
            name: ctypes.CFUNCTYPE(ctypes.c_int, *[WORD] * size)(lambda *args, f=f: f(*args) or 0)
            for name, (size, f) in stand_ins.items()
        }

    def address_of(self, name):
        return ctypes.cast(self.functions.get(name, self.functions[None]), ctypes.c_void_p).value

    def launcher(self, formats):
        argument_block = native_launch.argument_block_for(
            self, "cuLaunchKernelEx", HANDLE, allows_capture=False
        )
        return native_launch.launch([*argument_block, 4, 5, 6, 7], formats)


def test_a_launch_fills_in_the_drivers_own_struct():
    api, seen = pytest.importorskip("cuda.bindings.driver"), []

    def launch(config, function, parameters, extra):
        c = api.CUlaunchConfig(config)
        seen.append((c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ))
        seen.append((c.sharedMemBytes, int(c.hStream), c.numAttrs, function, extra))
        for at, format in zip((WORD * 3).from_address(parameters), "qfd", strict=True):
            seen.extend(struct.unpack_from(format, ctypes.string_at(at, 8)))

    driver = Driver(launch, 4)
    assert driver.launcher("qfd")(2**40, 1, 2, 3, -8, 0.5, 0.1) == 0
    assert seen == [(1, 2, 3, 4, 5, 6), (7, 2**40, 0, HANDLE, 0), -8, 0.5, 0.1]


def test_an_f32_word_does_not_depend_on_the_float_mode():
    torch, seen = pytest.importorskip("torch"), []
    words = [1, 0x007F_FFFF, 0x0080_0000, 0x8000_0000, 0x8000_0003, 0x7F80_0000, 0x3FC0_0000]
    numbers = struct.unpack("7f", struct.pack("7I", *words))

    def launch(config, function, parameters, extra):
        seen.extend(ctypes.c_uint32.from_address(at).value for at in (WORD * 7).from_address(parameters))

    driver = Driver(launch, 4)
    try:
        torch.set_flush_denormal(True)
        driver.launcher("f" * 7)(0, 1, 1, 1, *numbers)
    finally:
        torch.set_flush_denormal(False)
    assert seen == words


def test_a_captured_stream_gets_no_launch():
    seen = []
    driver = Driver(lambda *args: seen.append(args), 4, capturing=1)
    assert (driver.launcher("q")(9, 1, 1, 1, 0), seen) == (cuda_launch.CAPTURING, [])


@pytest.mark.parametrize("current", [CONTEXT, 0, 77])
def test_a_replay_runs_in_its_context_and_gives_the_status(current):
    seen = []
    driver = Driver(lambda *args: seen.append((*args, driver.stack[-1])) or 700, 2, current)
    assert native_launch.replay(driver, HANDLE)(2**40) == 700
    assert (seen, driver.stack) == ([(HANDLE, 2**40, CONTEXT)], [current])
