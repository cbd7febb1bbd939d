"""The JPEG header parser. It runs once to check and measure each file, and again to write the tables."""

import inbounds as ib
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg import descriptors
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS, MAX_REDUCE, VECTOR_BLOCKS, Scan, Section
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.app_segments import AppSegments, color_space_of
from inbounds.image.codecs.jpeg.headers.frame import FrameHeader, is_frame_marker
from inbounds.image.codecs.jpeg.headers.layout import FrameLayout, JpegChunkTables, JpegSelection
from inbounds.image.codecs.jpeg.headers.progression import ScanProgression
from inbounds.image.codecs.jpeg.headers.scans import ScanParser
from inbounds.image.codecs.jpeg.headers.segments import MarkerSegment, is_skipped
from inbounds.image.codecs.jpeg.headers.table_segments import TableSlots
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import Rect
from inbounds.image.core.jpeg_family import is_jpeg_ls
from inbounds.image.core.options import ColorOverride, DecodeOptions
from inbounds.image.core.shape import OutputShape, itemsize_for

# The two numbers scale the limit on decoded bytes to one on scratch bytes.
_SCRATCH_PER_BYTE, _SPARE_SCRATCH = 12, 4 << 20


@ib.struct
class HeaderInfo(Record):
    """What the parser has found out about a JPEG file. It starts as zeros."""

    error_code: int
    offset: int
    described: bool
    """Whether the headers before the first scan were parsed.

    If so, the fields from `frame` to `restart_interval` are set even if there is an error.
    """
    frame: FrameHeader
    app_segments: AppSegments
    evidence: int
    color_space: int
    restart_interval: int
    selection: JpegSelection
    output_shape: OutputShape
    variants: int
    serial_bytes: int
    """The bytes of refinement or arithmetic scans that a GPU would have to read one after another."""


@ib.kernel(checks="in_place", opt_level=1)  # A higher level takes far longer to compile, and gains little.
def parse_jpeg_headers(
    tables: JpegChunkTables,
    header_infos: ib.Array,
    counters: ib.Array,
    members: ib.Array,
    files: ib.Ragged,
    external_tables: ib.Ragged,
    regions: ib.Array,
    options_record: ib.Array,
    work_size_rows: ib.Array,
    checks_whole: bool,
    writes: bool,
) -> None:
    """Parse one file per thread. With `writes` it fills `tables`; otherwise it only counts.

    File `i` is `members[i]` of the batch, and `counters[i]` holds its first index in each section.
    `external_tables` has an abbreviated stream of tables for each file, or one for all.
    With `checks_whole`, all the entropy-coded data is decoded whatever the region, to find any damage.
    """
    image = ib.global_id()
    info, reader, options = header_infos[members[image]], ByteReader(files[image]), options_record[0].copy()
    table_slots, segment = TableSlots(), MarkerSegment(end=2)
    layout = FrameLayout(tables, writes, Allocator(counters[image]), work_size_rows[0].copy(), image)
    external = external_tables[min(image, len(external_tables) - 1)]
    if not (reader.has_bytes(0, 2) and reader.u16(0) == 0xFF00 | JpegMarker.SOI) or is_jpeg_ls(reader.data):
        reader.fail(CommonError.UNKNOWN_FORMAT, 0)
    elif len(external) and not table_slots.read_abbreviated(external):
        reader.fail(JpegError.TABLES, 0)
    elif _parse_to_first_scan(reader, segment, table_slots, info) and not options.only_describe:
        frame = info.frame.copy()
        if frame.check_support(reader) and (writes or _apply_request(reader, info, options, regions, image)):
            if not (writes or options.partial or info.selection.region.height == frame.height):
                info.selection.reads_all = checks_whole or not _has_eoi(reader, segment)
            if frame.is_arithmetic:
                layout.work_sizes.subsequence_bytes = 0
            size, sizes = layout.add_selection(reader, frame, info.selection.copy())
            if size > options.max_bytes:
                reader.fail(CommonError.IMAGE_SIZE, frame.at)
            slots = ib.local(2 * MAX_COMPONENTS, ib.i64)
            scans = ScanParser(frame, layout, table_slots, ScanProgression(), slots, info.selection.reads_all)
            max_tables = _parse_scans(reader, segment, scans, options)
            if not writes:
                _check_limits(reader, layout.allocator, frame, options)
                sampling, info.serial_bytes = layout.sampling(frame.components), scans.serial_bytes
                info.variants = sizes | sampling | _variants(frame, options, max_tables)
    info.error_code, info.offset = reader.error_code, reader.offset


