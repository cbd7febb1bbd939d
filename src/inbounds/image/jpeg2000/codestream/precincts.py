"""Resolutions, their precincts, and the order in which a tile's packets come (B.6, B.7 and B.12)."""

import inbounds as ib
from inbounds.image.jpeg2000.codestream.geometry import Partition, Rect
from inbounds.image.jpeg2000.codestream.styles import Progression, TileStyle
from inbounds.image.jpeg2000.tables import Region


@ib.struct
class Resolution:
    """One resolution of a tile-component: LL if `number` is 0, else HL, LH and HH."""

    number: int
    area: Rect
    storage: Region
    """LL itself, or the four planes of a level."""
    precincts: Partition
    code_blocks: Partition
    """As coded, before the precincts cut them down."""
    quantisation: int
    """The offset of its QCD or QCC marker."""
    depth: int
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

    def band(self, orientation: int) -> Rect:
        area = self.area
        return area.band(orientation) if self.number else Rect(area.x0, area.y0, area.x1, area.y1)

    def place(self, orientation: int, part: Rect) -> Region:
        """Where part of a sub-band is stored."""
        halved = min(self.number, 1)
        x = part.x0 - (self.area.x0 >> halved)
        y = part.y0 - (self.area.y0 >> halved) + orientation * (self.storage.height >> 2)
        return self.storage.part(x, y, part.width, part.height)


@ib.struct
class Precinct:
    resolution: ib.i32
    """Its index in the table of resolutions."""
    column: ib.u32
    row: ib.u32
    major: ib.i32
    position: int
    minor: ib.i32
    """Packets come in the order of (major, position, minor)."""

    def precedes(self, other: "Precinct") -> ib.Number:
        if self.major != other.major:
            return self.major < other.major
        if self.position != other.position:
            return self.position < other.position
        return self.minor < other.minor


@ib.function
def ranks(progression: int, component: int, resolution: int) -> tuple[int, int]:
    """The loops of a progression outside and inside the one over positions, each as one number."""
    if progression == Progression.RPCL:
        return resolution, component
    if progression == Progression.PCRL:
        return 0, component << 6 | resolution
    if progression == Progression.CPRL:
        return component, resolution
    return resolution << 16 | component, 0  # With one layer, LRCP and RLCP are the same.


@ib.function
def raster_position(tile: Rect, x: int, y: int) -> int:
    """Orders points of the reference grid. A precinct that starts outside its tile counts from the edge."""
    return max(y - tile.y0, 0) << 32 | max(x - tile.x0, 0)


@ib.struct
class Tile:
    """How far a tile's packets have been read: they may be spread over interleaved tile-parts."""

    style: TileStyle
    next_precinct: int
    end_precinct: int
    parts: int = 0
