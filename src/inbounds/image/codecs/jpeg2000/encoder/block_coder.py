"""Launches the block encoders on a chunk's coefficients, and downloads the coded blocks."""

import numpy as np

import inbounds as ib
from inbounds.batching.scheduler import ChunkTask
from inbounds.batching.staging import Uploader
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import (
    SLOT_ALIGNMENT,
    CodedBlock,
    TaskTotal,
    compact_slots,
)
from inbounds.image.codecs.jpeg2000.encoder.chunk_layout import ChunkLayout
from inbounds.image.codecs.jpeg2000.encoder.ht import cleanup_serial, cleanup_warp
from inbounds.image.codecs.jpeg2000.encoder.ht.sigprop_magref import encode_sigprop_magref
from inbounds.image.codecs.jpeg2000.encoder.part1.bit_planes import (
    BlockStatistic,
    measure_distortion_gains,
    slice_planes,
    work_keys,
)
from inbounds.image.codecs.jpeg2000.encoder.part1.block_encoder import encode_planes
from inbounds.image.codecs.jpeg2000.part1.block_style import WORK_KEYS
from inbounds.kernels import counting_order


class BlockCoder(Uploader):
    """Encodes the code-blocks of one chunk with the HT or the Part 1 block coder."""

    coded: ib.Array
    data: ib.Array
    starts: ib.Array
    """The offset in `data` of each block's bytes."""

    def __init__(self, layout: ChunkLayout) -> None:
        super().__init__(layout.device)
        self._config = layout.config
        self._is_truncated = layout.is_truncated
        self._totals = layout.totals
        self.tasks, self._tasks = layout.tasks, layout.device_tasks
        self._slots = ib.empty(self._totals[TaskTotal.SLOT_BYTES], np.uint8, self.device)
        self.pass_lengths = self.gains = np.empty(0, np.int32)
        """If blocks can be truncated, the bytes needed up to each pass, and the error that it removes."""

    def encode_ht(self, coefficients: ib.Array) -> ChunkTask:
        count = len(self.tasks)
        coded = ib.empty(count, CodedBlock.dtype, self.device)
        arguments = self._slots, coded, coefficients, self._tasks
        with ib.span("code-blocks"):
            if self._config.lanes == 1:
                cleanup_serial.encode_cleanup.forall(count)(*arguments)
            else:
                cleanup_warp.encode_cleanup[-(-count // cleanup_warp.WARPS), 32 * cleanup_warp.WARPS](
                    *arguments
                )
            if self._totals[TaskTotal.REFINED]:
                encode_sigprop_magref.forall(count)(*arguments)
        return self._download(coded)

    def encode_part_1(self, coefficients: ib.Array) -> ChunkTask:
        config, count, device = self._config, len(self.tasks), self.device
        scratch = ib.empty(self._totals[TaskTotal.SCRATCH_WORDS], np.uint32, device)
        statistics = ib.zeros((count, len(BlockStatistic)), np.int32, device)
        with ib.span("bit-planes"):
            slice_planes[count, config.output_threads](scratch, statistics, coefficients, self._tasks)
        found = self.fetch(statistics)
        yield None

        keys, order = np.empty(count, np.uint16), np.empty(count, np.int32)
        work_keys.forall(count)(keys, found, self.tasks)
        counting_order(order, keys, WORK_KEYS)
        busy = int(np.count_nonzero(found[:, BlockStatistic.PLANES]))
        coded = ib.zeros(count, CodedBlock.dtype, device)
        pass_lengths, gains = (
            ib.zeros(self._totals[TaskTotal.PASSES] * self._is_truncated, np.int32, device) for _ in range(2)
        )
        with ib.span("code-blocks"):
            if busy:
                grid, per_warp = config.part_1_grid(busy, device)
                order = self.upload(order[:busy])
                encode_planes[grid](
                    self._slots, coded, pass_lengths, scratch, statistics, self._tasks, order, per_warp
                )
            if self._is_truncated:
                measure_distortion_gains[count, config.output_threads](
                    gains, scratch, statistics, coefficients, self._tasks
                )
                self.pass_lengths, self.gains = self.fetch(pass_lengths), self.fetch(gains)
        del scratch, coefficients
        yield from self._download(coded)

    def _download(self, coded: ib.Array) -> ChunkTask:
        """Compact and download the coded blocks. The download is only queued when this generator ends."""
        self.coded = self.fetch(coded)
        yield None
        if self.host_memory:
            self.data, self.starts = self._slots, self.tasks["slot"].copy()
            return
        self.starts = np.zeros(len(coded) + 1, np.int64)
        np.cumsum(
            self.coded["length"] + (SLOT_ALIGNMENT - 1) & -SLOT_ALIGNMENT, dtype=np.int64, out=self.starts[1:]
        )
        data = ib.empty(int(self.starts[-1]), np.uint8, self.device)
        share = self._config.code_blocks_per_block
        with ib.span("compaction"):
            launch = compact_slots[-(-len(coded) // share), (self._config.lanes, share)]
            launch(data, self._slots, self.upload(self.starts), self._tasks)
        self.data = self.fetch(data)
        del self._slots
