"""The cursor with which the kernels write keys and elements."""

import inbounds as ib


@ib.struct
class ByteWriter:
    """Writes little-endian numbers and bytes. What does not fit is counted in `size`, but not stored."""

    data: ib.Array[ib.u8]
    size: int = 0

    @property
    def is_complete(self) -> bool:
        return self.size <= len(self.data)

    def put(self, value: int, size: int) -> None:
        self.size += size
        if self.is_complete:
            self.patch(self.size - size, value, size)

    def patch(self, at: int, value: int, size: int) -> None:
        for number in range(size):
            self.data[at + number] = value >> 8 * number

    def put_bytes(self, source: ib.Array) -> None:
        self.size += len(source)
        if self.is_complete:
            target = self.data[self.size - len(source) :][: len(source)]
            for at in range(len(source)):
                target[at] = source[at]
