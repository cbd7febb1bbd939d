"""The GPU's decoder, which cuts each stream into pieces of equal length.

A piece's first packet starts in one of its first 129 bytes, and a thread follows the packets from each of
those. One lookup for each piece then finds the true starts, and a warp decodes each piece.
"""

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.compression.chunk import ChunkArrays, StreamChunk
from inbounds.compression.packbits.packets import MAX_PACKET_BYTES, Packet, unpack

PIECE_BYTES = 2048
_WARPS = 4


@ib.struct
class _Start(Record):
    """Where a piece's first packet lies in the stream, and how many bytes are decoded before it."""

    at: int
    size: int


@ib.struct
class _Pieces:
    owners: ib.Array
    """The stream of each piece."""
    firsts: ib.Array
    """The first piece of each stream."""
    paths: ib.Array
    """For each piece and each byte at which it may be entered: `size << 8 | entry of the next piece`."""
    starts: ib.Array

    def bounds(self, piece: int, length: int) -> tuple[int, int]:
        """Return the part of its stream, of this length, in which a piece's packets start."""
        begin = (piece - self.firsts[self.owners[piece]]) * PIECE_BYTES
        return begin, min(begin + PIECE_BYTES, length)


def piece_counts(lengths: ib.Array) -> ib.Array:
    return -(-lengths // PIECE_BYTES)


def table_bytes(lengths: ib.Array) -> ib.Array:
    return piece_counts(lengths) * (4 * MAX_PACKET_BYTES + 8 + _Start.dtype.itemsize) + 8


def unpack_in_pieces(chunk: StreamChunk, writes: bool) -> None:
    counts, device = piece_counts(chunk.streams["end"] - chunk.streams["start"]), chunk.uploader.device
    if total := int(counts.sum()):
        owners, firsts = chunk.uploader.upload_all(
            np.arange(len(chunk)).repeat(counts), counts.cumsum() - counts
        )
        pieces = _Pieces(
            owners,
            firsts,
            ib.empty(total * MAX_PACKET_BYTES, np.uint32, device),
            ib.empty(total, _Start.dtype, device),
        )
        _follow_packets.forall(total * MAX_PACKET_BYTES)(chunk.arrays, pieces)
        _link_pieces.forall(len(chunk))(chunk.arrays, pieces)
        _unpack_pieces[-(-total // _WARPS), 32 * _WARPS](chunk.arrays, pieces, writes)


@ib.kernel
def _follow_packets(chunk: ChunkArrays, pieces: _Pieces) -> None:
    piece, entry = divmod(ib.global_id(), MAX_PACKET_BYTES)
    source = chunk.source(pieces.owners[piece])
    begin, stop = pieces.bounds(piece, len(source))
    at, size = begin + entry, 0
    while at < stop:
        packet = Packet(source, at)
        at, size = packet.end, size + packet.size
    pieces.paths[ib.global_id()] = size << 8 | max(at - begin - PIECE_BYTES, 0)


@ib.kernel
def _link_pieces(chunk: ChunkArrays, pieces: _Pieces) -> None:
    index = ib.global_id()
    piece, entry, size = pieces.firsts[index], 0, 0
    for begin in range(0, len(chunk.source(index)), PIECE_BYTES):
        pieces.starts[piece] = _Start(begin + entry, size)
        path = int(pieces.paths[piece * MAX_PACKET_BYTES + entry])
        piece, entry, size = piece + 1, path & 255, size + (path >> 8)


@ib.kernel
def _unpack_pieces(chunk: ChunkArrays, pieces: _Pieces, writes: bool) -> None:
    """Decode a piece with each warp. The one in which a stream ends or fails gives its outcome."""
    if (piece := ib.global_id() // 32) >= len(pieces.owners):
        return
    index, start = pieces.owners[piece], pieces.starts[piece].copy()
    source, capacity = chunk.source(index), chunk.streams[index].capacity
    _, stop = pieces.bounds(piece, len(source))
    if start.at < stop and start.size <= capacity:
        writer = _WarpWriter(chunk.target(index) if writes else chunk.out, writes)
        outcome, is_final = unpack(source, start.at, stop, start.size, capacity, writer)
        if is_final and ib.lane_id() == 0:
            chunk.record(index, outcome, writes)


@ib.struct
class _WarpWriter:
    out: ib.Array
    writes: bool

    def fill(self, at: int, count: int, value: ib.u8) -> None:
        for k in range(ib.lane_id(), count * self.writes, 32):
            self.out[at + k] = value

    def copy(self, at: int, count: int, literals: ib.Array) -> None:
        for k in range(ib.lane_id(), count * self.writes, 32):
            self.out[at + k] = literals[k]
