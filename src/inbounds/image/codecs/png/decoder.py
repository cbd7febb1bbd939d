"""Queues the stages of PNG: gathering the IDAT data, inflating, checking, unfiltering and expanding."""

import numpy as np

import inbounds as ib
from inbounds.batching.streams import Streams
from inbounds.compression.decompressor import decompressor_for
from inbounds.compression.deflate.framing import MAX_RATIO
from inbounds.image.codecs import bands
from inbounds.image.codecs.png import description, expansion, idat, in_place, wavefront
from inbounds.image.codecs.png.error_codes import PngError
from inbounds.image.codecs.png.filters import unfilter_serially
from inbounds.image.codecs.png.headers import read_png_headers
from inbounds.image.codecs.png.layout import ColorType, PngChunk, PngHeader
from inbounds.image.codecs.raster import HostChunk, RasterChunk, RasterDecoder, UploadedChunk
from inbounds.image.core.decoder import Chunk, DecodeJob
from inbounds.image.core.error_codes import missing_frame_error
from inbounds.image.core.options import ContainerOptions
from inbounds.image.core.registry import Codec
from inbounds.image.metadata import ImageInfo

_SURPLUS_BYTES, _SURPLUS_SHIFT = 1024, 6
"""Inflation may pass the last row by so many bytes and a 64th, to reach the Adler-32 of a longer stream."""
_BYTES_PER_CODED_BYTE, _MAX_HOST_WORK = 6, 1 << 20
"""A host thread takes about a nanosecond for each byte of the rows, and six for each of the zlib stream.
A GPU takes over a millisecond for the smallest image."""


class PngDecoder(RasterDecoder):
    min_plans_ahead = 1  # Gathering a chunk's data takes longer than queueing its kernels.

    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        self.inflater = decompressor_for("zlib", job.device)
        super().__init__(codec, job, members)
        if job.containers and job.containers.frame:
            self._refuse_animations(job.containers.frame)

    def _refuse_animations(self, frame: int) -> None:
        """Give an error to each animation, for a frame after its first."""
        counts, error_codes = self.details["frames"], self.job.error_codes
        for index in np.flatnonzero((counts > 1) & (error_codes == 0)).tolist():
            if frame < counts[index]:
                error_codes[index] = PngError.LATER_FRAME
            else:
                self.job.fail(index, missing_frame_error(frame, counts[index]))

    def read_headers(self, headers: ib.Array, files: Streams) -> ib.Array:
        options, asked = self.job.options, self.job.containers or ContainerOptions()
        is_expanded = not (options.planar or asked.stored or self.job.spec.codec)  # TIFF has its own palette.
        max_ratio = 0 if options.only_describe or options.partial else MAX_RATIO
        details = np.empty(len(files), PngHeader.dtype)
        read_png_headers.forall(len(files))(
            headers, details, files, is_expanded, asked.keeps_depth, max_ratio
        )
        return details

    def scratch_bytes(self, lengths: ib.Array, image_bytes: ib.Array) -> ib.Array:
        headers = self.details
        capacities = self._capacities(headers)
        tables = headers["idat_count"] * idat.BYTES_PER_IDAT + headers["has_table"] * expansion.TABLE_BYTES
        inflating = capacities + self.inflater.scratch_bytes(headers["idat_bytes"], capacities)
        return tables + inflating + wavefront.edge_bytes(capacities) * self.inflater.runs_warps

    def _capacities(self, headers: ib.Array) -> ib.Array:
        sizes = headers["filtered_bytes"]
        sizes = sizes + (sizes >> _SURPLUS_SHIFT) + _SURPLUS_BYTES
        return np.minimum(sizes, headers["idat_bytes"] * MAX_RATIO)

    def plan(self, members: ib.Array) -> Chunk:
        if len(members) == 1:
            header = self.details[members[0]]
            if self.is_quicker_on_host(header):
                return _UploadedPngChunk(self, members)
            if min(header["filtered_bytes"], header["idat_bytes"] * MAX_RATIO) > bands.MIN_BYTES:
                chunk = _PngHostChunk(self, members)
                chunk.bands = in_place.Bands(header, int(self._capacities(header)))
                chunk.spare_bytes = chunk.bands.spare_bytes
                return chunk
        return _PngHostChunk(self, members)

    def is_quicker_on_host(self, header: np.void) -> bool:
        """Return whether a host thread decodes a file that is alone in its chunk sooner than a GPU does."""
        work = header["filtered_bytes"] + _BYTES_PER_CODED_BYTE * header["idat_bytes"]
        return not self._is_on_host and bool(work <= _MAX_HOST_WORK)

    def decode(self, chunk: HostChunk) -> None:
        assert isinstance(chunk, _PngHostChunk)
        details, is_partial = chunk.details, self.job.options.partial
        inflater = (
            decompressor_for("zlib", chunk.device) if isinstance(chunk, UploadedChunk) else self.inflater
        )
        samples, out = chunk.image_bytes, None
        if chunk.bands:  # No pixel is written until its band has been taken out.
            details["is_direct"], samples, out = False, samples[:0], samples[chunk.bands.start :]
        streams = chunk.stream_chunk(self._capacities(details), out)
        own = chunk.defer(details, chunk.tables, *vars(chunk.idats).values())
        inflater.decode(streams)
        arrays, (headers, tables, *idats) = chunk.arrays, chunk.resolve(own)
        raster = RasterChunk(arrays.data, samples, arrays.headers, arrays.placements, arrays.failures)
        png = PngChunk(raster, streams.arrays, headers)
        if not is_partial:
            idat.verify(png, idat.IdatTable(*idats), inflater.runs_warps)
        if inflater.runs_warps:
            wavefront.unfilter_in_bands(png, details, chunk.device)
        else:
            unfilter_serially[len(chunk), 1](png)
        parts = chunk.bands.take_out(chunk, png, details) if chunk.bands else [(png, details)]
        for part, part_details in parts:
            expansion.expand(chunk, part, part_details, tables, inflater.runs_warps)
            if is_partial and details["is_interlaced"].any():
                expansion.fill_missing_passes[len(chunk), chunk.output_threads](part)

    def may_be_cmyk(self) -> ib.Array:
        return np.zeros(len(self.details), bool)

    def gives_indices(self) -> ib.Array:
        return (self.details["color_type"] == ColorType.PALETTE) & ~self.details["is_expanded"]

    def describe(self, index: int) -> ImageInfo:
        return description.describe(self.job.files.contents[index], self.details[index])


class _PngHostChunk(HostChunk):
    """Only the zlib streams are staged. The rest of what the device needs is in tables."""

    bands: in_place.Bands | None = None
    """The plan for a large image, which is inflated in the memory of its result."""

    def stage(self, lengths: ib.Array) -> tuple[ib.Array, ib.Array, ib.Array]:
        files = self.decoder.job.contents_of(self.members)
        self.details = self.decoder.details.take(self.members)
        lengths = self.details["idat_bytes"]
        starts = lengths.cumsum() - lengths
        buffer, self.idats = idat.gather(files, self.details, starts, self.device)
        self.tables = expansion.make_tables(files, self.details)
        return buffer, starts, lengths


class _UploadedPngChunk(UploadedChunk, _PngHostChunk):
    pass
