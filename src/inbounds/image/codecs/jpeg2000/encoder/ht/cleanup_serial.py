"""HT cleanup pass encoder for the CPU: a thread takes a code-block, in loops along each row of quads."""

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
from inbounds.image.codecs.jpeg2000.ht.cleanup_vlc import MAX_WIDTH

_MAX_QUADS = MAX_WIDTH // 2
_SPAN = 64  # The bits of this many quads are made together.
_MAGSGN_RING_WORDS, _VLC_RING_WORDS = 256, 64  # A span adds at most 248 and 30.


@ib.kernel
def encode_cleanup(slots: ib.Array, coded: ib.Array, coefficients: ib.Array, tasks: ib.Array) -> None:
    """Encode the cleanup segment of one code-block per thread."""
    task = tasks[ib.global_id()].copy()
    samples, dtype = task.samples.of(coefficients), coefficients.dtype
    magsgn = StuffingWriter(ib.local(_MAGSGN_RING_WORDS, ib.u32), task.bytes_in(slots).view(ib.u32), 1, False)
    vlc = vlc_writer(ib.local(_VLC_RING_WORDS, ib.u32), ib.local(VLC_WORDS, ib.u32), 1)
    mel = MelWriter(ib.local(MEL_BYTES, ib.u8), True)

    height, width = samples.shape
    quads, rhos = width + 1 >> 1, ib.i32(0)
    lines = ib.local((2, MAX_WIDTH), dtype)[:, : 2 * quads]
    # The neighbour states of this row of quads and the last, from column -1.
    states = ib.local((2, _MAX_QUADS + 2), ib.i32)[:, : quads + 2]
    for q in range(quads + 2):
        states[0, q], states[1, q] = 0, 0
    for y in range(0, height if task.passes else 0, 2):
        _load(lines, samples[y : min(y + 2, height)])
        own, above = states[y >> 1 & 1], states[~y >> 1 & 1]
        for q in range(quads):
            own[q + 1] = _quad(lines, q, task.shift).neighbour_state
            rhos |= own[q + 1]
        for first in range(0, quads, _SPAN):
            span = lines[:, 2 * first : 2 * min(first + _SPAN, quads)]
            _encode_span(magsgn, mel, vlc, span, own[first:], above[first:], task.shift, y == 0)

    length = finish_segment(magsgn, mel, vlc) if rhos else 0
    coded[ib.global_id()] = CodedBlock(length, 0, task.passes if length else 0, task.zero_planes)


@ib.function
def _load(lines: ib.Array, rows: ib.Array) -> None:
    """Copy one or two rows, padded with zeros to whole quads."""
    for k in range(2):
        line, row = lines[k], rows[k] if k < len(rows) else rows[0, :0]
        for x in range(len(row)):
            line[x] = row[x]
        for x in range(len(row), len(line)):
            line[x] = 0


@ib.function
def _quad(lines: ib.Array, q: int, shift: ib.i32) -> QuadEncoder:
    return QuadEncoder(tuple(lines[j % 2, 2 * q + j // 2] for j in range(4)), shift)


@ib.function
def _encode_span(
    magsgn: StuffingWriter,
    mel: MelWriter,
    vlc: StuffingWriter,
    lines: ib.Array,
    own: ib.Array,
    above: ib.Array,
    shift: ib.i32,
    first_row: bool,
) -> None:
    """Encode a span of a row of quads. The first loop vectorises, and the others only join bits."""
    quads, runs = lines.shape[1] // 2, lines.dtype.itemsize // 2
    codes = ib.local(_SPAN + 1, ib.i32)[: quads + 1]
    bits, counts = ib.local((runs, _SPAN), ib.u64)[:, :quads], ib.local((runs, _SPAN), ib.i32)[:, :quads]
    for q in range(quads):
        quad = _quad(lines, q, shift)
        code = quad.code(first_row, own[q], (above[q], above[q + 1], above[q + 2]))
        codes[q] = code
        for k, run in enumerate(quad.magsgn(code, lines.dtype)):
            bits[k, q], counts[k, q] = run
    codes[quads] = 0

    for q in range(quads):
        magsgn.add(tuple((bits[k, q], counts[k, q]) for k in range(runs)))
    magsgn.flush()
    for q in range(0, quads, 2):
        a, b = codes[q], codes[q + 1]
        vlc.add((pair_bits(a, b, first_row),))
        events = ((a & HAS_EVENT != 0, a & SIGNIFICANT != 0), (b & HAS_EVENT != 0, b & SIGNIFICANT != 0))
        for has_event, is_one in (*events, pair_event(a, b, first_row)):
            if has_event:
                mel.add(ib.i32(not is_one), is_one)
    vlc.flush()
