"""What we encode as HTJ2K and Part 1, OpenJPEG and OpenJPH decode."""

import re
import struct

import numpy as np
import pytest
from image.editing import CAP, PLT, TLM, dissect
from image.peers import htj2k, ojph_compress, openjpeg, openjph, part1
from image.samples import assert_close, dtype_for, host, picture, psnr

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg2000 import launch_config
from inbounds.image.codecs.jpeg2000.encoder import writer
from inbounds.image.codecs.jpeg2000.encoder.chunk_layout import ChunkLayout
from inbounds.image.codecs.jpeg2000.encoder.job import split_evenly

FORMATS = ("htj2k", "j2k")
ORDERS = ("LRCP", "RLCP", "RPCL", "PCRL", "CPRL")
both_formats = pytest.mark.parametrize("format", FORMATS)


def encode_all(pictures, format, device, **options):
    return image.encode_batch([ib.to_device(each, device) for each in pictures], format, **options)


def assert_lossless(file, pixels, note=""):
    decoders = [openjpeg, image.decode] + [openjph] * (image.info(file).format == "htj2k")
    for decode in decoders:
        assert_close(decode(file).reshape(pixels.shape), pixels, note=f"{decode.__name__} {note}")


def random_options(rng, format):
    block_height = 4 << int(rng.integers(9))
    options = {
        "levels": int(rng.choice([0, 1, 2, 3, 5, 7])),
        "block": (block_height, 4 << int(rng.integers((1024 // block_height).bit_length()))),
        "tile": tuple(rng.integers(5, 90, 2).tolist()) if rng.random() < 0.4 else None,
        "progression": rng.choice(ORDERS).item(),
        "tlm": rng.random() < 0.3,
        "plt": rng.random() < 0.3,
        "layers": int(rng.choice([1, 1, 2, 7])) if format == "j2k" else None,
    }
    if rng.random() < 0.4:
        options["precincts"] = [
            tuple((4 << rng.integers(6, size=2)).tolist()) for _ in range(rng.integers(1, 4))
        ]
    return options


def hard_picture(rng, shape, bits, signed):
    """Noise that expands, constants, and the two extremes at random and in stripes."""
    low = -(1 << bits - 1) if signed else 0
    high, (y, x) = low + (1 << bits) - 1, np.indices(shape)[:2]
    values = (
        picture(rng.integers(1 << 30), shape, bits, signed),
        rng.integers(low, high + 1, shape),
        np.full(shape, rng.choice([low, high, (low + high + 1) // 2])),
        rng.choice([low, high], shape),
        np.where(((x ^ y) >> rng.integers(4)) & 1, low, high),
        np.where(rng.random(shape) < 0.01, high, (low + high + 1) // 2),
    )[rng.integers(6)]
    return values.astype(dtype_for(bits, signed))


def random_pictures(rng, count, channels, bits, signed, longest=100):
    sides = [rng.choice([1, 2, 3, *rng.integers(1, longest, 5)], 2).tolist() for _ in range(count)]
    return [hard_picture(rng, (*each, channels)[: 2 + (channels > 1)], bits, signed) for each in sides]


@both_formats
def test_any_picture_with_any_options_comes_back_exactly(format, device):
    rng = np.random.default_rng(1)
    for bits in (*range(1, 17), 8, 8, 12, 16):
        for channels in (1, int(rng.choice([2, 3, 3, 3, 4, 5]))):
            signed, options = rng.random() < 0.3, random_options(rng, format)
            pictures = random_pictures(rng, 5, channels, bits, signed)
            files = encode_all(pictures, format, device, bits=bits, **options)
            for pixels, file in zip(pictures, files, strict=True):
                assert_lossless(file, pixels, f"{pixels.shape} {bits} {signed} {options}")


@both_formats
def test_lossy_files_decode_alike_everywhere_and_are_as_good_as_their_step(format, device):
    rng = np.random.default_rng(2)
    for bits, channels in ((8, 1), (8, 3), (8, 3), (8, 3), (8, 4), (3, 1), (12, 1), (16, 1), (16, 1)):
        options, step = random_options(rng, format), 2 ** rng.uniform(-bits - 1, -3)
        pictures = random_pictures(rng, 5, channels, bits, signed=False)
        files = encode_all(pictures, format, device, bits=bits, step=step, **options)
        for pixels, file in zip(pictures, files, strict=True):
            ours, note = image.decode(file), f"{pixels.shape} {bits} {step} {options}"
            assert_close(openjpeg(file).reshape(ours.shape), ours, 1 + (bits > 8), note)
            if format == "htj2k" and bits == 8:
                inside = (ours > 1) & (ours < 254)
                assert_close(openjph(file).reshape(ours.shape)[inside], ours[inside], 1, note)
            error = np.sqrt(np.mean((ours.astype(np.float64) - pixels) ** 2))
            assert error < 1 + 2 * step * 2**bits or min(pixels.shape[:2]) < 4 or options["tile"], note


@both_formats
def test_the_kernels_of_the_two_devices_write_the_same_bytes(format, any_config, monkeypatch):
    rng = np.random.default_rng(3)
    for bits, channels, lossy in ((8, 3, {}), (8, 3, {}), (8, 1, {}), (16, 1, {}), (8, 3, {"step": 0.02})):
        for options in ({}, random_options(rng, format), {"block": (4, 1024), "levels": 0}):
            pictures = random_pictures(rng, 4, channels, bits, False, 150)
            pictures.append(hard_picture(rng, (9, 1100, channels), bits, False).squeeze())
            files = encode_all(pictures, format, any_config, **options, **lossy)
            with monkeypatch.context() as patch:
                patch.setattr(launch_config, "CPU_CONFIG", launch_config.Jpeg2000SerialConfig())
                assert files == image.encode_batch(pictures, format, **options, **lossy), options


def test_ht_blocks_are_byte_for_byte_those_of_openjph(any_config):
    """With no levels the coefficients are the samples, which can then make long runs of ones to stuff."""
    rng = np.random.default_rng(4)
    pictures = [hard_picture(rng, tuple(rng.integers(1, 65, 2)), 8, False) for _ in range(60)]
    pictures += [rng.choice([1, 2, 64, 128], (64, 64), p=[0.04, 0.04, 0.9, 0.02]).astype(np.uint8)]
    # OpenJPH has no room for -128, and sends some blocks that are all zeros.
    pictures = [np.maximum(each, 1) for each in pictures if (each != 128).any()]
    for pixels, file in zip(pictures, encode_all(pictures, "htj2k", any_config, levels=0), strict=True):
        other = ojph_compress([pixels], pixels.shape[::-1], num_decomps=0)
        ours, theirs = dissect(file)[1][0][3], dissect(other)[1][0][3]
        assert abs(len(ours) - len(theirs)) <= 1
        assert ours[5:] == theirs[len(theirs) - len(ours) + 5 :]  # The packet headers count other planes.


@both_formats
def test_the_worst_picture_for_each_sub_band_has_room(format):
    """Its signs are those of the filter of a coefficient, and its colours make Cb and Cr extreme."""
    low, high, levels = np.array([-1, 2, 6, 2, -1]), np.array([-1, 2, -1]), 6
    lines = []
    for taps, centre in ((low, 256), (high, 256 + (1 << levels - 1))):
        for _ in range(levels - 1):
            taps = np.convolve(np.kron(taps, (1, 0))[:-1], low)
        lines.append(np.roll(np.pad(np.sign(taps), (0, 512 - len(taps))), centre - len(taps) // 2))
    masks = [np.outer(down, across) * sign > 0 for down in lines for across in lines for sign in (1, -1)]
    pictures = [(np.stack([mask, ~mask, mask], axis=2) * 255).astype(np.uint8) for mask in masks]
    for pixels, file in zip(pictures, image.encode_batch(pictures, format, levels=levels), strict=True):
        assert_lossless(file, pixels)
    for pixels, file in zip(
        pictures, image.encode_batch(pictures, format, levels=levels, step=1e-3), strict=True
    ):
        assert_close(openjpeg(file), pixels, 2)


@both_formats
def test_no_packet_holds_a_marker(format):
    rng = np.random.default_rng(5)
    pictures = [hard_picture(rng, (90, 90), 16, False) for _ in range(40)]
    for file in image.encode_batch(pictures, format, block=8, layers=9 if format == "j2k" else 1):
        assert not re.search(rb"\xff[\x90-\xff]|\xff\Z", dissect(file)[1][0][3])


@both_formats
def test_as_many_components_and_levels_as_the_standard_allows(format, device):
    many = picture(0, (2, 3, 16384))
    assert_lossless(encode_all([many], format, device, levels=1)[0], many)
    deep = picture(0, (40, 33), 16)
    assert_close(openjpeg(encode_all([deep], format, device, levels=32)[0]), deep)
    assert psnr(image.decode(encode_all([deep], format, device, levels=32, step=1e-3)[0]), deep, 16) > 60


@both_formats
@pytest.mark.parametrize("lossy", [{}, {"step": 0.01}], ids=["lossless", "lossy"])
def test_unfused_stages_write_the_same_bytes(format, lossy, device):
    pictures = [picture(0, (70, 300, 3)), picture(1, (33, 1))]
    fused = encode_all(pictures, format, device, tile=(45, 141), **lossy)
    with ib.settings.override(fuse=False):
        assert encode_all(pictures, format, device, tile=(45, 141), **lossy) == fused


def test_the_headers_say_what_was_asked_for():
    options = {"levels": 3, "tile": (32, 48), "block": (16, 64), "progression": "cprl", "bits": 11}
    pixels = picture(0, (50, 100, 3), 11, signed=True)
    found = image.info(image.encode(pixels, "j2k", layers=4, colour_transform=False, **options))
    assert (found.format, found.container, found.layers, found.colour_transform) == ("j2k", None, 4, False)
    assert (found.levels, found.tile_size, found.block_size, found.progression) == (
        3,
        (48, 32),
        (64, 16),
        "CPRL",
    )
    assert (found.bits, found.signed, found.reversible, found.tiles) == (11, True, True, 6)

    file = image.encode(pixels, "htj2k", step=0.1, container="file", precincts=[(64, 128), 32], **options)
    found, main = image.info(file), dict(dissect(file)[0])
    assert (found.format, found.container, found.colour_space, found.reversible) == (
        "htj2k",
        "jph",
        "sRGB",
        False,
    )
    assert main[0x52][-4:] == b"\x55\x55\x55\x67"
    assert main[CAP] == b"\0\2\0\0\0\x20"


@both_formats
def test_tlm_and_plt_give_the_true_lengths(format):
    """There are enough tiles in the first file, and packets in the second, to fill several markers."""
    pixels = picture(0, (300, 300, 3))
    main, parts = dissect(image.encode(pixels[:210, :210, 0], format, tile=2, levels=0))
    tlms = [body for marker, body in main if marker == TLM]
    assert [body[0] for body in tlms] == [0, 1]
    assert list(struct.iter_unpack(">HI", b"".join(body[2:] for body in tlms))) == [
        part[:2] for part in parts
    ]

    file = image.encode(pixels, format, levels=1, precincts=2, plt=True)
    ((_, _, header, body),) = dissect(file)[1]
    assert [(marker, plt[0]) for marker, plt in header] == [(PLT, 0), (PLT, 1)]
    lengths = b"".join(plt[1:] for _, plt in header)
    assert (len(lengths), sum(lengths)) == (3 * (150**2 + 75**2), len(body))

    file = image.encode(pixels, format, precincts=64, plt=True)  # A region is found through the lengths.
    assert_close(image.decode(file, region=(200, 200, 230, 290)), pixels[200:230, 200:290])
    lengths = re.findall(rb"[\x80-\xff]*[\0-\x7f]", dissect(file)[1][0][2][0][1][1:])
    total = sum((byte & 127) << 7 * k for each in lengths for k, byte in enumerate(reversed(each)))
    assert total == len(dissect(file)[1][0][3])


@both_formats
def test_jpylyzer_finds_the_files_valid(format, tmp_path):
    jpylyzer = pytest.importorskip("jpylyzer.jpylyzer")
    rng, path = np.random.default_rng(6), tmp_path / "file"
    for channels, bits, lossy in (
        (1, 8, {}),
        (2, 8, {}),
        (3, 8, {"bpp": 9}),
        (4, 16, {}),
        (5, 8, {"step": 0.1}),
    ):
        pixels, options = picture(0, (70, 90, channels), bits), {**random_options(rng, format), "tile": 64}
        path.write_bytes(image.encode(pixels, format, container="file", **options, **lossy))
        report = jpylyzer.checkOneFile(str(path), "jp2" if format == "j2k" else "jph")
        assert report.findtext("isValid") == "True", [test.tag for test in report.find("tests").iter()]
        assert image.info(path).has_alpha == (channels in (2, 4))
        assert lossy or np.array_equal(openjpeg(path.read_bytes()).reshape(pixels.shape), pixels)


def test_lossless_files_are_no_larger_than_the_peers(photographs):
    for pixels, bits in photographs:
        assert len(image.encode(pixels, "htj2k")) <= 1.01 * len(htj2k(pixels))
        assert len(image.encode(pixels, "j2k", bits=bits)) <= 1.01 * len(part1(pixels, bitspersample=bits))


def test_any_strides_and_any_kind_of_batch(device):
    stack = picture(0, (4 * 30, 40, 6)).reshape(4, 30, 40, 6)
    there = ib.to_device(stack, device)
    for view in (
        lambda a: a[:, ::-1, ::2, 5:2:-1],
        lambda a: a.transpose(0, 2, 3, 1)[:, :, :, :3],
        lambda a: a[::-2, :, :, 1],
    ):
        expected = [image.encode(np.ascontiguousarray(each), "htj2k") for each in view(stack)]
        assert image.encode_batch(view(there), "htj2k") == expected
        assert image.encode_batch(iter(view(there)), "htj2k") == expected
    assert image.encode_batch([], "j2k") == image.encode_batch(there[:0], "j2k") == []


def test_a_batch_of_all_kinds_keeps_its_order_over_many_chunks(device, monkeypatch):
    monkeypatch.setattr(launch_config.config_for(device), "encoder_scratch", 200_000)
    pictures = [picture(k, (20 + k, 50, 3)[: 2 + k % 2], 8 + 8 * (k % 3 == 0)) for k in range(30)]
    pictures += [picture(k, (50, 60)) for k in range(30)]  # Chunks that are alike share their tables.
    for format in FORMATS:
        for pixels, file in zip(pictures, encode_all(pictures, format, device), strict=True):
            assert_close(image.decode(file), pixels)


@pytest.mark.parametrize(
    ("shares", "variants", "lengths"),
    [
        ([0.19] * 16, [0] * 16, [4, 4, 4, 4]),
        ([0.19] * 18, [0] * 18, [5, 5, 5, 3]),  # Six chunks would be too many more.
        ([0.19] * 16, [0] * 15 + [1], [5, 5, 5, 1]),
        ([0.1, 0.1, 0.6, 0.6], [0] * 4, [3, 1]),
        ([], [], []),
    ],
)
def test_chunks_have_one_length_where_that_costs_little(shares, variants, lengths):
    chunks = split_evenly(np.arange(len(shares)), np.array(variants), np.array(shares))
    assert [len(chunk) for chunk in chunks] == lengths
    assert [file for chunk in chunks for file in chunk] == list(range(len(shares)))


@both_formats
def test_the_bytes_depend_neither_on_the_room_for_headers_nor_on_the_threads_shares(format, monkeypatch):
    pictures = random_pictures(np.random.default_rng(5), 6, 3, 8, False)
    options = {"tile": 40, "block": 16, "tlm": True, "plt": True, "container": "file"}
    files = image.encode_batch(pictures, format, **options)
    monkeypatch.setattr(writer, "_RANGES_PER_THREAD", 1 << 30)
    for room, share in (((0, 0), 1), ((150, 1 << 12), 7), ((1 << 16, 2), 1000)):
        monkeypatch.setattr(ChunkLayout, "skeleton_capacities", np.tile(room, (len(pictures), 1)))
        monkeypatch.setattr(writer, "_MIN_THREAD_BYTES", share)
        # Kept until the end, so that no file is made in memory that holds the right bytes already.
        files += image.encode_batch(pictures, format, **options)
    assert files == files[: len(pictures)] * 4


def test_other_types_of_samples():
    from PIL import Image

    pixels = picture(0, (20, 30), 12, signed=True)
    expected = image.encode(pixels, "j2k", bits=12)
    assert image.encode(pixels.astype(np.int64), "j2k", bits=12) == expected
    assert image.encode(pixels.astype(">i2"), "j2k", bits=12) == expected
    assert_close(image.decode(image.encode(pixels > 0, "j2k")), pixels > 0)
    assert image.info(image.encode(pixels > 0, "j2k")).bits == 1
    assert_close(image.decode(image.encode(picture(0, (9, 9)), "j2k", bits=12)), picture(0, (9, 9)))
    assert_close(
        image.decode(image.encode(Image.fromarray(picture(0, (9, 9, 3))), "j2k")), picture(0, (9, 9, 3))
    )


@pytest.mark.gpu
def test_a_torch_tensor_is_encoded_after_the_work_that_fills_it():
    torch = pytest.importorskip("torch")
    pixels = picture(0, (300, 400, 3))
    source, busy = torch.from_numpy(pixels).cuda(), torch.ones(4096, 4096, device="cuda")
    image.encode(source.permute(2, 0, 1).contiguous().permute(1, 2, 0), "htj2k")  # Compiles.
    with torch.cuda.stream(torch.cuda.Stream()):
        planar = torch.zeros(3, 300, 400, dtype=torch.uint8, device="cuda")
        for _ in range(20):
            busy = busy @ busy
        planar.copy_(source.permute(2, 0, 1))
        assert_close(image.decode(image.encode(planar.permute(1, 2, 0), "htj2k")), pixels)


@both_formats
def test_a_sample_that_does_not_fit_is_named(format, device):
    pictures = [picture(k, (70, 200, 3), 12) for k in range(3)]
    pictures[1][41, 150, 2], pictures[1][60] = 4096, 65535
    with pytest.raises(
        ValueError, match=r"image 1 of the batch: the sample at \(41, 150, 2\) is 4096.* 12 bits"
    ):
        encode_all(pictures, format, device, bits=12)
    with pytest.raises(ValueError, match=r"^the sample at \(0, 1\) is -9.*int16 is signed.* -8 to 7"):
        image.encode(ib.to_device(np.array([[7, -9]], np.int16), device), format, bits=4)
    assert_close(host(image.decode(encode_all(pictures, format, device)[1])), pictures[1])


GREY = np.zeros((300, 300), np.uint8)


@pytest.mark.parametrize(
    ("pixels", "options", "error", "message"),
    [
        (GREY.astype(np.float32), {}, ValueError, "integers, not float32"),
        (GREY.astype(np.int32), {}, ValueError, "int32 samples need `bits`"),
        (GREY[0], {}, ValueError, r"shape \(H, W\) or \(H, W, C\), not \(300,\)"),
        (GREY[:0], {}, ValueError, "has no samples"),
        ("picture.png", {}, TypeError, "must be an array of pixels"),
        (np.zeros((1, 1, 16385), np.uint8), {}, ValueError, "at most 16,384 channels"),
        (GREY, {"tile": 1}, ValueError, "at most 65,535 tiles"),
        (GREY, {"tile": 1 << 31}, ValueError, "tile must be at most 536870912"),
        (GREY, {"bits": 17}, ValueError, "bits must be at most 16"),
        (GREY, {"quality": 90}, TypeError, "no option `quality`"),
        (GREY, {"bpp": 1, "psnr": 40}, ValueError, "only one of bpp and psnr"),
        (GREY, {"step": 8}, ValueError, "fraction of the samples' range"),
        (GREY, {"psnr": float("nan")}, ValueError, "psnr must be positive and finite"),
        (GREY, {"bpp": "1"}, TypeError, "bpp must be a number"),
        (GREY, {"bpp": 1e-3}, ValueError, "allows 11 bytes, but the least is"),
        (GREY, {"layers": 2}, ValueError, "HTJ2K is written in one layer"),
        (GREY, {"levels": 33}, ValueError, "levels must be at most 32"),
        (GREY, {"block": 128}, ValueError, "at most 4096 samples"),
        (GREY, {"block": (48, 48)}, ValueError, "powers of two"),
        (GREY, {"precincts": (1, 2, 3)}, ValueError, r"a number or \(height, width\)"),
        (GREY, {"progression": "LCRP"}, ValueError, 'progression must be "LRCP"'),
        (GREY, {"container": "jph"}, ValueError, 'container must be "raw" or "file"'),
        (GREY, {"colour_transform": True}, ValueError, "needs three channels"),
        (GREY, {"format": "png"}, ValueError, 'format must be "htj2k"'),
    ],
)
def test_what_cannot_be_encoded_says_why(pixels, options, error, message):
    with pytest.raises(error, match=message):
        image.encode(pixels, **{"format": "htj2k", **options})


@pytest.mark.parametrize("levels", [0, 1, 3])
def test_indices_whose_bits_are_signalling_nans_are_kept(any_config, levels):
    """At these steps, the LL indices of a dark image pass through -2^22 to -2^23 in fixed point."""
    pixels = np.random.default_rng(0).integers(5000, 9000, (24, 40), np.uint16)
    for exponent in range(17, 21):
        data = image.encode(
            ib.to_device(pixels, any_config), "htj2k", step=2.0 ** (levels - exponent - 1), levels=levels
        )
        assert_close(image.decode(data), pixels, 16)
