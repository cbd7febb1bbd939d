"""A file's bytes, and the first thing found wrong with them."""

import inbounds as ib


@ib.function
def big_endian(data: ib.Array, at: int, size: ib.Const) -> int:
    field = data[at : at + size]
    return sum(tuple(int(field[k]) << 8 * (size - 1 - k) for k in range(size)))


@ib.struct
class Source:
    data: ib.Array[ib.u8]
    problem: int = 0
    offset: int = 0

    def fail(self, problem: int, offset: int) -> bool:
        """Record a problem, unless there is an earlier one. Gives False, for a check to return."""
        if not self.problem:
            self.problem, self.offset = problem, offset
        return False

    def holds(self, at: int, size: int) -> bool:
        return size <= len(self.data) - at

    def u8(self, at: int) -> int:
        return int(self.data[at])

    def u16(self, at: int) -> int:
        return big_endian(self.data, at, 2)

    def u32(self, at: int) -> int:
        return big_endian(self.data, at, 4)
