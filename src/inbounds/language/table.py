"""Constant arrays that are compiled into kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from inbounds.ir.types import element_of
from inbounds.support.errors import CompileError
from inbounds.support.torch_inline import GraphConstant


class Table(GraphConstant):
    """A read-only copy of an array. In Python it can be indexed and converted like the original."""

    def __init__(self, values: Any, dtype: Any = None) -> None:
        array = np.array(values, dtype=dtype, order="C")
        try:
            self.element = element_of(array.dtype)
        except TypeError as error:
            raise CompileError(f"cannot make a table: {error}") from None
        if array.ndim == 0:
            raise CompileError("a table needs at least one axis")
        # Backed by `bytes`, so that nothing can make it writable again: proofs rest on its contents.
        self.array = np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.array, dtype=dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.array[index]

    def __len__(self) -> int:
        return len(self.array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.array,)  # So that the copy is read-only too.

    def __repr__(self) -> str:
        return f"<ib.table of {self.element}, shape {self.array.shape}>"


def table(values: Any, dtype: Any = None) -> Any:
    """A constant copy of an array, which kernels may name as a global or take as a constant."""
    return Table(values, dtype)
