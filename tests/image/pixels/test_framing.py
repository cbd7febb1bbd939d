"""Padded regions, quarter turns and Exif orientations in `decode_tensor`."""

import io
import random

import numpy as np
import pytest
import tifffile
from image.container_fuzz.common import with_changed_bytes
from image.peers import htj2k
from image.pixels.test_tensor import assert_near, nearest, resized
from image.samples import host, picture
from PIL import Image, ImageOps
from plugins.loading import saved

import inbounds as ib
from inbounds import image
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.options import ContainerOptions
from inbounds.image.pixels.orientation import orientations_of

PIXELS = picture(0, (24, 40, 3))


def upright(file):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


def framed(pixels, region, size, turns, flips, fill, resize):
    """What NumPy gives one step at a time, as (C, H, W)."""
    pixels, (y0, x0, y1, x1) = np.atleast_3d(pixels), np.add(region, 99)
    padded = np.full(np.add(pixels.shape, (198, 198, 0)), fill, np.float64)
    padded[99:-99, 99:-99] = pixels
    planes = np.rot90(resize(padded[y0:y1, x0:x1], size[:: -1 if turns % 2 else 1]), turns, (1, 2))
    return np.flip(planes, tuple(1 + np.flatnonzero(flips)))


def check_geometry(device, filter, fuse=True):
    rng, files = np.random.default_rng(0), [saved(PIXELS, orientation=1 + n % 8) for n in range(32)]
    corners = rng.integers(-20, 30, (32, 2))
    regions = np.hstack([corners, corners + rng.integers(1, 60, (32, 2))])
    regions[:16] = [(0, 2, 20, 22)] * 8 + [(-3, -2, 7, 3)] * 8  # Ties, and regions that keep their size.
    turns, flips, fill = rng.integers(-4, 8, 32), rng.random((32, 2)) < 0.5, (255, 0, 30)
    options = {"regions": regions, "turns": turns, "flips": flips, "fill": fill, "filter": filter}
    with ib.settings.override(fuse=fuse):
        tensor = image.decode_tensor(files, device, size=(10, 5), orient=True, **options)
    resize, rows = nearest if filter == "nearest" else resized, zip(files, regions, turns, flips, strict=True)
    assert_near(tensor, [framed(upright(file), at, (10, 5), *rest, fill, resize) for file, at, *rest in rows])


@pytest.mark.parametrize("filter", ["bilinear", "nearest"])
def test_each_step_of_the_geometry_is_numpy_s(any_config, filter):
    check_geometry(any_config, filter)


def test_the_stages_give_the_same_apart(device):
    check_geometry(device, "bilinear", fuse=False)


def test_a_mask_takes_its_image_s_orientation(device):
    files = [saved(PIXELS, "JPEG", n) for n in (5, 6, 7, 8)]
    orientations = [image.info(file).orientation for file in files]
    masks = [saved(image.decode(files[0]))] * 4
    tensor = image.decode_tensor(masks, device, orient=orientations, filter="nearest")
    assert_near(tensor, host(image.decode_tensor(files, device, orient=True)), 0)
    assert_near(tensor, [upright(file).transpose(2, 0, 1) for file in files], 0)


def test_many_paths_are_framed_in_groups(tmp_path, monkeypatch):
    paths = [tmp_path / f"{n}.png" for n in range(30)]
    for n, path in enumerate(paths):
        path.write_bytes(saved(PIXELS, orientation=1 + n % 8))
    options = {"size": (10, 5), "regions": (1, 2, 20, 30), "turns": range(30), "orient": True}
    monkeypatch.setattr("inbounds.image.io.paths.MAX_GROUP_BYTES", 9 * paths[0].stat().st_size)
    tensor, errors = image.decode_tensor(paths, errors="return", **options)
    assert [bool(each) for each in errors] == [n % 8 >= 4 for n in range(30)]
    assert_near(
        tensor, image.decode_tensor([each.read_bytes() for each in paths], errors="return", **options)[0], 0
    )


def test_a_reduced_image_is_padded_in_proportion(device):
    file = saved(np.full((64, 96, 3), 200, np.uint8), "JPEG")
    tensor = image.decode_tensor([file], device, regions=(-16, 0, 64, 112), fill=7, turns=1, reduce=2)
    expected = np.rot90(np.pad(np.full((16, 24), 200), ((4, 0), (0, 4)), constant_values=7))
    assert_near(tensor[0], [expected] * 3)


def ramp_files():
    """A pixel's red is its row, and its green its column. With 8 bits, a wavelet's rounding would show."""
    pixels = np.dstack([*np.mgrid[:203, :251], np.zeros((203, 251))]).astype(np.uint8)
    level = resized(pixels, (51, 63)).transpose(1, 2, 0).round().astype(np.uint8)
    with tifffile.TiffWriter(pyramid := io.BytesIO()) as writer:
        writer.write(pixels, tile=(64, 64), subifds=1)
        writer.write(level, tile=(64, 64), subfiletype=1)
    return [
        saved(pixels, "JPEG", quality=100, subsampling=0),
        htj2k(pixels * np.uint16(257)),
        pyramid.getvalue(),
    ]


