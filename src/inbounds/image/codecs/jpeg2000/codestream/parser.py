"""The first pass over a batch: checks each file's headers, describes it, and counts what it needs."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000 import limits
from inbounds.image.codecs.jpeg2000.codestream.boxes import Container, read_container
from inbounds.image.codecs.jpeg2000.codestream.channels import Channels, colour_evidence
from inbounds.image.codecs.jpeg2000.codestream.layout import Layout
from inbounds.image.codecs.jpeg2000.codestream.markers import Header, Marker
from inbounds.image.codecs.jpeg2000.codestream.output_window import Picture
from inbounds.image.codecs.jpeg2000.codestream.parameters import CodingStyle, Progression, Styles, TileStyle
from inbounds.image.codecs.jpeg2000.codestream.siz import Siz, has_siz
from inbounds.image.codecs.jpeg2000.codestream.tile_parts import TilePart, lack_packets
from inbounds.image.codecs.jpeg2000.descriptors import (
    GATHERED,
    NEEDS,
    PAINTED_SHIFT,
    PART_1_BLOCKS,
    SIGNED,
    Need,
    round_up,
)
from inbounds.image.core.allocator import Ledger
from inbounds.image.core.byte_reader import Source
from inbounds.image.core.error_codes import Problem
from inbounds.image.core.geometry import Partition, Rect
from inbounds.image.core.photometric import Evidence
from inbounds.image.core.record import Record
from inbounds.image.core.request import AUTO_REDUCE, Colour, Request
from inbounds.image.core.shape import PLANE_ALIGNMENT, Shape

_FILE_ALIGNMENT = 64
_COMPONENTS_PER_TILE = 16  # On average, at the limit on tiles.
_WORDS_PER_BYTE, _SPARE_WORDS = 3, 1 << 20  # Of scratch, against the limit on decoded bytes.
_PIECES_PER_BYTE = 3  # A length field has at least 3 bits.
_TOO_REDUCED = (Problem.REDUCE, Problem.EMPTY_COMPONENT)
_EXTENDED = (Problem.CODING_STYLE, Problem.QUANTISATION)
"""Part 2 gives a meaning to values of these markers that are impossible in Part 1."""


@ib.struct
class Summary(Record):
    """What is known about a file. It starts as zeros."""

    problem: int
    offset: int
    described: bool
    """The main header was read, so `file_bytes` to `reversible` are set even if there is a problem."""
    file_bytes: int
    """With any boxes that follow the codestream."""
    container: Container
    siz: Siz
    main: Header
    is_ht: bool
    channels: int
    style: TileStyle
    levels: int
    code_blocks: Partition
    evidence: int
    reversible: bool
    picture: Picture
    wanted: Rect
    """The picture's window has a margin round this if chroma is interpolated."""
    coded: Shape
    shown: Shape
    """The components, and the channels that are made of them."""
    is_ycc: bool
    palette_size: int
    skips: bool
    """Some packets may not be wanted."""
    checks_all: bool
    """Its tile-parts are irregular, so every packet header is read, whatever is wanted."""
    variants: int
    first_page: int
    end_page: int
    """If it is sparse, its part of the page states of the chunk that is being planned."""


@ib.kernel(checks="in_place", opt_level=1)  # More takes ten times as long to compile, and gains little.
def survey(
    summaries: ib.Array, needs: ib.Array, files: ib.Ragged, requests: ib.Array, regions: ib.Array
) -> None:
    """`regions` is empty, or has a row (y0, x0, y1, x1) per file, which is all 0 for the whole image."""
    index = ib.global_id()
    summary, source, request = summaries[index], Source(files[index]), requests[0].copy()
    if _describe(source, summary, request) and not (source.problem or request.only_describe):
        region = summary.siz.area.copy()
        if len(regions) and regions[index, 2]:
            y0, x0, y1, x1 = tuple(regions[index, k] for k in range(4))
            if y1 > region.height or x1 > region.width:
                source.fail(Problem.REGION, summary.siz.at)
            region = Rect(region.x0 + x0, region.y0 + y0, region.x0 + x1, region.y0 + y1)
        source.allow_steps(request.max_code_blocks)
        reduce = request.reduction(summary.levels, region.height, region.width)
        while not source.problem:
            _survey_picture(source, summary, Ledger(needs[index]), request, region, reduce)
            if request.reduce == AUTO_REDUCE and reduce and source.problem in _TOO_REDUCED:
                source.problem, reduce = 0, reduce - 1  # Some tile or component has fewer levels than most.
            elif source.is_irregular and not (source.problem or request.partial or summary.checks_all):
                summary.checks_all = True
            else:
                break
            for need in range(NEEDS):
                needs[index, need] = 0
    if summary.siz.is_part_2 and source.problem in _EXTENDED:
        source.problem = Problem.PART_2
    summary.problem, summary.offset = source.problem, source.offset


