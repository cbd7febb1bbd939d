"""`decode_tensor`."""

import io

import imagecodecs
import numpy as np
import pytest
from image import pngs
from image.editing import color_box, tile_part, with_tile_parts, wrapped
from image.peers import htj2k, part1
from image.samples import host, picture

import inbounds as ib
from inbounds import image

SHAPES = ((40, 50), (301, 97), (7, 900), (1, 1), (64, 48), (130, 1400))
PICTURES = [picture(seed, (*shape, 3)) for seed, shape in enumerate(SHAPES)]
FILES = [(part1 if index % 2 and index != 3 else htj2k)(pixels) for index, pixels in enumerate(PICTURES)]


def weights(inputs, outputs, span=None):
    """The antialiased bilinear filter along one axis, as a matrix. The outputs cover `span`."""
    start, end = span or (0, inputs)
    scale = (end - start) / outputs
    distances = np.arange(inputs) + 0.5 - start - scale * (np.arange(outputs)[:, None] + 0.5)
    matrix = np.maximum(1 - abs(distances) / max(scale, 1), 0)
    return matrix / matrix.sum(axis=1, keepdims=True)


def resized(pixels, size, down=None, across=None):
    """As (C, H, W)."""
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    return weights(planes.shape[1], size[0], down) @ planes @ weights(planes.shape[2], size[1], across).T


def assert_near(actual, expected, tolerance=0.01):
    assert actual.shape == np.shape(expected)
    assert abs(host(actual).astype(np.float64) - expected).max() <= tolerance


@pytest.mark.parametrize("size", [(64, 48), (1, 1), (5, 300)])
def test_any_sizes_and_formats_to_one_tensor(any_config, size):
    tensor = image.decode_tensor(FILES, any_config, size=size)
    assert tensor.dtype == np.float32
    assert_near(tensor, [resized(pixels, size) for pixels in PICTURES])


