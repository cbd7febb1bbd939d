"""The MQ arithmetic encoder (C.2), and the points at which its codeword can be truncated."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.part1.mq import UNIFORM_QE, next_state

_CARRY = 27  # This bit of C carries into the last byte when the next byte is due.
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
        """Return the fewest bytes of the codeword that decode every pass up to this point.

        With the one bits that a decoder reads after them, they must lie in the interval, as the whole
        `codeword` does. The truncated codeword never ends in 0xFF, which could make a marker.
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
    """The MQ encoder.

    C holds back up to four bytes, so that the threads of a warp can write theirs together.
    """

    contexts: ib.Array[ib.u32]
    states: ib.Array[ib.u32]
    bytes: ib.Array[ib.u8]
    a: ib.u32 = 0x8000
    c: ib.u64 = 0
    spare: ib.i32 = -12
    """The number of shifts since the next byte was due."""
    position: ib.i32 = -1
    last_byte: ib.u32 = 0
    """The byte that is stored at `position` once no more carry can reach it."""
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
        """Flush the encoder (figure C.11), and return the codeword."""
        self.service_register()
        end = self.c + ib.u64(self.a)
        self.c |= 0xFFFF
        self.c -= 0x8000 if self.c >= end else 0
        for _ in range(3):  # The last iteration only stores the byte before.
            self.c <<= -self.spare
            self.spare = 0
            self._byte_out()
        return self.bytes[: self.position - (self.bytes[self.position - 1] == 0xFF)]

    def _narrow(self, qe: ib.u32, is_lps: bool) -> ib.i32:
        """Narrow the interval (figures C.6 to C.8) without a branch.

        Return the shift that renormalises it.
        """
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
        """BYTEOUT (figure C.9).

        After 0xFF the carry stays in C, and lands in the stuffed bit of the next byte.
        """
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
