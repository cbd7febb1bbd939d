"""Writes a chunk's files on the host once its code-blocks are coded: first skeletons, then whole files."""

from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.batching.errors import EncodeError
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.image.codecs.jpeg2000.codestream.packets import NODES_PER_STATE
from inbounds.image.codecs.jpeg2000.encoder.block_coder import BlockCoder
from inbounds.image.codecs.jpeg2000.encoder.chunk_layout import ChunkLayout
from inbounds.image.codecs.jpeg2000.encoder.codestream.assembly import (
    BodySplice,
    FileSkeletons,
    assemble_files,
)
from inbounds.image.codecs.jpeg2000.encoder.codestream.byte_writer import TagTreeNode
from inbounds.image.codecs.jpeg2000.encoder.codestream.files import ChunkContents, write_skeletons
from inbounds.image.codecs.jpeg2000.encoder.codestream.packets import BlockProgress, CodedBlocks

_MIN_THREAD_BYTES = 1 << 18  # A thread copies at least this many bytes of the files.
_RANGES_PER_THREAD = 2


@dataclass(frozen=True)
class WriterOptions:
    """The choices that the writer applies to a template, whatever its own markers say."""

    is_ht: bool = True
    layers: int = 1
    tlm: bool = False
    plt: bool = False


class ChunkWriter:
    """Writes the files of one chunk from their templates and their coded blocks."""

    def __init__(self, layout: ChunkLayout, coder: BlockCoder, options: WriterOptions) -> None:
        tables = layout.plan.tables
        count = len(coder.tasks)
        file_layouts, grids = layout.file_layouts_and_grids
        self._templates, self._coder = layout.plan.files, coder
        self.layers = np.zeros(len(coder.pass_lengths), np.uint16)
        """The layer of each pass, if the blocks can be truncated."""
        self._capacities = layout.skeleton_capacities
        memory = np.empty(count, BlockProgress.dtype), np.empty(NODES_PER_STATE * count, TagTreeNode.dtype)
        blocks = CodedBlocks(coder.tasks, coder.coded, coder.starts, coder.pass_lengths, self.layers, *memory)
        self.contents = ChunkContents(
            file_layouts,
            tables.tiles,
            tables.tile_parts,
            tables.precincts,
            grids,
            blocks,
            options.layers,
            options.is_ht,
            options.tlm,
            options.plt,
        )

    def allocate_outputs(self) -> ib.Blanks:
        """Write the skeletons, and allocate the files. The bytes of the code-blocks are not needed yet."""
        sizes = self._write_skeletons()
        if (self._skeletons.counts > self._capacities).any():
            self._capacities = np.maximum(self._capacities, self._skeletons.counts)
            self._write_skeletons()
        if sizes.max() > MAX_FILE_BYTES:
            raise EncodeError(f"a file would have {sizes.max():,} bytes, and the limit is 4 GiB")
        self._size = int(sizes.sum())
        with ib.span("blanks"):
            return ib.Blanks(sizes.tolist())

    def fill(self, files: ib.Blanks) -> list[bytes]:
        """Fill the files that the latest `allocate_outputs` returned."""
        share = max(-(-self._size // (_RANGES_PER_THREAD * ib.settings.cpu_threads)), _MIN_THREAD_BYTES)
        with ib.span("assembly"):
            assemble_files.forall(-(-self._size // share))(files, self._skeletons, self._coder.data, share)
        return files.finish()

    def _write_skeletons(self) -> ib.Array:
        """Write the skeletons as far as they fit, and return the sizes of the files."""
        count = len(self._capacities)
        starts, sizes = np.zeros((count + 1, 2), np.int64), np.empty(count, np.int64)
        size, splices = self._capacities.cumsum(axis=0, out=starts[1:])[-1].tolist()
        memory = np.empty(size, np.uint8), np.empty(splices, BodySplice.dtype)
        self._skeletons = FileSkeletons(*memory, starts, np.empty_like(self._capacities))
        with ib.span("packets"):
            write_skeletons.forall(count)(self._skeletons, sizes, self.contents, self._templates)
        return sizes
