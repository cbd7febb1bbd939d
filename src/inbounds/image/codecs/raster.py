"""A base for codecs that decode only whole images, with no reduced resolutions and no quality layers.

Such a codec supplies a kernel that reads headers and a kernel that decodes. This module does the rest:
options, limits, chunks, uploads, regions, planes and errors.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import CPU_CHUNK, GPU_QUEUES, MIN_STREAMS, SCRATCH_BYTES, upload_shares
from inbounds.batching.error_codes import ErrorCode
from inbounds.batching.failures import NO_FAILURE, pack_failure, unpack_failure
from inbounds.batching.features import block_threads, features_of
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.batching.record import Record
from inbounds.batching.rounding import round_up
from inbounds.batching.staging import stage, staging_buffer
from inbounds.batching.streams import Streams, lengths_of
from inbounds.compression.chunk import StreamChunk, stream_table
from inbounds.image.core.decoder import Chunk, DecodeJob, Decoder, scatter
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import Rect
from inbounds.image.core.options import ColorOverride, as_record
from inbounds.image.core.registry import Codec
from inbounds.image.core.shape import PLANE_ALIGNMENT, OutputShape, dtype_of, samples_in, wide_itemsize_for
from inbounds.image.io.sparse import SparseFile
from inbounds.image.metadata import ComponentInfo, ImageInfo

_STREAM, _WHOLE, _OUTPUT = range(3)  # The columns of `section_sizes`, which count bytes.
_ROWS_PER_BLOCK, _MAX_BLOCKS_PER_IMAGE, _MAX_BLOCKS = 16, 1024, 1 << 20


class RasterError(ErrorCode):
    NO_SIZE = "damaged", "the image has no height, no width or no channels"
    SAMPLE_TYPE = "unsupported", "the samples are not integers of 1 to 64 bits, or floats of 16, 32 or 64"
    YCBCR = "unsupported", "YCbCr samples in this format are not converted to RGB"


@ib.struct
class RasterHeader(Record):
    """What is known about one stream. It starts as zeros. A codec sets `shape`, or calls `fail`."""

    error_code: int
    offset: int
    shape: OutputShape
    """The shape of the whole image. A codec gives its `bits`, from which its `itemsize` is derived."""
    described: bool
    region: Rect
    output_shape: OutputShape
    variants: int
    data_offset: int
    flags: int
    """A codec may pass `data_offset` and `flags` from its header kernel to its decoding kernel."""

    def fail(self, error_code: int, offset: int) -> None:
        self.error_code, self.offset = error_code, offset


@ib.struct
class Placement(Record):
    """Where the parts of one image lie in a chunk's buffers, in bytes."""

    stream_start: int
    stream_end: int
    image_start: int
    """This is a multiple of `PLANE_ALIGNMENT`, and the image is padded to the next."""
    output_start: int
    """The place of the region or the planes, if the image is copied."""


