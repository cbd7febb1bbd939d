"""The tokens of a format like LZ4, and the rules that every token must keep.

A format supplies its *syntax*, which is a struct with two methods. `read_token(reader)` returns a `Token`.
`first_token(cursor, data, window_bytes)` returns where the tokens of a stream start, or records an error.
"""

import inbounds as ib
from inbounds.compression.error_codes import StreamError
from inbounds.compression.lz4.error_codes import Lz4Error

MAX_RATIO = 255
"""Each byte of a length adds at most so much to it."""
_MAX_GUESSED_EXTENSION = 8
"""A reader that is only guessing gives up on a length of more bytes than this."""


@ib.struct
class Token:
    """Some literals, which lie in the block, and then a match. Either may be empty."""

    literal_start: int = 0
    literal_length: int = 0
    match_length: int = 0
    distance: int = 0
    end: int = 0
    """Where the next token starts. It is past the block's end if this one does not fit the block."""

    @property
    def size(self) -> int:
        return self.literal_length + self.match_length

    def validate(self, block_length: int, history: int, room: int) -> int:
        """Return an error code or 0, and keep only what is to be written. `history` bytes come before."""
        error_code = 0
        if self.end > block_length:
            error_code, room, self.literal_start = StreamError.TRUNCATED, 0, 0
        elif self.match_length and not 0 < self.distance <= history + self.literal_length:
            error_code, room = Lz4Error.DISTANCE if self.distance else Lz4Error.ZERO_DISTANCE, 0
        elif self.size > room:
            error_code = StreamError.TOO_LONG
        if error_code:
            self.literal_length = min(self.literal_length, room)
            self.match_length = min(self.match_length, room - self.literal_length)
        return error_code


@ib.struct
class TokenReader:
    """Reads the fields of one token. Past the end of the data they are zeros."""

    data: ib.Array
    at: int
    is_first: bool
    is_guess: ib.Const = False
    """Whether `at` may not be the start of a token at all."""

    def byte(self) -> int:
        self.at += 1
        return int(self.data[self.at - 1]) if 0 <= self.at - 1 < len(self.data) else 0

    def pair(self) -> int:
        """Read two bytes, the lower first."""
        self.at += 2
        if not 0 <= self.at - 2 < len(self.data) - 1:
            return 0
        return int(self.data[self.at - 2]) | int(self.data[self.at - 1]) << 8

    def extend(self, length: int, escape: ib.Const) -> int:
        """If a length is `escape`, add the bytes that follow, up to the first that is not 255."""
        if length == escape:
            start = self.at
            while (extension := self.byte()) == 255:
                length += 255
                if self.is_guess and self.at - start == _MAX_GUESSED_EXTENSION:
                    self.at = len(self.data)
            length += extension
        return length

    def literals(self, length: int) -> Token:
        self.at += length
        return Token(self.at - length, length, 0, 0, self.at)
