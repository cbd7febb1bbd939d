"""A kernel's walk over every element of a little-endian file, with the VRs that an explicit encoding gives.

It declines any file from which pydicom might read something else: tags must ascend, every VR must be the
standard's, and each sequence and item must end inside the one that holds it.
"""

import enum
import functools
from typing import Any

import numpy as np
from pydicom import datadict
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

import inbounds as ib
from inbounds.archive.dicom import tags
from inbounds.archive.dicom.elements import MAX_SHORT_LENGTH, choose_vr
from inbounds.batching.record import Record
from inbounds.image.containers.dicom.elements import (
    IMPLICIT,
    ITEM_DELIMITER,
    ITEM_GROUP,
    ITEM_TAG,
    SEQUENCE_DELIMITER,
    UNDEFINED_LENGTH,
    VR,
    Element,
    read_element,
    read_unsigned,
    states_vr,
    vr_code,
)
from inbounds.image.core.sniff import DICOM_PREFIX, DICOM_PREFIX_AT

MAX_DEPTH = 32  # Each sequence takes two levels: itself and its item.

_PREFIX, _PREFIX_END = int.from_bytes(DICOM_PREFIX), DICOM_PREFIX_AT + len(DICOM_PREFIX)
_LO, _PRIVATE_CREATORS = vr_code("LO"), (0x10, 0xFF)
_LONG_VRS = tuple(sorted(vr_code(each) for each in EXPLICIT_VR_LENGTH_32))
_TAG, _MASK, _FIRST_VR = range(3)  # The columns of the dictionary.


class Token(enum.IntEnum):
    SKIPPED = 0
    VALUE = 1
    """An element whose value is taken as it is. That may be a sequence that already has explicit VRs."""
    ENTER = 2
    """The start of a sequence or of an item."""
    LEAVE = 3
    END = 4
    DECLINED = 5


@functools.cache
def vr_dictionary() -> tuple[ib.Array, ib.Array]:
    """Return pydicom's dictionary as two tables: the single tags in order, and the repeating ones.

    A row has a tag, a mask of the bits that must match it, and the VR for each case of `choose_vr`.
    """

    @functools.cache
    def choices(entry: str) -> tuple[int, ...]:
        return tuple(
            vr_code(choose_vr(entry, word, signed)[:2]) for word in (False, True) for signed in (False, True)
        )

    dictionary: Any = datadict  # pydicom's type hints do not export these tables.
    single = [(tag, -1, *choices(entry[0])) for tag, entry in sorted(dictionary.DicomDictionary.items())]
    repeating = [
        (*mask, *choices(dictionary.RepeatersDictionary[name][0])) for name, mask in dictionary.masks.items()
    ]
    return np.array(single, np.int64), np.array(repeating, np.int64)


@ib.function
def has_long_header(vr: int) -> bool:
    return vr in _LONG_VRS


@ib.struct
class Level(Record):
    """A data set, at an even depth, or a sequence, at an odd one."""

    end: int
    is_delimited: bool
    """If true, a delimiter ends it, and `end` is that of what holds it."""
    is_implicit: bool
    last_tag: int = -1


