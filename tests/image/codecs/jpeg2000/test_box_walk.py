"""The host's walks over JP2 boxes."""

import pytest

from inbounds.image.codecs.jpeg2000.jp2 import BoxDepthError, box, leaf_boxes, top_boxes_of

LONG = b"\0\0\0\1xml " + (19).to_bytes(8) + b"abc"  # Its length is in the 64-bit field.
HEADER = box(b"jp2h", box(b"ihdr", b"i") + box(b"res ", box(b"resc", b"r")))
FILE = box(b"ftyp", b"f") + HEADER + LONG + b"\0\0\0\0jp2c" + b"stream"


def contents(data, boxes):
    return [(each.kind, data[each.body : each.end]) for each in boxes]


def leaves(data, max_depth=3):
    codestream = data.index(b"jp2c") - 4, len(data)
    return contents(data, leaf_boxes(lambda start, end: data[start:end], len(data), codestream, max_depth))


def test_the_top_boxes_include_those_of_the_header():
    assert contents(FILE, top_boxes_of(FILE)) == [
        (b"ftyp", b"f"),
        (b"jp2h", b""),
        (b"ihdr", b"i"),
        (b"res ", box(b"resc", b"r")),
        (b"xml ", b"abc"),
        (b"jp2c", b"stream"),
    ]


@pytest.mark.parametrize("bad", [b"\0\0\0\7xml ", b"\0\0\1\0xml ", LONG[:12], b"\0\0\0"])
def test_the_top_boxes_end_at_an_impossible_length(bad):
    assert [each.kind for each in top_boxes_of(LONG + bad)] == [b"xml "]


def test_damage_ends_only_the_superbox_that_holds_it():
    assert [kind for kind, _ in leaves(FILE)] == [b"ftyp", b"ihdr", b"resc", b"xml ", b"jp2c"]
    damaged = FILE.replace(b"\x09resc", b"\x0aresc")
    assert leaves(damaged) == [each for each in leaves(FILE) if each[0] != b"resc"]


def test_boxes_that_are_nested_too_deeply_are_refused():
    with pytest.raises(BoxDepthError) as caught:
        leaves(FILE, max_depth=2)
    assert caught.value.args == (FILE.index(b"res ") - 4,)
