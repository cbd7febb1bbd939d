"""The records that hold the values which the scanner finds, and the part of its kernel that writes them."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.containers.dicom.decimals import DecimalReader
from inbounds.image.containers.dicom.elements import VR, read_unsigned

_SPACE, _BACKSLASH = b" \\"


@ib.struct
class Match(Record):
    """An element that a query asked for."""

    file: ib.i32
    attribute: ib.i32
    """Its number in the query."""
    item: int
    """The index of the item that it lies in, in the outermost sequence; or 0 if it is in none."""
    start: int
    count: int
    """Its range of the batch's numbers or text. A sequence has only a count, of its items.

    A value that pydicom could not read has the reason as its text, and the complement of its length as count.
    """


@ib.function
def without_padding(value: ib.Array) -> ib.Array:
    end = len(value)
    while end > 0 and value[end - 1] in (0, _SPACE):
        end -= 1
    return value[:end]


@ib.struct
class MatchWriter:
    """Counts a file's matches, numbers and text, and stores those that its arrays have room for.

    The arrays end where the file's share does, and the counters start where it starts.
    """

    matches: ib.Array
    numbers: ib.Array
    text: ib.Array
    file: int
    next_match: int
    next_number: int
    next_byte: int

    def add_match(self, attribute: int, item: int, start: int, count: int) -> None:
        if self.next_match < len(self.matches):
            self.matches[self.next_match] = Match(ib.i32(self.file), ib.i32(attribute), item, start, count)
        self.next_match += 1

    def add_text(self, attribute: int, item: int, value: ib.Array) -> None:
        start = self.next_byte
        self.add_match(attribute, item, start, len(value))
        self.next_byte += len(value)
        if self.next_byte <= len(self.text):
            for at in range(len(value)):
                self.text[start + at] = value[at]

    def add_numbers(self, attribute: int, item: int, value: ib.Array, vr: int, is_big_endian: bool) -> bool:
        """Add an element of numbers. Returns whether they are sure to be those that pydicom reads."""
        start = self.next_number
        if vr in (VR.DS, VR.IS):
            is_sure = self._add_decimals(without_padding(value))
        else:
            is_sure = self._add_binary(value, vr, is_big_endian)
        self.add_match(attribute, item, start, self.next_number - start)
        return is_sure

    def _add_decimals(self, text: ib.Array) -> bool:
        reader, has_more = DecimalReader(text), len(text) > 0
        while has_more:
            self._add_number(reader.number())
            has_more = reader.is_sure and reader.take(_BACKSLASH)
        return reader.is_sure and reader.at == len(text)

    def _add_binary(self, value: ib.Array, vr: int, is_big_endian: bool) -> bool:
        size = 2 if vr in (VR.US, VR.SS) else 4 if vr in (VR.UL, VR.SL, VR.FL) else 8
        if (size == 8 and vr != VR.FD) or len(value) % size:
            return False
        for at in range(0, len(value), size):
            if size == 2:
                bits = read_unsigned(value, at, 2, is_big_endian)
                number = ib.f64(ib.i16(bits)) if vr == VR.SS else ib.f64(bits)
            elif size == 8:
                number = ib.bit_cast(read_unsigned(value, at, 8, is_big_endian), ib.f64)
            else:
                bits = read_unsigned(value, at, 4, is_big_endian)
                integer = ib.f64(ib.i32(bits)) if vr == VR.SL else ib.f64(bits)
                number = ib.f64(ib.bit_cast(ib.u32(bits), ib.f32)) if vr == VR.FL else integer
            self._add_number(number)
        return True

    def _add_number(self, number: ib.f64) -> None:
        if self.next_number < len(self.numbers):
            self.numbers[self.next_number] = number
        self.next_number += 1
