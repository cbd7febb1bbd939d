"""Tells `torch.compile` what to trace in place of a function of ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def traced_as(substitute: Callable[..., Any]) -> Callable[[F], F]:
    """Dynamo follows this attribute, which needs no import of torch and costs a plain call nothing."""

    def decorate(function: F) -> F:
        vars(function)["_torchdynamo_inline"] = substitute
        return function

    return decorate
