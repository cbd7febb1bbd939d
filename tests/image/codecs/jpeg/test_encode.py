"""The JPEG encoder, against libjpeg-turbo as Pillow drives it."""

import dataclasses
import io
import itertools

import imagecodecs
import numpy as np
import pytest
from image.samples import picture
from PIL import Image, ImageFile

import inbounds as ib
from inbounds.image import encode, encode_batch
from inbounds.image.codecs.jpeg.encoder import launch_config
from inbounds.image.codecs.jpeg.encoder.huffman import MAX_CODE_LENGTH
from inbounds.image.codecs.jpeg.encoder.optimal_huffman import optimal_tables
from inbounds.image.codecs.jpeg.encoder.quantisation import as_divisors, quantise

SUBSAMPLINGS = ("444", "422", "420")


@pytest.fixture(autouse=True)
def room_for_noise(monkeypatch):
    """With `optimize`, Pillow needs the whole file to fit its buffer."""
    monkeypatch.setattr(ImageFile, "MAXBLOCK", 1 << 22)


def libjpeg(pixels, quality=75, subsampling="420", optimize=False, restart_interval=0):
    file = io.BytesIO()
    Image.fromarray(pixels).save(
        file,
        "JPEG",
        quality=quality,
        subsampling=SUBSAMPLINGS.index(subsampling) if pixels.ndim == 3 else 0,
        optimize=optimize,
        restart_marker_blocks=restart_interval,
    )
    return file.getvalue()


def assert_like_libjpeg(images, device, **options):
    files = encode_batch([ib.to_device(pixels, device) for pixels in images], "jpeg", **options)
    for pixels, file in zip(images, files, strict=True):
        is_same = file == libjpeg(pixels, **options)
        assert is_same, f"{pixels.shape} with {options}"
    return files


def noise(seed, shape, levels=range(256)):
    return np.random.default_rng(seed).choice(np.array(levels, np.uint8), shape)


def test_the_defaults_are_those_of_pillow(device):
    for pixels in picture(0, (45, 70, 3)), picture(0, (45, 70)):
        expected = io.BytesIO()
        Image.fromarray(pixels).save(expected, "JPEG")
        file = encode(ib.to_device(pixels, device), "jpeg")
        assert type(file) is bytes and file == expected.getvalue()


@pytest.mark.parametrize("subsampling", SUBSAMPLINGS)
@pytest.mark.parametrize("quality", [20, 90])
def test_size_and_fidelity_match_a_second_build_of_libjpeg_turbo(device, subsampling, quality):
    pixels = picture(quality, (301, 533, 3))
    ours = encode(ib.to_device(pixels, device), "jpeg", quality=quality, subsampling=subsampling)
    theirs = imagecodecs.jpeg8_encode(pixels, quality, subsampling=subsampling, optimize=False)
    errors = [
        np.mean((imagecodecs.jpeg8_decode(file) - pixels.astype(float)) ** 2) for file in (ours, theirs)
    ]
    assert abs(10 * np.log10(errors[0] / errors[1])) <= 0.1
    assert len(ours) == pytest.approx(len(theirs), rel=0.02)


@pytest.mark.parametrize("subsampling", SUBSAMPLINGS)
def test_every_way_in_which_an_edge_cuts_an_mcu(any_config, subsampling):
    sides = (1, 2, 7, 8, 9, 10, 15, 16, 17, 24, 25, 34)
    images = [noise(k, (*shape, 3)) for k, shape in enumerate(itertools.product(sides, sides))]
    assert_like_libjpeg(images, any_config, quality=95, subsampling=subsampling)


@pytest.mark.parametrize("subsampling", SUBSAMPLINGS)
def test_photographs(device, photographs, subsampling):
    (parrots, _), _ = photographs
    for optimize in (False, True):
        images = [parrots, parrots[..., 1].copy()]
        assert_like_libjpeg(images, device, quality=90, subsampling=subsampling, optimize=optimize)


def test_colour_conversion_is_exact(device):
    """A flat block's DC at quality 100 shows its exact luma and chroma, so each colour gets a block."""
    colours = np.concatenate(
        [noise(0, (4096, 3)), list(itertools.product([0, 1, 127, 128, 254, 255], repeat=3))]
    )
    pixels = colours.astype(np.uint8).reshape(-1, 8, 3).repeat(8, axis=0).repeat(8, axis=1)
    assert_like_libjpeg([pixels], device, quality=100, subsampling="444")


