"""Giving deeply recursive work one block of memory for its frames."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_WORDS = 1 << 15


def reserves_frames(function: Callable[P, T]) -> Callable[P, T]:
    """Makes the calls under a function take their frames from one block.

    CPython maps a new 16 KiB block whenever a call outgrows the current one, and unmaps it when that call
    returns. A loop that happens to run at a block's end so makes two system calls and a page fault in each
    iteration. A frame that declares a large operand stack gets a block of twice that size, and leaves the
    other half to its callees.
    """

    def wrapper(*args: P.args, **keywords: P.kwargs) -> T:
        return function(*args, **keywords)

    wrapper.__code__ = wrapper.__code__.replace(co_stacksize=_WORDS)
    return functools.wraps(function)(wrapper)
