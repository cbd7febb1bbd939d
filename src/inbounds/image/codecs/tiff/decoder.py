"""Decodes tiles with the `Decompressor` that has the codec's name, or with none."""

import contextlib
import functools

import numpy as np

import inbounds as ib
from inbounds.batching import features
from inbounds.batching.chunking import chunk_bytes
from inbounds.batching.error_codes import ErrorCode
from inbounds.batching.staging import staging_buffer
from inbounds.batching.streams import Streams, lengths_of
from inbounds.compression.chunk import ChunkArrays, StreamChunk
from inbounds.compression.decompressor import Decompressor, decompressor_for
from inbounds.compression.error_codes import StreamError
from inbounds.image.codecs import bands
from inbounds.image.codecs.raster import HostChunk, RasterChunk, RasterDecoder
from inbounds.image.codecs.tiff import predictors, unpacking
from inbounds.image.codecs.tiff.in_place import take_bands
from inbounds.image.codecs.tiff.packing import Packing
from inbounds.image.codecs.tiff.uncompressed import Uncompressed
from inbounds.image.core.decoder import DecodeJob
from inbounds.image.core.registry import Codec
from inbounds.image.core.shape import OutputShape, samples_in
from inbounds.image.io.early_uploads import EarlyUploads

_HORIZONTAL, _FLOATING_POINT = 2, 3
_WITHOUT_CHECKSUMS = "lzw", "packbits"
_PART_SHIFT = 16  # A stream's `variants` hold its part of the early uploads, above `RasterDecoder`'s bits.
_EARLY_COST = 1.25  # This leaves memory for the three parts that may reach beyond the chunks in flight.


class TileError(ErrorCode):
    SHORT = "damaged", "the data decompresses to fewer bytes than its pixels need"


class TileDecoder(RasterDecoder):
    """A header's `flags` are the rows that its stream should have, and its `data_offset` the rows in use.

    Its shape has the most rows that the stream may have.
    """

    keeps_given_shapes = True

    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        self.uploads: EarlyUploads | None = job.spec.options.get("uploads")
        self._decompressor = self.choose_decompressor(codec.name, job.device)
        self.upload_bytes = self._decompressor.upload_bytes
        self._predictor = job.spec.options.get("predictor", 1)
        assert job.spec.dtype is not None
        packing = job.spec.options.get("packing")
        self._is_packed, self._packing = bool(packing), Packing(*packing or [8 * job.spec.dtype.itemsize])
        super().__init__(codec, job, members)
        self._usual_bytes = StreamChunk.usual_bytes
        if self.uploads:
            assert isinstance(job.files.contents, ib.Slices)
            self._usual_bytes = chunk_bytes(job.files.contents.lengths, self.upload_bytes)
            self.header_infos["variants"] |= self.uploads.part_numbers(job.files.contents) << _PART_SHIFT

    def choose_decompressor(self, name: str, device: str) -> Decompressor:
        return Uncompressed(name, device) if name == "uncompressed" else decompressor_for(name, device)

    def read_headers(self, headers: ib.Array, files: Streams) -> None:
        """Refuse streams that are too short for their pixels, and allot no more rows than one can fill."""
        super().read_headers(headers, files)
        bounds = self.job.spec.row_bounds
        if bounds is None:
            bounds = headers["shape"]["height"].repeat(2).reshape(-1, 2)
        ratio, partial = self._decompressor.max_ratio, self.job.options.partial
        bounds = np.ascontiguousarray(bounds)
        _allot_rows.forall(1)(headers, lengths_of(files), bounds, self._packing, ratio, partial)

    def scratch_bytes(self, lengths: ib.Array, image_bytes: ib.Array) -> ib.Array:
        planes = image_bytes * (self._is_packed or self._predictor == _FLOATING_POINT)
        return planes + self._decompressor.scratch_bytes(lengths, image_bytes)

    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        return super().chunk_cost(keeps_pixels) * (_EARLY_COST if self.uploads else 1)

    def upload_shares(self, lengths: ib.Array) -> ib.Array:
        """The parts of early uploads already divide the batch."""
        return np.zeros(len(lengths)) if self.uploads else super().upload_shares(lengths)

    def plan(self, members: ib.Array) -> HostChunk:
        return TileChunk(self, members)

    def decode(self, chunk: HostChunk) -> None:
        sizes: ib.Array | None = None
        shapes = chunk.headers["shape"]
        if self._is_packed:
            extents = OutputShape(shapes["height"], shapes["width"], shapes["channels"])
            sizes = self._packing.stored_rows(extents.height) * self._packing.row_bytes(extents)
        elif self._predictor == _FLOATING_POINT:
            sizes = samples_in(shapes) * shapes["itemsize"]
        is_huge = (
            sizes is not None and len(chunk) == 1 and bands.MIN_BYTES < sizes[0] <= len(chunk.image_bytes)
        )
        streams = chunk.stream_chunk(sizes, chunk.image_bytes if is_huge else None)
        streams.usual_bytes = self._usual_bytes
        self._decompressor.decode(streams)
        if self.uploads:
            self.uploads.queue(_part_of(chunk) + 1)
        has_checksums = self.codec.name not in _WITHOUT_CHECKSUMS
        _check_tiles.forall(len(chunk))(chunk.arrays, streams.arrays.outcomes, self._packing, has_checksums)
        whole = streams.arrays, chunk.image_bytes, chunk.arrays.headers
        for part in take_bands(chunk, streams.arrays, self._packing) if is_huge else [whole]:
            (self._unpack_samples if self._is_packed else self._restore_samples)(chunk, *part)

    def _unpack_samples(
        self, chunk: HostChunk, outputs: ChunkArrays, images: ib.Array, headers: ib.Array
    ) -> None:
        shapes, packing = chunk.headers["shape"], self._packing
        samples = images.view(f"u{shapes['itemsize'][0]}")
        tiles = unpacking.PackedTiles(outputs, samples, headers, chunk.arrays.placements, packing)
        blocks = chunk.row_grid(shapes["height"]), self.output_threads
        # As in GDAL and tifffile, integers of other depths start with their top bit in both byte orders.
        has_byte_order = bool(shapes["is_float"][0]) or packing.bits in (16, 32, 64)
        is_little_endian = has_byte_order and self.job.spec.options["byte_order"] == "<"
        if self._predictor == _FLOATING_POINT:
            unpacking.undo_differences[blocks](tiles, True)
        unpacking.unpack_samples[blocks](tiles, is_little_endian, self._predictor == _FLOATING_POINT)
        if self._predictor == _HORIZONTAL:
            unpacking.undo_differences[blocks](tiles, False)

    def _restore_samples(
        self, chunk: HostChunk, outputs: ChunkArrays, images: ib.Array, headers: ib.Array
    ) -> None:
        order = self.job.spec.options.get("byte_order", "=")
        is_swapped = not chunk.arrays.samples.dtype.newbyteorder(order).isnative
        if not (is_swapped or self.job.options.partial or self._predictor in (_HORIZONTAL, _FLOATING_POINT)):
            return
        shapes, tables = chunk.headers["shape"], (outputs.streams, outputs.outcomes, headers)
        samples = images.view(f"u{shapes['itemsize'][0]}")
        as_bytes, as_samples = predictors.Tiles(outputs.out, *tables), predictors.Tiles(samples, *tables)
        grid = chunk.row_grid(shapes["height"])
        blocks = grid, features.WIDE_BLOCK_THREADS if self._decompressor.runs_warps else 1
        if self.job.options.partial:
            predictors.clear_missing_rows[blocks](as_bytes)
        if self._predictor == _FLOATING_POINT:
            predictors.undo_differences[blocks](as_bytes, *self._word_layout)
            predictors.join_float_bytes[blocks](samples, chunk.arrays.placements, as_bytes)
            return
        if is_swapped:
            predictors.swap_bytes[blocks](as_samples)
        if self._predictor == _HORIZONTAL:
            predictors.undo_differences[blocks](as_samples, *self._word_layout)

    @functools.cached_property
    def _word_layout(self) -> tuple[int, bool]:
        """The last arguments of `undo_differences`."""
        shapes = self.header_infos["shape"]
        channels = int(shapes["channels"][0])
        if not self._decompressor.runs_warps or channels > predictors.MAX_WORD_CHANNELS:
            return 0, False
        spare = shapes["width"] * shapes["itemsize"] % predictors.WORD_BYTES
        return channels, not np.count_nonzero(spare | shapes["channels"] - channels)


