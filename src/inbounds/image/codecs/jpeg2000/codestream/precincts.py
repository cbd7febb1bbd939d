"""Resolutions, their sub-bands and their precincts (B.5 to B.7)."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.parameters import Progression
from inbounds.image.codecs.jpeg2000.codestream.partition import Partition
from inbounds.image.codecs.jpeg2000.limits import DEEP_MAGNITUDE_BITS, MAX_MAGNITUDE_BITS, SAFE_DEPTH
from inbounds.image.core.geometry import Rect
from inbounds.image.core.record import Record


@ib.struct
class Resolution(Record):
    """One resolution of a tile-component: LL if `number` is 0, else HL, LH and HH."""

    number: int
    area: Rect
    window: Rect
    """The part that is wanted. Its code-blocks follow `first_block`, sub-band by sub-band, row by row."""
    first_block: int
    precincts: Partition
    code_blocks: Partition
    """As coded, before the precincts cut them down."""
    quantisation: int
    """The offset of its QCD or QCC marker."""
    style: ib.u8
    roi_shift: ib.u8
    depth: ib.u8
    reversible: bool

    @property
    def orientations(self) -> tuple[int, int]:
        return min(self.number, 1), (4 if self.number else 1)

    @property
    def band_precincts(self) -> Partition:
        halved = min(self.number, 1)
        return Partition(self.precincts.x - halved, self.precincts.y - halved)

    @property
    def band_code_blocks(self) -> Partition:
        precincts = self.band_precincts
        return Partition(min(self.code_blocks.x, precincts.x), min(self.code_blocks.y, precincts.y))

    @property
    def max_magnitude_bits(self) -> int:
        """The magnitude bits that a reversible coefficient may have."""
        return MAX_MAGNITUDE_BITS if self.depth <= SAFE_DEPTH else DEEP_MAGNITUDE_BITS

    def band(self, orientation: int) -> Rect:
        return self._band_of(self.area, orientation)

    def wanted_blocks(self, orientation: int) -> Rect:
        return self.band_code_blocks.cells(self._band_of(self.window, orientation))

    def _band_of(self, area: Rect, orientation: int) -> Rect:
        return area.band(orientation) if self.number else Rect(area.x0, area.y0, area.x1, area.y1)


@ib.struct
class Precinct(Record):
    resolution: ib.i32
    """Its index in the table of resolutions."""
    column: ib.u32
    row: ib.u32
    component: ib.u16
    number: ib.u8
    """That of its resolution."""
    is_wanted: bool
    position: int
    major: ib.i32 = 0
    minor: ib.i32 = 0
    """Layers aside, packets come in the order of (major, position, minor)."""
    layer: ib.i32 = 0
    """That of its next packet."""
    first_state: ib.i32 = -1
    """Where the states of its code-blocks are, from its first packet that is not empty."""

    def rank(self, progression: int) -> None:
        """Make one number each of the loops outside and inside the one over positions (B.12.1)."""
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
    """Orders points of the reference grid. A precinct that starts outside its tile counts from the edge."""
    return max(y - tile.y0, 0) << 32 | max(x - tile.x0, 0)
