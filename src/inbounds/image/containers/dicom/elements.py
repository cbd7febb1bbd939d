"""Reads the header of a data element (PS3.5 7.1) in a kernel, in any transfer syntax."""

import enum

import numpy as np

import inbounds as ib

UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM_GROUP = 0xFFFE
ITEM_TAG, ITEM_DELIMITER, SEQUENCE_DELIMITER = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
ITEM = b"\xfe\xff\x00\xe0"
"""The bytes of an item's tag in little-endian order."""
PIXEL_KEYWORDS = {0x7FE00010: "PixelData", 0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData"}
SHORT_HEADER, LONG_HEADER = 8, 12
"""The bytes of an element's header. An item, a delimiter and an implicit VR have the short one."""

IMPLICIT = 0
"""The VR of an element that states none."""
BYTE_VRS = None, "OB", "OW", "OF", "OD", "OL", "OV", "UN"
"""The names of the VRs that pixel data may have."""

_SHORT_VRS = "AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US"
_LONG_VRS = "OB OD OF OL OV OW SQ SV UC UN UR UT UV"
_LETTERS, _FIRST_LETTER = 26, ord("A")


def vr_code(name: str) -> int:
    """The number for a VR, whose high byte is its first letter."""
    return int.from_bytes(name.encode("latin-1"))


def vr_name(code: int) -> str | None:
    return None if code == IMPLICIT else code.to_bytes(2).decode("latin-1")


class VR(enum.IntEnum):
    """The VRs that the scanner tells apart."""

    CS, DS, FD, FL, IS, OB, OW = map(vr_code, ("CS", "DS", "FD", "FL", "IS", "OB", "OW"))
    SL, SQ, SS, UI, UL, UN, US = map(vr_code, ("SL", "SQ", "SS", "UI", "UL", "UN", "US"))


def _header_sizes() -> ib.Array:
    sizes = np.zeros((_LETTERS, _LETTERS), np.uint8)
    for names, size in ((_SHORT_VRS, SHORT_HEADER), (_LONG_VRS, LONG_HEADER)):
        for first, second in names.encode().split():
            sizes[first - _FIRST_LETTER, second - _FIRST_LETTER] = size
    return sizes


_HEADER_SIZES = ib.table(_header_sizes())


@ib.struct
class Element:
    """The header of an element, an item or a delimiter."""

    tag: int = 0
    vr: int = IMPLICIT
    start: int = 0
    """The offset of its value."""
    length: int = 0
    is_valid: bool = False
    """Whether the header lies within the data, and any VR that it states is one of the standard's."""


@ib.function
def read_unsigned(data: ib.Array, at: int, size: ib.Const, is_big_endian: bool) -> int:
    field = data[at : at + size]
    little = sum(tuple(int(field[k]) << 8 * k for k in range(size)))
    big = sum(tuple(int(field[k]) << 8 * (size - 1 - k) for k in range(size)))
    return big if is_big_endian else little


@ib.function
def states_vr(data: ib.Array, at: int) -> bool:
    """Whether the element at this offset has two capital letters where an explicit VR would be."""
    if at + 6 > len(data):
        return False
    return bool(0 <= data[at + 4] - _FIRST_LETTER < _LETTERS and 0 <= data[at + 5] - _FIRST_LETTER < _LETTERS)


@ib.function
def read_element(data: ib.Array, at: int, is_implicit: bool, is_big_endian: bool) -> Element:
    """Read the header at an offset that is not negative. Its value need not lie within the data."""
    element = Element(start=at + SHORT_HEADER)
    if element.start > len(data):
        return element
    group = read_unsigned(data, at, 2, is_big_endian)
    element.tag = group << 16 | read_unsigned(data, at + 2, 2, is_big_endian)
    if is_implicit or group == ITEM_GROUP:
        element.length, element.is_valid = read_unsigned(data, at + 4, 4, is_big_endian), True
    elif states_vr(data, at):
        element.vr = read_unsigned(data, at + 4, 2, True)
        size = _HEADER_SIZES[data[at + 4] - _FIRST_LETTER, data[at + 5] - _FIRST_LETTER]
        if size == SHORT_HEADER:
            element.length, element.is_valid = read_unsigned(data, at + 6, 2, is_big_endian), True
        elif size == LONG_HEADER and at + LONG_HEADER <= len(data):
            element.start = at + LONG_HEADER
            element.length, element.is_valid = read_unsigned(data, at + 8, 4, is_big_endian), True
    return element
