"""Reads a file's headers: once to check them and count what the file needs, and again to write the tables."""

import inbounds as ib
from inbounds.image.codecs.jpeg import descriptors as bits
from inbounds.image.codecs.jpeg.descriptors import BATCHED_BLOCKS, MAX_COMPONENTS, MAX_REDUCE, Scan, Section
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.app_segments import Applications, colour_space
from inbounds.image.codecs.jpeg.headers.frame import Frame, starts_frame
from inbounds.image.codecs.jpeg.headers.layout import Layout, Picture, Tables
from inbounds.image.codecs.jpeg.headers.progression import Progress
from inbounds.image.codecs.jpeg.headers.scans import ScanReader
from inbounds.image.codecs.jpeg.headers.segments import Segment, is_skipped
from inbounds.image.codecs.jpeg.headers.table_segments import Definitions
from inbounds.image.codecs.jpeg.standard import Marker
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import Rect
from inbounds.image.core.options import ColorOverride, DecodeOptions
from inbounds.image.core.record import Record
from inbounds.image.core.shape import OutputShape, itemsize_for
from inbounds.image.limits import MAX_FILE_BYTES

_SCRATCH_PER_BYTE, _SPARE_SCRATCH = 12, 4 << 20  # Against the limit on decoded bytes.


@ib.struct
class HeaderInfo(Record):
    """What is known about a file. It starts as zeros."""

    error_code: int
    offset: int
    described: bool
    """The headers before the first scan were read, so `frame` to `restart` are set even with a problem."""
    frame: Frame
    applications: Applications
    evidence: int
    colour_space: int
    restart: int
    picture: Picture
    output_shape: OutputShape
    variants: int


@ib.kernel(checks="in_place", opt_level=1)  # More takes far longer to compile, and gains little.
def read_headers(
    tables: Tables,
    header_infos: ib.Array,
    counters: ib.Array,
    members: ib.Array,
    files: ib.Ragged,
    given: ib.Ragged,
    regions: ib.Array,
    options_record: ib.Array,
    grains: ib.Array,
    writes: bool,
) -> None:
    """File `i` has summary and region `members[i]`, and `counters[i]` are the first of its places.

    `given` has the tables that come apart: for each file, or once for all.
    """
    image = ib.global_id()
    info, reader, options = header_infos[members[image]], ByteReader(files[image]), options_record[0].copy()
    definitions, segment = Definitions(), Segment(end=2)
    layout = Layout(tables, writes, Allocator(counters[image]), grains[0].copy(), image)
    apart = given[min(image, len(given) - 1)]
    if not (reader.has_bytes(0, 2) and reader.u16(0) == 0xFF00 | Marker.SOI):
        reader.fail(CommonError.UNKNOWN_FORMAT, 0)
    elif len(apart) and not definitions.read_apart(apart):
        reader.fail(JpegError.TABLES, 0)
    elif _describe(reader, segment, definitions, info) and not options.only_describe:
        frame = info.frame.copy()
        if frame.check_support(reader) and (writes or _choose(reader, info, options, regions, image)):
            if not (writes or options.partial or info.picture.region.height == frame.height):
                info.picture.reads_all = not _has_eoi(reader, segment)
            size, sizes = layout.add_picture(reader, frame, info.picture.copy())
            if size > options.max_bytes:
                reader.fail(CommonError.IMAGE_SIZE, frame.at)
            slots = ib.local(2 * MAX_COMPONENTS, ib.i64)
            scans = ScanReader(frame, layout, definitions, Progress(), slots, info.picture.reads_all)
            most_codes = _read_scans(reader, segment, scans, options)
            if not writes:
                _check_needs(reader, layout.allocator, frame, options)
            info.variants = sizes | layout.sampling(frame.components) | _variants(frame, options, most_codes)
    info.error_code, info.offset = reader.error_code, reader.offset


@ib.function
def _describe(reader: ByteReader, segment: Segment, definitions: Definitions, info: HeaderInfo) -> bool:
    """Read up to the first scan's header."""
    frame, applications = Frame(), Applications()
    while not reader.error_code and segment.advance(reader) and segment.marker != Marker.SOS:
        if segment.marker in (Marker.SOF55, Marker.LSE):
            reader.fail(JpegError.JPEG_LS, segment.at)
        elif starts_frame(segment.marker) and not frame.at:
            frame.read(reader, segment)
        elif segment.marker == Marker.EOI:
            end = segment.at  # A stream of tables may come before that of the image (B.5).
            if frame.at or not (segment.advance(reader) and segment.marker == Marker.SOI):
                reader.fail(JpegError.NO_IMAGE, end)
            definitions.restart = 0
        elif frame.marker != Marker.DHP or segment.marker == Marker.SOI:
            _read_between(reader, segment, definitions)
            applications.read(reader, segment)
    if not (segment.marker == Marker.SOS and segment.at + 4 <= segment.end <= len(reader.data)):
        reader.fail(CommonError.CUT_HEADER, len(reader.data))
    if not frame.at:
        reader.fail(CommonError.MARKER, segment.at)
    if reader.error_code:
        return False
    info.frame, info.applications, info.restart = frame, applications, definitions.restart
    info.evidence = applications.evidence(reader, frame)
    info.colour_space, info.described = colour_space(frame.components, info.evidence), True
    return len(reader.data) <= MAX_FILE_BYTES or reader.fail(CommonError.FILE_SIZE, 0)


