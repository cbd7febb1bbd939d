"""Rate-distortion optimisation (PCRD, J.14): chooses each layer's passes to remove most error per byte."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.encoder.codestream.byte_writer import NO_LAYER
from inbounds.image.codecs.jpeg2000.encoder.codestream.files import ChunkContents
from inbounds.image.codecs.jpeg2000.encoder.codestream.packets import CodedBlocks
from inbounds.kernels import heap_sort

_HEADER_BYTES = 2  # About what it costs to include a block at all.


@ib.struct
class HullSegment(Record):
    """The passes that lead from one point of a block's rate-distortion convex hull to the next."""

    slope: ib.f64
    """The squared error that the passes remove for each byte."""
    block: ib.i32
    first: ib.u8
    end: ib.u8

    def precedes(self, other: "HullSegment") -> ib.Number:
        return self.slope > other.slope


@ib.function
def _cost(blocks: CodedBlocks, block: int, passes: int) -> int:
    return (
        int(blocks.pass_lengths[blocks.tasks[block].first_pass + passes - 1]) + _HEADER_BYTES if passes else 0
    )


@ib.function
def _file_segments(segments: ib.Array, blocks: CodedBlocks, ranges: ib.Array) -> ib.Array:
    """Return this thread's file's part of a table that has an entry for each pass."""
    return segments[blocks.tasks[ranges[ib.global_id()]].first_pass :]


@ib.kernel(opt_level=1)
def sort_hull_segments(
    segments: ib.Array,
    counts: ib.Array,
    gains: ib.Array,
    contents: ChunkContents,
    ranges: ib.Array,
    band_weights: ib.Array,
    component_weights: ib.Array,
) -> None:
    """Sort each file's hull segments, steepest first.

    File `i` has the blocks from `ranges[i]` to `ranges[i + 1]`. `band_weights` is by resolution and
    orientation. The last of `component_weights` applies to all further components.
    """
    file_layout = contents.file_layouts[ib.global_id()]
    own = _file_segments(segments, contents.blocks, ranges)
    count = ib.i64(0)
    for tile in contents.tiles[file_layout.first_tile :][: file_layout.tiles]:
        for index in range(tile.first_precinct, tile.first_precinct + tile.precincts):
            precinct = contents.precincts[index]
            of_component = component_weights[min(precinct.component, len(component_weights) - 1)]
            for orientation in range(4):
                grid, weight = contents.grids[index, orientation], band_weights[precinct.number, orientation]
                for y in range(grid.height):
                    for x in range(grid.width):
                        count += _convex_hull(
                            own[count:], contents.blocks, grid.block(x, y), gains, weight * of_component
                        )
    heap_sort(own[:count])
    counts[ib.global_id()] = count


@ib.function
def _convex_hull(segments: ib.Array, blocks: CodedBlocks, block: int, gains: ib.Array, weight: ib.f64) -> int:
    """Write the segments of a block's convex hull, and return their number."""
    passes, count = int(blocks.coded[block].passes), ib.i64(0)
    removed = ib.local(256, ib.f64)  # Entry k is the error that the first k passes remove.
    removed[0] = 0
    for end in range(1, passes + 1):
        plane = (passes - end) // 3
        removed[end] = removed[end - 1] + weight * gains[blocks.tasks[block].first_pass + end - 1] * (
            1 << 2 * plane
        )
        while True:
            first = int(segments[count - 1].end) if count else 0
            cost = _cost(blocks, block, end) - _cost(blocks, block, first)
            slope = (removed[end] - removed[first]) / (ib.f64(cost) + (end - first) / 8)
            if count == 0 or slope < segments[count - 1].slope:
                break
            count -= 1
        if slope > 0:
            segments[count] = HullSegment(slope, block, first, end)
            count += 1
    return int(count)


@ib.kernel(opt_level=1)
def assign_layers(
    blocks: CodedBlocks,
    taken: ib.Array,
    segments: ib.Array,
    counts: ib.Array,
    ranges: ib.Array,
    budgets: ib.Array,
) -> None:
    """Give each pass its layer. `budgets[i, k]` bounds the bytes of file i's blocks up to layer k."""
    file = ib.global_id()
    own, last = _file_segments(segments, blocks, ranges)[: counts[file]], budgets.shape[1] - 1
    whole, spent = ib.i64(0), ib.i64(0)
    for block in range(ranges[file], ranges[file + 1]):
        taken[block] = 0
        whole += _cost(blocks, block, blocks.coded[block].passes)
    # The last layer takes all passes, if its budget allows.
    for block in range(ranges[file], ranges[file + 1]):
        for number in range(blocks.coded[block].passes):
            blocks.layers[blocks.tasks[block].first_pass + number] = (
                last if whole <= budgets[file, last] else NO_LAYER
            )

    # An extra round spends what is left on parts of the segments that did not fit.
    for turn in range(last + 2):
        layer = min(turn, last)
        for segment in own:
            block, end = segment.block, int(segment.end)
            if taken[block] != segment.first:
                continue
            affordable = budgets[file, layer] - spent + _cost(blocks, block, segment.first)
            while end > segment.first and _cost(blocks, block, end) > affordable:
                end = end - 1 if turn > last else int(segment.first)
            for number in range(segment.first, end):
                blocks.layers[blocks.tasks[block].first_pass + number] = layer
            spent += _cost(blocks, block, end) - _cost(blocks, block, segment.first)
            taken[block] = end
