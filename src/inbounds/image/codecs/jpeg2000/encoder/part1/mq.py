"""The MQ arithmetic encoder (C.2), and the points at which its codeword can be cut."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.part1.mq import UNIFORM_QE, next_state

_CARRY = 27  # The bit of C that carries into the last byte, when the next is due.
_MAX_SPARE = 63 - (_CARRY + 1)
_FRACTION = 16


@ib.struct
class TruncationPoint:
    """The coding interval after a pass. The last byte is at `position`, with its bit 0 at bit `scale`."""

    low: int
    width: ib.i32
    scale: ib.i32
    position: ib.i32

    def truncated_length(self, codeword: ib.Array) -> ib.i32:
        """The fewest bytes that, with the ones that a decoder reads after them, lie in the interval.

        All of `codeword` does. What is kept never ends in 0xFF, which could make a marker.
        """
        rest, scale = self.low << _FRACTION, self.scale + _FRACTION
        for at in range(self.position, len(codeword)):
            byte = int(codeword[at]) if at >= 0 else 0
            rest -= byte << scale
            if at >= 0 and byte != 0xFF and 0 < (ib.i64(1) << scale) - rest <= int(self.width) << _FRACTION:
                return ib.i32(at + 1)
            scale -= 7 if byte == 0xFF else 8
            if scale < 0:
                break
        return ib.i32(len(codeword))


@ib.struct
class MqEncoder:
    """C keeps up to four bytes back, so that the threads of a warp can write theirs together."""

    contexts: ib.Array[ib.u32]
    states: ib.Array[ib.u32]
    bytes: ib.Array[ib.u8]
    a: ib.u32 = 0x8000
    c: ib.u64 = 0
    spare: ib.i32 = -12
    """The shifts since the next byte was due."""
    position: ib.i32 = -1
    last_byte: ib.u32 = 0
    """It belongs at `position`, once it can take no more carry."""
    is_raw: ib.Const = False
    is_encoder: ib.Const = True

    def service_register(self) -> None:
        while self.spare >= 0:
            self._byte_out()

    def decision(self, label: ib.Number, bit: ib.u32) -> ib.u32:
        entry = self.contexts[label]
        is_lps = (entry ^ bit) & 1 != 0
        self.contexts[label] = next_state(entry, is_lps, self._narrow(entry >> 16, is_lps), self.states)
        return bit

    def uniform(self, count: int, value: ib.u32) -> ib.u32:
        for k in reversed(range(count)):
            self._narrow(ib.u32(UNIFORM_QE >> 16), value >> k & 1 != 0)
        return value

    def truncation_point(self) -> TruncationPoint:
        self.service_register()
        scale = _CARRY + self.spare
        return TruncationPoint((ib.u64(self.last_byte) << scale) + self.c, self.a, scale, self.position)

    def finish(self) -> ib.Array:
        """Figure C.11. Gives the codeword."""
        self.service_register()
        end = self.c + ib.u64(self.a)
        self.c |= 0xFFFF
        self.c -= 0x8000 if self.c >= end else 0
        for _ in range(3):  # The last only stores the one before.
            self.c <<= -self.spare
            self.spare = 0
            self._byte_out()
        return self.bytes[: self.position - (self.bytes[self.position - 1] == 0xFF)]

    def _narrow(self, qe: ib.u32, is_lps: bool) -> ib.i32:
        """Figures C.6 to C.8 without a branch. Gives the shift that renormalises."""
        rest = self.a - qe
        is_lower = is_lps != (rest < qe)
        self.c += ib.u64(0 if is_lower else qe)
        chosen = qe if is_lower else rest
        shift = ib.clz(chosen) & 15
        while self.spare + shift > _MAX_SPARE:
            self._byte_out()
        self.a, self.c, self.spare = chosen << shift, self.c << shift, self.spare + shift
        return shift

    def _byte_out(self) -> None:
        """Figure C.9. After 0xFF the carry stays in C, and lands in the stuffed bit of the next byte."""
        if self.last_byte != 0xFF:
            self.last_byte += self._take_top()
        if self.position >= 0:
            self.bytes[self.position] = self.last_byte
        self.position += 1
        self.spare -= 7 if self.last_byte == 0xFF else 8
        self.last_byte = self._take_top()

    def _take_top(self) -> ib.u32:
        scale = _CARRY + self.spare & 63
        top = self.c >> scale
        self.c -= top << scale
        return ib.u32(top)