@pytest.mark.parametrize("reduce", [2, "auto"])
@pytest.mark.parametrize(
    "geometry", [{}, {"regions": (5, 11, 190, 242)}, {"regions": (9, 2, 240, 170), "orient": [7] * 3}]
)
def test_a_reduction_does_not_move_the_picture(any_config, reduce, geometry):
    files = ramp_files()
    full, reduced = (
        host(image.decode_tensor(files, any_config, size=24, scale="depth", reduce=n, **geometry))
        for n in (0, reduce)
    )
    errors = 255 * (reduced - full)[:, :2]
    assert abs(errors[..., 1:-1, 1:-1].mean(axis=(2, 3))).max() < 0.3 and 0 < abs(errors).max() < 2.5


def test_whole_images_are_parsed_once(monkeypatch):
    files, jobs, real = [saved(np.full((64, 96, 3), 200, np.uint8), "JPEG"), b"no image"], [], Batch.__init__
    monkeypatch.setattr(Batch, "__init__", lambda batch, job: jobs.append(job) or real(batch, job))
    tensor, errors = image.decode_tensor(files, size=9, reduce=2, errors="return")
    assert len(jobs) == 1 and errors[0] is None and errors[1]
    assert_near(tensor[0], np.full((3, 9, 9), 200))


def test_every_output_of_a_reduced_region_has_a_sample(device):
    flat = np.full((67, 45, 3), 200, np.uint8)
    files, regions = [saved(flat, "JPEG"), htj2k(flat)] * 2, [(1, 1, 3, 2)] * 2 + [(62, 39, 67, 45)] * 2
    for filter in ("bilinear", "nearest"):
        tensor = image.decode_tensor(files, device, size=9, regions=regions, reduce=3, filter=filter)
        assert_near(tensor, np.full((4, 3, 9, 9), 200))


def test_the_nearest_filter_keeps_32_bits(device):
    labels = np.random.default_rng(0).integers(1 << 31, size=(9, 7), dtype=np.int32)
    tifffile.imwrite(file := io.BytesIO(), labels, compression="zlib")
    options = {"regions": (0, -1, 9, 7), "fill": -1, "filter": "nearest"}
    tensor = image.decode_tensor([file.getvalue()], device, "int32", **options)
    assert_near(tensor[0, 0], np.pad(labels, ((0, 0), (1, 0)), constant_values=-1), 0)


def test_regions_outside_need_a_fill_and_have_a_limit():
    files = [saved(PIXELS, orientation=6), saved(PIXELS)]
    _, errors = image.decode_tensor(files, regions=(0, 0, 24, 40), orient=True, errors="return")
    assert "`fill` would pad it" in errors[0].cause and errors[1] is None
    with pytest.raises(image.DecodeError, match="too large"):
        image.decode_tensor(files, regions=(0, 0, 1 << 20, 1 << 20), fill=0)
    assert image.decode_tensor([], size=3, channels=1, orient=True, fill=0).shape == (0, 1, 3, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"turns": 0.5}, "turns must be an integer"),
        ({"turns": [1, 2]}, "one for each of 1 files"),
        ({"orient": [9]}, "from 1 to 8"),
        ({"fill": (1, 2)}, "fill has 2 values for 3 channels"),
        ({"fill": np.nan, "dtype": "uint8"}, "fill must be finite"),
        ({"fill": 0, "regions": (-(1 << 40), 0, 1, 1)}, r"within 2\^24"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        image.decode_tensor([saved(PIXELS)], **options)


def check_orientations(count):
    xmp, small = b'<x tiff:Orientation="7"/>', PIXELS[:2, :2]
    files = [saved(small, kind, 6, byte_order=order) for kind in ("JPEG", "PNG", "TIFF") for order in "<>"]
    files += [saved(small, "JPEG", xmp=xmp), saved(small, "JPEG", 3, xmp=xmp), saved(small, "JPEG")]
    rng = random.Random(0)
    files += [with_changed_bytes(rng, file[:90]) + file[90:] for file in rng.choices(files, k=count)]
    batch = parse_headers(files, "cpu", image.Limits(), only_describe=True, containers=ContainerOptions())
    found = orientations_of(batch).tolist()
    assert found[:9] == [6] * 6 + [7, 3, 1]
    for index, orientation in enumerate(found):
        assert orientation == getattr(batch.describe(index), "orientation", orientation)


@pytest.mark.filterwarnings("ignore")
def test_the_orientations_of_a_batch_are_those_of_info_even_in_mutated_files():
    check_orientations(600)
