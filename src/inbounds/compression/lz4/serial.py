"""The CPU's decoding loop: one thread takes the tokens of a block in turn."""

from typing import Any

import inbounds as ib
from inbounds.compression.lz4.cursor import Cursor
from inbounds.compression.lz4.tokens import TokenReader
from inbounds.compression.matches import RUN, copy_match, copy_match_in_runs, copy_run

_SPAN = 4 * RUN
_MAX_ORDINARY = 2 * RUN + 1
"""An ordinary token takes at most so many bytes, so its literals fit two runs."""


@ib.function
def decode_serially(cursor: Cursor, block: ib.Array, syntax: Any) -> None:
    at = 0
    while True:
        token = syntax.read_token(TokenReader(block, at, at == 0))
        error_code = token.validate(len(block), cursor.size - cursor.origin, cursor.capacity - cursor.size)
        if cursor.writes:
            _copy_literals(cursor.out[cursor.size :], block[token.literal_start :], token.literal_length)
            if token.match_length:
                copy_match(cursor.out, cursor.size + token.literal_length, token.distance, token.match_length)
        cursor.size += token.size
        if error_code or token.end == len(block):
            cursor.fail(error_code, at)
            return
        at = _decode_ordinary_tokens(cursor, block, token.end, syntax) if cursor.writes else token.end


@ib.function
def _copy_literals(target: ib.Array, source: ib.Array, length: int) -> None:
    """Copy whole spans while both arrays have them, even past the length."""
    done, last = 0, min(len(target), len(source)) - _SPAN
    while done < length and done <= last:
        for k in ib.unroll(range(0, _SPAN, RUN)):
            copy_run(target, done + k, source, done + k)
        done += _SPAN
    for k in range(done, length):
        target[k] = source[k]


@ib.function
def _decode_ordinary_tokens(cursor: Cursor, block: ib.Array, at: int, syntax: Any) -> int:
    """Decode tokens while they are valid, short and far from both ends. Return where the next one starts.

    They are read from a view of constant length, so that few of the reader's tests remain.
    """
    out, size = cursor.out, cursor.size
    while 0 <= at <= len(block) - _SPAN and 0 <= size <= len(out) - _SPAN:
        near = block[at:][:_SPAN]
        token = syntax.read_token(TokenReader(near, 0, False))
        start, length, history = token.literal_start, token.literal_length, size - cursor.origin
        is_short = token.end <= RUN + 1 and token.match_length <= 2 * RUN
        if is_short and min(token.match_length, RUN) <= token.distance <= history:
            # Most tokens are this short. They are valid, and take three runs with no further test.
            copy_run(out, size, near, start)
            match = out[size + length - token.distance :][: token.distance + 2 * RUN]
            for k in 0, RUN:
                copy_run(match, token.distance + k, match, k)
        elif token.validate(_MAX_ORDINARY, history, len(out) - _SPAN - size):
            break
        else:
            for k in 0, RUN:
                copy_run(out, size + k, near, start + k)
            if token.match_length:
                copy_match_in_runs(out, size + length, token.distance, token.match_length, _SPAN // RUN)
        size, at = size + token.size, at + token.end
    cursor.size = size
    return at
