"""The JPEG-LS codec's side of the `Decoder` interface."""

import numpy as np

import inbounds as ib
from inbounds.batching import features
from inbounds.batching.staging import staging_buffer
from inbounds.batching.streams import Streams
from inbounds.image.codecs.jpegls.descriptors import FileDetails, Interval
from inbounds.image.codecs.jpegls.golomb import WINDOW_WORDS
from inbounds.image.codecs.jpegls.image_info import describe
from inbounds.image.codecs.jpegls.intervals import decode_with_threads, decode_with_warps
from inbounds.image.codecs.jpegls.parser import parse_files
from inbounds.image.codecs.raster import HostChunk, RasterChunk, RasterDecoder, RasterHeader, UploadedChunk
from inbounds.image.core.decoder import Chunk, DecodeJob
from inbounds.image.core.host_share import choose_for_host
from inbounds.image.core.registry import Codec
from inbounds.image.core.shape import samples_in
from inbounds.image.metadata import ImageInfo

_ON_HOST = 1 << 16
"""The bit of `variants` for a file that host threads decode for a GPU. Its chunks come last."""
_GPU_NANOSECONDS, _HOST_NANOSECONDS = 270.0, 14.0
"""The time in which one warp, and one host thread alone, decodes a regular sample."""
_FEW_INTERVALS = _GPU_NANOSECONDS / _HOST_NANOSECONDS
"""One host thread decodes so many in the time that a warp takes for one."""
_RUN_SAMPLES_PER_REGULAR = 16
_WARPS_PER_MULTIPROCESSOR = 10
"""With more intervals than this at once, a GPU's warps slow each other down."""
_LANES = 32

_NO_WORDS, _NO_STARTS = np.empty(0, np.uint32), np.empty((0, 2), np.int64)
_NO_INTERVALS, _NO_DETAILS = np.empty(0, Interval.dtype), np.empty(0, FileDetails.dtype)
_NO_HEADERS = np.empty(0, RasterHeader.dtype)


class JpegLsDecoder(RasterDecoder):
    min_streams = 512  # A frame takes a GPU as long as a thousand do, so all should be in flight at once.
    min_plans_ahead, plans_files_serially = 1, True

    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        super().__init__(codec, job, members)
        if features.runs_warps(job.device):
            self.header_infos["variants"][self.files_for_host()] |= _ON_HOST

    def files_for_host(self) -> ib.Array:
        """Return the indices of the files that host threads should decode, while the GPU does the others."""
        (files,) = self.section_sizes[:, 0].nonzero()
        if len(files) == 1 and self.details["intervals"][files[0]] - 1 <= _FEW_INTERVALS:
            return files
        shapes, intervals = self.header_infos["shape"][files], self.details["intervals"][files] - 1
        samples = samples_in(shapes)
        # Outside runs, few samples take less than two bits.
        work = np.minimum(samples, 4 * self.section_sizes[files, 0] + samples / _RUN_SAMPLES_PER_REGULAR)
        warps = _WARPS_PER_MULTIPROCESSOR * ib.device_info(self.job.device).multiprocessors
        chunks = np.minimum(self.chunk_cost(keeps_pixels=False)[files], 1)
        loads = np.maximum(chunks / self.chunks_in_flight, intervals / warps)
        serial = work / intervals
        return files[
            choose_for_host(
                serial * _GPU_NANOSECONDS, loads, work * _HOST_NANOSECONDS, serial * _HOST_NANOSECONDS
            )
        ]

    def read_headers(self, headers: ib.Array, files: Streams) -> ib.Array:
        details, limit = np.zeros(len(files), FileDetails.dtype), self.job.options.max_code_blocks
        parse_files.forall(len(files))(headers, details, _NO_INTERVALS, _NO_WORDS, _NO_STARTS, files, limit)
        return details

    def scratch_bytes(self, lengths: ib.Array, image_bytes: ib.Array) -> ib.Array:
        is_on_host = self.header_infos["variants"] & _ON_HOST != 0
        return self.details["intervals"] * Interval.dtype.itemsize + image_bytes * is_on_host

    def plan(self, members: ib.Array) -> Chunk:
        if self.header_infos["variants"][members[0]] & _ON_HOST:
            return _UploadedJpegLsChunk(self, members)
        return JpegLsChunk(self, members)

    def decode(self, chunk: HostChunk) -> None:
        assert isinstance(chunk, JpegLsChunk)
        (intervals,), own = chunk.resolve(chunk.defer(chunk.intervals)), chunk.arrays
        arrays = RasterChunk(own.data, chunk.image_bytes, own.headers, own.placements, own.failures)
        with_warps = features.runs_warps(chunk.device) and not isinstance(chunk, UploadedChunk)
        kernel, threads = (decode_with_warps, _LANES) if with_warps else (decode_with_threads, 1)
        for interleaves_samples in set((chunk.intervals["scan"]["group"] > 1).tolist()):
            kernel[len(intervals), threads](arrays, intervals, interleaves_samples)

    def coding_keys(self) -> list[ib.Array]:
        return [self.details["near"] > 0, self.details["color_transform"], self.details["names_rgb"]]

    def describe(self, index: int) -> ImageInfo:
        return describe(super().describe(index), self.job.files.contents[index], self.details[index])


class JpegLsChunk(HostChunk):
    """A chunk whose staging buffer holds its files' coded data, unstuffed."""

    intervals: ib.Array

    def stage(self, lengths: ib.Array) -> tuple[ib.Array, ib.Array, ib.Array]:
        files = self.decoder.job.contents_of(self.members)
        # The headers are left out, so a file's words fit in as many bytes as it has.
        sizes = np.stack([lengths // 4, self.decoder.details["intervals"][self.members]], axis=1)
        ends = sizes.cumsum(axis=0)
        starts, (words, intervals) = ends - sizes, ends[-1].tolist()
        data = staging_buffer(4 * (words + WINDOW_WORDS + 1), self.device)
        self.intervals = np.zeros(intervals, Interval.dtype)
        with ib.span("unstuffing"):
            launch = parse_files.forall(len(files))
            launch(_NO_HEADERS, _NO_DETAILS, self.intervals, data.view(np.uint32), starts, files, 0)
        # A launch with only one block wakes no other thread.
        self.intervals = self.intervals.compress(self.intervals["end_row"] | self.intervals["error_code"])
        return data, 4 * starts[:, 0], 4 * sizes[:, 0]


class _UploadedJpegLsChunk(UploadedChunk, JpegLsChunk):
    pass
