import random

import imagecodecs
import numpy as np
import pytest
from streams.fuzz import mutate
from streams.inputs import assert_decompresses, originals, raw_outcomes, results
from streams.peers.zstd import (
    COMPRESSED,
    RAW,
    RLE,
    compress,
    frame,
    huffman_literals,
    many_blocks,
    plain_literals,
    reference,
    seeds,
    sequences,
    skippable,
    without_size,
)

from inbounds.batching import features
from inbounds.compression import DecodeError
from inbounds.compression.error_codes import StreamError
from inbounds.compression.zstd.error_codes import ZstdError
from inbounds.compression.zstd.parallel import launch, planning


@pytest.fixture(params=["whole", "in segments"])
def schedule(request, monkeypatch):
    """The second treats short streams as a GPU treats those of gigabytes."""
    if request.param == "in segments":
        monkeypatch.setattr(planning, "LONG_STREAM", 1)
        monkeypatch.setattr(planning, "MIN_SEGMENT_BYTES", 0)
        monkeypatch.setattr(planning, "_MAX_STREAM_BYTES", 6000)
        monkeypatch.setattr(launch, "_MAX_QUEUED_BYTES", 10_000)


def assert_agrees(streams, device):
    assert_decompresses(streams, [reference(each, "zstd") for each in streams], "zstd", device)


def test_encoders_at_every_level(any_config):
    data = originals(1, 112, 40_000)
    streams = [compress(each, k % 28 - 5, k % 3 == 0) for k, each in enumerate(data[:56])]
    streams += [without_size(imagecodecs.zstd_encode(each, k % 23)) for k, each in enumerate(data[56:])]
    assert_decompresses(streams, data, "zstd", any_config)


def test_streams_of_several_blocks_and_frames(any_config, schedule):
    parts = originals(2, 32, 150_000)
    data = [b"".join(parts[k::4]) + parts[k] for k in range(4)]
    streams = [compress(each, level, True) for each, level in zip(data, (1, 3, 6, 16), strict=True)]
    joined = compress(b"odd") + streams[0] + skippable(b"note") + without_size(streams[1])
    assert_decompresses([*streams, joined], [*data, b"odd" + data[0] + data[1]], "zstd", any_config)


def test_blocks_inherit_tables_and_repeated_offsets(any_config, schedule):
    assert_agrees([many_blocks(seed, 40) for seed in range(6)], any_config)


def test_a_block_of_the_most_sequences_each_with_a_repeated_offset(any_config, schedule):
    start = (RAW, random.Random(0).randbytes(70_000))
    far = (COMPRESSED, plain_literals(b"") + sequences((0, 16, 0), [99]))
    one_less = (COMPRESSED, plain_literals(b"ab") + sequences((0, 1, 0), [1] * 43690))
    assert_agrees([frame(start, far, one_less, header=b"\0\x50")], any_config)


def test_many_streams_whose_blocks_need_more_than_their_share(any_config, schedule):
    stream = frame((COMPRESSED, plain_literals(b"a", 2000) + sequences((1, 0, 0), [0] * 2000)))
    assert_agrees([stream, skippable(b"")] * 10, any_config)


def test_long_literals_before_a_long_match_from_far_back(any_config):
    noise = random.Random(0).randbytes(400_000)
    data = noise[:393_216] + noise[:-30_000:-1] + noise[:50_000] + b"between" + noise[70_000:100_000]
    assert_decompresses([compress(data, 9)], [data], "zstd", any_config)


def test_checksums_of_every_remainder(any_config):
    noise = random.Random(0).randbytes(3200)
    data = [noise[:size] for size in (*range(70), 1023, 1024, 1025, 2048, 3200)]
    streams = [compress(each, 1, True) for each in data]
    assert results(streams, "zstd", any_config) == data
    found = results([each[:-1] + bytes([each[-1] ^ 1]) for each in streams], "zstd", any_config)
    assert [(each.cause, each.offset) for each in found] == [
        (StreamError.CHECKSUM.cause, len(each) - 4) for each in streams
    ]


def test_any_window_size_and_a_dictionary_id_of_zero(any_config):
    headers = b"\0\0", b"\0\xff", b"\3\x50\0\0\0\0", b"\xe0\2" + bytes(7)
    streams = [frame((RAW, b"ab"), header=each) for each in headers]
    assert results([*streams, skippable(b"only")], "zstd", any_config) == [b"ab"] * 4 + [b""]


def _block(content):
    return frame((COMPRESSED, content))


