"""Host expressions: Python expressions for values that follow from a launch's arguments and grid alone.

In an expression, `w3` is word 3 of the arguments, and `d0` is axis 0 of the grid or of `forall`'s shape. An
expression never raises, and has the kernel's value wherever the kernel gets as far as computing that.

`host_values` writes the expressions at compile time. This module evaluates them at launch.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.ir.types import SCALARS

VARIABLE = re.compile(r"\b[wd]\d+\b")

# All that an expression may name, besides its variables.
NAMES: dict[str, Any] = {
    "__builtins__": {},
    "min": min,
    "max": max,
    "inf": math.inf,
    "nan": math.nan,
    "count": lambda count: count if 0 <= count < 64 else 64,
    **{scalar.name: scalar.convert for scalar in SCALARS},
}


def evaluator(
    expressions: Sequence[str], words: int, axes: int, more_names: dict[str, Any] | None = None
) -> Callable[..., tuple[Any, ...]]:
    """A function of the words, followed by the axes, that gives the value of each expression."""
    variables = [*(f"w{n}" for n in range(words)), *(f"d{n}" for n in range(axes))]
    source = f"lambda {', '.join(variables)}: ({''.join(f'{text}, ' for text in expressions)})"
    function: Callable[..., tuple[Any, ...]] = eval(source, NAMES | more_names if more_names else NAMES)
    return function


def variables(expression: str) -> list[str]:
    """The variables that an expression names, in order of first use."""
    return list(dict.fromkeys(VARIABLE.findall(expression)))
