"""Lays out a tile: storage for its sub-bands, its wavelet levels and outputs, and its precincts."""

from typing import Any

import inbounds as ib
from inbounds.image.jpeg2000.codestream.bits import most_tag_nodes
from inbounds.image.jpeg2000.codestream.geometry import Rect, ceil_div
from inbounds.image.jpeg2000.codestream.ledger import Ledger
from inbounds.image.jpeg2000.codestream.markers import Header
from inbounds.image.jpeg2000.codestream.picture import Picture, covered, pixel_region, plane_bytes
from inbounds.image.jpeg2000.codestream.precincts import Precinct, Resolution, ranks, raster_position
from inbounds.image.jpeg2000.codestream.siz import Component, Siz
from inbounds.image.jpeg2000.codestream.source import Source
from inbounds.image.jpeg2000.codestream.styles import CodingStyle, Quantisation, TileStyle, component_style
from inbounds.image.jpeg2000.ht.vlc import pair_words
from inbounds.image.jpeg2000.limits import MAX_MAGNITUDE_BITS
from inbounds.image.jpeg2000.problems import Problem
from inbounds.image.jpeg2000.tables import (
    IRREVERSIBLE,
    REVERSIBLE,
    WIDE,
    Axis,
    Level,
    Need,
    Output,
    Region,
    Stage,
    Strip,
    round_up,
)

# Coefficients fit 16 bits if the sub-bands' own do, and so do the LL bands that the levels rebuild. Those
# are at most 3 times the samples, which the colour transform doubles: 6 · 2^11 is under half of 2^15.
_NARROW_MAGNITUDE_BITS = 14
_NARROW_DEPTH = 12

_ROW_ALIGNMENT = 4  # Coefficients; the widest vector that is stored.
_PLANE_ALIGNMENT = 16


@ib.struct
class TileComponent:
    index: int
    component: Component
    tile: Rect
    area: Rect
    coding: CodingStyle
    quantisation: Quantisation


