"""The codes of a packet header: stuffed bits and tag trees (B.10.1 and B.10.2)."""

import inbounds as ib
from inbounds.image.jpeg2000.codestream.geometry import ceil_shift


@ib.struct
class HeaderBits:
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
        value = 0
        while count > 0:
            if self.left == 0:
                self._next_byte()
            taken = min(count, self.left)
            self.left -= taken
            count -= taken
            value = value << taken | self.byte >> self.left & (1 << taken) - 1
        return value

    def finish(self) -> int:
        """The offset after the header, which never ends in 0xFF."""
        return self.position + (self.byte == 0xFF)


@ib.function
def most_tag_nodes(leaves: int) -> int:
    """A bound on a tree's nodes: a level has at most half of the one below, rounded up twice."""
    return 3 * leaves + 32


@ib.struct
class TagTree:
    nodes: ib.Array[ib.u8]
    """From the root down, row by row: twice a node's lower bound, plus 1 once that is known to be exact."""
    width: int
    height: int
    depth: int

    def __init__(self, nodes: ib.Array, width: int, height: int) -> None:
        self.nodes = nodes[: most_tag_nodes(width * height)]
        self.width, self.height = width, height
        self.depth = (max(width, height) - 1).bit_length()
        for index in range(len(self.nodes)):
            self.nodes[index] = 0

    def value(self, bits: HeaderBits, x: int, y: int, threshold: int) -> int:
        """A leaf's value, or `threshold` (at most 127) if it is no less than that."""
        low, first = 0, 0
        for level in reversed(range(self.depth + 1)):
            across = ceil_shift(self.width, level)
            index = first + (y >> level) * across + (x >> level)
            node = int(self.nodes[index])
            low, exact = max(low, node >> 1), node & 1
            while not exact and low < threshold:
                exact = bits.bit()
                low += 1 - exact
            self.nodes[index] = low << 1 | exact
            first += across * ceil_shift(self.height, level)
        return low