@ib.struct
class ElementWalker:
    """Takes the file meta elements and then the data set as one top level. Group lengths are left out."""

    data: ib.Array[ib.u8]
    dictionary: tuple[ib.Array, ib.Array]
    levels: ib.Array
    is_signed: bool
    element: Element
    """The latest element or item. An implicit VR is replaced, and fragments count as one value."""
    at: int = _PREFIX_END
    depth: int = 0
    fragments: int = 0
    """The number of items in the pixel data, if that is encapsulated."""
    depends_on_sign: bool = False
    """Whether PixelRepresentation has chosen the VR of an element inside a sequence."""

    def advance(self, enters_any_sequence: bool = False) -> int:
        """Move to the next `Token`, and return it."""
        token = int(Token.SKIPPED)
        while token == Token.SKIPPED:
            token = self._step(self.levels[self.depth], enters_any_sequence)
        return token

    def _step(self, level: Level, enters_any_sequence: bool) -> int:
        if self.at == level.end and not level.is_delimited:
            return self._leave() if self.depth else Token.END
        data = self.data[: level.end]
        is_first = self.depth == 0 and level.last_tag < tags.META_END and self.at + 2 <= len(data)
        if is_first and read_unsigned(data, self.at, 2, False) != tags.META_GROUP:
            level.is_implicit = not states_vr(data, self.at)
        found, element = read_element(data, self.at, level.is_implicit, False), self.element
        element.tag, element.vr, element.start, element.length = (
            found.tag,
            found.vr,
            found.start,
            found.length,
        )
        self.at = element.start
        if not found.is_valid:
            return Token.DECLINED
        if level.is_delimited and element.tag == (SEQUENCE_DELIMITER if self.depth % 2 else ITEM_DELIMITER):
            return Token.DECLINED if element.length else self._leave()
        if self.depth % 2:
            # The items of a UN element have implicit VRs, and some writers give them to other items too.
            is_implicit = level.is_implicit or not states_vr(data, element.start)
            return self._enter(level, is_implicit) if element.tag == ITEM_TAG else Token.DECLINED
        if element.tag <= level.last_tag or element.tag >> 16 >= ITEM_GROUP:
            return Token.DECLINED
        level.last_tag = element.tag
        return self._pass_element(level, enters_any_sequence)

    def _pass_element(self, level: Level, enters_any_sequence: bool) -> int:
        element = self.element
        is_delimited, is_stated = element.length == UNDEFINED_LENGTH, element.vr != IMPLICIT
        if not is_stated:
            element.vr = self._explicit_vr(level)
        elif element.vr == VR.UN and is_delimited:
            element.vr = VR.SQ
        if element.vr == VR.SQ and (is_delimited or enters_any_sequence or not is_stated):
            return self._enter(level, level.is_implicit) if element.tag & 0xFFFF else Token.DECLINED
        if is_delimited:
            is_pixel_data = (
                self.depth == 0 and element.tag == tags.PIXEL_DATA and element.vr in (VR.OB, VR.OW)
            )
            return self._pass_fragments() if is_pixel_data else Token.DECLINED
        self.at += element.length
        if self.at > level.end:
            return Token.DECLINED
        return Token.VALUE if element.tag & 0xFFFF else Token.SKIPPED

    def _explicit_vr(self, level: Level) -> int:
        tag, length, vr = self.element.tag, self.element.length, int(IMPLICIT)
        if tag >> 16 & 1 == 0:
            unsigned, signed = _look_up(tag, length == 2, self.dictionary)
            vr = signed if self.is_signed else unsigned
            self.depends_on_sign |= self.depth > 0 and signed != unsigned
        if vr == IMPLICIT and length == UNDEFINED_LENGTH:  # It is a sequence if an item follows.
            return (
                VR.SQ if read_element(self.data[: level.end], self.at, True, False).tag == ITEM_TAG else VR.UN
            )
        if tag >> 16 & 1 and _PRIVATE_CREATORS[0] <= tag & 0xFFFF <= _PRIVATE_CREATORS[1]:
            vr = _LO
        return VR.UN if vr == IMPLICIT or (length > MAX_SHORT_LENGTH and not has_long_header(vr)) else vr

    def _pass_fragments(self) -> int:
        while True:
            item = read_element(self.data, self.at, True, False)
            if not item.is_valid or item.tag != ITEM_TAG:
                self.element.length, self.at = self.at - self.element.start, item.start
                is_whole = item.is_valid and item.tag == SEQUENCE_DELIMITER and item.length == 0
                return Token.VALUE if is_whole and self.fragments else Token.DECLINED
            self.at, self.fragments = item.start + item.length, self.fragments + 1

    def _enter(self, level: Level, is_implicit: bool) -> int:
        is_delimited = self.element.length == UNDEFINED_LENGTH
        end = level.end if is_delimited else self.at + self.element.length
        if end > level.end or self.depth + 1 == MAX_DEPTH:
            return Token.DECLINED
        self.depth += 1
        self.levels[self.depth] = Level(end, is_delimited, is_implicit)
        return Token.ENTER

    def _leave(self) -> int:
        self.depth -= 1
        return Token.LEAVE

    def value(self) -> ib.Array:
        """Return the bytes of the latest VALUE."""
        return self.data[self.element.start :][: self.element.length]


@ib.function
def has_prefix(data: ib.Array) -> bool:
    return len(data) >= _PREFIX_END and read_unsigned(data, DICOM_PREFIX_AT, 4, True) == _PREFIX


@ib.function
def start_walk(
    data: ib.Array, dictionary: tuple[ib.Array, ib.Array], levels: ib.Array, is_signed: bool
) -> ElementWalker:
    """Return a walker for a file that `has_prefix`. `levels` is room for `MAX_DEPTH` of `Level`."""
    levels[0] = Level(len(data), False, False)
    return ElementWalker(data, dictionary, levels, is_signed, Element())


@ib.function
def _look_up(tag: int, is_one_word: bool, dictionary: tuple[ib.Array, ib.Array]) -> tuple[int, int]:
    """Return a public tag's VR for unsigned and for signed pixels, or IMPLICIT if it is unknown."""
    (single, repeating), column = dictionary, _FIRST_VR + 2 * is_one_word
    low, high = 0, len(single) - 1
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if single[middle, _TAG] < tag else (low, middle)
    if single[low, _TAG] == tag:
        return single[low, column], single[low, column + 1]
    for row in range(len(repeating)):
        if (tag ^ repeating[row, _TAG]) & repeating[row, _MASK] == 0:
            return repeating[row, column], repeating[row, column + 1]
    return IMPLICIT, IMPLICIT
