"""The JPEG 2000 header parser: checks and describes each file, and counts the memory that it needs."""

import inbounds as ib
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.batching.record import Record
from inbounds.batching.rounding import round_up
from inbounds.image.codecs.jpeg2000 import limits
from inbounds.image.codecs.jpeg2000.codestream.boxes import Jp2Container, read_container
from inbounds.image.codecs.jpeg2000.codestream.channels import ChannelBoxes, color_evidence
from inbounds.image.codecs.jpeg2000.codestream.layout import TileLayout
from inbounds.image.codecs.jpeg2000.codestream.markers import CodestreamHeader, J2kMarker
from inbounds.image.codecs.jpeg2000.codestream.parameters import (
    ComponentCodingStyle,
    Progression,
    TileCodingStyle,
    TileParameters,
)
from inbounds.image.codecs.jpeg2000.codestream.partition import GridPartition
from inbounds.image.codecs.jpeg2000.codestream.selection import Jpeg2000Selection
from inbounds.image.codecs.jpeg2000.codestream.siz import Siz, has_siz
from inbounds.image.codecs.jpeg2000.codestream.tile_parts import TilePart, report_missing_packets
from inbounds.image.codecs.jpeg2000.descriptors import (
    GATHERED,
    MAPPED_SHIFT,
    PART_1_BLOCKS,
    SECTION_COUNT,
    SIGNED,
    Section,
)
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import Rect
from inbounds.image.core.options import AUTO_REDUCE, ColorOverride, DecodeOptions
from inbounds.image.core.photometric import ColorEvidence
from inbounds.image.core.shape import PLANE_ALIGNMENT, OutputShape

_FILE_ALIGNMENT = 64
_COMPONENTS_PER_TILE = 16  # The average that is allowed at the limit on tiles.
_WORDS_PER_BYTE, _SPARE_WORDS = (
    3,
    1 << 20,
)  # The scale from the limit on decoded bytes to one on scratch words.
_CONTRIBUTIONS_PER_BYTE = 3  # A length field has at least 3 bits.
_TOO_REDUCED = (CommonError.REDUCE, Jpeg2000Error.EMPTY_COMPONENT)
_EXTENDED = (Jpeg2000Error.CODING_STYLE, Jpeg2000Error.QUANTISATION)
"""The errors that may be due to Part 2, which allows marker values that are impossible in Part 1."""


@ib.struct
class HeaderInfo(Record):
    """What the parser has found out about a JPEG 2000 file. It starts as zeros, but for any listing."""

    error_code: int
    offset: int
    described: bool
    """Whether the main header was parsed. If so, `file_bytes` to `reversible` are set even with an error."""
    file_bytes: int
    """The file's size, with any boxes that follow the codestream."""
    container: Jp2Container
    siz: Siz
    main: CodestreamHeader
    is_ht: bool
    channels: int
    style: TileCodingStyle
    levels: int
    code_blocks: GridPartition
    evidence: int
    reversible: bool
    selection: Jpeg2000Selection
    wanted: Rect
    """The wanted rectangle. The selection's window has a margin round it if chroma is interpolated."""
    coded: OutputShape
    output_shape: OutputShape
    """The shapes of the decoded components, and of the channels that are made from them."""
    is_ycc: bool
    palette_size: int
    skips_packets: bool
    """Whether some packets may not be wanted."""
    reads_all_packets: bool
    """Whether the tile-parts are irregular, so that every packet header is read, whatever is wanted."""
    variants: int
    first_page: int
    end_page: int
    """For a sparse file, its range of the page states of the chunk that is being planned."""
    is_remote: bool
    first_listed: int
    end_listed: int
    """For a sparse file whose tile-parts the host has found, its range of the offsets of those to visit."""
    tiles: Rect
    """The columns and rows of the tiles that are visited, which are all unless tile-parts are listed."""
    distrusts_lengths: bool
    """Whether planning has found that the packets do not have the lengths that the markers give."""


