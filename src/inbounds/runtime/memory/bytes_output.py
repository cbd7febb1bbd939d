"""`bytes` objects that kernels fill in place, so that a result is written once and never copied."""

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

_LEAST_HUGE = 4 << 20

_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class Blanks(ragged.Pack):
    """Future `bytes` of these sizes, as a ragged array for CPU kernels to write.

    Their contents start unspecified, so the kernels' threads are the first to touch their pages.
    """

    def __init__(self, sizes: Iterable[int]) -> None:
        scope.refuse_in_graph("make bytes")
        lengths = list(map(operator.index, sizes))
        if min(lengths, default=0) < 0:
            raise ValueError(f"a size cannot be negative, as {min(lengths)} is")
        objects = host_pool.giving_way(lambda: [_new_bytes(None, length) for length in lengths])
        super().__init__(ragged.snapshot(objects), objects, lengths, np.dtype(np.uint8))
        rows, self._items.unwritable = self._items.rows, None
        for address, length, _ in rows[rows[:, 1] >= _LEAST_HUGE].tolist():
            _ask_for_huge_pages(address, length)

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("only kernels can index `ib.Blanks`; `finish()` gives the items")

    def finish(self) -> list[bytes]:
        """The `bytes`, which no kernel can write from now on."""
        self._items.unwritable = "items have become `bytes`"
        return list(self._data)


@functools.cache
def _madvise() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


def _ask_for_huge_pages(address: int, length: int) -> None:
    """As NumPy does for its large arrays: faulting in small pages takes longer than filling them."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        lead = -address % mmap.PAGESIZE
        _madvise()(address + lead, length - lead, mmap.MADV_HUGEPAGE)
