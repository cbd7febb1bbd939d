"""The walk over a stream's members and blocks, which a CPU's thread and a GPU's block share.

The decoder that it is given has these methods:

- `copy_stored(cursor, stored)` writes these bytes at the cursor, and does not move it.
- `read_codes(cursor, is_fixed)` reads and builds a block's codes, and returns whether they are valid.
- `decode_tokens(cursor)` decodes the rest of the block, or makes the cursor fail.
"""

from typing import Any

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.compression.deflate.cursor import Cursor
from inbounds.compression.deflate.error_codes import DeflateError
from inbounds.compression.deflate.framing import Trailer, read_header, read_trailer
from inbounds.compression.error_codes import StreamError

STORED, FIXED, DYNAMIC = range(3)
_FIXED_END_BITS = 7


@ib.function
def inflate(cursor: Cursor, decoder: Any, framing: int, segments: Any = None) -> Trailer:
    """Decode a stream. `segments` has the blocks that other threads decode, if there are any."""
    trailer = Trailer()
    while read_header(cursor, framing):
        while True:
            if segments is not None:
                segments.claim(cursor)
            if decode_block(cursor, decoder) or cursor.error_code:
                break
        if cursor.error_code or not read_trailer(cursor, framing, trailer):
            break
    return trailer


@ib.function
def decode_block(cursor: Cursor, decoder: Any) -> bool:
    """Decode the block at the cursor, and return whether it is its member's last."""
    if not cursor.has_bits(3):
        return True
    header, start = cursor.peek(3), cursor.position >> 3
    cursor.position += 3
    if (kind := header >> 1) == STORED:
        _copy_stored_block(cursor, decoder)
    elif kind == FIXED and not cursor.peek(_FIXED_END_BITS):  # Flushes and empty members need no codes.
        cursor.position += _FIXED_END_BITS
        cursor.has_bits(0)
    elif kind > DYNAMIC:
        cursor.fail(DeflateError.BLOCK_TYPE, start)
    else:
        is_valid = decoder.read_codes(cursor, kind == FIXED)
        if cursor.has_bits(0) and (is_valid or cursor.fail(DeflateError.CODE_LENGTHS, start)):
            decoder.decode_tokens(cursor)
    return bool(header & 1)


@ib.function
def _copy_stored_block(cursor: Cursor, decoder: Any) -> None:
    at = cursor.align()
    if not cursor.has_bits(32):
        return
    length, start = little_endian(cursor.data, at, 2), at + 4
    if length ^ little_endian(cursor.data, at + 2, 2) != 0xFFFF:
        cursor.fail(DeflateError.STORED_LENGTH, at)
        return
    present, room = min(length, len(cursor.data) - start), cursor.capacity - cursor.size
    decoder.copy_stored(cursor, cursor.data[start : start + min(present, room)])
    cursor.position, cursor.size = 8 * (start + length), cursor.size + min(present, room)
    if present > room:
        cursor.fail(StreamError.TOO_LONG, start + room)
    else:
        cursor.has_bits(0)