# A higher level takes ten times as long to compile, and gains little.
@ib.kernel(checks="in_place", opt_level=1)
def parse_codestream_headers(
    header_infos: ib.Array,
    section_sizes: ib.Array,
    files: ib.Ragged,
    options_record: ib.Array,
    regions: ib.Array,
    listed_parts: ib.Array,
    is_partial: ib.Const,
) -> None:
    """Parse one file per thread, into its `HeaderInfo` and its row of `section_sizes`.

    `regions` is empty, or has a row (y0, x0, y1, x1) per file, which is all 0 for the whole image.
    `is_partial` is a constant, so that a process which never recovers from damage does not compile that code.
    """
    index = ib.global_id()
    info, options = header_infos[index], options_record[0].copy()
    reader = ByteReader(files[index], is_partial=is_partial)
    if _parse_main_header(reader, info, options) and not (reader.error_code or options.only_describe):
        region = info.siz.area.copy()
        if len(regions) and regions[index, 2]:
            y0, x0, y1, x1 = tuple(regions[index, k] for k in range(4))
            if y1 > region.height or x1 > region.width:
                reader.fail(CommonError.REGION, info.siz.at)
            region = Rect(region.x0 + x0, region.y0 + y0, region.x0 + x1, region.y0 + y1)
        listed = listed_parts[info.first_listed : info.end_listed]
        if not len(listed):
            info.tiles = Rect(0, 0, info.siz.tiles_across, info.siz.tiles_down)
        reader.allow_steps(options.max_code_blocks)
        reduce = options.reduction(info.levels, region.height, region.width)
        while not reader.error_code:
            _measure_selection(reader, info, listed, Allocator(section_sizes[index]), options, region, reduce)
            if options.reduce == AUTO_REDUCE and reduce and reader.error_code in _TOO_REDUCED:
                # Some tile or component has fewer levels than most.
                reader.error_code, reduce = 0, reduce - 1
            elif reader.is_irregular and not (reader.error_code or is_partial or info.reads_all_packets):
                info.reads_all_packets = True
            else:
                break
            for section in range(SECTION_COUNT):
                section_sizes[index, section] = 0
    if info.siz.is_part_2 and reader.error_code in _EXTENDED:
        reader.error_code = Jpeg2000Error.PART_2
    info.error_code, info.offset = reader.error_code, reader.offset


@ib.function
def _parse_main_header(reader: ByteReader, info: HeaderInfo, options: DecodeOptions) -> bool:
    container = read_container(reader, options.max_box_depth)
    if reader.error_code:
        return False
    if len(reader.data) > MAX_FILE_BYTES and not info.end_listed:
        reader.fail(CommonError.FILE_SIZE, 0)
    info.file_bytes = len(reader.data)
    reader.data = reader.data[: container.codestream.end]
    if not has_siz(reader, container.codestream.start):
        return False
    siz, main = Siz.read(reader, container.codestream.start + 2), CodestreamHeader()
    info.siz = siz
    if not (siz.check(reader) and main.read(reader, siz.end, J2kMarker.SOT, siz.components)):
        # An earlier error takes precedence.
        return reader.fail(CommonError.TRUNCATED_HEADER, len(reader.data))
    if not (main.cod and main.qcd):
        return reader.fail(Jpeg2000Error.NO_DEFAULTS, main.end)
    style = TileCodingStyle.read(reader, main.cod)
    coding = ComponentCodingStyle(reader, main.cod, siz.components)
    if style.progression > Progression.CPRL:
        return reader.fail(Jpeg2000Error.CODING_STYLE, main.cod)
    info.container, info.main, info.is_ht = container, main, siz.is_ht
    info.channels = ChannelBoxes(reader, container, siz.components).count
    info.style, info.levels = style, coding.levels
    info.code_blocks, info.reversible = coding.code_blocks, coding.reversible
    info.evidence = color_evidence(reader, container, siz, main, bool(style.mct))
    info.described = coding.check(reader)
    return info.described


