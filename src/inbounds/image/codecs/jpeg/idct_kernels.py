"""The inverse DCT kernels, which turn blocks of coefficients into the samples of their planes."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import (
    MAX_COMPONENTS,
    VECTOR_BLOCKS,
    ComponentPlane,
    block_vector_at,
)
from inbounds.image.codecs.jpeg.entropy.coefficients import decode_ac
from inbounds.image.codecs.jpeg.entropy.dc_prediction import dc_of
from inbounds.image.codecs.jpeg.entropy.huffman import TABLE_WORDS, BitReader, copy_tables_by_block, table_at
from inbounds.image.codecs.jpeg.entropy.progressive import LocatedBlocks, decode_located
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData
from inbounds.image.codecs.jpeg.idct import COLUMNS, InverseDct

_COLUMNS = ib.table(np.array(COLUMNS, np.int32))


@ib.kernel
def idct_block_vectors(
    samples: ib.Array,
    coefficients: ib.Array,
    planes: ib.Array,
    steps: ib.Array,
    runs: ib.Array,
    run_units: int,
    size: ib.Const,
) -> None:
    """Transform one run of blocks per CPU thread, in loops across a block vector that vectorise."""
    run, transform = runs[ib.global_id()].copy(), InverseDct(size, samples.dtype)
    plane, own_steps = planes[run.owner].copy(), steps[64 * run.owner :][:64]
    if plane.size != size:
        return
    rows = plane.samples(samples).view(transform.word)
    middle = ib.local((size, 8, VECTOR_BLOCKS), ib.i32)
    line = ib.local(VECTOR_BLOCKS * transform.words, transform.word)
    for first in range(run.x, min(run.x + run_units, plane.units), VECTOR_BLOCKS):
        vector = block_vector_at(coefficients, plane, first)
        for u in range(8 if size > 1 else 1):
            inputs = tuple((vector[_COLUMNS[u, v]], ib.i32(own_steps[_COLUMNS[u, v]])) for v in range(8))
            for j in range(VECTOR_BLOCKS):
                for y, value in enumerate(transform.column(tuple(each[j] * step for each, step in inputs))):
                    middle[y, u, j] = value
        count = min(plane.units - first, VECTOR_BLOCKS) * transform.words
        top, left = divmod(first, plane.x.units)
        for y in range(size):
            for j in range(VECTOR_BLOCKS):
                for k, word in enumerate(transform.row(tuple(middle[y, u, j] for u in range(8)))):
                    line[j * transform.words + k] = word
            _copy_wrapping(rows, top * size + y, size, left * transform.words, line[:count])


@ib.function
def _copy_wrapping(rows: ib.Array, top: int, step: int, left: int, line: ib.Array) -> None:
    """Copy a line to (top, left). What does not fit goes on from the left edge, `step` rows further down."""
    y, x = top, left
    while len(line):
        count = min(len(line), rows.shape[1] - x)
        source, target = line[:count], rows[y, x:][:count]
        for k in range(count):
            target[k] = source[k]
        y, x, line = y + step, 0, line[count:]


@ib.function
def _idct_block(
    samples: ib.Array,
    plane: ComponentPlane,
    x: ib.i32,
    y: ib.i32,
    block: ib.Array,
    steps: ib.Array,
    size: ib.Const,
) -> None:
    """Dequantise and transform one block in a thread's registers."""
    transform = InverseDct(size, samples.dtype)
    columns = tuple(transform.column(tuple(block[k] * steps[k] for k in column)) for column in COLUMNS)
    rows = plane.samples(samples).view(transform.word)
    target = rows[int(y) * size :][:size][:, int(x) * transform.words :][:, : transform.words]
    for row in ib.unroll(range(size)):
        for k, word in enumerate(transform.row(tuple(column[row] for column in columns))):
            target[row, k] = word


