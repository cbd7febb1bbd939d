"""Loads the boxes and marker segments of a sparse file, which are all that the header parser reads.

It follows only lengths that are plainly right. From the first that is not, it loads all the rest of the file,
since the parser may then search there.
"""

from typing import NamedTuple

from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, J2kMarker
from inbounds.image.codecs.jpeg2000.jp2 import parse_box_header
from inbounds.image.core.sniff import SIGNATURE_BOX
from inbounds.image.io.sparse import SparseFile

_FREE_STEPS, _BYTES_PER_STEP = 256, 2048
"""Where headers are closer than this, it is quicker to read everything than to step between them."""
_INTERPRETED_BYTES = 64  # The parser reads at most this much of any box but those below.
_HEADER_BOXES = (b"pclr", b"cmap", b"cdef")
_KEPT_MARKERS = frozenset({J2kMarker.SIZ, J2kMarker.TLM, J2kMarker.PLM, J2kMarker.PPM})


class _IrregularError(Exception):
    """What the parser will read cannot be predicted from here on."""


class MainHeader(NamedTuple):
    """What the host needs of a main header to find the tile-parts."""

    segments: dict[int, list[bytes]]
    """The contents of the segments of each of the `_KEPT_MARKERS` that it has."""
    end: int
    codestream_end: int


def load_headers(file: SparseFile, with_tile_parts: bool) -> MainHeader | None:
    """Load the headers, and return the main one if they are all regular."""
    is_boxed = file.read(0, len(SIGNATURE_BOX)) == SIGNATURE_BOX
    if not (is_boxed or int.from_bytes(file.read(0, 2)) == J2kMarker.SOC):
        return None
    prefetcher = _HeaderPrefetcher(file)
    with file.opened():
        try:
            if is_boxed:
                prefetcher.boxes()
            main = prefetcher.main_header()
            if with_tile_parts:
                prefetcher.tile_parts()
        except _IrregularError:
            if file.size <= MAX_FILE_BYTES:  # The parser refuses any other.
                file.read(prefetcher.start, file.size)
            return None
    return main


class _HeaderPrefetcher:
    """Walks a sparse file's boxes and marker segments, and loads each one that it meets."""

    def __init__(self, file: SparseFile) -> None:
        self.file, self.steps = file, 0
        self.start, self.end = 0, file.size
        """The start of the current box, main header or tile-part, and the end of the codestream."""
        self._kept: dict[int, list[bytes]] = {}

    def boxes(self) -> None:
        """Load the boxes up to the start of the codestream."""
        while True:
            head = bytes(self._step(self.start, _INTERPRETED_BYTES))
            kind, _, body, end = parse_box_header(head, self.start, self.end)
            self._require(end >= body)
            if kind == b"jp2c":
                break
            if kind in _HEADER_BOXES:
                self.file.read(self.start, end)
            self.start = body if kind == b"jp2h" else end
        if end < self.end:
            self.end = end
            self._require(self._marker(end - 2) == J2kMarker.EOC)
        self.start = body

    def main_header(self) -> MainHeader:
        self.start = self._segments(self.start + 2, J2kMarker.SOT, self.end)
        return MainHeader(self._kept, self.start, self.end)

    def tile_parts(self) -> None:
        while True:
            length = int.from_bytes(self._step(self.start, SOT_SIZE)[6:10])
            end = self.start + length if length else self.end - 2
            if length != SOT_SIZE:
                self._segments(self.start + SOT_SIZE, J2kMarker.SOD, end)
            following = self._marker(end) if end + 2 <= self.end else 0
            if following == J2kMarker.EOC:
                return
            self._require(following == J2kMarker.SOT and length > 0)
            self.start = end

    def _segments(self, at: int, last: int, end: int) -> int:
        """Load segments up to the marker `last`, and return its offset."""
        while True:
            head = self._step(at, 4)
            marker = int.from_bytes(head[:2])
            self._require(at + 2 <= end)
            if marker == last:
                return at
            self._require(J2kMarker.SOC < marker <= J2kMarker.COM)
            segment = self.file.read(at, at + 2 + int.from_bytes(head[2:]))
            if marker in _KEPT_MARKERS:
                self._kept.setdefault(marker, []).append(bytes(segment[4:]))
            at += len(segment)

    def _marker(self, at: int) -> int:
        return int.from_bytes(self.file.read(at, at + 2))

    def _step(self, at: int, size: int) -> memoryview:
        self.steps += 1
        self._require(at < self.end and self.steps <= _FREE_STEPS + at // _BYTES_PER_STEP)
        return self.file.read(at, at + size)

    @staticmethod
    def _require(condition: bool) -> None:
        if not condition:
            raise _IrregularError
