"""Floating-point modes that other libraries put a thread in."""

import contextlib
import ctypes
import platform

import pytest

_libm = ctypes.CDLL(None)
# For each processor: the 32-bit word of an `fenv_t` that holds its control register, and each mode's bits.
_WORD, _BITS = {
    "x86_64": (
        7,
        {"flush": 0x8040, "flush results": 0x8000, "flush operands": 0x40, "up": 0x4000, "to zero": 0x6000},
    ),
    "aarch64": (0, {"flush": 1 << 24, "up": 1 << 22, "to zero": 3 << 22}),
}[platform.machine()]

every_mode = pytest.mark.parametrize("mode", _BITS)


def _environment():
    words = (ctypes.c_uint32 * 8)()
    _libm.fegetenv(words)
    return words


def current_mode():
    """Its name, or None for the standard one."""
    control = _environment()[_WORD] & (_BITS["flush"] | _BITS["to zero"])
    return {0: None, **{bits: name for name, bits in _BITS.items()}}[control]


@contextlib.contextmanager
def in_mode(mode):
    """Sets a mode for a block, which must leave it as it was."""
    before, changed = _environment(), _environment()
    changed[_WORD] |= _BITS[mode]
    _libm.fesetenv(changed)
    try:
        yield
        assert current_mode() == mode
    finally:
        _libm.fesetenv(before)
