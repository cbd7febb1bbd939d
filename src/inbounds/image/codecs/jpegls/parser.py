"""The parsing kernel. It runs once to check and measure each file, and again to stage its coded data."""

import inbounds as ib
from inbounds.image.codecs.jpegls.descriptors import CodingParameters, FileDetails, Interval, Scan
from inbounds.image.codecs.jpegls.error_codes import JpegLsError
from inbounds.image.codecs.jpegls.segments import RST0, SegmentParser
from inbounds.image.codecs.jpegls.unstuffing import BitWriter, trailing_zeros
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.jpeg_family import is_jpeg_ls
from inbounds.image.core.shape import OutputShape

_MAX_COMPONENTS = 255


@ib.kernel(checks="in_place", opt_level=1)  # A higher level takes far longer to compile, and gains little.
def parse_files(
    headers: ib.Array,
    details: ib.Array,
    intervals: ib.Array,
    words: ib.Array,
    starts: ib.Array,
    files: ib.Ragged,
    max_intervals: int,
) -> None:
    """Parse one file per thread. Without `starts`, fill in its header and its details.

    Otherwise unstuff it into `words` and describe its `intervals`, from the two indices that it has there.
    Damage after the first scan's header is left to an interval to report, so that `partial` can ignore it.
    """
    image = ib.global_id()
    reader, scan, writes = ByteReader(files[image]), Scan(CodingParameters()), len(starts) > 0
    if not is_jpeg_ls(reader.data):
        headers[image].fail(CommonError.UNKNOWN_FORMAT, 0)
        return
    parser = SegmentParser(reader, ib.local(_MAX_COMPONENTS, bool), CodingParameters())
    found, count = FileDetails(), starts[image, 1] if writes else 0
    writer = BitWriter(words, starts[image, 0] if writes else 0)
    while parser.scanned_components < max(parser.components, 1) and parser.read_scan(scan):
        if not found.first_scan_at:
            found = FileDetails(
                parser.at, parser.interleave_mode, parser.restart_interval, scan.color_transform
            )
        found.near = max(found.near, scan.parameters.near)
        rows = parser.restart_interval if parser.restart_interval else parser.height
        if writes:
            count = _stage_scan(intervals, count, writer, parser, Interval(scan, image), rows)
        else:  # The last scan need not be searched, since a restart marker takes two bytes.
            is_last = parser.scanned_components == parser.components
            restarts = (len(reader.data) - parser.at) // 2 if is_last else parser.skip_scan()
            count += min(restarts + 1, -(-parser.height // rows))
    if writes:
        intervals[count] = Interval(scan, image, error_code=reader.error_code, error_offset=reader.offset)
    elif not found.first_scan_at:
        headers[image].fail(reader.error_code, reader.offset)
    elif count > max_intervals:
        headers[image].fail(JpegLsError.INTERVALS, found.first_scan_at)
    else:
        headers[image].shape = OutputShape(
            parser.height, parser.width, parser.components, bits=parser.precision
        )
        found.intervals, found.names_rgb = count + 1, parser.names_rgb()
        details[image] = found


@ib.function
def _stage_scan(
    intervals: ib.Array, count: int, writer: BitWriter, parser: SegmentParser, interval: Interval, rows: int
) -> int:
    """Add a scan's intervals of so many rows after the first `count`, and return their new number."""
    reader, data = parser.reader, parser.reader.data
    for number in range(-(-parser.height // rows)):
        if number:
            if parser.marker() != RST0 + (number - 1) % 8:
                is_cut = not parser.marker()
                code = JpegLsError.TRUNCATED_SCAN if is_cut else JpegLsError.RESTART
                reader.fail(code, len(data) if is_cut else parser.at)
                break
            parser.at += 2
        interval.first_row, interval.end_row = number * rows, min((number + 1) * rows, parser.height)
        interval.start, interval.file_offset = writer.position, parser.at
        parser.at = writer.unstuff(data, parser.at)
        interval.end = writer.position
        interval.padding_start = interval.end - trailing_zeros(data[interval.file_offset : parser.at])
        interval.error_code, interval.error_offset = JpegLsError.SHORT_SCAN, parser.at
        if not parser.marker():
            interval.error_code, interval.error_offset = JpegLsError.TRUNCATED_SCAN, len(data)
        intervals[count] = interval
        count += 1
    return count
