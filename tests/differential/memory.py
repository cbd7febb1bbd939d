"""A launch's grid and arguments. All of its arrays lie in one buffer, between guard bytes."""

import contextlib
import functools
import math
import mmap
import os
from dataclasses import dataclass

import numpy as np
from harness import GUARD_BYTE, gpu_view

import inbounds as ib

_ALIGNMENT, _GUARD = 256, 64
_LARGEST_DENSE, _SPARSE_SIZE = 1 << 26, 1 << 40  # bytes
_ENDS = 16  # elements at each end of a sparse array that hold data
_MOST_SHOWN = 100  # elements of an array in a description


@dataclass(frozen=True)
class Window:
    """An array in the buffer."""

    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, memory):
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    def stored(self, memory):
        """The array without the repeats of a broadcast."""
        return self.of(memory)[tuple(slice(None if stride else 1) for stride in self.strides)]

    @property
    def span(self):
        """The offsets of its lowest byte and of the one after its highest."""
        if 0 in self.shape:
            return self.offset, self.offset
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
        return self.offset + below, self.offset + above + self.dtype.itemsize


@dataclass(frozen=True)
class Partitioned:
    window: Window
    tile_shape: tuple[int, ...]


def most_elements(dtype):
    """NumPy limits the product of an array's extents, leaving out those that are 0, to this."""
    return (2**63 - 1) // np.dtype(dtype).itemsize


def steps_of(shape, step=1):
    """The strides, in elements, of rows that follow each other. `step` is that of the last axis."""
    return (*(abs(step) * math.prod(shape[axis:]) for axis in range(1, len(shape))), step)


class _DenseBuffer:
    def __init__(self, size):
        raw = np.full(size + _ALIGNMENT, GUARD_BYTE, np.uint8)
        self.bytes = raw[-raw.ctypes.data % _ALIGNMENT :][:size]

    def read(self):
        return self.bytes.tobytes()

    def write(self, contents):
        self.bytes[:] = np.frombuffer(contents, np.uint8)

    def fill(self, window, numbers):
        stored = window.stored(self.bytes)
        if stored.size:
            repeats = -(-stored.size // numbers.size)
            stored[...] = np.tile(numbers.ravel(), repeats)[: stored.size].reshape(stored.shape)

    def erase(self, window):
        window.of(self.bytes)[...] = 0


class _SparseBuffer(_DenseBuffer):
    """A terabyte of zeros, of which only the pages that are touched exist. A process has one."""

    def __init__(self):
        self.file = os.memfd_create("sparse")
        os.ftruncate(self.file, _SPARSE_SIZE)
        self.mapping = mmap.mmap(self.file, _SPARSE_SIZE)
        self.bytes = np.frombuffer(self.mapping, np.uint8)

    def _pages(self):
        """The offset and the bytes of each page that exists."""
        offset = 0
        with contextlib.suppress(OSError):  # which says that only a hole is left
            while True:
                offset = os.lseek(self.file, offset, os.SEEK_DATA)
                yield offset, self.bytes[offset : offset + mmap.PAGESIZE]
                offset += mmap.PAGESIZE

    def read(self):
        return {offset: page.tobytes() for offset, page in self._pages() if page.any()}

    def write(self, contents):
        self.mapping.madvise(mmap.MADV_REMOVE)
        for offset, page in contents.items():
            self.mapping[offset : offset + len(page)] = page

    def fill(self, window, numbers):
        low, high = window.span
        self.bytes[low - _GUARD : low] = self.bytes[high : high + _GUARD] = GUARD_BYTE
        if self._is_long(window):
            whole = window.of(self.bytes)
            whole[:_ENDS], whole[-_ENDS:] = np.resize(numbers, (2, _ENDS))
        else:
            super().fill(window, numbers)

    def erase(self, window):
        if not self._is_long(window):
            return super().erase(window)
        low, high = window.span
        for offset, page in self._pages():
            page[max(low - offset, 0) : max(high - offset, 0)] = 0

    def _is_long(self, window):
        """Such an array has one axis, which is contiguous."""
        return window.stored(self.bytes).size > _LARGEST_DENSE


_sparse_buffer = functools.cache(_SparseBuffer)


class Launch:
    """Its maker adds the arrays, sets `values` and `writable`, and then seals it."""

    def __init__(self, grid, inputs):
        self.grid, self.inputs, self.values, self.writable = grid, inputs, [], []
        self.flushes = False  # the calling thread flushes denormals
        self.is_interpreted = True  # or else it takes too long, and a model is its only oracle
        self.is_modelled = True  # if its family has a model
        self.elements = 0  # that it loops over, if its arrays are long
        self.contents, self.used = {}, _GUARD

    def add(self, numbers, dtype, shape, steps=None, skew=0):
        """An array that holds `numbers`, repeated.

        `steps` are its strides, and `skew` moves it off alignment. Both count elements.
        """
        dtype = np.dtype(dtype)
        strides = tuple(step * dtype.itemsize for step in steps or steps_of(shape))
        low, high = Window(0, dtype, shape, strides).span
        window = Window(self.used + skew * dtype.itemsize - low, dtype, shape, strides)
        self.contents[window] = np.asarray(numbers).astype(dtype)
        self.leave_room(high - low + skew * dtype.itemsize)
        return window

    def leave_room(self, size):
        self.used += (size + 2 * _GUARD - 1) // _GUARD * _GUARD

    @property
    def is_sparse(self):
        return self.used > _LARGEST_DENSE

    def seal(self):
        self.buffer = _sparse_buffer() if self.is_sparse else _DenseBuffer(self.used + _GUARD)
        if self.is_sparse:
            self.buffer.write({})
        for window, numbers in self.contents.items():
            self.buffer.fill(window, numbers)
        self.initial = self.buffer.read()
        self.arguments = self._arguments(lambda window: window.of(self.buffer.bytes))
        return self

    def _arguments(self, make):
        def convert(value):
            if isinstance(value, list):
                return list(map(convert, value))
            if isinstance(value, Partitioned):
                return ib.partition(make(value.window), value.tile_shape)
            return make(value) if isinstance(value, Window) else value

        return convert(self.values)

    def stage(self, device):
        """The arguments on a device as they are before the launch, and a function that reads the buffer."""
        if device == "cpu":
            self.buffer.write(self.initial)
            return self.arguments, self.buffer.read
        copy = ib.to_device(np.frombuffer(self.initial, np.uint8), device)
        arguments = self._arguments(lambda w: gpu_view(copy, w.offset, w.of(self.buffer.bytes)))
        return arguments, lambda: copy.numpy().tobytes()

    def guards(self, contents):
        """Some contents of the buffer, with zeros for all that the kernel may write."""
        self.buffer.write(contents)
        for window in self.writable:
            self.buffer.erase(window)
        return self.buffer.read()

    def of(self, kernel):
        return kernel[tuple(self.grid)] if isinstance(self.grid, list) else kernel.forall(self.grid)

    def describe(self, names):
        self.stage("cpu")
        lines = [f"grid: {self.grid}", *["The calling thread flushes denormals."] * self.flushes]
        for name, value in zip(names, self.values, strict=True):
            if isinstance(value, Window) and (stored := value.stored(self.buffer.bytes)).size:
                numbers = np.array2string(stored, separator=", ", threshold=_MOST_SHOWN, floatmode="unique")
                lines.append(f"{name}: {numbers}, {value}")
            else:
                lines.append(f"{name}: {value!r}")
        return "\n".join(lines)
