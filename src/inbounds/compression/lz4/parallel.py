"""The GPU's decoding loop: each thread of a block takes one token from a window of the input.

The threads first read a token at every byte of the window, which gives each byte a link to the next token.
Pointer jumping along these links takes thread `k` to the `k`th true token. A scan of the tokens' sizes then
tells each thread where to write.
"""

from typing import Any

import inbounds as ib
from inbounds.compression.literals import copy_by_block, copy_literals
from inbounds.compression.lz4.cursor import Cursor
from inbounds.compression.lz4.tokens import Token, TokenReader
from inbounds.compression.matches import copy_long_match, copy_matches
from inbounds.compression.votes import first_thread
from inbounds.kernels.prefix import block_scan

_MAX_TOKEN_SIZE = 1 << 14
"""Only a window's last token can be this large: the others end inside it, and have short lengths."""
_LONG_TOKEN = 1 << 10
"""The whole block copies the match of a window's last token, if that token is larger than this."""
_MAX_THREAD_BITS = 10


@ib.function
def decode_in_parallel(cursor: Cursor, block: ib.Array, syntax: Any, window_bytes: ib.Const) -> None:
    thread, staged, at = ib.thread_id(), ib.shared(window_bytes, ib.u8), 0
    while True:
        window = staged[: min(len(block) - at, window_bytes)]
        copy_by_block(window, block[at:][: len(window)])
        ib.barrier()
        start, is_last = _find_token(window, at == 0, syntax, window_bytes)
        token, error_code = Token(), 0
        if start < window_bytes:
            token = syntax.read_token(TokenReader(block, at + start, at + start == 0))
        before = block_scan(ib.i32(min(token.size, _MAX_TOKEN_SIZE)))[0]
        if start < window_bytes:
            position = cursor.size + before
            error_code = token.validate(len(block), position - cursor.origin, cursor.capacity - position)
        last = first_thread(is_last or error_code != 0)
        found = token, before, start, error_code
        final, final_before, final_start, error_code = ib.block.broadcast(found, last)
        if cursor.writes:
            out, final_at = cursor.out, cursor.size + final_before
            length = ib.i32(token.literal_length) if thread < last else 0
            copy_literals(out[cursor.size :], before, window, ib.i32(token.literal_start - at), length)
            copy_by_block(out[final_at:], block[final.literal_start :][: final.literal_length])
            is_long = final.size > _LONG_TOKEN and final.match_length > 0
            match_start = before + ib.i32(min(token.literal_length, _MAX_TOKEN_SIZE))
            length = ib.i32(token.match_length) if thread < last + (not is_long) else 0
            copy_matches(out, cursor.size, match_start, token.distance, length)
            if is_long:
                copy_long_match(out, final_at + final.literal_length, final.distance, final.match_length)
        cursor.size += final_before + final.size
        if error_code or final.end == len(block):
            cursor.fail(error_code, at + final_start)
            return
        at = final.end


@ib.function
def _find_token(window: ib.Array, is_first: bool, syntax: Any, size: ib.Const) -> tuple[int, bool]:
    """Return where this thread's token starts, or `size` if it has none, and whether it is the last."""
    thread, threads = ib.thread_id(), ib.block_size()
    # A link of `size` leads out of the window. Row 0 keeps the single steps, and the others take turns.
    links = ib.shared((3, size + 1), ib.u16)
    for at in range(thread, size + 1, threads):
        reader = TokenReader(window, at, is_first and at == 0, is_guess=True)
        end = syntax.read_token(reader).end if at < len(window) else size
        links[0, at] = end if end < len(window) else size
    if thread < 2:
        links[1 + thread, size] = size
    ib.barrier()
    start, row = 0, 0
    own = tuple(links[0, thread + k * threads] for k in range(size // threads))
    for bit in range(_MAX_THREAD_BITS):  # The links in `row` span `1 << bit` tokens.
        if thread >> bit & 1:
            start = min(links[row, start], size)
        if 2 << bit >= threads:
            break
        own, row = tuple(links[row, min(link, size)] for link in own), 1 + bit % 2
        for k, link in enumerate(own):
            links[row, thread + k * threads] = link
        if not ib.block.any(thread == 0 and own[0] < size):
            start = start if thread < 2 << bit else size
            break
    return start, links[0, start] == size or thread == threads - 1
