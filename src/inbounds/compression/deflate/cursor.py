"""The place that decoding has reached in a stream, and the rules that every token must keep."""

import inbounds as ib
from inbounds.batching.byte_order import padded_little_endian
from inbounds.compression.chunk import Outcome
from inbounds.compression.deflate.error_codes import DeflateError
from inbounds.compression.deflate.huffman import END, INVALID, Token
from inbounds.compression.error_codes import StreamError

END_OF_BLOCK = 1
"""What `token_event` gives for a block's last token. No error code has this number."""


@ib.struct
class Cursor:
    data: ib.Array
    capacity: int
    position: int = 0
    """This counts bits of `data`, which are read from the lowest of each byte."""
    size: int = 0
    origin: int = 0
    """Where the output of the current gzip member starts. No match may reach before it."""
    error_code: int = 0
    offset: int = 0

    def fail(self, error_code: int, offset: int) -> bool:
        self.error_code = error_code
        self.offset = len(self.data) if error_code == StreamError.TRUNCATED else offset
        return False

    def outcome(self) -> Outcome:
        return Outcome(self.size, self.error_code, self.offset)

    def has_bits(self, count: int) -> bool:
        """Return whether so many bits are left. If not, record that the stream is truncated."""
        return self.position + count <= 8 * len(self.data) or self.fail(StreamError.TRUNCATED, 0)

    def peek(self, count: ib.Const) -> int:
        """Return up to nine bits, which are zeros past the end."""
        pair = padded_little_endian(self.data, self.position >> 3, 2)
        return int(pair >> (self.position & 7) & (1 << count) - 1)

    def align(self) -> int:
        """Move to the start of a byte, and return its index."""
        self.position = self.position + 7 & -8
        return self.position >> 3


@ib.function
def token_event(token: Token, is_overrun: bool, history: ib.Number, room: ib.Number) -> ib.i32:
    """Return 0 for a literal or a match that fits, or else `END_OF_BLOCK` or an error code.

    `is_overrun` says that the token ends past the stream. The output has `history` bytes before it.
    """
    if is_overrun:
        return StreamError.TRUNCATED
    if token.flags & (END | INVALID):
        return DeflateError.SYMBOL if token.flags & INVALID else END_OF_BLOCK
    if token.distance > history:
        return StreamError.DISTANCE
    return StreamError.TOO_LONG if token.size > room else 0
