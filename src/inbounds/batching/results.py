"""The sequence that a batch function returns."""

import operator
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any


class LazyResults(Sequence[Any]):
    """A batch's results, each of which is created when it is asked for."""

    noun = "results"

    @abstractmethod
    def result(self, index: int) -> Any: ...

    def __repr__(self) -> str:
        return f"<{len(self)} {self.noun}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)  # The gaps in the buffers may hold the results of earlier calls.

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self.result, range(len(self))[index]))
        return self.result(range(len(self))[operator.index(index)])
