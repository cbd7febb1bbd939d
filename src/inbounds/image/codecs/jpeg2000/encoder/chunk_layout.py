"""The layout that follows from the headers of a chunk's files. Chunks of the same shapes can share it."""

import functools

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader, staging_buffer
from inbounds.image.codecs.jpeg2000.chunk_plan import ChunkPlan
from inbounds.image.codecs.jpeg2000.decoder import Jpeg2000Decoder
from inbounds.image.codecs.jpeg2000.descriptors import Section
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import BlockTask, TaskTotal, make_block_tasks
from inbounds.image.codecs.jpeg2000.encoder.codestream.file_layout import (
    FileLayout,
    PrecinctBlocks,
    find_file_layouts,
)

_HEADER_BYTES, _TILE_BYTES, _ITEM_BYTES = 256, 32, 8  # An item is a packet or a code-block.


class ChunkLayout(Uploader):
    """A chunk's block tasks, wavelet tables and file layouts."""

    def __init__(
        self, decoder: Jpeg2000Decoder, plan: ChunkPlan, is_recoded: bool, is_truncated: bool
    ) -> None:
        super().__init__(decoder.job.device)
        self._decoder, self.config, self.plan, self.is_truncated = decoder, decoder.config, plan, is_truncated
        staged = staging_buffer(len(plan.blocks) * BlockTask.dtype.itemsize, self.device)
        totals = np.empty(len(TaskTotal), np.int64)
        self.tasks = staged.view(BlockTask.dtype)
        make_block_tasks.forall(1)(self.tasks, totals, plan.blocks, is_recoded, is_truncated)
        self.totals: list[int] = totals.tolist()
        self.device_tasks = self.send(staged).view(BlockTask.dtype)

    @functools.cached_property
    def wavelet_tables(self) -> list[ib.Array]:
        """The levels, outputs and strips, on the device."""
        return self.plan.sections.views(self.send(self.plan.staging))[1:4]

    @functools.cached_property
    def file_layouts_and_grids(self) -> tuple[ib.Array, ib.Array]:
        plan, members = self.plan, self.plan.members
        file_layouts = np.empty(len(members), FileLayout.dtype)
        grids = np.zeros((len(plan.tables.precincts), 4), PrecinctBlocks.dtype)
        header_infos = self._decoder.header_infos[members]
        section_sizes = self._decoder.section_sizes[members]
        with ib.span("packets"):
            find_file_layouts.forall(len(members))(
                file_layouts, grids, plan.tables, header_infos, plan.starts, section_sizes, plan.files
            )
        return file_layouts, grids

    @functools.cached_property
    def skeleton_capacities(self) -> ib.Array:
        """The bytes and splices that nearly always suffice for each file's skeleton, if it has one layer."""
        section_sizes = self._decoder.section_sizes[self.plan.members]
        tiles, packets, blocks = section_sizes[:, [Section.TILES, Section.PRECINCTS, Section.BLOCKS]].T
        headers = self.file_layouts_and_grids[0]["main"]["end"] + _HEADER_BYTES + _TILE_BYTES * tiles
        return np.stack([headers + _ITEM_BYTES * (packets + blocks), blocks], axis=1)
