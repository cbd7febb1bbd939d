"""HTJ2K from OpenJPH, over all its parameters."""

import numpy as np
import pytest
from image.editing import as_signed, wrapped
from image.peers import htj2k, ojph_compress, openjpeg
from image.samples import assert_close, assert_planes, dtype_for, host, lossy_tolerance, picture

from inbounds import image
from inbounds.image.codecs.jpeg2000 import chunk, chunk_plan, launch_config

PROGRESSIONS = ("LRCP", "RLCP", "RPCL", "PCRL", "CPRL")


def random_case(seed, largest, reversible, depths=(8, 8, 16), channels=(1, 3, 3, 2, 4)):
    rng = np.random.default_rng(seed)
    height, width = (int(side) for side in np.exp(rng.uniform(0, np.log(largest), 2)) + rng.integers(0, 9, 2))
    bits, count = int(rng.choice(depths)), int(rng.choice(channels))
    pixels = picture(seed, (height, width, count)[: 2 + (count > 1)], bits, signed=bool(rng.random() < 0.25))
    options = {"levels": int(rng.integers(1, 7)), "rgb": count == 3 and bool(rng.random() < 0.8)}
    if rng.random() < 0.4:
        options["tile"] = tuple(rng.integers(16, 100, 2).tolist())
    if not reversible:
        options["level"] = float(rng.choice([0.002, 0.01, 0.05]))
    if min(height, width) == 1:
        # Some versions of imagecodecs give this no wavelet, and OpenJPH then fails to code the lowest value.
        pixels = np.maximum(pixels, np.iinfo(pixels.dtype).min + 1)
    return pixels, htj2k(pixels, reversible, **options)


def test_random_lossless_images_are_exact(device):
    cases = [random_case(seed, 600, reversible=True) for seed in range(120)]
    for seed, decoded in enumerate(image.decode_batch([data for _, data in cases], device)):
        assert decoded.dtype == cases[seed][0].dtype
        assert_close(decoded, cases[seed][0], note=f"seed {seed}")


def test_random_lossy_images_agree_with_openjpeg(device):
    files = [random_case(seed, 600, reversible=False)[1] for seed in range(200, 280)]
    for index, decoded in enumerate(image.decode_batch(files, device)):
        tolerance = lossy_tolerance(8 * decoded.dtype.itemsize)
        assert_close(decoded, openjpeg(files[index]), tolerance, f"seed {200 + index}")


@pytest.mark.parametrize("reversible", [True, False])
def test_every_config_on_small_images(any_config, reversible):
    files = [random_case(seed, 200, reversible, (8,), (3,))[1] for seed in range(300, 330)]
    for index, decoded in enumerate(image.decode_batch(files, any_config)):
        assert_close(decoded, openjpeg(files[index]), 0 if reversible else 1, f"seed {300 + index}")


def test_runs_of_empty_quads_of_any_length(any_config):
    rng = np.random.default_rng(0)
    shares = (0.0005, 0.002, 0.01, 0.03, 0.1, 0.3)
    pictures = [np.where(rng.random((128, 122)) < share, 131, 128).astype(np.uint8) for share in shares]
    files = [htj2k(pixels, True, levels=1) for pixels in pictures]
    for decoded, pixels in zip(image.decode_batch(files, any_config), pictures, strict=True):
        assert_close(decoded, pixels)


def test_every_config_on_deep_samples(any_config):
    cases = [random_case(seed, 200, True, (16,), (1,)) for seed in range(400, 415)]
    for (pixels, _), decoded in zip(
        cases, image.decode_batch([data for _, data in cases], any_config), strict=True
    ):
        assert_close(decoded, pixels)


@pytest.mark.parametrize("block", [(4, 4), (4, 1024), (1024, 4), (128, 32), (8, 64), (32, 32)])
def test_block_sizes(any_config, block):
    size = (2101, 11) if block[0] > 64 else (11, 2101) if block[1] > 64 else (131, 77)
    pixels = picture(1, (*size[::-1], 3))
    for turned in (block, block[::-1]):
        data = ojph_compress(pixels.transpose(2, 0, 1), size, block_size=turned, num_decomps=1)
        assert_close(image.decode(data, any_config), pixels)


