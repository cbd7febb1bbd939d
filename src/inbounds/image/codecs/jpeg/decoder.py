"""JPEG files in a batch."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.chunk import JpegChunk, scratch_bytes, sections_for
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS, Need, Plane
from inbounds.image.codecs.jpeg.headers.layout import Tables
from inbounds.image.codecs.jpeg.headers.parser import Summary, read_headers
from inbounds.image.codecs.jpeg.image_info import components_in, describe
from inbounds.image.codecs.jpeg.launch_config import config_for
from inbounds.image.codecs.jpeg.prefetch import load_headers
from inbounds.image.codecs.jpeg2000.limits import MAX_FILE_BYTES
from inbounds.image.core.decoder import Chunk, Decoder, Task
from inbounds.image.core.request import as_record
from inbounds.image.io.inputs import JPEG_SIGNATURE
from inbounds.image.io.sparse import SparseFile
from inbounds.image.metadata import ComponentInfo, ImageInfo

_ROOM = sections_for(1, [1] * len(Need))
_UNWRITTEN = _ROOM.of(ib.empty(_ROOM.size, np.uint8))[1:7]
"""Stand-ins of the right types for the tables that the survey does not write."""


class JpegDecoder(Decoder):
    def __init__(self, task: Task, members: ib.Array | None) -> None:
        self.form = form = config_for(task.device)
        self.chunks_in_flight, self.output_threads = form.chunks_in_flight, form.output_threads
        self._requests, self._grains = as_record(task.request), form.grains()
        super().__init__(task, members)

    def _load_headers(self, file: SparseFile) -> None:
        """A scan has no index, so any decoding reads the whole file."""
        if file.read(0, 2) != JPEG_SIGNATURE:
            return
        if self.task.request.only_describe or file.size > MAX_FILE_BYTES:
            load_headers(file)
        else:
            file.read(0, file.size)

    def _survey(
        self, files: list[Any], regions: ib.Array, members: ib.Array | slice
    ) -> tuple[ib.Array, ib.Array]:
        count = len(files)
        summaries, needs = np.zeros(count, Summary.dtype), np.zeros((count, len(Need)), np.int64)
        tables = Tables(np.empty(MAX_COMPONENTS * count, Plane.dtype), *_UNWRITTEN)
        inputs = files, self._given(members), regions, self._requests, self._grains
        read_headers.forall(count)(tables, summaries, needs, np.arange(count), *inputs, False)
        return summaries, needs

    def _given(self, members: ib.Array | slice) -> list[bytes]:
        given = self.task.tables
        if len(given) == 1 or isinstance(members, slice):
            return given
        return list(map(given.__getitem__, members.tolist()))

    def shares(self, keeps_pixels: bool) -> ib.Array:
        scratch = scratch_bytes(self.needs) + (0 if keeps_pixels else self.needs[:, Need.PIXEL_BYTES])
        inputs = self.needs[:, Need.BYTES]
        return np.maximum(inputs / self.form.chunk_bytes, scratch / self.form.chunk_scratch)

    def plan(self, members: ib.Array) -> Chunk:
        with ib.span("scans"):
            variants, files = int(self.summaries["variants"][members[0]]), self.task.contents_of(members)
            chunk = JpegChunk(self.task, self.form, members, self.needs[members], variants)
            inputs = files, self._given(members), self.task.regions, self._requests, self._grains
            launch = read_headers.forall(len(members))
            launch(chunk.tables, self.summaries, chunk.starts.copy(), members, *inputs, True)
            chunk.fill(files, self._grains)
        return chunk

    def sizes(self) -> ib.Array:
        frames = self.summaries["frame"]
        return np.stack([frames["height"], frames["width"]], axis=1)

    def may_be_cmyk(self) -> ib.Array:
        return self.summaries["shown"]["channels"] == 4

    def describe(self, index: int) -> ImageInfo:
        return describe(self.task.files.contents[index], self.summaries[index])

    def planes(self, index: int) -> tuple[ComponentInfo, ...]:
        summary = self.summaries[index]
        region, reduce = summary["picture"].item()[:2]
        return components_in(region, reduce, self.task.files.contents[index], summary["frame"])
