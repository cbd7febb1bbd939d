"""The reader with which a kernel parses a file's bytes and records the first error in them."""

from typing import Any

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.image.core.error_codes import CommonError

_STEPS_PER_UNIT = 64


@ib.struct
class ByteReader:
    data: ib.Array[ib.u8]
    error_code: int = 0
    offset: int = 0
    is_partial: Any = False
    """If true, the caller accepts a partial image, so some damage is not an error. It may be a constant."""
    is_truncated: bool = False
    """Whether the data was found to end without its end marker."""
    is_irregular: bool = False
    """Whether a length, a number or the end marker is wrong.

    Only the coded data can then show whether the image is complete.
    """
    steps_left: int = 0

    def fail(self, error_code: int, offset: int) -> bool:
        """Record an error, unless there is an earlier one. Return False, so that a check can return it."""
        if not self.error_code:
            self.error_code, self.offset = error_code, offset
        return False

    def fail_unless_partial(self, error_code: int, offset: int) -> bool:
        """Record damage that loses only a part of the image, unless `is_partial`. Return False."""
        return not self.is_partial and self.fail(error_code, offset)

    def fail_truncated(self, error_code: int) -> bool:
        """Record that the data ends early, which is an error unless `is_partial`. Return False."""
        self.is_truncated = True
        return self.fail_unless_partial(error_code, len(self.data))

    def allow_steps(self, code_blocks: int) -> None:
        """Set the parser's budget of steps, from the limit on code-blocks and the size of the file.

        A few bytes can make a parser visit every code-block or marker again, so its time needs a bound.
        """
        self.steps_left = _STEPS_PER_UNIT * (code_blocks + len(self.data))

    def spend(self, steps: int, at: int) -> bool:
        """Take steps from the budget. If it is used up, record an error at this byte and return False."""
        self.steps_left -= steps
        return self.steps_left >= 0 or self.fail(CommonError.EFFORT, at)

    def has_bytes(self, at: int, size: int) -> bool:
        return size <= len(self.data) - at

    def u8(self, at: int) -> int:
        return int(self.data[at])

    def u16(self, at: int) -> int:
        return big_endian(self.data, at, 2)

    def u32(self, at: int) -> int:
        return big_endian(self.data, at, 4)
