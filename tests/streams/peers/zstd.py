"""Two builds of libzstd as encoders, a writer of unusual frames, and libzstd as the reference decoder."""

import random
import re
import struct

import imagecodecs
import numcodecs.zstd
from streams.inputs import originals

from inbounds.compression.zstd.error_codes import ZstdError

MAGIC = bytes.fromhex("28b52ffd")
RAW, RLE, COMPRESSED = range(3)
_WINDOW = re.compile(re.escape(MAGIC) + rb"[\x00-\x1f\x40-\x5f\x80-\x9f\xc0-\xdf].", re.DOTALL)


def compress(data, level=3, checksum=False):
    return numcodecs.zstd.compress(data, level, checksum)


def skippable(payload, variant=0):
    return struct.pack("<II", 0x184D2A50 + variant, len(payload)) + payload


def without_size(stream):
    """One frame as a streaming encoder would write it: with a window size and no content size."""
    descriptor = stream[4]
    end = 5 + (not descriptor & 32) + (descriptor >> 5 & 1, 2, 4, 8)[descriptor >> 6]
    return MAGIC + bytes([descriptor & 4, 17 << 3]) + stream[end:]


def frame(*blocks, header=b"\0\x50"):
    """Each block is its type, its content and, for RLE, its size."""
    parts = [MAGIC, header]
    for number, (kind, content, *size) in enumerate(blocks, 1):
        word = (size[0] if size else len(content)) << 3 | kind << 1 | (number == len(blocks))
        parts += word.to_bytes(3, "little"), content
    return b"".join(parts)


def bitstream(fields):
    """The fields are pairs of a value and its width, in the order in which they are read."""
    bits = "1" + "".join(format(value, f"0{width}b") for value, width in fields if width)
    return int(bits, 2).to_bytes((len(bits) + 7) // 8, "little")


def plain_literals(content, count=None):
    """A raw section, or with a count an RLE one."""
    header = (len(content) if count is None else count) << 4 | 12 | (count is not None)
    return header.to_bytes(3, "little") + content


def huffman_literals(symbols, streams, has_tree):
    """The symbols 0, 1 and 2 have the codes 1, 00 and 01."""
    share = -(-len(symbols) // streams)
    codes = [((1, 1), (0, 2), (1, 2))[each] for each in symbols]
    parts = [bitstream(codes[k * share : (k + 1) * share]) for k in range(streams)]
    jumps = b"".join(struct.pack("<H", len(each)) for each in parts[:-1])
    content = b"\x81\x21" * has_tree + jumps + b"".join(parts)
    size_format, bits = (3, 18) if streams > 1 else (0, 10)
    header = (len(content) << bits | len(symbols)) << 4 | size_format << 2 | 3 - has_tree
    return header.to_bytes((bits + 2) // 4, "little") + content


def sequences(codes, offset_bits, repeats=(False,) * 3):
    """A section whose tables each have one code, or repeat one. The lengths may have no extra bits."""
    count = len(offset_bits)
    header = struct.pack(">H", 0x8000 + count) if count < 0x7F00 else struct.pack("<BH", 255, count - 0x7F00)
    modes = sum((3 if repeats[k] else 1) << 6 - 2 * k for k in range(3))
    tables = bytes(code for code, is_repeated in zip(codes, repeats, strict=True) if not is_repeated)
    return header + bytes([modes]) + tables + bitstream((each, codes[1]) for each in offset_bits)


def many_blocks(seed, count):
    """A frame of short blocks of every kind, which inherit tables and repeated offsets from each other."""
    draw, codes, has_tree = random.Random(seed), None, False
    blocks = [(RAW, draw.randbytes(300))]
    for _ in range(count):
        if (kind := draw.randrange(8)) < 2:
            size = draw.randrange(40)
            blocks.append((RLE, draw.randbytes(1), size) if kind else (RAW, draw.randbytes(size)))
            continue
        repeats = [bool(codes) and draw.random() < 0.5 for _ in range(3)]
        fresh = draw.randrange(3), draw.choice((0, 1, 1, 7)) if codes else 7, draw.randrange(12)
        # The first block brings three long offsets, so that none is counted down to 0.
        number = draw.choice((0, 1, 2, 5, 9)) if codes else 3
        used = tuple(codes[k] if repeats[k] else fresh[k] for k in range(3))
        size = used[0] * number + draw.randrange(12, 30)
        if kind < 4:
            literals = plain_literals(b"x", size) if kind == 2 else plain_literals(draw.randbytes(size))
        else:
            literals = huffman_literals(
                draw.choices(range(3), k=size), 1 + kind % 2 * 3, kind < 6 or not has_tree
            )
            has_tree = True
        section = sequences(used, [draw.getrandbits(used[1]) for _ in range(number)], repeats)
        blocks.append((COMPRESSED, literals + (section if number else b"\0")))
        codes = used if number else codes
    return frame(*blocks)


def seeds(codec):
    data = originals(5, 64, 3000)
    streams = [compress(each, (-3, 1, 3, 7, 19)[k % 5], k % 3 == 0) for k, each in enumerate(data)]
    streams += [without_size(imagecodecs.zstd_encode(each, 5)) for each in data[:16]]
    streams += [many_blocks(seed, 10) for seed in range(16)]
    return streams + [skippable(b"ab" * k, k) + streams[k] + streams[-k] + skippable(b"") for k in range(8)]


def reference(stream, codec):
    """The stream's bytes, or None if libzstd refuses it."""
    try:
        return imagecodecs.zstd_decode(stream, out=1 << 21) if stream else None
    except imagecodecs.ZstdError:
        return None


def may_differ(stream, codec, ours, theirs):
    """libzstd refuses some window sizes. It allows long blocks, and its fast Huffman loop any spare bits."""
    if theirs is None:
        return ours == reference(_WINDOW.sub(lambda found: found[0][:-1] + b"\x88", stream), codec)
    return getattr(ours, "cause", None) in (ZstdError.LITERALS.cause, ZstdError.BLOCK_SIZE.cause)