def test_every_quality(device):
    for quality in range(1, 101):
        assert_like_libjpeg([picture(quality, (16, 24, 3))], device, quality=quality)


@pytest.mark.parametrize("seed", range(24))
def test_mixed_batches_with_random_options(any_config, seed):
    rng = np.random.default_rng(seed)
    shapes = [(rng.integers(1, 70), rng.integers(1, rng.choice([40, 300, 1100]))) for _ in range(5)]
    assert_like_libjpeg(
        [picture(seed + k, shape + (3,) * (rng.random() < 0.7)) for k, shape in enumerate(shapes)],
        any_config,
        quality=int(rng.integers(1, 101)),
        subsampling=SUBSAMPLINGS[seed % 3],
        optimize=bool(seed % 2),
        restart_interval=int(rng.choice([0, 0, 1, 2, 7, 33, 200, 65535])),
    )


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("subsampling", SUBSAMPLINGS)
def test_the_longest_codes_and_the_shortest(any_config, subsampling, optimize):
    y, x = np.indices((40, 280))
    greys = [(255 * (pattern % 2)).astype(np.uint8) for pattern in (x + y, x, y, x // 8 + y // 8, x // 16)]
    greys += [np.full(x.shape, level, np.uint8) for level in (0, 128, 255)]
    images = [*greys, *(np.stack([grey, grey, ~grey], axis=2) for grey in greys)]
    images += [
        noise(0, shape, levels) for shape in (x.shape, (*x.shape, 3)) for levels in (range(256), [0, 255])
    ]
    for interval in (0, 5):
        options = {"subsampling": subsampling, "optimize": optimize, "restart_interval": interval}
        files = assert_like_libjpeg(images, any_config, quality=100, **options)
        assert b"\xff\x00" in files[-1]


def test_runs_of_zeros_of_every_length(any_config):
    waves = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8)
    pixels = np.rint(128 + 100 * np.outer(waves, waves)).astype(np.uint8)
    assert_like_libjpeg([pixels], any_config, quality=50)


@pytest.mark.parametrize("shape", [(65500, 1, 3), (3, 65500, 3), (65500, 2)])
def test_the_longest_sides_that_libjpeg_takes(device, shape):
    assert_like_libjpeg([noise(1, shape)], device, restart_interval=1000)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_longest_sides_of_all(device, axis):
    """libjpeg refuses these. But the scan depends only on the blocks, so it takes them in two rows."""
    blocks = noise(axis, (8192, 8, 8))
    if axis:
        blocks[-1, :, 7] = blocks[-1, :, 6]
    else:
        blocks[-1, 7] = blocks[-1, 6]
    pixels = np.hstack(blocks)[:, :65535] if axis else np.vstack(blocks)[:65535]
    expected = libjpeg(np.vstack([np.hstack(blocks[:4096]), np.hstack(blocks[4096:])]))
    size = expected.index(b"\xff\xc0") + 5
    expected = expected[:size] + np.array(pixels.shape, ">u2").tobytes() + expected[size + 4 :]
    is_same = encode(ib.to_device(np.ascontiguousarray(pixels), device), "jpeg") == expected
    assert is_same


def test_a_large_picture_among_small_ones(device):
    images = [picture(0, (9, 9, 3)), noise(0, (700, 1100, 3)), picture(1, (30, 5, 3))]
    for optimize in (False, True):
        files = assert_like_libjpeg(images, device, quality=100, subsampling="444", optimize=optimize)
        assert len(files[1]) > 2 << 20, "several threads should have copied it"


@pytest.mark.parametrize("optimize", [False, True])
def test_many_chunks_in_flight(device, monkeypatch, optimize):
    config = dataclasses.replace(launch_config.config_for(device), chunk_scratch=1 << 19, chunks_in_flight=3)
    monkeypatch.setattr(launch_config, "CPU_CONFIG" if device == "cpu" else "GPU_CONFIG", config)
    with ib.profile() as profile:
        assert_like_libjpeg([picture(k, (20 + 9 * k, 90, 3)) for k in range(20)], device, optimize=optimize)
    (chunks,) = [row.calls for row in profile.rows if row.name == "assembly"]
    assert 6 <= chunks < 20


def test_arrays_of_any_layout(device):
    planar = noise(0, (3, 3, 20, 30))
    expected = [libjpeg(np.ascontiguousarray(each)) for each in planar.transpose(0, 2, 3, 1)]
    assert encode_batch(ib.to_device(planar, device).transpose(0, 2, 3, 1), "jpeg") == expected
    assert encode(ib.to_device(planar[0, 0, :, :, None], device), "jpeg") == libjpeg(planar[0, 0])
    assert encode_batch([], "jpeg") == []


def test_wide_samples_must_fit(device):
    pixels = noise(0, (12, 12)).astype(np.uint16)
    assert encode(ib.to_device(pixels, device), "jpeg", bits=8) == libjpeg(pixels.astype(np.uint8))
    pixels[3, 4] = 256
    with pytest.raises(ValueError, match=r"\(3, 4\) is 256"):
        encode(ib.to_device(pixels, device), "jpeg", bits=8)


@ib.kernel
def quantise_all(out, eighths, divisors):
    out[ib.global_id(0), ib.global_id(1)] = quantise(eighths[ib.global_id(1)], divisors[ib.global_id(0)])


def test_reciprocals_divide_exactly():
    steps, eighths = np.arange(1, 256, dtype=np.uint8), np.arange(-12000, 12001, dtype=np.int32)
    out = np.empty((len(steps), len(eighths)), np.int32)
    quantise_all.forall(out.shape)(out, eighths, as_divisors(steps))
    wide = steps[:, None].astype(np.int32)
    assert np.array_equal(out, np.sign(eighths) * ((abs(eighths) + 4 * wide) // (8 * wide)))


def test_codes_are_limited_however_skewed_the_counts():
    counts = np.zeros((1, 4, 256), np.int64)
    counts[0, 1, :40], counts[0, 2], counts[0, 3, 7] = 1 << np.arange(40), 5, 1
    for listing, used in zip(optimal_tables(counts).dht_tables[0].astype(int), counts[0], strict=True):
        lengths, symbols = (
            listing[:MAX_CODE_LENGTH],
            listing[MAX_CODE_LENGTH:][: listing[:MAX_CODE_LENGTH].sum()],
        )
        assert sorted(symbols) == used.nonzero()[0].tolist()
        assert (np.diff(used[symbols]) <= 0).all()
        assert (lengths << np.arange(MAX_CODE_LENGTH)[::-1]).sum() < 1 << MAX_CODE_LENGTH, (
            "a code is all ones"
        )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quality": 0}, ValueError, "quality must be at least 1"),
        ({"quality": 101}, ValueError, "quality must be at most 100"),
        ({"quality": 0.9}, TypeError, "quality must be an integer"),
        ({"subsampling": "411"}, ValueError, 'subsampling must be "444" or "422" or "420"'),
        ({"subsampling": 2}, ValueError, "subsampling must be"),
        ({"optimize": "no"}, TypeError, "optimize must be True or False"),
        ({"restart_interval": -1}, ValueError, "restart_interval must be at least 0"),
        ({"restart_interval": 65536}, ValueError, "restart_interval must be at most 65535"),
        ({"progressive": True}, TypeError, "no option `progressive`"),
        ({"bits": 7}, ValueError, "unsigned 8-bit samples, not unsigned 7-bit"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        encode(np.zeros((8, 8), np.uint8), "jpeg", **options)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((8, 8), "u2", "not unsigned 16-bit"),
        ((8, 8), "i1", "not signed 8-bit"),
        ((8, 8, 2), "u1", r"or 3 \(RGB\), not 2"),
        ((8, 8, 4), "u1", r"or 3 \(RGB\), not 4"),
        ((1, 65536), "u1", "at most 65535, but this is 1 high and 65536 wide"),
        ((65536, 1), "u1", "at most 65535, but this is 65536 high and 1 wide"),
    ],
)
def test_what_baseline_cannot_hold(shape, dtype, message):
    with pytest.raises(ValueError, match=f"image 1 of the batch: .*{message}"):
        encode_batch([np.zeros((8, 8), np.uint8), np.zeros(shape, dtype)], "jpeg")
