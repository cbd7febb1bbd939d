import struct

import imagecodecs
import numcodecs
import numpy as np
import pytest
from streams.inputs import KINDS, assert_decompresses, originals, results
from streams.peers.lz4 import block, frame, legacy, reference, skippable

import inbounds as ib
from inbounds.compression import Limits
from inbounds.compression.lz4 import decompressor

INDEPENDENT, CHECKSUM, SIZE, BLOCK_CHECKSUMS = 1, 2, 4, 8


@pytest.fixture
def small_parts(monkeypatch):
    """Cuts small streams into several parts, on the CPU too."""
    monkeypatch.setattr(decompressor, "_PART_BYTES", 100)
    with ib.settings.override(cpu_threads=8):
        yield


def text(size):
    return KINDS[1](np.random.default_rng(size), size)


def flipped(stream, at):
    return stream[:at] + bytes([stream[at] ^ 1]) + stream[at + 1 :]


def test_blocks_at_every_level(device):
    data = originals(2, 120, 200_000)
    assert_decompresses([block(each, k % 15 - 2) for k, each in enumerate(data)], data, "lz4-block", device)


def test_frames_with_every_option(device):
    data = originals(3, 112, 300_000)
    streams = [frame(each, k % 13, k // 7, None, 4 + k % 4) for k, each in enumerate(data)]
    streams += [imagecodecs.lz4f_encode(each, contentchecksum=True) for each in data[:8]]
    assert_decompresses(streams + list(map(legacy, data[:8])), data + 2 * data[:8], "lz4", device)


def test_long_literals_and_matches(any_config):
    random = np.random.default_rng(0)
    lengths = 14, 15, 269, 270, 1000, 1023, 1024, 2054, 2310, 20_000, 70_000
    data = [
        random.bytes(a) + (random.bytes(b % 131 + 1) * b)[:b] + text(90) for a in lengths for b in lengths
    ]
    data.append(b"\xff" * 300_000)
    assert_decompresses(list(map(block, data)), data, "lz4-block", any_config)


def test_a_block_that_is_too_long_says_where(any_config):
    stream = b"\x40abcd\x04\x00" + b"\x10e\x01\x00" + b"\x50fghij"
    found = results([stream] * 4, "lz4-block", any_config, [7, 8, 17, 18])
    assert [getattr(each, "offset", each) for each in found] == [0, 7, 11, b"abcdabcdeeeeefghij"]


def test_a_block_with_the_size_of_numcodecs_is_refused_by_name(any_config):
    data = [*originals(4, 40, 3000), b"", text(0x10010)]
    streams = [numcodecs.LZ4().encode(each) for each in data]
    assert len(reference(streams[-1], "lz4-block")) == len(data[-1]) + 5, "it must pass for a raw block"
    for sizes in None, 100_000:
        assert all("numcodecs" in each.cause for each in results(streams, "lz4-block", any_config, sizes))
    assert all("numcodecs" in each.cause for each in results(streams, "lz4", any_config))
    assert results([each[4:] for each in streams], "lz4-block", any_config) == data


def test_errors_of_blocks(any_config):
    cases = {
        b"": ("ends early", 0),
        b"\x40abcd\x04\x00\x00": ("ends early", 8),
        b"\x40abcd\x00\x00\x50fghij": ("distance 0", 0),
        b"\x40abcd\x04\x00\x00\x09\x00\x50fghij": ("reaches back", 7),
        frame(b"abc"): ('must be "lz4"', 0),
    }
    for error, (cause, offset) in zip(results(cases, "lz4-block", any_config), cases.values(), strict=True):
        assert cause in error.cause and error.offset == offset


def test_errors_of_frames(any_config):
    data = text(2000)
    checked, sized = frame(data, 0, CHECKSUM | BLOCK_CHECKSUMS), frame(data, 0, SIZE)
    linked, end = frame(data, step=1000), len(checked)
    second = 11 + struct.unpack_from("<I", linked, 7)[0]
    cases = {
        checked[:-1]: ("ends early", end - 1),
        **{checked + tail: ("other data follows", end) for tail in (b"\n", b"\4!", b"\4\x22!", b"more")},
        **{
            checked + start[:count]: ("ends early", end + count)
            for start in (checked, legacy(b""), skippable(b"", 7))
            for count in (1, 2, 3)
        },
        flipped(checked, 5): ("unknown version", 4),
        flipped(checked, 6): ("descriptor is wrong", 6),
        flipped(checked, 20): ("block is wrong", end - 12),
        flipped(checked, end - 1): ("decompressed data is wrong", end - 4),
        frame(data + b"!", 0, SIZE)[:15] + sized[15:]: ("does not have the size", len(sized) - 4),
        frame(data[1:], 0, SIZE)[:15] + sized[15:]: ("does not have the size", len(sized) - 4),
        frame(data, dictionary_id=7): ("needs a preset dictionary", 6),
        linked + linked[:7] + linked[second:]: ("preset dictionary", len(linked) + 11),
        frame(b"", 0, INDEPENDENT)[:7] + linked[7:]: ("reaches back", second + 4),
        linked[:7] + frame(bytes(65537), size_id=5)[7:]: ("larger than its frame allows", 7),
    }
    for error, (cause, offset) in zip(results(cases, "lz4", any_config), cases.values(), strict=True):
        assert cause in error.cause and error.offset == offset


def test_a_stream_is_decoded_in_parts(any_config, small_parts):
    data = originals(8, 16, 6000)
    frames = [frame(each, 0, k, 300) for k, each in enumerate(data)]
    stream = skippable(b"note") + b"".join(frames) + legacy(data[1], 200)
    assert_decompresses([stream, frames[3]], [b"".join(data) + data[1], data[3]], "lz4", any_config)


def test_parts_report_the_first_error(any_config, small_parts):
    data = text(5000)
    stream = frame(data, 0, INDEPENDENT | CHECKSUM | SIZE, 400)
    for damaged, size, cause in (
        (flipped(stream, len(stream) - 1) + stream[:-9], None, "checksum of the decompressed data"),
        (flipped(stream, len(stream) - 9) + stream, None, "checksum of the decompressed data"),
        (stream + stream[:-9], None, "ends early"),
        (stream + stream[:-9], 4999, "`sizes` allows, which is 4,999"),
    ):
        assert cause in results([damaged], "lz4", any_config, size)[0].cause
    for limit, expected in (
        (5000, data),
        (4999, "the stream expands too far: the limit is 4,999 decoded bytes"),
    ):
        (found,) = results([stream], "lz4", any_config, limits=Limits(decoded_bytes=limit))
        assert getattr(found, "cause", found) == expected


def test_a_block_that_expands_past_the_limit_is_refused(device):
    bomb = b"\x1fa\x01\x00" + b"\xff" * 5000 + b"\x00\x50abcde"
    assert (
        "expands too far"
        in results([bomb], "lz4-block", device, limits=Limits(decoded_bytes=1 << 20))[0].cause
    )