@ib.function
def _parse_to_first_scan(
    reader: ByteReader, segment: MarkerSegment, table_slots: TableSlots, info: HeaderInfo
) -> bool:
    """Parse the segments up to the first scan's header. Return False on an error."""
    frame, app_segments = FrameHeader(), AppSegments()
    while not reader.error_code and segment.advance(reader) and segment.marker != JpegMarker.SOS:
        if is_frame_marker(segment.marker) and not frame.at:
            frame.read(reader, segment)
        elif segment.marker == JpegMarker.EOI:
            end = segment.at  # A stream of tables may come before that of the image (B.5).
            if frame.at or not (segment.advance(reader) and segment.marker == JpegMarker.SOI):
                reader.fail(JpegError.NO_IMAGE, end)
            table_slots.start_image()
        elif frame.marker != JpegMarker.DHP or segment.marker == JpegMarker.SOI:
            _parse_table_or_misc(reader, segment, table_slots)
            app_segments.read(reader, segment)
    if not (segment.marker == JpegMarker.SOS and segment.at + 4 <= segment.end <= len(reader.data)):
        reader.fail(CommonError.TRUNCATED_HEADER, len(reader.data))
    if not frame.at:
        reader.fail(CommonError.MARKER, segment.at)
    if info.described:  # Planning need not search the scan again.
        frame.height = info.frame.height
    elif not reader.error_code:
        frame.read_dnl(reader, segment)
    if reader.error_code:
        return False
    info.frame, info.app_segments, info.restart_interval = frame, app_segments, table_slots.restart_interval
    info.evidence = app_segments.evidence(reader, frame)
    info.color_space, info.described = color_space_of(frame.components, info.evidence), True
    return len(reader.data) <= MAX_FILE_BYTES or reader.fail(CommonError.FILE_SIZE, 0)


@ib.function
def _parse_table_or_misc(reader: ByteReader, segment: MarkerSegment, table_slots: TableSlots) -> None:
    """Parse a table or miscellaneous segment, which may come before any scan (B.2.4)."""
    marker = segment.marker
    if marker in (JpegMarker.DQT, JpegMarker.DHT, JpegMarker.DRI):
        table_slots.read(reader, segment)
    elif marker == JpegMarker.DAC:
        table_slots.read_dac(reader, segment)
    elif not is_skipped(marker):
        reader.fail(CommonError.MARKER, segment.at)


@ib.function
def _apply_request(
    reader: ByteReader, info: HeaderInfo, options: DecodeOptions, regions: ib.Array, index: int
) -> bool:
    """Apply the decode options to the file, which sets its selection and its output shape."""
    frame = info.frame.copy()
    region, levels = Rect(0, 0, frame.width, frame.height), 0 if frame.is_lossless else MAX_REDUCE
    if len(regions) and regions[index, 2]:
        region = Rect(*(regions[index, k] for k in (1, 0, 3, 2)))
    if region.x1 > frame.width or region.y1 > frame.height:
        return reader.fail(CommonError.REGION, frame.at)
    reduce = options.reduction(levels, region.height, region.width)
    if reduce > levels:
        return reader.fail(CommonError.REDUCE, frame.at)
    window = region.reduced(reduce)
    if window.empty:
        return reader.fail(CommonError.NO_PIXELS, frame.at)
    if options.color == ColorOverride.YCBCR and frame.components < 3:
        return reader.fail(CommonError.NOT_YCBCR, frame.at)
    is_ycc = options.wants_rgb(info.evidence)
    info.selection = JpegSelection(region, reduce, options.planar, is_ycc)
    itemsize = itemsize_for(frame.precision)
    info.output_shape = OutputShape(
        window.height, window.width, frame.components, itemsize, False, frame.precision
    )
    return True


@ib.function
def _has_eoi(reader: ByteReader, first_scan: MarkerSegment) -> bool:
    if reader.u16(len(reader.data) - 2) == 0xFF00 | JpegMarker.EOI:
        return True
    segment, own = MarkerSegment(end=first_scan.end), ByteReader(reader.data)
    while segment.advance(own):
        if segment.marker == JpegMarker.EOI:
            return True
    return False


