"""Recognises a file, and finds the codestream among the boxes of a JP2 or JPH file (annex I)."""

import enum

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.markers import J2kMarker
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, SIGNATURE_BOX

_SOC, _SIGNATURE = tuple(CODESTREAM_SIGNATURE[:2]), tuple(SIGNATURE_BOX)

FTYP, JP2H, JP2C, COLR = (int.from_bytes(name) for name in (b"ftyp", b"jp2h", b"jp2c", b"colr"))
_PCLR, _CMAP, _CDEF, _UUID = (int.from_bytes(name) for name in (b"pclr", b"cmap", b"cdef", b"uuid"))
JP2_BRAND = int.from_bytes(b"jp2 ")
_ENUMERATED, _RESTRICTED_ICC, _ANY_ICC = 1, 2, 3
_UNKNOWN_METHOD = -256

UPSAMPLING_UUID = bytes.fromhex("6b1f0c5e8d4a4f27b3e95a70c2d816f4")
"""The UUID of our own box, whose one byte is an `Upsampling`. The standard leaves that to the reader."""
_UPSAMPLING = tuple(UPSAMPLING_UUID)


class Upsampling(enum.IntEnum):
    """How subsampled components are brought to full size."""

    USUAL = 0
    """Chroma is interpolated only if it is converted from sYCC or YCCK."""
    REPLICATED = 1
    INTERPOLATED = 2


@ib.struct
class ByteSpan(Record):
    """A range of a file's bytes. `end` is 0 if there is no such range."""

    start: int
    end: int

    def of(self, reader: ByteReader) -> ib.Array:
        return reader.data[self.start : self.end]


@ib.struct
class Jp2Container:
    """What the boxes around a codestream say. A bare codestream has the defaults."""

    codestream: ByteSpan
    palette: ByteSpan
    mapping: ByteSpan
    definitions: ByteSpan
    """The contents of the pclr, cmap and cdef boxes."""
    brand: int = 0
    """The brand in the file type box, or 0 for a bare codestream."""
    color_space: int = -1
    """The enumerated colour space of the colr box that applies, or -1."""
    colr_box: int = 0
    """The offset of the colr box that applies."""
    upsampling: int = 0
    codestream_box: int = 0

    def interpolates(self, is_ycc: bool) -> bool:
        """Return whether components that are subsampled by two are interpolated."""
        return self.upsampling == Upsampling.INTERPOLATED or (
            is_ycc and self.upsampling != Upsampling.REPLICATED
        )


@ib.function
def read_container(reader: ByteReader, max_depth: int) -> Jp2Container:
    container = Jp2Container(ByteSpan(0, 0), ByteSpan(0, 0), ByteSpan(0, 0), ByteSpan(0, 0))
    if _agrees(reader.data, 0, _SOC):
        container.codestream.end = len(reader.data)
    elif _agrees(reader.data, 0, _SIGNATURE):
        _read_boxes(reader, container, max_depth)
    else:
        reader.fail(CommonError.UNKNOWN_FORMAT, 0)
    return container


@ib.function
def _agrees(data: ib.Array, at: int, signature: ib.Const) -> bool:
    """Return whether the bytes at `at` match the signature, as far as the data goes."""
    for k in range(min(len(signature), len(data) - at)):  # noqa: SIM110
        if data[at + k] != signature[k]:
            return False
    return True


@ib.function
def _read_boxes(reader: ByteReader, container: Jp2Container, max_depth: int) -> None:
    size = len(reader.data)
    at = len(_SIGNATURE)
    best_rank, depth = ib.i64(_UNKNOWN_METHOD), ib.i64(1)
    while reader.has_bytes(at, 16):  # Even the shortest box has a codestream after it.
        length, kind, header = reader.u32(at), reader.u32(at + 4), 8
        if length == 1:
            length, header = big_endian(reader.data, at + 8, 8), 16
        elif length == 0:
            length = size - at
        if kind == JP2C:
            container.codestream_box = at
            stated_end = at + max(min(length, size - at), header)
            container.codestream = ByteSpan(at + header, _codestream_end(reader, stated_end))
            return
        if length < header:
            reader.fail(Jpeg2000Error.BOX, at)
            return
        if not reader.has_bytes(at, length):
            break
        span = ByteSpan(at + header, at + length)
        body = span.of(reader)
        if kind == FTYP and len(body) >= 4:
            container.brand = big_endian(body, 0, 4)
        elif kind == _PCLR:
            container.palette = span.copy()
        elif kind == _CMAP:
            container.mapping = span.copy()
        elif kind == _CDEF:
            container.definitions = span.copy()
        elif kind == COLR and _colr_rank(body, container.brand) > best_rank:
            best_rank, container.colr_box = _colr_rank(body, container.brand), at
            container.color_space = big_endian(body, 3, 4) if body[0] == _ENUMERATED else -1
        elif kind == _UUID and len(body) > len(_UPSAMPLING) and _agrees(body, 0, _UPSAMPLING):
            container.upsampling = body[len(_UPSAMPLING)]
        elif kind == JP2H:  # This superbox holds only boxes, so step into it. A valid file has just one.
            length, depth = header, depth + 1
            if depth > max_depth:
                reader.fail(Jpeg2000Error.BOX_DEPTH, at)
                return
        at += length
    reader.fail(Jpeg2000Error.TRUNCATED_BOX, size)


@ib.function
def _colr_rank(body: ib.Array, brand: int) -> int:
    """Rank a colour specification box. Of several, the first with the highest rank applies.

    JP2 has two methods and ignores the precedence field (I.5.3.3). Later formats go by that field.
    """
    method = body[0] if len(body) >= 7 else 0
    if brand == JP2_BRAND and method in (_ENUMERATED, _RESTRICTED_ICC):
        return 0
    if brand == JP2_BRAND or not _ENUMERATED <= method <= _ANY_ICC:
        return _UNKNOWN_METHOD
    return int(ib.i8(body[1]))


@ib.function
def _codestream_end(reader: ByteReader, stated: int) -> int:
    """Return the codestream's end.

    Some writers give its box too small a length; the EOC marker then ends it.
    """
    size, end = len(reader.data), stated
    for at in range(stated, size + 1):
        has_eoc = reader.data[at - 1] == J2kMarker.EOC & 0xFF and reader.data[at - 2] == 0xFF
        if (has_eoc and at == stated) or ((has_eoc or at == stated) and _ends_box(reader, at)):
            return at
        end = at if has_eoc else end
    return end


@ib.function
def _ends_box(reader: ByteReader, at: int) -> bool:
    """Return whether the file ends at `at`, or goes on with a plausible box length and a printable type."""
    if not reader.has_bytes(at, 8):
        return at == len(reader.data)
    is_printable = all(tuple(0x20 <= reader.u8(at + 4 + k) < 0x7F for k in range(4)))
    return is_printable and reader.has_bytes(at, reader.u32(at))
