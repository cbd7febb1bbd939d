"""The header scanner: a kernel that walks a file's elements up to its pixel data, and keeps a query's.

It accepts a file only if pydicom is sure to read the same from it, and declines any other. So tags must
ascend, every VR must be the standard's, and each sequence and item must end inside the one that holds it.
As in pydicom, a sequence with a defined length is entered only if it is wanted.
"""

import enum

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.containers.dicom.dictionary import DICTIONARY
from inbounds.image.containers.dicom.elements import (
    IMPLICIT,
    ITEM_DELIMITER,
    ITEM_GROUP,
    ITEM_TAG,
    PIXEL_KEYWORDS,
    SEQUENCE_DELIMITER,
    SHORT_HEADER,
    UNDEFINED_LENGTH,
    VR,
    Element,
    read_element,
    read_unsigned,
    states_vr,
)
from inbounds.image.containers.dicom.matches import MatchWriter, without_padding
from inbounds.image.containers.dicom.query import ValueKind

PREFIX_END = 132
"""Where the file meta information starts, after the preamble and "DICM"."""

_PREFIX = int.from_bytes(b"DICM")
_META_GROUP, _GROUP_LENGTH = 2, 0x00020000
_FIRST_GROUP, _PIXEL_GROUP = 0x0004, 0x7FE0
_SYNTAX_TAG, _CHARACTER_SET_TAG = DICTIONARY["TransferSyntaxUID"][0], DICTIONARY["SpecificCharacterSet"][0]
_PIXEL_TAGS = tuple(PIXEL_KEYWORDS)
_MAX_LEVELS = 32  # Each sequence takes two: itself and its item.
_LOOKAHEAD = SHORT_HEADER + 6  # An item's header, and the tag and VR of its first element.
_MAX_UN_LENGTH = 0xFFFE  # pydicom leaves a longer value as bytes.
_BIG_ENDIAN_GROUP = 0x0400  # Without a transfer syntax, a first group of this or more has its bytes swapped.
_NO_ATTRIBUTE = -1

# The other standard transfer syntaxes start with that of Implicit VR Little Endian, as this one does.
_DEFLATED_UID = ib.table(np.frombuffer(b"1.2.840.10008.1.2.1.99", np.uint8))
_IMPLICIT_UID_SIZE, _DOT, _ZERO, _TWO, _NINE = 17, *b".029"
_FIRST_PRINTABLE, _LAST_PRINTABLE = b" ~"


class Status(enum.IntEnum):
    WALKING = 0
    SCANNED = 1
    DECLINED = 2
    INCOMPLETE = 3
    """The header goes on after the bytes that were given, to `header_end` at least."""
    DEFLATED = 4
    """The bytes from `data_start` must be inflated first."""
    NEEDS_SEQUENCE_TAGS = 5
    """Only the dictionary can say whether some element with an implicit VR is a sequence."""


class _Encoding(enum.IntEnum):
    UNSTATED = 0
    IMPLICIT = 1
    EXPLICIT = 2
    BIG_ENDIAN = 3
    DEFLATED = 4
    UNKNOWN = 5


@ib.struct
class FileLayout(Record):
    """How a file is encoded, and where its parts are. If pydicom read it, only some of this is known."""

    status: int
    has_prefix: bool
    is_implicit: bool
    is_big_endian: bool
    is_inflated: bool
    """Whether the data set was deflated. The offsets are then those in its inflated copy."""
    data_start: int
    """The end of the file meta information."""
    header_end: int
    """The start of the pixel data element, or the end of a file that has none."""
    pixel_tag: int
    """This is 0 if the file has no pixel data."""
    pixel_vr: int
    pixel_start: int
    pixel_length: int
    """The offset of the pixel data's value, and the length that its element declares."""


@ib.struct
class _Level(Record):
    """A data set, at an even depth, or a sequence, at an odd one."""

    end: int
    is_delimited: bool
    """If true, a delimiter ends it, and `end` is that of what holds it."""
    is_implicit: bool
    first_node: int
    end_node: int
    """The nodes of the query that may still be found in it, or in its items."""
    attribute: int = _NO_ATTRIBUTE
    holds_fragments: bool = False
    items: int = 0
    last_tag: int = -1


