"""The syntax of LZ4's blocks."""

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.compression.lz4.blocks import decode_block
from inbounds.compression.lz4.cursor import Cursor
from inbounds.compression.lz4.error_codes import Lz4Error
from inbounds.compression.lz4.tokens import MAX_RATIO, Token, TokenReader

_MIN_MATCH, _LAST_LITERALS = 4, 5
_MAX_PREFIXED_SIZE = 0x7E000000
"""liblz4 compresses no more than this as one block."""


@ib.struct
class Lz4Syntax:
    may_have_size: bool = False
    """Whether the stream comes from a user, who may have passed more than a raw block."""

    def first_token(self, cursor: Cursor, data: ib.Array, window_bytes: ib.Const) -> int:
        """Refuse a block that follows its size, which could pass for a block of other bytes."""
        if self.may_have_size and len(data) > 4:
            word = little_endian(data, 0, 4)
            if len(data) // 2 - 4 <= word <= min(MAX_RATIO * len(data), _MAX_PREFIXED_SIZE):
                # Without its start, a raw block nearly always soon has a match that reaches too far.
                trial = Cursor(cursor.out, word, False)
                decode_block(trial, data, 4, self, window_bytes)
                if trial.size == word and not trial.error_code:
                    cursor.fail(Lz4Error.SIZE_PREFIX, 0)
        return 0

    def read_token(self, reader: TokenReader) -> Token:
        """Read a sequence. The last has no match, and at least five literals if it is not the only one."""
        control = reader.byte()
        token = reader.literals(reader.extend(control >> 4, 15))
        if reader.at < len(reader.data):
            token.distance = reader.pair()
            token.match_length = reader.extend(control & 15, 15) + _MIN_MATCH
            token.end = reader.at if reader.at + _LAST_LITERALS < len(reader.data) else len(reader.data) + 1
        return token
