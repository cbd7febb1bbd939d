"""Sound PNG files give libpng's pixels, in every function."""

import functools
import io
import itertools
import os
import zlib

import imagecodecs
import numpy as np
import pytest
from image import jpegs, pngs
from image.pngs import GREY, PALETTE, RGB, RGB_ALPHA, chunk
from image.samples import host, picture
from numpy.testing import assert_array_equal
from PIL import Image, PngImagePlugin

import inbounds as ib
from inbounds import image
from inbounds.batching import features
from inbounds.image.codecs import bands
from inbounds.image.codecs.png.decoder import PngDecoder
from inbounds.image.exif import exif_with

PHOTO = picture(1, (45, 70, 3))


def assert_as_libpng(files, device):
    for number, (file, found) in enumerate(zip(files, image.decode_batch(files, device), strict=True)):
        assert_array_equal(host(found), imagecodecs.png_decode(file), f"file {number}", strict=True)


def test_every_colour_type_depth_and_filter(any_config):
    cases = itertools.product([(1, 1), (3, 5), (35, 37)], pngs.KINDS, (False, True), (False, True))
    made = [pngs.made(seed, shape, *kind, *flags) for seed, (shape, kind, *flags) in enumerate(cases)]
    files = [file for file, _ in made]
    assert_as_libpng(files, any_config)
    for (_, samples), found in zip(made, image.decode_batch(files, any_config, stored=True), strict=True):
        assert_array_equal(np.atleast_3d(host(found)), samples, strict=True)


def test_sizes_around_those_of_bands_tiles_and_passes(any_config):
    shapes = [*itertools.product((31, 32, 33, 65), (1, 2, 32, 33)), (200, 3), (2, 300), (140, 70)]
    files = [pngs.made(seed, shape, GREY, 16, seed % 3 == 0)[0] for seed, shape in enumerate(shapes)]
    small = itertools.product(range(1, 10), repeat=2)
    assert_as_libpng(files + [pngs.made(0, shape, PALETTE, 2, True)[0] for shape in small], any_config)


def test_looked_up_rows_at_every_alignment(any_config):
    kinds = [(PALETTE, 8), (PALETTE, 4), (GREY, 1), (GREY, 8)]
    shapes = [(5, width) for width in (1, 2, 3, 4, 6, 131)] + [(70, 9)]
    cases = enumerate(itertools.product(shapes, kinds, (False, True)))
    files = [pngs.made(seed, shape, *kind, transparent=flag)[0] for seed, (shape, kind, flag) in cases]
    assert_as_libpng(files, any_config)


def test_paeth_for_all_ties_and_extremes(any_config):
    samples = np.random.default_rng(0).choice([0, 1, 2, 3, 4, 6, 127, 128, 254, 255], (60, 200, 1))
    stream = zlib.compress(pngs.filtered(samples, 8, filters=[4]), 0)
    file = pngs.assembled(pngs.ihdr(60, 200), pngs.idats(stream))
    assert_array_equal(host(image.decode(file, any_config)), samples[..., 0])


def test_paeth_on_a_mask_whose_rows_mostly_repeat():
    samples = np.random.default_rng(0).integers(3, size=(9, 8, 1)).repeat(5, 0).repeat(13, 1)
    samples[1::2] = np.roll(samples[1::2], 1, axis=1)
    samples = samples.repeat(2, 0)[:, 3:]
    stream = zlib.compress(pngs.filtered(samples, 8, filters=[4]))
    file = pngs.assembled(pngs.ihdr(*samples.shape[:2]), pngs.idats(stream))
    assert_array_equal(image.decode(file), samples[..., 0])


