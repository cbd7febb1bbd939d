"""JPEG 2000 and HTJ2K files in a batch."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.chunk import Jpeg2000Chunk
from inbounds.image.codecs.jpeg2000.chunk_plan import ChunkPlan, scratch_bytes
from inbounds.image.codecs.jpeg2000.codestream.boxes import Upsampling
from inbounds.image.codecs.jpeg2000.codestream.channels import YCCK
from inbounds.image.codecs.jpeg2000.codestream.parser import HeaderInfo, parse_codestream_headers
from inbounds.image.codecs.jpeg2000.descriptors import PART_1_BLOCKS, SECTION_COUNT, Section
from inbounds.image.codecs.jpeg2000.image_info import components_in, describe
from inbounds.image.codecs.jpeg2000.launch_config import config_for
from inbounds.image.codecs.jpeg2000.precompile import while_parsing_headers, while_planning
from inbounds.image.codecs.jpeg2000.prefetch import load_headers
from inbounds.image.core.decoder import Chunk, DecodeJob, Decoder
from inbounds.image.core.options import as_record
from inbounds.image.io.sparse import SparseFile
from inbounds.image.limits import MAX_FILE_BYTES
from inbounds.image.metadata import ComponentInfo, ImageInfo

_UNDECLARED, _CMYK = -1, 12
_HT_CHUNKS = 2
"""HTJ2K is bound by the host's work on each chunk, so fewer and larger ones share the scratch memory."""
_PART_1_FILL = 0.8
"""A chunk ends with the file that takes it this far. Part 1 keeps every stream busy, and the pool then
reserves about a fifth more than it lends."""


class Jpeg2000Decoder(Decoder):
    def __init__(self, job: DecodeJob, members: ib.Array | None) -> None:
        self.config = config = config_for(job.device)
        self.options_record, self.output_threads = (
            as_record(job.options, config.strip_size),
            config.output_threads,
        )
        super().__init__(job, members)
        self.chunks_in_flight = config.chunks_in_flight
        if not np.count_nonzero(self.header_infos["variants"] & PART_1_BLOCKS):
            self.chunks_in_flight = min(self.chunks_in_flight, _HT_CHUNKS)

    def _load_headers(self, file: SparseFile) -> None:
        load_headers(file, not self.job.options.only_describe and file.size <= MAX_FILE_BYTES)

    def _survey(
        self, files: list[ib.Array], regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        header_infos, section_sizes = (
            np.zeros(len(files), HeaderInfo.dtype),
            np.zeros((len(files), SECTION_COUNT), np.int64),
        )
        if files:
            with while_parsing_headers(header_infos, section_sizes, files, self.options_record, regions):
                parse_codestream_headers.forall(len(files))(
                    header_infos, section_sizes, files, self.options_record, regions
                )
        return header_infos, section_sizes

    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        variants, pixels = (
            self.header_infos["variants"],
            0 if keeps_pixels else self.section_sizes[:, Section.PIXEL_BYTES],
        )
        room = self.config.chunk_scratch * self.config.chunks_in_flight / self.chunks_in_flight
        shares = (scratch_bytes(self.section_sizes, variants) + pixels) / room
        if (is_part_1 := variants & PART_1_BLOCKS != 0).any():
            files = np.ceil(_PART_1_FILL / shares.clip(1e-9))
            shares = np.maximum(shares, is_part_1 / (files + 1e-3))  # so that rounding cannot leave one out
        return np.maximum(self.section_sizes[:, Section.BYTES] / self.config.chunk_bytes, shares)

    def plan(self, members: ib.Array) -> Chunk | None:
        with (
            ib.span("packets"),
            while_planning(self.config, self.header_infos, self.section_sizes, members[0]),
        ):
            plan = ChunkPlan(self, self.options_record, members)
        return None if plan.has_errors else Jpeg2000Chunk(self, self.config, plan)

    def replicate_chroma(self) -> None:
        """Do not interpolate it, as OpenJPEG does not. The files must be wanted whole."""
        self.header_infos["container"]["upsampling"] = Upsampling.REPLICATED

    def sizes(self) -> ib.Array:
        areas = self.header_infos["siz"]["area"]
        return np.stack([areas["y1"] - areas["y0"], areas["x1"] - areas["x0"]], axis=1)

    def may_be_cmyk(self) -> ib.Array:
        boxes = self.header_infos["container"]
        return (boxes["brand"] != 0) & np.isin(boxes["color_space"], (_UNDECLARED, _CMYK, YCCK))

    def describe(self, index: int) -> ImageInfo:
        return describe(self.job, index, self.header_infos[index])

    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        info = self.header_infos[index]
        return components_in(info["selection"]["window"].item(), self.job.files.contents[index], info)
