"""Control over how a kernel is compiled."""

from typing import Any

from inbounds.language.intrinsic import intrinsic


@intrinsic
def unroll(items: Any) -> Any:
    """Makes a `for` repeat its body at compile time, once for each item of a constant range."""
