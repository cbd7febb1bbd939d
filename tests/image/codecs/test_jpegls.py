"""JPEG-LS, against CharLS, and against libjpeg where CharLS departs from the standard."""

import dataclasses
import itertools
import struct
from collections import Counter

import imagecodecs
import libjpeg
import numpy as np
import pytest
from image import fuzz, jpegls, jpegs
from image.jpegls import EOI, LINE, LSE, NONE, SAMPLE, SOF55, SOI, SOS, before, charls, reference, segment
from image.samples import assert_close, host, picture

import inbounds as ib
from inbounds import image
from inbounds.batching import features
from inbounds.image.codecs.jpegls.decoder import JpegLsDecoder
from inbounds.image.core.batch import parse_headers

GREY, RGB = picture(0, (21, 30), 12), picture(1, (19, 23, 3))
DATA, PLANAR, RESTARTS = charls(GREY, 12), charls(RGB, mode=NONE), jpegls.with_restarts(GREY, 4, bits=12)
CHOOSE = JpegLsDecoder.files_for_host
PROFILE = segment(0xE2, b"ICC_PROFILE\0\1\1" + bytes(16) + b"RGB " + bytes(9000))


@pytest.fixture(autouse=True)
def all_on_the_device():
    with jpegls.on_host(slice(0)):
        yield


def check(files, device, expected=None):
    for index, result in enumerate(image.decode_batch(files, device)):
        wanted = reference(files[index]) if expected is None else expected[index]
        assert result.dtype == wanted.dtype
        assert_close(result, wanted, note=f"in file {index}")


def patched(data, marker, offset, *values):
    at = data.index(marker) + offset
    return data[:at] + bytes(values) + data[at + len(values) :]


