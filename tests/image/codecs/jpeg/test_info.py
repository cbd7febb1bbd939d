"""What `info` says of JPEG files."""

import struct

import pytest
from image import jpegs
from image.editing import box, wrapped
from image.jpegs import APP1, APP2, Writer, pillow
from image.peers import htj2k
from image.samples import picture
from PIL import Image

from inbounds import image

PIXELS = picture(0, (45, 67, 3))


def exif(order, orientation):
    entries = [(0x0100, 4, 1, 67), (0x0112, 3, 1, orientation)]
    directory = b"".join(struct.pack(order + "HHIH2x", *entry) for entry in entries)
    return (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, 2) + directory + bytes(4)


def with_segments(*extra):
    segments, rest = jpegs.split(pillow(PIXELS))
    return jpegs.joined([*extra, *segments], rest)


def test_the_frame_and_the_other_segments():
    data = pillow(PIXELS, progressive=True, restart_marker_blocks=4, comment=b"hello")
    found = image.info(data)
    assert (found.format, found.container, found.width, found.height) == ("jpeg", None, 67, 45)
    assert (found.progression, found.restart_interval, found.levels) == ("progressive", 4, 3)
    luma, chroma = (
        image.ComponentInfo(67, 45, 8, False, (1, 1)),
        image.ComponentInfo(34, 23, 8, False, (2, 2)),
    )
    assert found.components == (luma, chroma, chroma)
    assert (found.channels, found.colour_space, found.reversible) == (3, "sYCC", False)
    assert (found.icc_profile, found.exif, found.orientation) == (None, None, 1)
    assert [(each.type, each.data[:5]) for each in found.boxes] == [("APP0", b"JFIF\0"), ("COM", b"hello")]
    assert data[found.boxes[1].offset :].startswith(b"\xff\xfe\0\7hello")
    lossless = image.info(Writer((4, 5), [(1, 1)], 13, predictor=2).file())
    assert (lossless.progression, lossless.bits, lossless.reversible, lossless.levels) == (
        "lossless",
        13,
        True,
        0,
    )


def test_what_pillow_wrote():
    profile, tags = bytes(range(256)) * 600, Image.Exif()
    tags[0x0112] = 6
    found = image.info(pillow(PIXELS, icc_profile=profile, exif=tags))
    assert (found.icc_profile, found.orientation, found.exif) == (profile, 6, tags.tobytes()[6:])
    assert [each.type for each in found.boxes] == ["APP0"]


def test_a_profiles_parts_may_come_in_any_order_but_must_all_come():
    first, second = ((APP2, b"ICC_PROFILE\0" + part) for part in (b"\1\2one", b"\2\2two"))
    assert image.info(with_segments(second, first)).icc_profile == b"onetwo"
    assert image.info(with_segments(second)).icc_profile is None


@pytest.mark.parametrize("order", "<>")
def test_orientation(order):
    def of(data):
        return image.info(with_segments((APP1, b"Exif\0\0" + data))).orientation

    assert [of(exif(order, value)) for value in range(10)] == [1, *range(1, 9), 1]
    assert {of(exif(order, 5)[:size]) for size in range(34)} == {1}
    boxed = wrapped(htj2k(PIXELS), before=box(b"uuid", b"JpgTiffExif->JP2" + exif(order, 8)))
    assert image.info(boxed).orientation == 8


def test_a_file_that_cannot_be_decoded_is_still_described():
    found = image.info(jpegs.patched(pillow(PIXELS), jpegs.SOF0, 1, [0xC6]))
    assert (found.progression, found.width) == ("hierarchical", 67)
