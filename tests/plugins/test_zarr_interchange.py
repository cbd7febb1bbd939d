"""HTJ2K arrays pass between inbounds, imagecodecs and the first release."""

import base64
import json
import pkgutil
import subprocess
import sys
import tomllib
import types
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from image.samples import picture
from numpy.testing import assert_array_equal

zarr = pytest.importorskip("zarr")

from inbounds.plugins.zarr import Htj2kCodec, ImagecodecsHtj2kCodec, read  # noqa: E402

HERE = Path(__file__).parent
RGB = picture(0, (21, 30, 3))
VOLUME = np.random.default_rng(0).integers(-2000, 2000, (9, 21, 30), np.int16)
OURS = {
    "colour": (RGB, (16, 16, 3), Htj2kCodec(), {}),
    "separate": (RGB, (16, 16, 3), Htj2kCodec(colour_transform=False, levels=2), {"compressors": "auto"}),
    "two": (RGB[..., :2], (16, 16, 2), Htj2kCodec(levels=0), {}),
    "volume": (VOLUME, (4, 16, 16), Htj2kCodec(bits=12), {"shards": (8, 16, 32), "fill_value": -5}),
    "slices": (VOLUME, (1, 16, 16), Htj2kCodec(), {}),
    "row": (RGB[0, :, 0], (16,), Htj2kCodec(), {}),
}
THEIRS = {
    "default": (RGB, (16, 16, 3), {}, {}),
    "two": (RGB[..., :2], (16, 16, 2), {}, {}),
    "planes": (VOLUME, (4, 16, 16), {"planar": True, "tile": [8, 8]}, {"shards": [8, 16, 32]}),
    "planar colour": (RGB, (16, 16, 3), {"planar": True}, {}),
    "channels": (VOLUME, (8, 8, 8), {"planar": False}, {}),
    "guessed": (VOLUME, (3, 16, 16), {}, {}),
    "format 2": (RGB, (16, 16, 3), {}, {"zarr_format": 2}),
}
RELEASED = json.loads((HERE / "zarr_0_1.json").read_text())


def create(path, data, chunks, codec, options):
    return zarr.create_array(
        path, data=data, chunks=chunks, serializer=codec, **{"compressors": None, **options}
    )


def metadata_of(path):
    return json.loads((path / "zarr.json").read_text())


@pytest.fixture(scope="module")
def exchanged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exchanged")
    for name, case in OURS.items():
        create(folder / "ours" / f"{name}.zarr", *case)
    for name, (data, *_) in THEIRS.items():
        np.save(folder / f"{name}.npy", data)
    (folder / "theirs.json").write_text(json.dumps({name: case[1:] for name, case in THEIRS.items()}))
    subprocess.run([sys.executable, HERE / "imagecodecs_user.py", folder], check=True)
    return folder


@pytest.mark.parametrize("name", OURS)
def test_a_process_without_inbounds_reads_and_changes_our_arrays(exchanged, name):
    expected, path = OURS[name][0].copy(), exchanged / "ours" / f"{name}.zarr"
    assert_array_equal(np.load(path.with_suffix(".npy")), expected, strict=True)
    expected[(slice(3),) * expected.ndim] ^= 1
    assert_array_equal(read(path), expected, strict=True)
    assert_array_equal(zarr.open_array(path)[...], expected, strict=True)


@pytest.mark.parametrize("name", THEIRS)
def test_we_read_what_imagecodecs_wrote(exchanged, monkeypatch, name, device):
    monkeypatch.setattr("inbounds.plugins.zarr.pictures.MIN_WINDOWED_BYTES", 0)
    path, expected = exchanged / f"{name}.zarr", THEIRS[name][0]
    for selection in (..., np.s_[2:4, 3:5]):
        assert_array_equal(read(path, selection, device).numpy(), expected[selection], strict=True)
        if name != "format 2":
            assert_array_equal(zarr.open_array(path)[selection], expected[selection], strict=True)


