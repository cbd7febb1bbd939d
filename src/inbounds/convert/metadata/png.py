"""Reads and writes the metadata in the chunks of a PNG file."""

import re
import struct
import zlib

from inbounds.compression.deflate.framing import MAX_RATIO
from inbounds.convert.metadata.icc import SRGB_CHROMATICITIES, add_profile
from inbounds.convert.metadata.labelled_text import label, split_label
from inbounds.convert.metadata.model import Density, Metadata, MetadataKind
from inbounds.image.codecs.png.chunks import IMAGE_CHUNKS, MAX_INFLATED_BYTES, MAX_LENGTH, chunks_of, inflate
from inbounds.image.exif import XMP_KEYWORD
from inbounds.image.metadata import ImageInfo

SUPPORTED = {
    MetadataKind.PROFILE,
    MetadataKind.ORIENTATION,
    MetadataKind.EXIF,
    MetadataKind.XMP,
    MetadataKind.DENSITY,
    MetadataKind.COMMENTS,
}
"""The kinds of metadata that a PNG file can hold."""
FURTHER_FRAMES = "the further frames of its animation"

_HEADER_END = 33
_COMMENT = b"Comment"
_KEYWORD = re.compile(r"[ -~\xa1-\xff]{1,79}")
_TEXT_CHUNKS = b"tEXt", b"zTXt", b"iTXt"
_KNOWN_CHUNKS = b"iCCP sRGB gAMA cHRM cICP eXIf pHYs".split()
_SRGB_CODE_POINTS, _SRGB_GAMMA, _FIXED_POINT_ONE = b"\1\x0d\0\1", 45455, 100_000
_METRES_PER_INCH = 0.0254


def read(data: bytes, info: ImageInfo) -> Metadata:
    metadata, budget = Metadata(exif=info.exif or b""), MAX_INFLATED_BYTES
    chunks, end, has_frames = dict[bytes, bytes](), 0, info.frames > 1
    for each in chunks_of(data):
        name, end, has_frames = f"{each.type.decode()!a} chunk", each.end, has_frames or each.type == b"fdAT"
        if each.type in IMAGE_CHUNKS and each.type != b"tRNS":
            continue
        if not each.is_intact:
            metadata.dropped.append(f"a damaged {name}")
        elif each.type in _TEXT_CHUNKS:
            budget -= _add_text(metadata, each.type, bytes(each.body), budget)
        elif each.type in _KNOWN_CHUNKS:
            chunks.setdefault(each.type, bytes(each.body))
        elif not (each.type == b"tRNS" and info.has_alpha):
            metadata.dropped.append(f"its {name}")
    _add_color_space(metadata, chunks, info)
    if len(chunks.get(b"pHYs", b"")) == 9:
        across, down, unit = struct.unpack(">2IB", chunks[b"pHYs"])
        if across and down and (unit or across != down):
            scale = _METRES_PER_INCH if unit else 1
            metadata.density = Density(across * scale, down * scale, bool(unit))
    if has_frames:
        metadata.further_images.append(FURTHER_FRAMES)
    metadata.add_trailing_data(data[end:])
    return metadata


def _add_color_space(metadata: Metadata, chunks: dict[bytes, bytes], info: ImageInfo) -> None:
    """Add a profile from the first of cICP, iCCP, sRGB, and gAMA with cHRM. An sRGB file needs none."""
    code_points = chunks.get(b"cICP")
    if code_points not in (None, _SRGB_CODE_POINTS):
        metadata.color_encodings.append("the colour space in its cICP chunk")
    elif info.icc_profile:
        metadata.profile = info.icc_profile
    elif b"iCCP" in chunks:
        metadata.dropped.append("an unreadable colour profile")
    elif not code_points and b"sRGB" not in chunks:
        gamma, points = int.from_bytes(chunks.get(b"gAMA", b"")) or _SRGB_GAMMA, SRGB_CHROMATICITIES
        if len(chunks.get(b"cHRM", b"")) == 32:
            points = tuple(each / _FIXED_POINT_ONE for each in struct.unpack(">8I", chunks[b"cHRM"]))
        add_profile(metadata, _FIXED_POINT_ONE / gamma, points, is_grey=info.photometric == "grey")


def _add_text(metadata: Metadata, kind: bytes, body: bytes, budget: int) -> int:
    """Add a text chunk as UTF-8, and return how much of the `budget` of inflated bytes it may have used."""
    keyword, _, text = body.partition(b"\0")
    is_compressed = kind == b"zTXt" or (kind == b"iTXt" and text[:1] == b"\1")
    text = text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[is_compressed:]
    if is_compressed:
        if (inflated := inflate(text, budget)) is None:
            metadata.dropped.append("an unreadable text chunk")
            return min(budget, MAX_RATIO * len(text))
        text = inflated
    if keyword == XMP_KEYWORD and not metadata.xmp:
        metadata.xmp = text
    else:
        text = text if kind == b"iTXt" else text.decode("latin-1").encode()
        metadata.comments.append(
            text if keyword == _COMMENT else label("PNG", keyword.decode("latin-1"), text)
        )
    return len(text) * is_compressed


def embed(file: bytes, metadata: Metadata, significant_bits: bytes) -> bytes:
    """Return a PNG file with the metadata inserted, and an sBIT chunk unless `significant_bits` is empty."""
    chunks = [
        (b"sBIT", significant_bits),
        (b"iCCP", metadata.profile and b"ICC profile\0\0" + zlib.compress(metadata.profile)),
        (b"eXIf", metadata.exif),
        (b"iTXt", metadata.xmp and XMP_KEYWORD + bytes(5) + metadata.xmp),
        *((b"iTXt", _text_chunk_body(comment)) for comment in metadata.comments),
    ]
    if density := metadata.density:
        scale = 1 / _METRES_PER_INCH if density.is_per_inch else 1
        counts = (min(max(round(each * scale), 1), MAX_LENGTH) for each in density[:2])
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
