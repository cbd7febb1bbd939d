"""Tells what a file is from its first bytes, whatever its name."""

import enum
import re
import struct
from pathlib import Path

from inbounds.image.codecs.jpeg2000.codestream.boxes import SIGNATURE_BOX
from inbounds.image.io.files import open_regular
from inbounds.image.io.inputs import JPEG_SIGNATURE

HEAD_SIZE = 1024
"""The bytes that are enough for it."""
CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"
PADDING = b"\0\xff \r\n"
"""The bytes that files are padded with."""

_FIRST_GROUPS = (0x0002, 0x0008)
_ELEMENTS_TRIED = 3
_LONG_VRS = (b"OB", b"SQ", b"UN", b"UT")


class FileType(enum.Enum):
    """Each value fits the sentence "This is ..."."""

    DICOM = "a DICOM file"
    JPEG = "a JPEG file"
    JP2 = "a JPEG 2000 file"
    CODESTREAM = "a JPEG 2000 codestream"
    MJ2 = "a Motion JPEG 2000 file"
    JPM = "a JPM document"
    PNG = "a PNG file"
    TIFF = "a TIFF file"
    GIF = "a GIF file"
    WEBP = "a WebP file"
    BMP = "a BMP file"
    JPEG_XL = "a JPEG XL file"
    HEIF = "a HEIF or AVIF file"
    PDF = "a PDF file"
    ZIP = "a ZIP archive"
    GZIP = "a gzip file"
    APPLE_DOUBLE = "a file of macOS metadata"
    LFS_POINTER = "a Git LFS pointer, whose file has not been fetched"
    MARKUP = "HTML or XML"
    EMPTY = "an empty file"
    UNKNOWN = "not a JPEG, JPEG 2000 or DICOM file"


FAILED_DOWNLOADS = FileType.EMPTY, FileType.MARKUP, FileType.LFS_POINTER
"""What a failed copy or download leaves in an image's place."""

_PATTERNS = {
    FileType.DICOM: rb".{128}DICM",  # First, since the preamble may be another format's header.
    FileType.JPEG: re.escape(JPEG_SIGNATURE),
    FileType.MJ2: re.escape(SIGNATURE_BOX) + rb"....ftyp(mjp2|mj2s)",
    FileType.JPM: re.escape(SIGNATURE_BOX) + rb"....ftypjpm ",
    FileType.JP2: re.escape(SIGNATURE_BOX),
    FileType.CODESTREAM: re.escape(CODESTREAM_SIGNATURE),
    FileType.PNG: rb"\x89PNG",
    FileType.TIFF: rb"II[*+]\0|MM\0[*+]",
    FileType.GIF: rb"GIF8[79]a",
    FileType.WEBP: rb"RIFF....WEBP",
    FileType.BMP: rb"BM....\0\0\0\0",
    FileType.JPEG_XL: rb"\xff\x0a|\0\0\0\x0cJXL ",
    FileType.HEIF: rb"....ftyp(hei[cx]|mif1|avif)",
    FileType.PDF: rb"%PDF-",
    FileType.ZIP: rb"PK\x03\x04",
    FileType.GZIP: rb"\x1f\x8b\x08",
    FileType.APPLE_DOUBLE: rb"\0\x05\x16\x07",
    FileType.LFS_POINTER: rb"version https://git-lfs",
    FileType.MARKUP: rb"[\s\xef\xbb\xbf]*<",
    FileType.EMPTY: rb"\Z",
}


def file_type(head: bytes) -> FileType:
    head = head[:HEAD_SIZE]
    for contents, pattern in _PATTERNS.items():
        if re.match(pattern, head, re.DOTALL):
            return contents
    return FileType.DICOM if any(_is_data_set(head, order) for order in "<>") else FileType.UNKNOWN


def file_type_at(path: Path) -> FileType:
    with open_regular(path) as file:
        return file_type(file.read(HEAD_SIZE))


def describe_mistake(contents: FileType) -> str:
    """What to say of a file that was taken for an image."""
    hint = ", perhaps the error page of a failed download" * (contents is FileType.MARKUP)
    return f"this is {contents.value}{hint}"


def _is_data_set(head: bytes, order: str) -> bool:
    """DICOM without a preamble has no signature, but starts with short elements whose tags ascend."""
    at, last = 0, (0, 0)
    for number in range(_ELEMENTS_TRIED):
        if at + 12 > len(head):
            return False
        group, element, vr, short, long = struct.unpack_from(f"{order}HH2sHI", head, at)
        if (group, element) <= last or (number == 0 and (group not in _FIRST_GROUPS or element > 0xFF)):
            return False
        last = group, element
        if vr in _LONG_VRS:
            at += 12 + long
        elif vr.isalpha() and vr.isupper():
            at += 8 + short
        else:
            at += 8 + struct.unpack_from(f"{order}I", head, at + 4)[0]
    return True