def nearest(pixels, size):
    """As (C, H, W)."""
    rows, columns = ((2 * np.arange(n) + 1) * pixels.shape[axis] // (2 * n) for axis, n in enumerate(size))
    return np.atleast_3d(pixels)[rows][:, columns].transpose(2, 0, 1)


@pytest.mark.parametrize("size", [(64, 48), (1, 1), (5, 300)])
def test_the_nearest_filter_only_picks_samples(any_config, size):
    tensor = image.decode_tensor(FILES, any_config, size=size, filter="nearest")
    assert_near(tensor, [nearest(pixels, size) for pixels in PICTURES], 0)


@pytest.mark.parametrize("fuse", [True, False])
def test_indices_are_neither_scaled_by_depth_nor_blended(any_config, fuse):
    (mask, indices), (grey, samples) = (pngs.made(0, (20, 30), kind, 4) for kind in (pngs.PALETTE, pngs.GREY))
    with ib.settings.override(fuse=fuse):
        tensor = host(image.decode_tensor([mask, grey], any_config, size=(9, 41), scale="depth", stored=True))
    assert_near(tensor[0], nearest(indices, (9, 41)), 0)
    assert_near(tensor[1], resized(samples / 15, (9, 41)), 1e-5)


def test_the_resize_is_torch_s(device):
    torch = pytest.importorskip("torch")
    tensor = host(image.decode_tensor(FILES, device, size=(56, 77)))
    for slot, pixels in zip(tensor, PICTURES, strict=True):
        source = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
        assert_near(
            slot,
            torch.nn.functional.interpolate(source, (56, 77), mode="bilinear", antialias=True)[0].numpy(),
            0.05,
        )


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_crop_resize_flip_and_normalise(device, layout, fuse):
    regions = [(3, 4, 33, 47), None, (0, 100, 7, 800), None, (10, 10, 42, 34), (1, 1, 129, 1399)]
    flips, mean, std = [(0, 1), (1, 0), (1, 1), (0, 0), (0, 1), (0, 0)], (0.48, 0.45, 0.4), (0.23, 0.22, 0.25)
    with ib.settings.override(fuse=fuse):
        tensor = image.decode_tensor(
            FILES, device, "float16", layout, (32, 24), regions, flips, None, 1 / 255, mean, std
        )
    expected = []
    for pixels, region, (down, across) in zip(PICTURES, regions, flips, strict=True):
        y0, x0, y1, x1 = region or (0, 0, None, None)
        expected.append(resized(pixels[y0:y1, x0:x1], (32, 24))[:, :: 1 - 2 * down, :: 1 - 2 * across])
    expected = (np.transpose(expected, (0, 2, 3, 1)) / 255 - mean) / std
    assert tensor.dtype == np.float16
    assert_near(tensor, expected if layout == "NHWC" else expected.transpose(0, 3, 1, 2), 0.002)


def test_without_a_resize_the_samples_are_exact(any_config):
    tensor = image.decode_tensor(
        FILES[:2], any_config, np.uint8, "NHWC", regions=(2, 3, 39, 44), flips=[False, True]
    )
    assert tensor.dtype == np.uint8
    assert_near(tensor, [PICTURES[0][2:39, 3:44], PICTURES[1][2:39, 43:2:-1]], 0)


def test_deep_signed_and_many_channels(any_config):
    pixels = picture(7, (33, 300, 13), 16, signed=True)
    assert_near(
        image.decode_tensor([htj2k(pixels)], any_config, size=(20, 200)), [resized(pixels, (20, 200))], 0.1
    )
    assert_near(
        image.decode_tensor([htj2k(pixels)], any_config, layout="NHWC", channels=5), [pixels[..., :5]], 0
    )


def test_channels_are_made_to_agree(any_config):
    rgba = picture(8, (20, 30, 4))
    files = [
        htj2k(np.ascontiguousarray(pixels)) for pixels in (rgba[..., 0], rgba[..., ::3], rgba[..., :3], rgba)
    ]
    (r, g, b, a), opaque = rgba.transpose(2, 0, 1), np.full((20, 30), 255)
    luma = 0.299 * r + 0.587 * g + 0.114 * b
    expected = {
        1: [[r], [r], [luma], [luma]],
        2: [[r, opaque], [r, a], [luma, opaque], [luma, a]],
        3: [[r, r, r], [r, r, r], [r, g, b], [r, g, b]],
        4: [[r, r, r, opaque], [r, r, r, a], [r, g, b, opaque], [r, g, b, a]],
    }
    for channels, planes in expected.items():
        assert_near(image.decode_tensor(files, any_config, channels=channels), planes)
    with pytest.raises(image.DecodeError, match="file 1 of the batch: request: its channels"):
        image.decode_tensor(files, any_config)


def test_colour_is_converted_before_the_resize(device):
    data = htj2k(PICTURES[0], rgb=False)
    expected = [resized(image.decode(data, color="ycbcr"), (16, 16))]
    assert_near(image.decode_tensor([data], device, size=16, color="ycbcr"), expected)
    assert_near(image.decode_tensor([wrapped(data, color_box(18))], device, size=16), expected)


def test_only_auto_starts_from_a_lower_resolution(device):
    pixels = picture(9, (200, 260, 3))
    files = [htj2k(pixels), htj2k(pixels, levels=1), FILES[0]]
    starts = [image.decode(files[0], reduce=2), image.decode(files[1], reduce=1), PICTURES[0]]
    # A wavelet's sample is centred on the first pixel of its block.
    spans = [((3 / 8, 50 + 3 / 8), (3 / 8, 65 + 3 / 8)), ((1 / 4, 100 + 1 / 4), (1 / 4, 130 + 1 / 4)), ()]
    assert_near(
        image.decode_tensor(files, device, size=50, reduce="auto"),
        [resized(each, (50, 50), *span) for each, span in zip(starts, spans, strict=True)],
    )
    assert_near(image.decode_tensor(files[:1], device, size=50), [resized(pixels, (50, 50))])


def test_bad_files_are_zeros_and_leave_the_others_right(device):
    files = [b"", FILES[0], FILES[0][:-4] + b"\xff\xff\xff\xd9", FILES[1], FILES[0]]
    tensor, errors = image.decode_tensor(files, device, errors="return")
    assert [error and error.kind for error in errors] == ["truncated", None, "damaged", "request", None]
    assert_near(tensor, [PICTURES[0].transpose(2, 0, 1) * (error is None) for error in errors], 0)
    with pytest.raises(image.DecodeError, match="file 1 of the batch: damaged"):
        image.decode_tensor(files[1:3], device)
    assert image.decode_tensor([], device, size=8, channels=3).shape == (0, 3, 8, 8)
    assert image.decode_tensor([b""], device, errors="return")[0].shape == (1, 0, 0, 0)


@pytest.mark.parametrize("size", [None, (40, 50)])
def test_a_damaged_first_file_does_not_set_the_shape(device, size):
    grey = htj2k(picture(1, (30, 20)))
    bad_block, bad_packet = grey[:-4] + b"\xff\xff\xff\xd9", with_tile_parts(grey, tile_part(b"\xfe" * 20))
    files = [bad_block, bad_packet, FILES[0], grey, FILES[0]]
    tensor, errors = image.decode_tensor(files, device, size=size, errors="return")
    assert [error and error.kind for error in errors] == ["damaged", "damaged", None, "request", None]
    assert_near(tensor, [PICTURES[0].transpose(2, 0, 1) * (error is None) for error in errors], 0)


@pytest.mark.parametrize(("layout", "shape"), [("NCHW", (1, 3, 8, 9)), ("NHWC", (1, 8, 9, 3))])
@pytest.mark.parametrize("size", [None, (8, 9)])
def test_out_is_cleared_if_every_file_is_bad(device, layout, shape, size):
    out = ib.to_device(np.ones(shape, np.float32), device)
    tensor, (error,) = image.decode_tensor([b""], device, layout=layout, size=size, errors="return", out=out)
    assert tensor is out and error.kind == "truncated"
    assert not host(out).any()


def test_flips_may_mix_bools_and_pairs(device):
    tensor = image.decode_tensor(FILES[:1] * 2, device, layout="NHWC", flips=[True, (True, False)])
    assert_near(tensor, [PICTURES[0][:, ::-1], PICTURES[0][::-1]], 0)


@pytest.mark.parametrize("fuse", [True, False])
def test_the_stages_run_apart_only_if_asked(device, fuse):
    with ib.settings.override(fuse=fuse), ib.profile() as profile:
        image.decode_tensor(FILES[:1], device, size=8)
    calls = {row.name: row.calls for row in profile.rows}
    assert (calls["resample"], "pixels" in calls) == ((1, False) if fuse else (2, True))


def test_it_goes_to_torch_without_a_copy(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs torch with CUDA")
    tensor = image.decode_tensor(FILES[:2], device, torch.float32, size=8)
    torch.from_dlpack(tensor).fill_(5)
    assert (host(tensor) == 5).all()
    out = torch.zeros((2, 3, 8, 8), dtype=torch.bfloat16, device=device)
    assert image.decode_tensor(FILES[:2], device, "bfloat16", size=8, out=out) is out
    assert_near(out.float().cpu().numpy(), [resized(pixels, (8, 8)) for pixels in PICTURES[:2]], 0.51)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": 0.5}, "mean needs an explicit scale"),
        ({"filter": "cubic"}, "filter must be"),
        ({"filter": "nearest", "reduce": "auto"}, "blends samples"),
        ({"scale": 1, "mean": (1, 2)}, "mean has 2 values for 3 channels"),
        ({"std": 0}, "std must be finite and not 0"),
        ({"layout": "CHW"}, "layout must be"),
        ({"dtype": "complex64"}, "dtype must be"),
        ({"dtype": None}, "dtype must be"),
        ({"flips": [True, (True, False, True)]}, "flips must be"),
        ({"size": (1, 2, 3)}, "size must be"),
        ({"size": 0}, "size must be at least 1"),
        ({"flips": [True] * 3}, "flips must be"),
        ({"regions": [None] * 3}, "3 regions for 1 files"),
        ({"reduce": "auto"}, "needs a size"),
        ({"out": np.zeros((1, 3, 9, 9), np.float32)}, "out must be float32 of shape"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        image.decode_tensor(FILES[:1], **options)


def test_regions_may_come_from_a_function_of_the_sizes(device):
    files, seen = [FILES[0], b"<html>", imagecodecs.jpeg8_encode(PICTURES[4]), FILES[1][:300]], []

    def lower_halves(sizes):
        seen.append(sizes.tolist())
        return [(height // 2, 0, height, width) for height, width in sizes]

    tensor, errors = image.decode_tensor(files, device, size=8, regions=lower_halves, errors="return")
    assert seen == [[[40, 50], [1, 1], [64, 48], [301, 97]]]
    assert [error and error.kind for error in errors] == [None, "unsupported", None, "truncated"]
    halves = PICTURES[0][20:], imagecodecs.jpeg8_decode(files[2])[32:]
    assert_near(host(tensor)[::2], [resized(half, (8, 8)) for half in halves])
    assert_near(image.decode_batch(files[2:3], device, regions=lower_halves)[0], halves[1])


def test_cmyk_becomes_rgb_as_in_pillow(device):
    pillow = pytest.importorskip("PIL.Image")
    inks, file = picture(3, (70, 90, 4)), io.BytesIO()
    printed = pillow.frombytes("CMYK", (90, 70), inks.tobytes())
    printed.save(file, "JPEG")
    jpeg, from_jpeg = file.getvalue(), pillow.open(file).convert("RGBA")
    files = [jpeg, image.transcode(jpeg, "htj2k"), wrapped(htj2k(inks), color_box(12)), htj2k(inks)]
    expected = np.stack([from_jpeg, from_jpeg, printed.convert("RGBA"), inks])
    for channels in (3, 4):
        assert_near(
            image.decode_tensor(files, device, layout="NHWC", channels=channels), expected[..., :channels]
        )
    assert_near(image.decode_tensor(files[2:], device, layout="NHWC"), [inks, inks])


@pytest.mark.parametrize("fuse", [True, False])
def test_the_scale_can_follow_each_file_s_depth(any_config, fuse):
    depths = [(1, "u1", 0), (8, "u1", 0), (12, "u2", 0), (16, "u2", 0), (12, "i2", -2048), (16, "i2", -32768)]
    ramps = [np.linspace(0, 2**bits - 1, 12).round().reshape(3, 4) for bits, _, _ in depths]
    files = [
        image.encode((ramp + least).astype(dtype), "htj2k", bits=bits)
        for ramp, (bits, dtype, least) in zip(ramps, depths, strict=True)
    ]
    with ib.settings.override(fuse=fuse):
        tensor = image.decode_tensor(files, any_config, channels=2, scale="depth", mean=0.5, std=0.25)
    expected = np.array([(ramp / ramp.max(), np.ones((3, 4))) for ramp in ramps])
    assert_near(tensor, (expected - 0.5) / 0.25, 1e-5)
    with pytest.raises(ValueError, match='or "depth", not'):
        image.decode_tensor(files, scale="auto")


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_the_depth_fills_an_integer_type(device, dtype):
    steps, extremes = np.arange(16).reshape(4, 4) / 15, np.iinfo(dtype)
    file = image.encode((steps * 4095).round().astype("u2"), "htj2k", bits=12)
    tensor = image.decode_tensor([file], device, dtype, scale="depth").numpy()
    assert np.array_equal(tensor[0, 0], (extremes.min + steps * (extremes.max - extremes.min)).round())


def test_float16_saturates(device):
    files = [htj2k(np.array([[1, 2048, 65535]], np.uint16))]
    assert host(image.decode_tensor(files, device, "float16")).ravel().tolist() == [1, 2048, 65504]
