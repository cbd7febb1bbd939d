"""What views mean, in Python's exact integers. The interpreter cannot say: it gets the front end's checks."""

import math
from types import SimpleNamespace

import numpy as np

from differential.memory import Window
from differential.outcomes import Fault
from differential.view_kernels import SIZES

DTYPES = {name: np.dtype(f"{name[0]}{size}") for name, size in SIZES.items()}
_LARGEST = 2**63 - 1


def wrapped(number):
    """As an `int` of the language, whose arithmetic wraps."""
    return np.int64((int(number) + 2**63) % 2**64 - 2**63)


def names():
    """The globals of a kernel."""
    return {"ib": SimpleNamespace(**DTYPES), "int": wrapped, "len": lambda view: view.shape[0]}


def _require(condition):
    if not condition:
        raise Fault


class View:
    """`memory` is the launch's buffer, which is aligned for every type. `outcome` collects what was seen."""

    def __init__(self, window, memory, outcome, links=0):
        _require(max(window.shape, default=0) <= _LARGEST)
        self.window, self.memory, self.outcome, self.links = window, memory, outcome, links
        self.shape, self.size = tuple(map(np.int64, window.shape)), wrapped(math.prod(window.shape))
        outcome.chain = max(outcome.chain, links)
        if 0 in window.shape:
            outcome.largest_empty = max(outcome.largest_empty, *window.shape)

    def _derived(self, shape, strides, offset=0, dtype=None):
        window = Window(self.window.offset + offset, dtype or self.window.dtype, tuple(shape), tuple(strides))
        return View(window, self.memory, self.outcome, self.links + bool(shape))

    def _require_of_elements(self, condition):
        """An empty view has no layout to speak of, so a check of that may go either way."""
        if not condition:
            _require(0 in self.window.shape)
            self.outcome.may_fault = True

    def _narrowed(self, items):
        items, window = items if isinstance(items, tuple) else (items,), self.window
        items += (slice(None),) * (len(window.shape) - len(items))
        offset, shape, strides = 0, [], []
        for item, extent, stride in zip(items, window.shape, window.strides, strict=True):
            if isinstance(item, slice):
                _require(0 <= (item.start or 0) <= (extent if item.stop is None else item.stop) <= extent)
                is_whole = item.start is None and item.stop is None
                _require(item.step is None or item.step > 0 or (item.step < 0 and is_whole))
                chosen = range(extent)[item]
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
                offset += stride * chosen.start
            else:
                _require(0 <= item < extent)
                offset += stride * int(item)
        return self._derived(shape, strides, offset)

    def __getitem__(self, items):
        found = self._narrowed(items)
        return found if found.shape else found.window.of(self.memory)[()]

    def __setitem__(self, items, value):
        self._narrowed(items).window.of(self.memory)[...] = value.astype(self.window.dtype)

    @property
    def T(self):
        return self._derived(self.window.shape[::-1], self.window.strides[::-1])

    def view(self, dtype):
        window = self.window
        (*outer, columns), (*steps, step) = window.shape, window.strides
        if dtype.itemsize != window.dtype.itemsize:
            self._require_of_elements(columns <= 1 or step == window.dtype.itemsize)
            self._require_of_elements(columns * window.dtype.itemsize <= _LARGEST)
            columns, rest = divmod(columns * window.dtype.itemsize, dtype.itemsize)
            _require(rest == 0)
            step = dtype.itemsize
        moves = [stride for extent, stride in zip(outer, steps, strict=True) if extent > 1]
        self._require_of_elements(all(each % dtype.itemsize == 0 for each in [window.offset, *moves]))
        return self._derived([*outer, columns], [*steps, step], dtype=dtype)

    def reshape(self, *extents):
        """Only a -1 that is written in the call, and so is Python's own integer, is inferred."""
        window, size = self.window, math.prod(self.window.shape)
        stated = [int(extent) for extent in extents if not (type(extent) is int and extent == -1)]
        _require(min(stated, default=0) >= 0)
        if len(stated) < len(extents):
            _require(math.prod(stated) > 0)
        shape = [size // math.prod(stated) if extent == -1 else int(extent) for extent in extents]
        _require(math.prod(shape) == size)
        self._require_of_elements(math.prod(stated) <= _LARGEST)
        step = window.strides[0] if len(window.shape) == 1 else window.dtype.itemsize
        if size:
            axes = zip(window.shape, window.strides, _dense(window.shape, step), strict=True)
            _require(all(extent == 1 or stride == dense for extent, stride, dense in axes))
        return self._derived(shape, _dense(shape, step))


def _dense(shape, step):
    return [step * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def run(source, launch, outcome):
    """Runs a kernel as plain Python, thread by thread."""
    scope, memory = names(), launch.buffer.bytes
    exec(source.text.replace("import inbounds as ib", ""), scope)
    arguments = [View(each, memory, outcome) if isinstance(each, Window) else each for each in launch.values]
    for thread in range(*launch.grid):
        scope["ib"].global_id = lambda thread=thread: np.int64(thread)
        scope["kernel"](*arguments)
