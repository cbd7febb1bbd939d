"""Packs an error's offset and code into one number, so that `atomic_min` keeps the earliest error.

The functions serve kernels, and NumPy's arrays on the host.
"""

from typing import Any

import inbounds as ib

NO_FAILURE = (1 << 63) - 1
_CODE_BITS = 31


@ib.function
def pack_failure(offset: Any, error_code: Any) -> Any:
    """The offset must have 64 bits."""
    return offset << _CODE_BITS | error_code


@ib.function
def unpack_failure(failure: Any) -> tuple[Any, Any]:
    """Return the offset and the error code."""
    return failure >> _CODE_BITS, failure & (1 << _CODE_BITS) - 1
