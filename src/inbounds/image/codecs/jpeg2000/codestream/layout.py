"""Lays out the wanted part of a tile: its outputs, wavelet levels and code-blocks, and all its precincts."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.code_blocks import Store, add_code_blocks, count_code_blocks
from inbounds.image.codecs.jpeg2000.codestream.output_window import Picture, pixel_region
from inbounds.image.codecs.jpeg2000.codestream.parameters import CodingStyle, Quantisation, Styles, TileStyle
from inbounds.image.codecs.jpeg2000.codestream.precincts import Precinct, Resolution, raster_position
from inbounds.image.codecs.jpeg2000.codestream.siz import Component, Siz
from inbounds.image.codecs.jpeg2000.descriptors import Axis, Level, Need, Output, Region, Stage, Strip
from inbounds.image.codecs.jpeg2000.limits import MAX_ROI_SHIFT
from inbounds.image.core.allocator import Ledger
from inbounds.image.core.byte_reader import Source
from inbounds.image.core.error_codes import Problem
from inbounds.image.core.geometry import Rect, ceil_div
from inbounds.image.core.request import Request


@ib.struct
class TileComponent:
    index: int
    component: Component
    tile: Rect
    shown: Rect
    needed: Rect
    """The part of the output that it fills, and the samples that this takes."""
    coding: CodingStyle
    quantisation: Quantisation
    roi_shift: int


@ib.struct
class Layout:
    """Lays out the tiles of one file. With `tables` None it only checks and counts, which is the survey."""

    tables: Any
    ledger: Ledger
    siz: Siz
    picture: Picture
    request: Request
    takes_all: bool
    """Even a tile of which nothing is wanted gets its precincts."""
    image: int = 0
    variants: int = 0
    resolutions: int = 0
    precincts: int = 0
    code_blocks: int = 0
    """Those of the last tile, wanted or not."""

    def add_tile(self, source: Source, styles: Styles, style: TileStyle, index: int) -> bool:
        """Gives whether its packets are to be read."""
        siz, picture = self.siz, self.picture
        tile = siz.tile(index)
        is_wanted, fused = self._look_over(source, styles, style, tile)
        if source.problem or not (is_wanted or self.takes_all):
            return False
        self.resolutions, self.precincts, self.code_blocks = 0, 0, 0
        start = self.ledger.next(Need.PIXEL_BYTES)
        for c in range(siz.components):
            component = siz.component(source, c)
            shown, needed = picture.share(tile, component)
            part = TileComponent(c, component, tile, shown, needed, *styles.of_component(source, c))
            stored = Rect(0, 0, 0, 0)
            if not (fused or needed.empty):  # With no levels left, whole code-blocks are decoded into it.
                area = tile.reduced(picture.reduce).sampled(component.dx, component.dy)
                stored = part.coding.code_blocks.around(needed).within(area)
            store = Store.take(self.ledger, stored, 1)
            if not needed.empty:
                self._add_output(
                    part, store.place(0, needed), start, fused, style.colour_transform == 1 and c < 3
                )
            self._add_resolutions(part, store.copy(), fused, style.layers)
            if picture.planar:
                start += picture.plane_bytes(component)
            if max(self.code_blocks, self.precincts) > self.request.max_code_blocks:
                return source.fail(Problem.CODE_BLOCKS, part.coding.at)
        return True

    def _look_over(self, source: Source, styles: Styles, style: TileStyle, tile: Rect) -> tuple[bool, bool]:
        """Whether the tile is wanted, and whether its last level can write whole pixels.

        That takes one or three components of up to 16 bits, all transformed alike.
        """
        siz, picture = self.siz, self.picture
        fused = self.request.fuse and picture.itemsize <= 2
        fused = fused and (siz.components == 1 or (siz.components == 3 and not picture.planar))
        is_wanted, first = False, (ib.i64(0), ib.i64(0), False)
        for index in range(siz.components):
            component = siz.component(source, index)
            coding, quantisation, roi_shift = styles.of_component(source, index)
            nature = component.dx, component.dy, coding.reversible
            first = first if index else nature
            is_alike = all(tuple(nature[k] == first[k] for k in range(3)))
            fused = fused and is_alike and coding.levels > picture.reduce and component.dx * component.dy == 1
            is_wanted = is_wanted or not picture.share(tile, component)[0].empty
            if self.tables is None:
                coding.check(source)
                quantisation.check(source, coding.levels)
                if style.colour_transform and index < 3 and not is_alike:
                    source.fail(Problem.COLOUR_TRANSFORM, style.at)
                if roi_shift > MAX_ROI_SHIFT:
                    source.fail(Problem.MAGNITUDE, quantisation.at)
                if coding.levels < picture.reduce:
                    source.fail(Problem.REDUCE, coding.at)
        return is_wanted, fused

    def _add_strips(self, stage: int, owner: int, width: int, height: int) -> None:
        strip_width, strip_height = self.request.strip_width, self.request.strip_height
        across, down = ceil_div(width, strip_width), ceil_div(height, strip_height)
        first = self.ledger.take(Need.STRIPS + stage, across * down)
        if self.tables is not None:
            for j in range(down):
                for i in range(across):
                    self.tables.strips[first + j * across + i] = Strip(
                        owner, i * strip_width, j * strip_height
                    )

    def _add_output(
        self, part: TileComponent, plane: Region, start: int, fused: bool, coloured: bool
    ) -> None:
        window, component, shown = self.picture.window, part.component, part.shown
        if self.picture.planar:
            whole = window.sampled(component.dx, component.dy)
            itemsize, channel, channels, dx, dy = component.itemsize, 0, 1, 1, 1
        else:
            whole = window.copy()
            itemsize, channel, channels = self.picture.itemsize, part.index, self.siz.components
            dx, dy = component.dx, component.dy
        self.variants |= itemsize
        index = self.ledger.take(Need.OUTPUTS, 1)
        if not fused:
            self._add_strips(Stage.OUTPUT, index, shown.width, shown.height)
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
                x_lead=part.needed.x0 * dx - shown.x0,
                y_lead=part.needed.y0 * dy - shown.y0,
                image=self.image,
                itemsize=itemsize,
                reversible=part.coding.reversible,
            )

    def _add_resolutions(self, part: TileComponent, store: Store, fused: bool, layers: int) -> None:
        """From the finest down: each level's LL plane is the target of the next."""
        coding = part.coding
        area, window = part.tile.sampled(part.component.dx, part.component.dy), Rect(0, 0, 0, 0)
        for reduction in range(coding.levels + 1):
            if area.empty:
                break
            number, step = coding.levels - reduction, reduction - self.picture.reduce
            window = part.needed.copy() if step == 0 else window.band(0)
            if number and not window.empty:
                store, window = self._add_level(part, store, area, window, step, fused and step == 0)
            resolution = Resolution(
                number,
                area,
                window.copy(),
                self.ledger.next(Need.BLOCKS),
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
                count, variants = count_code_blocks(self.ledger, resolution, part.quantisation, layers)
                self.code_blocks += count
                self.variants |= variants
            else:
                add_code_blocks(self.tables, self.ledger, resolution, part.quantisation, store, self.image)
            area = area.band(0)

    def _add_level(
        self, part: TileComponent, store: Store, area: Rect, window: Rect, step: int, fused: bool
    ) -> tuple[Store, Rect]:
        """Add the level that makes `window` of a resolution, in `store`. Gives the same two of its input.

        The input has a margin of the filter's reach, which absorbs the error of mirroring at its edges.
        """
        wider = window.grown(2 if part.coding.reversible else 4).within(area)
        pairs = wider.pairs()
        bands = Store.take(self.ledger, part.coding.code_blocks.around(pairs).within(area.pairs()), 4)
        x = _axis(wider.x0, wider.x1, window.x0, window.x1)
        y = _axis(wider.y0, wider.y1, window.y0, window.y1)
        owner, stage = self.ledger.take(Need.LEVELS, 1), Stage.LEVEL + step
        if self.tables is not None:
            planes, pitch = bands.place(0, pairs), bands.area.height
            planes.height += 3 * pitch
            self.tables.levels[owner] = Level(
                planes, pitch, store.place(0, window), x, y, self.image, part.coding.reversible
            )
        if fused:
            owner = self.ledger.next(Need.OUTPUTS) - 1
            stage = int(Stage.FUSED_GREY if self.siz.components == 1 else Stage.FUSED_COLOUR)
        if not fused or part.index == 0:
            self._add_strips(stage, owner, x.stop, y.stop)
        return bands, wider

    def _add_precincts(self, part: TileComponent, resolution: Resolution, reduction: int) -> None:
        precincts = resolution.precincts
        cells = precincts.cells(resolution.area)
        if self.tables is not None:
            index = self.ledger.next(Need.RESOLUTIONS) + self.resolutions
            self.tables.resolutions[index] = resolution
            at, wanted = self.ledger.next(Need.PRECINCTS) + self.precincts, precincts.cells(resolution.window)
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
def _axis(start: int, end: int, begin: int, stop: int) -> Axis:
    zero = start & ~1
    return Axis(start - zero, end - start, begin - zero, stop - zero)
