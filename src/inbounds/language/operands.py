"""Private intrinsics for the parts of the language that are written in the language itself.

With them such a helper refuses a bad argument at compile time, and takes numbers and tiles alike.
"""

from typing import Any

from inbounds.language.intrinsic import intrinsic


@intrinsic
def integer_operand(value: Any, what: str) -> Any:
    """`value`, which must be an integer or a tile of integers. `what` names it in the error."""


@intrinsic
def tuple_operand(value: Any, length: int, what: str) -> Any:
    """`value`, which must be a tuple of this length."""


@intrinsic
def constant_operand(value: Any, what: str) -> Any:
    """`value`, which must be an integer constant that is not negative."""


@intrinsic
def dtype_operand(dtype: Any, allowed: Any) -> Any:
    """The number type that `dtype` names, which must be in the tuple `allowed`."""


@intrinsic
def on_elements(function: Any, *operands: Any) -> Any:
    """`ib.tile.map` if an operand is a tile, and otherwise a plain call."""
