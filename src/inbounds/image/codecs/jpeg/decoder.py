"""The JPEG codec's side of the `Decoder` interface."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.batching.streams import Streams
from inbounds.image.codecs.jpeg.chunk import JpegChunk, scratch_bytes, sections_for
from inbounds.image.codecs.jpeg.descriptors import (
    ARITHMETIC_CODING,
    MAX_COMPONENTS,
    PROGRESSIVE,
    SERIAL_ON_HOST,
    ComponentPlane,
    Section,
)
from inbounds.image.codecs.jpeg.headers.layout import JpegChunkTables
from inbounds.image.codecs.jpeg.headers.parser import HeaderInfo, parse_jpeg_headers
from inbounds.image.codecs.jpeg.image_info import components_in, describe
from inbounds.image.codecs.jpeg.launch_config import JpegParallelConfig, config_for
from inbounds.image.codecs.jpeg.prefetch import load_headers
from inbounds.image.core.decoder import Chunk, DecodeJob, Decoder
from inbounds.image.core.geometry import rows_of, unreduced
from inbounds.image.core.options import as_record
from inbounds.image.core.registry import Codec
from inbounds.image.io.sparse import SparseFile
from inbounds.image.metadata import ComponentInfo, ImageInfo

_SMALLEST_LAYOUT = sections_for(1, [1] * len(Section))
_UNUSED_TABLES = _SMALLEST_LAYOUT.views(ib.empty(_SMALLEST_LAYOUT.size, np.uint8))[1:7]
"""The header kernel writes these tables only when it plans a chunk. Before that it needs only their types."""


class JpegDecoder(Decoder):
    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        self.config = config = config_for(job.device)
        self.chunks_in_flight, self.output_threads = config.chunks_in_flight, config.output_threads
        self._options_record, self._work_size_rows = as_record(job.options), config.work_size_rows()
        tables = job.spec.options.get("tables") or b""
        self._tables: list[bytes] = tables if type(tables) is list else [tables]
        self._has_host_copy: ib.Array | None = None
        """Whether a file's coefficients are stored twice, on the host and on the GPU."""
        super().__init__(codec, job, members)
        if isinstance(config, JpegParallelConfig):
            self._share_with_host(config)

    def _share_with_host(self, config: JpegParallelConfig) -> None:
        """Mark the sound progressive and arithmetic files whose serial work the host will do."""
        variants = self.header_infos["variants"]
        (serial,) = (variants & (PROGRESSIVE | ARITHMETIC_CODING)).nonzero()
        if len(serial):
            serial = serial[self.job.error_codes[serial] == 0]
            sizes, is_arithmetic = (
                self.section_sizes[serial, Section.BYTES],
                variants[serial] & ARITHMETIC_CODING,
            )
            chosen = config.host_share(self.header_infos["serial_bytes"][serial], sizes, is_arithmetic)
            variants[serial[chosen]] |= SERIAL_ON_HOST
            self._has_host_copy = np.zeros(len(variants), bool)
            self._has_host_copy[serial[chosen]] = is_arithmetic[chosen]

    def load_headers(self, file: SparseFile) -> None:
        """A scan has no index, so decoding any part of the image reads the whole file."""
        if self.job.options.only_describe or file.size > MAX_FILE_BYTES:
            load_headers(file)
        else:
            file.read(0, file.size)

    def parse_headers(
        self, files: Streams, regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        count = len(files)
        header_infos = np.zeros(count, HeaderInfo.dtype)
        section_sizes = np.zeros((count, len(Section)), np.int64)
        tables = JpegChunkTables(np.empty(MAX_COMPONENTS * count, ComponentPlane.dtype), *_UNUSED_TABLES)
        inputs = self._kernel_inputs(files, members, regions)
        launch = parse_jpeg_headers.forall(count)
        launch(tables, header_infos, section_sizes, np.arange(count), *inputs, False)
        return header_infos, section_sizes

    def _kernel_inputs(self, files: Streams, members: ib.Array | slice, regions: ib.Array) -> tuple[Any, ...]:
        """Return the arguments that the header kernel only reads."""
        tables = self._tables
        if len(tables) > 1 and not isinstance(members, slice):
            tables = list(map(tables.__getitem__, members.tolist()))
        checks_whole = bool(self.job.spec.options.get("check_whole"))
        return files, tables, regions, self._options_record, self._work_size_rows, checks_whole

    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        sizes, config = self.section_sizes, self.config
        scratch = scratch_bytes(sizes) + (0 if keeps_pixels else sizes[:, Section.PIXEL_BYTES])
        if self._has_host_copy is not None:
            scratch <<= self._has_host_copy
        return np.maximum(sizes[:, Section.BYTES] / config.chunk_bytes, scratch / config.chunk_scratch)

    def plan(self, members: ib.Array) -> Chunk:
        with ib.span("scans"):
            variants, files = int(self.header_infos["variants"][members[0]]), self.job.contents_of(members)
            kind = (
                load(".codecs.jpeg.arithmetic_chunk:ArithmeticChunk")
                if variants & ARITHMETIC_CODING
                else JpegChunk
            )
            chunk: JpegChunk = kind(self.job, self.config, members, self.section_sizes[members], variants)
            inputs = self._kernel_inputs(files, members, self.job.regions)
            launch = parse_jpeg_headers.forall(len(members))
            launch(chunk.tables, self.header_infos, chunk.starts.copy(), members, *inputs, True)
            chunk.fill(files, self._work_size_rows)
        return chunk

    def sizes(self) -> ib.Array:
        frames = self.header_infos["frame"]
        return np.array([frames["height"], frames["width"]]).T

    def reduced_areas(self) -> ib.Array:
        selections = self.header_infos["selection"]
        reduce = selections["reduce"][:, None]
        return unreduced(-(-rows_of(selections["region"]) >> reduce), reduce, is_cosited=False)

    def coding_keys(self) -> list[ib.Array]:
        frames = self.header_infos["frame"]
        return [frames["marker"], frames["precision"], self.header_infos["evidence"]]

    def describe(self, index: int) -> ImageInfo:
        return describe(self.job.files.contents[index], self.header_infos[index])

    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        info = self.header_infos[index]
        region, reduce = info["selection"].item()[:2]
        return components_in(region, reduce, self.job.files.contents[index], info["frame"])
