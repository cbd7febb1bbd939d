import random

import pytest
from streams.fuzz import mutate
from streams.inputs import assert_decompresses, originals, results
from streams.peers.lzw import CLEAR, END, codes_of, compress, libtiff, packed, seeds

from inbounds.batching import features
from inbounds.compression import Limits

NOISE = random.Random(0).randbytes(12_000)
FLAT = [CLEAR, 7, *range(258, 4096)]
"""Each code names the entry that it completes, so the chains are the longest there are."""


def test_libtiff_and_imagecodecs(any_config):
    data = [each for each in originals(3, 24, 60_000) if each]
    assert_decompresses([*map(libtiff, data), *map(compress, data)], data * 2, "lzw", any_config)


@pytest.mark.parametrize("is_old", [False, True])
def test_clear_codes_may_fall_anywhere(any_config, is_old):
    data = NOISE[:6000] + NOISE[:900] * 9
    edges = [(count + k,) for count in (253, 765, 1789, 3838) for k in range(3)]
    counts = [*edges, (1,), (0, 0, 3), (100, 152, 700), (1280, 1281), (4863,)]
    streams = [packed([*codes_of(data, each), END], is_old) for each in counts]
    assert results(streams, "lzw", any_config, len(data)) == [data] * len(streams)


def test_the_longest_chains(any_config):
    size = sum(range(len(FLAT))) + 2 * 3839
    assert results([packed([*FLAT, 4095, 4095, END])], "lzw", any_config) == [b"\7" * size]


def test_a_stream_without_an_end_code_must_fill_a_given_size(any_config):
    data = [NOISE[:size] for size in (0, 1, 7, 8, 254, 5000)]
    streams, sizes = [packed(codes_of(each)) for each in data], [len(each) for each in data]
    assert results(streams, "lzw", any_config, sizes) == data
    for other_sizes in None, [size + 1 for size in sizes], 1 << 40:
        found = results(streams, "lzw", any_config, other_sizes, limits=Limits(decoded_bytes=5000))
        assert [(each.kind, each.offset) for each in found] == [("truncated", len(each)) for each in streams]


def test_errors_have_their_causes_and_offsets(any_config):
    cases = {
        b"": ("ends early", 0),
        b"\x80": ("ends early", 1),
        packed([65, END]): ("does not start with a Clear", 0),
        packed([CLEAR, 258, END]): ("not yet in the table", 1),
        packed([CLEAR, 1, 2, 3, CLEAR, 1, 259, CLEAR, END], is_old=True): ("not yet in the table", 6),
        packed([CLEAR] + [0] * 4864): ("table is full", 6944),
    }
    for error, (cause, offset) in zip(results([*cases], "lzw", any_config), cases.values(), strict=True):
        assert cause in error.cause and error.offset == offset


def test_a_bomb_is_refused_where_it_passes_the_limit(any_config):
    (error,) = results([packed(FLAT * 9)], "lzw", any_config, limits=Limits(decoded_bytes=5050))
    assert (error.kind, error.offset) == ("unsupported", 101 * 9 // 8)


@pytest.mark.parametrize("size", [None, 1500, 11_000])
def test_both_decoders_give_the_same_errors(device, monkeypatch, size):
    draw, sound = random.Random(size), seeds("lzw") + [compress(NOISE)] * 20
    streams = [mutate(draw, sound) for _ in range(150)]
    serial = results(streams, "lzw", "cpu", size)
    monkeypatch.setattr(features, "runs_warps", lambda device: True)
    assert list(map(str, results(streams, "lzw", device, size))) == list(map(str, serial))