@ib.struct
class Layout:
    """Lays out the tiles of one file. With `tables` None it only counts, which is the survey."""

    tables: Any
    ledger: Ledger
    siz: Siz
    picture: Picture
    strip_width: int
    strip_height: int
    variants: int = 0

    def add_tile(self, source: Source, main: Header, header: Header, style: TileStyle, index: int) -> None:
        siz = self.siz
        tile = siz.tile(index)
        fused = self._can_fuse(source, main, header)
        start = self.ledger.next(Need.PIXEL_BYTES)
        for c in range(siz.components):
            component = siz.component(source, c)
            area = tile.sampled(component.dx, component.dy)
            if not area.empty:
                coding, quantisation = component_style(source, main, header, c)
                part = TileComponent(c, component, tile, area, coding, quantisation)
                plane = Region() if fused else self._plane(area.width, area.height)
                self._add_output(part, plane, start, fused, style.colour_transform == 1 and c < 3)
                self._add_resolutions(source, part, plane, fused, style.progression)
            if self.picture.planar:
                start += plane_bytes(siz.area, component)

    def _can_fuse(self, source: Source, main: Header, header: Header) -> bool:
        """Whether the last level can write whole pixels: one or three components, all transformed alike."""
        components = self.siz.components
        if components != 1 and (components != 3 or self.picture.planar):
            return False
        reversible = 0
        for c in range(components):
            component = self.siz.component(source, c)
            coding, _ = component_style(source, main, header, c)
            if coding.levels == 0 or component.dx != 1 or component.dy != 1:
                return False
            reversible += coding.reversible
        return reversible in (0, components)

    def _plane(self, width: int, height: int) -> Region:
        stride = round_up(width, _ROW_ALIGNMENT)
        start = self.ledger.take(Need.COEFFICIENTS, round_up(stride * height, _PLANE_ALIGNMENT))
        return Region(start, stride, 0, width, height)

    def _add_strips(self, stage: int, owner: int, width: int, height: int) -> None:
        across, down = ceil_div(width, self.strip_width), ceil_div(height, self.strip_height)
        first = self.ledger.take(Need.STRIPS + stage, across * down)
        if self.tables is not None:
            for j in range(down):
                for i in range(across):
                    strip = Strip(owner, i * self.strip_width, j * self.strip_height)
                    self.tables.strips[first + j * across + i] = strip

    def _add_output(
        self, part: TileComponent, plane: Region, start: int, fused: bool, coloured: bool
    ) -> None:
        image, component, area = self.siz.area, part.component, part.area
        if self.picture.planar:
            whole, shown = image.sampled(component.dx, component.dy), area.copy()
            itemsize, channel, channels, dx, dy = component.itemsize, 0, 1, 1, 1
        else:
            whole, shown = image.copy(), covered(image, component, area)
            itemsize, channel, channels = self.picture.itemsize, part.index, self.siz.components
            dx, dy = component.dx, component.dy
        self.variants |= itemsize
        index = self.ledger.take(Need.OUTPUTS, 1)
        if not fused:
            self._add_strips(Stage.OUTPUT, index, shown.width, shown.height)
        elif part.index == 0:
            stage = int(Stage.FUSED_GREY if channels == 1 else Stage.FUSED_COLOUR)
            self._add_strips(stage, index, (area.x0 & 1) + area.width, (area.y0 & 1) + area.height)
        if self.tables is not None:
            half_range = 1 << component.depth - 1
            self.tables.outputs[index] = Output(
                plane=plane,
                pixels=pixel_region(start // itemsize, whole, shown, channels),
                level=self.ledger.next(Need.LEVELS),
                channel=channel,
                channels=channels,
                colour=part.index if coloured else -1,
                half_range=half_range,
                level_shift=0 if component.signed else half_range,
                dx=dx,
                dy=dy,
                x_lead=area.x0 * dx - shown.x0,
                y_lead=area.y0 * dy - shown.y0,
                itemsize=itemsize,
                reversible=part.coding.reversible,
            )

    def _add_resolutions(
        self, source: Source, part: TileComponent, plane: Region, fused: bool, progression: int
    ) -> None:
        """From the finest down: each level's LL plane is the target of the next."""
        coding = part.coding
        area, target = part.area.copy(), plane.copy()
        for reduction in range(coding.levels + 1):
            number = coding.levels - reduction
            storage = target.copy()
            if number:
                x, y = Axis(area.x0 & 1, area.width), Axis(area.y0 & 1, area.height)
                storage = self._plane(x.pairs, 4 * int(y.pairs))
                level = self.ledger.take(Need.LEVELS, 1)
                if self.tables is not None:
                    self.tables.levels[level] = Level(storage, target, x, y, coding.reversible)
                if reduction or not fused:
                    self._add_strips(Stage.LEVEL + reduction, level, x.end, y.end)
            resolution = Resolution(
                number,
                area,
                storage,
                coding.precincts(number),
                coding.code_blocks,
                part.quantisation.at,
                part.component.depth,
                coding.reversible,
            )
            self._add_precincts(part, resolution, reduction, progression)
            if self.tables is None:
                self._count_code_blocks(source, part, resolution)
            area = area.band(0)
            if area.empty:
                break
            target = resolution.place(0, area)

    def _add_precincts(self, part: TileComponent, resolution: Resolution, reduction: int, order: int) -> None:
        precincts = resolution.precincts
        cells = precincts.cells(resolution.area)
        index = self.ledger.take(Need.RESOLUTIONS, 1)
        at = self.ledger.take(Need.PRECINCTS, cells.width * cells.height)
        if self.tables is not None:
            self.tables.resolutions[index] = resolution
            major, minor = ranks(order, part.index, resolution.number)
            x_step = part.component.dx << precincts.x + reduction
            y_step = part.component.dy << precincts.y + reduction
            for row in range(cells.y0, cells.y1):
                for column in range(cells.x0, cells.x1):
                    position = raster_position(part.tile, column * x_step, row * y_step)
                    self.tables.precincts[at] = Precinct(index, column, row, major, position, minor)
                    at += 1

    def _count_code_blocks(self, source: Source, part: TileComponent, resolution: Resolution) -> None:
        """Reserve what reading the resolution's packets will take."""
        size = resolution.band_code_blocks
        self.variants |= REVERSIBLE if resolution.reversible else IRREVERSIBLE
        for orientation in range(*resolution.orientations):
            band = resolution.band(orientation)
            cells = size.cells(band)
            count = cells.width * cells.height
            self.ledger.take(Need.BLOCKS, count)
            largest = pair_words(min(band.width, 1 << size.x), min(band.height, 1 << size.y))
            self.ledger.take(Need.PAIRS, count * largest)
            self.ledger.at_least(Need.TAG_NODES, 2 * most_tag_nodes(count))
            if resolution.reversible:
                magnitude_bits, _, _ = part.quantisation.band(resolution.number, orientation)
                if magnitude_bits > MAX_MAGNITUDE_BITS:
                    source.fail(Problem.MAGNITUDE, part.quantisation.at)
                if magnitude_bits > _NARROW_MAGNITUDE_BITS or resolution.depth > _NARROW_DEPTH:
                    self.variants |= WIDE