@ib.function
def _measure_selection(
    reader: ByteReader,
    info: HeaderInfo,
    listed: ib.Array,
    allocator: Allocator,
    options: DecodeOptions,
    region: Rect,
    reduce: int,
) -> None:
    siz = info.siz
    # Tiles may overrule the main header's colour transform, so that is settled once they are read.
    is_ycc, wanted = options.wants_rgb(info.evidence & ~ColorEvidence.TRANSFORMED), region.reduced(reduce)
    interpolates = info.container.interpolates(is_ycc) and not options.planar
    has_margin = interpolates and not wanted.empty and _has_halved_component(reader, siz)
    whole = siz.area.reduced(reduce)
    selection = Jpeg2000Selection(
        options.planar, reduce, whole, wanted.grown(int(has_margin)).within(whole), 1
    )
    size = _measure_components(reader, info, selection)
    is_mapped = (not options.planar and _measure_channels(reader, info)) or has_margin
    info.wanted, info.output_shape.height, info.output_shape.width = wanted, wanted.height, wanted.width
    tiles = siz.tiles_across * siz.tiles_down
    unmapped = wanted.width * wanted.height * siz.components * selection.itemsize
    if (size if options.planar else max(unmapped, info.output_shape.size)) > options.max_bytes:
        reader.fail(CommonError.IMAGE_SIZE, siz.at)
    max_tiles = min(options.max_tiles, limits.MAX_TILES)
    if tiles > max_tiles or tiles * siz.components > max(_COMPONENTS_PER_TILE * max_tiles, siz.components):
        reader.fail(Jpeg2000Error.TILES, siz.at)
    if reader.error_code:
        return

    layout = TileLayout(None, allocator, siz.copy(), selection, options, info.reads_all_packets)
    layers, is_transformed = _measure_tiles(reader, layout, info.main.copy(), info.tiles.copy(), listed)
    if selection.window.empty:
        reader.fail(CommonError.NO_PIXELS, siz.at)
    if options.color == ColorOverride.YCBCR and info.output_shape.channels < 3:
        reader.fail(CommonError.NOT_YCBCR, siz.at)
    info.is_ycc = is_ycc and info.output_shape.channels >= 3 and not is_transformed
    is_cropped = region.width * region.height < siz.area.width * siz.area.height
    is_cropped |= info.file_bytes > MAX_FILE_BYTES  # Such a file is never read whole.
    info.selection, info.skips_packets = selection, is_cropped or reduce > 0 or options.layers < layers
    info.variants = layout.variants | (SIGNED if info.output_shape.signed else 0)
    if is_mapped or info.is_ycc:
        info.variants |= info.output_shape.itemsize << MAPPED_SHIFT

    file_bytes = info.file_bytes
    if info.skips_packets or layers > 1 or layout.variants & PART_1_BLOCKS:
        info.variants |= GATHERED
        # This estimate serves only to size chunks.
        allocator.take(Section.BYTES, min(file_bytes, 4 * allocator.next(Section.COEFFICIENTS)))
    else:
        allocator.take(Section.BYTES, round_up(file_bytes, _FILE_ALIGNMENT))
    allocator.at_most(Section.CONTRIBUTIONS, _CONTRIBUTIONS_PER_BYTE * file_bytes)
    allocator.take(Section.TILES, info.tiles.width * info.tiles.height)
    allocator.take(Section.PIXEL_BYTES, round_up(size, PLANE_ALIGNMENT))


@ib.function
def _has_halved_component(reader: ByteReader, siz: Siz) -> bool:
    for index in range(siz.components):
        component = siz.component(reader, index)
        if component.dx == 2 or component.dy == 2:
            return True
    return False


@ib.function
def _measure_components(reader: ByteReader, info: HeaderInfo, selection: Jpeg2000Selection) -> int:
    """Find the shape of the components, and return the bytes that they take."""
    siz, shape, planes = info.siz, OutputShape(selection.window.height, selection.window.width), ib.i64(0)
    for index in range(siz.components):
        component = siz.component(reader, index)
        planes += selection.plane_bytes(component)
        shape.add(component.depth, component.signed)
        if (
            not (selection.planar or selection.image.empty)
            and selection.image.sampled(component.dx, component.dy).empty
        ):
            reader.fail(Jpeg2000Error.EMPTY_COMPONENT, siz.at)
    if shape.bits > limits.MAX_DEPTH and not selection.planar:
        reader.fail(Jpeg2000Error.DEPTH, siz.at)
    info.coded, info.output_shape, selection.itemsize = shape, shape, shape.itemsize
    return planes if selection.planar else shape.size


@ib.function
def _measure_channels(reader: ByteReader, info: HeaderInfo) -> bool:
    """Find the shape of the channels, and return whether they differ from the components."""
    container, siz = info.container, info.siz
    if not (container.palette.end or container.definitions.end):
        return False
    channels = ChannelBoxes(reader, container, siz.components)
    if not channels.check(reader, container.palette.start):
        return False
    shape, last_rank, is_reordered = OutputShape(info.coded.height, info.coded.width), 0, False
    for index in range(channels.count):
        channel, rank = channels.channel(reader, siz, index), channels.rank(index)
        if channel.component < 0:
            return reader.fail(Jpeg2000Error.PALETTE, container.mapping.start)
        shape.add(channel.depth, channel.signed)
        is_reordered, last_rank = is_reordered or rank < last_rank, rank
    if shape.bits > limits.MAX_DEPTH:
        return reader.fail(Jpeg2000Error.DEPTH, container.palette.start)
    if shape.width * shape.channels > limits.MAX_SIDE:
        return reader.fail(Jpeg2000Error.SIDE, container.mapping.start)
    info.output_shape, info.palette_size = shape, channels.entries * channels.columns
    return is_reordered or channels.columns > 0


