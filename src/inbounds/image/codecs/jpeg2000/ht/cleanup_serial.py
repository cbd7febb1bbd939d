"""HT cleanup pass decoder for the CPU: a thread decodes a whole code-block."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import CodeBlock, matches_wavelet
from inbounds.image.codecs.jpeg2000.ht.bit_readers import CleanupSegment
from inbounds.image.codecs.jpeg2000.ht.cleanup_magsgn import QuadDecoder, peek_bits
from inbounds.image.codecs.jpeg2000.ht.cleanup_vlc import MAX_PAIRS, MAX_WIDTH, decode_pairs, pairs_across
from inbounds.image.codecs.jpeg2000.ht.vlc_tables import VLC_TABLES

_MAX_QUADS = MAX_WIDTH // 2
_RING_WORDS = 2048  # The longest row of quads takes 1,984.


@ib.kernel
def decode_cleanup(coefficients: ib.Array, damage: ib.Array, data: ib.Array, blocks: ib.Array) -> None:
    """Decode the cleanup segment of one code-block per thread. An invalid block is reported and cleared."""
    block = blocks[ib.global_id()].copy()
    if not matches_wavelet(block, coefficients):
        return
    samples, segment = block.samples.of(coefficients), CleanupSegment(data, block)
    if segment.is_valid:
        pairs = ib.local(MAX_PAIRS, ib.i32)
        decode_pairs(pairs, VLC_TABLES, segment, block.samples.width, block.samples.height)
        if _decode_magsgn(samples, pairs.view(ib.u16), segment, block):
            return
    if block.length:
        ib.atomic_min(damage, block.image, block.start)
    for row in samples:
        for x in range(len(row)):
            row[x] = 0


@ib.struct
class _SerialMagSgnRing:
    """A ring buffer of unstuffed MagSgn bits, up to bit `filled` of the stream."""

    words: ib.Array[ib.u32]
    next_word: ib.i32 = 0
    filled: ib.i32 = 0
    partial: ib.u32 = 0

    def fill(self, segment: CleanupSegment, end: ib.i32) -> None:
        while self.filled < end:
            bits, count = segment.magsgn_bits(self.next_word)
            index, used = self.filled >> 5, self.filled & 31
            joined = ib.u64(bits) << used | ib.u64(self.partial)
            self.words[index % _RING_WORDS], self.words[(index + 1) % _RING_WORDS] = joined, joined >> 32
            self.partial = joined >> (used + count & 32)
            self.next_word += 1
            self.filled += count


@ib.function
def _decode_magsgn(
    samples: ib.Array, quad_words: ib.Array, segment: CleanupSegment, block: CodeBlock
) -> bool:
    """Decode a block's MagSgn stream into its samples, and return whether the block is valid.

    Each row of quads takes three loops. Only the middle one, which finds each quad's bits, is serial; the
    others vectorise.
    """
    dtype = samples.dtype
    height, width = samples.shape
    quads = min(width + 1 >> 1, _MAX_QUADS)
    ring = _SerialMagSgnRing(ib.local(_RING_WORDS, ib.u32))
    bounds, lengths = ib.local(_MAX_QUADS, ib.u8), ib.local(_MAX_QUADS, ib.u8)
    quad_bits = ib.local((dtype.itemsize, _MAX_QUADS), ib.u32)
    lines = ib.local((2, MAX_WIDTH), dtype)
    # The arrays hold v of the samples above: left[q] is at column 2q, and right[q] at column 2q - 1.
    left, right = ib.local(_MAX_QUADS + 1, ib.i32), ib.local(_MAX_QUADS + 1, ib.i32)
    for q in range(quads + 1):
        left[q], right[q] = 0, 0

    position = segment.magsgn_start
    for y in range(0, height, 2):
        words = quad_words[y * pairs_across(width) :][:quads]
        greatest, total = ib.i32(0), ib.i32(0)
        for q in range(quads):
            quad = QuadDecoder(words[q])
            bound = quad.exponent_bound((right[q] | left[q] | right[q + 1] | left[q + 1]).bit_length())
            length = quad.length(bound)
            bounds[q], lengths[q] = bound, length
            greatest, total = max(greatest, bound), total + length
        if greatest > block.max_bound:
            return False

        ring.fill(segment, position + total)
        for q in range(quads):
            for k, word in enumerate(peek_bits(ring.words, position, dtype)):
                quad_bits[k, q] = word
            position += lengths[q]

        for q in range(quads):
            quad = QuadDecoder(words[q])
            values = quad.values(bounds[q], tuple(quad_bits[k, q] for k in range(dtype.itemsize)))
            left[q], right[q + 1] = values[1], values[3]
            for j, coefficient in enumerate(quad.coefficients(values, block, dtype)):
                lines[j % 2, 2 * q + j // 2] = coefficient
        for k in range(min(height - y, 2)):
            row, line = samples[y + k], lines[k, :width]
            for x in range(width):
                row[x] = line[x]
    return bool(position <= segment.magsgn_limit)
