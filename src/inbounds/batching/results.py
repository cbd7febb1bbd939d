"""The sequence that a batch function returns."""

import operator
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any


class LazyResults(Sequence[Any]):
    """A batch's results, each of which is created when it is asked for."""

    _noun = "results"

    @abstractmethod
    def _result(self, index: int) -> Any: ...

    def __repr__(self) -> str:
        return f"<{len(self)} {self._noun}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)  # The gaps in the buffers may hold the results of earlier calls.

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._result, range(len(self))[index]))
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} {self._noun}")
        return self._result(index % len(self))
