"""What a kernel over long arrays means: its body, run by NumPy on all elements at once."""

import functools
import math
from types import SimpleNamespace

import numpy as np

from differential.long_kernels import BLOCK
from differential.outcomes import Fault


def elements(driver, grid, n):
    """How many a launch has."""
    if driver == "blocks":
        return min(grid[0][0] * BLOCK, n)
    return math.prod(grid) * (n if driver == "loop" else 1)


class _Array:
    def __init__(self, array, outcome):
        self.array, self.outcome = array, outcome

    def __len__(self):
        return len(self.array)

    def _checked(self, index):
        low, high = int(np.min(index)), int(np.max(index))
        self.outcome.checks += [(low, len(self) - 1), (high, len(self) - 1)]
        if low < 0 or high >= len(self):
            raise Fault
        return index

    def __getitem__(self, index):
        return self.array[self._checked(index)]

    def __setitem__(self, index, values):
        self.array[self._checked(index)] = np.asarray(values).astype(self.array.dtype)


class _Total:
    """Each thread's sum."""

    def __init__(self, sums, scope):
        self.sums, self.scope = sums, scope
        sums[:] = 0

    def __iadd__(self, values):
        np.add.at(self.sums, self.scope["i"] // self.scope["n"], values)
        return self


def _int(values):
    """A float is truncated and saturates, and NaN gives 0."""
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return values.astype(np.int64)
    whole = np.where(abs(values) < 2.0**63, values, 0).astype(np.int64)
    return np.where(values >= 2.0**63, 2**63 - 1, np.where(values <= -(2.0**63), -(2**63), whole))


def _cast(dtype, values):
    return np.asarray(values).astype(dtype)


_IB = SimpleNamespace(
    **{name: functools.partial(_cast, dtype) for name, dtype in (("u8", "u1"), ("i16", "i2"), ("i32", "i4"))}
)


def run(source, launch, outcome):
    """A guard drops the elements that fail it from every variable."""
    scope = {"ib": _IB, "int": _int, "min": np.minimum, "max": np.maximum}
    for name, argument in zip(source.parameters, launch.arguments, strict=True):
        scope[name] = _Array(argument, outcome) if isinstance(argument, np.ndarray) else argument
    if "sums" in scope:
        scope["total"] = _Total(scope["sums"].array, scope)
    scope["i"] = np.arange(elements(source.driver, launch.grid, scope.get("n")))
    for line in source.body:
        if not len(scope["i"]):
            return
        if not line.startswith("if "):
            exec(line, scope)
            continue
        kept = np.broadcast_to(eval(line[3:-1], scope), scope["i"].shape)
        scope |= {name: value[kept] for name, value in scope.items() if getattr(value, "ndim", 0)}
