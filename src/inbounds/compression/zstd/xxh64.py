"""XXH64 with a seed of 0, whose low 32 bits are the checksum of a frame. Its four accumulators are serial."""

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.compression.literals import copy_by_block

_PRIME_1, _PRIME_2, _PRIME_3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_PRIME_4, _PRIME_5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_SEEDS = (_PRIME_1 + _PRIME_2) % (1 << 64), _PRIME_2, 0, -_PRIME_1 % (1 << 64)
_STRIPE_BYTES, _STEP_BYTES = 32, 1024


@ib.function
def checksum(data: ib.Array) -> ib.u32:
    """A CPU's thread copies each step to aligned words, since LLVM would gather them byte by byte."""
    staged, whole = ib.local(_STEP_BYTES // 8, ib.u64), len(data) - len(data) % _STEP_BYTES
    accumulators = tuple(ib.u64(seed) for seed in _SEEDS)
    for at in range(0, whole, _STEP_BYTES):
        copy_by_block(staged.view(ib.u8), data[at:][:_STEP_BYTES])
        for first in range(0, len(staged), 4):
            accumulators = tuple(_round(accumulators[k], staged[first + k] * _PRIME_2) for k in range(4))
    return _finish(accumulators, data, whole)


@ib.function
def checksum_by_warp(data: ib.Array) -> ib.u32:
    """All lanes load and multiply the input for the next step. Every fourth lane has the same accumulator."""
    lane, staged = ib.lane_id(), ib.shared(_STEP_BYTES // 8, ib.u64)
    accumulator, whole = tuple(ib.u64(seed) for seed in _SEEDS)[lane % 4], len(data) - len(data) % _STEP_BYTES
    for at in range(0, whole + 1, _STEP_BYTES):
        ahead = tuple(ib.u64(0) for _ in range(0, len(staged), 32))
        if at < whole:
            ahead = tuple(_term(data, at + 8 * (first + lane)) for first in range(0, len(staged), 32))
        if at:
            for stripe in range(len(staged) // 4):
                accumulator = _round(accumulator, staged[4 * stripe + lane % 4])
        ib.warp.sync()
        for row, term in enumerate(ahead):
            staged[32 * row + lane] = term
        ib.warp.sync()
    return _finish(tuple(ib.warp.shuffle(accumulator, k) for k in range(4)), data, whole)


@ib.function
def _rotate(value: ib.u64, count: ib.Const) -> ib.u64:
    return value << count | value >> 64 - count


@ib.function
def _term(data: ib.Array, at: int) -> ib.u64:
    return ib.u64(little_endian(data, at, 8)) * _PRIME_2


@ib.function
def _round(accumulator: ib.u64, term: ib.u64) -> ib.u64:
    return _rotate(accumulator + term, 31) * _PRIME_1


@ib.function
def _finish(accumulators: tuple[ib.u64, ...], data: ib.Array, at: int) -> ib.u32:
    """Take in the bytes from `at` on, and return the checksum."""
    while at + _STRIPE_BYTES <= len(data):
        accumulators = tuple(_round(accumulators[k], _term(data, at + 8 * k)) for k in range(4))
        at += _STRIPE_BYTES
    total = ib.u64(_PRIME_5)
    if at:
        total = sum(tuple(_rotate(accumulators[k], (1, 7, 12, 18)[k]) for k in range(4)))
        for accumulator in accumulators:
            total = (total ^ _round(0, accumulator * _PRIME_2)) * _PRIME_1 + _PRIME_4
    total += ib.u64(len(data))
    while at + 8 <= len(data):
        total = _rotate(total ^ _round(0, _term(data, at)), 27) * _PRIME_1 + _PRIME_4
        at += 8
    if at + 4 <= len(data):
        total = _rotate(total ^ ib.u64(little_endian(data, at, 4)) * _PRIME_1, 23) * _PRIME_2 + _PRIME_3
        at += 4
    for byte in data[at:]:
        total = _rotate(total ^ ib.u64(byte) * _PRIME_5, 11) * _PRIME_1
    total = (total ^ total >> 33) * _PRIME_2
    total = (total ^ total >> 29) * _PRIME_3
    return ib.u32(total ^ total >> 32)
