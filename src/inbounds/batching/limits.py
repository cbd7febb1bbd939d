"""The limits on the memory and the work that one file may demand."""

import dataclasses
import operator

MAX_FILE_BYTES = (1 << 32) - 1
"""Kernels hold offsets into a file in 32 bits, so this limit cannot be raised."""
MAX_CODE_BLOCKS = 1 << 26
"""A greater `Limits.code_blocks` counts as this, which keeps the kernels' table indices within 32 bits."""


@dataclasses.dataclass(frozen=True)
class Limits:
    """A file beyond one of these is refused from its headers, before anything is allocated for it."""

    decoded_bytes: int = 1 << 32
    """The size of the result. A region or a reduction of a larger image is allowed."""
    tiles: int = 65535
    code_blocks: int = 1 << 22
    """The code-blocks of the tiles that are read. It also bounds their precincts and the work on packets."""
    box_depth: int = 16

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < operator.index(value) <= 1 << 48:
                raise ValueError(f"the limit {name} must be from 1 to 2**48, not {value}")


DEFAULT_LIMITS = Limits()
NO_LIMITS = Limits(1 << 48, 1 << 48, 1 << 48)
"""The limits for files that our own encoders have just made."""
