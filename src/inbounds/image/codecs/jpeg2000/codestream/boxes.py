"""Recognises a file, and finds the codestream among the boxes of a JP2 or JPH file (annex I)."""

import enum

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.markers import Marker
from inbounds.image.core.byte_reader import Source, big_endian
from inbounds.image.core.error_codes import Problem
from inbounds.image.core.record import Record

_SOC = tuple(b"\xff\x4f")
SIGNATURE_BOX = b"\0\0\0\x0cjP  \r\n\x87\n"
_SIGNATURE = tuple(SIGNATURE_BOX)
_OTHER_FORMATS = (
    (0, tuple(b"\xff\xd8"), Problem.JPEG),
    (0, tuple(b"\x89PNG"), Problem.PNG),
    (128, tuple(b"DICM"), Problem.DICOM),
    (0, tuple(b"II*\0"), Problem.TIFF),
    (0, tuple(b"MM\0*"), Problem.TIFF),
    (0, tuple(b"GIF8"), Problem.GIF),
    (8, tuple(b"WEBP"), Problem.WEBP),
    *((4, tuple(b"ftyp" + brand), Problem.HEIF) for brand in (b"hei", b"mif1", b"avif")),
    (0, tuple(b"version https://git-lfs"), Problem.LFS_POINTER),
)
_BEFORE_MARKUP = tuple(b" \t\r\n\xef\xbb\xbf")  # White space and UTF-8's byte order mark.
_TAG_OPENING = ord("<")

FTYP, JP2H, JP2C, COLR = (int.from_bytes(name) for name in (b"ftyp", b"jp2h", b"jp2c", b"colr"))
_PCLR, _CMAP, _CDEF, _UUID = (int.from_bytes(name) for name in (b"pclr", b"cmap", b"cdef", b"uuid"))
JP2_BRAND = int.from_bytes(b"jp2 ")
_ENUMERATED, _RESTRICTED_ICC, _ANY_ICC = 1, 2, 3
_UNKNOWN_METHOD = -256

UPSAMPLING_UUID = bytes.fromhex("6b1f0c5e8d4a4f27b3e95a70c2d816f4")
"""Of our own box, whose one byte is an `Upsampling`. The standard leaves that choice to the reader."""
_UPSAMPLING = tuple(UPSAMPLING_UUID)


class Upsampling(enum.IntEnum):
    USUAL = 0
    """Interpolated if it is converted from sYCC or YCCK."""
    REPLICATED = 1
    INTERPOLATED = 2


@ib.struct
class Span(Record):
    """Some bytes of a file; `end` is 0 if there are none."""

    start: int
    end: int

    def of(self, source: Source) -> ib.Array:
        return source.data[self.start : self.end]


@ib.struct
class Container:
    codestream: Span
    palette: Span
    mapping: Span
    definitions: Span
    """The contents of the pclr, cmap and cdef boxes."""
    brand: int = 0
    """From the file type box; 0 for a bare codestream."""
    colour_space: int = -1
    """The enumerated one of the colour specification box that counts."""
    colour_box: int = 0
    """Where that box starts."""
    upsampling: int = 0
    codestream_box: int = 0

    def interpolates(self, is_ycc: bool) -> bool:
        """Whether halved components are interpolated."""
        return self.upsampling == Upsampling.INTERPOLATED or (
            is_ycc and self.upsampling != Upsampling.REPLICATED
        )


@ib.function
def read_container(source: Source, max_depth: int) -> Container:
    container = Container(Span(0, 0), Span(0, 0), Span(0, 0), Span(0, 0))
    if len(source.data) == 0:
        source.fail(Problem.EMPTY, 0)
    elif _agrees(source.data, 0, _SOC):
        container.codestream.end = len(source.data)
    elif _agrees(source.data, 0, _SIGNATURE):
        _read_boxes(source, container, max_depth)
    else:
        source.fail(_other_format(source), 0)
    return container


