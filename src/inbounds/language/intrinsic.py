"""Declares intrinsics: functions that the compiler implements. See docs/adding-an-intrinsic.md."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from inbounds.support.errors import Error

F = TypeVar("F", bound=Callable[..., Any])


def intrinsic(declaration: F) -> F:
    """Declares a function that has a meaning only inside a kernel."""

    @functools.wraps(declaration)
    def outside_a_kernel(*args: Any, **kwargs: Any) -> Any:
        raise Error(
            f"`{declaration.__name__}` works only inside a kernel; decorate the function with `@ib.kernel` "
            "and launch it with `kernel.forall(shape)(...)` or `kernel[blocks, threads](...)`"
        )

    return cast(F, outside_a_kernel)
