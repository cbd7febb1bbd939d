"""All that follows from the headers of a chunk's files. Chunks of the same shapes can share it."""

import functools

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.chunk_plan import Plan
from inbounds.image.codecs.jpeg2000.decoder import Jpeg2000Decoder
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import Task, Total, make_tasks
from inbounds.image.codecs.jpeg2000.encoder.codestream.file_layout import Grid, Outline, outline
from inbounds.image.core.staging import Uploader, staging_buffer

_HEADER_BYTES, _TILE_BYTES, _ITEM_BYTES = 256, 32, 8  # An item is a packet or a code-block.


class Blueprint(Uploader):
    def __init__(self, decoder: Jpeg2000Decoder, plan: Plan, is_recoded: bool, is_truncated: bool) -> None:
        super().__init__(decoder.job.device)
        self._decoder, self.form, self.plan, self.is_truncated = decoder, decoder.form, plan, is_truncated
        staged, totals = (
            staging_buffer(len(plan.blocks) * Task.dtype.itemsize, self.device),
            np.empty(len(Total), np.int64),
        )
        self.tasks = staged.view(Task.dtype)
        make_tasks.forall(1)(self.tasks, totals, plan.blocks, is_recoded, is_truncated)
        self.totals: list[int] = totals.tolist()
        self.device_tasks = self.send(staged).view(Task.dtype)

    @functools.cached_property
    def wavelet_tables(self) -> list[ib.Array]:
        """The levels, outputs and strips, on the device."""
        return self.plan.sections.views(self.send(self.plan.staging))[1:4]

    @functools.cached_property
    def outlines_and_grids(self) -> tuple[ib.Array, ib.Array]:
        plan, members = self.plan, self.plan.members
        outlines = np.empty(len(members), Outline.dtype)
        grids = np.zeros((len(plan.tables.precincts), 4), Grid.dtype)
        header_infos, section_sizes = (
            self._decoder.header_infos[members],
            self._decoder.section_sizes[members],
        )
        with ib.span("packets"):
            outline.forall(len(members))(
                outlines, grids, plan.tables, header_infos, plan.starts, section_sizes, plan.files
            )
        return outlines, grids

    @functools.cached_property
    def usual_rooms(self) -> ib.Array:
        """The bytes and splices that are nearly always enough for each file's draft, if it has one layer."""
        section_sizes = self._decoder.section_sizes[self.plan.members]
        tiles, packets, blocks = section_sizes[:, [Section.TILES, Section.PRECINCTS, Section.BLOCKS]].T
        headers = self.outlines_and_grids[0]["main"]["end"] + _HEADER_BYTES + _TILE_BYTES * tiles
        return np.stack([headers + _ITEM_BYTES * (packets + blocks), blocks], axis=1)
