"""JPEG files whose height is in a DNL segment after their first scan."""

import numpy as np
import pytest
from image.arithmetic_jpegs import ArithmeticWriter
from image.jpegs import DNL, Writer, libjpeg, patched, pillow, with_dnl
from image.samples import assert_close, picture
from image.slides import pyramid

from inbounds import image

PIXELS = picture(0, (45, 67, 3))
ONE_SCAN = (
    pillow(PIXELS),
    pillow(PIXELS, restart_marker_rows=1),
    Writer((45, 67), [(1, 1)], 16, predictor=4).file(),
    ArithmeticWriter((45, 67), [(1, 1)]).file(),
)
SEVERAL_SCANS = (
    pillow(PIXELS, progressive=True),
    Writer((45, 67), [(2, 2), (1, 1), (1, 1)]).file([[1], [0, 2]]),
)


@pytest.mark.parametrize("options", [{}, {"regions": (30, 5, 45, 20)}, {"partial": True}], ids=str)
def test_the_pixels_are_those_of_a_file_with_its_height_in_the_frame(any_config, options):
    pairs = [(with_dnl(data), data) for data in ONE_SCAN + SEVERAL_SCANS]
    pairs += [(with_dnl(data, estimate), data) for data in ONE_SCAN for estimate in (40, 65535)]
    files, plain = zip(*pairs, strict=True)
    decoded, expected = image.decode_batch(files, any_config, **options), image.decode_batch(plain, **options)
    for pixels, other in zip(decoded, expected, strict=True):
        assert_close(pixels, other)
    assert {image.info(data).height for data in files} == {45}


@pytest.mark.parametrize("estimate", [0, 65535])
def test_a_large_file_from_a_path(tmp_path, estimate):
    """`info` reads no more than the headers and the last bytes of other such files."""
    data = pillow(np.random.default_rng(0).integers(0, 256, (600, 500), np.uint8), quality=100)
    (path := tmp_path / "page.jpg").write_bytes(with_dnl(data, estimate) + bytes(0 if estimate else 9))
    assert len(data) > 1 << 18 and image.info(path).height == 600
    assert_close(image.decode(path, region=(590, 0, 600, 9)), libjpeg(data)[590:, :9])


def test_transcoding_and_tiff_tiles():
    for data in ONE_SCAN[0], SEVERAL_SCANS[0]:
        assert image.transcode(with_dnl(data), "htj2k") == image.transcode(data, "htj2k")
    tile = pillow(PIXELS[:32, :48, 0])
    assert_close(image.decode(pyramid([PIXELS[:32, :48, 0]], 7, lambda _: with_dnl(tile))), libjpeg(tile))


def test_without_its_height_a_file_is_neither_decoded_nor_described():
    data = with_dnl(ONE_SCAN[1])
    sizes = range(1, len(data) - 2)
    results = image.decode_batch([data[:size] for size in sizes], errors="return", partial=True)
    assert [(each.kind, each.offset) for each in results] == [("truncated", size) for size in sizes]
    assert all("the height was lost" in each.cause for each in results[-20:])
    for bad in patched(data, DNL, 4, [0, 0]), data[:-8] + data[-2:]:
        with pytest.raises(image.DecodeError, match="no DNL marker"):
            image.info(bad)


def test_the_limits_apply_to_that_height():
    with pytest.raises(image.DecodeError, match="too large"):
        image.decode(with_dnl(ONE_SCAN[0]), limits=image.Limits(decoded_bytes=PIXELS.size - 1))
