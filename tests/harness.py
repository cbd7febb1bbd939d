"""Runs a kernel on any back end between guard bytes, and checks where an error points."""

import contextlib
import ctypes
import gc
import itertools
import linecache
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from gpus import VULKAN
from numpy.lib.array_utils import byte_bounds

import inbounds as ib
from inbounds.runtime.launch.execution import HostCall
from inbounds.runtime.launch.partitions import Partition
from inbounds.runtime.memory.buffers import describe

GUARD_SIZE = 256
GUARD_BYTE = 0x5A


@dataclass
class Backend:
    """One way to run kernels. Tests give it NumPy arrays, and find their results in them."""

    name: str
    device: str
    # Iterations of a spin loop that take a few seconds here. Every spin has this bound, so none can hang.
    patience: int
    settings: dict = field(default_factory=dict)

    def forall(self, kernel, shape):
        return lambda *args: self._launch(kernel.forall(shape), args)

    def grid(self, kernel, blocks, threads):
        return lambda *args: self._launch(kernel[blocks, threads], args)

    def tiled(self, kernel, threads):
        return lambda *args: self._launch(kernel.tiled(threads), args)

    def _launch(self, launcher, args):
        arena = Arena(args, self.device)
        try:
            with ib.settings.override(**self.settings):
                launcher(*arena.stage(args))
            ib.synchronize(self.device)
        finally:
            arena.collect()

    def check(self, function, *columns, expect=None, dtype=np.int64):
        """Compiles `function`, calls it on each row of `columns`, and compares the results with `expect`'s.

        By default `expect` is the function itself, run by Python. It gets integers as Python's own.
        """
        columns = tuple(np.array(column) for column in columns)
        rows = list(zip(*(c if c.dtype.kind == "f" else c.tolist() for c in columns), strict=True))
        with np.errstate(all="ignore"):
            expected = np.array([(expect or function)(*row) for row in rows], dtype)
        out = np.zeros_like(expected)
        self.forall(_tabulate, len(rows))(out, ib.function(function), columns)
        assert_same(out, expected, rows)

    def thin(self, cases):
        """All of many cases where that is cheap, and a sample of them in the interpreter."""
        return np.ascontiguousarray(cases[::37]) if self.settings.get("interpret") else cases


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("interpreter", "cpu", 1 << 16, {"interpret": True, "detect_races": True}),
        Backend("cpu", "cpu", 1 << 33),
        Backend("cpu-reversed", "cpu", 1 << 33, {"reverse_threads": True}),
        Backend("cuda", "cuda", 1 << 23),
        Backend(VULKAN, VULKAN, 1 << 23),
    )
}

# For kernels that race, or read unwritten memory, on purpose.
UNWATCHED = Backend("interpreter", "cpu", 1 << 16, {"interpret": True})


@ib.kernel
def _tabulate(out, function: ib.Const, columns):
    i = ib.global_id()
    results = function(*tuple(column[i] for column in columns))
    if out.ndim == 1:
        out[i] = results
    else:
        for k, result in enumerate(results):
            out[i, k] = result


class Arena:
    """One buffer that holds copies of a launch's arrays, with guard bytes round each.

    What is copied is the array that owns the memory, to a 256-byte boundary. So views keep their strides,
    their offsets and their overlaps, and the owner's bytes that no argument covers are guards as well.
    """

    def __init__(self, args, device):
        self.device = device
        self.arrays = list(_arrays_in(args))
        self.owners = {byte_bounds(owner): owner for owner in map(_owner, self.arrays)}
        self.starts, size = {}, GUARD_SIZE
        for low, high in self.owners:
            self.starts[low, high] = size
            size += high - low + -(high - low) % GUARD_SIZE + GUARD_SIZE
        self.before = np.full(size, GUARD_BYTE, np.uint8)
        for (low, high), start in self.starts.items():
            ctypes.memmove(self.before.ctypes.data + start, low, high - low)
        self.buffer = ib.empty(size, np.uint8, device)
        ib.copy(self.buffer, self.before)

    def offset(self, array):
        bounds = byte_bounds(_owner(array))
        return self.starts[bounds] + (array.ctypes.data - bounds[0] if array.size else 0)

    def stage(self, argument):
        if isinstance(argument, list | tuple):
            return type(argument)(map(self.stage, argument))
        if isinstance(argument, Partition):
            return ib.partition(self.stage(argument.array), argument.tile_shape)
        if not isinstance(argument, np.ndarray):
            return argument
        offset = self.offset(argument)
        if self.device == "cpu":
            view = np.ndarray(argument.shape, argument.dtype, self.buffer, offset, argument.strides)
            view.flags.writeable = argument.flags.writeable
            return view
        if argument.flags.c_contiguous and argument.flags.writeable:
            return self.buffer[offset : offset + argument.nbytes].view(argument.dtype).reshape(argument.shape)
        return gpu_view(self.buffer, offset, argument)

    def collect(self):
        after = self.buffer.numpy()
        changed = after != self.before
        for array in self.arrays:
            if array.size and array.flags.writeable:
                shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
                np.ndarray(shape, bool, changed, self.offset(array), strides)[...] = False
        assert not changed.any(), f"guard bytes changed at {np.flatnonzero(changed)[:8]}"
        for (low, high), owner in self.owners.items():
            if owner.flags.writeable:
                ctypes.memmove(low, after.ctypes.data + self.starts[low, high], high - low)