def test_several_encoders_at_all_their_levels(device):
    files = [pngs.pillow(PHOTO, mode, optimize=True) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    for level in range(10):
        files += [pngs.pillow(PHOTO, compress_level=level), imagecodecs.spng_encode(PHOTO, level=level)]
        files += [imagecodecs.png_encode(picture(level, (40, 33, 4), 16), level=level, strategy=level % 5)]
    assert_as_libpng(files, device)


def test_the_corpus(corpus, device):
    paths = sorted((corpus / "more/png").glob("*.png"))
    assert len(paths) > 80
    assert_as_libpng([path.read_bytes() for path in paths], device)


def test_image_data_may_be_split_anywhere(any_config):
    stream = zlib.compress(pngs.filtered(PHOTO, 8))
    splits = [1] * len(stream), [0, 0, 1, 0, 1023, 1, 1024, 15, 17], [len(stream) - 2], [len(stream), 0]
    files = [pngs.assembled(pngs.ihdr(45, 70, RGB), pngs.idats(stream, sizes)) for sizes in splits]
    for found in image.decode_batch(files, any_config):
        assert_array_equal(host(found), PHOTO)


def test_a_batch_of_many_chunks_whose_files_are_gathered_in_pieces(device, monkeypatch):
    monkeypatch.setattr(PngDecoder, "upload_bytes", 1 << 20)
    monkeypatch.setattr(PngDecoder, "cpu_chunk_bytes", 1 << 21)
    noise = np.random.default_rng(0).integers(256, size=(500, 401, 3), dtype=np.uint8)
    files = [pngs.pillow(noise, compress_level=1), pngs.made(3, (300, 200), level=0)[0], pngs.pillow(PHOTO)]
    assert_as_libpng(files * 4, device)


@pytest.mark.parametrize(("runs_warps", "factor"), [(False, 1.02), (True, 1.27)])
def test_a_large_image_takes_the_scratch_memory_that_the_docs_state(monkeypatch, runs_warps, factor):
    monkeypatch.setattr(features, "runs_warps", lambda device: runs_warps)
    sizes, rows = [], bytes(1 + 1000) * 600

    def counting(allocate, *arguments):
        sizes.append((array := allocate(*arguments)).nbytes)
        return array

    for name in "empty", "zeros":
        monkeypatch.setattr(ib, name, functools.partial(counting, getattr(ib, name)))
    stream = zlib.compress(rows)
    size = image.decode(pngs.assembled(pngs.ihdr(600, 1000), pngs.idats(stream))).nbytes
    assert (sum(sizes) - size - len(stream)) / len(rows) == pytest.approx(factor, abs=0.01)


def test_a_huge_image_is_decoded_in_the_memory_of_its_result(any_config, monkeypatch):
    cases = enumerate(itertools.product([(43, 21), (17, 1)], pngs.KINDS, (False, True)))
    files = [pngs.made(k, shape, *kind, flag, k % 3 == 0)[0] for k, (shape, kind, flag) in cases]
    cut = [file[: len(file) - 30] for file in files[:30:3]]
    expected = image.decode_batch(cut, partial=True)
    monkeypatch.setattr(bands, "MIN_BYTES", 0)
    monkeypatch.setattr(bands, "BAND_BYTES", 400)
    for file in files:
        assert_as_libpng([file], any_config)
    for file, pixels in zip(cut, expected, strict=True):
        assert_array_equal(host(image.decode(file, any_config, partial=True)), pixels)
    region = image.decode(files[0], any_config, region=(9, 2, 40, 20))
    assert_array_equal(host(region), imagecodecs.png_decode(files[0])[9:40, 2:20])


def test_host_threads_decode_a_lone_small_file(device, monkeypatch):
    monkeypatch.setattr(PngDecoder, "is_quicker_on_host", lambda self, header: True)
    file = pngs.pillow(PHOTO, compress_level=0)
    assert_array_equal(host(image.decode(file, device, region=(1, 2, 40, 33))), PHOTO[1:40, 2:33])
    assert image.decode_batch([file[:-99]], device, "return")[0].kind == "truncated"
    rows = np.arange(45)[:, None, None] < 44
    assert_array_equal(host(image.decode(file[:-99], device, partial=True)), PHOTO * rows)


def test_components_are_the_stored_samples(device):
    for kind in (PALETTE, 4), (PALETTE, 8), (GREY, 2), (RGB, 16):
        file, samples = pngs.made(2, (19, 23), *kind, transparent=True)
        planes = image.decode_components(file, device, region=(1, 2, 19, 20))
        assert_array_equal(np.dstack([host(each) for each in planes]), samples[1:, 2:20], strict=True)


def test_a_mixed_batch_with_regions_and_as_a_tensor(device, tmp_path):
    files = [pngs.made(1, (45, 70), PALETTE, 4, True)[0], jpegs.pillow(PHOTO), pngs.pillow(PHOTO)]
    expected = [imagecodecs.png_decode(files[0]), image.decode(files[1]), PHOTO]
    paths = [tmp_path / f"{number}.jpg" for number in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    found = image.decode_batch(
        paths, device, regions=lambda sizes: [(3, 5, *size) for size in sizes.tolist()]
    )
    assert_array_equal([host(each) for each in found], np.array(expected)[:, 3:, 5:])
    tensor = image.decode_tensor(files, device, "uint8", "NHWC", size=(45, 70), reduce="auto")
    assert_array_equal(host(tensor), expected)
    with pytest.raises(image.DecodeError, match="no reduced resolutions"):
        image.decode(files[2], device, reduce=1)


def test_a_tensor_scales_each_depth_to_its_range(device):
    files = [pngs.made(0, (9, 9), GREY, depth) for depth in (1, 4, 8, 16)]
    tensor = image.decode_tensor([file for file, _ in files], device, layout="NHWC", scale="depth")
    expected = [samples / (2**depth - 1) for (_, samples), depth in zip(files, (1, 4, 8, 16), strict=True)]
    assert np.allclose(host(tensor), expected, atol=1e-6)


def test_a_batch_with_alpha_describes_no_file(monkeypatch):
    monkeypatch.setattr(PngDecoder, "describe", None)
    file, samples = pngs.made(0, (9, 9), RGB_ALPHA)
    assert_array_equal(image.decode_tensor([file], "cpu", "uint8", "NHWC", channels=3)[0], samples[..., :3])


def test_large_files_are_described_and_cropped_from_their_paths(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(600, 500), dtype=np.uint8)
    file, path = pngs.pillow(noise, compress_level=0), tmp_path / "a.png"
    path.write_bytes(file[:-12] + chunk(b"eXIf", exif_with(6)) + file[-12:])
    assert image.info(path).orientation == 6
    assert_array_equal(image.decode(path, region=(590, 0, 600, 9)), noise[590:, :9])
    os.truncate(path, 1 << 32)
    with pytest.raises(image.DecodeError, match="the limit is 4 GiB"):
        image.decode(path)


def test_info():
    found = image.info(pngs.made(0, (19, 23), PALETTE, 4, interlaced=True, transparent=True)[0])
    assert (found.format, found.height, found.width, found.bits, found.frames) == ("png", 19, 23, 4, 1)
    assert (len(found.components), found.channels, found.has_palette, found.has_alpha) == (1, 4, True, True)
    assert (found.photometric, found.progression, found.boxes) == ("RGB", "Adam7", ())
    for kind, transparent in itertools.product(pngs.KINDS, (False, True)):
        file, _ = pngs.made(0, (2, 2), *kind, transparent=transparent)
        found = image.info(file)
        assert found.channels == np.atleast_3d(image.decode(file)).shape[2]
        assert found.has_alpha == (found.channels in (2, 4))


def test_info_has_the_profile_exif_and_other_chunks_wherever_they_are():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="8"/>')
    file = pngs.pillow(PHOTO, icc_profile=b"profile" * 99, pnginfo=text)
    found = image.info(file)
    assert (found.icc_profile, found.exif, found.orientation) == (b"profile" * 99, None, 8)
    assert [(box.type, file[box.offset + 4 :][:4]) for box in found.boxes] == [("iTXt", b"iTXt")]
    found = image.info(file[:-12] + chunk(b"eXIf", exif_with(6)) + file[-12:])
    assert (found.exif, found.orientation) == (exif_with(6), 6)


@pytest.mark.parametrize("default_image", [False, True])
def test_an_animation_gives_its_first_frame(default_image):
    later = [Image.fromarray(~PHOTO), Image.fromarray(PHOTO // 2)]
    file = pngs.pillow(PHOTO, save_all=True, append_images=later, default_image=default_image)
    assert image.info(file).frames == Image.open(io.BytesIO(file)).n_frames == 3
    assert_array_equal([image.decode(file), image.decode(file, frame=0)], [PHOTO] * 2)
    with pytest.raises(image.DecodeError, match="unsupported: only frame 0 of an animated PNG"):
        image.decode(file, frame=1)
    for function in image.decode, image.info:
        with pytest.raises(image.DecodeError, match="request: it has no frame 3: the last is 2"):
            function(file, frame=3)
    with pytest.raises(image.DecodeError, match="request: it has only frame 0"):
        image.decode(pngs.pillow(PHOTO), frame=1)


def test_the_limit_counts_the_whole_image_for_a_region():
    with pytest.raises(image.DecodeError, match=r"too large.*the whole image or tile counts"):
        image.decode(pngs.pillow(PHOTO), region=(0, 0, 2, 2), limits=image.Limits(decoded_bytes=99))


def test_a_tensor_names_channels_that_differ():
    files = [pngs.pillow(PHOTO), pngs.pillow(PHOTO, "RGBA")]
    with pytest.raises(
        image.DecodeError, match=r"^file 1 .*has 4, and .* first image has 3; give `channels=`"
    ):
        image.decode_tensor(files)
    with pytest.raises(image.DecodeError, match="it has 3, and `channels` asks for 5"):
        image.decode_tensor(files, channels=5)


def test_transcoding_refuses_it_by_name():
    with pytest.raises(image.DecodeError, match="a PNG file cannot be transcoded"):
        image.transcode(pngs.pillow(PHOTO), "htj2k")
