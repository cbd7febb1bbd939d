"""Plans a chunk on the host: fills buffers with its descriptor tables and bytes, ready to upload."""

import threading
from collections.abc import Callable, Collection
from itertools import accumulate

import numpy as np

import inbounds as ib
from inbounds.batching.staging import BufferLayout, staged_in_place, staging_buffer
from inbounds.image.codecs.jpeg2000.codestream.block_data import Contribution, ContributionList
from inbounds.image.codecs.jpeg2000.codestream.block_state import BlockState
from inbounds.image.codecs.jpeg2000.codestream.gather import gather
from inbounds.image.codecs.jpeg2000.codestream.packets import NODES_PER_STATE
from inbounds.image.codecs.jpeg2000.codestream.plan import plan
from inbounds.image.codecs.jpeg2000.codestream.precincts import Precinct, Resolution
from inbounds.image.codecs.jpeg2000.codestream.tile_data import TileRecord
from inbounds.image.codecs.jpeg2000.codestream.tile_parts import TilePart
from inbounds.image.codecs.jpeg2000.descriptors import (
    GATHERED,
    IRREVERSIBLE,
    REVERSIBLE,
    SECTION_COUNT,
    WIDE_COEFFICIENTS,
    CodeBlock,
    ComponentOutput,
    Jpeg2000ChunkTables,
    PacketTotal,
    Section,
    Strip,
    WaveletLevel,
)
from inbounds.image.codecs.jpeg2000.part1.block_style import WORK_KEYS
from inbounds.image.core.decoder import Decoder
from inbounds.image.core.error_codes import CommonError
from inbounds.image.io.sparse import SparseFile, indices_by_file, load_each
from inbounds.kernels import counting_order
from inbounds.kernels.concatenate import concatenate_disjoint

UNDAMAGED = np.iinfo(np.int64).max

NO_PAGES, NO_PARTS = np.empty(0, np.uint8), np.empty(0, np.int64)

_KEPT_BYTES = 64 << 20
_BYTE, _INDEX, _OFFSET = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)
_DEVICE_TABLES = (
    (Section.BLOCKS, CodeBlock.dtype),
    (Section.LEVELS, WaveletLevel.dtype),
    (Section.OUTPUTS, ComponentOutput.dtype),
)
_HOST_TABLES = (
    (Section.TILES, 1, TileRecord.dtype),
    (Section.TILE_PARTS, 1, TilePart.dtype),
    (Section.JOINED_MARKERS, 1, _BYTE),
    (Section.RESOLUTIONS, 1, Resolution.dtype),
    (Section.PRECINCTS, 1, Precinct.dtype),
    (Section.STATES, 1, BlockState.dtype),
    (Section.STATES, NODES_PER_STATE, _INDEX),
    (Section.CONTRIBUTIONS, 1, Contribution.dtype),
    (Section.BLOCKS, 1, ContributionList.dtype),
)
"""For each host table, in order: the section that counts it, its elements per item, and their type."""

_UNIT_BYTES = np.zeros(SECTION_COUNT, np.int64)
_UNIT_BYTES[[Section.BYTES, Section.PAIRS, Section.PLANES, Section.COEFFICIENTS]] = 1, 4, 4, 4
_UNIT_BYTES[Section.STRIPS :] = Strip.dtype.itemsize
for _section, _count, _dtype in (*_HOST_TABLES, *((section, 1, dtype) for section, dtype in _DEVICE_TABLES)):
    _UNIT_BYTES[_section] += _count * _dtype.itemsize


def scratch_bytes(section_sizes: ib.Array, variants: ib.Array) -> ib.Array:
    """Return a bound on the memory that each file takes while it is decoded, not counting its pixels."""
    has_16_bits = variants & (WIDE_COEFFICIENTS | IRREVERSIBLE) == 0
    return section_sizes @ _UNIT_BYTES - 2 * section_sizes[:, Section.COEFFICIENTS] * has_16_bits


def coefficient_types(variants: int) -> list[type[np.generic]]:
    """Return the coefficient types that a chunk needs. It is decoded once for each."""
    kinds = (REVERSIBLE, np.int32 if variants & WIDE_COEFFICIENTS else np.int16), (IRREVERSIBLE, np.float32)
    return [kind for flag, kind in kinds if variants & flag]


def empty_tables() -> Jpeg2000ChunkTables:
    on_device, on_host = ([table[-1] for table in tables] for tables in (_DEVICE_TABLES, _HOST_TABLES))
    return Jpeg2000ChunkTables(
        *(np.empty(0, dtype) for dtype in (*on_device, Strip.dtype, *on_host, _OFFSET))
    )


