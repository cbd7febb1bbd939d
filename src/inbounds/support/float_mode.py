"""The floating-point mode that inbounds computes in: round to nearest, with denormals kept.

The mode belongs to a thread. `torch.set_flush_denormal`, `fesetround` and loading a library that was built
with `-ffast-math` all change it, and Python, NumPy and LLVM then give other results on that thread.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# The least denormal is made from its bits, because the mode also decides how a literal is parsed.
_LEAST: float = struct.unpack("d", struct.pack("Q", 1))[0]
_Environment = ctypes.c_int64 * 8  # An `fenv_t` takes at most 32 bytes.


def is_standard() -> bool:
    """Whether this thread is in the standard mode."""
    return 1.0 + _LEAST == 1.0 - _LEAST and _LEAST + _LEAST > 0.0


@contextlib.contextmanager
def standard() -> Iterator[None]:
    """Puts this thread in the standard mode, and restores its previous mode afterwards."""
    if is_standard():
        yield
        return
    libm, own = ctypes.pythonapi, _Environment()
    libm.fegetenv(own)
    try:
        # `FE_DFL_ENV` is a variable on macOS, and the address -1 on Linux.
        libm.fesetenv(getattr(libm, "_FE_DFL_ENV", ctypes.c_void_p(-1)))
        yield
    finally:
        libm.fesetenv(own)


def in_standard(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a function run in the standard mode. If that is already set, this costs less than `standard`."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **keywords: P.kwargs) -> T:
        if is_standard():
            return function(*args, **keywords)
        with standard():
            return function(*args, **keywords)

    return wrapper