@ib.struct
class _Scanner:
    data: ib.Array[ib.u8]
    size: int
    """The size of the file, of which `data` is the start."""
    nodes: ib.Array
    stop_tag: int
    sequence_tags: ib.Array
    levels: ib.Array
    writer: MatchWriter
    layout: FileLayout
    at: int
    depth: int = 0
    is_in_meta: bool = True
    encoding: int = _Encoding.UNSTATED

    def step(self) -> int:
        """Pass one element, item or delimiter, or leave a level that has ended. Returns the status."""
        level = self.levels[self.depth]
        if self.at == level.end and not level.is_delimited:
            return self._leave(level)
        if self.at + SHORT_HEADER > level.end:
            return Status.DECLINED
        if not self._holds(min(self.at + _LOOKAHEAD, self.size)):
            return Status.INCOMPLETE
        if self.is_in_meta and read_unsigned(self.data, self.at, 2, False) != _META_GROUP:
            return self._start_data_set(level)
        element = read_element(self.data, self.at, level.is_implicit, self.layout.is_big_endian)
        if not element.is_valid or element.start > level.end:
            return Status.DECLINED
        if level.is_delimited and element.tag == (SEQUENCE_DELIMITER if self.depth % 2 else ITEM_DELIMITER):
            self.at, level.end, level.is_delimited = element.start, element.start, False
            return Status.DECLINED if element.length else Status.WALKING
        return self._pass_item(level, element) if self.depth % 2 else self._pass_element(level, element)

    def _holds(self, end: int) -> bool:
        self.layout.header_end = end
        return end <= len(self.data)

    def _item(self) -> int:
        return int(self.levels[1].items) - 1 if self.depth else 0

    def _leave(self, level: _Level) -> int:
        if self.depth == 0:
            self.layout.header_end = self.at
            return Status.DECLINED if self.is_in_meta else Status.SCANNED
        self.depth -= 1
        if level.attribute != _NO_ATTRIBUTE:
            self.writer.add_match(level.attribute, self._item(), 0, level.items)
        return Status.WALKING

    def _enter(self, level: _Level, element: Element, inner: _Level) -> int:
        inner.is_delimited = element.length == UNDEFINED_LENGTH
        inner.end = level.end if inner.is_delimited else element.start + element.length
        if inner.end > level.end or self.depth + 1 == _MAX_LEVELS:
            return Status.DECLINED
        self.at, self.depth = element.start, self.depth + 1
        self.levels[self.depth] = inner
        return Status.WALKING

    def _skip(self, level: _Level, element: Element) -> int:
        self.at = element.start + element.length
        return Status.WALKING if self.at <= level.end else Status.DECLINED

    def _start_data_set(self, level: _Level) -> int:
        """Leave the file meta information. If it names no transfer syntax, the first element shows it."""
        layout, is_explicit = self.layout, states_vr(self.data, self.at)
        layout.data_start, self.is_in_meta, level.last_tag = self.at, False, -1
        if self.encoding == _Encoding.DEFLATED and not layout.is_inflated:
            return Status.DEFLATED
        if self.encoding == _Encoding.UNSTATED:
            layout.is_implicit = not is_explicit
            is_swapped = read_unsigned(self.data, self.at, 2, False) >= _BIG_ENDIAN_GROUP
            layout.is_big_endian = is_explicit and is_swapped
        else:
            layout.is_implicit = self.encoding == _Encoding.IMPLICIT
            layout.is_big_endian = self.encoding == _Encoding.BIG_ENDIAN
        level.is_implicit, group = (
            layout.is_implicit,
            read_unsigned(self.data, self.at, 2, layout.is_big_endian),
        )
        is_as_stated = self.encoding != _Encoding.UNKNOWN and is_explicit != layout.is_implicit
        return Status.WALKING if is_as_stated and _FIRST_GROUP <= group <= _PIXEL_GROUP else Status.DECLINED

    def _pass_item(self, level: _Level, element: Element) -> int:
        if element.tag != ITEM_TAG:
            return Status.DECLINED
        level.items += 1
        if level.holds_fragments:
            return self._skip(level, element)
        # The items of a UN element have implicit VRs, and some writers give them to other items too.
        is_implicit = level.is_implicit or not states_vr(self.data, element.start)
        return self._enter(level, element, _Level(0, False, is_implicit, level.first_node, level.end_node))

    def _pass_element(self, level: _Level, element: Element) -> int:
        is_first, tag = level.last_tag < 0, element.tag
        if tag <= level.last_tag or tag >> 16 == ITEM_GROUP:
            return Status.DECLINED
        if self.is_in_meta and not _is_plain_meta(element, is_first):
            return Status.DECLINED
        level.last_tag = tag
        if self.depth == 0 and tag >= self.stop_tag:
            self.layout.header_end = self.at
            return Status.SCANNED
        if self.depth == 0 and tag in _PIXEL_TAGS:
            layout = self.layout
            layout.header_end, layout.pixel_tag, layout.pixel_vr = self.at, tag, element.vr
            layout.pixel_start, layout.pixel_length = element.start, element.length
            return Status.SCANNED
        while level.first_node < level.end_node and self.nodes[level.first_node].tag < tag:
            level.first_node += 1
        is_wanted = level.first_node < level.end_node and self.nodes[level.first_node].tag == tag
        attribute = level.first_node if is_wanted else _NO_ATTRIBUTE
        if is_wanted and element.vr == VR.UN and _MAX_UN_LENGTH < element.length < UNDEFINED_LENGTH:
            return Status.DECLINED
        is_sequence = is_wanted and self.nodes[attribute].kind == ValueKind.SEQUENCE
        if not is_sequence and (is_wanted or tag in (_SYNTAX_TAG, _CHARACTER_SET_TAG)):
            return self._pass_value(level, element, attribute)
        if is_sequence or element.length == UNDEFINED_LENGTH:
            return self._pass_sequence(level, element, attribute)
        return self._skip(level, element)

    def _pass_sequence(self, level: _Level, element: Element, attribute: int) -> int:
        inner = _Level(0, False, level.is_implicit, 0, 0, attribute)
        if attribute != _NO_ATTRIBUTE:
            inner.first_node, inner.end_node = (
                self.nodes[attribute].first_child,
                self.nodes[attribute].end_child,
            )
        elif element.vr in (VR.OB, VR.OW):  # This is compressed pixel data, such as an icon's.
            inner.holds_fragments = True
        elif element.vr == IMPLICIT and not element.tag >> 16 & 1:  # The element is not private.
            if not len(self.sequence_tags):
                return Status.NEEDS_SEQUENCE_TAGS
            if not _is_among(element.tag, self.sequence_tags):
                return Status.DECLINED
        if not inner.holds_fragments and element.vr not in (VR.SQ, VR.UN, IMPLICIT):
            return Status.DECLINED
        return self._enter(level, element, inner)

    def _pass_value(self, level: _Level, element: Element, attribute: int) -> int:
        if self._skip(level, element) == Status.DECLINED:
            return Status.DECLINED
        if not self._holds(self.at):
            return Status.INCOMPLETE
        value, is_sure = self.data[element.start : self.at], True
        if element.tag == _CHARACTER_SET_TAG:  # pydicom interprets this one in every data set that it reads.
            is_sure = element.vr in (VR.CS, IMPLICIT) and _is_printable(without_padding(value))
        elif element.tag == _SYNTAX_TAG and self.is_in_meta:
            self.encoding = _encoding_of(without_padding(value)) if element.vr == VR.UI else _Encoding.UNKNOWN
        if attribute != _NO_ATTRIBUTE:
            node = self.nodes[attribute]
            vr = node.vr if element.vr in (IMPLICIT, VR.UN) else element.vr
            if node.kind == ValueKind.TEXT:
                is_sure &= vr == node.vr
                self.writer.add_text(attribute, self._item(), value)
            else:
                is_sure &= self.writer.add_numbers(
                    attribute, self._item(), value, vr, self.layout.is_big_endian
                )
        return Status.WALKING if is_sure else Status.DECLINED


