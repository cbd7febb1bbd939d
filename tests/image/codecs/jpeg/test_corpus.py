"""Real JPEG files from other encoders: bare, in DICOM files and in a slide."""

import pytest
import tifffile
from image.corpus import dicom_frames, read_table
from image.jpegs import libjpeg
from image.samples import assert_close, digest

from inbounds import image

PROCESSES = {"baseline", "extended", "progressive", "lossless", "arithmetic"}


@pytest.fixture(scope="module")
def rows(corpus):
    found = [row for row in read_table(corpus / "manifest.csv") if row["kind"] in ("jpeg", "dicom")]
    found = [row for row in found if PROCESSES & set(row["features"].split())]
    for row in found:
        data = (corpus / row["file"]).read_bytes()
        (row["data"],) = [data] if row["kind"] == "jpeg" else dicom_frames(data)
    assert len(found) >= 36
    return found


def test_every_file_equals_libjpegs_pixels(rows, device):
    for row, pixels in zip(rows, image.decode_batch([row["data"] for row in rows], device), strict=True):
        assert_close(pixels, libjpeg(row["data"]), note=row["file"])


def test_lossless_files_match_their_hashes(rows, any_config):
    lossless = [row for row in rows if row["pixels_sha256"]]
    assert len(lossless) >= 4
    for row in lossless:
        assert digest(image.decode_components(row["data"], any_config)) == row["pixels_sha256"], row["file"]


def test_info_agrees_with_the_manifest(rows):
    for row in rows:
        found, features = image.info(row["data"]), row["features"].split()
        expected = [int(row[name]) for name in ("width", "height", "components", "bits")]
        assert [found.width, found.height, found.channels, found.bits] == expected, row["file"]
        assert found.progression.split()[-1] in features, row["file"]
        extras = found.icc_profile is not None, found.exif is not None, found.restart_interval > 0
        assert extras == tuple(name in features for name in ("ICC", "Exif", "restart")), row["file"]


def test_the_tiles_of_a_slide(corpus, any_config):
    path = corpus / "field/cmu_small_region.svs"
    with tifffile.TiffFile(path) as slide:
        page, data = slide.pages[0], path.read_bytes()
        tiles = [data[at : at + size] for at, size in zip(page.dataoffsets, page.databytecounts, strict=True)]
        whole, tables = page.asarray(), page.jpegtables
    for index, tile in enumerate(image.decode_batch(tiles, any_config, color="rgb", tables=tables)):
        expected = whole[index // 10 * 240 :][:240, index % 10 * 240 :][:, :240]
        assert_close(tile[: len(expected), : expected.shape[1]], expected)