@ib.function
def _read_between(reader: ByteReader, segment: Segment, definitions: Definitions) -> None:
    """A segment that may come before any scan."""
    marker = segment.marker
    if marker in (Marker.DQT, Marker.DHT, Marker.DRI):
        definitions.read(reader, segment)
    elif not is_skipped(marker):
        reader.fail(CommonError.MARKER, segment.at)


@ib.function
def _choose(
    reader: ByteReader, info: HeaderInfo, options: DecodeOptions, regions: ib.Array, index: int
) -> bool:
    """Apply the request to the file, which gives its picture and its shape."""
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
    info.picture = Picture(region, reduce, options.planar, is_ycc)
    itemsize = itemsize_for(frame.precision)
    info.output_shape = OutputShape(
        window.height, window.width, frame.components, itemsize, False, frame.precision
    )
    return True


@ib.function
def _has_eoi(reader: ByteReader, first_scan: Segment) -> bool:
    if reader.u16(len(reader.data) - 2) == 0xFF00 | Marker.EOI:
        return True
    segment, own = Segment(end=first_scan.end), ByteReader(reader.data)
    while segment.advance(own):
        if segment.marker == Marker.EOI:
            return True
    return False


@ib.function
def _read_scans(reader: ByteReader, segment: Segment, scans: ScanReader, options: DecodeOptions) -> int:
    """From the first, up to the one that completes the image. Gives the most Huffman tables in any."""
    frame, progress, allocator, size = scans.frame, scans.progress, scans.layout.allocator, len(reader.data)
    progress.begin(frame.components)
    reader.allow_steps(options.max_code_blocks)
    reader.is_partial, most_codes, goes_on = options.partial, ib.i64(0), True
    while goes_on and not reader.error_code and segment.marker == Marker.SOS:
        scan = Scan(scans.layout.image, frame.precision, allocator.next(Section.CODES), origin=segment.end)
        is_taken = scans.read(reader, segment, scan) and progress.take(reader, segment, scan, frame)
        _forgive(reader, progress)
        goes_on = not reader.error_code and progress.unfinished > 0 and segment.advance(reader)
        if is_taken:
            # With the marker after it, which tells a short scan from a cut file.
            scan.length = (segment.at + 2 if segment.at >= scan.origin else size) - scan.origin
            _check_effort(reader, scan, frame)
            scans.add(scan)
            most_codes = max(most_codes, scan.codes)
        while goes_on and not reader.error_code and segment.marker not in (Marker.SOS, Marker.EOI):
            _read_between(reader, segment, scans.definitions)
            goes_on = not reader.error_code and segment.advance(reader)
        _forgive(reader, progress)
    if progress.unfinished and not goes_on:
        reader.fail_truncated(JpegError.CUT_SCANS)
    if progress.started != (1 << frame.components) - 1 and not (options.partial and progress.started):
        reader.fail(JpegError.SCAN_MISSING, segment.at)
    return int(most_codes)


@ib.function
def _forgive(reader: ByteReader, progress: Progress) -> None:
    """Once there is a scan, no damage can take a partial picture away. A limit still can."""
    if reader.is_partial and progress.started and reader.error_code != JpegError.SCANS:
        reader.error_code = 0


@ib.function
def _check_effort(reader: ByteReader, scan: Scan, frame: Frame) -> None:
    """A DC code has a bit at least, but a few bytes of an AC scan can make a decoder visit every block."""
    end = scan.origin + scan.length
    if frame.is_progressive and scan.band_start > 0:
        reader.steps_left -= scan.end_mcu - scan.first_mcu
        if reader.steps_left < 0:
            reader.error_code, reader.offset = JpegError.SCANS, scan.origin
    elif scan.mcus * scan.units > 8 * scan.length:
        if end < len(reader.data) or reader.u16(end - 2) == 0xFF00 | Marker.EOI:
            reader.fail_unless_partial(JpegError.SHORT_SCAN, end - 2)
        else:
            reader.fail_truncated(JpegError.CUT_SCAN)


@ib.function
def _check_needs(reader: ByteReader, allocator: Allocator, frame: Frame, options: DecodeOptions) -> None:
    if allocator.next(Section.INTERVALS) > options.max_code_blocks:
        reader.fail(JpegError.INTERVALS, frame.at)
    scratch = 2 * 64 * BATCHED_BLOCKS * allocator.next(Section.BATCHES) + 8 * allocator.next(Section.MASKS)
    scratch += 2 * allocator.next(Section.SAMPLES) + (2 if frame.is_lossless else 10) * allocator.next(
        Section.UNITS
    )
    if scratch > _SCRATCH_PER_BYTE * options.max_bytes + _SPARE_SCRATCH:
        reader.fail(CommonError.IMAGE_SIZE, frame.at)


@ib.function
def _variants(frame: Frame, options: DecodeOptions, most_codes: int) -> int:
    return (
        (bits.PROGRESSIVE if frame.is_progressive else 0)
        | (bits.DEEP if frame.precision > 8 else 0)
        | (bits.MANY_CODES if most_codes > bits.FEW_CODES else 0)
        | (1 if options.planar else frame.components) << bits.CHANNELS_SHIFT
    )
