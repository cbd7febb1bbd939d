from streams.inputs import assert_decompresses, originals, results
from streams.peers.packbits import compress, packed_at_random

from inbounds.compression import Limits
from inbounds.compression.packbits.parallel import GROUP_PIECES, MIN_GROUPS, PIECE_BYTES


def test_two_encoders(any_config):
    data = originals(2, 40, 40_000)
    streams = [compress(each) for each in data] + [packed_at_random(each, k) for k, each in enumerate(data)]
    assert_decompresses(streams, data * 2, "packbits", any_config)


def test_a_packet_may_cross_into_a_piece_at_any_byte(any_config):
    literals = bytes(range(128))
    heads = [b"\x80" * (PIECE_BYTES - before) + b"\x7f" + literals for before in range(131)]
    streams = heads + [each + b"\xfe!" for each in heads] + [each + b"\0" for each in heads]
    expected = [literals] * 131 + [literals + b"!!!"] * 131 + [literals] * 131
    assert_decompresses(streams, expected, "packbits", any_config)


def test_long_streams_are_linked_by_groups_of_pieces(any_config):
    group = GROUP_PIECES * PIECE_BYTES
    runs = b"\x81!" * (group // 2)  # It is exactly one group, of the greatest size.
    short = originals(3, 9, 9000)
    packed = [packed_at_random(each, k) for k, each in enumerate(short)]
    literals = b"".join(b"\x7f" + bytes(range(k, k + 128)) for k in range(128))
    count = MIN_GROUPS * group // len(literals) + 1
    streams = [runs, *packed, literals * count, b"", (literals + b"\xfe!") * 20]
    plain = b"".join(bytes(range(k, k + 128)) for k in range(128))
    expected = [b"!" * 64 * group, *short, plain * count, b"", (plain + b"!!!") * 20]
    found = results(streams, "packbits", any_config, list(map(len, expected)))
    assert found == expected


def test_errors_have_their_offsets(any_config):
    head = b"\x00a" * PIECE_BYTES
    streams, sizes = [head + b"\x02ab", head + b"\xff", head + b"\xffb"], [9999, 9999, PIECE_BYTES + 1]
    found = [(each.kind, each.offset - len(head)) for each in results(streams, "packbits", any_config, sizes)]
    assert found == [("truncated", 3), ("truncated", 1), ("damaged", 0)]


def test_a_bomb_is_refused_where_it_passes_the_limit(any_config):
    (error,) = results([b"\x81\0" * 9000], "packbits", any_config, limits=Limits(decoded_bytes=128 * 4000))
    assert (error.kind, error.offset) == ("unsupported", 8000)
