"""TIFF files in CCITT's compressions, as libtiff writes them."""

import numpy as np
import pytest
import tifffile
from image.samples import host, picture
from image.slides import retagged
from image.tiffs import built, faxed, noise, refusal, same

from inbounds import image

SCHEMES = [("tiff_ccitt", 0), ("group3", 0), ("group3", 1), ("group3", 5), ("group4", 0)]
TEXT = picture(0, (41, 53)) > 120


@pytest.mark.parametrize(("compression", "t4_options"), SCHEMES)
def test_every_code(device, compression, t4_options):
    lengths = np.array([*range(66), *range(128, 2700, 64), 5300])
    runs = np.arange(5400) >= lengths[:, None]
    # Blank rows keep a row from being coded against the one above.
    pictures = [np.stack([runs, runs & False, ~runs, runs & False], 1).reshape(-1, 5400), TEXT]
    pictures += [noise(shape, "u1") > limit for shape in ((30, 1), (50, 64)) for limit in (20, 128, 235)]
    files = [faxed(each, compression, {292: t4_options}) for each in pictures]
    files.append(faxed(TEXT, compression, {292: t4_options, 266: 2, 278: 7}))
    for found, pixels in zip(image.decode_batch(files, device), [*pictures, TEXT], strict=True):
        same(found, pixels.astype(np.uint8))
    same(image.decode(retagged(files[1], PhotometricInterpretation=0), device), ~TEXT * np.uint8(1))


@pytest.mark.parametrize(("compression", "t4_options"), SCHEMES)
def test_a_cut_or_damaged_strip_gives_its_whole_rows(device, tmp_path, compression, t4_options):
    (path := tmp_path / "a.tif").write_bytes(data := faxed(TEXT, compression, {292: t4_options}))
    with tifffile.TiffFile(path) as file:
        (start,), (length,) = file.pages[0].dataoffsets, file.pages[0].databytecounts
    middle = start + length // 2
    cut, damaged = (
        retagged(data, StripByteCounts=length // 2),
        data[:middle] + b"\0\x80" * 3 + data[middle + 6 :],
    )
    assert refusal(cut, device).kind == "truncated"
    assert "CCITT codes" in (error := refusal(damaged, device)).cause and abs(error.offset - middle) < 7
    found = host(image.decode(cut, device, partial=True))
    rows = int((found == TEXT).all(axis=1).cumprod().sum())
    assert 10 < rows < 35 and not found[rows:].any()


def test_zero_is_white_by_default():
    white_row = built((1, 8), [b"\x80"], BitsPerSample=1, Compression=4, PhotometricInterpretation=None)
    same(image.decode(white_row), np.ones((1, 8), np.uint8))


def test_deeper_samples_are_refused():
    assert "more than the one bit" in refusal(retagged(faxed(TEXT, "group4"), BitsPerSample=8)).cause
