"""Steps from one marker segment to the next (B.1)."""

import inbounds as ib
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError


@ib.function
def is_restart(marker: ib.Number) -> bool:
    return bool(marker & 0xF8 == JpegMarker.RST0)


@ib.function
def is_skipped(marker: int) -> bool:
    """Return whether a segment is passed over, whatever it holds, in a file that does not need it."""
    return JpegMarker.APP0 <= marker <= JpegMarker.APP15 or marker in (
        JpegMarker.COM,
        JpegMarker.DAC,
        JpegMarker.DNL,
    )


@ib.struct
class MarkerSegment:
    """A cursor over a file's marker segments. The current one lies from `at` to `end`."""

    marker: int = 0
    at: int = 0
    end: int = 0

    def advance(self, reader: ByteReader) -> bool:
        """Move to the next segment, past entropy-coded data and stray bytes.

        Return False if the data ends first.

        In a partial decode, reserved markers count as stray bytes.
        """
        data, at, least = reader.data, self.end, JpegMarker.SOF0 if reader.is_partial else JpegMarker.TEM + 1
        while at + 1 < len(data) and (
            data[at] != 0xFF or not least <= data[at + 1] < 0xFF or is_restart(data[at + 1])
        ):
            at += 1
        if at + 1 >= len(data):
            return False
        self.marker, self.at, self.end = data[at + 1], at, at + 2
        if self.marker in (JpegMarker.SOI, JpegMarker.EOI):
            return True
        if not reader.has_bytes(at, 4):
            return False
        # Some writers give an empty segment the length 0, although its length field counts too.
        self.end += max(reader.u16(at + 2), 2 if is_skipped(self.marker) else 0)
        return self.end <= len(data) and (self.end >= at + 4 or reader.fail(CommonError.MARKER_LENGTH, at))

    def body(self, reader: ByteReader) -> ib.Array:
        return reader.data[self.at + 4 : self.end]

    def starts_with(self, reader: ByteReader, prefix: ib.Const) -> bool:
        body = self.body(reader)
        return len(body) >= len(prefix) and all(tuple(body[k] == prefix[k] for k in range(len(prefix))))
