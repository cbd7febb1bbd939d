"""Intrinsics that direct the compiler: loop unrolling and preconditions."""

from typing import Any

from inbounds.language.intrinsic import intrinsic


@intrinsic
def unroll(items: Any) -> Any:
    """Makes a `for` repeat its body at compile time, once for each item of a constant range."""


@intrinsic
def require(condition: Any) -> None:
    """Declares a condition on shapes and scalars. Each launch verifies it, and later code relies on it."""
