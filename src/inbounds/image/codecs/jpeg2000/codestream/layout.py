"""Lays out the wanted part of a tile: its outputs, wavelet levels and code-blocks, and all its precincts."""

from typing import Any

import inbounds as ib
from inbounds.batching.rounding import ceil_div
from inbounds.image.codecs.jpeg2000.codestream.code_blocks import (
    CoefficientPlanes,
    add_code_blocks,
    count_code_blocks,
)
from inbounds.image.codecs.jpeg2000.codestream.parameters import (
    ComponentCodingStyle,
    Quantisation,
    TileCodingStyle,
    TileParameters,
)
from inbounds.image.codecs.jpeg2000.codestream.precincts import Precinct, Resolution, raster_position
from inbounds.image.codecs.jpeg2000.codestream.selection import Jpeg2000Selection, pixel_rect
from inbounds.image.codecs.jpeg2000.codestream.siz import Siz, SizComponent
from inbounds.image.codecs.jpeg2000.descriptors import (
    ArrayRect,
    ComponentOutput,
    Section,
    Strip,
    StripStage,
    WaveletAxis,
    WaveletLevel,
)
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.limits import MAX_ROI_SHIFT
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import Rect
from inbounds.image.core.options import DecodeOptions


@ib.struct
class TileComponent:
    """One component of a tile, with the coding parameters that apply to it."""

    index: int
    component: SizComponent
    tile: Rect
    output_rect: Rect
    needed: Rect
    """The part of the output that the tile-component fills, and the samples that are needed for it."""
    coding: ComponentCodingStyle
    quantisation: Quantisation
    roi_shift: int


