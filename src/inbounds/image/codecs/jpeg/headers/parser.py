"""Reads a file's headers: once to check them and count what the file needs, and again to write the tables."""

import inbounds as ib
from inbounds.image.codecs.jpeg import descriptors as bits
from inbounds.image.codecs.jpeg.descriptors import BATCHED_BLOCKS, MAX_COMPONENTS, MAX_REDUCE, Need, Scan
from inbounds.image.codecs.jpeg.headers.app_segments import Applications, colour_space
from inbounds.image.codecs.jpeg.headers.frame import Frame, starts_frame
from inbounds.image.codecs.jpeg.headers.layout import Layout, Picture, Tables
from inbounds.image.codecs.jpeg.headers.progression import Progress
from inbounds.image.codecs.jpeg.headers.scans import ScanReader
from inbounds.image.codecs.jpeg.headers.segments import Segment, is_skipped
from inbounds.image.codecs.jpeg.headers.table_segments import Definitions
from inbounds.image.codecs.jpeg.standard import Marker
from inbounds.image.codecs.jpeg2000.limits import MAX_FILE_BYTES
from inbounds.image.core.allocator import Ledger
from inbounds.image.core.byte_reader import Source
from inbounds.image.core.error_codes import Problem
from inbounds.image.core.geometry import Rect
from inbounds.image.core.record import Record
from inbounds.image.core.request import Colour, Request
from inbounds.image.core.shape import Shape, itemsize_for

_SCRATCH_PER_BYTE, _SPARE_SCRATCH = 12, 4 << 20  # Against the limit on decoded bytes.


@ib.struct
class Summary(Record):
    """What is known about a file. It starts as zeros."""

    problem: int
    offset: int
    described: bool
    """The headers before the first scan were read, so `frame` to `restart` are set even with a problem."""
    frame: Frame
    applications: Applications
    evidence: int
    colour_space: int
    restart: int
    picture: Picture
    shown: Shape
    variants: int


@ib.kernel(checks="in_place", opt_level=1)  # More takes far longer to compile, and gains little.
def read_headers(
    tables: Tables,
    summaries: ib.Array,
    counters: ib.Array,
    members: ib.Array,
    files: ib.Ragged,
    given: ib.Ragged,
    regions: ib.Array,
    requests: ib.Array,
    grains: ib.Array,
    writes: bool,
) -> None:
    """File `i` has summary and region `members[i]`, and `counters[i]` are the first of its places.

    `given` has the tables that come apart: for each file, or once for all.
    """
    image = ib.global_id()
    summary, source, request = summaries[members[image]], Source(files[image]), requests[0].copy()
    definitions, segment = Definitions(), Segment(end=2)
    layout = Layout(tables, writes, Ledger(counters[image]), grains[0].copy(), image)
    apart = given[min(image, len(given) - 1)]
    if not (source.holds(0, 2) and source.u16(0) == 0xFF00 | Marker.SOI):
        source.fail(Problem.UNKNOWN_FORMAT, 0)
    elif len(apart) and not definitions.read_apart(apart):
        source.fail(Problem.TABLES, 0)
    elif _describe(source, segment, definitions, summary) and not request.only_describe:
        frame = summary.frame.copy()
        if frame.check_support(source) and (writes or _choose(source, summary, request, regions, image)):
            if not (writes or request.partial or summary.picture.region.height == frame.height):
                summary.picture.reads_all = not _has_eoi(source, segment)
            size, sizes = layout.add_picture(source, frame, summary.picture.copy())
            if size > request.max_bytes:
                source.fail(Problem.IMAGE_SIZE, frame.at)
            slots = ib.local(2 * MAX_COMPONENTS, ib.i64)
            reader = ScanReader(frame, layout, definitions, Progress(), slots, summary.picture.reads_all)
            most_codes = _read_scans(source, segment, reader, request)
            if not writes:
                _check_needs(source, layout.ledger, frame, request)
            summary.variants = (
                sizes | layout.sampling(frame.components) | _variants(frame, request, most_codes)
            )
    summary.problem, summary.offset = source.problem, source.offset


@ib.function
def _describe(source: Source, segment: Segment, definitions: Definitions, summary: Summary) -> bool:
    """Read up to the first scan's header."""
    frame, applications = Frame(), Applications()
    while not source.problem and segment.advance(source) and segment.marker != Marker.SOS:
        if segment.marker in (Marker.SOF55, Marker.LSE):
            source.fail(Problem.JPEG_LS, segment.at)
        elif starts_frame(segment.marker) and not frame.at:
            frame.read(source, segment)
        elif segment.marker == Marker.EOI:
            end = segment.at  # A stream of tables may come before that of the image (B.5).
            if frame.at or not (segment.advance(source) and segment.marker == Marker.SOI):
                source.fail(Problem.NO_IMAGE, end)
            definitions.restart = 0
        elif frame.marker != Marker.DHP or segment.marker == Marker.SOI:
            _read_between(source, segment, definitions)
            applications.read(source, segment)
    if not (segment.marker == Marker.SOS and segment.at + 4 <= segment.end <= len(source.data)):
        source.fail(Problem.CUT_HEADER, len(source.data))
    if not frame.at:
        source.fail(Problem.MARKER, segment.at)
    if source.problem:
        return False
    summary.frame, summary.applications, summary.restart = frame, applications, definitions.restart
    summary.evidence = applications.evidence(source, frame)
    summary.colour_space, summary.described = colour_space(frame.components, summary.evidence), True
    return len(source.data) <= MAX_FILE_BYTES or source.fail(Problem.FILE_SIZE, 0)


