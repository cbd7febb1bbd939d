"""Decodes tiles with the `Decompressor` that has the codec's name."""

import numpy as np

import inbounds as ib
from inbounds.batching import features
from inbounds.batching.error_codes import ErrorCode
from inbounds.batching.streams import Streams, lengths_of
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.decompressor import decompressor_for
from inbounds.compression.error_codes import StreamError
from inbounds.image.codecs.raster import HostChunk, RasterChunk, RasterDecoder
from inbounds.image.codecs.tiff import predictors
from inbounds.image.core.decoder import DecodeJob
from inbounds.image.core.registry import Codec

_HORIZONTAL, _FLOATING_POINT = 2, 3
_WITHOUT_CHECKSUMS = "lzw", "packbits"
_BAND_ROWS, _MAX_BANDS = 16, 1024


class TileError(ErrorCode):
    SHORT = "damaged", "the data decompresses to fewer bytes than its pixels need"


class TileDecoder(RasterDecoder):
    """A header's `flags` are the rows that its stream should have, and its `data_offset` the rows in use.

    Its shape has the most rows that the stream may have.
    """

    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        self._decompressor = decompressor_for(codec.name, job.device)
        self.upload_bytes = self._decompressor.upload_bytes
        self._predictor = job.spec.options.get("predictor", 1)
        super().__init__(codec, job, members)

    def read_headers(self, headers: ib.Array, files: Streams) -> None:
        """Refuse streams that are too short for their pixels, and allot no more rows than one can fill."""
        super().read_headers(headers, files)
        shapes, lengths = headers["shape"], lengths_of(files)
        bounds = self.job.spec.row_bounds
        headers["flags"] = shapes["height"]
        in_use, most = (headers["flags"],) * 2 if bounds is None else bounds.T
        row_bytes = shapes["bits"] / 8 * shapes["width"] * shapes["channels"]
        possible = lengths * self._decompressor.max_ratio / row_bytes.clip(1)
        headers["data_offset"], shapes["height"] = in_use, np.clip(possible + 1, in_use, most)
        is_cut = lengths == 0 if self.job.options.partial else possible < in_use
        headers["error_code"][is_cut], headers["offset"][is_cut] = StreamError.TRUNCATED, lengths[is_cut]

    def scratch_bytes(self, lengths: ib.Array, image_bytes: ib.Array) -> ib.Array:
        planes = image_bytes * (self._predictor == _FLOATING_POINT)
        return planes + self._decompressor.scratch_bytes(lengths, image_bytes)

    def decode(self, chunk: HostChunk) -> None:
        shapes = chunk.headers["shape"]
        sizes = shapes["height"] * shapes["width"] * shapes["channels"] * shapes["itemsize"]
        streams = chunk.stream_chunk(sizes if self._predictor == _FLOATING_POINT else None)
        self._decompressor.decode(streams)
        has_checksums = self.codec.name not in _WITHOUT_CHECKSUMS
        _check_tiles.forall(len(chunk))(chunk.arrays, streams.arrays.outcomes, has_checksums)
        self._restore_samples(chunk, streams.arrays)

    def _restore_samples(self, chunk: HostChunk, outputs: ChunkArrays) -> None:
        shapes, tables = chunk.headers["shape"], (outputs.streams, outputs.outcomes, chunk.arrays.headers)
        samples = chunk.image_bytes.view(f"u{shapes['itemsize'][0]}")
        as_bytes, as_samples = predictors.Tiles(outputs.out, *tables), predictors.Tiles(samples, *tables)
        grid = len(chunk), min(-(-int(shapes["height"].max()) // _BAND_ROWS), _MAX_BANDS)
        blocks = grid, features.WIDE_BLOCK_THREADS if self._decompressor.runs_warps else 1
        if self.job.options.partial:
            predictors.clear_missing_rows[blocks](as_bytes)
        if self._predictor == _FLOATING_POINT:
            predictors.undo_differences[blocks](as_bytes)
            predictors.join_float_bytes[blocks](samples, chunk.arrays.placements, as_bytes)
            return
        if not samples.dtype.newbyteorder(self.job.spec.options.get("byte_order", "=")).isnative:
            predictors.swap_bytes[blocks](as_samples)
        if self._predictor == _HORIZONTAL:
            predictors.undo_differences[blocks](as_samples)


@ib.kernel
def _check_tiles(chunk: RasterChunk, outcomes: ib.Array, has_checksums: bool) -> None:
    """Fail the tiles that lack samples. As in libtiff, what follows them counts only for a checksum."""
    index = ib.global_id()
    header, outcome = chunk.headers[index].copy(), outcomes[index].copy()
    row_bytes = header.shape.size // header.shape.height
    is_full = outcome.size // row_bytes >= header.flags
    if outcome.error_code and (has_checksums or not is_full):
        chunk.fail(index, outcome.error_code, outcome.offset)
    elif not is_full and outcome.size != header.data_offset * row_bytes:
        chunk.fail(index, TileError.SHORT, len(chunk.stream(index)))
