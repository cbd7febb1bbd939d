"""HT cleanup pass decoder for a GPU: a thread per code-block for MEL and VLC, then a warp for MagSgn."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import CodeBlock, matches_wavelet
from inbounds.image.codecs.jpeg2000.ht.bit_readers import CleanupSegment
from inbounds.image.codecs.jpeg2000.ht.cleanup_magsgn import QuadDecoder, peek_bits
from inbounds.image.codecs.jpeg2000.ht.cleanup_vlc import MAX_WIDTH, decode_pairs, pair_words, pairs_across
from inbounds.image.codecs.jpeg2000.ht.vlc_tables import VLC_TABLES, VLC_TABLES_SIZE
from inbounds.image.codecs.jpeg2000.rect_writer import RectWriter

VLC_THREADS = 64
MAGSGN_WARPS = 4

_RING_WORDS = 256  # 32 quads take at most 124, and a refill adds 32.


@ib.kernel
def decode_vlc(pairs: ib.Array, data: ib.Array, blocks: ib.Array, per_warp: int) -> None:
    """Decode MEL and VLC into quad words. The first `per_warp` lanes of a warp take a code-block each."""
    codes = ib.shared(VLC_TABLES_SIZE, ib.i32)
    for index in range(ib.thread_id(), VLC_TABLES_SIZE, ib.block_size()):
        codes[index] = VLC_TABLES[index]
    ib.barrier()
    own = ib.global_id() // 32 * per_warp + ib.lane_id()
    if ib.lane_id() < per_warp and own < len(blocks):
        block = blocks[own].copy()
        segment = CleanupSegment(data, block)
        if segment.is_valid:
            decode_pairs(_pairs_of(block, pairs), codes, segment, block.samples.width, block.samples.height)


@ib.function
def _pairs_of(block: CodeBlock, pairs: ib.Array) -> ib.Array:
    return pairs[block.scratch :][: pair_words(block.samples.width, block.samples.height)]


@ib.kernel(max_registers=64)  # Eight blocks then fit on a multiprocessor.
def decode_magsgn(
    coefficients: ib.Array,
    damage: ib.Array,
    pairs: ib.Array,
    data: ib.Array,
    blocks: ib.Array,
    is_partial: ib.Const,
) -> None:
    """Decode the MagSgn stream of one code-block per warp.

    In a partial decode, an invalid block is cleared.
    """
    rings = ib.shared((MAGSGN_WARPS, _RING_WORDS), ib.u32)
    exponents = ib.shared((MAGSGN_WARPS, 2, MAX_WIDTH + 2), ib.u8)
    index = ib.global_id() // 32
    if index >= len(blocks):
        return
    block = blocks[index].copy()
    if not matches_wavelet(block, coefficients):
        return
    writer, segment = RectWriter(coefficients, block.samples), CleanupSegment(data, block)
    if segment.is_valid:
        quad_words, ring = _pairs_of(block, pairs).view(ib.u16), _WarpMagSgnRing(rings[ib.warp_id()])
        is_valid = _decode_quads(writer, quad_words, ring, exponents[ib.warp_id()], segment, block)
        if is_partial and not ib.warp.all(is_valid):
            _clear(writer, block)
    else:
        is_valid = block.length == 0
        _clear(writer, block)
    if not is_valid:
        ib.atomic_min(damage, block.image, block.start)


@ib.function
def _clear(writer: RectWriter, block: CodeBlock) -> None:
    for y in range(block.samples.height):
        for x in range(2 * ib.lane_id(), block.samples.width, 64):
            writer.put(ib.i32(y), ib.i32(x), (0, 0))


@ib.struct
class _WarpMagSgnRing:
    """A ring buffer of unstuffed MagSgn bits in a warp's shared memory, up to bit `filled` of the stream."""

    words: ib.Array[ib.u32]
    next_word: ib.i32 = 0
    filled: ib.i32 = 0

    def fill(self, segment: CleanupSegment, end: ib.i32) -> None:
        lane = ib.i32(ib.lane_id())
        while self.filled < end:
            bits, count = segment.magsgn_bits(self.next_word + lane)
            after = self.filled + ib.warp.scan(count)
            self.words[((self.filled + 31 >> 5) + lane) % _RING_WORDS] = 0
            ib.warp.sync()
            index, used = after - count >> 5, after - count & 31
            ib.atomic_or(self.words, index % _RING_WORDS, bits << used)
            ib.atomic_or(self.words, (index + 1) % _RING_WORDS, ib.funnel_shift_left(ib.u32(0), bits, used))
            ib.warp.sync()
            self.next_word += 32
            self.filled = ib.warp.broadcast(after, 31)


@ib.function
def _decode_quads(
    writer: RectWriter,
    quad_words: ib.Array,
    ring: _WarpMagSgnRing,
    exponents: ib.Array,
    segment: CleanupSegment,
    block: CodeBlock,
) -> bool:
    """Decode 32 quads of a row at a time, one per lane. Return False in some lane if the block is invalid.

    The two rows of `exponents` alternate in holding the exponents of the samples above, with column x at
    index x + 1.
    """
    dtype = writer.samples.dtype
    lane = ib.i32(ib.lane_id())
    width, height = block.samples.width, block.samples.height
    assert 0 < width <= MAX_WIDTH
    for column in range(lane, width + 3 & ~1, 32):
        exponents[0, column], exponents[1, column] = 0, 0
    ib.warp.sync()

    rows, across = int(height) + 1 >> 1, 2 * pairs_across(int(width))
    words = quad_words[: rows * across].reshape((rows, across))
    position, greatest = segment.magsgn_start, ib.i32(0)
    ahead = ib.i32(words[0, lane] if rows > 0 and lane < across else 0)
    for row in range(rows):
        word = ahead
        if row + 1 < rows and lane < across:  # The load completes while this row is decoded.
            ahead = ib.i32(words[row + 1, lane])
        y = ib.i32(2 * row)
        above, below = exponents[row & 1], exponents[~row & 1]
        for first in range(0, width, 64):
            x = ib.i32(first) + 2 * lane
            quad, bound = QuadDecoder(0), ib.i32(0)
            if x < width:
                quad = QuadDecoder(ib.i32(words[row, x >> 1]) if first else word)
                bound = quad.exponent_bound(max(above[x], above[x + 1], above[x + 2], above[x + 3]))
            greatest = max(greatest, bound)
            bound = min(bound, block.max_bound)

            length = quad.length(bound)
            after = position + ib.warp.scan(length)
            position = ib.warp.broadcast(after, 31)
            ring.fill(segment, position)
            if x < width:
                values = quad.values(bound, peek_bits(ring.words, after - length, dtype))
                below[x + 1], below[x + 2] = values[1].bit_length(), values[3].bit_length()
                samples = quad.coefficients(values, block, dtype)
                writer.put(y, x, samples[0::2])
                writer.put(y + 1, x, samples[1::2])
            ib.warp.sync()
    return bool(greatest <= block.max_bound and position <= segment.magsgn_limit)
