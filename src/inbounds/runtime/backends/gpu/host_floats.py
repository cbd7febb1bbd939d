"""Evaluating the expressions of `checks/host_floats.py`, with IEEE 754's results where Python would raise."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence

import numpy as np

from inbounds.checks import host_expressions
from inbounds.support.float_mode import in_standard


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _libm(name: str, *args: float) -> float:
    from inbounds.codegen.interpreter import libm  # Few processes need the interpreter.

    with np.errstate(all="ignore"):
        return float(libm.FUNCTIONS[name](*args))


_NAMES = {"divide": _divide, "libm": _libm, "single": lambda x: ctypes.c_float(x).value}


def evaluator(expressions: Sequence[str], words: int, axes: int) -> Callable[..., tuple[float, ...]]:
    """Returns a function that computes the expressions from the arguments' words, followed by the axes."""
    return in_standard(host_expressions.evaluator(expressions, words, axes, _NAMES))
