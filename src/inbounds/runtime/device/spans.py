"""Verifying that the bytes which an array spans lie inside the memory of its owner.

A span is the address `low` of an array's lowest byte, and the address `high` after its highest byte. Each
function raises LaunchError with the cause.
"""

from __future__ import annotations

from inbounds.ir.types import i64
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.strides import Shape
from inbounds.support.errors import LaunchError

I64_MAX = int(i64.max)
ANYWHERE = 1, I64_MAX  # The bounds of memory whose owner does not tell its size.


def verify_layout(address: int, shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """Returns the span of an array that another library describes, if a kernel can address all of it."""
    nbytes = itemsize or 1
    for extent in shape:
        if not 0 <= extent <= I64_MAX:
            raise LaunchError(f"the array's shape {shape} has an extent that is negative or over 2**63 - 1")
        nbytes *= extent
    if nbytes > I64_MAX:
        raise LaunchError(f"the elements of the array's shape {shape} would take over 2**63 - 1 bytes")
    for stride in strides:
        if not -I64_MAX <= stride <= I64_MAX:
            raise LaunchError(f"the array's strides {strides} do not fit in 64 bits")
    return layout.span(address, shape, strides, itemsize)


def verify_span(low: int, high: int, start: int, end: int, holder: str = "") -> None:
    """Requires a span to be empty, or to lie from `start` to `end`, which is the memory of `holder`."""
    if (0 < start <= low and high <= end) or low == high:
        return
    if not holder:
        raise LaunchError("the array has elements, but its address is null or they leave the address space")
    if not start or start == end:
        raise LaunchError(f"the array has elements, but {holder} has been freed or never had any memory")
    if high <= start or end <= low:
        raise LaunchError(f"the array lies outside {holder}, which has been moved or shrunk")
    spanned = f"bytes {low - start:,} to {high - start:,} of {holder}"
    raise LaunchError(f"the array spans {spanned}, which has only {end - start:,}")
