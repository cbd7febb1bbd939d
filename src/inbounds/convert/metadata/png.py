"""Reads and writes the metadata in the chunks of a PNG file."""

import re
import struct
import zlib
from collections.abc import Iterator

from inbounds.convert.metadata.icc import SRGB_CHROMATICITIES, add_profile
from inbounds.convert.metadata.labelled_text import label, split_label
from inbounds.convert.metadata.model import Density, Metadata, MetadataKind

SUPPORTED = {
    MetadataKind.PROFILE,
    MetadataKind.ORIENTATION,
    MetadataKind.EXIF,
    MetadataKind.XMP,
    MetadataKind.DENSITY,
    MetadataKind.COMMENTS,
}
"""The kinds of metadata that a PNG file can hold."""

_SIGNATURE_BYTES, _HEADER_END = 8, 33
_XMP, _COMMENT = b"XML:com.adobe.xmp", b"Comment"
_KEYWORD = re.compile(r"[ -~\xa1-\xff]{1,79}")
_TEXT_CHUNKS = b"tEXt", b"zTXt", b"iTXt"
_KNOWN_CHUNKS = b"IHDR PLTE IDAT IEND tRNS iCCP sRGB gAMA cHRM cICP eXIf pHYs acTL fcTL fdAT".split()
_SRGB_CODE_POINTS, _SRGB_GAMMA, _FIXED_POINT_ONE = b"\1\x0d\0\1", 45455, 100_000
_METRES_PER_INCH, _MAX_INFLATED_BYTES = 0.0254, 64 << 20


def read(data: bytes) -> Metadata:
    all_chunks = list(_chunks(data))
    chunks, metadata, budget = dict(reversed(all_chunks)), Metadata(), _MAX_INFLATED_BYTES
    metadata.exif = chunks.get(b"eXIf", b"").removeprefix(b"Exif\0\0")
    _add_color_space(metadata, chunks)
    if len(chunks.get(b"pHYs", b"")) == 9:
        across, down, unit = struct.unpack(">2IB", chunks[b"pHYs"])
        if across and down and (unit or across != down):
            scale = _METRES_PER_INCH if unit else 1
            metadata.density = Density(across * scale, down * scale, bool(unit))
    if b"fdAT" in chunks:
        metadata.further_images.append("the further frames of its animation")
    for kind, body in all_chunks:
        if kind in _TEXT_CHUNKS:
            budget -= _add_text(metadata, kind, body, budget)
        elif kind not in _KNOWN_CHUNKS:
            metadata.dropped.append(f"its {kind.decode('latin-1')!a} chunk")
    metadata.add_trailing_data(data[_SIGNATURE_BYTES + sum(12 + len(body) for _, body in all_chunks) :])
    return metadata


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, kind = _SIGNATURE_BYTES, b""
    while at + 12 <= len(data) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        yield kind, data[at + 8 : at + 8 + length]
        at += 12 + length


def _add_color_space(metadata: Metadata, chunks: dict[bytes, bytes]) -> None:
    """Add a profile from the first of cICP, iCCP, sRGB, and gAMA with cHRM. An sRGB file needs none."""
    code_points = chunks.get(b"cICP")
    if code_points not in (None, _SRGB_CODE_POINTS):
        metadata.color_encodings.append("the colour space in its cICP chunk")
    elif b"iCCP" in chunks:
        try:
            metadata.profile = _inflate(chunks[b"iCCP"].partition(b"\0")[2][1:], _MAX_INFLATED_BYTES)
        except ValueError:
            metadata.dropped.append("an unreadable colour profile")
    elif not code_points and b"sRGB" not in chunks:
        gamma, points = int.from_bytes(chunks.get(b"gAMA", b"")) or _SRGB_GAMMA, SRGB_CHROMATICITIES
        if len(chunks.get(b"cHRM", b"")) == 32:
            points = tuple(each / _FIXED_POINT_ONE for each in struct.unpack(">8I", chunks[b"cHRM"]))
        add_profile(metadata, _FIXED_POINT_ONE / gamma, points, is_grey=not chunks[b"IHDR"][9] & 2)


def _add_text(metadata: Metadata, kind: bytes, body: bytes, budget: int) -> int:
    """Add a text chunk as UTF-8, and return how much of the `budget` of inflated bytes it may have used."""
    keyword, _, text = body.partition(b"\0")
    is_compressed = kind == b"zTXt" or (kind == b"iTXt" and text[:1] == b"\1")
    text = text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[is_compressed:]
    try:
        text = _inflate(text, budget) if is_compressed else text
    except ValueError:
        metadata.dropped.append("an unreadable text chunk")
        return min(budget, 1032 * len(text))  # Deflate expands by at most 1032 to 1.
    if keyword == _XMP and not metadata.xmp:
        metadata.xmp = text
    else:
        text = text if kind == b"iTXt" else text.decode("latin-1").encode()
        metadata.comments.append(
            text if keyword == _COMMENT else label("PNG", keyword.decode("latin-1"), text)
        )
    return len(text) * is_compressed


def _inflate(data: bytes, budget: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, max(budget, 1))
    except zlib.error as error:
        raise ValueError(error) from None
    if not inflater.eof:
        raise ValueError("it is cut short or too large")
    return inflated


def embed(file: bytes, metadata: Metadata, significant_bits: bytes) -> bytes:
    """Return a PNG file with the metadata inserted, and an sBIT chunk unless `significant_bits` is empty."""
    chunks = [
        (b"sBIT", significant_bits),
        (b"iCCP", metadata.profile and b"ICC profile\0\0" + zlib.compress(metadata.profile)),
        (b"eXIf", metadata.exif),
        (b"iTXt", metadata.xmp and _XMP + bytes(5) + metadata.xmp),
        *((b"iTXt", _text_chunk_body(comment)) for comment in metadata.comments),
    ]
    if density := metadata.density:
        scale = 1 / _METRES_PER_INCH if density.is_per_inch else 1
        counts = (min(max(round(each * scale), 1), 0x7FFFFFFF) for each in density[:2])
        chunks.append((b"pHYs", struct.pack(">2IB", *counts, density.is_per_inch)))
    parts = (
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
        for kind, body in chunks
        if body
    )
    return b"".join((file[:_HEADER_END], *parts, file[_HEADER_END:]))


def _text_chunk_body(comment: bytes) -> bytes:
    """Return the body of an iTXt chunk, under the keyword that the comment first had, if it had one."""
    key, text = split_label("PNG", comment)
    if not _KEYWORD.fullmatch(key):
        return _COMMENT + bytes(5) + comment_as_utf8(comment)
    return key.encode("latin-1") + bytes(5) + comment_as_utf8(text)


def comment_as_utf8(comment: bytes) -> bytes:
    """Return a comment as UTF-8 without NUL characters, which PNG and TIFF do not allow in text.

    A comment names no encoding, so one that is not valid UTF-8 is read as Latin-1.
    """
    try:
        text = comment.decode()
    except UnicodeDecodeError:
        text = comment.decode("latin-1")
    return text.rstrip("\0").replace("\0", "\u2400").encode()
