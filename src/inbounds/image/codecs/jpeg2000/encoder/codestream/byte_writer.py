"""Writes the bytes of a file, and the stuffed bits and tag trees of a packet header (B.10.1 and B.10.2)."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import ceil_shift

NO_LAYER = 0xFFFF
"""The layer of a pass that is left out. No value in a tag tree is greater."""


@ib.struct
class ByteWriter:
    """Writes big-endian fields. Bytes that do not fit `out` are only counted, so writing also measures."""

    out: ib.Array[ib.u8]
    position: int = 0

    def put(self, value: int, size: int = 1) -> None:
        self.patch(self.position, value, size)
        self.position += size

    def patch(self, at: int, value: int, size: int = 1) -> None:
        for k in range(size if at + size <= len(self.out) else 0):
            self.out[at + k] = value >> 8 * (size - 1 - k)

    def append(self, data: ib.Array) -> None:
        for k in range(len(data) if self.position + len(data) <= len(self.out) else 0):
            self.out[self.position + k] = data[k]
        self.position += len(data)


@ib.struct
class PacketHeaderBitWriter:
    """Writes from the top of each byte, and only 7 bits of one that follows 0xFF."""

    writer: ByteWriter
    buffer: int = 0
    count: int = 0
    """The number of bits in the unfinished byte, counting a stuffed bit."""

    def put(self, value: int, count: int = 1) -> None:
        self.buffer, self.count = self.buffer << count | value, self.count + count
        while self.count >= 8:
            self.count -= 8
            byte = self.buffer >> self.count
            self.writer.put(byte)
            self.buffer -= byte << self.count
            self.count += byte == 0xFF

    def finish(self) -> int:
        """Pad the last byte, and return the position after the header."""
        self.put(0, -self.count % 8)
        return self.writer.position


@ib.struct
class TagTreeNode(Record):
    value: ib.i32 = NO_LAYER
    low: ib.i32 = 0
    """The lower bound on `value` that the reader knows, plus one once it knows the exact value."""


@ib.struct
class TagTreeEncoder:
    """Encodes a grid of values as a tag tree (B.10.2)."""

    nodes: ib.Array
    """The nodes from the root down, row by row."""
    width: int
    height: int

    @property
    def _depth(self) -> int:
        return (max(self.width, self.height) - 1).bit_length() + 1

    def _place(self, level: int, x: int, y: int) -> tuple[int, int]:
        """Return the index of a leaf's ancestor among the nodes of a level, and the number of those nodes."""
        across = ceil_shift(self.width, level)
        return (y >> level) * across + (x >> level), across * ceil_shift(self.height, level)

    def clear(self) -> None:
        for index in range(len(self.nodes)):
            self.nodes[index] = TagTreeNode()

    def set(self, x: int, y: int, value: int) -> None:
        first = ib.i64(0)
        for level in reversed(range(self._depth)):
            place, count = self._place(level, x, y)
            node = self.nodes[first + place]
            node.value = min(node.value, value)
            first += count

    def write(self, bits: PacketHeaderBitWriter, x: int, y: int, threshold: int) -> None:
        """Encode a leaf's value, or that it is `threshold` or more."""
        low, first = ib.i32(0), ib.i64(0)
        for level in reversed(range(self._depth)):
            place, count = self._place(level, x, y)
            node = self.nodes[first + place]
            node.low = max(node.low, low)
            while node.low <= node.value and node.low < threshold:
                bits.put(int(node.low == node.value))
                node.low += 1
            low = min(node.low, node.value)
            first += count
