"""Builds the descriptor tables of a chunk of JPEG files, and launches the kernels that decode it."""

import numpy as np

import inbounds as ib
from inbounds.batching.staging import BufferLayout, staging_buffer
from inbounds.batching.streams import Streams
from inbounds.image.codecs.jpeg import descriptors
from inbounds.image.codecs.jpeg.buffers import JpegBuffers, cleared
from inbounds.image.codecs.jpeg.descriptors import (
    DHT_BYTES,
    MAX_COMPONENTS,
    UNDAMAGED,
    VECTOR_BLOCKS,
    ComponentPlane,
    JpegOutput,
    RestartInterval,
    Scan,
    ScanDamage,
    Section,
    Subsequence,
    SubsequenceGroup,
    WorkItem,
    unpack_damage,
)
from inbounds.image.codecs.jpeg.entropy.huffman import TABLE_WORDS, build_lookup_tables
from inbounds.image.codecs.jpeg.entropy.progressive import LocatedBlocks, decode_progressive
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.layout import JpegChunkTables
from inbounds.image.codecs.jpeg.headers.restart_intervals import split_scans
from inbounds.image.codecs.jpeg.launch_config import JpegLaunchConfig, JpegParallelConfig
from inbounds.image.codecs.jpeg.waves import Waves
from inbounds.image.core.decoder import Chunk, DecodeJob

_BYTE, _STEP, _WORD, _LONG = map(np.dtype, (np.uint8, np.uint16, np.uint32, np.int64))
_ERROR_CODES = {
    ScanDamage.SHORT: JpegError.SHORT_SCAN,
    ScanDamage.TRUNCATED: JpegError.TRUNCATED_SCAN,
    ScanDamage.RESTART: JpegError.RESTART,
}
_COUNTED_TABLES = (
    (Section.SCANS, 1, Scan.dtype),
    (Section.HUFFMAN_TABLES, DHT_BYTES + 1, _BYTE),
    (Section.OUTPUTS, 1, JpegOutput.dtype),
    (Section.RUNS, 1, WorkItem.dtype),
    (Section.STRIPS, 1, WorkItem.dtype),
    (Section.INTERVALS, 1, RestartInterval.dtype),
    (Section.SUBSEQUENCES, 1, Subsequence.dtype),
    (Section.GROUPS, 1, SubsequenceGroup.dtype),
)
"""For each table: the section that counts it, its elements for each item counted, and their type."""

_UNIT_BYTES = np.zeros(len(Section), np.int64)
_UNIT_BYTES[[Section.BYTES, Section.HUFFMAN_TABLES, Section.UNITS]] = 1, 2 * TABLE_WORDS, 10
_UNIT_BYTES[[Section.BLOCK_VECTORS, Section.MASKS, Section.SAMPLES]] = 2 * 64 * VECTOR_BLOCKS, 8, 2
for _section, _count, _dtype in _COUNTED_TABLES:
    _UNIT_BYTES[_section] += _count * _dtype.itemsize

PLANE_ROW = np.dtype(
    [
        (name, np.int64)
        for name in ("file", "component", "start", "stride", "width", "height", "dx", "dy", "bits")
    ]
)


def scratch_bytes(section_sizes: ib.Array) -> ib.Array:
    """Return a bound on the memory that each file takes while it is decoded, not counting its pixels."""
    return section_sizes @ _UNIT_BYTES


