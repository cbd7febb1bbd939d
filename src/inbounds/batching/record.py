"""Tells type checkers what `ib.struct` adds to a struct of numbers."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np


class Record:
    if TYPE_CHECKING:
        dtype: ClassVar[np.dtype[Any]]

        def copy(self) -> Self: ...
