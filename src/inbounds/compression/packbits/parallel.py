"""The GPU's decoder, which cuts each stream into pieces of equal length.

A piece's first packet starts in one of its first 129 bytes, and a thread follows the packets from each of
those. One lookup for each piece then finds the true starts, and a warp decodes each piece.

Those lookups depend on one another. If a stream is long, the paths through each group of pieces are therefore
joined first, so that one lookup crosses a group, and the starts inside the groups are found afterwards.
"""

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.compression.chunk import ChunkArrays, StreamChunk
from inbounds.compression.packbits.packets import MAX_PACKET_BYTES, Packet, unpack

PIECE_BYTES = 2048
GROUP_PIECES = 64
"""A group decodes to less than 2**24 bytes, so its paths fit 32 bits too."""
MIN_GROUPS = 4
"""Unless a stream has so many, two more launches would take longer than the lookups that they save."""
_WARPS = 4


@ib.struct
class _Start(Record):
    """Where a piece's first packet lies in the stream, and how many bytes are decoded before it."""

    at: int
    size: int

    def follow(self, paths: ib.Array, length: int) -> None:
        """Move past a piece or a group of this length, which has these paths."""
        entry = self.at % PIECE_BYTES
        path = int(paths[entry])
        self.at, self.size = self.at - entry + length + (path & 255), self.size + (path >> 8)


@ib.struct
class _Pieces:
    owners: ib.Array
    """The stream of each piece."""
    firsts: ib.Array
    """The first piece of each stream."""
    paths: ib.Array
    """For each piece and each byte at which it may be entered: `size << 8 | entry of the next piece`."""
    group_paths: ib.Array
    """The same for each group of the chunk's pieces, if groups are used."""
    starts: ib.Array

    def is_group(self, piece: int) -> bool:
        """Return whether a group starts at this piece, and lies within one stream."""
        is_first = piece % GROUP_PIECES == 0 and piece // GROUP_PIECES < len(self.group_paths)
        return is_first and self.owners[piece] == self.owners[piece + GROUP_PIECES - 1]

    def bounds(self, piece: int, length: int) -> tuple[int, int]:
        """Return the part of its stream, of this length, in which a piece's packets start."""
        begin = (piece - self.firsts[self.owners[piece]]) * PIECE_BYTES
        return begin, min(begin + PIECE_BYTES, length)


def piece_counts(lengths: ib.Array) -> ib.Array:
    return -(-lengths // PIECE_BYTES)


def table_bytes(lengths: ib.Array) -> ib.Array:
    paths = 4 * MAX_PACKET_BYTES
    return piece_counts(lengths) * (paths + -(-paths // GROUP_PIECES) + 8 + _Start.dtype.itemsize) + 8


def unpack_in_pieces(chunk: StreamChunk, writes: bool) -> None:
    counts, device = piece_counts(chunk.streams["end"] - chunk.streams["start"]), chunk.uploader.device
    if total := int(counts.sum()):
        owners, firsts = chunk.uploader.upload_all(
            np.arange(len(chunk)).repeat(counts), counts.cumsum() - counts
        )
        groups = total // GROUP_PIECES if counts.max() >= MIN_GROUPS * GROUP_PIECES else 0
        pieces = _Pieces(
            owners,
            firsts,
            ib.empty((total, MAX_PACKET_BYTES), np.uint32, device),
            ib.empty((groups, MAX_PACKET_BYTES), np.uint32, device),
            ib.empty(total, _Start.dtype, device),
        )
        _follow_packets.forall(total * MAX_PACKET_BYTES)(chunk.arrays, pieces)
        if groups:
            _follow_groups.forall(groups * MAX_PACKET_BYTES)(pieces)
        _link_pieces.forall(len(chunk))(chunk.arrays, pieces)
        if groups:
            _link_within_groups.forall(groups)(pieces)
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
    pieces.paths[piece, entry] = size << 8 | max(at - begin - PIECE_BYTES, 0)


@ib.kernel
def _follow_groups(pieces: _Pieces) -> None:
    group, entry = divmod(ib.global_id(), MAX_PACKET_BYTES)
    start = _Start(entry, 0)
    for piece in range(group * GROUP_PIECES, (group + 1) * GROUP_PIECES):
        start.follow(pieces.paths[piece], PIECE_BYTES)
    pieces.group_paths[group, entry] = start.size << 8 | start.at % PIECE_BYTES


@ib.kernel
def _link_pieces(chunk: ChunkArrays, pieces: _Pieces) -> None:
    first, length, start = pieces.firsts[ib.global_id()], len(chunk.source(ib.global_id())), _Start(0, 0)
    while (number := start.at // PIECE_BYTES) * PIECE_BYTES < length:
        pieces.starts[piece := first + number] = start
        if pieces.is_group(piece):
            start.follow(pieces.group_paths[piece // GROUP_PIECES], GROUP_PIECES * PIECE_BYTES)
        else:
            start.follow(pieces.paths[piece], PIECE_BYTES)


@ib.kernel
def _link_within_groups(pieces: _Pieces) -> None:
    if pieces.is_group(first := ib.global_id() * GROUP_PIECES):
        start = pieces.starts[first].copy()
        for piece in range(first + 1, first + GROUP_PIECES):
            start.follow(pieces.paths[piece - 1], PIECE_BYTES)
            pieces.starts[piece] = start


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
