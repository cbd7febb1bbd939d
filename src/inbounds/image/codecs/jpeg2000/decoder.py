"""The side of the `Decoder` interface for JPEG 2000, both Part 1 and HTJ2K."""

import numpy as np

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.batching.streams import Streams
from inbounds.image.codecs.jpeg2000.chunk import Jpeg2000Chunk
from inbounds.image.codecs.jpeg2000.chunk_plan import NO_PARTS, ChunkPlan, scratch_bytes
from inbounds.image.codecs.jpeg2000.codestream.boxes import Upsampling
from inbounds.image.codecs.jpeg2000.codestream.channels import YCCK
from inbounds.image.codecs.jpeg2000.codestream.parser import HeaderInfo, parse_codestream_headers
from inbounds.image.codecs.jpeg2000.descriptors import PART_1_BLOCKS, SECTION_COUNT, Section
from inbounds.image.codecs.jpeg2000.image_info import components_in, describe
from inbounds.image.codecs.jpeg2000.launch_config import config_for
from inbounds.image.codecs.jpeg2000.precompile import while_parsing_headers, while_planning
from inbounds.image.codecs.jpeg2000.prefetch import load_headers
from inbounds.image.core.decoder import Chunk, DecodeJob, Decoder
from inbounds.image.core.geometry import rows_of, unreduced
from inbounds.image.core.options import as_record
from inbounds.image.core.registry import Codec
from inbounds.image.io.sparse import SparseFile, indices_by_file
from inbounds.image.metadata import ComponentInfo, ImageInfo

_UNDECLARED, _CMYK = -1, 12
_HT_CHUNKS = 2
"""The chunks in flight for HTJ2K, whose speed is bound by the host's work on each chunk.

Fewer and larger chunks then share the same scratch memory.
"""
_PART_1_FILL = 0.8
"""A chunk of Part 1 files ends with the file that fills this fraction of it.

Part 1 keeps every stream busy, and the pool then reserves about a fifth more than it lends.
"""


class Jpeg2000Decoder(Decoder):
    def __init__(self, codec: Codec, job: DecodeJob, members: ib.Array | None) -> None:
        self.config = config = config_for(job.device)
        self.options_record = as_record(job.options, config.strip_size)
        self.chunks_in_flight, self.output_threads = config.chunks_in_flight, config.output_threads
        super().__init__(codec, job, members)
        if not np.count_nonzero(self.header_infos["variants"] & PART_1_BLOCKS):
            self.chunks_in_flight = min(self.chunks_in_flight, _HT_CHUNKS)
        if job.spec.options and job.spec.options.get("replicate_chroma"):  # OpenJPEG does not interpolate.
            self.header_infos["container"]["upsampling"] = Upsampling.REPLICATED

    def load_headers(self, file: SparseFile) -> None:
        if self.job.options.only_describe or not _is_listed(file):
            load_headers(file, not self.job.options.only_describe)

    def _list_tile_parts(self, members: ib.Array | slice, header_infos: ib.Array) -> ib.Array:
        sparse = self.job.files.sparse
        if self.job.options.only_describe or not any(map(_is_listed, sparse.values())):
            return NO_PARTS
        members = np.arange(len(self.job.error_codes))[members]
        files = {file: at for file, at in indices_by_file(sparse, members).items() if _is_listed(file)}
        return load(".codecs.jpeg2000.listing:list_tile_parts")(self.job, files, members, header_infos)

    def parse_headers(
        self, files: Streams, regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        count = len(files)
        results = np.zeros(count, HeaderInfo.dtype), np.zeros((count, SECTION_COUNT), np.int64)
        self._listed_parts = listed = self._list_tile_parts(members, results[0])
        if files:
            arguments = *results, files, self.options_record, regions, listed, bool(self.job.options.partial)
            with while_parsing_headers(*arguments):
                parse_codestream_headers.forall(count)(*arguments)
        return results

    def chunk_cost(self, keeps_pixels: bool) -> ib.Array:
        variants, sizes = self.header_infos["variants"], self.section_sizes
        pixels = 0 if keeps_pixels else sizes[:, Section.PIXEL_BYTES]
        room = self.config.chunk_scratch * self.config.chunks_in_flight / self.chunks_in_flight
        costs = (scratch_bytes(sizes, variants) + pixels) / room
        if (is_part_1 := variants & PART_1_BLOCKS != 0).any():
            files_per_chunk = np.ceil(_PART_1_FILL / costs.clip(1e-9))
            # The small term keeps rounding from leaving the last of those files out.
            costs = np.maximum(costs, is_part_1 / (files_per_chunk + 1e-3))
        return np.maximum(sizes[:, Section.BYTES] / self.config.chunk_bytes, costs)

    def plan(self, members: ib.Array) -> Chunk | None:
        with (
            ib.span("packets"),
            while_planning(self.config, self.header_infos, self.section_sizes, members[0]),
        ):
            plan = ChunkPlan(self, self.options_record, members, self._listed_parts)
        return None if plan.has_errors else Jpeg2000Chunk(self, self.config, plan)

    def sizes(self) -> ib.Array:
        areas = self.header_infos["siz"]["area"]
        return np.stack([areas["y1"] - areas["y0"], areas["x1"] - areas["x0"]], axis=1)

    def reduced_areas(self) -> ib.Array:
        infos = self.header_infos
        areas = unreduced(rows_of(infos["wanted"]), infos["selection"]["reduce"][:, None], is_cosited=True)
        return areas - np.tile(rows_of(infos["siz"]["area"])[:, :2], 2)

    def coding_keys(self) -> list[ib.Array]:
        infos = self.header_infos
        coded = [infos["coded"][name] for name in ("channels", "bits", "signed")]
        # No column has all they say.
        boxes = (infos["container"]["brand"] != 0) * np.arange(1, len(infos) + 1)
        return [*coded, infos["evidence"], infos["reversible"], infos["is_ht"], boxes]

    def may_be_cmyk(self) -> ib.Array:
        boxes = self.header_infos["container"]
        return (boxes["brand"] != 0) & np.isin(boxes["color_space"], (_UNDECLARED, _CMYK, YCCK))

    def describe(self, index: int) -> ImageInfo:
        return describe(self.job, index, self.header_infos[index])

    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        info = self.header_infos[index]
        return components_in(info["selection"]["window"].item(), self.job.files.contents[index], info)


def _is_listed(file: SparseFile) -> bool:
    """Return whether it would cost too much to check every tile-part of this file for each region."""
    return file.source.is_remote or file.memo is not None or file.size > MAX_FILE_BYTES
