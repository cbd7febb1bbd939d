"""JPEG files in a batch."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.chunk import JpegChunk, scratch_bytes, sections_for
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS, ComponentPlane, Section
from inbounds.image.codecs.jpeg.headers.layout import JpegChunkTables
from inbounds.image.codecs.jpeg.headers.parser import HeaderInfo, parse_jpeg_headers
from inbounds.image.codecs.jpeg.image_info import components_in, describe
from inbounds.image.codecs.jpeg.launch_config import config_for
from inbounds.image.codecs.jpeg.prefetch import load_headers
from inbounds.image.core.decoder import Chunk, DecodeJob, Decoder
from inbounds.image.core.options import as_record
from inbounds.image.io.inputs import JPEG_SIGNATURE
from inbounds.image.io.sparse import SparseFile
from inbounds.image.limits import MAX_FILE_BYTES
from inbounds.image.metadata import ComponentInfo, ImageInfo

_ROOM = sections_for(1, [1] * len(Section))
_UNWRITTEN = _ROOM.views(ib.empty(_ROOM.size, np.uint8))[1:7]
"""Stand-ins of the right types for the tables that the survey does not write."""


class JpegDecoder(Decoder):
    def __init__(self, job: DecodeJob, members: ib.Array | None) -> None:
        self.config = config = config_for(job.device)
        self.chunks_in_flight, self.output_threads = config.chunks_in_flight, config.output_threads
        self._options_record, self._work_size_rows = as_record(job.options), config.work_size_rows()
        super().__init__(job, members)

    def _load_headers(self, file: SparseFile) -> None:
        """A scan has no index, so any decoding reads the whole file."""
        if file.read(0, 2) != JPEG_SIGNATURE:
            return
        if self.job.options.only_describe or file.size > MAX_FILE_BYTES:
            load_headers(file)
        else:
            file.read(0, file.size)

    def _survey(
        self, files: list[Any], regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        count = len(files)
        header_infos, section_sizes = (
            np.zeros(count, HeaderInfo.dtype),
            np.zeros((count, len(Section)), np.int64),
        )
        tables = JpegChunkTables(np.empty(MAX_COMPONENTS * count, ComponentPlane.dtype), *_UNWRITTEN)
        inputs = files, self._external_tables(members), regions, self._options_record, self._work_size_rows
        parse_jpeg_headers.forall(count)(
            tables, header_infos, section_sizes, np.arange(count), *inputs, False
        )
        return header_infos, section_sizes

    def _external_tables(self, members: ib.Array | slice) -> list[bytes]:
        external = self.job.tables
        if len(external) == 1 or isinstance(members, slice):
            return external
        return list(map(external.__getitem__, members.tolist()))

    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        scratch = scratch_bytes(self.section_sizes) + (
            0 if keeps_pixels else self.section_sizes[:, Section.PIXEL_BYTES]
        )
        inputs = self.section_sizes[:, Section.BYTES]
        return np.maximum(inputs / self.config.chunk_bytes, scratch / self.config.chunk_scratch)

    def plan(self, members: ib.Array) -> Chunk:
        with ib.span("scans"):
            variants, files = int(self.header_infos["variants"][members[0]]), self.job.contents_of(members)
            chunk = JpegChunk(self.job, self.config, members, self.section_sizes[members], variants)
            inputs = (
                files,
                self._external_tables(members),
                self.job.regions,
                self._options_record,
                self._work_size_rows,
            )
            launch = parse_jpeg_headers.forall(len(members))
            launch(chunk.tables, self.header_infos, chunk.starts.copy(), members, *inputs, True)
            chunk.fill(files, self._work_size_rows)
        return chunk

    def sizes(self) -> ib.Array:
        frames = self.header_infos["frame"]
        return np.stack([frames["height"], frames["width"]], axis=1)

    def may_be_cmyk(self) -> ib.Array:
        return self.header_infos["output_shape"]["channels"] == 4

    def describe(self, index: int) -> ImageInfo:
        return describe(self.job.files.contents[index], self.header_infos[index])

    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        info = self.header_infos[index]
        region, reduce = info["selection"].item()[:2]
        return components_in(region, reduce, self.job.files.contents[index], info["frame"])