@ib.function
def _shared_steps(steps: ib.Array, plane: ib.i32) -> ib.Array:
    """Copy a plane's quantisation table to shared memory. The copy is ready after the next barrier."""
    shared = ib.shared(64, ib.i32)
    for k in range(ib.thread_id(), 64, ib.block_size()):
        shared[k] = steps[64 * plane + k]
    return shared


@ib.function
def _shared_blocks() -> ib.Array:
    """Return a column of 64 coefficients for each thread. They are zeros after the next barrier."""
    blocks = ib.shared((64, ib.block_size()), ib.i16)
    cleared = blocks.reshape(-1).view(ib.u32)
    for k in ib.unroll(range(8)):
        ib.store_vector(cleared, 4 * (k * ib.block_size() + ib.thread_id()), (ib.u32(0),) * 4)
    return blocks


@ib.kernel
def idct_stored_blocks(
    samples: ib.Array,
    coefficients: ib.Array,
    planes: ib.Array,
    steps: ib.Array,
    runs: ib.Array,
    size: ib.Const,
) -> None:
    """Transform one block per GPU thread. A warp takes a block vector, so its loads are coalesced."""
    run = runs[ib.block_id()].copy()
    plane, index = planes[run.owner].copy(), run.x + ib.i32(ib.thread_id())
    if plane.size == size and index < plane.units:
        block = block_vector_at(coefficients, plane, index)[:, index % VECTOR_BLOCKS]
        y, x = divmod(index, plane.x.units)
        _idct_block(samples, plane, x, y, block, steps[64 * run.owner :][:64], size)


@ib.kernel
def decode_and_idct_blocks(
    samples: ib.Array,
    located: LocatedBlocks,
    coded: EntropyData,
    planes: ib.Array,
    steps: ib.Array,
    runs: ib.Array,
    size: ib.Const,
) -> None:
    """Decode and transform one block per GPU thread, from the position that `locate_units` found.

    Only the samples are stored, never the coefficients.
    """
    run = runs[ib.block_id()].copy()
    plane, index = planes[run.owner].copy(), run.x + ib.i32(ib.thread_id())
    if plane.size != size:
        return
    scan = coded.scans[plane.scan].copy()
    table, own_steps = ib.shared(TABLE_WORDS, ib.u16), _shared_steps(steps, run.owner)
    copy_tables_by_block(table, table_at(coded.tables, scan.first_table + scan.ac_selector(plane.slot)))
    blocks = _shared_blocks()
    ib.barrier()
    if index < plane.units:
        block, (y, x) = blocks[:, ib.thread_id()], divmod(index, plane.x.units)
        mcu, unit = scan.locate(plane, plane.slot, plane.x.first + x, plane.y.first + y)
        position = located.positions[scan.unit_zero + mcu * scan.units + unit] if plane.is_coded else 0
        if position:
            block[0] = dc_of(located.differences, scan, plane, plane.slot, mcu, unit)
            if size > 1:
                decode_ac(BitReader(coded.words, position), table, block)
        _idct_block(samples, plane, x, y, block, own_steps, size)


@ib.kernel
def decode_and_idct_progressive(
    samples: ib.Array,
    located: LocatedBlocks,
    coded: EntropyData,
    planes: ib.Array,
    steps: ib.Array,
    runs: ib.Array,
    size: ib.Const,
) -> None:
    """Decode all the scans of one progressive block per GPU thread, and transform it."""
    run = runs[ib.block_id()].copy()
    plane, index = planes[run.owner].copy(), run.x + ib.i32(ib.thread_id())
    if plane.size != size:
        return
    blocks, own_steps = _shared_blocks(), _shared_steps(steps, run.owner)
    ib.barrier()
    if index < plane.units:
        block, (y, x) = blocks[:, ib.thread_id()], divmod(index, plane.x.units)
        at = plane.x.first + x, plane.y.first + y
        decode_located(block, located, coded, plane, run.owner % MAX_COMPONENTS, at, size > 1)
        _idct_block(samples, plane, x, y, block, own_steps, size)
