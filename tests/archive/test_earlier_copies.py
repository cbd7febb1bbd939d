"""Version 0.1.0 copied the files that it could not decode. Its trees must still resume."""

import shutil

import pytest

pydicom = pytest.importorskip("pydicom")

from cli.trees import contents, plant  # noqa: E402
from image import jpegls, jpegs  # noqa: E402
from image.arithmetic_jpegs import ArithmeticWriter  # noqa: E402
from image.dicoms import dicom  # noqa: E402
from image.samples import picture  # noqa: E402
from pydicom import uid  # noqa: E402

from inbounds import archive  # noqa: E402

pytestmark = [pytest.mark.filterwarnings("ignore:::pydicom"), pytest.mark.usefixtures("cli")]

GREY = picture(0, (16, 24), 12)
JPEG_LS = jpegls.charls(GREY, 12)
IMAGES = {
    "arithmetic": ArithmeticWriter(GREY.shape, [(1, 1)]).file(),
    "dnl": jpegs.with_dnl(jpegs.Writer(GREY.shape, [(1, 1)]).file()),
    "ls": JPEG_LS,
}
FRAMES = {
    "arithmetic": ArithmeticWriter(GREY.shape, [(1, 1)], 12, predictor=1).file(),
    "mislabelled": JPEG_LS,
}
SAME_NAME = {
    **{f"{name}.jph": data for name, data in IMAGES.items()},
    **{f"{name}.dcm": dicom([GREY], uid.JPEGLosslessSV1, 12, [data]) for name, data in FRAMES.items()},
    "jpegls.dcm": dicom([GREY], uid.JPEGLSLossless, 12),
    "rle.dcm": dicom([GREY], uid.RLELossless, 12),
}
RENAMED = {f"other {name}.jpg": data for name, data in IMAGES.items()}
BAD = {
    "cut.jls": JPEG_LS[:-40],
    "cut.jpg": IMAGES["arithmetic"][:-60],
    "cut.dcm": dicom([GREY], uid.JPEGLSLossless, 12, [JPEG_LS[:-40]]),
    "header.dcm": dicom([GREY], uid.JPEGLSLossless, 12, [JPEG_LS[:12]]),
    "julia.jls": b"7JL\x1e\4\0\0\0",
}


def run(**options):
    results = archive.transcode("in", "out", device="cpu", **options).results
    return {str(each.source): (each.status.value, each.message) for each in results}


def plant_with_copies(files):
    plant("in", files)
    shutil.copytree("in", "out")


@pytest.mark.parametrize("options", [{}, {"step": 0.01}, {"dry_run": True}], ids=str)
def test_a_copy_in_the_outputs_place_stays_until_it_is_forced(options):
    plant_with_copies(SAME_NAME)
    assert set(run(**options).values()) == {
        ("already done", "its output is a copy, unless force=True converts it")
    }
    assert contents("out") == SAME_NAME
    assert set(run(force=True, **options).values()) == {("transcoded", "")}


def test_a_copy_under_another_name_is_kept_beside_the_output():
    plant_with_copies(RENAMED)
    results = run()
    for name, data in RENAMED.items():
        assert (results[f"in/{name}"][0], results[f"out/{name}"][0]) == ("transcoded", "kept")
        assert contents("out")[name] == data


def test_a_copy_of_a_bad_file_is_listed_and_any_other_file_leaves_it_a_failure():
    plant_with_copies(BAD)
    listed = run()
    assert contents("out") == BAD
    plant("out", {name: data + b"\0" for name, data in BAD.items()})
    failed = run()
    assert len(failed) == len(BAD)
    for name, (status, cause) in failed.items():
        assert status == "failed"
        assert listed[name] == ("already done", f"its output is a copy of a bad file: {cause}")


def test_a_compressed_copy_is_not_taken_for_a_decompressed_file():
    plant_with_copies({"a": SAME_NAME["rle.dcm"]})
    status, message = run(decompress=True)["in/a"]
    assert status == "failed" and "it is compressed" in message
