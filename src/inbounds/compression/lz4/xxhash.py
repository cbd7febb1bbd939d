"""XXH32 with the seed 0, which is the checksum of LZ4 frames."""

import inbounds as ib
from inbounds.batching.byte_order import little_endian

_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5 = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1
_INITIAL = (_PRIME_1 + _PRIME_2) % 2**32, _PRIME_2, 0, 2**32 - _PRIME_1
_STRIPE = 16
_WARP_LOADS = 8
"""How many words a lane loads at once."""
_WARP_BYTES = 4 * 32 * _WARP_LOADS


@ib.function
def xxh32(data: ib.Array) -> ib.u32:
    """Return the hash of some bytes at any alignment. One thread computes it."""
    return _finish(tuple(ib.u32(each) for each in _INITIAL), data, 0)


@ib.function
def xxh32_by_block(data: ib.Array) -> ib.u32:
    """Do `xxh32` as a collective. The four accumulators are serial, so a warp only shares out the loads."""
    if ib.block_size() == 1:
        return xxh32(data)
    result, lane, whole = ib.u32(0), ib.lane_id(), len(data) - len(data) % _WARP_BYTES
    ib.barrier()
    if ib.warp_id() == 0:
        own = tuple(ib.u32(each) for each in _INITIAL)[lane & 3]
        for start in range(0, whole, _WARP_BYTES):
            piece = data[start:][:_WARP_BYTES]
            for word in tuple(_word(piece, 4 * (32 * k + lane)) for k in range(_WARP_LOADS)):
                for stripe in range(8):
                    own = _round(own, ib.warp.shuffle(word, 4 * stripe + (lane & 3)))
        result = _finish(tuple(ib.warp.shuffle(own, k) for k in range(4)), data, whole)
    return ib.block.broadcast(result)


@ib.function
def _finish(accumulators: tuple[ib.u32, ...], data: ib.Array, start: int) -> ib.u32:
    """Return the hash, given the accumulators for the stripes before `start`."""
    whole = len(data) - len(data) % _STRIPE
    for at in range(start, whole, _STRIPE):
        stripe = data[at:][:_STRIPE]
        accumulators = tuple(_round(accumulators[k], _word(stripe, 4 * k)) for k in range(4))
    merged = sum(tuple(_rotate(accumulators[k], (1, 7, 12, 18)[k]) for k in range(4)))
    value = (merged if whole else ib.u32(_PRIME_5)) + ib.u32(len(data))
    for at in range(whole, len(data) - 3, 4):
        value = _rotate(value + _word(data, at) * _PRIME_3, 17) * _PRIME_4
    for byte in data[len(data) & -4 :]:
        value = _rotate(value + ib.u32(byte) * _PRIME_5, 11) * _PRIME_1
    value = (value ^ value >> 15) * _PRIME_2
    value = (value ^ value >> 13) * _PRIME_3
    return value ^ value >> 16


@ib.function
def _round(accumulator: ib.u32, word: ib.u32) -> ib.u32:
    return _rotate(accumulator + word * _PRIME_2, 13) * _PRIME_1


@ib.function
def _rotate(value: ib.u32, count: ib.Const) -> ib.u32:
    return ib.funnel_shift_left(value, value, count)


@ib.function
def _word(data: ib.Array, at: int) -> ib.u32:
    return ib.u32(little_endian(data, at, 4))
