"""DICOM's RLE Lossless (PS3.5, annex G).

A frame is a header of 64 bytes and up to 15 PackBits segments. Each has one byte of one channel of every
pixel, with a channel's most significant byte first. The data set gives the size and the type.
"""

import numpy as np

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.batching.error_codes import ErrorCode
from inbounds.batching.rounding import round_up
from inbounds.batching.streams import Streams
from inbounds.compression.chunk import OUTPUT_ALIGNMENT, ChunkArrays, StreamChunk, stream_table
from inbounds.compression.packbits.decompressor import PackBitsDecompressor
from inbounds.image.codecs.byte_planes import join_byte_planes
from inbounds.image.codecs.raster import HostChunk, RasterChunk, RasterDecoder
from inbounds.image.core.decoder import DecodeJob
from inbounds.image.core.registry import Codec

HEADER_BYTES, MAX_SEGMENTS = 64, 15
_BAND_PIXELS, _MAX_BANDS = 1 << 13, 1024
_SEGMENTS = np.dtype([("bounds", np.int64, MAX_SEGMENTS + 1)])
"""Where each of a frame's segments starts, and then where the last one ends."""


class RleError(ErrorCode):
    TRUNCATED_HEADER = "truncated", "the RLE frame ends inside its header"
    SEGMENT_COUNT = "damaged", "the RLE frame does not have one segment for each byte of a pixel"
    SEGMENT_OFFSET = "damaged", "an RLE segment starts before the one that it should follow"
    SHORT_SEGMENT = "damaged", "an RLE segment has fewer bytes than the frame has pixels"
    TRUNCATED = "truncated", "the RLE frame ends before all its pixels"


class RleDecoder(RasterDecoder):
    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        self._packbits = PackBitsDecompressor("packbits", job.device)
        super().__init__(codec, job, members)

    def read_headers(self, headers: ib.Array, files: Streams) -> ib.Array:
        super().read_headers(headers, files)
        segments = np.zeros(len(files), _SEGMENTS)
        _read_rle_headers.forall(len(files))(headers, segments, files, self.job.options.partial)
        return segments

    def scratch_bytes(self, lengths: ib.Array, image_bytes: ib.Array) -> ib.Array:
        return image_bytes + self._packbits.scratch_bytes(lengths, image_bytes)

    def decode(self, chunk: HostChunk) -> None:
        shapes, bounds = chunk.headers["shape"], self.details["bounds"][chunk.members]
        counts, pixels = shapes["channels"] * shapes["itemsize"], shapes["height"] * shapes["width"]
        exists = np.arange(MAX_SEGMENTS) < counts[:, None]
        starts = (chunk.placements["stream_start"][:, None] + bounds[:, :-1])[exists]
        table, size = stream_table(starts, np.diff(bounds)[exists], pixels.repeat(counts))
        planes = ib.empty(size, np.uint8, chunk.device)
        segments = StreamChunk(chunk, chunk.host_data, chunk.data, table, planes)
        firsts = chunk.defer(counts.cumsum() - counts)
        self._packbits.decode(segments)
        bands = min(-(-int(pixels.max()) // _BAND_PIXELS), _MAX_BANDS)
        launch = _join_segments[(len(chunk), bands), self.output_threads]
        launch(chunk.arrays, segments.arrays, *chunk.resolve(firsts))


@ib.kernel
def _read_rle_headers(headers: ib.Array, segments: ib.Array, files: ib.Ragged, partial: bool) -> None:
    header, frame = headers[ib.global_id()], files[ib.global_id()]
    bounds, count = segments[ib.global_id()].bounds, header.shape.channels * header.shape.bits // 8
    if len(frame) < HEADER_BYTES:
        header.fail(RleError.TRUNCATED_HEADER, len(frame))
        return
    if little_endian(frame, 0, 4) != count or count > MAX_SEGMENTS:
        header.fail(RleError.SEGMENT_COUNT, 0)
        return
    previous = HEADER_BYTES
    for k in range(count):
        if (start := little_endian(frame, 4 + 4 * k, 4)) < previous:
            header.fail(RleError.SEGMENT_OFFSET, 4 + 4 * k)
            return
        bounds[k], previous = min(start, len(frame)), start
    bounds[count] = len(frame)
    most = (len(frame) - previous) * PackBitsDecompressor.max_ratio
    if most < header.shape.height * header.shape.width and not partial:  # Nothing is allocated for it.
        header.fail(RleError.TRUNCATED, len(frame))


@ib.kernel
def _join_segments(chunk: RasterChunk, segments: ChunkArrays, firsts: ib.Array) -> None:
    """Axis 0 of the grid is the frame, and axis 1 divides its pixels. A segment's surplus is ignored."""
    index, image, itemsize = ib.block_id(0), chunk.image(ib.block_id(0)), chunk.samples.dtype.itemsize
    count, channels = image.shape[0] * image.shape[1], image.shape[2]
    band, stride = -(-count // ib.grid_size(1)), round_up(count, OUTPUT_ALIGNMENT)
    for channel in range(channels):
        first, whole = firsts[index] + channel * itemsize, count
        for segment in range(first, first + itemsize):
            whole = min(whole, segments.outcomes[segment].size)
            if segments.outcomes[segment].size < count and ib.thread_id() == 0:
                _fail_segment(chunk, index, segments.streams[segment].end)
        planes = segments.out[segments.streams[first].out_start :][: itemsize * stride]
        begin = min(ib.block_id(1) * band, whole)
        samples = image.reshape((count, channels))[begin : min(begin + band, whole), channel]
        join_byte_planes(
            samples, planes.reshape((itemsize, stride))[:, begin:], ib.thread_id(), ib.block_size()
        )


@ib.function
def _fail_segment(chunk: RasterChunk, index: int, end: int) -> None:
    """Report a segment that is short, and that ends at this byte of the chunk's data."""
    place = chunk.placements[index].copy()
    cause = RleError.TRUNCATED if end == place.stream_end else RleError.SHORT_SEGMENT
    chunk.fail(index, cause, end - place.stream_start)
