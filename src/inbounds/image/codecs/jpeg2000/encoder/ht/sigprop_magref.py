"""Encodes the HT SigProp and MagRef passes, which carry the last bit-plane of a truncated Part 1 block."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder.ht.bit_writers import StuffingWriter
from inbounds.image.codecs.jpeg2000.ht.sigprop_magref import code_refinement_passes
from inbounds.image.codecs.jpeg2000.significance import FIRST_SAMPLE_BIT, LATER_NEIGHBOURS, neighbours

_RING_WORDS = 8
_WORDS = 288  # The words hold two bits for each of 4,096 samples, with their stuffing.


@ib.struct
class _RefinementEncoder:
    sigprop: StuffingWriter
    magref: StuffingWriter

    def code_magref(self, samples: ib.Array, pending: ib.u64) -> None:
        bits, count = ib.u64(0), ib.i32(0)
        while pending:
            bits |= ib.u64(_first_pending(pending, samples) & 1) << count
            count += 1
            pending &= pending - 1
        self.magref.add(((bits, count),))
        self.magref.flush()

    def code_sigprop(self, samples: ib.Array, neighbourhood: ib.u64, inside: ib.u64) -> ib.u64:
        """Encode SigProp for one group, and return the samples that become significant."""
        pending, found = neighbours(neighbourhood) & ~neighbourhood & inside, ib.u64(0)
        bits, signs, count = ib.u64(0), ib.u64(0), ib.i32(0)
        while pending:
            sample, value = pending & -pending, _first_pending(pending, samples)
            pending ^= sample
            if value:
                bits |= ib.u64(1) << count
                signs |= ib.u64(value < 0) << ib.popcount(found)
                found |= sample
                pending |= sample * LATER_NEIGHBOURS & ~neighbourhood & inside
            count += 1
        self.sigprop.add(((bits | signs << count, count + ib.popcount(found)),))
        self.sigprop.flush()
        return found


@ib.kernel
def encode_sigprop_magref(slots: ib.Array, coded: ib.Array, coefficients: ib.Array, tasks: ib.Array) -> None:
    """Encode the refinement segment of one code-block per thread.

    The bit-plane is bit 0 of the magnitudes, and SigProp must reach every magnitude that is 1.
    """
    task, result = tasks[ib.global_id()].copy(), coded[ib.global_id()]
    if result.passes < 2:
        return
    samples = task.samples.of(coefficients)
    sigprop = StuffingWriter(ib.local(_RING_WORDS, ib.u32), ib.local(_WORDS, ib.u32), 1, False)
    magref = StuffingWriter(ib.local(_RING_WORDS, ib.u32), ib.local(_WORDS // 2, ib.u32), 1, True)
    code_refinement_passes(_RefinementEncoder(sigprop, magref), samples, task, 1)
    sigprop.flush(padding=0)
    magref.flush(padding=0)

    forwards, backwards = sigprop.out.view(ib.u8)[: sigprop.length], magref.out.view(ib.u8)[: magref.length]
    gap = len(forwards) > 0 and forwards[-1] == 0xFF
    segment = task.bytes_in(slots)[result.length :][: len(forwards) + gap + len(backwards)]
    for at in range(len(forwards) + gap):
        segment[at] = forwards[at] if at < len(forwards) else 0
    for at in range(len(backwards)):
        segment[len(segment) - 1 - at] = backwards[at]
    result.length += len(segment)
    result.refinement_length, result.passes = len(segment), task.passes if len(segment) else 1


@ib.function
def _first_pending(pending: ib.u64, samples: ib.Array) -> ib.i32:
    x, y = divmod(ib.ctz(pending) - FIRST_SAMPLE_BIT, 6)
    return ib.i32(samples[y, x])