def sections_for(files: int, totals: list[int]) -> BufferLayout:
    """Return the layout of a chunk's staging buffer.

    It holds the arrays of `JpegChunkTables`, then the restart intervals, subsequences, groups, look-back
    words, damage reports and entropy-coded words.
    """
    return BufferLayout(
        (
            (MAX_COMPONENTS * files, ComponentPlane.dtype),
            (MAX_COMPONENTS * files * 64, _STEP),
            *((totals[section] * count, dtype) for section, count, dtype in _COUNTED_TABLES),
            (totals[Section.GROUPS] + 1, _LONG),
            (files, _LONG),
            (-(-totals[Section.BYTES] // 4), _WORD),
        )
    )


class JpegChunk(Chunk):
    """A chunk of JPEG files. Its tables start empty; the header parser and then `fill` write them."""

    invalid_codes = JpegError.HUFFMAN
    """The error for `ScanDamage.INVALID`."""

    def __init__(
        self,
        job: DecodeJob,
        config: JpegLaunchConfig,
        members: ib.Array,
        section_sizes: ib.Array,
        variants: int,
    ) -> None:
        super().__init__(job.device)
        self.job, self.config, self.members, self.variants = job, config, members, variants
        ends = section_sizes.cumsum(axis=0)
        self.starts, self.totals = ends - section_sizes, ends[-1].tolist()
        self._most_groups = int(section_sizes[:, Section.GROUPS].max())
        self._sections = sections_for(len(members), self.totals)
        self._staging = staging_buffer(self._sections.size, job.device)
        *planned, self._intervals, self._subsequences, self._groups, lookback, self._damage, self._words = (
            self._sections.views(self._staging)
        )
        self.tables, self._group_count = JpegChunkTables(*planned), np.zeros(1, np.int64)
        self.scan_ends = np.empty(len(self.tables.scans), np.int64)
        self.tables.planes.view(np.uint8)[:] = 0
        lookback[:], self._damage[:] = 0, UNDAMAGED

    def fill(self, files: Streams, work_size_rows: ib.Array) -> None:
        """Copy the files' scans into the staging buffer, and split them into restart intervals."""
        on_host = self.variants & descriptors.SERIAL_ON_HOST
        made = (
            self._words.view(np.uint8),
            self._intervals,
            self._subsequences[:0] if on_host else self._subsequences,
            self._groups,
            self._group_count,
        )
        launch = split_scans.forall(len(self.tables.scans))
        launch(
            *made,
            self._damage,
            self.scan_ends,
            self.tables.scans,
            files,
            work_size_rows,
            self.job.options.partial,
        )
        if on_host:
            self._decode_on_host()

    def _decode_on_host(self) -> None:
        """Find where each block starts in each progressive scan, into a second staging buffer."""
        tables, units = self.tables, self.totals[Section.UNITS]
        with ib.span("Huffman on the host"):
            self._located_layout = layout = BufferLayout(((units, np.dtype(np.int16)), (units, _LONG)))
            self._located = cleared(staging_buffer(layout.size, self.device))
            masks = cleared(ib.empty(self.totals[Section.MASKS], np.uint64))
            located = LocatedBlocks(*layout.views(self._located))
            Waves.of(tables.scans, self._intervals).launch(
                decode_progressive, 1, located, masks, tables.planes, self._host_data()
            )

    def _host_data(self) -> EntropyData:
        lookups = self._lookup_tables(self.tables.huffman_tables, "cpu", lanes=1)
        return EntropyData(self._words, lookups, self.tables.scans, self._intervals, self._damage)

    def _lookup_tables(self, huffman_tables: ib.Array, device: str, lanes: int) -> ib.Array:
        count = self.totals[Section.HUFFMAN_TABLES]
        lookups = ib.empty(count * TABLE_WORDS, np.uint16, device)
        build_lookup_tables[count, lanes](lookups, huffman_tables)
        return lookups

    def launch(self) -> tuple[ib.Array, ib.Array]:
        config, totals, device = self.config, self.totals, self.device
        (
            planes,
            steps,
            scans,
            huffman_tables,
            outputs,
            runs,
            strips,
            intervals,
            subsequences,
            groups,
            lookback,
            damage,
            words,
        ) = self._sections.views(self.send(self._staging))
        dtype = np.uint16 if self.variants & descriptors.TWO_BYTE_SAMPLES else np.uint8
        samples = ib.empty(totals[Section.SAMPLES], dtype, device)
        lookups = self._lookup_tables(huffman_tables, device, config.lanes)
        coded, groups = EntropyData(words, lookups, scans, intervals, damage), groups[: self._group_count[0]]
        buffers = JpegBuffers(
            device,
            totals,
            self.variants,
            coded,
            planes,
            steps,
            runs,
            subsequences,
            groups,
            lookback,
            samples,
            self._most_groups,
        )
        self._decode_samples(buffers)
        pixels = ib.empty(totals[Section.PIXEL_BYTES], np.uint8, device)
        with ib.span("pixels"):
            config.write_pixels(buffers, pixels.view(dtype), outputs, strips)
        if not self.host_memory:
            ib.copy(self._damage, damage, wait=False)
        return pixels, self.starts[:, Section.PIXEL_BYTES]

    def _decode_samples(self, buffers: JpegBuffers) -> None:
        if self.variants & descriptors.PROGRESSIVE:
            self._decode_progressive(buffers)
        elif self.variants & descriptors.IDCT_SIZES:
            self.config.decode_sequential(buffers)
        else:
            self.config.decode_lossless(buffers)

    def _decode_progressive(self, buffers: JpegBuffers) -> None:
        config, is_parallel = self.config, isinstance(self.config, JpegParallelConfig)
        if self.variants & descriptors.SERIAL_ON_HOST:
            assert isinstance(config, JpegParallelConfig)
            config.decode_located(
                buffers, LocatedBlocks(*self._located_layout.views(self.send(self._located)))
            )
        else:
            waves = Waves.of(self.tables.scans, self._intervals, only_refinements=is_parallel)
            config.decode_progressive(buffers, Waves(self.upload(waves.order), waves.ends))

    def collect(self) -> None:
        for image in (self._damage != UNDAMAGED).nonzero()[0].tolist():
            number, byte, kind = unpack_damage(int(self._damage[image]))
            interval, index = self._intervals[number], self.members[image]
            stuffed = np.count_nonzero(self._words.view(np.uint8)[interval["start"] :][:byte] == 0xFF)
            size = len(self.job.files.contents[index])
            offset = (
                size if kind == ScanDamage.TRUNCATED else min(interval["file_offset"] + byte + stuffed, size)
            )
            code = self.invalid_codes if kind == ScanDamage.INVALID else _ERROR_CODES[kind]
            self.job.error_codes[index], self.job.offsets[index] = code, offset

    def planes(self) -> ib.Array:
        """Return a `PLANE_ROW` for each component in the buffer of a planar `launch`.

        `start` and `stride` count samples. `dx` and `dy` are the subsampling, or 0 if that is a fraction.
        """
        outputs, all_planes = self.tables.outputs, self.tables.planes
        rows = np.empty(len(outputs), PLANE_ROW)
        images, rows["component"] = np.divmod(outputs["first_plane"], MAX_COMPONENTS)
        rows["file"], rows["start"], rows["bits"] = (
            self.members[images],
            outputs["start"],
            outputs["precision"],
        )
        rows["stride"], rows["width"], rows["height"] = outputs["width"], outputs["width"], outputs["height"]
        for name, axis in (("dx", "x"), ("dy", "y")):
            factors = all_planes[axis]["factor"]
            most = factors.reshape(-1, MAX_COMPONENTS).max(axis=1)[images]
            steps, rest = np.divmod(most, factors[outputs["first_plane"]])
            rows[name] = np.where(rest, 0, steps)
        return rows