@ib.struct
class TileLayout:
    """Lays out the tiles of one file. With `tables` None it only checks and counts, for the header parser."""

    tables: Any
    allocator: Allocator
    siz: Siz
    selection: Jpeg2000Selection
    options: DecodeOptions
    includes_all_tiles: bool
    """Whether even a tile of which nothing is wanted gets its precincts."""
    image: int = 0
    variants: int = 0
    resolutions: int = 0
    precincts: int = 0
    code_blocks: int = 0
    """The counts of the last tile's resolutions, precincts and code-blocks, wanted or not."""

    def add_tile(
        self, reader: ByteReader, parameters: TileParameters, style: TileCodingStyle, index: int
    ) -> bool:
        """Lay out one tile, and return whether its packets are to be read."""
        siz, selection = self.siz, self.selection
        tile = siz.tile(index)
        is_wanted, fused = self._inspect_tile(reader, parameters, style, tile)
        if reader.error_code or not (is_wanted or self.includes_all_tiles):
            return False
        self.resolutions, self.precincts, self.code_blocks = 0, 0, 0
        start = self.allocator.next(Section.PIXEL_BYTES)
        for c in range(siz.components):
            component = siz.component(reader, c)
            output_rect, needed = selection.component_part(tile, component)
            part = TileComponent(c, component, tile, output_rect, needed, *parameters.of_component(reader, c))
            stored = Rect(0, 0, 0, 0)
            # With no wavelet levels left, whole code-blocks are decoded into this plane.
            if not (fused or needed.empty):
                area = tile.reduced(selection.reduce).sampled(component.dx, component.dy)
                stored = part.coding.code_blocks.around(needed).within(area)
            target = CoefficientPlanes.take(self.allocator, stored, 1)
            if not needed.empty:
                self._add_output(part, target.place(0, needed), start, fused, style.mct == 1 and c < 3)
            self._add_resolutions(part, target.copy(), fused, style.layers)
            if selection.planar:
                start += selection.plane_bytes(component)
            if max(self.code_blocks, self.precincts) > self.options.max_code_blocks:
                return reader.fail(Jpeg2000Error.CODE_BLOCKS, part.coding.at)
        return True

    def _inspect_tile(
        self, reader: ByteReader, parameters: TileParameters, style: TileCodingStyle, tile: Rect
    ) -> tuple[bool, bool]:
        """Return whether the tile is wanted, and whether it is *fused*.

        The last level of a fused tile also writes its pixels. That takes one or three components of up to 16
        bits, all transformed alike.
        """
        siz, selection = self.siz, self.selection
        fused = self.options.fuse and selection.itemsize <= 2
        fused = fused and (siz.components == 1 or (siz.components == 3 and not selection.planar))
        is_wanted, first = False, (ib.i64(0), ib.i64(0), False)
        for index in range(siz.components):
            component = siz.component(reader, index)
            coding, quantisation, roi_shift = parameters.of_component(reader, index)
            nature = component.dx, component.dy, coding.reversible
            first = first if index else nature
            is_alike = all(tuple(nature[k] == first[k] for k in range(3)))
            fused = (
                fused and is_alike and coding.levels > selection.reduce and component.dx * component.dy == 1
            )
            is_wanted = is_wanted or not selection.component_part(tile, component)[0].empty
            if self.tables is None:
                coding.check(reader)
                quantisation.check(reader, coding.levels)
                if style.mct and index < 3 and not is_alike:
                    reader.fail(Jpeg2000Error.COLOR_TRANSFORM, style.at)
                if roi_shift > MAX_ROI_SHIFT:
                    reader.fail(Jpeg2000Error.MAGNITUDE, quantisation.at)
                if coding.levels < selection.reduce:
                    reader.fail(CommonError.REDUCE, coding.at)
        return is_wanted, fused

    def _add_strips(self, stage: int, owner: int, width: int, height: int) -> None:
        strip_width, strip_height = self.options.strip_width, self.options.strip_height
        across, down = ceil_div(width, strip_width), ceil_div(height, strip_height)
        first = self.allocator.take(Section.STRIPS + stage, across * down)
        if self.tables is not None:
            for j in range(down):
                for i in range(across):
                    self.tables.strips[first + j * across + i] = Strip(
                        owner, i * strip_width, j * strip_height
                    )

    def _add_output(
        self, part: TileComponent, plane: ArrayRect, start: int, fused: bool, has_mct: bool
    ) -> None:
        window, component, output_rect = self.selection.window, part.component, part.output_rect
        if self.selection.planar:
            whole = window.sampled(component.dx, component.dy)
            itemsize, channel, channels, dx, dy = component.itemsize, 0, 1, 1, 1
        else:
            whole = window.copy()
            itemsize, channel, channels = self.selection.itemsize, part.index, self.siz.components
            dx, dy = component.dx, component.dy
        self.variants |= itemsize
        index = self.allocator.take(Section.OUTPUTS, 1)
        if not fused:
            self._add_strips(StripStage.OUTPUT, index, output_rect.width, output_rect.height)
        if self.tables is not None:
            half_range = 1 << component.depth - 1
            self.tables.outputs[index] = ComponentOutput(
                plane=plane,
                pixels=pixel_rect(start // itemsize, whole, output_rect, channels),
                level=self.allocator.next(Section.LEVELS),
                channel=channel,
                channels=channels,
                mct_index=part.index if has_mct else -1,
                half_range=half_range,
                level_shift=0 if component.signed else half_range,
                dx=dx,
                dy=dy,
                x_lead=part.needed.x0 * dx - output_rect.x0,
                y_lead=part.needed.y0 * dy - output_rect.y0,
                image=self.image,
                itemsize=itemsize,
                reversible=part.coding.reversible,
            )

    def _add_resolutions(
        self, part: TileComponent, target: CoefficientPlanes, fused: bool, layers: int
    ) -> None:
        """Add the resolutions from the finest down.

        Each level's LL plane is the target of the next coarser level.
        """
        coding = part.coding
        area, window = part.tile.sampled(part.component.dx, part.component.dy), Rect(0, 0, 0, 0)
        for reduction in range(coding.levels + 1):
            if area.empty:
                break
            number, step = coding.levels - reduction, reduction - self.selection.reduce
            window = part.needed.copy() if step == 0 else window.band(0)
            if number and not window.empty:
                target, window = self._add_level(part, target, area, window, step, fused and step == 0)
            resolution = Resolution(
                number,
                area,
                window.copy(),
                self.allocator.next(Section.BLOCKS),
                coding.precincts(number),
                coding.code_blocks,
                part.quantisation.at,
                coding.block_style,
                part.roi_shift,
                part.component.depth,
                coding.reversible,
            )
            self._add_precincts(part, resolution, reduction)
            if self.tables is None:
                count, variants = count_code_blocks(self.allocator, resolution, part.quantisation, layers)
                self.code_blocks += count
                self.variants |= variants
            else:
                add_code_blocks(
                    self.tables, self.allocator, resolution, part.quantisation, target, self.image
                )
            area = area.band(0)

    def _add_level(
        self, part: TileComponent, target: CoefficientPlanes, area: Rect, window: Rect, step: int, fused: bool
    ) -> tuple[CoefficientPlanes, Rect]:
        """Add the wavelet level that synthesises `window` in `target`.

        Return the planes and window of its input.

        The input has a margin of the filter's reach, which absorbs the error of mirroring at its edges.
        """
        wider = window.grown(2 if part.coding.reversible else 4).within(area)
        pairs = wider.pairs()
        bands = CoefficientPlanes.take(
            self.allocator, part.coding.code_blocks.around(pairs).within(area.pairs()), 4
        )
        x = _axis(wider.x0, wider.x1, window.x0, window.x1)
        y = _axis(wider.y0, wider.y1, window.y0, window.y1)
        owner, stage = self.allocator.take(Section.LEVELS, 1), StripStage.LEVEL + step
        if self.tables is not None:
            planes, pitch = bands.place(0, pairs), bands.area.height
            planes.height += 3 * pitch
            self.tables.levels[owner] = WaveletLevel(
                planes, pitch, target.place(0, window), x, y, self.image, part.coding.reversible
            )
        if fused:
            owner = self.allocator.next(Section.OUTPUTS) - 1
            stage = int(StripStage.FUSED_GREY if self.siz.components == 1 else StripStage.FUSED_COLOR)
        if not fused or part.index == 0:
            self._add_strips(stage, owner, x.stop, y.stop)
        return bands, wider

    def _add_precincts(self, part: TileComponent, resolution: Resolution, reduction: int) -> None:
        precincts = resolution.precincts
        cells = precincts.cells(resolution.area)
        if self.tables is not None:
            index = self.allocator.next(Section.RESOLUTIONS) + self.resolutions
            self.tables.resolutions[index] = resolution
            at = self.allocator.next(Section.PRECINCTS) + self.precincts
            wanted = precincts.cells(resolution.window)
            x_step = part.component.dx << precincts.x + reduction
            y_step = part.component.dy << precincts.y + reduction
            for row in range(cells.y0, cells.y1):
                for column in range(cells.x0, cells.x1):
                    position = raster_position(part.tile, column * x_step, row * y_step)
                    self.tables.precincts[at] = Precinct(
                        index, column, row, part.index, resolution.number, wanted.holds(column, row), position
                    )
                    at += 1
        self.resolutions += 1
        self.precincts += cells.width * cells.height


@ib.function
def _axis(start: int, end: int, begin: int, stop: int) -> WaveletAxis:
    zero = start & ~1
    return WaveletAxis(start - zero, end - start, begin - zero, stop - zero)
