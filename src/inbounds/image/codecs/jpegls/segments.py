"""Reads the marker segments of a file, up to each scan's coded data (annex C)."""

import enum

import inbounds as ib
from inbounds.image.codecs.jpegls.color_transform import ColorTransform
from inbounds.image.codecs.jpegls.descriptors import MAX_SCAN_COMPONENTS, CodingParameters, Scan
from inbounds.image.codecs.jpegls.error_codes import JpegLsError
from inbounds.image.codecs.jpegls.presets import are_valid, with_defaults
from inbounds.image.codecs.jpegls.unstuffing import find_marker
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.jpeg_family import (
    APP8,
    COM,
    DNL,
    DRI,
    EOI,
    LSE,
    SOF55,
    SOF57,
    SOS,
    TRANSFORM_TAG,
    is_application,
)

RST0 = 0xD0

_TRANSFORM_TAG = int.from_bytes(TRANSFORM_TAG)
_RGB, _LOWER_CASE = tuple(b"RGB"), 0x20
_FRAME_BYTES, _COMPONENT_BYTES = 6, 3


class InterleaveMode(enum.IntEnum):
    NONE = 0
    LINE = 1
    SAMPLE = 2


class _PresetType(enum.IntEnum):
    """The first byte of an LSE segment. The greater values belong to Part 2."""

    CODING_PARAMETERS = 1
    MAPPING_TABLE = 2
    MAPPING_TABLE_CONTINUATION = 3
    OVERSIZE_DIMENSIONS = 4


@ib.function
def _number(field: ib.Array) -> int:
    """Read a big-endian number of any length."""
    value = 0
    for byte in field:
        value = value << 8 | int(byte)
    return value


