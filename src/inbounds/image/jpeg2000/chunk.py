"""Some files that are decoded together: one buffer, one upload and a handful of launches."""

from itertools import accumulate

import numpy as np

import inbounds as ib
from inbounds.image.jpeg2000.batch import Batch
from inbounds.image.jpeg2000.codestream.ledger import Tables
from inbounds.image.jpeg2000.codestream.plan import plan
from inbounds.image.jpeg2000.codestream.precincts import Precinct, Resolution, Tile
from inbounds.image.jpeg2000.forms import Work
from inbounds.image.jpeg2000.problems import Problem
from inbounds.image.jpeg2000.tables import (
    IRREVERSIBLE,
    ITEMSIZES,
    NEEDS,
    REVERSIBLE,
    STAGES,
    WIDE,
    CodeBlock,
    Level,
    Need,
    Output,
    Stage,
    Strip,
)
from inbounds.kernels import concatenate

_UNDAMAGED = np.iinfo(np.int64).max
_SECTION_ALIGNMENT = 256
_SECTIONS = (np.dtype(np.uint8), CodeBlock.dtype, Level.dtype, Output.dtype, Strip.dtype, np.dtype(np.int64))
"""The types in the buffer, in the order of `Work`'s arrays."""
_HOST_TABLES = {
    Need.TILES: Tile.dtype,
    Need.RESOLUTIONS: Resolution.dtype,
    Need.PRECINCTS: Precinct.dtype,
    Need.TAG_NODES: np.dtype(np.uint8),
}

_UNIT_BYTES = np.zeros(NEEDS, np.int64)
_UNIT_BYTES[: Need.OUTPUTS + 1] = [dtype.itemsize for dtype in _SECTIONS[: Need.OUTPUTS + 1]]
_UNIT_BYTES[[Need.PAIRS, Need.COEFFICIENTS]] = 4
_UNIT_BYTES[Need.STRIPS :] = Strip.dtype.itemsize


def scratch_bytes(needs: ib.Array) -> ib.Array:
    """A bound on the device memory that each file takes while it is decoded, its pixels aside."""
    return needs @ _UNIT_BYTES


class Chunk:
    """Making one stages its files and writes their tables; a bad packet header shows in the batch's problems."""

    def __init__(self, batch: Batch, members: ib.Array, device: str) -> None:
        self.batch, self.members, self.device = batch, members, device
        needs = batch.needs[members]
        ends = needs.cumsum(axis=0)
        self.starts = ends - needs
        self.totals: list[int] = ends[-1].tolist()
        self.stage_starts = list(accumulate(self.totals[Need.STRIPS :], initial=0))

        counts = (*self.totals[: Need.OUTPUTS + 1], self.stage_starts[-1], len(members))
        self.sections, size = [], 0
        for count, dtype in zip(counts, _SECTIONS, strict=True):
            self.sections.append((slice(size, size + count * dtype.itemsize), dtype))
            size += count * dtype.itemsize + -count * dtype.itemsize % _SECTION_ALIGNMENT
        self.staging = ib.empty(size, np.uint8) if device == "cpu" else ib.pinned(size, np.uint8)
        self._plan()

    def _split(self, buffer: ib.Array) -> list[ib.Array]:
        return [buffer[span].view(dtype) for span, dtype in self.sections]

    def _plan(self) -> None:
        data, *for_device, self.damage = self._split(self.staging)
        self.damage[:] = _UNDAMAGED
        counters = self.starts.copy()
        counters[:, Need.STRIPS :] += self.stage_starts[:-1]
        contents = list(map(self.batch.files.contents.__getitem__, self.members.tolist()))
        concatenate(data, contents, self.starts[:, Need.BYTES].copy())
        tables = Tables(
            *for_device, *(np.empty(self.totals[need], dtype) for need, dtype in _HOST_TABLES.items())
        )
        launch = plan.forall(len(self.members))
        launch(tables, self.batch.summaries, counters, self.members, data, *self.batch.form.strip_size)

    def launch(self) -> ib.Array:
        """Queue the upload, the decoding and the return of the verdicts. Gives the buffer of pixels."""
        buffer = self.staging
        if self.device != "cpu":
            buffer = ib.empty(len(self.staging), np.uint8, self.device)
            ib.copy(buffer, self.staging, wait=False)
        work = Work(self.device, *self._split(buffer), pair_words=self.totals[Need.PAIRS])
        pixels = ib.empty(self.totals[Need.PIXEL_BYTES], np.uint8, self.device)

        variants = int(self.batch.summaries["variants"][self.members[0]])
        views = [pixels.view(f"u{size}") for size in (1, 2, 4) if variants & ITEMSIZES & size]
        if variants & REVERSIBLE:
            self._decode(work, np.int32 if variants & WIDE else np.int16, views)
        if variants & IRREVERSIBLE:
            self._decode(work, np.float32, views)
        if self.device != "cpu":
            ib.copy(self.damage, work.damage, wait=False)
        return pixels

    def _decode(self, work: Work, dtype: type[np.generic], pixel_views: list[ib.Array]) -> None:
        form = self.batch.form
        coefficients = ib.empty(self.totals[Need.COEFFICIENTS], dtype, self.device)
        form.decode_blocks(work, coefficients)
        for stage in reversed(range(STAGES)):
            if self.stage_starts[stage] == self.stage_starts[stage + 1]:
                continue
            strips = work.strips[self.stage_starts[stage] : self.stage_starts[stage + 1]]
            if stage >= Stage.LEVEL:
                form.invert_level(work, coefficients, strips)
            elif stage == Stage.OUTPUT:
                for pixels in pixel_views:
                    form.write_outputs(work, coefficients, strips, pixels)
            else:
                channels = 1 if stage == Stage.FUSED_GREY else 3
                form.invert_to_pixels(work, coefficients, strips, pixel_views[0], channels)

    def collect(self) -> None:
        """Add the invalid code-blocks to the batch's problems. The launches must have finished."""
        (damaged,) = (self.damage != _UNDAMAGED).nonzero()
        if len(damaged):
            files = self.members[damaged]
            self.batch.problems[files] = Problem.CODE_BLOCK
            self.batch.summaries["offset"][files] = self.damage[damaged] - self.starts[damaged, Need.BYTES]