@ib.struct
class RasterChunk:
    """The argument of a codec's decoding kernel: some streams, and the arrays for their whole images."""

    data: ib.Array
    """The streams, as bytes in whole aligned words. A stream may start at any byte."""
    samples: ib.Array
    """The type of this array is that of the samples."""
    headers: ib.Array
    placements: ib.Array
    failures: ib.Array

    def stream(self, index: int) -> ib.Array:
        return self.data[self.placements[index].stream_start : self.placements[index].stream_end]

    def image_offset(self, index: int) -> int:
        """Return the byte of `samples` at which an image starts, for a codec that decodes to bytes."""
        return int(self.placements[index].image_start)

    def image(self, index: int) -> ib.Array:
        """Return an array of shape (H, W, C). The codec must fill it, or call `fail`."""
        shape = self.headers[index].shape.copy()
        samples = self.samples[self.image_offset(index) // shape.itemsize :]
        return samples[: shape.size // shape.itemsize].reshape((shape.height, shape.width, shape.channels))

    def fail(self, index: int, error_code: int, offset: int) -> None:
        """Report damage at this byte of a stream. With `partial`, what the codec has not filled is 0."""
        ib.atomic_min(self.failures, index, pack_failure(int(offset), error_code))


class RasterDecoder(Decoder):
    """A codec may override the class attributes, which say how a batch is divided into chunks."""

    upload_bytes = 24 << 20
    """The bytes of the streams in a GPU's chunk, unless the batch is large. See `chunk_bytes`."""
    min_streams = MIN_STREAMS
    """A GPU's chunk takes so many streams, however long they are, if its memory allows."""
    max_in_flight = GPU_QUEUES
    """How many chunks a GPU works on at once. They share `SCRATCH_BYTES`."""
    plans_files_serially = False
    cpu_chunk_bytes = CPU_CHUNK
    """The memory of a chunk on the CPU, unless more is needed to give each thread an image."""
    details: ib.Array
    """What `read_headers` has returned, with a row for every file of the batch."""

    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        self.output_threads = block_threads(job.device)
        self._is_on_host = features_of(job.device).host_memory
        super().__init__(codec, job, members)
        self._has_all_files, self.chunks_in_flight = members is None, 1
        if not self._is_on_host and len(job.error_codes) > 1:
            largest = max(int(self._memory(keeps_pixels=False).max()), 1)
            self.chunks_in_flight = min(max(SCRATCH_BYTES // largest, 1), self.max_in_flight)

    def read_headers(self, headers: ib.Array, files: Streams) -> ib.Array | None:
        """Fill in a `RasterHeader` for each file, on the host. Return any further records, one for each file.

        If the container has given shapes, they are already there. So a headerless codec need not override it.
        """
        if self.job.spec.shapes is None:
            raise ValueError(
                f"a {self.codec.title} stream has no header, so its shape and type must be given"
            )
        return None

    def scratch_bytes(self, lengths: ib.Array, image_bytes: ib.Array) -> ib.Array:
        """Return the memory that `decode` needs for each file of the batch, besides its stream and its image.

        Both arguments are 0 for a file that has an error or another codec, and its result is ignored.
        """
        return np.zeros_like(lengths)

    @abstractmethod
    def decode(self, chunk: "HostChunk") -> None:
        """Queue the kernels that fill a chunk's images, and do not wait for them."""

    def load_headers(self, file: SparseFile) -> None:
        if file.size <= MAX_FILE_BYTES:
            super().load_headers(file)

    def parse_headers(
        self, files: Streams, regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        headers, sizes = np.zeros(len(files), RasterHeader.dtype), np.zeros((len(files), 3), np.int64)
        if (spec := self.job.spec).shapes is not None and spec.dtype is not None:
            shapes, dtype = headers["shape"], np.dtype(spec.dtype)
            extents = np.broadcast_to(spec.shapes, (len(self.job.error_codes), 3))[members]
            shapes["height"], shapes["width"], shapes["channels"] = extents.T
            shapes["bits"] = 8 * dtype.itemsize
            shapes["signed"], shapes["is_float"] = dtype.kind != "u", dtype.kind == "f"
        if (details := self.read_headers(headers, files)) is not None:
            self.details = details if isinstance(members, slice) else scatter(details, members, self.job)
        sizes[:, _STREAM] = lengths_of(files)
        _apply_options.forall(len(files))(headers, sizes, regions, as_record(self.job.options))
        return headers, sizes

    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        memory = self._memory(keeps_pixels)
        if self._is_on_host:
            share = np.minimum(memory / self.cpu_chunk_bytes, 1 / ib.settings.cpu_threads)
        else:
            share = self.upload_shares(self.section_sizes[:, _STREAM])
        fits = self._has_all_files and memory.sum() <= SCRATCH_BYTES  # Then any chunks do.
        return np.maximum(share, memory * ((1 if fits else self.chunks_in_flight) / SCRATCH_BYTES))

    def upload_shares(self, lengths: ib.Array) -> ib.Array:
        """Return the fraction of a GPU's chunk that each file's stream takes."""
        return upload_shares(lengths, self.upload_bytes, self.min_streams)

    def _memory(self, keeps_pixels: bool) -> ib.Array:
        """Return the bytes that each file needs only while its chunk is in flight."""
        lengths, whole, output = self.section_sizes.T
        pixels = whole * (output > 0) if keeps_pixels else whole + output
        return (lengths + pixels + self.scratch_bytes(lengths, whole)) * (whole > 0)

    def plan(self, members: ib.Array) -> Chunk | None:
        return HostChunk(self, members)

    def sizes(self) -> ib.Array:
        shapes = self.header_infos["shape"]
        return np.stack([shapes["height"], shapes["width"]], axis=1)

    def describe(self, index: int) -> ImageInfo:
        components = _components(self.header_infos["shape"][index])
        size, count = (components[0].width, components[0].height), len(components)
        return ImageInfo(self.codec.formats[0].name, None, *size, components, tile_size=size, channels=count)

    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        return _components(self.header_infos["output_shape"][index])


def _components(shape: Any) -> tuple[ComponentInfo, ...]:
    height, width, channels, _, signed, bits, _ = shape.item()
    return (ComponentInfo(width, height, bits, signed, (1, 1)),) * int(channels)


class HostChunk(Chunk):
    """The host's side of a chunk. Creating it stages the streams, perhaps on another thread.

    Its images have one type of sample. It is also the `Uploader` for a codec's own tables.
    """

    data: ib.Array
    """The device's copy of `host_data`, whose upload is queued before the codec's `decode` is called."""
    image_bytes: ib.Array
    """`arrays.samples` as bytes."""
    spare_bytes = 0
    """So many bytes follow the images in `image_bytes`, for a codec that works in place."""

    def __init__(self, decoder: RasterDecoder, members: ib.Array, device: str | None = None) -> None:
        super().__init__(device or decoder.job.device)
        self.output_threads = decoder.output_threads
        self.decoder, self.members, self.headers = decoder, members, decoder.header_infos.take(members)
        sizes = decoder.section_sizes.take(members, axis=0)
        ends = sizes.cumsum(axis=0)
        self._totals: list[int] = ends[-1].tolist()
        self.host_data, starts, self._lengths = self.stage(sizes[:, _STREAM])
        self.placements = placements = np.empty(len(members), Placement.dtype)
        placements["stream_start"], placements["stream_end"] = starts, starts + self._lengths
        _, placements["image_start"], placements["output_start"] = (ends - sizes).T
        self._failures: ib.Array = np.full(len(members), NO_FAILURE)
        self._tables = self.defer(self.headers, self.placements, self._failures)
        self._arrays: RasterChunk | None = None

    @property
    def arrays(self) -> RasterChunk:
        """The device's arrays. Reading this uploads the tables, unless an earlier upload has taken them."""
        if self._arrays is None:
            samples = self.image_bytes.view(dtype_of(self.headers["shape"][0]))
            self._arrays = RasterChunk(self.data, samples, *self.resolve(self._tables))
        return self._arrays

    def __len__(self) -> int:
        return len(self.members)

    def stage(self, lengths: ib.Array) -> tuple[ib.Array, ib.Array, ib.Array]:
        """Return a staging buffer of whole words, and the start and the length of each stream in it."""
        return *stage(self.decoder.job.files.contents, self.device, self.members), lengths

    def upload_streams(self) -> ib.Array:
        """Return the device's copy of `host_data`."""
        return self.send(self.host_data, in_words=True)

    def stream_chunk(self, capacities: ib.Array | None = None, out: ib.Array | None = None) -> StreamChunk:
        """Return the streams for a `Decompressor`, with outputs of these sizes in `out` or a new buffer.

        Without `capacities`, their outputs are the images themselves.
        """
        starts, lengths = self.placements["stream_start"], self._lengths
        if capacities is None:
            shapes = self.headers["shape"]
            sizes = samples_in(shapes) * shapes["itemsize"]
            streams, out = stream_table(starts, lengths, sizes)[0], self.image_bytes
            streams["out_start"] = self.placements["image_start"]
        else:
            streams, size = stream_table(starts, lengths, capacities)
            out = ib.empty(size, np.uint8, self.device) if out is None else out[:size]
        return StreamChunk(self, self.host_data, self.data, streams, out)

    def row_grid(self, heights: ib.Array) -> tuple[int, int]:
        """Return a grid whose axis 0 is the image, and whose axis 1 divides so many rows of each."""
        blocks = -(-int(heights.max()) // _ROWS_PER_BLOCK)
        return len(self), min(blocks, _MAX_BLOCKS_PER_IMAGE, max(_MAX_BLOCKS // len(self), 1))

    def launch_whole(self) -> tuple[ib.Array, ib.Array]:
        """Do `launch`, but give the whole, interleaved images whatever the options ask for."""
        self._decode()
        return self._on_job_device(self.image_bytes), self.placements["image_start"]

    def launch(self) -> tuple[ib.Array, ib.Array]:
        if not (output_bytes := self._totals[_OUTPUT]):
            return self.launch_whole()
        self._decode()
        pixels = self._allocate(output_bytes, False)
        launch = _copy_regions[self.row_grid(self.headers["output_shape"]["height"]), self.output_threads]
        launch(pixels.view(self.arrays.samples.dtype), self.arrays, self.decoder.job.options.planar)
        return self._on_job_device(pixels), self.placements["output_start"]

    def _decode(self) -> None:
        self.data, size = self.upload_streams(), self._totals[_WHOLE] + self.spare_bytes
        self.image_bytes = self._allocate(size, self.decoder.job.options.partial)
        self.decoder.decode(self)
        self._failures = self.fetch(self.arrays.failures)

    def _allocate(self, size: int, is_zeroed: bool) -> ib.Array:
        return (ib.zeros if is_zeroed else ib.empty)(size, np.uint8, self.device)

    def _on_job_device(self, pixels: ib.Array) -> ib.Array:
        return pixels

    def collect(self) -> None:
        job, has_failed = self.decoder.job, self._failures != NO_FAILURE
        if np.count_nonzero(has_failed) and not job.options.partial:
            failed = self.members[has_failed]
            job.offsets[failed], job.error_codes[failed] = unpack_failure(self._failures[has_failed])


class UploadedChunk(HostChunk):
    """A chunk that host threads decode for a GPU, because they are quicker. The GPU gets only its pixels.

    Its `device` is the CPU until it has been launched. Then it is the job's, for the work on the pixels.
    """

    def __init__(self, decoder: RasterDecoder, members: ib.Array) -> None:
        super().__init__(decoder, members, "cpu")
        self.output_threads = 1

    def _allocate(self, size: int, is_zeroed: bool) -> ib.Array:
        pixels = staging_buffer(size, self.decoder.job.device)
        if is_zeroed:
            pixels[:] = 0
        return pixels

    def _on_job_device(self, pixels: ib.Array) -> ib.Array:
        Chunk.__init__(self, self.decoder.job.device)  # As an uploader for the CPU it has held nothing.
        return self.send(pixels)


@ib.kernel
def _apply_options(headers: ib.Array, sizes: ib.Array, regions: ib.Array, options_record: ib.Array) -> None:
    """Check each header against the options and the limits, and work out what its image needs.

    At first `sizes` has only the lengths of the streams. A file that is not to be decoded needs nothing.
    """
    index = ib.global_id()
    length, sizes[index, _STREAM] = sizes[index, _STREAM], 0
    header, options = headers[index], options_record[0].copy()
    shape = header.shape.copy()
    shape.itemsize, shape.signed = wide_itemsize_for(shape.bits), shape.signed or shape.is_float
    has_size = min(shape.height, shape.width, shape.channels) > 0
    has_type = shape.bits in (16, 32, 64) if shape.is_float else 1 <= shape.bits <= 64
    header.shape, header.described = shape, not header.error_code and has_size and has_type
    if header.error_code or (header.described and options.only_describe):
        return
    region = Rect(0, 0, shape.width, shape.height)
    if len(regions) and regions[index, 2]:
        region = Rect(*(regions[index, k] for k in (1, 0, 3, 2)))
    if length > MAX_FILE_BYTES:
        header.fail(CommonError.FILE_SIZE, 0)
    elif not has_size:
        header.fail(RasterError.NO_SIZE, 0)
    elif not has_type:
        header.fail(RasterError.SAMPLE_TYPE, 0)
    elif region.empty:
        header.fail(CommonError.NO_PIXELS, 0)
    elif region.x1 > shape.width or region.y1 > shape.height:
        header.fail(CommonError.REGION, 0)
    elif options.max_bytes // shape.height // shape.width // shape.channels < shape.itemsize:
        header.fail(CommonError.WHOLE_IMAGE_SIZE, 0)  # The product itself could overflow.
    elif options.reduce > 0:
        header.fail(CommonError.NO_REDUCTION, 0)
    elif options.color == ColorOverride.YCBCR and shape.channels < 3:
        header.fail(CommonError.NOT_YCBCR, 0)
    elif shape.channels >= 3 and options.wants_rgb(0):
        header.fail(RasterError.YCBCR, 0)
    else:
        sizes[index, _STREAM], sizes[index, _WHOLE] = length, round_up(shape.size, PLANE_ALIGNMENT)
        is_copied = options.planar or region.height < shape.height or region.width < shape.width
        shape.height, shape.width = region.height, region.width
        if is_copied:
            sizes[index, _OUTPUT] = shape.channels * _plane_samples(shape) * shape.itemsize
        header.region, header.output_shape = region, shape
        header.variants = shape.itemsize << 3 | shape.is_float << 2 | shape.signed << 1 | is_copied


@ib.function
def _plane_samples(shape: OutputShape) -> int:
    """Return the distance between the planes of a planar image."""
    return int(round_up(shape.height * shape.width * shape.itemsize, PLANE_ALIGNMENT)) // shape.itemsize


@ib.kernel
def _copy_regions(out: ib.Array, chunk: RasterChunk, planar: bool) -> None:
    """Copy the wanted part of each image. Axis 0 of the grid is the image, and axis 1 divides its rows."""
    index = ib.block_id(0)
    shape, region = chunk.headers[index].output_shape.copy(), chunk.headers[index].region.copy()
    source = chunk.image(index)[region.y0 : region.y1, region.x0 : region.x1]
    target = out[chunk.placements[index].output_start // shape.itemsize :]
    pixel_step, channel_step = (1, _plane_samples(shape)) if planar else (shape.channels, 1)
    for y in range(ib.block_id(1), shape.height, ib.grid_size(1)):
        for x in range(ib.thread_id(), shape.width, ib.block_size()):
            for c in range(shape.channels):
                target[(y * shape.width + x) * pixel_step + c * channel_step] = source[y, x, c]
