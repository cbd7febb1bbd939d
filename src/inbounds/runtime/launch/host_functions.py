"""Python functions that launch kernels, and that `torch.compile` calls without tracing them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, cast

from inbounds.runtime.launch import torch_hooks
from inbounds.support.torch_inline import F, HostFunction


def mutates(*names: str) -> Callable[[F], F]:
    """Declares the parameters whose arrays a Python function writes. The function must return nothing.

    `torch.compile` then puts each call in its graph as it does a launch, and does not trace the function.
    """

    def decorate(function: F) -> F:
        target = HostFunction(function, names)

        # `traced_as` would not do, since Dynamo also starts at functions that untraced code calls.
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> None:
            if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
                torch_hooks.call(target, *args, **keywords)
            else:
                function(*args, **keywords)

        return cast(F, call)

    return decorate
