"""Encoding to a size or a quality, and quality layers."""

import itertools

import numpy as np
import pytest
from image.peers import htj2k, openjpeg, part1
from image.samples import assert_close, picture, psnr
from skimage import data

import inbounds as ib
from inbounds import image

both_formats = pytest.mark.parametrize("format", ["htj2k", "j2k"])


def pictures():
    return [
        data.astronaut()[:256, 100:356],
        data.camera()[100:300],
        data.coffee()[:151, :333],
        picture(0, (99, 200)),
    ]


@both_formats
@pytest.mark.parametrize(
    "options", [{}, {"tile": 100, "block": 16, "plt": True, "container": "file"}], ids=str
)
def test_a_file_is_within_two_percent_under_its_size(format, options, device):
    there = [ib.to_device(pixels, device) for pixels in pictures()]
    for bpp in (0.3, 1, 2.5):
        for pixels, file in zip(there, image.encode_batch(there, format, bpp=bpp, **options), strict=True):
            assert 0.98 <= 8 * len(file) / (bpp * pixels.shape[0] * pixels.shape[1]) <= 1, (bpp, pixels.shape)


@both_formats
def test_a_file_is_within_a_fifth_of_a_decibel_over_its_quality(format, device):
    there = [ib.to_device(pixels, device) for pixels in pictures()]
    for target in (25, 33.3, 42, 55):
        for pixels, file in zip(pictures(), image.encode_batch(there, format, psnr=target), strict=True):
            assert 0 <= psnr(image.decode(file), pixels) - target <= 0.2, (target, pixels.shape)
    deep = picture(1, (150, 150), 12, signed=True)
    file = image.encode(ib.to_device(deep, device), format, bits=12, psnr=60)
    assert 60 <= psnr(image.decode(file), deep, 12) <= 60.2


@both_formats
def test_a_picture_that_needs_less_than_it_may_have_takes_less(format):
    flat, pixels = np.full((64, 64), 77, np.uint8), picture(0, (64, 64))
    for options in ({"bpp": 4}, {"psnr": 200}):
        file = image.encode(flat, format, **options)
        assert len(file) < 200
        assert_close(image.decode(file), flat)
    for bpp in (100, 1e308):
        assert_close(image.decode(image.encode(pixels, format, bpp=bpp)), pixels, 1)
    assert psnr(image.decode(image.encode(pixels, format, psnr=1)), pixels) > 1


@both_formats
def test_a_size_under_that_of_the_headers_is_refused_by_image(format):
    with pytest.raises(ValueError, match=r"image 1 of the batch: bpp=1\.0 allows 8 bytes, but the least is"):
        image.encode_batch([picture(0, (64, 64)), picture(0, (8, 8))], format, bpp=1)


def test_at_equal_size_the_quality_is_that_of_the_peers(photographs):
    for pixels, bits in photographs:
        scale = 1 if bits == 8 else 1 / 32
        theirs = [
            ("htj2k", htj2k(pixels, reversible=False, level=step * scale)) for step in (0.1, 0.02, 0.004)
        ]
        gain = 0 if bits == 8 else 30
        theirs += [("j2k", part1(pixels, reversible=False, level=level + gain)) for level in (32, 38, 44)]
        for format, file in theirs:
            ours = image.encode(pixels, format, bpp=8 * len(file) / pixels.shape[0] / pixels.shape[1])
            assert len(ours) <= len(file)
            assert psnr(openjpeg(ours), pixels, bits) > psnr(openjpeg(file), pixels, bits) - 0.2, (
                format,
                len(file),
            )


@pytest.mark.parametrize("target", [{}, {"bpp": 2}], ids=["lossless", "lossy"])
def test_each_layer_is_better_than_the_last_and_nearly_as_good_as_its_size_allows(target, device):
    pixels = data.astronaut()[:256, 100:356]
    file = image.encode(ib.to_device(pixels, device), "j2k", layers=5, **target)
    qualities = [psnr(image.decode(file, layers=layers), pixels) for layers in range(1, 5)]
    assert all(2 < after - before < 9 for before, after in itertools.pairwise(qualities))
    eighth = image.encode(pixels, "j2k", bpp=len(file) / 256**2)
    assert abs(qualities[1] - psnr(image.decode(eighth), pixels)) < (0.4 if target else 2)
    assert_close(openjpeg(file), image.decode(file), 1) if target else assert_close(openjpeg(file), pixels)


def test_every_cut_of_a_codeword_decodes_to_what_was_coded():
    """With a layer for nearly every pass, a wrong bit would make some sample worse than it was before."""
    rng = np.random.default_rng(0)
    sources = [rng.laplace(0, 10 ** rng.uniform(0, 3), (16, 16)).astype(np.int16) for _ in range(300)]
    files = image.encode_batch(sources, "j2k", levels=0, layers=60)
    for layers in range(20, 61):
        for source, decoded in zip(sources, image.decode_batch(files, layers=layers), strict=True):
            known = decoded != 0
            half_interval = abs(decoded[known]) & -abs(decoded[known])  # Its lowest bit marks the middle.
            assert (abs(decoded[known] - source[known]) <= half_interval).all()
