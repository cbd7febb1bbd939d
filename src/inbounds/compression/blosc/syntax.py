"""The syntax of BloscLZ and of Snappy, which share LZ4's decoding loop."""

import inbounds as ib
from inbounds.compression.blosc.error_codes import BloscError
from inbounds.compression.lz4.cursor import Cursor
from inbounds.compression.lz4.tokens import Token, TokenReader

_FAR_DISTANCE = 8191
_SNAPPY_LONG_LITERAL, _MAX_VARINT_BYTES = 60, 5


@ib.struct
class BloscSyntax:
    """One kernel serves both codecs, since Snappy is too rare to be worth another."""

    is_snappy: bool

    def first_token(self, cursor: Cursor, data: ib.Array, window_bytes: ib.Const) -> int:
        return _read_snappy_size(cursor, data) if self.is_snappy else 0

    def read_token(self, reader: TokenReader) -> Token:
        return _read_snappy_token(reader) if self.is_snappy else _read_blosclz_token(reader)


@ib.function
def _read_blosclz_token(reader: TokenReader) -> Token:
    """A token's top three bits are a match's length, or 0 for literals, which always come first."""
    control = reader.byte()
    if control < 32 or reader.is_first:
        return reader.literals((control & 31) + 1)
    length = reader.extend(control >> 5, 7) + 2
    distance = (control & 31) << 8 | reader.byte()
    if distance == _FAR_DISTANCE:
        distance += reader.byte() << 8
        distance += reader.byte()
    return Token(0, 0, length, distance + 1, reader.at)


@ib.function
def _read_snappy_token(reader: TokenReader) -> Token:
    """The low two bits of the tag are 0 for literals, or select a distance of one, two or four bytes."""
    tag = reader.byte()
    kind, length = tag & 3, tag >> 2
    if kind == 0:
        if length >= _SNAPPY_LONG_LITERAL:
            count, length = length - _SNAPPY_LONG_LITERAL + 1, 0
            for k in range(count):
                length |= reader.byte() << 8 * k
        return reader.literals(length + 1)
    if kind == 1:
        length, distance = (length & 7) + 3, tag >> 5 << 8 | reader.byte()
    else:
        distance = reader.pair()
        if kind == 3:
            distance |= reader.pair() << 16
    return Token(0, 0, length + 1, distance, reader.at)


@ib.function
def _read_snappy_size(cursor: Cursor, data: ib.Array) -> int:
    """Read the size that starts a stream. In Blosc it must be the capacity."""
    size = 0
    for at in range(min(len(data), _MAX_VARINT_BYTES)):
        size |= int(data[at] & 127) << 7 * at
        if data[at] < 128:
            if size == cursor.capacity:
                return at + 1
            break
    cursor.fail(BloscError.BLOCK_SIZE, 0)
    return 0