@ib.function
def _is_plain_meta(element: Element, is_first: bool) -> bool:
    """Whether an element of the file meta information is one that pydicom cannot fail to convert."""
    if element.tag == _GROUP_LENGTH:
        return element.vr == VR.UL and element.length == 4
    is_plain = element.vr in (VR.OB, VR.UI) if is_first else element.vr != VR.SQ
    return is_plain and element.length != UNDEFINED_LENGTH


@ib.function
def _encoding_of(uid: ib.Array) -> int:
    shared = 0
    while shared < min(len(uid), len(_DEFLATED_UID)) and uid[shared] == _DEFLATED_UID[shared]:
        shared += 1
    for character in uid:
        if character != _DOT and not _ZERO <= character <= _NINE:
            return _Encoding.UNKNOWN
    if shared < _IMPLICIT_UID_SIZE:
        return _Encoding.UNKNOWN
    if len(uid) == _IMPLICIT_UID_SIZE:
        return _Encoding.IMPLICIT
    if len(uid) == _IMPLICIT_UID_SIZE + 2 == shared + 1 and uid[-1] == _TWO:
        return _Encoding.BIG_ENDIAN
    return _Encoding.DEFLATED if len(uid) == shared == len(_DEFLATED_UID) else _Encoding.EXPLICIT


