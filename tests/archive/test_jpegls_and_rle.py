"""JPEG-LS files, and DICOM in JPEG-LS and RLE, as the sources of a conversion."""

import numpy as np
import pytest

pydicom = pytest.importorskip("pydicom")

from cli.trees import contents, plant  # noqa: E402
from image import jpegls  # noqa: E402
from image.dicoms import CODERS, dicom, parsed, through  # noqa: E402
from image.samples import assert_close, picture  # noqa: E402
from pydicom import uid  # noqa: E402

from inbounds import archive, image  # noqa: E402
from inbounds.archive.dicom.instances import ScannedInstances, sort_by_kind  # noqa: E402
from inbounds.archive.joining import join_files  # noqa: E402
from inbounds.archive.tasks import Memo  # noqa: E402

pytestmark = [pytest.mark.filterwarnings("ignore:::pydicom"), pytest.mark.usefixtures("cli")]

GREY = np.stack([picture(seed, (40, 36), 12, signed=True) for seed in range(3)])
COLOUR = picture(0, (41, 35, 3))[None]
LOSSLESS = pytest.mark.parametrize(
    "syntax", [uid.JPEGLSLossless, uid.RLELossless], ids=lambda each: each.keyword
)


def run(source="in", **options):
    results = archive.transcode(source, "out", **{"device": "cpu", **options}).results
    return {each.source.name: (each.status.value, each.message) for each in results}


@LOSSLESS
def test_lossless_frames_become_htj2k(device, syntax):
    sources = {f"{n}": dicom(GREY, syntax, 12, InstanceNumber=n) for n in range(2)}
    ((_, group),) = sort_by_kind(join_files([[each] for each in sources.values()]), Memo())
    assert isinstance(group, ScannedInstances)
    plant(
        "in",
        sources | {"ybr": dicom(COLOUR, syntax, PhotometricInterpretation="YBR_FULL", PlanarConfiguration=1)},
    )
    assert set(run(device=device).values()) == {("transcoded", "")}
    for name, output in contents("out").items():
        assert parsed(output).file_meta.TransferSyntaxUID == uid.HTJ2KLossless
        assert_close(through("pylibjpeg", output, as_rgb=False), COLOUR if name == "ybr" else GREY)


def test_near_lossless_frames_are_copied_or_marked_as_lossy():
    sources = {"a": dicom(GREY, uid.JPEGLSNearLossless, 12), "b": dicom(GREY, uid.JPEGLSLossless, 12)}
    sources["c"] = sources["a"].replace(uid.JPEGLSNearLossless.encode(), uid.JPEGLSLossless.encode())
    plant("in", sources)
    results = run()
    assert results["a"] == results["c"] == ("copied", "lossy JPEG-LS in DICOM, which would only grow")
    assert set(run(decompress=True, force=True).values()) == {("transcoded", "")}
    for name, output in contents("out").items():
        history = (
            parsed(output).get("LossyImageCompression"),
            parsed(output).get("LossyImageCompressionMethod"),
        )
        assert history == ((None, None) if name == "b" else ("01", "ISO_14495_1"))
        assert_close(through("", output), through("pylibjpeg", sources[name]))


def test_what_a_frame_holds_besides_samples_is_kept_or_named():
    frame = CODERS[uid.JPEGLSLossless](COLOUR[0], 8)
    frames = {
        "comment": jpegls.before(frame, jpegls.SOF55, jpegls.segment(0xFE, b"a remark")),
        "spiff": jpegls.charls(COLOUR[0], spiff=jpegls.SPIFF_RGB),
        "private": jpegls.before(frame, jpegls.SOF55, jpegls.segment(0xE5, b"private")),
        "tail": frame + b"more data",
    }
    plant("in", {name: dicom(COLOUR, uid.JPEGLSLossless, streams=[each]) for name, each in frames.items()})
    results = run()
    assert (
        results["comment"] == results["spiff"] == ("transcoded", "")
        and b"a remark" in contents("out")["comment"]
    )
    assert "APP5 segment" in results["private"][1] and "9 bytes after the end" in results["tail"][1]


def test_jpeg_ls_files_in_a_tree():
    pixels = picture(1, (30, 20, 4))
    lossy = jpegls.charls(pixels, near=1)
    plant(
        "in",
        {
            "a.jls": jpegls.charls(pixels),
            "b.jls": lossy,
            "c.jls": jpegls.charls(pixels, spiff=jpegls.SPIFF_RGB),
        },
    )
    assert run()["b.jls"] == ("copied", "near-lossless JPEG-LS, which would grow or lose more in HTJ2K")
    assert contents("out")["b.jls"] == lossy
    for name in "a.jph", "c.jph":
        assert_close(image.decode(contents("out")[name]), pixels)
    assert {status for status, _ in run().values()} == {"already done"}


def test_real_files(corpus):
    results = run(corpus / "more/dicom")
    copied = {name for name, (status, _) in results.items() if status != "transcoded"}
    assert copied == {
        name for name in results if any(part in name for part in ("32bit", "rtdose", "Near", "lossy"))
    }
    assert {status for status, _ in run(corpus / "more/dicom", decompress=True, force=True).values()} == {
        "transcoded"
    }
