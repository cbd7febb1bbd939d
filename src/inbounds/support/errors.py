"""The exceptions that users see."""

from __future__ import annotations

from typing import Self

from inbounds.support.location import Location


class Error(Exception):
    """The base of every error that inbounds raises."""

    __module__ = "inbounds"


class _SourceError(Error):
    """An error about a place in a kernel. Its attributes survive pickling."""

    filename: str | None = None
    lineno: int | None = None

    def __init__(self, message: str, where: Location | None = None, note: str = "", after: str = "") -> None:
        parts = [message, where.render(note) if where else "", after]
        super().__init__("\n".join(part for part in parts if part))
        if where is not None:
            self.filename, self.lineno = where.filename, where.lineno


class CompileError(_SourceError):
    """A kernel's source is not in the language, or does not fit its arguments' types."""

    __module__ = "inbounds"


class Fault(_SourceError):
    """A thread failed a check while its kernel ran."""

    __module__ = "inbounds"


class BoundsError(Fault, IndexError):
    """An access, slice or view would have left its array."""

    __module__ = "inbounds"

    index: int | slice | None = None
    shape: tuple[int, ...] = ()
    axis: int | None = None


class DivisionError(Fault, ZeroDivisionError):
    """An integer divisor or the step of a range was zero."""

    __module__ = "inbounds"


class AssertError(Fault, AssertionError):
    """An `assert` in a kernel failed."""

    __module__ = "inbounds"


class _PairFault(Fault):
    """A fault that involves two places in a kernel. `filename` and `lineno` give the later one."""

    other_filename: str | None = None
    other_lineno: int | None = None


class RaceError(_PairFault):
    """Two threads accessed the same byte, one of them to write it, and nothing ordered them."""

    __module__ = "inbounds"


class UnwrittenError(_PairFault):
    """A kernel depended on shared or local memory that it had not written."""

    __module__ = "inbounds"


class LaunchError(Error):
    """A kernel cannot run with these arguments or this grid. Nothing has run."""

    __module__ = "inbounds"


class CaptureError(Error):
    """An operation was attempted that is not allowed while a graph is being recorded."""

    __module__ = "inbounds"


class DeviceUnavailableError(Error):
    """The device that was asked for cannot be used."""

    __module__ = "inbounds"


class DeviceError(Error):
    """A GPU's driver reported a failure."""

    __module__ = "inbounds"


class OutOfMemoryError(DeviceError, MemoryError):
    """Device or pinned memory ran out."""

    __module__ = "inbounds"

    def __new__(cls, *args: object) -> Self:
        """Dask unpickles errors through `__new__`, and Python refuses the one that `MemoryError` has."""
        return Exception.__new__(cls, *args)


class SettingError(Error, ValueError):
    """A setting or a kernel option has a value that it cannot take."""

    __module__ = "inbounds"
