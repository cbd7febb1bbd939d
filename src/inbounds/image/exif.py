"""The one field of Exif data that says how to show an image."""

import struct

_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION, _SHORT, _ENTRY_BYTES = 0x0112, 3, 12


def exif_with(orientation: int) -> bytes:
    """A TIFF structure that holds nothing else."""
    return b"MM\0*" + struct.pack(">IH2HIH2xI", 8, 1, _ORIENTATION, _SHORT, 1, orientation, 0)


def orientation_of(exif: bytes) -> int:
    """From the first directory of a TIFF structure. It is 1 if that is damaged or lacks a valid one."""
    if (order := _ORDERS.get(exif[:4])) is None or len(exif) < 8:
        return 1
    (directory,) = struct.unpack_from(order + "I", exif, 4)
    if directory + 2 > len(exif):
        return 1
    (count,) = struct.unpack_from(order + "H", exif, directory)
    for at in range(directory + 2, len(exif) - _ENTRY_BYTES + 1, _ENTRY_BYTES)[:count]:
        tag, kind, _, value = struct.unpack_from(order + "HHIH", exif, at)
        if tag == _ORIENTATION and kind == _SHORT and 1 <= value <= 8:
            return int(value)
    return 1