@ib.function
def _read_between(source: Source, segment: Segment, definitions: Definitions) -> None:
    """A segment that may come before any scan."""
    marker = segment.marker
    if marker in (Marker.DQT, Marker.DHT, Marker.DRI):
        definitions.read(source, segment)
    elif not is_skipped(marker):
        source.fail(Problem.MARKER, segment.at)


@ib.function
def _choose(source: Source, summary: Summary, request: Request, regions: ib.Array, index: int) -> bool:
    """Apply the request to the file, which gives its picture and its shape."""
    frame = summary.frame.copy()
    region, levels = Rect(0, 0, frame.width, frame.height), 0 if frame.is_lossless else MAX_REDUCE
    if len(regions) and regions[index, 2]:
        region = Rect(*(regions[index, k] for k in (1, 0, 3, 2)))
    if region.x1 > frame.width or region.y1 > frame.height:
        return source.fail(Problem.REGION, frame.at)
    reduce = request.reduction(levels, region.height, region.width)
    if reduce > levels:
        return source.fail(Problem.REDUCE, frame.at)
    window = region.reduced(reduce)
    if window.empty:
        return source.fail(Problem.NO_PIXELS, frame.at)
    if request.colour == Colour.YCBCR and frame.components < 3:
        return source.fail(Problem.NOT_YCBCR, frame.at)
    is_ycc = request.wants_rgb(summary.evidence)
    summary.picture = Picture(region, reduce, request.planar, is_ycc)
    itemsize = itemsize_for(frame.precision)
    summary.shown = Shape(window.height, window.width, frame.components, itemsize, False, frame.precision)
    return True


@ib.function
def _has_eoi(source: Source, first_scan: Segment) -> bool:
    if source.u16(len(source.data) - 2) == 0xFF00 | Marker.EOI:
        return True
    segment, own = Segment(end=first_scan.end), Source(source.data)
    while segment.advance(own):
        if segment.marker == Marker.EOI:
            return True
    return False


@ib.function
def _read_scans(source: Source, segment: Segment, reader: ScanReader, request: Request) -> int:
    """From the first, up to the one that completes the image. Gives the most Huffman tables in any."""
    frame, progress, ledger, size = reader.frame, reader.progress, reader.layout.ledger, len(source.data)
    progress.begin(frame.components)
    source.allow_steps(request.max_code_blocks)
    source.is_partial, most_codes, goes_on = request.partial, ib.i64(0), True
    while goes_on and not source.problem and segment.marker == Marker.SOS:
        scan = Scan(reader.layout.image, frame.precision, ledger.next(Need.CODES), origin=segment.end)
        is_taken = reader.read(source, segment, scan) and progress.take(source, segment, scan, frame)
        _forgive(source, progress)
        goes_on = not source.problem and progress.unfinished > 0 and segment.advance(source)
        if is_taken:
            # With the marker after it, which tells a short scan from a cut file.
            scan.length = (segment.at + 2 if segment.at >= scan.origin else size) - scan.origin
            _check_effort(source, scan, frame)
            reader.add(scan)
            most_codes = max(most_codes, scan.codes)
        while goes_on and not source.problem and segment.marker not in (Marker.SOS, Marker.EOI):
            _read_between(source, segment, reader.definitions)
            goes_on = not source.problem and segment.advance(source)
        _forgive(source, progress)
    if progress.unfinished and not goes_on:
        source.cut(Problem.CUT_SCANS)
    if progress.started != (1 << frame.components) - 1 and not (request.partial and progress.started):
        source.fail(Problem.SCAN_MISSING, segment.at)
    return int(most_codes)


@ib.function
def _forgive(source: Source, progress: Progress) -> None:
    """Once there is a scan, no damage can take a partial picture away. A limit still can."""
    if source.is_partial and progress.started and source.problem != Problem.SCANS:
        source.problem = 0


@ib.function
def _check_effort(source: Source, scan: Scan, frame: Frame) -> None:
    """A DC code has a bit at least, but a few bytes of an AC scan can make a decoder visit every block."""
    end = scan.origin + scan.length
    if frame.is_progressive and scan.band_start > 0:
        source.steps_left -= scan.end_mcu - scan.first_mcu
        if source.steps_left < 0:
            source.problem, source.offset = Problem.SCANS, scan.origin
    elif scan.mcus * scan.units > 8 * scan.length:
        if end < len(source.data) or source.u16(end - 2) == 0xFF00 | Marker.EOI:
            source.damage(Problem.SHORT_SCAN, end - 2)
        else:
            source.cut(Problem.CUT_SCAN)


@ib.function
def _check_needs(source: Source, ledger: Ledger, frame: Frame, request: Request) -> None:
    if ledger.next(Need.INTERVALS) > request.max_code_blocks:
        source.fail(Problem.INTERVALS, frame.at)
    scratch = 2 * 64 * BATCHED_BLOCKS * ledger.next(Need.BATCHES) + 8 * ledger.next(Need.MASKS)
    scratch += 2 * ledger.next(Need.SAMPLES) + (2 if frame.is_lossless else 10) * ledger.next(Need.UNITS)
    if scratch > _SCRATCH_PER_BYTE * request.max_bytes + _SPARE_SCRATCH:
        source.fail(Problem.IMAGE_SIZE, frame.at)


@ib.function
def _variants(frame: Frame, request: Request, most_codes: int) -> int:
    return (
        (bits.PROGRESSIVE if frame.is_progressive else 0)
        | (bits.DEEP if frame.precision > 8 else 0)
        | (bits.MANY_CODES if most_codes > bits.FEW_CODES else 0)
        | (1 if request.planar else frame.components) << bits.CHANNELS_SHIFT
    )