@ib.struct
class SegmentParser:
    """What a file's segments have said so far. Its methods record any error in `reader`."""

    reader: ByteReader
    has_scan: ib.Array
    """Whether each component has been in a scan."""
    presets: CodingParameters
    at: int = 2
    """The offset of the next marker."""
    components_at: int = 0
    components: int = 0
    precision: int = 0
    height: int = 0
    width: int = 0
    restart_interval: int = 0
    color_transform: int = 0
    interleave_mode: int = 0
    scanned_components: int = 0

    def marker(self) -> int:
        """Skip any fill bytes, and return the marker's code. Return 0 at the end of the file."""
        data = self.reader.data
        while self.at + 1 < len(data) and data[self.at] == data[self.at + 1] == 0xFF:
            self.at += 1
        return int(data[self.at + 1]) if self.at + 1 < len(data) else 0

    def read_scan(self, scan: Scan) -> bool:
        """Read the segments up to the next scan's coded data, and describe that scan."""
        reader, is_first = self.reader, not self.scanned_components
        while not reader.error_code:
            self.at = find_marker(reader.data, self.at)
            marker, at = self.marker(), self.at
            if marker == EOI:
                return reader.fail(JpegLsError.SCAN_MISSING, at)
            if not (reader.has_bytes(at, 4) and reader.has_bytes(at + 2, reader.u16(at + 2))):
                code = CommonError.TRUNCATED_HEADER if is_first else JpegLsError.TRUNCATED_SCANS
                return reader.fail(code, len(reader.data))
            self.at += 2 + max(reader.u16(at + 2), 2)
            body = reader.data[at + 4 : self.at]
            if marker == SOS and self.components:
                return self._read_scan_header(scan, body, at)
            if marker == SOF55 and not self.components:
                self._read_frame_header(body, at)
            elif marker == LSE:
                self._read_presets(body, at, is_first)
            elif marker == DRI and 2 <= len(body) <= 4:
                self.restart_interval = _number(body)
            elif marker == APP8 and len(body) == 5 and _number(body[:4]) == _TRANSFORM_TAG:
                self.color_transform = body[4]
            elif marker == SOF57:
                reader.fail(JpegLsError.PART_2, at)
            elif not (is_application(marker) or marker in (COM, DNL)):
                reader.fail(CommonError.MARKER_LENGTH if marker == DRI else CommonError.MARKER, at)
        return False

    def _read_frame_header(self, body: ib.Array, at: int) -> None:
        if len(body) <= _FRAME_BYTES or len(body) != _FRAME_BYTES + _COMPONENT_BYTES * body[5]:
            self.reader.fail(CommonError.MARKER_LENGTH, at)
            return
        self.precision, self.components, self.components_at = body[0], body[5], at + 4 + _FRAME_BYTES
        self._set_size(_number(body[1:3]), _number(body[3:5]), at)
        for index in range(self.components):
            component, self.has_scan[index] = body[_FRAME_BYTES + _COMPONENT_BYTES * index :], False
            if not 2 <= self.precision <= 16 or self._index_of(component[0]) != index:
                self.reader.fail(JpegLsError.FRAME, at)
            if self.components > 1 and component[1] != 0x11:
                self.reader.fail(JpegLsError.SUBSAMPLING, at)

    def _set_size(self, height: int, width: int, at: int) -> None:
        """The frame header and an LSE segment may both give the size. A 0 leaves it to the other."""
        if (height and self.height not in (0, height)) or (width and self.width not in (0, width)):
            self.reader.fail(JpegLsError.FRAME, at)
        self.height, self.width = max(self.height, height), max(self.width, width)

    def _index_of(self, identifier: int) -> int:
        """Return the index of a component in the frame, or -1."""
        for index in range(self.components):
            if self.reader.u8(self.components_at + _COMPONENT_BYTES * index) == identifier:
                return index
        return -1

    def names_rgb(self) -> bool:
        """Return whether the components' identifiers are the letters R, G and B, in either case."""
        letters = tuple(
            self._index_of(_RGB[k]) == k or self._index_of(_RGB[k] | _LOWER_CASE) == k for k in range(3)
        )
        return self.components == 3 and all(letters)

    def _read_presets(self, body: ib.Array, at: int, is_first: bool) -> None:
        kind = int(body[0]) if len(body) else 0
        if kind == _PresetType.CODING_PARAMETERS and len(body) == 11:
            self.presets = CodingParameters(*(self.reader.u16(at + 5 + 2 * k) for k in range(5)))
        elif kind == _PresetType.OVERSIZE_DIMENSIONS and is_first and len(body) in (6, 8, 10):
            size = len(body) // 2 - 1
            self._set_size(_number(body[2 : 2 + size]), _number(body[2 + size :]), at)
        elif kind not in (_PresetType.MAPPING_TABLE, _PresetType.MAPPING_TABLE_CONTINUATION):
            is_extension = kind > _PresetType.OVERSIZE_DIMENSIONS
            self.reader.fail(JpegLsError.PART_2 if is_extension else JpegLsError.PRESETS, at)

    def _read_scan_header(self, scan: Scan, body: ib.Array, at: int) -> bool:
        reader = self.reader
        if not len(body) or len(body) != 4 + 2 * body[0]:
            return reader.fail(CommonError.MARKER_LENGTH, at)
        count, near, mode = int(body[0]), int(body[-3]), int(body[-2])
        scan.parameters = with_defaults(self.presets, self.precision, near)
        is_valid = 1 <= count <= (MAX_SCAN_COMPONENTS if mode else 1) and mode <= InterleaveMode.SAMPLE
        if not is_valid or near > scan.parameters.maxval // 2:
            return reader.fail(JpegLsError.SCAN, at)
        if not are_valid(scan.parameters, self.precision):
            return reader.fail(JpegLsError.PRESETS, at)
        scan.components, scan.count, scan.group = 0, count, count if mode == InterleaveMode.SAMPLE else 1
        for number in range(count):
            index = self._index_of(body[1 + 2 * number])
            if index < 0:  # CharLS goes by the order alone, so it does not notice a writer's wrong selectors.
                index = self.scanned_components + number
            if index >= self.components or self.has_scan[index]:
                return reader.fail(JpegLsError.SCAN, at)
            if body[2 + 2 * number]:
                return reader.fail(JpegLsError.MAPPING_TABLE, at)
            self.has_scan[index] = True
            scan.components |= index << 8 * number
        if body[-1] & 0x0F:
            return reader.fail(JpegLsError.POINT_TRANSFORM, at)
        # CharLS writes the segment for any image, but transforms only interleaved components.
        scan.color_transform = self.color_transform if count == self.components >= 3 else 0
        if scan.color_transform and (self.color_transform > ColorTransform.HP3 or self.precision % 8):
            return reader.fail(JpegLsError.COLOR_TRANSFORM, at)
        self.interleave_mode = mode
        self.scanned_components += count
        if not self.height and not self._read_number_of_lines():
            return reader.fail(CommonError.TRUNCATED_HEIGHT, len(reader.data))
        return min(self.height, self.width) > 0 or reader.fail(JpegLsError.FRAME, self.components_at)

    def skip_scan(self) -> int:
        """Move past the coded data of a scan, and return how many restart markers it has."""
        restarts, self.at = 0, find_marker(self.reader.data, self.at)
        while self.marker() & 0xF8 == RST0:
            restarts, self.at = restarts + 1, find_marker(self.reader.data, self.at + 2)
        return restarts

    def _read_number_of_lines(self) -> bool:
        """Look ahead for the DNL segment after the first scan. Return false if the file ends too early."""
        reader, start = self.reader, self.at
        self.skip_scan()
        marker, at = self.marker(), self.at
        self.at = start
        if marker != DNL:
            return marker != 0
        if not reader.has_bytes(at, 4):
            return False
        if 4 <= (length := reader.u16(at + 2)) <= 6:
            if not reader.has_bytes(at + 2, length):
                return False
            self.height = _number(reader.data[at + 4 : at + 2 + length])
        return True
