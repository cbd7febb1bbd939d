"""The flat tables that the host writes and the device reads: all that the device knows about a batch."""

import enum

import inbounds as ib
from inbounds.image.codecs.jpeg2000.limits import MAX_LEVELS
from inbounds.image.core.record import Record


@ib.struct
class ArrayRegion(Record):
    """A rectangle in a flat array: columns `x` to `x + width` of `height` rows, the first at `start`."""

    start: int = 0
    stride: ib.i32 = 0
    x: ib.i32 = 0
    width: ib.i32 = 0
    height: ib.i32 = 0

    def of(self, array: ib.Array) -> ib.Array:
        rows = array[self.start :][: int(self.height) * self.stride].reshape((self.height, self.stride))
        return rows[:, self.x :][:, : self.width]

    def part(self, x: int, y: int, width: int, height: int) -> "ArrayRegion":
        return ArrayRegion(self.start + y * self.stride, self.stride, self.x + x, width, height)


@ib.struct
class CodeBlock(Record):
    samples: ArrayRegion
    start: int = 0
    """Where its bytes are among the chunk's."""
    scratch: int = 0
    """Where its scratch words are: for HT those of its quad pairs, for Part 1 its state and bit-planes."""
    length: ib.i32 = 0
    """Lcup; 0 if it has no HT passes."""
    image: ib.i32 = 0
    half_step: ib.f32 = 0.0
    """Irreversible: half of Δb·2^p."""
    refinement_length: ib.u16 = 0
    """Lref. The refinement segment follows the cleanup segment."""
    mantissa: ib.u16 = 0
    """Of Δb. With a region of interest, `half_step` leaves it out and so rounds nothing."""
    plane: ib.u8 = 0
    """p: the bit-plane of the HT cleanup pass, or of the last Part 1 pass."""
    max_bound: ib.u8 = 0
    """S_blk + 2, which no exponent bound U may exceed."""
    reversible: bool = False
    passes: ib.u8 = 0
    """Of its HT set, or all its Part 1 passes; 0 if all its samples are zero."""
    style: ib.u8 = 0
    orientation: ib.u8 = 0
    roi_shift: ib.u8 = 0
    magnitude_bits: ib.u8 = 0
    """Mb of its sub-band."""


@ib.struct
class WaveletAxis:
    """The samples of a resolution along one axis, numbered from 0 or 1 so as to keep their parity.

    Even samples are low-pass and odd ones high-pass; sample `i` is entry `i >> 1` of its sub-band's plane.
    """

    first: ib.i32
    length: ib.i32
    begin: ib.i32
    stop: ib.i32
    """The samples that go to the target: all of them, unless a region needs the others as a margin."""

    @property
    def end(self) -> ib.i32:
        return self.first + self.length

    @property
    def pairs(self) -> ib.i32:
        return (self.end + 1) >> 1

    def has(self, parity: ib.Number) -> ib.Number:
        return self.length > 1 or self.first == parity

    def mirrored(self, i: ib.i32) -> ib.i32:
        """How far from the first is the sample that periodic symmetric extension puts at `i` (F.3.7)."""
        period = 2 * (self.length - 1)
        distance = abs(i - self.first)
        if distance > period:
            distance %= max(period, 1)
        return min(distance, period - distance)

    def entry(self, i: ib.i32) -> ib.i32:
        """Where that sample is in its plane."""
        return self.first + self.mirrored(i) >> 1


@ib.struct
class WaveletLevel(Record):
    """One step of the wavelet transform of one tile-component. The names are those of the inverse."""

    bands: ArrayRegion
    """The planes LL, HL, LH and HH, of `y.pairs` rows each, and each `pitch` rows below the last."""
    pitch: ib.i32
    target: ArrayRegion
    x: WaveletAxis
    y: WaveletAxis
    image: ib.i32
    reversible: bool


