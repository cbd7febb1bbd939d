"""Writes a packet's header, and records which bytes go into its body (B.9 and B.10)."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.block_state import FIRST_LBLOCK, PASS_COUNT_FIELDS
from inbounds.image.codecs.jpeg2000.codestream.header_bits import NODES_PER_LEAF
from inbounds.image.codecs.jpeg2000.encoder.codestream.assembly import BodySplice, SpliceList
from inbounds.image.codecs.jpeg2000.encoder.codestream.byte_writer import (
    NO_LAYER,
    ByteWriter,
    PacketHeaderBitWriter,
    TagTreeEncoder,
)
from inbounds.image.codecs.jpeg2000.encoder.codestream.file_layout import PrecinctBlocks


@ib.struct
class BlockProgress(Record):
    """How much of a code-block the earlier packets have sent, and how much will be sent after this one."""

    lblock: ib.i32 = FIRST_LBLOCK
    passes: ib.i32 = 0
    length: ib.i32 = 0
    next_passes: ib.i32 = 0
    next_length: ib.i32 = 0


@ib.struct
class CodedBlocks:
    """The coded blocks of a chunk, and the scratch memory for writing their packets."""

    tasks: ib.Array
    coded: ib.Array
    starts: ib.Array
    """The offset of each block's bytes."""
    pass_lengths: ib.Array
    layers: ib.Array
    """For each pass, the bytes needed up to it, and its layer.

    Both are empty if one layer takes all passes.
    """
    progress: ib.Array
    nodes: ib.Array

    def layer_of(self, block: int, number: int) -> int:
        if number >= self.coded[block].passes:
            return NO_LAYER
        return int(self.layers[self.tasks[block].first_pass + number]) if len(self.layers) else 0

    def trees(self, grid: PrecinctBlocks) -> tuple[TagTreeEncoder, TagTreeEncoder]:
        """Return a precinct's tag trees for inclusion and for zero bit-planes."""
        size = NODES_PER_LEAF * grid.width * grid.height
        nodes = self.nodes[grid.first_node :]
        return TagTreeEncoder(nodes[:size], grid.width, grid.height), TagTreeEncoder(
            nodes[size:][:size], grid.width, grid.height
        )


@ib.function
def write_packet(
    writer: ByteWriter, splice_list: SpliceList, blocks: CodedBlocks, grids: ib.Array, layer: int
) -> None:
    has_passes = False
    for grid in grids:
        if layer == 0:
            _start_precinct(blocks, grid)
        has_passes |= _advance_to_layer(blocks, grid, layer)
    bits = PacketHeaderBitWriter(ByteWriter(writer.out, writer.position))
    bits.put(int(has_passes))
    for grid in grids[: len(grids) if has_passes else 0]:
        _write_header(bits, blocks, grid, layer)
    writer.position = bits.finish()
    for grid in grids:
        _add_body(splice_list, writer.position, blocks, grid)


@ib.function
def _start_precinct(blocks: CodedBlocks, grid: PrecinctBlocks) -> None:
    inclusion, zero_planes = blocks.trees(grid)
    inclusion.clear()
    zero_planes.clear()
    for y in range(grid.height):
        for x in range(grid.width):
            block = grid.block(x, y)
            blocks.progress[block] = BlockProgress()
            if (layer := blocks.layer_of(block, 0)) != NO_LAYER:
                inclusion.set(x, y, layer)
                zero_planes.set(x, y, blocks.coded[block].zero_planes)


@ib.function
def _advance_to_layer(blocks: CodedBlocks, grid: PrecinctBlocks, layer: int) -> bool:
    """Find what this layer adds to each block, and return whether it adds anything."""
    has_passes = False
    for y in range(grid.height):
        for x in range(grid.width):
            block = grid.block(x, y)
            progress = blocks.progress[block]
            while blocks.layer_of(block, progress.next_passes) <= layer:
                number = blocks.tasks[block].first_pass + progress.next_passes
                progress.next_length = (
                    blocks.pass_lengths[number] if len(blocks.pass_lengths) else blocks.coded[block].length
                )
                progress.next_passes += 1
                has_passes = True
    return has_passes


@ib.function
def _write_header(bits: PacketHeaderBitWriter, blocks: CodedBlocks, grid: PrecinctBlocks, layer: int) -> None:
    inclusion, zero_planes = blocks.trees(grid)
    for y in range(grid.height):
        for x in range(grid.width):
            progress = blocks.progress[grid.block(x, y)]
            passes = progress.next_passes - progress.passes
            if progress.passes:
                bits.put(int(passes > 0))
            else:
                inclusion.write(bits, x, y, layer + 1)
                if passes:
                    zero_planes.write(bits, x, y, NO_LAYER)
            if passes:
                _write_pass_count(bits, passes)
                _write_lengths(bits, progress, passes, blocks.coded[grid.block(x, y)].refinement_length)


@ib.function
def _write_pass_count(bits: PacketHeaderBitWriter, passes: int) -> None:
    rest = passes - 1
    for width in PASS_COUNT_FIELDS:
        field = min(rest, (1 << width) - 1)
        bits.put(field, width)
        if field < (1 << width) - 1:
            break
        rest -= field


@ib.function
def _write_lengths(
    bits: PacketHeaderBitWriter, progress: BlockProgress, passes: int, refinement_length: int
) -> None:
    """Write one length for all the passes, and a second one if some are HT refinement passes."""
    length = progress.next_length - progress.length - refinement_length
    extra, refinement_extra = 0 if refinement_length else passes.bit_length() - 1, passes - 2
    lblock = max(progress.lblock, length.bit_length() - extra)
    lblock = max(lblock, refinement_length.bit_length() - refinement_extra if refinement_length else 0)
    growth = int(lblock - progress.lblock)
    bits.put((2 << growth) - 2, growth + 1)
    bits.put(length, lblock + extra)
    bits.put(refinement_length, lblock + refinement_extra if refinement_length else 0)
    progress.lblock = lblock


@ib.function
def _add_body(splice_list: SpliceList, position: int, blocks: CodedBlocks, grid: PrecinctBlocks) -> None:
    for y in range(grid.height):
        for x in range(grid.width):
            block = grid.block(x, y)
            progress = blocks.progress[block]
            length = progress.next_length - progress.length
            if length:
                splice_list.add(BodySplice(position, blocks.starts[block] + progress.length, length))
            progress.passes, progress.length = progress.next_passes, progress.next_length
