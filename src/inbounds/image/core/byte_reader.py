"""A file's bytes, and the first thing found wrong with them."""

import inbounds as ib
from inbounds.image.core.error_codes import CommonError

_STEPS_EACH = 64


@ib.function
def big_endian(data: ib.Array, at: int, size: ib.Const) -> int:
    field = data[at : at + size]
    return sum(tuple(int(field[k]) << 8 * (size - 1 - k) for k in range(size)))


@ib.struct
class ByteReader:
    data: ib.Array[ib.u8]
    error_code: int = 0
    offset: int = 0
    is_partial: bool = False
    """The caller takes whatever picture can be had."""
    is_truncated: bool = False
    """The data ends without its end marker."""
    is_irregular: bool = False
    """Lengths, numbers or the end marker are wrong, so only the coded data can show that all is there."""
    steps_left: int = 0

    def fail(self, error_code: int, offset: int) -> bool:
        """Record a problem, unless there is an earlier one. Gives False, for a check to return."""
        if not self.error_code:
            self.error_code, self.offset = error_code, offset
        return False

    def fail_unless_partial(self, error_code: int, offset: int) -> bool:
        """Record damage that loses only a part of the picture, unless the caller allows it. Gives False."""
        return not self.is_partial and self.fail(error_code, offset)

    def fail_truncated(self, error_code: int) -> bool:
        """Record that the data ends early, unless the caller allows it. Gives False."""
        self.is_truncated = True
        return self.fail_unless_partial(error_code, len(self.data))

    def allow_steps(self, code_blocks: int) -> None:
        """A few bytes can make a reader visit every code-block or marker again, so the visits are counted."""
        self.steps_left = _STEPS_EACH * (code_blocks + len(self.data))

    def spend(self, steps: int, at: int) -> bool:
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
