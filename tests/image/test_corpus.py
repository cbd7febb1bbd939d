"""Real files from other encoders."""

import csv

import pytest
from image.peers import ojph_expand, openjpeg
from image.samples import assert_planes, digest, lossy_tolerance

from inbounds import image


@pytest.fixture(scope="module")
def manifest(corpus):
    with open(corpus / "manifest.csv") as file:
        return list(csv.DictReader(file))


def test_files_as_openjph_writes_them(corpus, manifest, device):
    rows = [row for row in manifest if row["file"].startswith(("ht/simple_", "ht/openjph_"))]
    rows = [row for row in rows if "cleanup-only" in row["features"]]
    assert len(rows) >= 11
    for row in rows:
        data = (corpus / row["file"]).read_bytes()
        planes = image.decode_components(data, device)
        if row["lossless"] == "yes":
            assert digest(planes) == row["pixels_sha256"], row["file"]
            continue
        if "_yuv" in row["file"]:
            expected = ojph_expand(data, [plane.shape for plane in planes])
        else:
            pixels = openjpeg(data)
            expected = [pixels] if pixels.ndim == 2 else list(pixels.transpose(2, 0, 1))
        assert_planes(planes, expected, lossy_tolerance(int(row["bits"])), row["file"])


def test_info_agrees_with_the_manifest(corpus, manifest):
    rows = [row for row in manifest if row["file"].endswith((".j2k", ".j2c", ".jp2", ".jph"))]
    assert len(rows) > 70
    for row in rows:
        found, features = image.info(corpus / row["file"]), row["features"].split()
        assert (found.width, found.height) == (int(row["width"]), int(row["height"])), row["file"]
        assert (len(found.components), found.bits) == (int(row["components"]), int(row["bits"])), row["file"]
        assert found.signed == (row["signed"] == "yes"), row["file"]
        assert (found.format == "htj2k") == ("HT" in features), row["file"]
        assert found.tiles == 1 or f"tiles={found.tiles}" in features, row["file"]