@ib.function
def _describe(source: Source, summary: Summary, request: Request) -> bool:
    container = read_container(source, request.max_box_depth)
    if source.problem:
        return False
    if len(source.data) > limits.MAX_FILE_BYTES:
        source.fail(Problem.FILE_SIZE, 0)
    summary.file_bytes = len(source.data)
    source.data = source.data[: container.codestream.end]
    if not has_siz(source, container.codestream.start):
        return False
    siz, main = Siz.read(source, container.codestream.start + 2), Header()
    summary.siz, source.is_partial = siz, request.partial
    if not (siz.check(source) and main.read(source, siz.end, Marker.SOT, siz.components)):
        return source.fail(Problem.CUT_HEADER, len(source.data))  # Unless it has another problem.
    if not (main.cod and main.qcd):
        return source.fail(Problem.NO_DEFAULTS, main.end)
    style, coding = TileStyle.read(source, main.cod), CodingStyle(source, main.cod, siz.components)
    if style.progression > Progression.CPRL:
        return source.fail(Problem.CODING_STYLE, main.cod)
    summary.container, summary.main, summary.is_ht = container, main, siz.is_ht
    summary.channels = Channels(source, container, siz.components).count
    summary.style, summary.levels = style, coding.levels
    summary.code_blocks, summary.reversible = coding.code_blocks, coding.reversible
    summary.evidence = colour_evidence(source, container, siz, main, bool(style.colour_transform))
    summary.described = coding.check(source)
    return summary.described


@ib.function
def _survey_picture(
    source: Source, summary: Summary, ledger: Ledger, request: Request, region: Rect, reduce: int
) -> None:
    siz = summary.siz
    # Tiles may overrule the main header's colour transform, so that is settled once they are read.
    is_ycc, wanted = request.wants_rgb(summary.evidence & ~Evidence.TRANSFORMED), region.reduced(reduce)
    interpolates = summary.container.interpolates(is_ycc) and not request.planar
    has_margin = interpolates and not wanted.empty and _has_halved_component(source, siz)
    whole = siz.area.reduced(reduce)
    picture = Picture(request.planar, reduce, whole, wanted.grown(int(has_margin)).within(whole), 1)
    size = _measure(source, summary, picture)
    is_painted = (not request.planar and _measure_channels(source, summary)) or has_margin
    summary.wanted, summary.shown.height, summary.shown.width = wanted, wanted.height, wanted.width
    tiles = siz.tiles_across * siz.tiles_down
    unpainted = wanted.width * wanted.height * siz.components * picture.itemsize
    if (size if request.planar else max(unpainted, summary.shown.size)) > request.max_bytes:
        source.fail(Problem.IMAGE_SIZE, siz.at)
    most_tiles = min(request.max_tiles, limits.MAX_TILES)
    if tiles > most_tiles or tiles * siz.components > max(_COMPONENTS_PER_TILE * most_tiles, siz.components):
        source.fail(Problem.TILES, siz.at)
    if source.problem:
        return

    layout = Layout(None, ledger, siz.copy(), picture, request, summary.checks_all)
    layers, is_transformed = _survey_tiles(source, layout, summary.main.copy(), tiles)
    if picture.window.empty:
        source.fail(Problem.NO_PIXELS, siz.at)
    if request.colour == Colour.YCBCR and summary.shown.channels < 3:
        source.fail(Problem.NOT_YCBCR, siz.at)
    summary.is_ycc = is_ycc and summary.shown.channels >= 3 and not is_transformed
    is_cropped = region.width * region.height < siz.area.width * siz.area.height
    summary.picture, summary.skips = picture, is_cropped or reduce > 0 or request.layers < layers
    summary.variants = layout.variants | (SIGNED if summary.shown.signed else 0)
    if is_painted or summary.is_ycc:
        summary.variants |= summary.shown.itemsize << PAINTED_SHIFT

    file_bytes = summary.file_bytes
    if summary.skips or layers > 1 or layout.variants & PART_1_BLOCKS:
        summary.variants |= GATHERED
        ledger.take(Need.BYTES, min(file_bytes, 4 * ledger.next(Need.COEFFICIENTS)))  # Only to size chunks.
    else:
        ledger.take(Need.BYTES, round_up(file_bytes, _FILE_ALIGNMENT))
    ledger.at_most(Need.PIECES, _PIECES_PER_BYTE * file_bytes)
    ledger.take(Need.TILES, tiles)
    ledger.take(Need.PIXEL_BYTES, round_up(size, PLANE_ALIGNMENT))


@ib.function
def _has_halved_component(source: Source, siz: Siz) -> bool:
    for index in range(siz.components):
        component = siz.component(source, index)
        if component.dx == 2 or component.dy == 2:
            return True
    return False


