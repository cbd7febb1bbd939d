"""The flat tables that the host writes and the device reads: all that the device knows about a batch.

A *unit* is the standard's data unit: a block of 8 x 8 coefficients, or one sample of a lossless file.
"""

import enum

import inbounds as ib
from inbounds.image.core.record import Record

MAX_COMPONENTS = 4
MAX_MCU_UNITS = 10
"""In an MCU (B.2.3)."""
MAX_REDUCE = 3
DHT_BYTES = 16 + 256
"""Of a Huffman table as a DHT segment has it."""
STRIP_ALIGNMENT = 4
"""Strips start at multiples of so many columns of the image, whatever its region."""
VECTOR_BLOCKS = 32
"""Coefficients are stored with shape (-1, 64, 32): so many blocks side by side, each in zig-zag order."""


@ib.struct
class ComponentAxis(Record):
    """A component along one axis, after the reduction."""

    factor: ib.i32
    """Its sampling factor."""
    length: ib.i32
    """The samples of the whole component."""
    first: ib.i32
    units: ib.i32
    """The units that are wanted."""
    inputs: ib.i32
    outputs: ib.i32
    """So many samples make so many pixels."""
    is_interpolated: bool = False

    @property
    def end(self) -> ib.i32:
        return self.first + self.units

    def is_sampled(self, interpolated: bool) -> bool:
        """Whether it is interpolated from half the size, if so asked; else whether it has full size."""
        return self.is_interpolated if interpolated else self.inputs == self.outputs

    def sample_at(self, pixel: ib.Number) -> ib.Number:
        return pixel if self.inputs == self.outputs else pixel * self.inputs // self.outputs


@ib.struct
class ComponentPlane(Record):
    """The wanted units of a component. They are numbered row by row."""

    x: ComponentAxis
    y: ComponentAxis
    size: ib.i32
    """The samples that a unit gives along each axis."""
    start: int = 0
    """Its first sample in the chunk's buffer of planes."""
    first_vector: int = 0
    """Where its coefficients are, if they are stored. A spare block after them takes the unwanted ones."""
    first_mask: int = 0
    """In a progressive file, where its blocks' masks are: for whole rows, from the top."""
    scan: ib.i32 = 0
    slot: ib.i32 = 0
    """Its last scan, and its first unit in an MCU of that."""
    is_coded: bool = False
    """A cut file may lack its scan. It then names the file's first."""

    @property
    def units(self) -> int:
        return int(self.x.units) * int(self.y.units)

    def samples(self, buffer: ib.Array) -> ib.Array:
        height, width = int(self.y.units) * self.size, int(self.x.units) * self.size
        return buffer[self.start :][: height * width].reshape((height, width))


