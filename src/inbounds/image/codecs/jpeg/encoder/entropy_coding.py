"""Huffman encoding. A thread codes a run of MCUs into its own slot, before its bit position is known."""

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.geometry import STRIP_SHAPE, McuLayout, McuRun, thread_run_range
from inbounds.image.codecs.jpeg.encoder.huffman import LENGTH_BITS
from inbounds.image.codecs.jpeg.encoder.symbols import TABLES, emit_run

_MAX_BLOCK_BITS = 16 + 11 + 63 * (16 + 10)


def slot_words(blocks: int) -> int:
    """Return a slot's size in words.

    It holds a copy of its last 32 bits, all its bits, and 32 or more ones.
    """
    return 1 + blocks * _MAX_BLOCK_BITS // 32 + 2


@ib.kernel
def encode_runs(
    slots: ib.Array, lengths: ib.Array, strips: ib.Array, images: ib.Array, codes: ib.Array, layout: McuLayout
) -> None:
    """Huffman-code each run into its slot, and store its length in bits.

    `codes` has a set of tables for each image, or one set for all.
    """
    strips = strips.reshape((len(strips), *STRIP_SHAPE))
    image, (first, step) = images[ib.block_id(0)].copy(), thread_run_range()
    own_codes = codes[min(ib.block_id(0), len(codes) - 1)].reshape((TABLES, 256))
    for index in range(first, image.runs, step):
        writer = _HuffmanWriter(slots[image.first_run + index], own_codes)
        emit_run(writer, strips[image.first_strip :], image, layout, McuRun(image, layout, ib.i32(index)))
        lengths[image.first_run + index] = writer.finish()


@ib.struct
class _HuffmanWriter:
    """The sink for `emit_run` that writes Huffman codes into a slot."""

    slot: ib.Array[ib.u32]
    codes: ib.Array[ib.u32, 2]
    recent: ib.u64 = 0
    """The most recent bits. The lowest `pending` of them are not in the slot yet."""
    pending: ib.i32 = 0
    words: ib.i32 = 1

    def put(self, table: ib.i32, symbol: ib.i32, extra: ib.i32) -> None:
        code = self.codes[table, symbol]
        length = ib.i32(code % (1 << LENGTH_BITS))
        self.recent = self.recent << length | ib.u64(code >> LENGTH_BITS | ib.u32(extra))
        self.pending += length
        if self.pending >= 32:
            self.pending -= 32
            self.slot[self.words] = self.recent >> (self.pending & 31)
            self.words += 1

    def finish(self) -> ib.i32:
        self.slot[0] = self.recent
        self.slot[self.words] = ~(~self.recent << 32 - self.pending)
        self.slot[self.words + 1] = 0xFFFF_FFFF
        return 32 * (self.words - 1) + self.pending
