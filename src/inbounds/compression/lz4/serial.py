"""The CPU's decoding loop: one thread takes the tokens of a block in turn."""

from typing import Any

import inbounds as ib
from inbounds.compression.lz4.cursor import Cursor
from inbounds.compression.lz4.tokens import TokenReader
from inbounds.compression.matches import RUN, copy_by_block, copy_match, copy_match_in_runs, copy_run

_SPAN = 4 * RUN
_MAX_ORDINARY = 2 * RUN + 1
"""An ordinary token takes at most so many bytes, so its literals fit two runs."""


@ib.function
def decode_serially(cursor: Cursor, block: ib.Array, syntax: Any, writes: bool) -> None:
    at = 0
    while True:
        token = syntax.read_token(TokenReader(block, at, at == 0))
        error_code = token.validate(len(block), cursor.size - cursor.origin, cursor.capacity - cursor.size)
        if writes:
            copy_by_block(cursor.out[cursor.size :], block[token.literal_start :][: token.literal_length])
            if token.match_length:
                copy_match(cursor.out, cursor.size + token.literal_length, token.distance, token.match_length)
        cursor.size += token.size
        if error_code or token.end == len(block):
            cursor.fail(error_code, at)
            return
        at = _decode_ordinary_tokens(cursor, block, token.end, syntax) if writes else token.end


@ib.function
def _decode_ordinary_tokens(cursor: Cursor, block: ib.Array, at: int, syntax: Any) -> int:
    """Decode tokens while they are valid, short and far from both ends. Return where the next one starts.

    They are read from a view of constant length, so that few of the reader's tests remain.
    """
    out = cursor.out
    while at + _SPAN <= len(block):
        near = block[at:][:_SPAN]
        token = syntax.read_token(TokenReader(near, 0, False))
        if token.validate(_MAX_ORDINARY, cursor.size - cursor.origin, len(out) - RUN - cursor.size):
            break
        copy_run(out, cursor.size, near, token.literal_start)
        if token.literal_length > RUN:
            copy_run(out, cursor.size + RUN, near, token.literal_start + RUN)
        if token.match_length:
            copy_match_in_runs(out, cursor.size + token.literal_length, token.distance, token.match_length)
        cursor.size += token.size
        at += token.end
    return at