@ib.function
def _agrees(data: ib.Array, at: int, signature: ib.Const) -> bool:
    """Whether the bytes at `at` are those of the signature, as far as the data goes."""
    for k in range(min(len(signature), len(data) - at)):  # noqa: SIM110
        if data[at + k] != signature[k]:
            return False
    return True


@ib.function
def _other_format(source: Source) -> int:
    for at, signature, problem in _OTHER_FORMATS:
        if source.holds(at, len(signature)) and _agrees(source.data, at, signature):
            return int(problem)
    for byte in source.data:
        if byte == _TAG_OPENING:
            return int(Problem.HTML)
        if byte not in _BEFORE_MARKUP:
            break
    return int(Problem.UNKNOWN_FORMAT)


@ib.function
def _read_boxes(source: Source, container: Container, max_depth: int) -> None:
    size = len(source.data)
    at = len(_SIGNATURE)
    best_rank, depth = ib.i64(_UNKNOWN_METHOD), ib.i64(1)
    while source.holds(at, 16):  # Even the shortest box has a codestream after it.
        length, kind, header = source.u32(at), source.u32(at + 4), 8
        if length == 1:
            length, header = big_endian(source.data, at + 8, 8), 16
        elif length == 0:
            length = size - at
        if kind == JP2C:
            container.codestream_box = at
            stated_end = at + max(min(length, size - at), header)
            container.codestream = Span(at + header, _codestream_end(source, stated_end))
            return
        if length < header:
            source.fail(Problem.BOX, at)
            return
        if not source.holds(at, length):
            break
        span = Span(at + header, at + length)
        body = span.of(source)
        if kind == FTYP and len(body) >= 4:
            container.brand = big_endian(body, 0, 4)
        elif kind == _PCLR:
            container.palette = span.copy()
        elif kind == _CMAP:
            container.mapping = span.copy()
        elif kind == _CDEF:
            container.definitions = span.copy()
        elif kind == COLR and _colour_rank(body, container.brand) > best_rank:
            best_rank, container.colour_box = _colour_rank(body, container.brand), at
            container.colour_space = big_endian(body, 3, 4) if body[0] == _ENUMERATED else -1
        elif kind == _UUID and len(body) > len(_UPSAMPLING) and _agrees(body, 0, _UPSAMPLING):
            container.upsampling = body[len(_UPSAMPLING)]
        elif kind == JP2H:  # It holds only boxes: step into it. A valid file has just one.
            length, depth = header, depth + 1
            if depth > max_depth:
                source.fail(Problem.BOX_DEPTH, at)
                return
        at += length
    source.fail(Problem.CUT_BOX, size)


@ib.function
def _colour_rank(body: ib.Array, brand: int) -> int:
    """Of several colour specification boxes, the first of the highest rank counts.

    JP2 has two methods and ignores the precedence field (I.5.3.3). Later formats go by that field.
    """
    method = body[0] if len(body) >= 7 else 0
    if brand == JP2_BRAND and method in (_ENUMERATED, _RESTRICTED_ICC):
        return 0
    if brand == JP2_BRAND or not _ENUMERATED <= method <= _ANY_ICC:
        return _UNKNOWN_METHOD
    return int(ib.i8(body[1]))


@ib.function
def _codestream_end(source: Source, stated: int) -> int:
    """Some writers give the codestream box too small a length. It then lasts up to its EOC marker."""
    size, end = len(source.data), stated
    for at in range(stated, size + 1):
        has_eoc = source.data[at - 1] == Marker.EOC & 0xFF and source.data[at - 2] == 0xFF
        if (has_eoc and at == stated) or ((has_eoc or at == stated) and _ends_box(source, at)):
            return at
        end = at if has_eoc else end
    return end


@ib.function
def _ends_box(source: Source, at: int) -> bool:
    """Whether the file ends here, or goes on with a likely length and a printable type."""
    if not source.holds(at, 8):
        return at == len(source.data)
    is_printable = all(tuple(0x20 <= source.u8(at + 4 + k) < 0x7F for k in range(4)))
    return is_printable and source.holds(at, source.u32(at))
