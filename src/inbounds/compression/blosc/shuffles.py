"""Undoes the shuffles, from a block's planes to its place in the output.

Plane `j` has byte `j` of every element. After a bit shuffle it has them as eight rows, one for each bit.
"""

import numpy as np

import inbounds as ib
from inbounds.compression.blosc.headers import Shuffle
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.literals import copy_by_block

_PIECE_BYTES = 1 << 14
_WORDS = (8, ib.u64), (4, ib.u32), (2, ib.u16), (1, ib.u8)


def unshuffle(chunk: StreamChunk, blocks: ib.Array, scratch: ib.Array, threads: int) -> None:
    """Queue the kernel for a host array of `Block`. A block of threads takes one piece of each."""
    counts = -(-(blocks["size"] // blocks["planes"]) // _piece_elements(blocks["planes"]))
    owners = np.arange(len(blocks), dtype=np.int32).repeat(counts)
    tables = chunk.uploader.upload_all(blocks, owners, counts.cumsum() - counts)
    _unshuffle[len(owners), threads](chunk.arrays.out, chunk.arrays.data, scratch, *tables)


@ib.function
def _piece_elements(planes: ib.Number) -> ib.Number:
    return _PIECE_BYTES // planes & -8


@ib.kernel
def _unshuffle(
    out: ib.Array, data: ib.Array, scratch: ib.Array, blocks: ib.Array, owners: ib.Array, firsts: ib.Array
) -> None:
    owner = owners[ib.block_id()]
    block = blocks[owner].copy()
    source, target = (scratch if block.splits else data)[block.start :], out[block.out_start :][: block.size]
    planes, stride, total = block.planes, block.plane_stride, block.size // block.planes
    first = (ib.block_id() - firsts[owner]) * _piece_elements(planes)
    count = min(_piece_elements(planes), total - first)
    piece = target[first * planes :][: count * planes]
    if block.shuffle == Shuffle.NONE:
        for plane in range(planes):
            copy_by_block(target[plane * total + first :], source[plane * stride + first :][:count])
    elif block.shuffle == Shuffle.BYTE:
        _interleave(piece, block.out_start, source[first:], planes, stride)
    else:
        words = ib.shared(_PIECE_BYTES // 8, ib.u64)
        for plane in range(planes):
            _gather_bits(
                words[plane * (count // 8) :][: count // 8], source[plane * stride + first // 8 :], total // 8
            )
        if ib.block_size() > 1:  # A kernel with a barrier keeps its variables in memory on a CPU.
            ib.barrier()
        _interleave(piece, block.out_start, words.view(ib.u8), planes, count)
    if first == 0:
        for k in range(ib.thread_id(), block.size - total * planes, ib.block_size()):
            target[total * planes + k] = source[planes * stride + k]


@ib.function
def _interleave(piece: ib.Array, block_start: int, source: ib.Array, planes: int, stride: int) -> None:
    """Write the elements of a piece, in the widest words that their size and the block's alignment allow."""
    for size, dtype in _WORDS:
        if size == 1 or (planes | block_start) % size == 0:
            words, step, count = piece.view(dtype), planes // size, len(piece) // planes
            for word in range(step):
                rows = tuple(source[(word * size + k) * stride :][:count] for k in range(size))
                if step == 1:  # A CPU vectorises this loop.
                    own = words[:count]
                    for at in range(ib.thread_id(), count, ib.block_size()):
                        own[at] = _join_bytes(rows, at, dtype)
                else:
                    for at in range(ib.thread_id(), count, ib.block_size()):
                        words[at * step + word] = _join_bytes(rows, at, dtype)
            return


@ib.function
def _join_bytes(rows: tuple[ib.Array, ...], at: int, dtype: ib.Const) -> ib.Number:
    return sum(tuple(dtype(row[at]) << 8 * k for k, row in enumerate(rows)))


@ib.function
def _gather_bits(words: ib.Array, source: ib.Array, stride: int) -> None:
    """Turn a byte of each of eight rows into the bytes of eight elements, by transposing their 64 bits."""
    rows = tuple(source[bit * stride :][: len(words)] for bit in range(8))
    for at in range(ib.thread_id(), len(words), ib.block_size()):
        bits = sum(tuple(ib.u64(rows[k][at]) << 8 * k for k in range(8)))
        for shift, mask in (7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0x00000000F0F0F0F0):
            swapped = (bits ^ bits >> shift) & mask
            bits ^= swapped ^ swapped << shift
        words[at] = bits
