"""The tile-parts of a codestream (A.4.2), whose stated lengths and numbers are not always right."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, Header, Marker
from inbounds.image.core.byte_reader import Source
from inbounds.image.core.error_codes import Problem
from inbounds.image.core.record import Record

SOP_SIZE = 6


@ib.struct
class TilePart(Record):
    header: Header
    end: int
    start: int = 0
    tile: int = 0
    number: int = 0
    count: int = 0
    """Of its tile's parts, or 0 if it does not say."""
    packed_start: int = 0
    packed_end: int = 0
    """Its share of the PPM markers' contents."""
    next: int = -1
    """The place of its tile's next part in their table."""

    @property
    def body(self) -> int:
        return self.header.end + 2

    def advance(self, source: Source, tiles: int, components: int) -> bool:
        """Become the tile-part that follows. Gives False at the end of the codestream, and on a problem.

        For a partial picture, it passes over tile-parts whose headers are damaged.
        """
        while _is_at(source, self.end, Marker.SOT):
            if not source.holds(self.end, SOT_SIZE):
                return source.cut(Problem.CUT_HEADER)
            if self._read(source, tiles, components):
                return True
            if not source.is_partial or source.problem == Problem.PART_2:
                return False
            source.problem = 0
            if not source.spend(1, self.start):
                return False
        if not _is_at(source, self.end, Marker.EOC):
            source.is_cut, source.is_irregular = True, True
        return False

    def _read(self, source: Source, tiles: int, components: int) -> bool:
        """Gives whether its header is sound. It finds its end either way."""
        at = self.start = self.end
        self.tile, self.number, self.count = source.u16(at + 4), source.u8(at + 10), source.u8(at + 11)
        length, after = source.u32(at + 6), at + SOT_SIZE
        self.header.clear(after - 2)
        # Some encoders leave the SOD marker out of an empty tile-part.
        is_bare = length == SOT_SIZE and not _is_at(source, after, Marker.SOD)
        is_sound = is_bare or self.header.read(source, after, Marker.SOD, components)
        self.end = _find_end(source, at, length, self.body)
        if source.u16(at + 2) != SOT_SIZE - 2 or self.tile >= tiles or self.body > self.end:
            source.fail(Problem.SOT, at)
        return is_sound and not source.problem


@ib.function
def lack_packets(source: Source, problem: int, at: int) -> bool:
    """Record that coded data is missing. A codestream that has no EOC marker was cut short. Gives False."""
    return source.cut(Problem.CUT_PACKETS) if source.is_cut else source.damage(problem, at)


@ib.function
def _is_at(source: Source, at: int, marker: int) -> bool:
    return source.holds(at, 2) and source.u16(at) == marker


@ib.function
def _is_delimiter(source: Source, at: int) -> bool:
    return _is_at(source, at, Marker.SOT) or _is_at(source, at, Marker.EOC)


@ib.function
def _find_end(source: Source, start: int, length: int, body: int) -> int:
    """A tile-part ends at an SOT or EOC marker, which coded data cannot hold. Its `length` may be 0."""
    size, is_stated = len(source.data), length >= SOT_SIZE
    if is_stated and _is_delimiter(source, start + length):
        return start + length
    if length == 0 and body <= size - 2 and _is_at(source, size - 2, Marker.EOC):
        return size - 2
    source.is_irregular |= length != 0
    at = body
    while at < size and not (source.data[at] == 0xFF and _is_delimiter(source, at)):
        at += SOP_SIZE if source.data[at] == 0xFF and _is_at(source, at, Marker.SOP) else 1
    if at < size:
        return at
    if start + length > size:
        source.cut(Problem.CUT_TILE_PART)
    return min(start + length, size) if is_stated else size