def gpu_view(buffer, offset, like):
    """A GPU's memory of `buffer` from `offset` on, with the layout and the write permission of `like`."""
    if buffer.device.startswith("cuda"):
        return ForeignArray(buffer, offset, like)
    whole = describe(buffer)  # No other library has Vulkan's arrays, so the runtime's description stands in.
    layout = {"shape": like.shape, "strides": like.strides, "dtype": like.dtype}
    return replace(whole, address=whole.address + offset, readonly=not like.flags.writeable, **layout)


class ForeignArray:
    """GPU memory of `buffer` from `offset` on, laid out as `like`, and known only by the array interface."""

    def __init__(self, buffer, offset, like):
        self.buffer = buffer
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": like.shape,
            "strides": like.strides,
            "typestr": like.dtype.str,
            "descr": like.dtype.descr,
            "data": (buffer.__cuda_array_interface__["data"][0] + offset, not like.flags.writeable),
        }


def _arrays_in(argument):
    if isinstance(argument, np.ndarray):
        yield argument
    elif isinstance(argument, Partition):
        yield argument.array
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from _arrays_in(item)


def _owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def product(*columns):
    """Columns whose rows are every combination of the given ones' items."""
    return [grid.flatten() for grid in np.meshgrid(*columns, indexing="ij")]


def assert_same(actual, expected, inputs=None):
    """Equality that tells the two zeros apart, and takes any NaN for any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    same = actual == expected
    if actual.dtype.kind == "f":
        same = same & (np.signbit(actual) == np.signbit(expected)) | np.isnan(actual) & np.isnan(expected)
    wrong = [tuple(index) for index in np.argwhere(~same).tolist()]
    lines = [
        f"{list(index)} is {actual[index]}, not {expected[index]}"
        + ("" if inputs is None else f", for {inputs[index[0]]}")
        for index in wrong[:8]
    ]
    if wrong:
        pytest.fail("\n".join([f"{len(wrong)} of {actual.size} differ:", *lines]))


@contextlib.contextmanager
def watched(natively=()):
    """Launches in it raise their races. Gives a set that collects the names of the kernels that it watches.

    Kernels named in `natively` are too slow for the interpreter, and must be launched with one thread.
    """
    names, run = set(), HostCall.run

    def noting(call):
        if call.name in natively:
            assert call.domain == (1,)
            call.interprets, call.site_table = False, call.code.loaded.site_table
        elif call.interprets and call.detects_races and not call.is_empty:
            names.add(call.name)
        gc.disable()  # It would only walk the bytes' histories, again and again.
        try:
            run(call)
        finally:
            gc.enable()

    # The interpreter has no use for the prover's findings.
    with ib.settings.override(detect_races=True, checks="in_place"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(HostCall, "run", noting)
        yield names


@dataclass
class Frame:
    """One entry of the traceback in an error's message."""

    filename: str
    lineno: int
    function: str
    line: str
    underlined: str


_FRAME = re.compile(r'  File "(.+)", line (\d+), in ([^\s]+).*\n    (.*)\n    ( *)(\^+)')


def frames(error):
    return [
        Frame(filename, int(lineno), function, line, line[len(indent) : len(indent + carets)])
        for filename, lineno, function, line, indent, carets in _FRAME.findall(str(error))
    ]


@contextlib.contextmanager
def raises_at(kind, source, match=None, **attributes):
    """Expects an error with these attributes, on the line that holds `source`, and with carets on it."""
    with pytest.raises(kind, match=match) as caught:
        yield caught
    error = caught.value
    line = linecache.getline(error.filename, error.lineno).strip()
    assert source in line, str(error)
    frame = next(f for f in frames(error) if (f.filename, f.lineno) == (error.filename, error.lineno))
    assert frame.line == line
    assert frame.underlined in source or source in frame.underlined, str(error)
    assert {name: getattr(error, name) for name in attributes} == attributes


def out_of_bounds(source, index, shape, **attributes):
    return raises_at(ib.BoundsError, source, index=index, shape=shape, **attributes)


def refused(source, match):
    return raises_at(ib.CompileError, source, match)


_script_numbers = itertools.count()


def run_script(folder, source, *options, timeout=120, **environment):
    """Runs Python source in a fresh process. It goes through a file, since kernels are read from theirs."""
    script = folder / f"script_{next(_script_numbers)}.py"
    script.write_text(textwrap.dedent(source))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    command = [sys.executable, *options, str(script)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def cuda_torch():
    """torch, or a skip unless it is built for CUDA."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    return torch


# Iterations of `delay` that take a GPU tens of milliseconds: far longer than the host needs to queue more.
DELAY = 1 << 22


@ib.function
def delay(trips):
    """Zero, after a chain of steps that no compiler can shorten. A xorshift never reaches 0."""
    x = ib.u32(1)
    for _ in range(trips):
        x ^= x << 13
        x ^= x >> 17
        x ^= x << 5
    return 0 if x else 1


@ib.kernel
def fill_late(out, value, trips):
    out[ib.global_id() + delay(trips)] = value


@ib.kernel
def copy_late(out, source, trips):
    i = ib.global_id() + delay(trips)
    out[i] = source[i]


@ib.kernel
def wait_for_python(flags, patience):
    """Sets flag 0, and then flag 2 if flag 1 gets set in time."""
    ib.atomic_store(flags, 0, 1)
    for _ in range(patience):
        if ib.atomic_load(flags, 1):
            flags[2] = 1
            return


def skip_without_extras(source):
    for name in re.findall(
        r"^(?:import|from) (fsspec|jax|torch|pydicom|zarr|distributed|PIL)\b", source, re.MULTILINE
    ):
        pytest.importorskip(name)
