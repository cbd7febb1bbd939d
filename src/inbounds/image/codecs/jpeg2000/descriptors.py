"""The descriptor tables that the host writes and the device reads.

The device knows nothing else of a chunk.
"""

import enum

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.limits import MAX_LEVELS


@ib.struct
class ArrayRect(Record):
    """A rectangle in a flat array: columns `x` to `x + width` of `height` rows, the first at `start`."""

    start: int = 0
    stride: ib.i32 = 0
    x: ib.i32 = 0
    width: ib.i32 = 0
    height: ib.i32 = 0

    def of(self, array: ib.Array) -> ib.Array:
        rows = array[self.start :][: int(self.height) * self.stride].reshape((self.height, self.stride))
        return rows[:, self.x :][:, : self.width]

    def part(self, x: int, y: int, width: int, height: int) -> "ArrayRect":
        return ArrayRect(self.start + y * self.stride, self.stride, self.x + x, width, height)


@ib.struct
class CodeBlock(Record):
    """The descriptor of one code-block: where its bytes and samples are, and how to decode it."""

    samples: ArrayRect
    start: int = 0
    """The offset of the block's bytes among the chunk's."""
    scratch: int = 0
    """The offset of the block's scratch words: quad pairs for HT, state and bit-planes for Part 1."""
    length: ib.i32 = 0
    """Lcup, or 0 if the block has no HT passes."""
    image: ib.i32 = 0
    half_step: ib.f32 = 0.0
    """For the irreversible wavelet, half of Δb·2^p."""
    refinement_length: ib.u16 = 0
    """Lref. The refinement segment follows the cleanup segment."""
    mantissa: ib.u16 = 0
    """The mantissa of Δb. With a region of interest, `half_step` leaves it out and so rounds nothing."""
    bit_plane: ib.u8 = 0
    """p: the bit-plane of the HT cleanup pass, or of the last Part 1 pass."""
    max_bound: ib.u8 = 0
    """S_blk + 2, which no exponent bound U may exceed."""
    reversible: bool = False
    passes: ib.u8 = 0
    """The passes of the block's HT set, or all its Part 1 passes. It is 0 if all its samples are zero."""
    style: ib.u8 = 0
    orientation: ib.u8 = 0
    roi_shift: ib.u8 = 0
    magnitude_bits: ib.u8 = 0
    """Mb of the block's sub-band."""


@ib.struct
class WaveletAxis:
    """The samples of a resolution along one axis, numbered from 0 or 1 so as to keep their parity.

    Even samples are low-pass and odd ones high-pass; sample `i` is entry `i >> 1` of its sub-band's plane.
    """

    first: ib.i32
    length: ib.i32
    begin: ib.i32
    stop: ib.i32
    """The range that goes to the target. It is all the samples, unless a region uses some as a margin."""

    @property
    def end(self) -> ib.i32:
        return self.first + self.length

    @property
    def pairs(self) -> ib.i32:
        return (self.end + 1) >> 1

    def has(self, parity: ib.Number) -> ib.Number:
        return self.length > 1 or self.first == parity

    def mirrored(self, i: ib.i32) -> ib.i32:
        """Return the offset from `first` of the sample that symmetric extension puts at `i` (F.3.7)."""
        period = 2 * (self.length - 1)
        distance = abs(i - self.first)
        if distance > period:
            distance %= max(period, 1)
        return min(distance, period - distance)

    def entry(self, i: ib.i32) -> ib.i32:
        """Return the index in its sub-band's plane of the sample that symmetric extension puts at `i`."""
        return self.first + self.mirrored(i) >> 1


@ib.struct
class WaveletLevel(Record):
    """One level of the wavelet transform of one tile-component.

    Its fields are named for the inverse transform.
    """

    bands: ArrayRect
    """The planes LL, HL, LH and HH, of `y.pairs` rows each, and each `pitch` rows below the last."""
    pitch: ib.i32
    target: ArrayRect
    x: WaveletAxis
    y: WaveletAxis
    image: ib.i32
    reversible: bool


@ib.struct
class ComponentOutput(Record):
    """Describes how one tile-component becomes pixels. The outputs of a tile are consecutive."""

    plane: ArrayRect
    """The samples after the last level. A fused tile does not use them."""
    pixels: ArrayRect
    """The rectangle that the component fills, with all the channels of its pixels."""
    level: ib.i32
    """The index of the component's last wavelet level."""
    channel: ib.i32
    channels: ib.i32
    mct_index: ib.i32
    """The component's index among the three inputs of the colour transform, or -1."""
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
    """The work of one warp or CPU thread: a rectangle, of the configured size, of a level or an output."""

    owner: ib.i32
    x: ib.i32
    y: ib.i32


class StripStage(enum.IntEnum):
    """The launches that take strips. They run from the highest number down."""

    OUTPUT = 0
    """The stage that turns planes into pixels, for tiles that are not fused."""
    FUSED_GREY = 1
    FUSED_COLOR = 2
    LEVEL = 3
    """The stage of the finest level. Each coarser level has the next number."""


STAGES = StripStage.LEVEL + MAX_LEVELS


class Section(enum.IntEnum):
    """The tables and buffers of a chunk. Each file has a row that says how much it takes of each."""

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
    """The first of the sections for strips. There is one for each `StripStage`."""


SECTION_COUNT = Section.STRIPS + STAGES

# The bits of a file's `variants`, which select the kernels that decode it. A chunk's files agree in all.
ITEMSIZES = 1 | 2 | 4
REVERSIBLE = 8
WIDE_COEFFICIENTS = 16
"""The file's reversible coefficients need 32 bits."""
IRREVERSIBLE = 32
HT_BLOCKS = 64
PART_1_BLOCKS = 128
ROI = 256
GATHERED = 512
"""The chunk holds only the bytes of the wanted code-blocks, each in one run, and not the whole file."""
OVERSIZED = 1024
"""The file's sub-bands allow coefficients that are too large, which may be why a code-block is invalid."""
SIGNED = 2048
"""The file's pixels are signed."""
MAPPED_SHIFT = 12
"""The bits from here up hold the item size after channel mapping, or 0 if the file needs none."""


@ib.function
def power_of_two(exponent: ib.Number) -> ib.f32:
    return ib.bit_cast(ib.i32(exponent) + 127 << 23, ib.f32)


@ib.function
def matches_wavelet(record: ib.Number, coefficients: ib.Array) -> ib.Number:
    """Return whether this launch decodes the record. A file that uses both wavelets goes through twice."""
    return record.reversible != coefficients.dtype.is_float


@ib.struct
class Jpeg2000ChunkTables:
    """The tables that planning writes. The first four go to the device; the rest serve to read packets."""

    blocks: ib.Array
    levels: ib.Array
    outputs: ib.Array
    strips: ib.Array
    tiles: ib.Array
    tile_parts: ib.Array
    joined_markers: ib.Array
    """The joined contents of PPM, PPT, PLM, PLT and POC markers."""
    resolutions: ib.Array
    precincts: ib.Array
    states: ib.Array
    tag_nodes: ib.Array
    contributions: ib.Array
    contribution_lists: ib.Array
    packet_totals: ib.Array
    """The chunk's value for each `PacketTotal`."""


class PacketTotal(enum.IntEnum):
    """The totals over a chunk that are known only once its packet headers have been read."""

    GATHERED_BYTES = 0
    REFINED_BLOCKS = 1
    PART_1_BLOCKS = 2
    UNFINISHED_TILES = 3
    """The tiles that need another round: they lack pages of their file, or have wrong packet lengths."""
