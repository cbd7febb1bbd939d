"""Reads the stuffed bits and the tag trees of a packet header (B.10.1 and B.10.2)."""

import inbounds as ib
from inbounds.batching.rounding import ceil_shift


@ib.struct
class PacketHeaderBitReader:
    """Reads from the top of each byte, and only 7 bits of one that follows 0xFF. Past the end it reads 0."""

    data: ib.Array[ib.u8]
    position: int
    byte: int = 0
    left: int = 0

    def _next_byte(self) -> None:
        self.left = 7 if self.byte == 0xFF else 8
        self.byte = int(self.data[self.position]) if self.position < len(self.data) else 0
        self.position += 1

    def bit(self) -> int:
        if self.left == 0:
            self._next_byte()
        self.left -= 1
        return self.byte >> self.left & 1

    def bits(self, count: int) -> int:
        value: int = 0
        while count > 0:
            if self.left == 0:
                self._next_byte()
            taken = min(count, self.left)
            self.left -= taken
            count -= taken
            value = value << taken | self.byte >> self.left & (1 << taken) - 1
        return value

    def finish(self) -> int:
        """Return the offset after the header, which never ends in 0xFF."""
        return self.position + (self.byte == 0xFF)


NODES_PER_LEAF = 3
"""A bound on a tag tree's size: a level has at most two thirds of the nodes of the level below."""


@ib.struct
class TagTreeDecoder:
    """Decodes a grid of values from a tag tree (B.10.2)."""

    nodes: ib.Array[ib.i32]
    """The nodes from the root down, row by row. Each is twice its lower bound, plus 1 once that is exact."""
    width: int
    height: int

    def value(self, bits: PacketHeaderBitReader, x: int, y: int, threshold: int) -> int:
        """Decode a leaf's value. Return `threshold` if the value is that or more."""
        low, first = ib.i64(0), ib.i64(0)
        for level in reversed(range((max(self.width, self.height) - 1).bit_length() + 1)):
            across = ceil_shift(self.width, level)
            index = first + (y >> level) * across + (x >> level)
            node = int(self.nodes[index])
            low, exact = max(low, node >> 1), node & 1
            while not exact and low < threshold:
                exact = bits.bit()
                low += 1 - exact
            self.nodes[index] = low << 1 | exact
            first += across * ceil_shift(self.height, level)
        return int(low)