@ib.function
def _measure_tiles(
    reader: ByteReader, layout: TileLayout, main: CodestreamHeader, visited: Rect, listed: ib.Array
) -> tuple[int, bool]:
    """Check and count the tiles. Return the most layers in any, and whether any has the colour transform."""
    allocator, options, components = layout.allocator, layout.options, layout.siz.components
    tiles = layout.siz.tiles_across * layout.siz.tiles_down
    seen, counted, unclosed = _TileSet(tiles), _TileSet(tiles), ib.i64(0)
    # The contents of PPM and PLM markers are joined once more for each tile.
    allocator.take(Section.JOINED_MARKERS, 2 * main.joined_markers)
    part, has_parts, absent = TilePart(CodestreamHeader(), main.end), True, ib.i64(0)
    layers, is_transformed, code_blocks = ib.i64(0), False, ib.i64(0)
    while not reader.error_code:
        has_parts = has_parts and part.advance(reader, listed, tiles, components)
        if has_parts:
            allocator.take(Section.TILE_PARTS, 1)
            allocator.take(Section.JOINED_MARKERS, part.header.joined_markers)
            unclosed += (part.count > 0 and counted.add(part.tile)) - int(part.number + 1 == part.count)
        else:  # The tiles that a file lacks are laid out as the main header says.
            while absent < visited.width * visited.height and seen.holds(
                layout.siz.tile_number(visited, absent)
            ):
                absent += 1
            if absent == visited.width * visited.height:
                break
            part.header.clear(0)
            part.tile, part.number = layout.siz.tile_number(visited, absent), 0
            if not reader.is_partial and layout.siz.has_samples(reader, part.tile):
                report_missing_packets(reader, Jpeg2000Error.TILE_MISSING, part.end)
        is_first = seen.add(part.tile)
        reader.is_irregular |= is_first != (part.number == 0)
        if reader.error_code or not is_first:
            continue

        parameters = TileParameters(main, part.header.copy(), components)
        style = parameters.of_tile(reader)
        style.check(reader)
        layers, is_transformed = max(layers, style.layers), is_transformed or style.mct == 1
        if layout.add_tile(reader, parameters, style, part.tile):
            for section, count in (
                (Section.RESOLUTIONS, layout.resolutions),
                (Section.PRECINCTS, layout.precincts),
            ):
                allocator.at_least(section, count + (allocator.next(section) if options.to_rewrite else 0))
            allocator.at_least(Section.STATES, layout.code_blocks)
            code_blocks += max(layout.code_blocks, layout.precincts)
            if code_blocks > options.max_code_blocks:
                reader.fail(Jpeg2000Error.CODE_BLOCKS, style.at)
            words = (
                allocator.next(Section.COEFFICIENTS)
                + allocator.next(Section.PAIRS)
                + allocator.next(Section.PLANES)
            )
            if words > _WORDS_PER_BYTE * options.max_bytes + _SPARE_WORDS:
                reader.fail(CommonError.IMAGE_SIZE, style.at)
    reader.is_irregular |= unclosed != 0  # Some tile lacks the last of the tile-parts that it announced.
    return layers, is_transformed


@ib.struct
class _TileSet:
    """A set of tile numbers, with a bit for each tile."""

    bits: ib.Array

    def __init__(self, tiles: int) -> None:
        self.bits = ib.local(limits.MAX_TILES // 8 + 1, ib.u8)
        for index in range(tiles // 8 + 1):
            self.bits[index] = 0

    def holds(self, tile: int) -> bool:
        return bool(self.bits[tile // 8] >> tile % 8 & 1)

    def add(self, tile: int) -> bool:
        """Add a tile, and return whether it is new."""
        is_new = not self.holds(tile)
        self.bits[tile // 8] |= 1 << tile % 8
        return is_new
