import itertools
import struct

import numcodecs
import numpy as np
import pytest
from streams.inputs import assert_decompresses, originals, results
from streams.peers.blosc import COMPRESSORS, HEADER, blocks_of, compress, reference

from inbounds.compression import Limits
from inbounds.compression.blosc import decompressor

BLOSC2 = bytes.fromhex("0501070803000000010000002300000000000000000105000000000000000000616263")
"""What c-blosc2 makes of b"abc". Not every build of imagecodecs has that library."""
RAMP = np.arange(3000, dtype="<u2").tobytes()


def with_header(stream, **changes):
    names = "version", "codec_version", "flags", "type_size", "size", "block_size", "length"
    fields = dict(zip(names, HEADER.unpack_from(stream), strict=True)) | changes
    return HEADER.pack(*fields.values()) + stream[HEADER.size :]


def one_split(codec, split, size):
    return (
        HEADER.pack(2, 1, codec << 5, 1, size, size, 24 + len(split))
        + struct.pack("<II", 20, len(split))
        + split
    )


@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_every_level_and_shuffle(device, compressor):
    data = originals(9, 40, 300_000)
    streams = [
        compress(each, compressor, k % 10, k % 3, (1, 2, 4, 8, 3, 16, 24)[k % 7])
        for k, each in enumerate(data)
    ]
    assert_decompresses(streams, data, "blosc", device)


def test_shuffles_of_several_pieces_with_bytes_left_over(any_config):
    values = np.random.default_rng(0).integers(3, size=50_000, dtype=np.uint8).repeat(2).tobytes()
    cases = list(itertools.product((1, 2), (1, 2, 3, 4, 8, 16, 255), (0, 1)))
    data = [values[: 40_800 + extra * (8 * size + size // 2)] for _, size, extra in cases]
    streams = [compress(each, "lz4", 9, *case[:2]) for each, case in zip(data, cases, strict=True)]
    assert not any(each[2] & 2 for each in streams), "none may be a memcpy frame"
    assert results(streams, "blosc", any_config) == data


def test_what_zarr_writes(device):
    volume = np.random.default_rng(1).poisson(300, (9, 250, 250)).astype(np.uint16)
    streams = [
        numcodecs.Blosc(name, 5, shuffle).encode(volume) for name in ("lz4", "zstd") for shuffle in (0, 1, 2)
    ]
    assert results(streams, "blosc", device) == [volume.tobytes()] * 6


def test_a_chunk_takes_several_passes(any_config, monkeypatch):
    monkeypatch.setattr(decompressor, "_MAX_PASS_BYTES", 3000)
    monkeypatch.setattr(decompressor.BloscDecompressor, "scratch_bytes", lambda self, lengths, _: 0 * lengths)
    streams = [compress(RAMP, "lz4", level, 1, 20, 1000) for level in (5, 0, 5, 5)]
    start = list(blocks_of(streams[2]))[4][0][0]
    streams[2] = streams[2][:start] + b"\0" + streams[2][start + 1 :]
    found = results(streams, "blosc", any_config)
    assert [getattr(each, "offset", each) for each in found] == [RAMP, RAMP, start, RAMP]


def test_rare_tokens(any_config):
    start = np.random.default_rng(2).bytes(9000)
    literals = b"".join(b"\x1d" + start[at : at + 30] for at in range(0, 9000, 30))
    far_match = b"\xff\xff\xf0\xff" + struct.pack(">H", 9000 - 8192)
    snappy = b"\xe8\x46" + b"\xfc" + struct.pack("<I", 8999) + start + b"\xff" + struct.pack("<I", 9000)
    streams = one_split(0, literals + far_match + b"\x00!", 9505), one_split(2, snappy, 9064)
    expected = [start + start[:504] + b"!", start + start[:64]]
    assert results(streams, "blosc", any_config) == expected == [reference(each, "blosc") for each in streams]


def test_errors(device):
    stream = compress(RAMP, "lz4", 5, 1, 20, 1000)
    shared = HEADER.pack(2, 1, 0x30, 1, 900, 100, 156) + struct.pack("<10I", *[52] * 9, 100) + bytes(100)
    cases = {
        stream[:-1]: ("ends early", len(stream) - 1),
        BLOSC2: ("Blosc2", 0),
        b"\x9e\xa8b2frame\0" + bytes(90): ("Blosc2", 0),
        RAMP: ("does not start with a Blosc header", 0),
        with_header(stream, flags=0xB1): ("unknown codec", 2),
        with_header(stream, size=1 << 30): ("impossible", 4),
        with_header(stream, block_size=0): ("impossible", 8),
        with_header(stream, length=len(stream) - 1): ("outside the stream", 36),
        with_header(stream, size=90, block_size=9): ("blocks of under 64 bytes", 8),
        HEADER.pack(2, 1, 0x30, 1, 65 << 20, 64, 9 << 20) + bytes(9 << 20): ("has more than 1,048,576", 8),
        shared: ("overlaps others", 20),
        one_split(1, b"\x50abcde", 7): ("does not decompress to the size", 24),
        one_split(1, b"\x50abcde", 4): ("does not decompress to the size", 24),
    }
    for error, (cause, offset) in zip(results(cases, "blosc", device), cases.values(), strict=True):
        assert cause in error.cause and error.offset == offset


def test_a_stream_past_the_limit_is_refused_from_its_header(device):
    (error,) = results(
        [compress(bytes(1 << 24), "zstd")], "blosc", device, limits=Limits(decoded_bytes=1 << 20)
    )
    assert "expands too far" in error.cause and error.offset == 4