@ib.function
def _measure(source: Source, summary: Summary, picture: Picture) -> int:
    """Find the shape of the components. Gives the bytes that they take."""
    siz, shape, planes = summary.siz, Shape(picture.window.height, picture.window.width), ib.i64(0)
    for index in range(siz.components):
        component = siz.component(source, index)
        planes += picture.plane_bytes(component)
        shape.add(component.depth, component.signed)
        if (
            not (picture.planar or picture.image.empty)
            and picture.image.sampled(component.dx, component.dy).empty
        ):
            source.fail(Problem.EMPTY_COMPONENT, siz.at)
    if shape.bits > limits.MAX_DEPTH and not picture.planar:
        source.fail(Problem.DEPTH, siz.at)
    summary.coded, summary.shown, picture.itemsize = shape, shape, shape.itemsize
    return planes if picture.planar else shape.size


@ib.function
def _measure_channels(source: Source, summary: Summary) -> bool:
    """Find the shape of the channels. Gives whether they differ from the components."""
    container, siz = summary.container, summary.siz
    if not (container.palette.end or container.definitions.end):
        return False
    channels = Channels(source, container, siz.components)
    if not channels.check(source, container.palette.start):
        return False
    shape, last_rank, is_reordered = Shape(summary.coded.height, summary.coded.width), 0, False
    for index in range(channels.count):
        channel, rank = channels.channel(source, siz, index), channels.rank(index)
        if channel.component < 0:
            return source.fail(Problem.PALETTE, container.mapping.start)
        shape.add(channel.depth, channel.signed)
        is_reordered, last_rank = is_reordered or rank < last_rank, rank
    if shape.bits > limits.MAX_DEPTH:
        return source.fail(Problem.DEPTH, container.palette.start)
    if shape.width * shape.channels > limits.MAX_SIDE:
        return source.fail(Problem.SIDE, container.mapping.start)
    summary.shown, summary.palette_size = shape, channels.entries * channels.columns
    return is_reordered or channels.columns > 0


@ib.function
def _survey_tiles(source: Source, layout: Layout, main: Header, tiles: int) -> tuple[int, bool]:
    """Gives the most layers in a tile, and whether any has the colour transform."""
    ledger, request, components = layout.ledger, layout.request, layout.siz.components
    seen, counted, unclosed = _TileSet(tiles), _TileSet(tiles), ib.i64(0)
    ledger.take(Need.LISTED, 2 * main.listed)  # What PPM markers hold is joined once more for each tile.
    part, has_parts, absent = TilePart(Header(), main.end), True, ib.i64(0)
    layers, is_transformed, code_blocks = ib.i64(0), False, ib.i64(0)
    while not source.problem:
        has_parts = has_parts and part.advance(source, tiles, components)
        if has_parts:
            ledger.take(Need.TILE_PARTS, 1)
            ledger.take(Need.LISTED, part.header.listed)
            unclosed += (part.count > 0 and counted.add(part.tile)) - int(part.number + 1 == part.count)
        else:  # The tiles that a file lacks are laid out as the main header says.
            while absent < tiles and seen.holds(absent):
                absent += 1
            if absent == tiles:
                break
            if not request.partial and layout.siz.has_samples(source, absent):
                lack_packets(source, Problem.TILE_MISSING, part.end)
            part.header.clear(0)
            part.tile, part.number = absent, 0
        is_first = seen.add(part.tile)
        source.is_irregular |= is_first != (part.number == 0)
        if source.problem or not is_first:
            continue

        styles = Styles(main, part.header.copy(), components)
        style = styles.of_tile(source)
        style.check(source)
        layers, is_transformed = max(layers, style.layers), is_transformed or style.colour_transform == 1
        if layout.add_tile(source, styles, style, part.tile):
            for need, count in ((Need.RESOLUTIONS, layout.resolutions), (Need.PRECINCTS, layout.precincts)):
                ledger.at_least(need, count + (ledger.next(need) if request.to_rewrite else 0))
            ledger.at_least(Need.STATES, layout.code_blocks)
            code_blocks += max(layout.code_blocks, layout.precincts)
            if code_blocks > request.max_code_blocks:
                source.fail(Problem.CODE_BLOCKS, style.at)
            words = ledger.next(Need.COEFFICIENTS) + ledger.next(Need.PAIRS) + ledger.next(Need.PLANES)
            if words > _WORDS_PER_BYTE * request.max_bytes + _SPARE_WORDS:
                source.fail(Problem.IMAGE_SIZE, style.at)
    source.is_irregular |= unclosed != 0  # Some tile lacks the last of the tile-parts that it announced.
    return layers, is_transformed


@ib.struct
class _TileSet:
    bits: ib.Array

    def __init__(self, tiles: int) -> None:
        self.bits = ib.local(limits.MAX_TILES // 8 + 1, ib.u8)
        for index in range(tiles // 8 + 1):
            self.bits[index] = 0

    def holds(self, tile: int) -> bool:
        return bool(self.bits[tile // 8] >> tile % 8 & 1)

    def add(self, tile: int) -> bool:
        """Gives whether it is new."""
        is_new = not self.holds(tile)
        self.bits[tile // 8] |= 1 << tile % 8
        return is_new
