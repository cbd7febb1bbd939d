"""Recognises a file, and finds the codestream among the boxes of a JP2 or JPH file (annex I)."""

import inbounds as ib
from inbounds.image.jpeg2000.codestream.source import Source, big_endian
from inbounds.image.jpeg2000.problems import Problem

_SOC = tuple(b"\xff\x4f")
_SIGNATURE_BOX = tuple(b"\0\0\0\x0cjP  \r\n\x87\n")
_OTHER_FORMATS = (
    (0, tuple(b"\xff\xd8\xff"), Problem.JPEG),
    (0, tuple(b"\x89PNG"), Problem.PNG),
    (128, tuple(b"DICM"), Problem.DICOM),
    (0, tuple(b"II*\0"), Problem.TIFF),
    (0, tuple(b"MM\0*"), Problem.TIFF),
)
_BEFORE_MARKUP = tuple(b" \t\r\n\xef\xbb\xbf")  # White space and UTF-8's byte order mark.
_TAG_OPENING = ord("<")

_FTYP, _JP2H, _COLR, _PCLR, _CDEF, _JP2C = (
    int.from_bytes(name) for name in (b"ftyp", b"jp2h", b"colr", b"pclr", b"cdef", b"jp2c")
)
_ENUMERATED = 1
_YCC_SPACES = (1, 3, 4, 18, 24)  # sYCC is 18; the others are its relatives in Part 2.


@ib.struct
class Container:
    start: int = 0
    end: int = 0
    """The codestream's bytes; `end` is 0 if none was found."""
    brand: int = 0
    """From the file type box; 0 for a bare codestream."""
    unapplied: int = 0
    """The problem with showing the components as they are, such as a palette, and its box's offset."""
    unapplied_at: int = 0

    def needs(self, problem: int, at: int) -> None:
        if not self.unapplied:
            self.unapplied, self.unapplied_at = problem, at


@ib.function
def read_container(source: Source) -> Container:
    container = Container()
    if len(source.data) == 0:
        source.fail(Problem.EMPTY, 0)
    elif _agrees(source.data, 0, _SOC):
        container.end = len(source.data)
    elif _agrees(source.data, 0, _SIGNATURE_BOX):
        _read_boxes(source, container)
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
def _read_boxes(source: Source, container: Container) -> None:
    size = len(source.data)
    at = len(_SIGNATURE_BOX)
    has_colour_space = False
    while source.holds(at, 16):  # Even the shortest box has a codestream after it.
        length, kind, header = source.u32(at), source.u32(at + 4), 8
        if length == 1:
            length, header = big_endian(source.data, at + 8, 8), 16
        elif length == 0:
            length = size - at
        if length < header:
            source.fail(Problem.BOX, at)
            return
        if kind == _JP2C:
            container.start, container.end = at + header, at + min(length, size - at)
            return
        if not source.holds(at, length):
            break
        body = source.data[at + header : at + length]
        if kind == _FTYP and len(body) >= 4:
            container.brand = big_endian(body, 0, 4)
        elif kind == _PCLR:
            container.needs(Problem.PALETTE, at)
        elif kind == _CDEF and _reorders(body):
            container.needs(Problem.CHANNEL_ORDER, at)
        elif kind == _COLR and not has_colour_space:  # Only the first counts.
            has_colour_space = True
            if len(body) >= 7 and body[0] == _ENUMERATED and big_endian(body, 3, 4) in _YCC_SPACES:
                container.needs(Problem.SYCC, at)
        at += header if kind == _JP2H else length  # The header box holds only boxes: step into it.
    source.fail(Problem.CUT_BOX, size)


@ib.function
def _reorders(definitions: ib.Array) -> bool:
    """Whether a channel definition box gives some colour to another channel than its own (I.5.3.6)."""
    for at in range(2, len(definitions) - 5, 6):
        channel, kind, colour = tuple(big_endian(definitions, at + 2 * k, 2) for k in range(3))
        if kind == 0 and 0 < colour < 0xFFFF and colour != channel + 1:
            return True
    return False
