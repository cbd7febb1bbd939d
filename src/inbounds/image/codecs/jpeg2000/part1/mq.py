"""The MQ arithmetic decoder (annex C), which also reads the raw passes of bypass mode (D.6).

A context holds its state's whole entry, so that a decision waits for one load:

    0      the more probable symbol
    1-7    the entry that follows it
    8-14   the entry that follows the less probable symbol
    16-31  Qe
"""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.part1.contexts import CONTEXTS, RUN, UNIFORM

# Table C.2.
# fmt: off
_QE = (
    0x5601, 0x3401, 0x1801, 0x0AC1, 0x0521, 0x0221, 0x5601, 0x5401, 0x4801, 0x3801, 0x3001, 0x2401,
    0x1C01, 0x1601, 0x5601, 0x5401, 0x5101, 0x4801, 0x3801, 0x3401, 0x3001, 0x2801, 0x2401, 0x2201,
    0x1C01, 0x1801, 0x1601, 0x1401, 0x1201, 0x1101, 0x0AC1, 0x09C1, 0x08A1, 0x0521, 0x0441, 0x02A1,
    0x0221, 0x0141, 0x0111, 0x0085, 0x0049, 0x0025, 0x0015, 0x0009, 0x0005, 0x0001, 0x5601,
)
# fmt: on
_AFTER_MPS = (1, 2, 3, 4, 5, 38, *range(7, 14), 29, *range(15, 46), 45, 46)
_AFTER_LPS = (1, 6, 9, 12, 29, 33, 6, 14, 14, 14, 17, 18, 20, 21, 14, *range(14, 20), *range(19, 44), 46)
_SWITCHING = (0, 6, 14)

STATE_COUNT = 128
_ENTRIES = [
    qe << 16 | (2 * after_lps + (mps ^ (state in _SWITCHING))) << 8 | (2 * after_mps + mps) << 1 | mps
    for state, (qe, after_mps, after_lps) in enumerate(zip(_QE, _AFTER_MPS, _AFTER_LPS, strict=True))
    for mps in (0, 1)
]
STATES = ib.table(np.array(_ENTRIES + [0] * (STATE_COUNT - len(_ENTRIES)), np.uint32))

_INITIAL = _ENTRIES[0]
_OTHER_INITIALS = tuple((label, _ENTRIES[2 * state]) for label, state in ((0, 4), (RUN, 3), (UNIFORM, 46)))
UNIFORM_QE = _QE[46] << 16
_MAX_SPARE = 48


@ib.function
def reset_contexts(contexts: ib.Array) -> None:
    """Set every context to its initial state (table D.7)."""
    for label in range(CONTEXTS):
        contexts[label] = _INITIAL
    for label, entry in _OTHER_INITIALS:
        contexts[label] = entry


@ib.function
def next_state(entry: ib.u32, is_lps: bool, shift: ib.i32, states: ib.Array) -> ib.u32:
    """Return a context's state after a decision. It changes only if the decision took a renormalisation."""
    following = states[(entry >> 8 if is_lps else entry >> 1) % STATE_COUNT]
    return following if shift else entry


@ib.struct
class MqDecoder:
    """The MQ decoder. The registers A and C are aligned at the top, and C reads up to six bytes ahead."""

    contexts: ib.Array[ib.u32]
    states: ib.Array[ib.u32]
    segment: ib.Array[ib.u8]
    is_raw: bool = False
    a: ib.u32 = 0
    c: ib.u64 = 0
    spare: ib.i32 = 0
    """The number of bits that C has below the 16 that a decision needs."""
    position: ib.i32 = 0
    last_byte: ib.u32 = 0
    next_byte: ib.u32 = 0
    """The byte `segment[position]`, which is loaded one byte early."""
    is_encoder: ib.Const = False

    def start(self, segment: ib.Array, is_raw: bool) -> None:
        """Begin a codeword segment. `service_register` must be called before the first decision."""
        self.segment, self.is_raw = segment, is_raw
        self.a, self.c, self.spare = 0x80000000, 0, -16 if is_raw else -15
        self.position, self.last_byte = 0, 0
        self._load()

    def service_register(self) -> None:
        """Fill C. If the threads of a warp do so together, they seldom stop for a byte one by one."""
        while self.spare <= _MAX_SPARE - 8:
            self._byte_in()

    def decision(self, label: ib.Number, _known: ib.u32) -> ib.u32:
        entry = self.contexts[label]
        is_lps, shift = self._divide(entry & 0xFFFF0000)
        self.contexts[label] = next_state(entry, is_lps, shift, self.states)
        self._consume(shift)
        return (entry ^ ib.u32(is_lps)) & 1

    def uniform(self, count: int, _known: ib.u32) -> ib.u32:
        """Decode a number of `count` bits in the UNIFORM context, which never adapts."""
        value = ib.u32(0)
        for _ in range(count):
            is_lps, shift = self._divide(ib.u32(UNIFORM_QE))
            self._consume(shift)
            value = value << 1 | ib.u32(is_lps)
        return value

    def raw_bit(self) -> ib.u32:
        bit = ib.u32(self.c >> 63)
        self._consume(ib.i32(1))
        return bit

    def _divide(self, qe: ib.u32) -> tuple[bool, ib.i32]:
        """Divide the interval (figures C.15 to C.17) without a branch.

        Return whether the symbol is the less probable one, and the shift that renormalises the interval.
        """
        rest = self.a - qe
        is_lower = ib.u32(self.c >> 32) < qe
        self.c -= ib.u64(0 if is_lower else qe) << 32
        chosen = qe if is_lower else rest
        shift = ib.clz(chosen) & 15
        self.a = chosen << shift
        return is_lower != (rest < qe), shift

    def _consume(self, count: ib.i32) -> None:
        self.c <<= count
        self.spare -= count
        while self.spare < 0:
            self._byte_in()

    def _byte_in(self) -> None:
        """BYTEIN (figure C.19). After a marker or the segment's end, every bit is a one."""
        byte, is_stuffed = self.next_byte, self.last_byte == 0xFF
        if is_stuffed & (byte > 0x8F):
            byte = ib.u32(0xFF)
            self.spare += 8
        else:
            self.spare += 8 - is_stuffed
            self.last_byte = byte
            self.position += 1
            self._load()
        self.c += ib.u64(byte) << _MAX_SPARE - self.spare

    def _load(self) -> None:
        self.next_byte = self.segment[self.position] if 0 <= self.position < len(self.segment) else 0xFF
