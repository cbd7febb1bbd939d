"""The host's work on a chunk once its code-blocks are coded: drafting and filling its files."""

from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.packets import NODES_PER_STATE
from inbounds.image.codecs.jpeg2000.encoder.block_coder import BlockCoder
from inbounds.image.codecs.jpeg2000.encoder.chunk_layout import Blueprint
from inbounds.image.codecs.jpeg2000.encoder.codestream.assembly import Drafts, Splice, assemble
from inbounds.image.codecs.jpeg2000.encoder.codestream.byte_writer import Node
from inbounds.image.codecs.jpeg2000.encoder.codestream.files import Contents, write_drafts
from inbounds.image.codecs.jpeg2000.encoder.codestream.packets import Blocks, Progress
from inbounds.image.errors import EncodeError
from inbounds.image.limits import MAX_FILE_BYTES

_LEAST_SHARE = 1 << 18  # Bytes of the files, for a thread.
_SHARES_PER_THREAD = 2


@dataclass(frozen=True)
class Packaging:
    """What the writer makes of a template, whatever its own markers say."""

    is_ht: bool = True
    layers: int = 1
    tlm: bool = False
    plt: bool = False


class Writer:
    def __init__(self, blueprint: Blueprint, coder: BlockCoder, packaging: Packaging) -> None:
        tables, count, (outlines, grids) = (
            blueprint.plan.tables,
            len(coder.tasks),
            blueprint.outlines_and_grids,
        )
        self._templates, self._coder = blueprint.plan.files, coder
        self.layers = np.zeros(len(coder.cuts), np.uint16)
        """That of each pass, if the blocks can be truncated."""
        self._rooms = blueprint.usual_rooms
        memory = np.empty(count, Progress.dtype), np.empty(NODES_PER_STATE * count, Node.dtype)
        blocks = Blocks(coder.tasks, coder.coded, coder.starts, coder.cuts, self.layers, *memory)
        self.contents = Contents(
            outlines,
            tables.tiles,
            tables.tile_parts,
            tables.precincts,
            grids,
            blocks,
            packaging.layers,
            packaging.is_ht,
            packaging.tlm,
            packaging.plt,
        )

    def blanks(self) -> ib.Blanks:
        """Room for the files. It does not need the bytes of the blocks yet."""
        sizes = self._draft()
        if (self._drafts.counts > self._rooms).any():
            self._rooms = np.maximum(self._rooms, self._drafts.counts)
            self._draft()
        if sizes.max() > MAX_FILE_BYTES:
            raise EncodeError(f"a file would have {sizes.max():,} bytes, and the limit is 4 GiB")
        self._size = int(sizes.sum())
        with ib.span("blanks"):
            return ib.Blanks(sizes.tolist())

    def fill(self, files: ib.Blanks) -> list[bytes]:
        """Takes the latest `blanks`."""
        share = max(-(-self._size // (_SHARES_PER_THREAD * ib.settings.cpu_threads)), _LEAST_SHARE)
        with ib.span("assembly"):
            assemble.forall(-(-self._size // share))(files, self._drafts, self._coder.data, share)
        return files.finish()

    def _draft(self) -> ib.Array:
        """Gives the sizes of the files."""
        count = len(self._rooms)
        starts, sizes = np.zeros((count + 1, 2), np.int64), np.empty(count, np.int64)
        size, splices = self._rooms.cumsum(axis=0, out=starts[1:])[-1].tolist()
        memory = np.empty(size, np.uint8), np.empty(splices, Splice.dtype)
        self._drafts = Drafts(*memory, starts, np.empty_like(self._rooms))
        with ib.span("packets"):
            write_drafts.forall(count)(self._drafts, sizes, self.contents, self._templates)
        return sizes
