"""Metadata in the chunks of a PNG file."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from inbounds.convert.metadata.profiles import SRGB_CHROMATICITIES, matrix_profile
from inbounds.convert.metadata.record import Density, Item, Metadata

HELD = {Item.PROFILE, Item.ORIENTATION, Item.EXIF, Item.XMP, Item.DENSITY, Item.COMMENTS}
"""The items that a PNG file can take over."""

_SIGNATURE_BYTES, _HEADER_END = 8, 33
_XMP, _COMMENT = b"XML:com.adobe.xmp", b"Comment"
_TEXTS = b"tEXt", b"zTXt", b"iTXt"
_UNDERSTOOD = b"IHDR PLTE IDAT IEND tRNS iCCP sRGB gAMA cHRM cICP eXIf pHYs acTL fcTL fdAT".split()
_SRGB_CODE_POINTS, _SRGB_GAMMA, _UNIT = b"\1\x0d\0\1", 45455, 100_000
_METRES_AN_INCH, _MOST_INFLATED = 0.0254, 64 << 20


def read(data: bytes) -> Metadata:
    found = list(_chunks(data))
    chunks, metadata, room = dict(reversed(found)), Metadata(), _MOST_INFLATED
    metadata.exif = chunks.get(b"eXIf", b"").removeprefix(b"Exif\0\0")
    _add_colours(metadata, chunks)
    if len(chunks.get(b"pHYs", b"")) == 9:
        across, down, unit = struct.unpack(">2IB", chunks[b"pHYs"])
        if across and down and (unit or across != down):
            scale = _METRES_AN_INCH if unit else 1
            metadata.density = Density(across * scale, down * scale, bool(unit))
    if b"fdAT" in chunks:
        metadata.vital.append("the further frames of its animation")
    for kind, body in found:
        if kind in _TEXTS:
            room -= _add_text(metadata, kind, body, room)
        elif kind not in _UNDERSTOOD:
            metadata.minor.append(f"its {kind.decode('latin-1')!a} chunk")
    metadata.add_trailing_data(data[_SIGNATURE_BYTES + sum(12 + len(body) for _, body in found) :])
    return metadata


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, kind = _SIGNATURE_BYTES, b""
    while at + 12 <= len(data) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        yield kind, data[at + 8 : at + 8 + length]
        at += 12 + length


def _add_colours(metadata: Metadata, chunks: dict[bytes, bytes]) -> None:
    """The first of cICP, iCCP, sRGB, and gAMA with cHRM decides. An output without a profile is sRGB."""
    code_points = chunks.get(b"cICP")
    if code_points not in (None, _SRGB_CODE_POINTS):
        metadata.vital.append("the colour space in its cICP chunk")
    elif b"iCCP" in chunks:
        try:
            metadata.profile = _inflated(chunks[b"iCCP"].partition(b"\0")[2][1:], _MOST_INFLATED)
        except ValueError:
            metadata.minor.append("an unreadable colour profile")
    elif not code_points and b"sRGB" not in chunks:
        gamma, points = int.from_bytes(chunks.get(b"gAMA", b"")) or _SRGB_GAMMA, SRGB_CHROMATICITIES
        if len(chunks.get(b"cHRM", b"")) == 32:
            points = tuple(each / _UNIT for each in struct.unpack(">8I", chunks[b"cHRM"]))
        if abs(gamma - _SRGB_GAMMA) > 500 or not np.allclose(points, SRGB_CHROMATICITIES, 0, 0.001):
            try:
                metadata.profile = matrix_profile(_UNIT / gamma, points, not chunks[b"IHDR"][9] & 2)
            except ValueError:
                metadata.minor.append("an impossible gamma or chromaticity")


def _add_text(metadata: Metadata, kind: bytes, body: bytes, room: int) -> int:
    """Gives the bytes that it may have taken. Text is kept in UTF-8."""
    keyword, _, text = body.partition(b"\0")
    is_compressed = kind == b"zTXt" or (kind == b"iTXt" and text[:1] == b"\1")
    text = text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[is_compressed:]
    try:
        text = _inflated(text, room) if is_compressed else text
    except ValueError:
        metadata.minor.append("an unreadable text chunk")
        return min(room, 1032 * len(text))  # That is the most that so many bytes inflate to.
    if keyword == _XMP and not metadata.xmp:
        metadata.xmp = text
    else:
        label = b"" if keyword == _COMMENT else keyword.decode("latin-1").encode() + b": "
        metadata.comments.append(label + (text if kind == b"iTXt" else text.decode("latin-1").encode()))
    return len(text) * is_compressed


def _inflated(data: bytes, room: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, max(room, 1))
    except zlib.error as error:
        raise ValueError(error) from None
    if not inflater.eof:
        raise ValueError("it is cut short or too large")
    return inflated


def written(file: bytes, metadata: Metadata, significant_bits: bytes) -> bytes:
    """A PNG file with this metadata, and with an sBIT chunk if there are bits for one."""
    chunks = [
        (b"sBIT", significant_bits),
        (b"iCCP", metadata.profile and b"ICC profile\0\0" + zlib.compress(metadata.profile)),
        (b"eXIf", metadata.exif),
        (b"iTXt", metadata.xmp and _XMP + bytes(5) + metadata.xmp),
        *((b"iTXt", _COMMENT + bytes(5) + in_utf_8(text)) for text in metadata.comments),
    ]
    if density := metadata.density:
        scale = 1 / _METRES_AN_INCH if density.is_per_inch else 1
        counts = (min(max(round(each * scale), 1), 0x7FFFFFFF) for each in density[:2])
        chunks.append((b"pHYs", struct.pack(">2IB", *counts, density.is_per_inch)))
    parts = (
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
        for kind, body in chunks
        if body
    )
    return b"".join((file[:_HEADER_END], *parts, file[_HEADER_END:]))


def in_utf_8(comment: bytes) -> bytes:
    """A comment names no encoding, so one that is not UTF-8 is taken for Latin-1. It may not hold zeros."""
    try:
        text = comment.decode()
    except UnicodeDecodeError:
        text = comment.decode("latin-1")
    return text.rstrip("\0").replace("\0", "\u2400").encode()
