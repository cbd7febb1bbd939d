"""The descriptor tables that the host writes and the device reads. The device knows nothing else of a chunk.

A *unit* is the standard's data unit: a block of 8 × 8 coefficients, or one sample of a lossless file.
"""

import enum

import inbounds as ib
from inbounds.batching.record import Record

MAX_COMPONENTS = 4
MAX_MCU_UNITS = 10
"""The most units in an MCU (B.2.3)."""
MAX_REDUCE = 3
DHT_BYTES = 16 + 256
"""The most bytes of a Huffman table as a DHT segment lists it."""
STRIP_ALIGNMENT = 4
"""Strips start at multiples of this many columns of the image, whatever region is wanted."""
VECTOR_BLOCKS = 32
"""The number of blocks in a *block vector*, which are stored side by side for SIMD.

Coefficients are stored with shape (-1, 64, 32), and each block is in zig-zag order.
"""


@ib.struct
class ComponentAxis(Record):
    """A component's geometry along one axis, after the reduction."""

    factor: ib.i32
    """The component's sampling factor."""
    length: ib.i32
    """The number of samples in the whole component."""
    first: ib.i32
    units: ib.i32
    """The first wanted unit, and the number of wanted units."""
    inputs: ib.i32
    outputs: ib.i32
    """The upsampling ratio: `inputs` samples make `outputs` pixels."""
    is_interpolated: bool = False

    @property
    def end(self) -> ib.i32:
        return self.first + self.units

    def is_sampled(self, interpolated: bool) -> bool:
        """Return whether the axis is interpolated from half size if `interpolated`, and else is full size."""
        return self.is_interpolated if interpolated else self.inputs == self.outputs

    def sample_at(self, pixel: ib.Number) -> ib.Number:
        return pixel if self.inputs == self.outputs else pixel * self.inputs // self.outputs


@ib.struct
class ComponentPlane(Record):
    """The wanted units of a component. They are numbered row by row."""

    x: ComponentAxis
    y: ComponentAxis
    size: ib.i32
    """The number of samples that a unit gives along each axis."""
    start: int = 0
    """The index of the first sample in the chunk's buffer of planes."""
    first_vector: int = 0
    """The first block vector, if coefficients are stored.

    A spare block at the end takes the unwanted ones.
    """
    first_mask: int = 0
    """In a progressive file, the index of the first block's mask. Masks cover whole rows, from the top."""
    first_scan: ib.i32 = 0
    """The file's first scan."""
    scan: ib.i32 = 0
    slot: ib.i32 = 0
    """The component's last scan, and the index of its first unit in an MCU of that scan."""
    is_coded: bool = False
    """Whether the component has a scan. If a truncated file lacks it, `scan` is the file's first."""

    @property
    def units(self) -> int:
        return int(self.x.units) * int(self.y.units)

    def samples(self, buffer: ib.Array) -> ib.Array:
        height, width = int(self.y.units) * self.size, int(self.x.units) * self.size
        return buffer[self.start :][: height * width].reshape((height, width))


