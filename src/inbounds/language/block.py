"""Operations that all threads of a block do together. Each is also a barrier."""

from typing import Any

from inbounds.language.intrinsic import intrinsic


@intrinsic
def barrier() -> None:
    """Waits for every thread of the block, and orders their memory accesses."""


@intrinsic
def any(condition: Any) -> Any:
    """Whether the condition holds in any thread."""


@intrinsic
def all(condition: Any) -> Any:
    """Whether the condition holds in every thread."""


@intrinsic
def broadcast(value: Any, thread: Any = 0) -> Any:
    """One thread's value, which is then known to be the same across the block."""


@intrinsic
def sum(value: Any) -> Any:
    """The total over all threads."""


@intrinsic
def min(value: Any) -> Any:
    """The least value of all threads. NaNs are skipped."""


@intrinsic
def max(value: Any) -> Any:
    """The greatest value of all threads. NaNs are skipped."""
