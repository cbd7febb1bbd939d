"""Builds a block's Huffman codes with all of a thread block's warps."""

import inbounds as ib
from inbounds.compression.deflate.huffman import MAX_CODE_BITS, BlockCodes, HuffmanCode


@ib.function
def build_codes(codes: BlockCodes, lengths: ib.Array, literals: int, distances: int) -> None:
    """Build both codes from their symbols' lengths. It is a collective, and ends with a barrier."""
    if ib.warp_id() == 0:
        _order_symbols(codes.literals, lengths[:literals])
    elif ib.warp_id() == 1:
        _order_symbols(codes.distances, lengths[literals:][:distances])
    ib.barrier()
    for code in codes.literals, codes.distances:
        for index in range(ib.thread_id(), len(code.primary), ib.block_size()):
            is_short = ib.bit_reverse(ib.u32(index)) >> 32 - MAX_CODE_BITS < code.limits[code.bits]
            code.primary[index] = code.search(ib.u32(index), 1, code.bits) if is_short else code.other_entry()
    ib.barrier()


@ib.function
def _order_symbols(code: HuffmanCode, lengths: ib.Array) -> None:
    """Sort the symbols by the lengths of their codes. Lane `n` counts those of `n` bits."""
    lane, count = ib.lane_id(), ib.i32(0)
    for first in range(0, len(lengths), 32):
        count += ib.popcount(_lanes_with(_vote(lengths, first)[1], lane))
    count = count if 1 <= lane <= MAX_CODE_BITS else 0
    limit, place = ib.warp.scan(count << MAX_CODE_BITS - lane), ib.warp.scan(count) - count
    if lane <= MAX_CODE_BITS:
        code.limits[lane], code.offsets[lane] = limit, place + count - (limit >> MAX_CODE_BITS - lane)
    for first in range(0, len(lengths), 32):
        length, votes = _vote(lengths, first)
        earlier = ib.popcount(_lanes_with(votes, length) & (ib.u32(1) << lane) - 1)
        own_place = ib.warp.shuffle(place, length) + earlier
        if length:
            code.ordered[own_place] = code.entry_of(first + lane, length)
        place += ib.popcount(_lanes_with(votes, lane))


@ib.function
def _vote(lengths: ib.Array, first: int) -> tuple[ib.i32, tuple[ib.u32, ...]]:
    """Return the length of the lane's symbol, and a ballot for each bit of the lengths."""
    length = ib.i32(lengths[first + ib.lane_id()]) if first + ib.lane_id() < len(lengths) else 0
    return length, tuple(ib.warp.ballot(length >> bit & 1 != 0) for bit in range(4))


@ib.function
def _lanes_with(votes: tuple[ib.u32, ...], length: ib.Number) -> ib.u32:
    lanes = ib.u32(0xFFFFFFFF)
    for bit, vote in enumerate(votes):
        lanes &= vote if length >> bit & 1 else ~vote
    return lanes
