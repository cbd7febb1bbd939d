"""Reads an image's orientation from its Exif or XMP data, and writes it as Exif."""

import re
import struct

XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
"""The UUID of the box in which a JP2 file holds XMP."""
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
"""The first bytes of the APP1 segment in which a JPEG file holds XMP."""
XMP_KEYWORD = b"XML:com.adobe.xmp"
"""The keyword of the iTXt chunk in which a PNG file holds XMP."""

_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION, _SHORT, _ENTRY_BYTES = 0x0112, 3, 12
_XMP_ORIENTATION = rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])\s*["'<]"""  # An attribute or an element.


def exif_with(orientation: int) -> bytes:
    """Return Exif data that holds only this orientation."""
    return b"MM\0*" + struct.pack(">IH2HIH2xI", 8, 1, _ORIENTATION, _SHORT, 1, orientation, 0)


def orientation_of(exif: bytes, xmp: bytes = b"") -> int:
    """Return the orientation from 1 to 8, by default 1. As in Pillow, XMP counts only if Exif has none."""
    if orientation := _exif_orientation(exif):
        return orientation
    return int(found[1]) if xmp and (found := re.search(_XMP_ORIENTATION, xmp)) else 1


def _exif_orientation(exif: bytes) -> int | None:
    """Return the orientation in the first directory, or None if that is damaged or lacks a valid one."""
    if (order := _BYTE_ORDERS.get(exif[:4])) is None or len(exif) < 8:
        return None
    (directory,) = struct.unpack_from(order + "I", exif, 4)
    if directory + 2 > len(exif):
        return None
    (count,) = struct.unpack_from(order + "H", exif, directory)
    for at in range(directory + 2, len(exif) - _ENTRY_BYTES + 1, _ENTRY_BYTES)[:count]:
        tag, kind, _, value = struct.unpack_from(order + "HHIH", exif, at)
        if tag == _ORIENTATION and kind == _SHORT and 1 <= value <= 8:
            return int(value)
    return None
