"""The codecs' kernels have no data race and use no unwritten memory, on tiny pictures."""

import struct
import zlib

import numpy as np
import pytest
from harness import watched
from image import jpegs, peers, pngs
from image.samples import assert_close, psnr

from inbounds import image
from inbounds.batching import features
from inbounds.compression.deflate import decompressor as deflate
from inbounds.image.codecs import raster
from inbounds.image.codecs.jpeg import launch_config as jpeg_launch_config
from inbounds.image.codecs.jpeg.encoder import launch_config as jpeg_encoder_launch_config
from inbounds.image.codecs.jpeg2000 import launch_config


@pytest.fixture
def kernels(monkeypatch):
    """Watches the GPU's kernels, and collects their names. The largest blocks are cut to two warps."""
    for module in (launch_config, jpeg_launch_config, jpeg_encoder_launch_config):
        monkeypatch.setattr(module, "CPU_CONFIG", module.GPU_CONFIG)
    monkeypatch.setattr(launch_config.GPU_CONFIG, "output_threads", 64)
    monkeypatch.setattr(jpeg_encoder_launch_config.GPU_CONFIG, "sum_threads", 64)
    for name in ("sum_threads", "run_units", "group_size", "prediction_threads"):
        monkeypatch.setattr(jpeg_launch_config.GPU_CONFIG, name, 64)
    with watched(natively={"_count_and_place"}) as names:
        yield names


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_htj2k(kernels):
    pixels = noise(5, 7)
    data = image.encode(pixels, "htj2k", levels=2)
    assert_close(image.decode(data), pixels)
    assert {"forward_dwt", "encode_cleanup", "decode_vlc", "decode_magsgn"} <= kernels
    assert {"inverse_dwt", "inverse_dwt_to_pixels"} <= kernels


def test_an_ht_block_that_is_wider_than_a_warp_and_wraps_its_rings(kernels):
    pixels = noise(10, 140).view(np.uint16)
    data = image.encode(pixels, "htj2k", levels=0, block=(32, 128))
    assert_close(image.decode(data), pixels)
    assert {"pixels_to_samples", "encode_cleanup", "decode_magsgn", "write_outputs"} <= kernels


def test_part_1_with_a_target_and_its_transcoding(kernels):
    data = image.encode(noise(4, 7), "j2k", levels=0, block=4, psnr=25, layers=2)
    assert_close(image.decode(image.transcode(data, "htj2k")), peers.openjpeg(data), 1)
    assert {"slice_planes", "encode_planes", "measure_distortion_gains"} <= kernels
    assert {"sort_hull_segments", "assign_layers"} <= kernels
    assert {"decode_planes", "dequantise_planes", "encode_sigprop_magref", "decode_sigprop_magref"} <= kernels


def test_jpeg_encoding(kernels):
    pixels = noise(9, 17, 1).repeat(3, axis=2)
    data = image.encode(pixels, "jpeg", quality=95, optimize=True)
    assert psnr(jpegs.libjpeg(data), pixels) > 35
    assert {"forward_dct_strips", "count_symbols", "encode_runs", "prefix_sum_runs", "write_scans"} <= kernels


def test_jpeg_decoding_into_a_tensor(kernels):
    data = jpegs.pillow(noise(9, 17, 3))
    tensor = image.decode_tensor([data], layout="NHWC", size=(2, 5))
    assert abs(tensor.mean() - jpegs.libjpeg(data).mean()) < 3
    assert {
        "locate_units",
        "sum_dc_differences",
        "decode_and_idct_blocks",
        "write_pixels",
        "resample",
    } <= kernels


def test_lossless_jpeg_in_groups_that_wait_for_each_other(kernels, monkeypatch):
    monkeypatch.setattr(jpeg_launch_config.GPU_CONFIG, "subsequence_bytes", 12)
    writer = jpegs.Writer((34, 20), [(1, 1)], bits=16, predictor=4)
    data = writer.file()
    assert len(jpegs.split(data)[1]) > 1.2 * 12 * jpeg_launch_config.GPU_CONFIG.group_size
    assert_close(image.decode(data), writer.planes()[0])
    assert {"locate_units", "undo_prediction"} <= kernels


def progressive_in_two_bands():
    """One block, whose coefficients 1 and 6 are 3. Each band has a first scan, and then a refinement."""
    # In both tables the code 0 is the symbol 0, and 10 the symbol 1.
    codes = bytes([1, 1, *[0] * 14, 0, 1])
    scans = [
        (0, 0, 0x00, "0"),
        (1, 5, 0x01, "1010"),
        (6, 63, 0x01, "1010"),
        (1, 5, 0x10, "01"),
        (6, 63, 0x10, "01"),
    ]
    header = [
        (jpegs.DQT, bytes([0, *[16] * 64])),
        (0xC2, struct.pack(">BHHB", 8, 8, 8, 1) + bytes([1, 0x11, 0])),
        (jpegs.DHT, b"\x00" + codes + b"\x10" + codes),
    ]
    coded = (
        jpegs.segment(jpegs.SOS, bytes([1, 1, 0, *fields])) + int(bits.ljust(8, "1"), 2).to_bytes()
        for *fields, bits in scans
    )
    return jpegs.joined(header, b"".join(coded) + jpegs.EOI)


def test_progressive_scans_of_one_block_side_by_side_and_transcoding(kernels):
    data = progressive_in_two_bands()
    expected = jpegs.libjpeg(data)
    assert np.ptp(expected) > 20
    with jpegs.locating(on_host=False):
        assert_close(peers.openjpeg(image.transcode(data, "htj2k", levels=0)), expected, 1)
    assert {"locate_first_scans", "locate_refinement_scans", "decode_and_idct_progressive"} <= kernels
    assert "encode_cleanup" in kernels


def test_png_in_bands_that_wait_for_each_other(kernels, monkeypatch):
    def inflate_serially(chunk, *arguments):
        deflate.inflate_serially[len(chunk), 1](chunk.arrays, *arguments)

    monkeypatch.setattr(features, "runs_warps", lambda device: True)
    monkeypatch.setattr(deflate, "inflate_in_parallel", inflate_serially)
    monkeypatch.setattr(raster, "block_threads", lambda device: 4)
    samples = noise(34, 3, 1) >> 4
    stream = zlib.compress(pngs.filtered(samples, 4, filters=[3, 4]), 0)
    assert_close(
        image.decode(pngs.assembled(pngs.ihdr(34, 3, depth=4), pngs.idats(stream))), samples[..., 0] * 17
    )
    interlaced = pngs.made(0, (2, 3), pngs.GREY, interlaced=True, level=0)[0]
    assert image.decode(interlaced[:-25], partial=True).any()
    assert {
        "_unfilter_bands",
        "_sum_crcs",
        "_look_up_words",
        "_expand_rows",
        "fill_missing_passes",
    } <= kernels