@pytest.mark.parametrize("progression", PROGRESSIONS)
def test_origins_tiles_precincts_and_subsampling(any_config, progression):
    rng = np.random.default_rng(PROGRESSIONS.index(progression))
    for case in range(6):
        (x0, y0), (width, height) = rng.integers(0, 20, 2).tolist(), rng.integers(40, 120, 2).tolist()
        sampling = [(1, 1)] * 3
        if case % 2:  # The tool reads subsampled planes as if the origin were 0.
            x0, y0 = 4 * x0, 4 * y0
            sampling[1:] = (tuple(rng.choice([1, 2, 4], 2).tolist()) for _ in range(2))
        shapes = [(-y0 // dy - -(y0 + height) // dy, -x0 // dx - -(x0 + width) // dx) for dx, dy in sampling]
        planes = [picture(case, shape) for shape in shapes]
        data = ojph_compress(
            planes,
            (width, height),
            sampling=sampling,
            prog_order=progression,
            num_decomps=int(rng.integers(0, 4)),
            image_offset=(x0, y0),
            tile_offset=(x0 // 2, y0 // 3),
            tile_size=tuple(rng.integers(56, 90, 2).tolist()),
            precincts=[tuple((1 << rng.integers(3, 7, 2)).tolist()) for _ in range(2)],
            block_size=(16, 8),
        )
        assert_planes(image.decode_components(data, any_config), planes, note=f"case {case}")

        def replicated(plane, dx, dy, x0=x0, y0=y0, width=width, height=height):
            rows = np.maximum(np.arange(y0, y0 + height) // dy + -y0 // dy, 0)
            return plane[rows][:, np.maximum(np.arange(x0, x0 + width) // dx + -x0 // dx, 0)]

        full = np.dstack([replicated(plane, *steps) for plane, steps in zip(planes, sampling, strict=True)])
        assert_close(image.decode(data, any_config), full, note=f"case {case}")


@pytest.mark.parametrize("bits", range(1, 17))
def test_depths_signed_or_not(device, bits):
    pixels = picture(bits, (37, 53), bits)
    data = ojph_compress([pixels], (53, 37), bits, num_decomps=2)
    unsigned, signed = image.decode_batch([data, as_signed(data)], device)
    assert (unsigned.dtype, signed.dtype) == (dtype_for(bits), dtype_for(bits, signed=True))
    assert_close(unsigned, pixels)
    assert_close(signed, pixels.astype(int) - (1 << bits - 1))


def test_deep_coefficients_in_every_config(any_config):
    pixels = picture(5, (70, 90), 25, signed=True)
    assert_close(image.decode(htj2k(pixels), any_config), pixels)


def test_components_of_both_signs_share_a_wider_type(device):
    pixels = picture(2, (20, 30, 2))
    decoded = host(image.decode(as_signed(htj2k(pixels), [1]), device))
    assert decoded.dtype == np.int16
    assert_close(decoded, pixels - np.array([0, 128]))


def test_tile_parts_lengths_and_boxes(device):
    pixels = picture(3, (150, 170, 3))
    files = [htj2k(pixels, tile=(64, 64), tlm=True, tilepart=division) for division in range(4)]
    for decoded in image.decode_batch([*files, wrapped(files[0])], device):
        assert_close(decoded, pixels)


def test_single_layer_htj2k_launches_nothing_of_part_1(device, monkeypatch):
    monkeypatch.delattr(launch_config, "decode_planes")
    monkeypatch.delattr(launch_config, "dequantise_planes")
    monkeypatch.delattr(chunk_plan, "gather")
    monkeypatch.delattr(chunk, "decode_sigprop_magref")
    pixels = picture(4, (70, 80, 3))
    assert_close(image.decode(htj2k(pixels), device), pixels)


@pytest.mark.parametrize("warps", [1, 5])
def test_any_number_of_blocks_to_a_warp(any_config, one_multiprocessor, monkeypatch, warps):
    monkeypatch.setattr(launch_config.GPU_CONFIG, "vlc_warps", warps)
    pixels = picture(3, (70, 45, 3))
    assert_close(image.decode(htj2k(pixels, True, tile=(32, 32)), any_config), pixels)
