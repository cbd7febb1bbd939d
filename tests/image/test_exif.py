"""The orientation is Exif's, or else XMP's, as in Pillow."""

import io

import pytest
from image.editing import box, wrapped
from image.peers import htj2k
from image.samples import picture
from PIL import Image

from inbounds import image
from inbounds.image.exif import XMP_UUID, exif_with

PACKETS = {b'<a tiff:Orientation="6"/>': 6, b"<tiff:Orientation>8</tiff:Orientation>": 8, b"<a/>": 1}


@pytest.mark.parametrize("exif", [None, 1, 3])
@pytest.mark.parametrize("xmp", PACKETS)
def test_a_jpeg_file_has_pillows_orientation(xmp, exif):
    file, data = io.BytesIO(), b"Exif\0\0" + exif_with(exif) if exif else b""
    Image.new("L", (8, 8)).save(file, "JPEG", xmp=xmp, exif=data)
    expected = Image.open(file).getexif().get(0x0112, 1)
    assert image.info(file.getvalue()).orientation == expected == (exif or PACKETS[xmp])


@pytest.mark.parametrize(("xmp", "expected"), [*PACKETS.items(), (b"<a tiff:Orientation='66'/>", 1)])
def test_a_jph_file_has_the_orientation_of_its_xmp(xmp, expected):
    data = wrapped(htj2k(picture(0, (8, 8))), after=box(b"uuid", XMP_UUID + xmp))
    assert image.info(data).orientation == expected
