"""Resolutions, their sub-bands and their precincts (B.5 to B.7)."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.parameters import Progression
from inbounds.image.codecs.jpeg2000.codestream.partition import GridPartition
from inbounds.image.codecs.jpeg2000.limits import DEEP_MAGNITUDE_BITS, MAX_MAGNITUDE_BITS, SAFE_DEPTH
from inbounds.image.core.geometry import Rect


@ib.struct
class Resolution(Record):
    """One resolution of a tile-component: LL if `number` is 0, else HL, LH and HH."""

    number: int
    area: Rect
    window: Rect
    """The wanted part. Its code-blocks follow `first_block`, sub-band by sub-band and row by row."""
    first_block: int
    precincts: GridPartition
    code_blocks: GridPartition
    """The code-block size as COD or COC gives it, before the precincts limit it."""
    quantisation: int
    """The offset of the QCD or QCC marker that applies."""
    style: ib.u8
    roi_shift: ib.u8
    depth: ib.u8
    reversible: bool

    @property
    def orientations(self) -> tuple[int, int]:
        return min(self.number, 1), (4 if self.number else 1)

    @property
    def band_precincts(self) -> GridPartition:
        halved = min(self.number, 1)
        return GridPartition(self.precincts.x - halved, self.precincts.y - halved)

    @property
    def band_code_blocks(self) -> GridPartition:
        precincts = self.band_precincts
        return GridPartition(min(self.code_blocks.x, precincts.x), min(self.code_blocks.y, precincts.y))

    @property
    def max_magnitude_bits(self) -> int:
        """The most magnitude bits that a reversible coefficient may have."""
        return MAX_MAGNITUDE_BITS if self.depth <= SAFE_DEPTH else DEEP_MAGNITUDE_BITS

    def band(self, orientation: int) -> Rect:
        return self._band_of(self.area, orientation)

    def wanted_blocks(self, orientation: int) -> Rect:
        return self.band_code_blocks.cells(self._band_of(self.window, orientation))

    def _band_of(self, area: Rect, orientation: int) -> Rect:
        return area.band(orientation) if self.number else Rect(area.x0, area.y0, area.x1, area.y1)


@ib.struct
class Precinct(Record):
    """One precinct of a resolution, with its sort keys and its progress through the layers."""

    resolution: ib.i32
    """The index of the precinct's resolution in the table of resolutions."""
    column: ib.u32
    row: ib.u32
    component: ib.u16
    number: ib.u8
    """The number of the precinct's resolution."""
    is_wanted: bool
    position: int
    major: ib.i32 = 0
    minor: ib.i32 = 0
    """Apart from their layers, packets come in the order of (major, position, minor)."""
    layer: ib.i32 = 0
    """The layer of the precinct's next packet."""
    first_state: ib.i32 = -1
    """The index of its first `BlockState`. The states are allocated at its first packet that is not empty."""

    def rank(self, progression: int) -> None:
        """Set the sort keys that stand for the loops outside and inside the loop over positions (B.12.1)."""
        if progression == Progression.RPCL:
            self.major, self.minor = self.number, self.component
        elif progression == Progression.PCRL:
            self.major, self.minor = 0, self.component << 6 | self.number
        elif progression == Progression.CPRL:
            self.major, self.minor = self.component, self.number
        else:
            self.major, self.minor = self.number << 16 | self.component, 0

    def precedes(self, other: "Precinct") -> ib.Number:
        if self.major != other.major:
            return self.major < other.major
        if self.position != other.position:
            return self.position < other.position
        return self.minor < other.minor


@ib.function
def raster_position(tile: Rect, x: int, y: int) -> int:
    """Return a sort key for a point of the reference grid. A point outside the tile counts as on its edge."""
    return max(y - tile.y0, 0) << 32 | max(x - tile.x0, 0)
