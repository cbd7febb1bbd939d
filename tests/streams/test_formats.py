"""What holds for every format."""

import pytest
from streams.fuzz import fuzz, peer_of
from streams.inputs import assert_decompresses, raw_outcomes, results

from inbounds.compression import Limits
from inbounds.compression.decompressor import CODECS
from inbounds.compression.error_codes import StreamError


@pytest.fixture(params=CODECS)
def codec(request):
    return request.param


def samples(codec):
    streams = peer_of(codec).seeds(codec)
    return streams, [peer_of(codec).reference(each, codec) for each in streams]


def test_small_streams_of_every_kind(any_config, codec):
    assert_decompresses(*samples(codec), codec, any_config)


def test_a_stream_that_is_longer_than_its_size_is_refused(any_config, codec):
    streams, expected = zip(*(pair for pair in zip(*samples(codec), strict=True) if pair[1]), strict=True)
    sizes = [len(each) - 1 if k % 2 else len(each) // 2 for k, each in enumerate(expected)]
    assert [getattr(each, "cause", None) for each in results(streams, codec, any_config, sizes)] == [
        f"the stream decompresses to more bytes than `sizes` allows, which is {size:,}" for size in sizes
    ]


def test_a_stream_that_is_too_long_leaves_a_start_of_its_bytes(any_config, codec):
    streams, expected = zip(*(pair for pair in zip(*samples(codec), strict=True) if pair[1]), strict=True)
    capacities = [len(each) * 2 // 3 for each in expected]
    found = raw_outcomes(list(streams), codec, any_config, capacities)
    must_fill = codec in ("deflate", "zlib", "gzip", "lzw", "packbits")
    for (data, error_code, _), capacity, whole in zip(found, capacities, expected, strict=True):
        assert error_code == StreamError.TOO_LONG and whole.startswith(data)
        assert len(data) == capacity if must_fill else len(data) <= capacity


def test_the_limit_is_exact(any_config, codec):
    streams, expected = samples(codec)
    limit = sorted(map(len, expected))[len(expected) * 3 // 4]
    refusal = f"the stream expands too far: the limit is {limit:,} decoded bytes"
    found = results(streams, codec, any_config, limits=Limits(decoded_bytes=limit))
    assert [getattr(each, "cause", each) for each in found] == [
        each if len(each) <= limit else refusal for each in expected
    ]


@pytest.mark.parametrize("seed", [0, 1])
def test_damaged_streams_agree_with_the_reference(any_config, codec, seed):
    outcomes = fuzz(codec, 500, seed, any_config)
    assert outcomes["decoded"] and len(outcomes) > 1


def test_a_stream_of_another_format_is_told_its_codec(device, codec):
    others = [each for each in ("zlib", "gzip", "zstd", "lz4", "blosc") if each != codec]
    streams = [peer_of(each).seeds(each)[1] for each in others]
    # Nearly any bytes are valid PackBits, and fail only by their size.
    for sizes in [1] if codec == "packbits" else [1, None]:
        found = results(streams, codec, device, sizes)
        assert [(each.kind, each.cause.split()[-1], each.offset) for each in found] == [
            ("request", f'"{each}"', 0) for each in others
        ]
