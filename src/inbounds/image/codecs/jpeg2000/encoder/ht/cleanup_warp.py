"""HT cleanup pass encoder for a GPU: a warp takes a code-block, and each lane a quad."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder.block_tasks import CodedBlock
from inbounds.image.codecs.jpeg2000.encoder.ht.bit_writers import (
    MEL_BYTES,
    VLC_WORDS,
    MelWriter,
    StuffingWriter,
    finish_segment,
    vlc_writer,
)
from inbounds.image.codecs.jpeg2000.encoder.ht.cleanup_quads import (
    HAS_EVENT,
    SIGNIFICANT,
    QuadEncoder,
    pair_bits,
    pair_event,
)

WARPS = 4

_QUADS = 1024
# These count words. Fewer than 32 wait, and 32 quads add at most 124 and 15.
_MAGSGN_RING_WORDS, _VLC_RING_WORDS = 256, 64


@ib.kernel
def encode_cleanup(slots: ib.Array, coded: ib.Array, coefficients: ib.Array, tasks: ib.Array) -> None:
    """Encode the cleanup segment of one code-block per warp."""
    index, lane, warp = ib.global_id() // 32, ib.i32(ib.lane_id()), ib.warp_id()
    states = ib.shared((WARPS, _QUADS), ib.u16)[warp]
    if index >= len(tasks):
        return
    task = tasks[index].copy()
    samples = task.samples.of(coefficients)
    magsgn = StuffingWriter(
        ib.shared((WARPS, _MAGSGN_RING_WORDS), ib.u32)[warp], task.bytes_in(slots).view(ib.u32), 32, False
    )
    vlc = vlc_writer(
        ib.shared((WARPS, _VLC_RING_WORDS), ib.u32)[warp], ib.shared((WARPS, VLC_WORDS), ib.u32)[warp], 32
    )
    mel = MelWriter(ib.shared((WARPS, MEL_BYTES), ib.u8)[warp], lane == 0)

    # Quads are numbered as if a row had a power of two, so that a narrow block still fills the warp.
    width, height = task.samples.width, task.samples.height
    row_bits = max((width - 1 >> 1).bit_length(), 1)
    across, rhos = ib.i32(1) << row_bits, ib.i32(0)
    ahead = _load(samples, lane, row_bits)
    for first in range(0, height + 1 >> 1 << row_bits if task.passes else 0, 32):
        number = ib.i32(first) + lane
        column, first_row = number & across - 1, number < across
        quad, ahead = QuadEncoder(ahead, task.shift), _load(samples, number + 32, row_bits)
        rhos |= quad.rho
        states[number % _QUADS] = quad.neighbour_state
        ib.warp.sync()
        above = tuple(
            _neighbour_state(states, number - across + k, not first_row and 0 <= column + k < across)
            for k in (-1, 0, 1)
        )
        code = quad.code(first_row, _neighbour_state(states, number - 1, column > 0), above)
        if 2 * column >= width or 2 * (number >> row_bits) >= height:
            code = ib.i32(0)
        magsgn.add(quad.magsgn(code, coefficients.dtype))
        magsgn.flush()

        left, is_right = ib.warp.shuffle_up(code, 1), lane & 1 == 1
        bits, count = pair_bits(left, code, first_row)
        vlc.add(((bits if is_right else 0, count if is_right else 0),))
        vlc.flush()
        _add_mel_events(mel, code, pair_event(left, code, first_row and is_right))

    length = finish_segment(magsgn, mel, vlc) if ib.warp.any(rhos != 0) else 0
    if lane == 0:
        coded[index] = CodedBlock(length, 0, task.passes if length else 0, task.zero_planes)


@ib.function
def _load(samples: ib.Array, number: ib.i32, row_bits: ib.i32) -> tuple[ib.i32, ...]:
    height, width = samples.shape
    y = number >> row_bits
    x = number - (y << row_bits)
    places = tuple((2 * y + j % 2, 2 * x + j // 2) for j in range(4))
    return tuple(ib.i32(samples[y, x] if 0 <= y < height and 0 <= x < width else 0) for y, x in places)


@ib.function
def _neighbour_state(states: ib.Array, number: ib.i32, exists: bool) -> ib.i32:
    return ib.i32(states[number % _QUADS] if exists else 0)


@ib.function
def _add_mel_events(mel: MelWriter, code: ib.i32, of_pair: tuple[bool, bool]) -> None:
    """Add the MEL events of 32 quads.

    The loop runs for each one and each pair's event, and only counts zeros.
    """
    events, pairs = ib.warp.ballot(code & HAS_EVENT != 0), ib.warp.ballot(of_pair[0])
    if events | pairs == 0:
        return
    ones, pair_ones = events & ib.warp.ballot(code & SIGNIFICANT != 0), ib.warp.ballot(of_pair[1])
    zeros = events ^ ones
    while zeros | ones | pairs:
        stop = (ones | pairs) & -(ones | pairs)
        passed = zeros & (stop | stop - 1)
        zeros ^= passed
        if ones & stop or not stop:  # A quad's event comes before that of its pair.
            count, is_one = ib.popcount(passed), stop != 0
            ones ^= stop
        else:
            is_one = pair_ones & stop != 0
            count = ib.popcount(passed) + (not is_one)
            pairs ^= stop
        mel.add(count, is_one)
