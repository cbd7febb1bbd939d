"""`ib.Blanks`: `bytes` objects that kernels fill in place, so that a result is never copied."""

from __future__ import annotations

import ctypes
import functools
import mmap
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from inbounds.runtime.backends.cpu import host_pool
from inbounds.runtime.device import scope
from inbounds.runtime.memory import ragged

_MIN_HUGE = 4 << 20

_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class Blanks(ragged.Pack):
    """A ragged array for CPU kernels to write, whose items become `bytes` of the given sizes.

    The contents start unspecified, so the kernels' threads are the first to touch the pages.
    """

    def __init__(self, sizes: Iterable[int]) -> None:
        scope.refuse_in_graph("make bytes")
        lengths = list(map(operator.index, sizes))
        if min(lengths, default=0) < 0:
            raise ValueError(f"a size cannot be negative, as {min(lengths)} is")
        objects = host_pool.retry_after_release(lambda: [_new_bytes(None, length) for length in lengths])
        super().__init__(ragged.snapshot(objects), objects, lengths, np.dtype(np.uint8))
        rows, self._items.unwritable = self._items.rows, None
        for address, length, _ in rows[rows[:, 1] >= _MIN_HUGE].tolist():
            _advise_huge_pages(address, length)

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("only kernels can index `ib.Blanks`; `finish()` gives the items")

    def finish(self) -> list[bytes]:
        """Returns the items as `bytes`. No kernel can write them from now on."""
        self._items.unwritable = "items have become `bytes`"
        return list(self._data)


@functools.cache
def _madvise() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


def _advise_huge_pages(address: int, length: int) -> None:
    """Asks for huge pages, as NumPy does, because faulting in small pages takes longer than filling them."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        lead = -address % mmap.PAGESIZE
        _madvise()(address + lead, length - lead, mmap.MADV_HUGEPAGE)
