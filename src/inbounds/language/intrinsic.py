"""Declares intrinsics: functions that the compiler implements. See docs/adding-an-intrinsic.md."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from inbounds.support.errors import Error

F = TypeVar("F", bound=Callable[..., Any])


def intrinsic(declaration: F) -> F:
    """Declares a function that has a meaning only inside a kernel."""
    return _declare(declaration, f"`{declaration.__name__}`")


def private_intrinsic(declaration: F) -> F:
    """Declares an intrinsic that users reach only through a helper, and so do not know by name."""
    return _declare(declaration, "this")


def _declare(declaration: F, subject: str) -> F:
    @functools.wraps(declaration)
    def outside_a_kernel(*args: Any, **kwargs: Any) -> Any:
        raise Error(
            f"{subject} works only inside a kernel; decorate the function with `@ib.kernel` "
            "and launch it with `kernel.forall(shape)(...)` or `kernel[blocks, threads](...)`"
        )

    return cast(F, outside_a_kernel)
