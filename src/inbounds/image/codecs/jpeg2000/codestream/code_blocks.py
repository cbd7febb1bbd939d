"""Counts and describes the wanted code-blocks of a resolution, and allocates their coefficients."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import round_up
from inbounds.image.codecs.jpeg2000.codestream.block_data import ContributionList
from inbounds.image.codecs.jpeg2000.codestream.parameters import Quantisation
from inbounds.image.codecs.jpeg2000.codestream.precincts import Resolution
from inbounds.image.codecs.jpeg2000.descriptors import (
    HT_BLOCKS,
    IRREVERSIBLE,
    OVERSIZED,
    PART_1_BLOCKS,
    REVERSIBLE,
    ROI,
    WIDE_COEFFICIENTS,
    ArrayRect,
    CodeBlock,
    Jpeg2000ChunkTables,
    Section,
    power_of_two,
)
from inbounds.image.codecs.jpeg2000.ht.cleanup_vlc import pair_words
from inbounds.image.codecs.jpeg2000.limits import MAX_MAGNITUDE_BITS
from inbounds.image.codecs.jpeg2000.part1.block_style import BYPASS, HT, MIXED, TERMINATE_ALL, scratch_words
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.geometry import Rect

# Coefficients fit 16 bits if the sub-bands' own do, and so do the LL bands that the levels rebuild. Those
# are at most 3 times the samples, which the colour transform doubles: 6 · 2^11 is under half of 2^15.
_NARROW_MAGNITUDE_BITS = 14
_NARROW_DEPTH = 12

_ROW_ALIGNMENT = 4  # The number of coefficients in the widest vector that is stored.
_PLANE_ALIGNMENT = 16

# OpenJPEG's high-pass gain is 33 parts in a million low, up to 3 in a 16-bit sample. Half of that keeps
# within 2 of both it and the exact filter.
_HIGH_PASS_BIAS = 1.65e-5


@ib.struct
class CoefficientPlanes(Record):
    """Planes in the chunk's coefficient buffer, one below the other, that each hold `area` of a sub-band."""

    rect: ArrayRect
    area: Rect

    @staticmethod
    def take(allocator: Allocator, area: Rect, planes: int) -> "CoefficientPlanes":
        stride, height = round_up(area.width, _ROW_ALIGNMENT), planes * area.height
        start = allocator.take(Section.COEFFICIENTS, round_up(stride * height, _PLANE_ALIGNMENT))
        return CoefficientPlanes(ArrayRect(start, stride, 0, area.width, height), area.copy())

    def place(self, plane: int, part: Rect) -> ArrayRect:
        y = part.y0 - self.area.y0 + plane * self.area.height
        return self.rect.part(part.x0 - self.area.x0, y, part.width, part.height)


@ib.function
def count_code_blocks(
    allocator: Allocator, resolution: Resolution, quantisation: Quantisation, layers: int
) -> tuple[int, int]:
    """Reserve memory for the wanted code-blocks. Return the number of all blocks, and the `variants` bits."""
    size, style = resolution.band_code_blocks, resolution.style
    total, variants = ib.i64(0), ib.i64(0)
    for orientation in range(*resolution.orientations):
        band, wanted = resolution.band(orientation), resolution.wanted_blocks(orientation)
        cells = size.cells(band)
        total += cells.width * cells.height
        if wanted.empty:
            continue
        count = wanted.width * wanted.height
        width, height = min(band.width, 1 << size.x), min(band.height, 1 << size.y)
        bits = max(quantisation.band(resolution.number, orientation)[0] + resolution.roi_shift, 0)
        allocator.take(Section.BLOCKS, count)
        has_one_each = style & (HT | BYPASS | TERMINATE_ALL) == 0
        allocator.take(Section.CONTRIBUTIONS, count * min(layers if has_one_each else 3 * bits, 3 * bits))
        if style & HT:
            variants |= HT_BLOCKS
            allocator.take(Section.PAIRS, count * pair_words(width, height))
        if style & (HT | MIXED) != HT:
            variants |= PART_1_BLOCKS
            allocator.take(
                Section.PLANES, count * scratch_words(width, height, min(bits, MAX_MAGNITUDE_BITS))
            )
        variants |= (REVERSIBLE if resolution.reversible else IRREVERSIBLE) | (
            ROI if resolution.roi_shift else 0
        )
        if resolution.reversible and (bits > _NARROW_MAGNITUDE_BITS or resolution.depth > _NARROW_DEPTH):
            variants |= WIDE_COEFFICIENTS | (OVERSIZED if bits > resolution.max_magnitude_bits else 0)
    return total, variants


@ib.function
def add_code_blocks(
    tables: Jpeg2000ChunkTables,
    allocator: Allocator,
    resolution: Resolution,
    quantisation: Quantisation,
    target: CoefficientPlanes,
    image: int,
) -> None:
    """Describe the wanted code-blocks as having no passes yet. Their `half_step` is that of bit-plane 0."""
    size = resolution.band_code_blocks
    for orientation in range(*resolution.orientations):
        band, wanted = resolution.band(orientation), resolution.wanted_blocks(orientation)
        bits, exponent, mantissa = quantisation.band(resolution.number, orientation)
        high_passes = ib.popcount(orientation)
        half_step = power_of_two(resolution.depth + high_passes - exponent - 1)  # See E-3 and E-4.
        if resolution.roi_shift == 0:
            half_step *= (1 + mantissa / 2048) * (1 - _HIGH_PASS_BIAS * high_passes)
        for row in range(wanted.y0, wanted.y1):
            for column in range(wanted.x0, wanted.x1):
                index = allocator.take(Section.BLOCKS, 1)
                tables.contribution_lists[index] = ContributionList()
                tables.blocks[index] = CodeBlock(
                    target.place(orientation, size.cell(band, column, row)),
                    image=image,
                    half_step=half_step,
                    mantissa=mantissa,
                    reversible=resolution.reversible,
                    style=resolution.style,
                    orientation=orientation,
                    roi_shift=resolution.roi_shift,
                    magnitude_bits=max(bits, 0),
                )
