"""The CPU's decoding loop: one thread takes the tokens of a block in turn."""

from typing import Any

import inbounds as ib
from inbounds.compression.lz4.cursor import Cursor
from inbounds.compression.lz4.tokens import Token, TokenReader
from inbounds.compression.matches import RUN, copy_by_block, copy_match, copy_run


@ib.function
def decode_serially(cursor: Cursor, block: ib.Array, syntax: Any, writes: bool) -> None:
    at = 0
    while True:
        token = syntax.read_token(TokenReader(block, at, at == 0))
        error_code = token.validate(len(block), cursor.size - cursor.origin, cursor.capacity - cursor.size)
        if writes:
            _write_token(cursor.out, cursor.size, block, token)
        cursor.size += token.size
        if error_code or token.end == len(block):
            cursor.fail(error_code, at)
            return
        at = token.end


@ib.function
def _write_token(out: ib.Array, at: int, block: ib.Array, token: Token) -> None:
    start, length = token.literal_start, token.literal_length
    if length <= RUN and start + RUN <= len(block) and at + RUN <= len(out):
        copy_run(out, at, block, start)
    elif length:
        copy_by_block(out[at:], block[start:][:length])
    if token.match_length:
        copy_match(out, at + length, token.distance, token.match_length)
