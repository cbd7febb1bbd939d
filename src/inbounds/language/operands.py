"""Private intrinsics for the parts of the language that are written in the language itself.

With them such a helper refuses a bad argument at compile time, and takes numbers and tiles alike.
"""

from typing import Any

from inbounds.language.intrinsic import private_intrinsic


@private_intrinsic
def integer_operand(value: Any, what: str) -> Any:
    """`value`, which must be an integer or a tile of integers. `what` names it in the error."""


@private_intrinsic
def tuple_operand(value: Any, length: int, what: str) -> Any:
    """`value`, which must be a tuple of this length."""


@private_intrinsic
def constant_operand(value: Any, what: str) -> Any:
    """`value`, which must be an integer constant that is not negative."""


@private_intrinsic
def dtype_operand(dtype: Any, allowed: Any) -> Any:
    """The number type that `dtype` names, which must be in the tuple `allowed`."""


@private_intrinsic
def broadcast_operand(value: Any, like: Any, problem: str) -> Any:
    """`value`, which must broadcast to the shape of `like`. Each is a number or a tile."""


@private_intrinsic
def on_elements(function: Any, *operands: Any) -> Any:
    """`ib.tile.map` if an operand is a tile, and otherwise a plain call."""