class _HostTableCache(threading.local):
    """Each thread keeps the memory of its host tables, since fresh pages cost more than filling them."""

    buffer = np.empty(0, np.int64)

    def take(self, size: int) -> ib.Array:
        if size <= self.buffer.nbytes:
            return self.buffer
        buffer = np.empty(size // 8, np.int64)
        if size <= _KEPT_BYTES:
            self.buffer = buffer
        return buffer


_host_table_cache = _HostTableCache()


class _SparseMembers:
    """The sparse files of a chunk, with the copy of their page states in which planning asks for pages."""

    def __init__(self, decoder: Decoder, members: ib.Array) -> None:
        self._files, infos = decoder.job.files, decoder.header_infos
        self._indices = indices_by_file(self._files.sparse, members)
        self.changed = list(self._files.changed.intersection(members.tolist()))
        """The indices of the files that have changed while they were being read."""
        is_whole = infos["reads_all_packets"][members] | ~infos["skips_packets"][members]
        wholes = indices_by_file(self._files.sparse, members[is_whole])
        self._load(wholes, lambda file: file.read(0, file.size))
        self._ranges, states = dict[SparseFile, slice](), bytearray()
        for file, indices in self._indices.items():
            self._ranges[file] = own = slice(len(states), len(states) + len(file.states))
            at = indices if len(indices) > 1 else indices[0]  # A list is several times as slow to index by.
            infos["first_page"][at], infos["end_page"][at] = own.start, own.stop
            states += file.states
        self.pages = np.frombuffer(states, np.uint8) if states else NO_PAGES

    def load_wanted(self) -> None:
        self._load(self._ranges, lambda file: file.load_wanted(self.pages[self._ranges[file]]))

    def _load(self, files: Collection[SparseFile], how: Callable[[SparseFile], object]) -> None:
        for file in load_each(files, how):
            self.changed += self._indices[file]
            self._files.changed.update(self.changed)


class ChunkPlan:
    """A chunk's descriptor tables. Making one reads the packet headers, and a bad one sets `has_errors`."""

    def __init__(
        self, decoder: Decoder, options_record: ib.Array, members: ib.Array, listed_parts: ib.Array = NO_PARTS
    ) -> None:
        self.members, device = members, decoder.job.device
        self.variants = int(decoder.header_infos["variants"][members[0]])
        self.files = decoder.job.contents_of(members)
        section_sizes = decoder.section_sizes[members]
        ends = section_sizes.cumsum(axis=0)
        self.starts = ends - section_sizes
        self.totals: list[int] = ends[-1].tolist()
        self.stage_starts = list(accumulate(self.totals[Section.STRIPS :], initial=0))
        is_gathered = self.variants & GATHERED
        self.in_place = None
        """The files' bytes, if they are uploaded from where they are and not from `staging`."""
        if not is_gathered and (found := staged_in_place(self.files, device)):
            self.in_place, self.starts[:, Section.BYTES] = found

        counted = ((self.totals[section], dtype) for section, dtype in _DEVICE_TABLES)
        file_bytes = 0 if is_gathered or self.in_place is not None else self.totals[Section.BYTES]
        strips, damage = (self.stage_starts[-1], Strip.dtype), (len(members), _OFFSET)
        self.sections = BufferLayout((*counted, strips, damage, (file_bytes, _BYTE)))
        self.staging = staging_buffer(self.sections.size, device)
        *for_device, self.damage, data = self.sections.views(self.staging)
        self.damage[:] = UNDAMAGED
        host = BufferLayout((self.totals[section] * count, dtype) for section, count, dtype in _HOST_TABLES)
        memory = (
            np.empty(host.size // 8, np.int64)
            if decoder.job.options.to_rewrite
            else _host_table_cache.take(host.size)
        )
        arrays = *for_device, *host.views(memory), np.zeros(len(PacketTotal), np.int64)
        self.tables = tables = Jpeg2000ChunkTables(*arrays)

        counters = self.starts + np.array([0] * Section.STRIPS + self.stage_starts[:-1])
        self._plan(decoder, counters, (listed_parts, options_record, bool(decoder.job.options.partial)))
        self.blocks, self.packet_totals = tables.blocks, tables.packet_totals.tolist()
        self.has_errors = bool(np.count_nonzero(decoder.header_infos["error_code"][members]))
        if self.has_errors:
            decoder.report(members)
            return
        if is_gathered:
            self._gather(tables, device)
        elif self.in_place is None:
            concatenate_disjoint(data, self.files, self.starts[:, Section.BYTES].copy())

    def _plan(self, decoder: Decoder, counters: ib.Array, options: tuple[ib.Array, ib.Array, bool]) -> None:
        """Plan, and load the pages of sparse files that planning asks for, until no tile is unfinished."""
        header_infos, totals = decoder.header_infos, self.tables.packet_totals
        sparse = _SparseMembers(decoder, self.members) if decoder.job.files.sparse else None
        launch, pages = plan.forall(len(self.members)), sparse.pages if sparse else NO_PAGES
        while not (sparse and sparse.changed):
            launch(self.tables, header_infos, counters.copy(), self.members, self.files, pages, *options)
            if sparse:
                sparse.load_wanted()
            if not totals[PacketTotal.UNFINISHED_TILES]:
                break
            totals[:] = 0
        if sparse and sparse.changed:
            header_infos["error_code"][self.members] = 0  # The other files may have been left half read.
            header_infos["error_code"][sparse.changed] = CommonError.CHANGED

    def _gather(self, tables: Jpeg2000ChunkTables, device: str) -> None:
        """Fill a second buffer with the code-blocks' bytes, and with the order of the Part 1 blocks."""
        count, size = len(self.blocks), self.packet_totals[PacketTotal.GATHERED_BYTES]
        self.gathered_sections = BufferLayout(((size + -size % 4, _BYTE), (count, _INDEX)))
        self.gathered = staging_buffer(self.gathered_sections.size, device)
        data, order = self.gathered_sections.views(self.gathered)
        keys, self.origins = np.empty(count, np.uint16), np.empty(count, np.int64)
        gather.forall(count)(
            data, keys, self.origins, self.blocks, tables.contribution_lists, tables.contributions, self.files
        )
        if self.packet_totals[PacketTotal.PART_1_BLOCKS]:
            counting_order(order, keys, WORK_KEYS)

    def offset_of(self, image: int, start: int) -> int:
        """Return the file offset of the code-block whose bytes are at `start` in the chunk's buffer."""
        if not self.variants & GATHERED:
            return start - int(self.starts[image, Section.BYTES])
        ends = (*self.starts[image + 1 :][:1, Section.BLOCKS], len(self.blocks))
        own = slice(self.starts[image, Section.BLOCKS], ends[0])
        return int(self.origins[own][self.blocks["start"][own] == start].max())