@ib.function
def block_vector_at(coefficients: ib.Array, plane: ComponentPlane, block: ib.Number) -> ib.Array:
    """The stored coefficients of the batch that has this block of a plane."""
    start = (plane.first_vector + block // VECTOR_BLOCKS) * 64 * VECTOR_BLOCKS
    return coefficients[start:][: 64 * VECTOR_BLOCKS].reshape((64, VECTOR_BLOCKS))


@ib.function
def selector_in(selectors: ib.u32, unit: ib.Number) -> ib.i32:
    return ib.i32(ib.funnel_shift_right(ib.u32(0), selectors, 3 * unit) & 7)


@ib.struct
class Scan(Record):
    image: ib.i32
    precision: ib.i32
    first_table: ib.i32
    table_count: ib.i32 = 0
    """Its distinct Huffman tables, among the chunk's."""
    units: ib.i32 = 0
    """In an MCU."""
    period: ib.i32 = 1
    """The units after which the choice of tables repeats. It divides `units`."""
    flat_bits: ib.i32 = 0
    """What so many units take in a flat part of the image, where every symbol is 0."""
    dc_selectors: ib.u32 = 0
    ac_selectors: ib.u32 = 0
    """3 bits for each unit of an MCU: which of the scan's tables it takes."""
    unit_positions: int = 0
    """6 bits for each unit of an MCU: its component, and its column and row among that component's."""
    mcus_per_row: ib.i32 = 0
    """The MCUs in a row."""
    spectral_start: ib.i32 = 0
    spectral_end: ib.i32 = 63
    is_refinement: bool = False
    point_transform: ib.i32 = 0
    """Ss, Se, Ah > 0 and Al. In a lossless file Ss is the predictor, and Al the point transform."""
    wave: ib.i32 = 0
    """In a progressive file, it builds only on scans of earlier waves."""
    restart_interval: int = 0
    """The MCUs of a restart interval; without restart markers, all."""
    mcus: int = 0
    """All that it codes."""
    first_mcu: int = 0
    end_mcu: int = 0
    """The MCUs that are decoded. They start with an interval."""
    unit_zero: int = 0
    """Where unit 0 of MCU 0 would be, in the chunk's arrays with an entry for each decoded unit."""
    file_offset: int = 0
    length: int = 0
    """The bytes of its file that may hold its entropy-coded data."""
    start: int = 0
    first_interval: int = 0
    intervals: int = 0
    first_subsequence: int = 0
    """Its room in the chunk's bytes and tables."""

    def dc_selector(self, unit: ib.Number) -> ib.i32:
        return selector_in(self.dc_selectors, unit)

    def ac_selector(self, unit: ib.Number) -> ib.i32:
        return selector_in(self.ac_selectors, unit)

    def unit_position(self, unit: ib.Number) -> tuple[ib.i32, ...]:
        """The component, column and row of a unit of an MCU."""
        fields = ib.i32(self.unit_positions >> 6 * unit)
        return fields & 3, fields >> 2 & 3, fields >> 4 & 3

    def span(self, axis: ComponentAxis) -> ib.i32:
        """The units of a component along one axis of an MCU."""
        return axis.factor if self.units > 1 else 1

    def locate(self, plane: ComponentPlane, x: ib.i32, y: ib.i32) -> tuple[int, ib.i32]:
        """The MCU that has unit (x, y) of a component, and the unit's place in it."""
        wide, high = self.span(plane.x), self.span(plane.y)
        return int(y // high) * self.mcus_per_row + x // wide, plane.slot + y % high * wide + x % wide


class ScanDamage(enum.IntEnum):
    """What is wrong with a restart interval."""

    INVALID = 0
    SHORT = 1
    TRUNCATED = 2
    RESTART = 3
    TOLERATED = 4
    """The caller takes whatever picture can be had."""


UNDAMAGED = (1 << 63) - 1


@ib.struct
class RestartInterval(Record):
    """A restart interval, or a whole scan without any. Its bytes are among the chunk's, without stuffing."""

    start: int = 0
    end: int = 0
    first_mcu: int = 0
    end_mcu: int = 0
    file_offset: int = 0
    """Where it starts in its file."""
    scan: ib.i32 = 0
    on_overrun: ib.i32 = ScanDamage.SHORT
    """What it means if its bytes run out. If that is forgiven, so are invalid codes."""


@ib.function
def report_damage(damage: ib.Array, image: ib.i32, index: int, byte: int, kind: ib.Number) -> None:
    """Note damage at a byte of interval `index`. A file keeps the earliest, which `unpack_damage` reads."""
    if kind != ScanDamage.TOLERATED:
        ib.atomic_min(damage, image, index << 34 | byte << 2 | kind)


def unpack_damage(word: int) -> tuple[int, int, ScanDamage]:
    return word >> 34, word >> 2 & 0xFFFFFFFF, ScanDamage(word & 3)


@ib.struct
class Subsequence(Record):
    """The bytes of an interval that one thread of the parallel decoder has: a fixed number, or the rest."""

    start: int
    interval: int


@ib.struct
class SubsequenceGroup(Record):
    """Consecutive pieces of a scan, for a block of threads. The groups of a scan are consecutive too."""

    first_subsequence: int
    count: ib.i32
    overlap: ib.i32
    """So many of them are also the last of the group before, and only serve to fall into step."""
    scan: ib.i32


@ib.struct
class JpegOutput(Record):
    """An array of pixels: an image, or one component of a planar one."""

    start: int
    x: ib.i32
    y: ib.i32
    width: ib.i32
    height: ib.i32
    """The part of the image or component that it shows."""
    first_plane: ib.i32
    precision: ib.i32
    is_ycc: bool
    """Its first three components are converted."""


@ib.struct
class WorkItem(Record):
    """A share of the work: a rectangle of an output's image, or the units of a plane from `x` on."""

    owner: ib.i32
    x: ib.i32
    y: ib.i32 = 0


class Section(enum.IntEnum):
    """The columns of the ledger, which has a row per file: how much it takes of each table and buffer."""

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
    DC = 0
    AC = 1
    LOSSLESS = 2


LENIENT = 4
"""Added to a `HuffmanClass`: bits that are no code mean the symbol 0, as in libjpeg."""


# The bits of a file's `variants`: which kernel variants decode it. Files of a chunk agree in all of them.
IDCT_SIZES = 1 | 2 | 4 | 8
"""Those of its inverse transforms. A lossless file has none."""
PROGRESSIVE = 16
TWO_BYTE_SAMPLES = 32
"""Its samples take two bytes."""
MANY_TABLES = 64
"""Some scan has more than `FEW_TABLES` Huffman tables."""
COMMON_SAMPLING = 128
"""Its first component has full size, and each other one is interpolated as the next two bits say."""
CHROMA_ACROSS = 256
CHROMA_DOWN = 512
CHANNELS_SHIFT = 10
"""From here up: the channels of its outputs."""

FEW_TABLES = 4
