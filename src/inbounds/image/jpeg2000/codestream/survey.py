"""The first pass over a batch: checks each file's headers, describes it, and counts what it needs."""

import inbounds as ib
from inbounds.image.jpeg2000 import limits
from inbounds.image.jpeg2000.codestream.boxes import Container, read_container
from inbounds.image.jpeg2000.codestream.geometry import Partition
from inbounds.image.jpeg2000.codestream.layout import Layout
from inbounds.image.jpeg2000.codestream.ledger import Ledger
from inbounds.image.jpeg2000.codestream.markers import SOT_SIZE, Header, Marker, TilePart
from inbounds.image.jpeg2000.codestream.picture import Picture
from inbounds.image.jpeg2000.codestream.siz import Siz, has_siz
from inbounds.image.jpeg2000.codestream.source import Source
from inbounds.image.jpeg2000.codestream.styles import (
    CodingStyle,
    Progression,
    TileStyle,
    component_style,
    tile_style,
)
from inbounds.image.jpeg2000.problems import Problem
from inbounds.image.jpeg2000.tables import Need, round_up

_FILE_ALIGNMENT = 64


@ib.struct
class Summary:
    """What is known about a file. It starts as zeros."""

    problem: int
    offset: int
    described: bool
    """The main header was read, so `container` to `reversible` are set even if there is a problem."""
    container: Container
    siz: Siz
    is_ht: bool
    style: TileStyle
    levels: int
    code_blocks: Partition
    reversible: bool
    picture: Picture
    variants: int


@ib.kernel
def survey(
    summaries: ib.Array, needs: ib.Array, files: ib.Ragged, planar: bool, strip_width: int, strip_height: int
) -> None:
    index = ib.global_id()
    summary, ledger, source = summaries[index], Ledger(needs[index]), Source(files[index])
    ledger.take(Need.BYTES, round_up(len(source.data), _FILE_ALIGNMENT))
    _survey_file(source, summary, ledger, Picture(planar), strip_width, strip_height)
    summary.problem, summary.offset = source.problem, source.offset


@ib.function
def _survey_file(
    source: Source, summary: Summary, ledger: Ledger, picture: Picture, strip_width: int, strip_height: int
) -> None:
    container = read_container(source)
    if source.problem:
        return
    if len(source.data) > limits.MAX_FILE_BYTES:
        source.fail(Problem.FILE_SIZE, 0)
    source.data = source.data[: container.end]
    if not has_siz(source, container.start):
        return
    siz = Siz.read(source, container.start + 2)
    main = Header(siz.components)
    if not (
        siz.check(source) and main.read(source, siz.end, Marker.SOT) and _describe(source, summary, main)
    ):
        return
    summary.described, summary.container, summary.siz, summary.is_ht = True, container, siz, siz.is_ht
    if container.unapplied and not picture.planar:
        source.fail(container.unapplied, container.unapplied_at)
    if source.problem:
        return

    picture.measure(source, siz)
    tiles = siz.tiles_across * siz.tiles_down
    if picture.size > limits.MAX_DECODED_BYTES:
        source.fail(Problem.IMAGE_SIZE, siz.at)
    elif tiles > limits.MAX_TILES or tiles * siz.components > limits.MAX_TILE_COMPONENTS:
        source.fail(Problem.TILES, siz.at)
    else:
        layout = Layout(None, ledger, siz, picture, strip_width, strip_height)
        _survey_tiles(source, layout, main, tiles)
        ledger.take(Need.TILES, tiles)
        ledger.take(Need.PIXEL_BYTES, picture.size)
        summary.picture, summary.variants = picture, layout.variants


@ib.function
def _describe(source: Source, summary: Summary, main: Header) -> bool:
    if not (main.cod and main.qcd):
        return source.fail(Problem.NO_DEFAULTS, main.end)
    style, coding = TileStyle.read(source, main.cod), CodingStyle(source, main.cod, main.components)
    if style.progression > Progression.CPRL:
        return source.fail(Problem.CODING_STYLE, main.cod)
    summary.style, summary.levels = style, coding.levels
    summary.code_blocks, summary.reversible = coding.code_blocks, coding.reversible
    return coding.check(source)


@ib.function
def _survey_tiles(source: Source, layout: Layout, main: Header, tiles: int) -> None:
    seen = ib.local(limits.MAX_TILES // 8 + 1, ib.u8)
    for index in range(tiles // 8 + 1):
        seen[index] = 0
    part, header = TilePart(end=main.end), Header(main.components)
    missing = tiles
    while not source.problem and part.read(source, part.end, tiles):
        if not header.read(source, part.start + SOT_SIZE, Marker.SOD):
            return
        bit = 1 << part.tile % 8
        is_first = seen[part.tile // 8] & bit == 0
        if header.end + 2 > part.end or is_first != (part.number == 0):
            source.fail(Problem.SOT, part.start)
        elif is_first:
            seen[part.tile // 8] |= bit
            missing -= 1
            style = tile_style(source, main, header)
            _check_tile(source, layout.siz, main, header, style)
            if not source.problem:
                layout.add_tile(source, main, header, style, part.tile)
                _check_counts(source, layout.ledger, part.start)
    if missing:
        source.fail(Problem.TILE_MISSING, part.end)


@ib.function
def _check_tile(source: Source, siz: Siz, main: Header, header: Header, style: TileStyle) -> None:
    if style.colour_transform and siz.components < 3:
        source.fail(Problem.COLOUR_TRANSFORM, style.at)
    first, reversible = siz.component(source, 0), False
    for index in range(siz.components):
        component = siz.component(source, index)
        coding, quantisation = component_style(source, main, header, index)
        coding.check_coder(source)
        coding.check(source)
        quantisation.check(source, coding.levels)
        if index == 0:
            reversible = coding.reversible
        alike = component.dx == first.dx and component.dy == first.dy and coding.reversible == reversible
        if style.colour_transform and index < 3 and not alike:
            source.fail(Problem.COLOUR_TRANSFORM, style.at)
    style.check(source)


@ib.function
def _check_counts(source: Source, ledger: Ledger, at: int) -> None:
    if ledger.next(Need.BLOCKS) > limits.MAX_CODE_BLOCKS:
        source.fail(Problem.CODE_BLOCKS, at)
    if ledger.next(Need.PRECINCTS) > limits.MAX_PRECINCTS:
        source.fail(Problem.PRECINCTS, at)
    if ledger.next(Need.PRECINCTS) > len(source.data):  # A packet takes at least a byte.
        source.fail(Problem.PACKET_MISSING, at)