def random_file(rng):
    bits, channels = int(rng.integers(2, 17)), int(rng.choice([1, 1, 3, 4]))
    pixels, maxval = (
        picture(rng.integers(1 << 30), (*rng.integers(1, 40, 2), channels), bits),
        (1 << bits) - 1,
    )
    if rng.random() < 0.3:  # Rare steps between flat areas take runs and escape codes.
        pixels = np.where(rng.random(pixels.shape) < 0.05, pixels, maxval // 3).astype(pixels.dtype)
    near = int(rng.choice([0, 0, 1, rng.integers(min(maxval // 2, 255) + 1)]))
    presets = (0, *np.sort(rng.integers(near + 1, maxval + 1, 3)), rng.integers(3, 256))
    mode = int(rng.integers(3))
    # CharLS 2 mistakes the size of a pixel if samples are interleaved and RESET is not the default.
    presets = presets if mode != SAMPLE else (*presets[:4], 0)
    options = {"bits": bits, "near": near, "mode": mode, "presets": presets if rng.random() < 0.3 else None}
    options["transform"] = int(rng.integers(4)) * (channels > 1 and bits % 8 == 0)
    if rng.random() < 0.3:
        return jpegls.with_restarts(pixels, int(rng.integers(1, 9)), int(rng.integers(2, 5)), **options)
    return charls(pixels, **options)


def test_every_depth_interleaving_and_option(any_config):
    rng = np.random.default_rng(0)
    check([random_file(rng) for _ in range(150)], any_config)


def test_rows_and_runs_of_many_segments(any_config):
    pixels = picture(2, (5, 1100, 3))
    pixels[1:, 300:1030], pixels[3] = 7, 0
    files = [charls(pixels[:, :width], mode=mode) for width in (511, 512, 513, 1100) for mode in range(3)]
    check([*files, charls(np.zeros((3, 65535), np.uint8))], any_config)


def test_colour_transforms_are_undone(any_config):
    cases = list(itertools.product((RGB, picture(3, (9, 8, 4), 16)), (NONE, LINE, SAMPLE), (1, 2, 3)))
    files = [charls(pixels, mode=mode, transform=transform) for pixels, mode, transform in cases]
    check(files, any_config, [pixels for pixels, _, _ in cases])


@pytest.mark.parametrize(
    ("maxval", "reset", "near"), [(3000, 64, 0), (1000, 64, 2), (2047, 30, 0), (4095, 300, 0)]
)
def test_presets_on_which_charls_and_the_standard_differ(any_config, maxval, reset, near):
    pixels, presets = (
        np.minimum(picture(1, (90, 90), 12) >> 6 * (reset > 255), maxval),
        (maxval, 9, 30, 99, reset),
    )
    (standard, expected), other = (
        jpegls.by_the_standard(pixels, 12, presets, near),
        charls(pixels, 12, near, 0, presets),
    )
    assert jpegls.scans_of(standard)[1] != jpegls.scans_of(other)[1]
    assert_close(libjpeg.decode(standard), expected)
    check([standard, other], any_config, [expected, reference(other)])
    assert_close(host(image.decode(standard[:-99], any_config, partial=True))[:20], expected[:20])


def test_unusual_but_whole_files(any_config):
    unsized, (head, scans) = jpegls.with_height(DATA, 0), jpegls.scans_of(PLANAR)
    oversize = before(
        patched(unsized, SOF55, 7, 0, 0), SOS, segment(0xF8, struct.pack(">2B2I", 4, 4, *GREY.shape))
    )
    files = [
        oversize,
        unsized[:-2] + segment(0xDC, len(GREY).to_bytes(2)) + EOI,
        before(DATA, SOF55, segment(0xDD, bytes(3)) + segment(0xFE, EOI) + b"\xff\xff" + PROFILE),
        before(DATA, SOF55, segment(0xF8, b"\1" + bytes(10))),
        before(DATA, SOS, segment(0xF8, b"\2\1\1unused")),
        patched(DATA, SOS, 5, 9),
        RESTARTS.replace(b"\xff\xd1", b"\xff\xff\xff\xd1"),
        *(DATA[:-2] + end for end in (b"", b"\0" + EOI, EOI + b"more", bytes(9))),
    ]
    check(files, any_config, [GREY] * len(files))
    check([head + segment(0xFE, b"between").join(map(b"".join, scans[::-1])) + EOI], any_config, [RGB])


BAD = {
    "cut in a header": (DATA[:12], "truncated", "inside a header"),
    "cut in a scan": (DATA[:-40], "truncated", "inside a scan"),
    "cut at a restart": (RESTARTS[: RESTARTS.index(b"\xff\xd2")], "truncated", "inside a scan"),
    "cut between scans": (PLANAR[: PLANAR.rindex(SOS) + 3], "truncated", "before its last scan"),
    "no scan": (PLANAR[: PLANAR.rindex(SOS)] + EOI, "damaged", "has no scan"),
    "short": (DATA[:-40] + EOI, "damaged", "before its last sample"),
    "long": (DATA[:-2] + b"\1" + EOI, "damaged", "after its last sample"),
    "zeros": (DATA[:60] + bytes(40) + DATA[100:], "damaged", "invalid code"),
    "restart": (RESTARTS.replace(b"\xff\xd1", b"\xff\xd2"), "damaged", "out of sequence"),
    "no height": (jpegls.with_height(DATA, 0), "damaged", "impossible size"),
    "precision": (patched(DATA, SOF55, 4, 17), "damaged", "precision"),
    "repeated scan": (patched(PLANAR, SOS, 5, 2), "damaged", "scan header"),
    "near": (patched(PLANAR, SOS, 7, 128), "damaged", "scan header"),
    "thresholds": (patched(charls(RGB, presets=(0, 5, 9, 30, 0)), LSE, 8, 10), "damaged", "LSE"),
    "subsampled": (patched(PLANAR, SOF55, 11, 0x22), "unsupported", "subsampled"),
    "mapping table": (patched(DATA, SOS, 6, 1), "unsupported", "mapping table"),
    "point transform": (patched(DATA, SOS, 9, 1), "unsupported", "point transform"),
    "part 2": (patched(DATA, SOF55, 1, 0xF9), "unsupported", "Part 2"),
    "matrix": (before(charls(RGB), SOF55, segment(0xE8, b"mrfx\5")), "unsupported", "colour transform"),
    "huge": (patched(DATA, SOF55, 5, *[255] * 4), "unsupported", "too large"),
}


def test_bad_files_are_named_and_spoil_no_other(any_config):
    *errors, sound = image.decode_batch([*(each[0] for each in BAD.values()), DATA], any_config, "return")
    for (name, (data, kind, cause)), error in zip(BAD.items(), errors, strict=True):
        assert error.kind == kind and cause in error.cause and error.offset <= len(data), name
    assert_close(sound, GREY)
    with pytest.raises(image.DecodeError, match="too many JPEG-LS restart intervals"):
        image.decode(RESTARTS, any_config, limits=image.Limits(code_blocks=5))


def test_a_file_that_is_cut_before_its_height_is_truncated():
    data = jpegls.with_height(DATA, 0)[:-2] + segment(0xDC, len(GREY).to_bytes(2))
    sizes = range(data.index(SOS) + 10, len(data))
    *errors, whole = image.decode_batch([*(data[:size] for size in sizes), data], errors="return")
    assert [(each.kind, each.offset) for each in errors] == [("truncated", size) for size in sizes]
    assert all("the height was lost" in each.cause for each in errors)
    assert_close(whole, GREY)


def test_partial_gives_whole_rows_and_then_zeros(any_config):
    transformed, at = charls(RGB, mode=LINE, transform=1), RESTARTS.index(b"\xff\xd0") + 2
    files = [DATA[:300], transformed[:300], BAD["no scan"][0], RESTARTS[:at] + bytes(9) + RESTARTS[at + 9 :]]
    *cut, planes, holed = map(host, image.decode_batch(files, any_config, partial=True))
    for result, whole in zip(cut, (GREY, RGB), strict=True):
        rows = np.flatnonzero(result.any(axis=1).reshape(len(whole), -1).any(axis=1)).max() + 1
        assert 2 < rows < len(whole) and np.array_equal(result[:rows], whole[:rows])
    assert_close(planes, RGB * np.array([1, 1, 0]))
    assert_close(holed, GREY * (np.arange(len(GREY)) // 4 != 1)[:, None])


def test_regions_planes_and_tensors(device):
    for data in DATA, RESTARTS:
        assert_close(image.decode(data, device, region=(5, 3, 13, 20)), GREY[5:13, 3:20])
    assert_close(np.stack(list(map(host, image.decode_components(PLANAR, device))), -1), RGB)
    tensor = host(image.decode_tensor([PLANAR, charls(RGB)], device))
    assert_close(tensor, np.stack([RGB.transpose(2, 0, 1)] * 2))


def test_info():
    plain = image.info(charls(RGB, spiff=jpegls.SPIFF_RGB))
    assert (plain.format, plain.width, plain.bits, plain.reversible) == ("jpegls", 23, 8, True)
    assert (plain.colour_space, plain.progression) == ("RGB", "sample-interleaved")
    lossy = jpegls.scans_of(charls(RGB, near=1, mode=NONE))[1]
    assert not image.info(PLANAR[: PLANAR.rindex(SOS)] + b"".join(lossy[2]) + EOI).reversible
    segments = PROFILE + segment(0xE1, b"Exif\0\0II") + segment(0xFE, b"note")
    found = image.info(before(jpegls.with_restarts(RGB, 5, transform=2), SOF55, segments))
    assert (found.icc_profile, found.exif, found.restart_interval) == (PROFILE[18:], b"II", 5)
    assert found.colour_transform and [(box.type, box.data) for box in found.boxes] == [("COM", b"note")]


@pytest.mark.parametrize(
    ("channels", "spiff", "expected"),
    [
        (1, jpegls.SPIFF_RGB, ("grey", "grey", False)),
        (2, jpegls.SPIFF_RGB, ("grey", "grey", True)),
        (4, jpegls.SPIFF_RGB, ("RGB", "RGB", True)),
        (4, None, (None, "RGB", True)),
        (4, jpegls.SPIFF_CMYK, ("CMYK", "CMYK", False)),
    ],
)
def test_the_colour_space_and_alpha_fit_the_channels(channels, spiff, expected):
    data = charls(picture(2, (9, 11, channels)), mode=NONE, spiff=spiff)
    found, archived = image.info(data), image.info(image.transcode(data, "htj2k"))
    assert (found.colour_space, found.photometric, found.has_alpha) == expected
    assert (archived.photometric, archived.has_alpha) == expected[1:]


def test_jpeg_and_jpeg_ls_are_told_apart_in_any_order(tmp_path):
    jpeg, many = jpegs.pillow(RGB), segment(0xFE, b"") * 2000
    files = [before(PLANAR, SOF55, PROFILE), jpeg, SOI + many + PLANAR[2:], SOI + PROFILE[:99], b"other"]
    expected = [RGB, host(image.decode(jpeg)), RGB, "inside a header", "this is not a"]
    for order in (*itertools.permutations(range(5), 2), *itertools.permutations(range(4)), [*range(5)] * 3):
        results = image.decode_batch([files[index] for index in order], errors="return")
        for index, result in zip(order, results, strict=True):
            assert (
                expected[index] in result.cause
                if index > 2
                else np.array_equal(host(result), expected[index])
            )
    (tmp_path / "large").write_bytes(files[0] + bytes(1 << 19))
    batch = parse_headers([tmp_path / "large"], "cpu", image.Limits(), only_describe=True)
    assert [each.codec.name for each in batch.decoders] == ["jpegls"]


def test_the_host_takes_few_or_large_frames_from_a_gpu(monkeypatch):
    def taken(files):
        with ib.settings.override(cpu_threads=8):
            (decoder,) = parse_headers(files, "cpu", image.Limits()).decoders
            return CHOOSE(decoder).tolist()

    device_info, large = ib.device_info("cpu"), picture(5, (300, 300))
    monkeypatch.setattr(ib, "device_info", lambda _: dataclasses.replace(device_info, multiprocessors=100))
    monkeypatch.setattr(JpegLsDecoder, "chunk_cost", lambda self, keeps_pixels: np.zeros(len(self.details)))
    assert taken([DATA] * 3) == [0, 1, 2]
    assert taken([DATA] * 400) == taken([jpegls.with_restarts(large, 1)]) == []
    assert taken([DATA] * 400 + [b"\xff\xd8\xff\xf7", charls(large)]) == [401]


def test_the_host_and_the_gpu_share_a_batch(device, monkeypatch):
    monkeypatch.setattr(features, "runs_warps", lambda device: True)
    with jpegls.on_host(slice(2)):
        results = image.decode_batch([DATA, DATA[:300]] * 2, device, "return")
        partial = image.decode_batch([DATA, DATA[:300]] * 2, device, partial=True)
    assert results[1].cause == results[3].cause
    assert_close(results[0], GREY)
    assert_close(results[2], GREY)
    assert_close(partial[1], host(partial[3]))


def test_the_warp_has_no_race(monkeypatch):
    monkeypatch.setattr(features, "runs_warps", lambda device: True)
    data = charls(RGB[:3, :4], mode=LINE, transform=1)
    with ib.settings.override(detect_races=True):
        whole, cut = image.decode_batch([data, data[:-5]], partial=True)
    assert_close(whole, RGB[:3, :4])
    assert not host(cut)[-1].any()


def test_damaged_files(device):
    outcomes = sum((fuzz.run_batch(number, device, 500, "jpegls") for number in range(7)), Counter())
    assert outcomes["pixels"] > 300 and len(outcomes) > 15
    assert (
        sum((fuzz.compare_jpegls(number, device, 300) for number in (0, 2)), Counter())[
            "the pixels of CharLS"
        ]
        > 9
    )


def test_the_conformance_files(corpus, device):
    files = [path.read_bytes() for path in sorted((corpus / "more/jpegls").glob("*.jls"))]
    assert len(files) == 4
    check(files, device)


def test_a_lone_file_is_transcoded_from_the_hosts_pixels(device, monkeypatch):
    monkeypatch.setattr(features, "runs_warps", lambda device: True)
    assert_close(imagecodecs.jpeg2k_decode(image.transcode(charls(RGB), "htj2k", device)), RGB)


def test_transcoding_keeps_samples_and_metadata(device):
    marked = before(charls(RGB, transform=1), SOF55, PROFILE + segment(0xFE, b"note")) + b"tail"
    luma = charls(RGB, spiff=jpegls.SPIFF_YCBCR)
    files = [marked, RESTARTS, charls(RGB, near=1), luma, DATA[:300]]
    colour, grey, *errors = image.transcode_batch(files, "htj2k", device, "return")
    check([colour, grey], device, [RGB, GREY])
    assert_close(imagecodecs.jpeg2k_decode(colour), RGB)
    assert image.info(colour).icc_profile == PROFILE[18:] and b"note" in colour and b"tail" in colour
    for error, cause in zip(errors, ("near-lossless", "colour space", "inside a scan"), strict=True):
        assert cause in error.cause