class TileChunk(HostChunk):
    decoder: TileDecoder

    def stage(self, lengths: ib.Array) -> tuple[ib.Array, ib.Array, ib.Array]:
        if self.decoder.uploads:
            self.decoder.uploads.wait_for_part(_part_of(self))
        data, starts, lengths = super().stage(lengths)
        if not self.decoder.job.spec.options.get("has_reversed_bits"):
            return data, starts, lengths
        unpacking.reverse_bits.forall(len(data))(copy := staging_buffer(len(data), self.device), data)
        return copy, starts, lengths

    def upload_streams(self) -> ib.Array:
        uploads = self.decoder.uploads
        if uploads and (data := uploads.copy_of(self.host_data)) is not None:
            return data
        return super().upload_streams()

    def send(self, buffer: ib.Array, in_words: bool = False) -> ib.Array:
        with self.decoder.uploads.stream if self.decoder.uploads else contextlib.nullcontext():
            return super().send(buffer, in_words=in_words)

    def launch(self) -> tuple[ib.Array, ib.Array]:
        try:
            return super().launch()
        except MemoryError:
            if self.decoder.uploads:  # The next attempt may need their memory.
                self.decoder.uploads.stop()
            raise


def _part_of(chunk: HostChunk) -> int:
    return int(chunk.headers["variants"][0]) >> _PART_SHIFT


@ib.kernel(checks="in_place", opt_level=1)
def _allot_rows(
    headers: ib.Array, lengths: ib.Array, bounds: ib.Array, packing: Packing, max_ratio: int, partial: bool
) -> None:
    for index in range(len(headers)):
        header, length, in_use, most = headers[index], lengths[index], bounds[index, 0], bounds[index, 1]
        shape = header.shape.copy()
        possible = ib.f64(length) * max_ratio / max(packing.row_bytes(shape), 1) * packing.down
        header.flags, header.data_offset = shape.height, in_use
        header.shape.height = int(min(max(possible + 1, in_use), most))
        if length == 0 if partial else possible < in_use:
            header.fail(StreamError.TRUNCATED, length)


@ib.kernel
def _check_tiles(chunk: RasterChunk, outcomes: ib.Array, packing: Packing, has_checksums: bool) -> None:
    """Fail the tiles that lack samples. As in libtiff, what follows them counts only for a checksum."""
    index = ib.global_id()
    header, outcome = chunk.headers[index].copy(), outcomes[index].copy()
    row_bytes = packing.row_bytes(header.shape)
    is_full = outcome.size // row_bytes >= packing.stored_rows(header.flags)
    if outcome.error_code and (has_checksums or not is_full):
        chunk.fail(index, outcome.error_code, outcome.offset)
    elif not is_full and outcome.size != packing.stored_rows(header.data_offset) * row_bytes:
        chunk.fail(index, TileError.SHORT, len(chunk.stream(index)))