@ib.function
def block_vector_at(coefficients: ib.Array, plane: ComponentPlane, block: ib.Number) -> ib.Array:
    """Return the block vector that holds this block of a plane."""
    start = (plane.first_vector + block // VECTOR_BLOCKS) * 64 * VECTOR_BLOCKS
    return coefficients[start:][: 64 * VECTOR_BLOCKS].reshape((64, VECTOR_BLOCKS))


@ib.function
def selector_in(selectors: ib.u32, unit: ib.Number) -> ib.i32:
    return ib.i32(ib.funnel_shift_right(ib.u32(0), selectors, 3 * unit) & 7)


@ib.struct
class Scan(Record):
    """One scan of a file: its header's fields, and where its data and its results are."""

    image: ib.i32
    precision: ib.i32
    first_table: ib.i32
    table_count: ib.i32 = 0
    """The scan's first Huffman table among the chunk's, and the number of its distinct tables."""
    conditioning: int = 0
    """A byte for each table of an arithmetic scan, as DAC gives it: Kx for AC, and otherwise U and L."""
    units: ib.i32 = 0
    """The number of units in an MCU."""
    period: ib.i32 = 1
    """The number of units after which the choice of tables repeats. It divides `units`."""
    flat_bits: ib.i32 = 0
    """The bits that one period takes in a flat part of the image, where every symbol is 0."""
    dc_selectors: ib.u32 = 0
    ac_selectors: ib.u32 = 0
    """The selectors have 3 bits for each unit of an MCU, which select one of the scan's tables."""
    unit_positions: int = 0
    """Six bits for each unit of an MCU: its component, and its column and row in that component."""
    mcus_per_row: ib.i32 = 0
    """The number of MCUs in a row."""
    is_arithmetic: bool = False
    spectral_start: ib.i32 = 0
    spectral_end: ib.i32 = 63
    is_refinement: bool = False
    point_transform: ib.i32 = 0
    """A scan's Ss, Se, Ah > 0 and Al. In a lossless file Ss is the predictor, and Al the point transform."""
    wave: ib.i32 = 0
    """A progressive scan depends only on scans of earlier waves, so a wave's scans are decoded together."""
    restart_interval: int = 0
    """The number of MCUs in a restart interval, or in the whole scan if it has no restart markers."""
    mcus: int = 0
    """The number of MCUs in the whole scan."""
    first_mcu: int = 0
    end_mcu: int = 0
    """The range of MCUs that are decoded. It begins at the start of a restart interval."""
    unit_zero: int = 0
    """The index that unit 0 of MCU 0 would have in the chunk's arrays of decoded units."""
    file_offset: int = 0
    length: int = 0
    """The range of the file's bytes that may hold the scan's entropy-coded data."""
    start: int = 0
    first_interval: int = 0
    intervals: int = 0
    first_subsequence: int = 0
    """The place of the scan's part in the chunk's bytes, restart intervals and subsequences."""

    def dc_selector(self, unit: ib.Number) -> ib.i32:
        return selector_in(self.dc_selectors, unit)

    def ac_selector(self, unit: ib.Number) -> ib.i32:
        return selector_in(self.ac_selectors, unit)

    def conditioning_of(self, selector: ib.i32) -> ib.i32:
        return ib.i32(self.conditioning >> 8 * selector & 255)

    def unit_position(self, unit: ib.Number) -> tuple[ib.i32, ...]:
        """Return the component, column and row of a unit of an MCU."""
        fields = ib.i32(self.unit_positions >> 6 * unit)
        return fields & 3, fields >> 2 & 3, fields >> 4 & 3

    def first_unit_of(self, component: ib.Number) -> ib.i32:
        """Return the index in an MCU of a component's first unit, or -1 if the scan lacks the component."""
        for unit in range(self.units):
            if self.unit_position(unit)[0] == component:
                return ib.i32(unit)
        return ib.i32(-1)

    def span(self, axis: ComponentAxis) -> ib.i32:
        """Return the number of a component's units along one axis of an MCU."""
        return axis.factor if self.units > 1 else 1

    def locate(self, plane: ComponentPlane, slot: ib.i32, x: ib.i32, y: ib.i32) -> tuple[int, ib.i32]:
        """Return the MCU that has unit (x, y) of a component, and the unit's index in that MCU.

        `slot` is the index in an MCU of the component's first unit.
        """
        wide, high = self.span(plane.x), self.span(plane.y)
        return int(y // high) * self.mcus_per_row + x // wide, slot + y % high * wide + x % wide


class ScanDamage(enum.IntEnum):
    """What is wrong with a restart interval."""

    INVALID = 0
    SHORT = 1
    TRUNCATED = 2
    RESTART = 3
    TOLERATED = 4
    """The decode is partial, so the damage is not reported."""


UNDAMAGED = (1 << 63) - 1


@ib.struct
class RestartInterval(Record):
    """A restart interval, or a whole scan that has none.

    `start` and `end` index the chunk's unstuffed bytes.
    """

    start: int = 0
    end: int = 0
    first_mcu: int = 0
    end_mcu: int = 0
    file_offset: int = 0
    """The offset at which the interval starts in its file."""
    scan: ib.i32 = 0
    on_overrun: ib.i16 = ScanDamage.SHORT
    """The `ScanDamage` to report if the bytes run out. If that is tolerated, so are invalid codes."""
    is_cut: bool = False
    """Whether the file ends before the marker after the interval."""


@ib.function
def report_damage(damage: ib.Array, image: ib.i32, index: int, byte: int, kind: ib.Number) -> None:
    """Report damage at a byte of interval `index`. A file keeps the earliest, which `unpack_damage` reads."""
    if kind != ScanDamage.TOLERATED:
        ib.atomic_min(damage, image, index << 34 | byte << 2 | kind)


def unpack_damage(word: int) -> tuple[int, int, ScanDamage]:
    return word >> 34, word >> 2 & 0xFFFFFFFF, ScanDamage(word & 3)


@ib.struct
class Subsequence(Record):
    """The bytes of an interval that one thread of the parallel decoder takes: a fixed number, or the rest."""

    start: int
    interval: int


@ib.struct
class SubsequenceGroup(Record):
    """Consecutive subsequences of a scan, for one thread block. The groups of a scan are consecutive too."""

    first_subsequence: int
    count: ib.i32
    overlap: ib.i32
    """How many of the subsequences also end the group before. They serve only to synchronise."""
    scan: ib.i32


@ib.struct
class JpegOutput(Record):
    """An array of output pixels: a whole image, or one component of a planar decode."""

    start: int
    x: ib.i32
    y: ib.i32
    width: ib.i32
    height: ib.i32
    """The rectangle of the image or component that the output covers."""
    first_plane: ib.i32
    precision: ib.i32
    is_ycc: bool
    """Whether the first three components are converted from YCbCr."""


@ib.struct
class WorkItem(Record):
    """One item of a launch: a strip of an output, or a run of a plane's units from `x` on."""

    owner: ib.i32
    x: ib.i32
    y: ib.i32 = 0


class Section(enum.IntEnum):
    """The tables and buffers of a chunk. Each file has a row that says how much it takes of each."""

    BYTES = 0
    SCANS = 1
    HUFFMAN_TABLES = 2
    INTERVALS = 3
    SUBSEQUENCES = 4
    GROUPS = 5
    OUTPUTS = 6
    RUNS = 7
    STRIPS = 8
    UNITS = 9
    BLOCK_VECTORS = 10
    MASKS = 11
    SAMPLES = 12
    PIXEL_BYTES = 13


class HuffmanClass(enum.IntEnum):
    """What a Huffman table codes, which decides the meaning of its symbols."""

    DC = 0
    AC = 1
    LOSSLESS = 2
    PROGRESSIVE_DC = 3
    """Unlike in a sequential scan, a DC symbol ends its unit."""


LENIENT = 4
"""A flag added to a `HuffmanClass`: bits that are no code mean the symbol 0, as in libjpeg."""


# The bits of a file's `variants`, which select the kernels that decode it. A chunk's files agree in all.
IDCT_SIZES = 1 | 2 | 4 | 8
"""The output sizes of the file's inverse DCTs. A lossless file has none."""
PROGRESSIVE = 16
TWO_BYTE_SAMPLES = 32
"""The file's samples have more than 8 bits."""
MANY_TABLES = 64
"""Some scan has more than `FEW_TABLES` Huffman tables."""
COMMON_SAMPLING = 128
"""The first component has full size, and all the others are interpolated as the next two bits say."""
CHROMA_ACROSS = 256
CHROMA_DOWN = 512
CHANNELS_SHIFT = 10
"""The three bits from here up hold the number of channels in an output."""
ARITHMETIC_CODING = 1 << 13
SERIAL_ON_HOST = 1 << 14
"""The host does a file's serial work for a GPU: it locates progressive blocks, or decodes arithmetic scans.

It is the highest bit, so these chunks are planned last, while the GPU works on the others.
"""

FEW_TABLES = 4