@ib.function
def _parse_scans(
    reader: ByteReader, segment: MarkerSegment, scans: ScanParser, options: DecodeOptions
) -> int:
    """Parse the scans up to the one that completes the image.

    Return the most tables in any of them.
    """
    frame = scans.frame
    progression = scans.progression
    allocator = scans.layout.allocator
    size = len(reader.data)
    progression.reset(frame)
    reader.allow_steps(options.max_code_blocks)
    reader.is_partial, max_tables, goes_on = options.partial, ib.i64(0), True
    while goes_on and not reader.error_code and segment.marker == JpegMarker.SOS:
        scan = Scan(
            scans.layout.image,
            frame.precision,
            allocator.next(Section.HUFFMAN_TABLES),
            is_arithmetic=frame.is_arithmetic,
            file_offset=segment.end,
        )
        is_taken = scans.read(reader, segment, scan) and progression.accept(reader, segment, scan, frame)
        _tolerate_damage(reader, progression)
        goes_on = not reader.error_code and progression.unfinished > 0 and segment.advance(reader)
        if is_taken:
            # The length includes the marker after the scan, which tells a short scan from a truncated file.
            scan.length = (segment.at + 2 if segment.at >= scan.file_offset else size) - scan.file_offset
            _check_scan_work(reader, scan, frame)
            scans.add(scan)
            max_tables = max(max_tables, scan.table_count)
        while goes_on and not reader.error_code and segment.marker not in (JpegMarker.SOS, JpegMarker.EOI):
            _parse_table_or_misc(reader, segment, scans.table_slots)
            goes_on = not reader.error_code and segment.advance(reader)
        _tolerate_damage(reader, progression)
    if progression.unfinished and not goes_on:
        reader.fail_truncated(JpegError.TRUNCATED_SCANS)
    if progression.started != (1 << frame.components) - 1 and not (options.partial and progression.started):
        reader.fail(JpegError.SCAN_MISSING, segment.at)
    return int(max_tables)


@ib.function
def _tolerate_damage(reader: ByteReader, progression: ScanProgression) -> None:
    """In a partial decode, clear any error after the first scan, unless it is the limit on scans."""
    if reader.is_partial and progression.started and reader.error_code != JpegError.SCANS:
        reader.error_code = 0


@ib.function
def _check_scan_work(reader: ByteReader, scan: Scan, frame: FrameHeader) -> None:
    """Check that a scan's bytes can account for the work of decoding it.

    A Huffman DC code has at least one bit. But a few bytes of an AC scan, or of any arithmetic one, can make
    a decoder visit every unit.
    """
    end = scan.file_offset + scan.length
    if frame.is_arithmetic or (frame.is_progressive and scan.spectral_start > 0):
        reader.steps_left -= (scan.end_mcu - scan.first_mcu) * scan.units
        if reader.steps_left < 0:
            reader.error_code, reader.offset = JpegError.SCANS, scan.file_offset
    elif scan.mcus * scan.units > 8 * scan.length:
        if end < len(reader.data) or reader.u16(end - 2) == 0xFF00 | JpegMarker.EOI:
            reader.fail_unless_partial(JpegError.SHORT_SCAN, end - 2)
        else:
            reader.fail_truncated(JpegError.TRUNCATED_SCAN)


@ib.function
def _check_limits(
    reader: ByteReader, allocator: Allocator, frame: FrameHeader, options: DecodeOptions
) -> None:
    if allocator.next(Section.INTERVALS) > options.max_code_blocks:
        reader.fail(JpegError.INTERVALS, frame.at)
    scratch = 2 * 64 * VECTOR_BLOCKS * allocator.next(Section.BLOCK_VECTORS) + 8 * allocator.next(
        Section.MASKS
    )
    scratch += 2 * allocator.next(Section.SAMPLES) + (2 if frame.is_lossless else 10) * allocator.next(
        Section.UNITS
    )
    if scratch > _SCRATCH_PER_BYTE * options.max_bytes + _SPARE_SCRATCH:
        reader.fail(CommonError.IMAGE_SIZE, frame.at)


@ib.function
def _variants(frame: FrameHeader, options: DecodeOptions, max_tables: int) -> int:
    return (
        (descriptors.PROGRESSIVE if frame.is_progressive else 0)
        | (descriptors.ARITHMETIC_CODING if frame.is_arithmetic else 0)
        | (descriptors.TWO_BYTE_SAMPLES if frame.precision > 8 else 0)
        | (descriptors.MANY_TABLES if max_tables > descriptors.FEW_TABLES else 0)
        | (1 if options.planar else frame.components) << descriptors.CHANNELS_SHIFT
    )
