"""JPEG 2000 and HTJ2K files in a batch."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.chunk import Jpeg2000Chunk
from inbounds.image.codecs.jpeg2000.chunk_plan import Plan, scratch_bytes
from inbounds.image.codecs.jpeg2000.codestream.boxes import Upsampling
from inbounds.image.codecs.jpeg2000.codestream.channels import YCCK
from inbounds.image.codecs.jpeg2000.codestream.parser import Summary, survey
from inbounds.image.codecs.jpeg2000.descriptors import NEEDS, PART_1_BLOCKS, Need
from inbounds.image.codecs.jpeg2000.image_info import components_in, describe
from inbounds.image.codecs.jpeg2000.launch_config import config_for
from inbounds.image.codecs.jpeg2000.limits import MAX_FILE_BYTES
from inbounds.image.codecs.jpeg2000.precompile import beside_plan, beside_survey
from inbounds.image.codecs.jpeg2000.prefetch import load_headers
from inbounds.image.core.decoder import Chunk, Decoder, Task
from inbounds.image.core.request import as_record
from inbounds.image.io.sparse import SparseFile
from inbounds.image.metadata import ComponentInfo, ImageInfo

_UNDECLARED, _CMYK = -1, 12
_HT_CHUNKS = 2
"""HTJ2K is bound by the host's work on each chunk, so fewer and larger ones share the scratch memory."""
_PART_1_FILL = 0.8
"""A chunk ends with the file that takes it this far. Part 1 keeps every stream busy, and the pool then
reserves about a fifth more than it lends."""


class Jpeg2000Decoder(Decoder):
    def __init__(self, task: Task, members: ib.Array | None) -> None:
        self.form = form = config_for(task.device)
        self.requests, self.output_threads = as_record(task.request, form.strip_size), form.output_threads
        super().__init__(task, members)
        self.chunks_in_flight = form.chunks_in_flight
        if not np.count_nonzero(self.summaries["variants"] & PART_1_BLOCKS):
            self.chunks_in_flight = min(self.chunks_in_flight, _HT_CHUNKS)

    def _load_headers(self, file: SparseFile) -> None:
        load_headers(file, not self.task.request.only_describe and file.size <= MAX_FILE_BYTES)

    def _survey(
        self, files: list[ib.Array], regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        summaries, needs = np.zeros(len(files), Summary.dtype), np.zeros((len(files), NEEDS), np.int64)
        if files:
            with beside_survey(summaries, needs, files, self.requests, regions):
                survey.forall(len(files))(summaries, needs, files, self.requests, regions)
        return summaries, needs

    def shares(self, keeps_pixels: bool) -> ib.Array:
        variants, pixels = self.summaries["variants"], 0 if keeps_pixels else self.needs[:, Need.PIXEL_BYTES]
        room = self.form.chunk_scratch * self.form.chunks_in_flight / self.chunks_in_flight
        shares = (scratch_bytes(self.needs, variants) + pixels) / room
        if (is_part_1 := variants & PART_1_BLOCKS != 0).any():
            files = np.ceil(_PART_1_FILL / shares.clip(1e-9))
            shares = np.maximum(shares, is_part_1 / (files + 1e-3))  # so that rounding cannot leave one out
        return np.maximum(self.needs[:, Need.BYTES] / self.form.chunk_bytes, shares)

    def plan(self, members: ib.Array) -> Chunk | None:
        with ib.span("packets"), beside_plan(self.form, self.summaries, self.needs, members[0]):
            plan = Plan(self, self.requests, members)
        return None if plan.is_spoilt else Jpeg2000Chunk(self, self.form, plan)

    def replicate_chroma(self) -> None:
        """Do not interpolate it, as OpenJPEG does not. The files must be wanted whole."""
        self.summaries["container"]["upsampling"] = Upsampling.REPLICATED

    def sizes(self) -> ib.Array:
        areas = self.summaries["siz"]["area"]
        return np.stack([areas["y1"] - areas["y0"], areas["x1"] - areas["x0"]], axis=1)

    def may_be_cmyk(self) -> ib.Array:
        boxes = self.summaries["container"]
        return (boxes["brand"] != 0) & np.isin(boxes["colour_space"], (_UNDECLARED, _CMYK, YCCK))

    def describe(self, index: int) -> ImageInfo:
        return describe(self.task, index, self.summaries[index])

    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        summary = self.summaries[index]
        return components_in(summary["picture"]["window"].item(), self.task.files.contents[index], summary)
