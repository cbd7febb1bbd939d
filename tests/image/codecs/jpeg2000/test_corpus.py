"""Real files from other encoders, and the conformance streams of ISO/IEC 15444-4."""

import gzip

import numpy as np
from image.corpus import read_table
from image.peers import ojph_expand, openjpeg, read_pgx
from image.samples import assert_close, assert_planes, digest, host, interpolated, lossy_tolerance, to_rgb

from inbounds import image


def test_lossless_files_match_their_hashes(manifest, device):
    rows = [row for row in manifest if row["pixels_sha256"]]
    assert len(rows) >= 54
    for row in rows:
        planes = [plane for frame in row["frames"] for plane in image.decode_components(frame, device)]
        assert digest(planes) == row["pixels_sha256"], row["file"]


def test_conformance_streams_are_within_their_limits(corpus, any_config):
    limits = [row for row in read_table(corpus / "tolerances.csv") if row["reference_file"]]
    assert len(limits) >= 80
    decoded = {}
    for row in limits:
        key = row["file"], int(row["reduce"])
        if key not in decoded:
            decoded[key] = image.decode_components(corpus / row["file"], any_config, key[1])
        reference = read_pgx(gzip.decompress((corpus / row["reference_file"]).read_bytes()))
        errors = host(decoded[key][int(row["component"])]).astype(np.int64) - reference
        assert abs(errors).max() <= int(row["pae"]), row
        assert (errors**2).mean() <= float(row["mse"]), row


def test_other_lossy_files_agree_with_other_decoders(manifest, device):
    rows = [row for row in manifest if row["lossless"] == "no" and "ISO" not in row["reference"]]
    assert len(rows) >= 15
    for row in rows:
        (data,) = row["frames"]
        planes = image.decode_components(data, device)
        if "_yuv" in row["file"]:
            expected = ojph_expand(data[data.index(b"\xff\x4f\xff\x51") :], [plane.shape for plane in planes])
        else:
            expected = np.atleast_3d(openjpeg(data[data.index(b"\xff\x4f\xff\x51") :])).transpose(2, 0, 1)
        assert_planes(planes, expected, lossy_tolerance(int(row["bits"])), row["file"])


def test_jp2_files_show_the_channels_that_openjpeg_does(manifest, device):
    rows = [row for row in manifest if row["kind"] == "jp2"]
    assert len(rows) >= 18
    for row, pixels in zip(rows, image.decode_batch([row["frames"][0] for row in rows], device), strict=True):
        tolerance = 2 if "sYCC" in row["features"] else row["lossless"] == "no"  # OpenJPEG truncates sYCC.
        (data,) = row["frames"]
        if "ICC" in row["features"]:  # imagecodecs would apply the profile.
            data = data[data.index(b"\xff\x4f\xff\x51") :]
        if "sYCC" in row["features"] and "subsampled" in row["features"]:  # OpenJPEG would replicate chroma.
            luma, *chroma = image.decode_components(data)
            assert_close(pixels, to_rgb(np.dstack([luma, *(interpolated(each, 2, 2) for each in chroma)])), 2)
            pixels = to_rgb(host(image.decode(data, device, color="rgb")))
        assert_close(pixels, openjpeg(data), tolerance, row["file"])


def test_a_region_of_any_file_is_a_crop(manifest, device):
    rng, files = np.random.default_rng(0), [row["frames"][0] for row in manifest]
    regions = []
    for row in manifest:
        (y0, y1), (x0, x1) = (sorted(rng.integers(0, int(row[side]), 2)) for side in ("height", "width"))
        regions.append((y0, x0, y1 + 1, x1 + 1))
    wholes, parts = image.decode_batch(files, device), image.decode_batch(files, device, regions=regions)
    for row, whole, part, (y0, x0, y1, x1) in zip(manifest, wholes, parts, regions, strict=True):
        assert_close(part, host(whole)[y0:y1, x0:x1], note=row["file"])


def test_info_agrees_with_the_manifest(manifest):
    for row in manifest:
        found, features = image.info(row["frames"][0]), row["features"].split()
        assert (found.width, found.height) == (int(row["width"]), int(row["height"])), row["file"]
        assert (len(found.components), found.bits) == (int(row["components"]), int(row["bits"])), row["file"]
        assert found.signed == (row["signed"] == "yes"), row["file"]
        assert (found.format == "htj2k") == ("HT" in features), row["file"]
        assert found.tiles == 1 or f"tiles={found.tiles}" in features, row["file"]
        assert (found.has_palette, found.has_alpha) == ("palette" in features, "alpha" in features), row[
            "file"
        ]
        assert (found.icc_profile is not None) == ("ICC" in features), row["file"]
        assert ("xml-box" in features) <= any(box.type == "xml " for box in found.boxes), row["file"]