_GOOD, _ONE_MATCH = frame((RAW, b"abcdefgh")), plain_literals(b"a") + sequences((1, 0, 0), [0])
_HUFFMAN = huffman_literals([0, 1, 2] * 4, 1, True)
_ERRORS = [
    (b"", StreamError.TRUNCATED, 0),
    (_GOOD[:-1], StreamError.TRUNCATED, 16),
    (skippable(b"abc")[:-1], StreamError.TRUNCATED, 10),
    (b"something else", ZstdError.MAGIC, 0),
    (b"\x27" + _GOOD[1:], ZstdError.LEGACY, 0),
    (_GOOD + b"more", StreamError.TRAILING_DATA, 17),
    (frame((RAW, b""), header=b"\x08\x50"), ZstdError.FRAME_HEADER, 0),
    (frame((RAW, b""), header=b"\x02\x50\0\7"), StreamError.DICTIONARY, 0),
    (frame((RAW, b"abc"), header=b"\x20\2"), StreamError.WRONG_SIZE, 6),
    (frame((RAW, b"abc"), header=b"\xe0" + b"\xff" * 8), StreamError.WRONG_SIZE, 13),
    (frame((3, b"")), ZstdError.BLOCK_TYPE, 6),
    (frame((RLE, b"a", (1 << 17) + 1)), ZstdError.BLOCK_SIZE, 6),
    (_block(plain_literals(b"a", 5000) + sequences((1, 0, 31), [0] * 5000)), ZstdError.BLOCK_SIZE, 6),
    (_block(plain_literals(b"abc")), ZstdError.SECTIONS, 6),
    (_block(b"\0\1\1\1"), ZstdError.MODES, 6),
    (_block(_ONE_MATCH) + _block(b"\0" + sequences((1, 0, 0), [0], [True] * 3)), ZstdError.NO_TABLE, 26),
    (_block(huffman_literals([0], 1, False) + b"\0"), ZstdError.NO_TABLE, 6),
    (_block(_HUFFMAN.replace(b"\x81\x21", b"\x81\x31") + b"\0"), ZstdError.HUFFMAN_TREE, 6),
    (_block(_HUFFMAN.replace(b"\x81\x21", b"\x81\x22") + b"\0"), ZstdError.HUFFMAN_TREE, 6),
    (_block(_HUFFMAN[:-1] + b"\1\0"), ZstdError.LITERALS, 6),
    (_block(b"\0" + sequences((36, 0, 0), [0])), ZstdError.FSE_TABLE, 6),
    (_block(_ONE_MATCH[:-1] + b"\2"), ZstdError.SEQUENCES, 6),
    (_block(plain_literals(b"a") + sequences((2, 0, 0), [0])), ZstdError.LITERAL_LENGTHS, 6),
    # These literal lengths add up to 2**32.
    (_block(b"\0\xff\0\1\x54\x23\0\0" + b"\0\0" * 32767 + b"\0\x80\1"), ZstdError.LITERAL_LENGTHS, 6),
    (_GOOD + _block(plain_literals(b"a") + sequences((1, 2, 0), [1])), StreamError.DISTANCE, 23),
    (frame((RAW, b"a"), (COMPRESSED, b"\0" + sequences((0, 1, 0), [1]))), StreamError.DISTANCE, 10),
]


def test_errors_have_a_cause_and_an_offset(any_config, schedule):
    for sizes in None, 1 << 18:
        found = results([stream for stream, _, _ in _ERRORS], "zstd", any_config, sizes)
        assert [(each.cause, each.offset) for each in found] == [
            (e.cause, offset) for _, e, offset in _ERRORS
        ]


def test_a_bomb_is_refused_whatever_size_it_states(any_config):
    blocks = [(RLE, b"\0", 1 << 17)] * 40_000
    headers = b"\0\x50", b"\xc0\x50" + (40_000 << 17).to_bytes(8, "little"), b"\x20\1"
    found = results([frame(*blocks, header=each) for each in headers], "zstd", any_config)
    assert all(each.cause.startswith("the stream expands too far") for each in found)


def test_a_stream_that_is_too_long_fills_its_capacity(any_config, schedule):
    streams = [many_blocks(1, 30), compress(b"".join(originals(3, 8, 20_000)))] * 40
    expected = [reference(each, "zstd") for each in streams]
    capacities = np.random.default_rng(0).integers(list(map(len, expected)))
    found = raw_outcomes(streams, "zstd", any_config, capacities)
    assert [each[:2] for each in found] == [
        (whole[:capacity], StreamError.TOO_LONG) for whole, capacity in zip(expected, capacities, strict=True)
    ]


def test_both_decoders_find_the_same_errors(device, schedule, monkeypatch):
    draw, samples = random.Random(0), seeds("zstd")
    streams = [mutate(draw, samples) for _ in range(1000)]
    sizes = [draw.randrange(4000) for _ in streams]

    def outcomes(device):
        found = results(streams, "zstd", device, sizes)
        return [(each.cause, each.offset) if isinstance(each, DecodeError) else each for each in found]

    serial = outcomes("cpu")
    monkeypatch.setattr(features, "runs_warps", lambda device: True)
    assert outcomes(device) == serial
