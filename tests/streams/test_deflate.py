import dataclasses
import gzip
import random
import zlib

import numpy as np
import pytest
from gpus import GPU
from streams.fuzz import mutate
from streams.inputs import KINDS, assert_decompresses, originals, raw_outcomes, results
from streams.peers.deflate import STRATEGIES, WBITS, compress, flushed, libdeflate, named_gzip, seeds

import inbounds as ib
from inbounds.batching import features
from inbounds.compression import Limits
from inbounds.compression.deflate.parallel import kernels
from inbounds.compression.deflate.parallel.segments import Segments


@pytest.fixture
def short_segments(monkeypatch):
    config = dataclasses.replace(kernels.CONFIG, segment_bytes=2048, long_stream_bytes=4096)
    monkeypatch.setattr(kernels, "CONFIG", config)


def bits(*fields):
    """Bytes from (value, count) pairs, lowest bit first. A string is a Huffman code, as the RFC writes it."""
    text = "".join(each if isinstance(each, str) else f"{each[0]:0{each[1]}b}"[::-1] for each in fields)
    return int(text[::-1], 2).to_bytes(-(-len(text) // 8), "little")


def dynamic_block(literals, distances, *tokens):
    """A final block with these code lengths by symbol. Each length is sent in four bits, with no repeats."""
    lengths = [literals.get(k, 0) for k in range(286)] + [distances.get(k, 0) for k in range(30)]
    header = (5, 3), (29, 5), (29, 5), (15, 4), (0, 9), *[(4, 3)] * 16
    return bits(*header, *(f"{length:04b}" for length in lengths), *tokens)


@pytest.mark.parametrize("codec", WBITS)
def test_encoders_at_every_level_and_strategy(any_config, codec):
    data = originals(1, 104, 60_000)
    streams = [
        compress(each, codec, k % 10, 1 + k % 9, STRATEGIES[k // 10 % 5]) for k, each in enumerate(data)
    ]
    streams += [libdeflate(each, codec, k % 13) for k, each in enumerate(data)]
    assert_decompresses(streams, data * 2, codec, any_config)


def test_long_streams_beside_short_ones(device):
    generator = np.random.default_rng(2)
    data = [b"", *(make(generator, 1_500_000) for make in KINDS), b"a"]
    for codec in "zlib", "gzip":
        assert_decompresses([compress(each, codec, 1) for each in data], data, codec, device)


def test_segments_of_a_long_stream(any_config, short_segments, monkeypatch):
    generator, tables = np.random.default_rng(3), []
    monkeypatch.setattr(kernels, "Segments", lambda *fields: tables.append(fields) or Segments(*fields))
    data = [make(generator, 90_000) for make in KINDS[1:3] * 2]
    streams = [compress(data[0], "gzip", memory=2), flushed(data[1], "gzip", 1500)]
    streams.append(compress(data[2], "gzip", memory=3) + compress(data[3], "gzip", memory=3))
    streams.append(compress(streams[1], "gzip", level=0))  # Every header that is found here is false.
    assert_decompresses(streams, [data[0], data[1], data[2] + data[3], streams[1]], "gzip", any_config)
    if features.runs_warps(any_config):
        _, claims, firsts, _ = (
            ib.to_device(np.array(0) if type(each) is int else each, "cpu") for each in tables[0]
        )
        claimed = [np.count_nonzero(part) for part in np.split(claims, firsts[1:-1])]
        assert min(claimed[:3]) > 2 and claimed[3] == 0


@pytest.mark.parametrize("target", ["gpu-config-on-cpu", GPU])
def test_both_decoders_give_the_same_prefix_cause_and_offset(target, short_segments, monkeypatch):
    draw, long = random.Random(4), compress(KINDS[2](np.random.default_rng(4), 70_000), "zlib", memory=2)
    streams = [mutate(draw, seeds_) for seeds_, n in ((seeds("zlib"), 600), ([long], 12)) for _ in range(n)]
    capacities = [draw.choice((99_999, draw.randrange(3 * len(each) + 1))) for each in streams]
    expected = raw_outcomes(streams, "zlib", "cpu", capacities)
    monkeypatch.setattr(features, "runs_warps", lambda device: True)
    assert raw_outcomes(streams, "zlib", "cuda" if target == "cuda" else "cpu", capacities) == expected


def test_a_stream_fills_any_capacity_that_is_too_small(any_config):
    data = b"abcabcabcabc-xyxyxyxyxyxyxyxy-" * 3
    found = raw_outcomes([compress(data, "deflate")] * len(data), "deflate", any_config, range(len(data)))
    assert [each[0] for each in found] == [data[:size] for size in range(len(data))]


def test_codes_that_encoders_seldom_make(any_config):
    deep = {k: min(k + 1, 15) for k in range(14)} | {256: 15, 285: 15}
    far = {k: k + 1 for k in range(14)} | {28: 15, 29: 15}
    longest = "1" * 15
    streams = [
        dynamic_block({256: 1}, {}, "0"),
        dynamic_block({97: 1, 256: 2, 257: 2}, {0: 1}, "0", "11", "0", "10"),
        dynamic_block(
            deep, far, "0", "10", *[longest, "10"] * 128, longest, longest, (8191, 13), "1" * 14 + "0"
        ),
        # The symbol 284 with all its extra bits set is another way to write a length of 258.
        bits((3, 3), "10010001", "11000100", (31, 5), "00000", "0000000"),
        bits(*[(2, 3), "0000000"] * 50, (3, 3), "0000000"),
    ]
    expected = [zlib.decompress(each, -15) for each in streams]
    assert [len(each) for each in expected] == [0, 4, 2 + 129 * 258, 259, 0]
    assert_decompresses(streams, expected, "deflate", any_config)


def test_gzip_members_and_headers(any_config):
    body = compress(b"third " * 9, "gzip")
    header = body[:3] + b"\x1e" + body[4:10] + b"\3\0xyz" + b"name\0comment\0"
    third = header + zlib.crc32(header).to_bytes(4, "little")[:2] + body[10:]
    streams = [named_gzip(b"first" * 99) + gzip.compress(b"") + bytes(7) + third + bytes(2), third]
    assert_decompresses(streams, list(map(gzip.decompress, streams)), "gzip", any_config)


TEXT = b"some text, some text"
ZLIB, GZIP = compress(TEXT, "zlib"), compress(TEXT, "gzip")
REFUSALS = [
    ("deflate", b"", "truncated", "ends early", 0),
    ("deflate", b"\7", "damaged", "reserved type", 0),
    ("deflate", b"\1\1\0\0\0a", "damaged", "complement", 1),
    ("deflate", dynamic_block({0: 1, 1: 1, 256: 1}, {}), "damaged", "Huffman code", 0),
    ("deflate", dynamic_block({0: 2, 256: 2}, {}), "damaged", "Huffman code", 0),
    ("deflate", dynamic_block({0: 1, 1: 1}, {}), "damaged", "Huffman code", 0),
    ("deflate", dynamic_block({256: 1, 257: 1}, {}, "1", "0"), "damaged", "stands for nothing", 167),
    ("deflate", bits((3, 3), "10010001", "11000110"), "damaged", "stands for nothing", 1),
    ("deflate", bits((3, 3), "10010001", "0000001", "00001"), "damaged", "before the start", 1),
    ("zlib", TEXT, "damaged", "zlib header", 0),
    ("zlib", GZIP, "request", 'must be "gzip"', 0),
    ("zlib", b"\x78\xbb" + ZLIB[2:], "unsupported", "dictionary", 1),
    ("zlib", ZLIB[:-1], "truncated", "ends early", len(ZLIB) - 1),
    ("zlib", ZLIB[:-1] + b"\0", "damaged", "checksum", len(ZLIB) - 4),
    ("gzip", ZLIB, "request", 'must be "zlib"', 0),
    ("gzip", GZIP + b"\n", "damaged", "other data follows", len(GZIP)),
    ("gzip", GZIP + b"\0\n", "damaged", "other data follows", len(GZIP) + 1),
    ("gzip", GZIP + GZIP[:1], "truncated", "ends early", len(GZIP) + 1),
    ("gzip", GZIP + b"junk", "damaged", "other data follows", len(GZIP)),
    ("gzip", GZIP[:-4] + b"\5\0\0\0", "damaged", "size that the stream states", len(GZIP) - 4),
    ("gzip", GZIP[:-8] + bytes(4) + GZIP[-4:] + GZIP, "damaged", "checksum", 2 * len(GZIP) - 8),
    (
        "gzip",
        GZIP + GZIP[:10] + bits((3, 3), "0000001", "00000"),
        "damaged",
        "before the start",
        len(GZIP) + 10,
    ),
]


def test_errors_name_their_cause_and_byte(any_config):
    for codec, stream, kind, cause, offset in REFUSALS:
        (error,) = results([stream], codec, any_config)
        assert (error.kind, cause in error.cause, error.offset) == (kind, True, offset), (error, stream)


def test_a_bomb_is_refused_where_it_passes_the_limit(any_config):
    bomb = compress(bytes(20 << 20), "gzip", 9)
    (error,) = results([bomb], "gzip", any_config, limits=Limits(decoded_bytes=1 << 20))
    assert "expands too far" in error.cause and error.offset < len(bomb) // 10
