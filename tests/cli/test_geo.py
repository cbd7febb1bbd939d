"""What the commands keep of a GeoTIFF, and what they say of the rest."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile

from inbounds import image

PIXELS = np.arange(600, dtype=np.uint16).reshape(20, 30)
SCALE = '<GDALMetadata><Item name="SCALE" sample="0" role="scale">0.0001</Item></GDALMetadata>'


def test_nodata_and_scales_are_kept_and_listed_where_gdal_misses_them(cli):
    tifffile.imwrite("a.tif", PIXELS, extratags=[(42112, "s", 0, SCALE), (42113, "s", 0, "65535")])
    listed = "lacks its no-data value for GDAL and its bands' scales and offsets for GDAL"
    assert listed in cli("encode", "a.tif", "-o", "b.jph", "--device", "cpu").out
    assert "lacks" not in cli("decode", "b.jph", "-o", "c.tif", "--region", "0,0,9,9", "--device", "cpu").out
    for name in "b.jph", "c.tif":
        with image.open_slide(name) as slide:
            assert (slide.nodata, slide.scales, slide.transform) == (65535, (1e-4,), None)


def test_masks_and_side_files_are_named(cli):
    tifffile.imwrite("a.tif", PIXELS)
    for name in "a.tfw", "a.tif.aux.xml", "a.tif.msk":
        Path(name).touch()
    listed = "lacks what a.tfw holds, what a.tif.aux.xml holds and what a.tif.msk holds"
    assert listed in cli("encode", "a.tif", "-o", "b.jph", "--device", "cpu").out
    assert listed in cli("decode", "a.tif", "-o", "c.tif", "--device", "cpu").out
    tifffile.imwrite("a.tif", PIXELS > 9, append=True, subfiletype=4, photometric="mask")
    assert "its mask would be lost" in cli("encode", "a.tif", "-o", "b.jph", "--device", "cpu").err


@pytest.mark.parametrize(
    "line",
    ["encode URL -o b.jph", "encode a -o URL", "decode a -o URL", "transcode URL b", "transcode a URL"],
)
def test_a_url_in_place_of_a_local_path(cli, line):
    Path("a").touch()
    result = cli(*line.replace("URL", "memory://me:s3cr3t@store/a.jp2?sig=s3cr3t").split())
    assert result.status == 2 and "store/a.jp2 is a URL" in result.err and "s3cr3t" not in result.err
    assert os.listdir() == ["a"]