@ib.struct
class ComponentOutput(Record):
    """How one tile-component becomes pixels. Those of a tile are consecutive."""

    plane: ArrayRegion
    """Its samples after the last level; unused if the tile is fused."""
    pixels: ArrayRegion
    """The rectangle that it fills, with all channels of its pixels."""
    level: ib.i32
    """Its last level."""
    channel: ib.i32
    channels: ib.i32
    mct_index: ib.i32
    """Its place among the three inputs of the colour transform, or -1."""
    half_range: ib.i32
    level_shift: ib.i32
    dx: ib.i32
    dy: ib.i32
    x_lead: ib.i32
    """Pixel `x` shows sample `(x - x_lead) // dx`, or the first if that is negative."""
    y_lead: ib.i32
    image: ib.i32
    itemsize: ib.u8
    reversible: bool


@ib.struct
class Strip(Record):
    """The work of a warp or a CPU thread: a rectangle, of the form's size, of a level or an output."""

    owner: ib.i32
    x: ib.i32
    y: ib.i32


class StripStage(enum.IntEnum):
    """The launches that take strips. They run from the highest number down."""

    OUTPUT = 0
    """Planes to pixels, for tiles that are not fused."""
    FUSED_GREY = 1
    FUSED_COLOR = 2
    LEVEL = 3
    """The finest level; each coarser one has the next number."""


STAGES = StripStage.LEVEL + MAX_LEVELS


class Section(enum.IntEnum):
    """The columns of the ledger, which has a row per file: how much it takes of each table and buffer."""

    BYTES = 0
    BLOCKS = 1
    LEVELS = 2
    OUTPUTS = 3
    PAIRS = 4
    PLANES = 5
    COEFFICIENTS = 6
    PIXEL_BYTES = 7
    TILES = 8
    TILE_PARTS = 9
    JOINED_MARKERS = 10
    RESOLUTIONS = 11
    PRECINCTS = 12
    STATES = 13
    CONTRIBUTIONS = 14
    STRIPS = 15
    """The first of one column per stage."""


SECTION_COUNT = Section.STRIPS + STAGES

# The bits of a file's `variants`: which kernel variants decode it. Files of a chunk agree in all of them.
ITEMSIZES = 1 | 2 | 4
REVERSIBLE = 8
WIDE_COEFFICIENTS = 16
"""Its reversible coefficients need 32 bits."""
IRREVERSIBLE = 32
HT_BLOCKS = 64
PART_1_BLOCKS = 128
ROI = 256
GATHERED = 512
"""The chunk holds only the bytes of its wanted code-blocks, each in one run, and not the whole file."""
OVERSIZED = 1024
"""Its sub-bands allow coefficients that are too large, so that an invalid code-block may be just that."""
SIGNED = 2048
"""Its pixels are."""
MAPPED_SHIFT = 12
"""From here up: the item size after a palette, a channel order or a colour space, if it has any."""


@ib.function
def power_of_two(exponent: ib.Number) -> ib.f32:
    return ib.bit_cast(ib.i32(exponent) + 127 << 23, ib.f32)


@ib.function
def matches_wavelet(record: ib.Number, coefficients: ib.Array) -> ib.Number:
    """Whether this launch decodes the record: a file that uses both wavelets goes through twice."""
    return record.reversible != coefficients.dtype.is_float


@ib.struct
class Jpeg2000ChunkTables:
    """What planning writes. The first four go to the device; the others serve to read the packets."""

    blocks: ib.Array
    levels: ib.Array
    outputs: ib.Array
    strips: ib.Array
    tiles: ib.Array
    tile_parts: ib.Array
    joined_markers: ib.Array
    """The joined contents of PPM, PPT, PLT and POC markers."""
    resolutions: ib.Array
    precincts: ib.Array
    states: ib.Array
    tag_nodes: ib.Array
    contributions: ib.Array
    contribution_lists: ib.Array
    packet_totals: ib.Array
    """Sums over the chunk, indexed by `PacketTotal`."""


class PacketTotal(enum.IntEnum):
    """What only the packet headers tell."""

    GATHERED_BYTES = 0
    REFINED_BLOCKS = 1
    PART_1_BLOCKS = 2
    TILES_AWAITING_PAGES = 3
    """Those that need more pages of their file before their packets can be read."""