@pytest.mark.parametrize("options", [{}, {"planar": True}, {"rgb": False, "tlm": True}, {"planar": False}])
@pytest.mark.parametrize("channels", [2, 3])
def test_what_we_add_to_their_array_is_what_their_options_decode(tmp_path, options, channels):
    pixels, codec = RGB[:16, :16, :channels], {"name": "imagecodecs_htj2k", "configuration": options}
    create(tmp_path, pixels, pixels.shape, codec, {})
    zarr.open_array(tmp_path).append(~pixels)
    assert metadata_of(tmp_path)["codecs"] == [codec]
    decoded = imagecodecs.htj2k_decode((tmp_path / "c/1/0/0").read_bytes(), planar=options.get("planar"))
    assert_array_equal(decoded.reshape(pixels.shape), ~pixels, strict=True)
    assert_array_equal(read(tmp_path), np.concatenate([pixels, ~pixels]))


@pytest.mark.parametrize(
    ("dtype", "options", "fill"),
    [
        ("u1", {"step": 0.05}, 0),
        ("u1", {"psnr": 30}, 0),
        ("?", {}, 0),
        ("i4", {"bits": 16}, 0),
        ("u2", {"bits": 8}, 0),
        ("u2", {"bits": 12}, 4096),
        ("i2", {"bits": 12}, -2049),
    ],
)
@pytest.mark.parametrize("shards", [None, (8, 8)])
def test_an_array_that_imagecodecs_would_misread_has_our_name(tmp_path, dtype, options, fill, shards):
    layout = {"shape": (8, 8), "chunks": (4, 4), "shards": shards}
    zarr.create_array(tmp_path, dtype=dtype, fill_value=fill, serializer=Htj2kCodec(**options), **layout)
    text = (tmp_path / "zarr.json").read_text()
    assert "inbounds.htj2k" in text and "imagecodecs" not in text


@pytest.mark.parametrize("name", RELEASED)
def test_an_array_that_the_first_release_wrote_is_read_as_it_read_it(tmp_path, name, device):
    written = RELEASED[name]
    (tmp_path / "zarr.json").write_text(json.dumps(written["metadata"]))
    for key, data in written["chunks"].items():
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(base64.b64decode(data))
    array = zarr.open_array(tmp_path)
    assert zlib.crc32(array[:].tobytes()) == written["crc32"]
    assert zlib.crc32(read(tmp_path, device=device).numpy().tobytes()) == written["crc32"]
    array.resize((array.shape[0] + 1, *array.shape[1:]))
    assert metadata_of(tmp_path)["codecs"] == written["metadata"]["codecs"]


@pytest.mark.filterwarnings("error")
def test_with_both_classes_registered_each_array_gets_one_that_codes_it(monkeypatch):
    class Theirs(ImagecodecsHtj2kCodec):
        def evolve_from_array_spec(self, array_spec):
            return self

    def class_for(dtype, **options):
        codec = {"name": "imagecodecs_htj2k", "configuration": options}
        return type(zarr.create_array({}, shape=(8, 8), dtype=dtype, serializer=codec).serializer)

    monkeypatch.setitem(sys.modules, "imagecodecs.zarr", types.SimpleNamespace(Htj2k=Theirs))
    zarr.registry.register_codec("imagecodecs_htj2k", Theirs, qualname="theirs")
    assert class_for("u2") is class_for("i1", planar=True) is ImagecodecsHtj2kCodec
    assert class_for("f4") is class_for("u4") is class_for("u1", level=0.01) is Theirs
    with zarr.config.set({"codecs.imagecodecs_htj2k": "theirs"}):
        assert class_for("u2") is Theirs


def test_a_write_to_their_lossy_array_is_lossless_and_says_so(monkeypatch):
    monkeypatch.delitem(sys.modules, "imagecodecs.zarr", raising=False)
    with pytest.warns(UserWarning, match="writes its chunks losslessly"):
        array = create({}, RGB, RGB.shape, {"name": "imagecodecs_htj2k", "configuration": {"level": 0.1}}, {})
    assert_array_equal(array[:], RGB)


def test_the_entry_points_name_the_codecs():
    points = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]["entry-points"]
    classes = {name: pkgutil.resolve_name(target) for name, target in points["zarr.codecs"].items()}
    assert classes == {"inbounds.htj2k": Htj2kCodec, "imagecodecs_htj2k": ImagecodecsHtj2kCodec}
