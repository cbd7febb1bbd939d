"""The rules of PackBits, which both decoders follow.

A packet is a header byte `n` and its data. Below 128, `n + 1` literal bytes follow. Above 128, one byte
follows, which is repeated `257 - n` times. The header 128 stands for nothing.
"""

from typing import Any

import inbounds as ib
from inbounds.compression.chunk import Outcome
from inbounds.compression.error_codes import StreamError

MAX_PACKET_BYTES = 129
_NO_OPERATION = 128


@ib.struct
class Packet:
    size: int
    """The bytes that it gives. If the stream ends inside it, they are those that are there."""
    end: int
    """Where the next packet starts."""
    is_run: bool

    def __init__(self, source: ib.Array, at: int) -> None:
        header, available = int(source[at]), len(source) - at - 1
        self.is_run = header > _NO_OPERATION
        if self.is_run:
            self.size, self.end = 257 - header if available else 0, at + 2
        else:
            count = header + 1 if header < _NO_OPERATION else 0
            self.size, self.end = min(count, available), at + 1 + count


@ib.function
def unpack(
    source: ib.Array, at: int, stop: int, size: int, capacity: int, writer: Any
) -> tuple[Outcome, bool]:
    """Decode the packets that start from `at` and before `stop`, when `size` bytes have come before them.

    `writer` has the methods `fill` and `copy`. Also return whether the outcome is that of the whole stream.
    """
    while at < stop:
        packet = Packet(source, at)
        if count := min(packet.size, capacity - size):
            if packet.is_run:
                writer.fill(size, count, source[at + 1])
            else:
                writer.copy(size, count, source[at + 1 :])
        size += count
        if count < packet.size:
            return Outcome(size, StreamError.TOO_LONG, at), True
        is_padding = at == len(source) - 1 and source[at] == 0  # It makes the stream's length even.
        if packet.end > len(source) and not is_padding:
            return Outcome(size, StreamError.TRUNCATED, len(source)), True
        at = packet.end
    return Outcome(size, 0, 0), at >= len(source)
