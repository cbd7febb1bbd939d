"""`inbounds info` and `inbounds decode` of DICOM and TIFF files."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from image import slides
from image.dicoms import dicom
from image.peers import htj2k
from image.samples import picture
from PIL import Image
from pydicom import examples, uid

import inbounds as ib

STORED = np.random.default_rng(1).integers(-2048, 2048, (3, 20, 30)).astype(np.int16)
CT = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 4000}
RGB = picture(2, (64, 96, 3))


def decode(cli, *args):
    return cli("decode", *args, "--device", "cpu")


@pytest.mark.parametrize("label", ["MONOCHROME1", "MONOCHROME2"])
def test_a_dicom_file_becomes_a_picture_without_its_elements(cli, label):
    Path("a").write_bytes(
        dicom(STORED[:1], bits=12, PhotometricInterpretation=label, ImageComments="Doe", **CT)
    )
    result = decode(cli, "a", "-o", "a.png")
    assert result.status == 0 and "lacks its DICOM elements and its stored values" in result.out
    level = ((STORED[0] * 2.0 - 1024 - 39.5) / 3999 + 0.5).clip(0, 1)
    with Image.open("a.png") as png:
        assert (png.mode, png.info) == ("L", {})
        assert np.abs(np.asarray(png) - 255 * (1 - level if label == "MONOCHROME1" else level)).max() < 0.501
    assert decode(cli, "a", "-o", "a.tif").status == 0
    assert np.array_equal(tifffile.imread("a.tif"), ~STORED[0] if label == "MONOCHROME1" else STORED[0])
    assert b"Doe" not in Path("a.png").read_bytes() + Path("a.tif").read_bytes()


def test_stored_values_are_not_inverted_and_never_a_silent_negative(cli):
    stored = (STORED[0] + 2048).astype(np.uint16)
    Path("a").write_bytes(dicom(stored[None], PhotometricInterpretation="MONOCHROME1", **CT))
    Path("b").write_bytes(slides.pyramid([stored], 34712, htj2k, photometric="miniswhite"))
    for name, values, pixels in (
        ("a", "stored", stored),
        ("b", "stored", stored),
        ("a", "rescaled", stored * 2.0 - 1024),
    ):
        result = decode(cli, name, "-o", "x.npy", "--values", values)
        assert "its least value is white" in result.out and np.array_equal(np.load("x.npy"), pixels)
        for options in (), ("--region", "0,0,20,30"), ("--pixels-only",):
            assert decode(cli, name, "-o", "x.tif", "--values", values, *options).status == 0
            with tifffile.TiffFile("x.tif") as file:
                assert file.pages.first.photometric.name == "MINISWHITE"
                assert np.array_equal(file.asarray(), pixels)
        result = decode(cli, name, "-o", "x.png", "--values", values)
        assert result.status == 1 and "its least value is white would be lost" in result.err
    assert "its stored values" in decode(cli, "a", "-o", "x.npy").out
    assert np.array_equal(np.load("x.npy"), ~stored)


def test_values_frames_and_names(cli):
    for name in "1.2.3", "1.2.4":
        Path(name).write_bytes(dicom(STORED, uid.HTJ2KLossless, **CT))
    result = decode(cli, "1.2.3", "-o", "a.png")
    assert (result.status, result.err) == (1, "error: 1.2.3: it has 3 frames: choose one with --frame\n")
    assert (
        decode(cli, "1.2.3", "1.2.4", "-o", "out", "-f", "npy", "--frame", "2", "--values", "rescaled").status
        == 0
    )
    for name in "1.2.3", "1.2.4":
        assert np.array_equal(np.load(f"out/{name}.npy"), STORED[2] * 2.0 - 1024)
    assert decode(cli, "1.2.3", "-o", "a.npy", "--pixels-only").status == 0
    assert np.array_equal(np.load("a.npy"), STORED[0])


def test_a_palette(cli):
    path = examples.get_path("palette_color")
    assert decode(cli, str(path), "-o", "a.png").status == 0
    with Image.open("a.png") as png:
        assert np.array_equal(png, (ib.image.decode(path) / 257).round())
    assert decode(cli, str(path), "-o", "a.tif").status == 0
    assert np.array_equal(tifffile.imread("a.tif"), ib.image.decode(path))
    assert "its palette" in decode(cli, str(path), "-o", "a.npy", "--values", "stored").out
    assert np.array_equal(np.load("a.npy"), examples.palette_color.pixel_array)


def test_a_slide_keeps_its_profile_but_not_its_description(cli):
    first = {
        "description": "Aperio Image Library\nDoe|MPP = 0.5",
        "iccprofile": b"\0" * 16 + b"RGB " + bytes(200),
    }
    label = {"description": "Aperio Image Library\nlabel 9x9", "tile": None}
    Path("a.svs").write_bytes(data := slides.chained((RGB, first), (RGB[::2, ::2], {}), (RGB[:9, :9], label)))
    result = decode(cli, "a.svs", "-o", "a.tif", "--reduce", "1")
    assert result.status == 0 and "the scanner's description" in result.out
    with tifffile.TiffFile("a.tif") as file, ib.image.open_tiff(data) as slide:
        assert np.array_equal(file.asarray(), slide.read_region(level=1))
        assert file.pages.first.iccprofile == first["iccprofile"]
    assert b"Doe" not in Path("a.tif").read_bytes()


def test_pages(cli):
    tifffile.imwrite("plain.tif", STORED, photometric="minisblack")
    assert decode(cli, "plain.tif", "-o", "a.npy", "--frame", "1").status == 0
    assert np.array_equal(np.load("a.npy"), STORED[1])
    Path("a.tif").write_bytes(data := slides.chained((RGB, {"description": "first"}), (RGB[::-1], {})))
    assert "it has 2 frames" in decode(cli, "a.tif", "-o", "a.png").err
    for frame in 0, 1:
        assert decode(cli, "a.tif", "-o", "a.png", "--frame", str(frame)).status == 0
        with Image.open("a.png") as png:
            assert np.array_equal(png, slides.expected(data)[frame])
            assert ("first" in png.info.values()) == (frame == 0)


def test_descriptions(cli):
    Path("a").write_bytes(dicom(STORED, bits=12, PhotometricInterpretation="MONOCHROME1"))
    tifffile.imwrite("b", np.zeros((40, 50), np.float32), compression="zlib", tile=(16, 32))
    assert cli("info", "a", "b").out.splitlines() == [
        "a",
        "  format      DICOM, Explicit VR Little Endian",
        "  size        30 x 20",
        "  frames      3",
        "  components  1 of 12-bit signed",
        "  colour      MONOCHROME1",
        "b",
        "  format      TIFF, ADOBE_DEFLATE",
        "  size        50 x 40",
        "  components  1 of 32-bit float",
        "  levels      0",
        "  tiles       6 of 32 x 16",
        "  colour      MINISBLACK",
    ]
    output = cli("info", "--json", "a", "b").out
    assert [(each["format"], each["frames"]) for each in json.loads(output)] == [("dicom", 3), ("tiff", 1)]
    assert "Doe" not in output


@pytest.mark.filterwarnings("ignore:Found unknown escape")
def test_a_folder_lists_its_series(cli):
    Path("study/empty").mkdir(parents=True)
    for number, (series, text) in enumerate([(1, "Scout"), (2, "Lung\x1b[2J"), (2, "Lung\x1b[2J")]):
        names = {"SeriesInstanceUID": f"1.{series}", "SeriesNumber": series, "SeriesDescription": text}
        Path(f"study/{number}").write_bytes(dicom(STORED[:1], Modality="CT", InstanceNumber=number, **names))
    result = cli("info", "study", "study/empty")
    assert result.out.splitlines() == [
        "study",
        "  number  modality  shape        files  description  UID",
        "  1       CT        1 x 20 x 30  1      Scout        1.1",
        r"  2       CT        2 x 20 x 30  2      Lung\x1b[2J  1.2",
    ]
    assert result.status == 1 and "study/empty: request: the folder holds no DICOM image" in result.err
    ((_, second),) = [each["series"] for each in json.loads(cli("info", "--json", "study").out)]
    assert (second["uid"], second["shape"], second["files"]) == ("1.2", [2, 20, 30], ["study/1", "study/2"])


def test_a_folder_lists_its_series_and_names_each_bad_file(cli):
    Path("study").mkdir()
    for number in range(6):
        data = dicom(STORED[:1], Modality="CT", InstanceNumber=number)
        Path(f"study/{number}.dcm").write_bytes(
            {1: data[:420], 2: b"", 3: data[:430], 4: b""}.get(number, data)
        )
    Path("study/notes.txt").write_text("Not an image.")
    result, bad = cli("info", "study"), [f"study/{number}.dcm" for number in (1, 2, 3, 4)]
    assert result.status == 1 and "2 x 20 x 30" in result.out
    assert [line.split(": ")[1] for line in result.err.splitlines()] == bad
    folder, *others = json.loads(cli("info", "--json", "study").out)
    assert folder["series"][0]["files"] == ["study/0.dcm", "study/5.dcm"]
    assert [each["file"] for each in others if each["error"]] == bad