@ib.function
def _is_printable(text: ib.Array) -> bool:
    is_printable = True
    for character in text:
        is_printable &= _FIRST_PRINTABLE <= character <= _LAST_PRINTABLE
    return is_printable


@ib.function
def _is_among(tag: int, tags: ib.Array) -> bool:
    """Whether a tag is in an ascending array that is not empty."""
    low, high = 0, len(tags) - 1
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if tags[middle] < tag else (low, middle)
    return bool(tags[low] == tag)


# A higher level takes much longer to compile, and gains little.
@ib.kernel(checks="in_place", opt_level=1)
def scan_headers(
    layouts: ib.Array,
    used: ib.Array,
    matches: ib.Array,
    numbers: ib.Array,
    text: ib.Array,
    shares: ib.Array,
    heads: ib.Ragged,
    sizes: ib.Array,
    nodes: ib.Array,
    roots: int,
    stop_tag: int,
    sequence_tags: ib.Array,
    is_inflated: bool,
) -> None:
    """Scan one file per thread, from its first bytes and its size. `roots` counts the query's top level.

    Rows `i` and `i + 1` of `shares` bound file `i`'s part of `matches`, `numbers` and `text`, and row `i` of
    `used` gets how much of each it needs. So a launch with no room counts, and a second one stores.
    """
    file = ib.global_id()
    head, start, end = heads[file], shares[file], shares[file + 1]
    writer = MatchWriter(
        matches[: end[0]], numbers[: end[1]], text[: end[2]], file, start[0], start[1], start[2]
    )
    has_prefix = len(head) >= PREFIX_END and read_unsigned(head, PREFIX_END - 4, 4, True) == _PREFIX
    layout = FileLayout(Status.WALKING, has_prefix, False, False, is_inflated, 0, 0, 0, 0, 0, 0)
    levels = ib.local(_MAX_LEVELS, _Level.dtype)
    levels[0] = _Level(sizes[file], False, False, 0, roots)
    scanner = _Scanner(
        head, sizes[file], nodes, stop_tag, sequence_tags, levels, writer, layout, PREFIX_END * has_prefix
    )
    while scanner.layout.status == Status.WALKING:
        scanner.layout.status = scanner.step()
    layouts[file], writer = scanner.layout, scanner.writer
    used[file, 0], used[file, 1] = writer.next_match - start[0], writer.next_number - start[1]
    used[file, 2] = writer.next_byte - start[2]
