"""The table of file signatures, which tells a file's type from its first bytes, whatever its name."""

import enum
import functools
import os
import re
import struct

from inbounds.image.io.files import open_regular

HEAD_SIZE = 1024
"""How many bytes of a file `file_type` looks at."""
PADDING = b"\0\xff \r\n"
"""The bytes with which writers pad their files."""

JPEG_SIGNATURE = b"\xff\xd8"
"""The SOI marker."""
CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"
"""The SOC and SIZ markers of JPEG 2000."""
SIGNATURE_BOX = b"\0\0\0\x0cjP  \r\n\x87\n"
"""The first box of every file of the JP2 family."""
PNG_SIGNATURE = b"\x89PNG"
"""The half of PNG's signature that a transfer in text mode leaves alone."""
DICOM_PREFIX, DICOM_PREFIX_AT = b"DICM", 128
"""The bytes that follow a DICOM file's preamble, and their offset."""

_FIRST_DICOM_GROUPS = (0x0002, 0x0008)
_DICOM_ELEMENTS_TRIED = 3
_LONG_VRS = (b"OB", b"SQ", b"UN", b"UT")


class FileType(enum.Enum):
    """Each type has a description, which completes "This is ...", and a pattern for the start of a file.

    The first pattern that matches decides.
    """

    pattern: bytes

    def __new__(cls, description: str, pattern: bytes = b"") -> "FileType":
        member = object.__new__(cls)
        member._value_, member.pattern = description, pattern
        return member

    # DICOM comes first, as its preamble may be another format's header.
    DICOM = "a DICOM file", b".{%d}%b" % (DICOM_PREFIX_AT, DICOM_PREFIX)
    JPEG = "a JPEG file", re.escape(JPEG_SIGNATURE)
    MJ2 = "a Motion JPEG 2000 file", re.escape(SIGNATURE_BOX) + rb"....ftyp(?:mjp2|mj2s)"
    JPM = "a JPM document", re.escape(SIGNATURE_BOX) + rb"....ftypjpm "
    JP2 = "a JPEG 2000 file", re.escape(SIGNATURE_BOX)
    CODESTREAM = "a JPEG 2000 codestream", re.escape(CODESTREAM_SIGNATURE)
    PNG = "a PNG file", PNG_SIGNATURE
    TIFF = "a TIFF file", rb"II[*+]\0|MM\0[*+]"
    GIF = "a GIF file", rb"GIF8[79]a"
    WEBP = "a WebP file", rb"RIFF....WEBP"
    BMP = "a BMP file", rb"BM....\0\0\0\0"
    PNM = "a PGM or PPM file", rb"P[56](?:[\s#]|\Z)"
    NPY = "a NumPy file", rb"\x93NUMPY"
    JPEG_XL = "a JPEG XL file", rb"\xff\x0a|\0\0\0\x0cJXL "
    HEIF = "a HEIF or AVIF file", rb"....ftyp(?:hei[cx]|mif1|avif)"
    PDF = "a PDF file", rb"%PDF-"
    ZIP = "a ZIP archive", rb"PK\x03\x04"
    GZIP = "a gzip file", rb"\x1f\x8b\x08"
    APPLE_DOUBLE = "a file of macOS metadata", rb"\0\x05\x16\x07"
    LFS_POINTER = "a Git LFS pointer, whose file has not been fetched", rb"version https://git-lfs"
    VRT = "a GDAL virtual raster, which only refers to other files", rb"\s*<VRTDataset"
    MARKUP = "HTML or XML", rb"[\s\xef\xbb\xbf]*<"
    EMPTY = "an empty file", rb"\Z"
    UNKNOWN = "not a JPEG, JPEG 2000 or DICOM file", b""


FAILED_DOWNLOADS = FileType.EMPTY, FileType.MARKUP, FileType.LFS_POINTER
"""The types of file that a failed copy or download leaves in an image's place."""


@functools.cache
def _any_signature() -> re.Pattern[bytes]:
    groups = (b"(?P<%b>%b)" % (each.name.encode(), each.pattern) for each in FileType)
    return re.compile(b"|".join(groups), re.DOTALL)


def file_type(head: bytes) -> FileType:
    """Return the type of the file that starts with these bytes."""
    head = head[:HEAD_SIZE]
    match = _any_signature().match(head)
    assert match and match.lastgroup
    found = FileType[match.lastgroup]
    if found is FileType.UNKNOWN and (_is_dicom_data_set(head, "<") or _is_dicom_data_set(head, ">")):
        return FileType.DICOM
    return found


def file_type_at(path: str | os.PathLike[str]) -> FileType:
    with open_regular(path) as file:
        return file_type(file.read(HEAD_SIZE))


def describe_mistake(found: FileType) -> str:
    """Say what a file is, for the message about a file that was taken for an image."""
    hint = ", perhaps the error page of a failed download" * (found is FileType.MARKUP)
    return f"this is {found.value}{hint}"


def _is_dicom_data_set(head: bytes, byte_order: str) -> bool:
    """DICOM without a preamble has no signature, but it starts with short elements whose tags ascend."""
    at, last = 0, (0, 0)
    for number in range(_DICOM_ELEMENTS_TRIED):
        if at + 12 > len(head):
            return False
        group, element, vr, short, long = struct.unpack_from(f"{byte_order}HH2sHI", head, at)
        if (group, element) <= last or (number == 0 and (group not in _FIRST_DICOM_GROUPS or element > 0xFF)):
            return False
        last = group, element
        if vr in _LONG_VRS:
            at += 12 + long
        elif vr.isalpha() and vr.isupper():
            at += 8 + short
        else:
            at += 8 + struct.unpack_from(f"{byte_order}I", head, at + 4)[0]
    return True
