"""`--decompress`, the way back to uncompressed DICOM, as pydicom reads its outputs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

pydicom = pytest.importorskip("pydicom")

from cli.trees import JPEG, contents, plant  # noqa: E402
from image import jpegs  # noqa: E402
from image.dicoms import CODERS, dataset, dicom, parsed, saved, through, words  # noqa: E402
from image.samples import assert_close, picture  # noqa: E402
from pydicom import encaps, uid  # noqa: E402
from pydicom.fileset import FileSet  # noqa: E402

from inbounds import archive  # noqa: E402
from inbounds.archive.dicom import rewriting  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

GREY = np.stack([picture(seed, (40, 36), 12, signed=True) for seed in range(3)])
COLOUR = np.stack([picture(seed, (41, 35, 3)) for seed in range(1)])  # Its samples need a byte of padding.
LOSSY = "LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"


@pytest.fixture
def back(cli):
    """Gives the result and the output for a file, which is converted beside a twin."""

    def run(data, device="cpu"):
        plant("in", {"a": data, "b": data})
        first, _ = archive.transcode("in", "out", device=device, decompress=True, force=True).results
        return first, contents("out").get("a")

    return run


def test_a_tree_comes_back_with_every_element_as_it_was(cli, device):
    sources = {f"{n}": dicom(GREY + n, bits=13) for n in range(2)} | {"colour": dicom(COLOUR)}
    plant("in", sources | {"a.jpg": JPEG})
    assert cli("transcode", "in", "archive", "--device", device).status == 0
    result = cli("transcode", "archive", "back", "--decompress", "--device", device)
    assert result.status == 0 and result.out.startswith("copied: archive/a.jph: a JPEG 2000 file\n")
    assert "transcoded and verified 3 files" in result.out
    for name, source in sources.items():
        new = parsed(contents("back")[name])
        assert (new, new.file_meta.TransferSyntaxUID) == (parsed(source), uid.ExplicitVRLittleEndian)
    assert cli("transcode", "archive", "back", "--decompress", "--device", device).out.endswith(
        "4 already done\n"
    )
    assert "(it is not HTJ2K)" in cli("transcode", "in", "back", "--device", "cpu").err
    shutil.copytree("archive", "copy")
    assert "(it is compressed)" in cli("transcode", "archive", "copy", "--decompress", "--device", "cpu").err


@pytest.mark.parametrize(
    "syntax",
    [uid.JPEGLosslessSV1, uid.JPEG2000Lossless, uid.DeflatedExplicitVRLittleEndian],
    ids=lambda syntax: syntax.keyword,
)
def test_lossless_sources(back, syntax):
    label = {"PhotometricInterpretation": "YBR_RCT"} if syntax == uid.JPEG2000Lossless else {}
    for frames, bits, attributes in ((GREY, 12, {}), (COLOUR, 8, label)):
        result, output = back(dicom(frames, syntax, bits, **attributes))
        new = parsed(output)
        assert (result.status.value, result.message) == ("transcoded", "")
        assert new.PixelData.removesuffix(b"\0" * (frames.nbytes % 2)) == frames.tobytes()
        expected = ("RGB", 0, "OB") if frames is COLOUR else ("MONOCHROME2", None, "OW")
        assert (
            new.PhotometricInterpretation,
            new.get("PlanarConfiguration"),
            new["PixelData"].VR,
        ) == expected
        assert not any(keyword in new for keyword in LOSSY)


@pytest.mark.parametrize("marks", [{}, {"LossyImageCompression": "00"}], ids=["unmarked", "marked wrongly"])
def test_a_loss_that_only_the_syntax_showed_is_marked(back, marks):
    stream = jpegs.pillow(COLOUR[0], quality=90, subsampling=1)
    source = dicom(
        COLOUR, uid.JPEGBaseline8Bit, 8, [stream], PhotometricInterpretation="YBR_FULL_422", **marks
    )
    new = parsed(output := back(source)[1])
    assert [new.get(keyword) for keyword in LOSSY] == [
        "01",
        round(COLOUR.nbytes / len(stream), 2),
        "ISO_10918_1",
    ]
    assert new.PhotometricInterpretation == "YBR_FULL"
    assert_close(through("", output, raw=True), through("pillow", source, raw=True))

    source = dicom(COLOUR, uid.JPEG2000, PhotometricInterpretation="YBR_ICT", **marks)
    new = parsed(output := back(source)[1])
    assert (new.PhotometricInterpretation, new.LossyImageCompressionMethod) == ("RGB", "ISO_15444_1")
    assert_close(through("", output), through("pylibjpeg", source), 1)


def test_a_lossy_history_is_kept(back):
    history = dict(zip(LOSSY, ("01", ["10.5", "3"], ["ISO_10918_1", "ISO_15444_1"]), strict=True))
    new = parsed(back(dicom(GREY, uid.JPEG2000, 12, **history))[1])
    assert {keyword: new.get(keyword) for keyword in LOSSY} == history


def test_verify_finds_an_output_that_is_not_marked_or_has_a_wrong_sample(back, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rewriting, "lossy_elements", lambda image, ratio: {})
        assert back(dicom(GREY, uid.JPEG2000, 12))[0].message.endswith("it is not marked as lossy")
    write = rewriting.native_pixel_data
    monkeypatch.setattr(rewriting, "native_pixel_data", lambda samples, bits: write(samples ^ 1, bits))
    result, output = back(dicom(GREY, uid.JPEG2000Lossless, 12))
    assert result.message.endswith("the samples of frame 0 differ") and output is None


def test_offset_tables_go_and_a_comment_is_listed(back):
    streams = [CODERS[uid.JPEGLosslessSV1](frame, 12) for frame in GREY]
    made = dataset(GREY, uid.JPEGLosslessSV1, 12, EncapsulatedPixelDataValueTotalLength=1)
    tables = encaps.encapsulate_extended([each[:2] + b"\xff\xfe\0\x09Caption" + each[2:] for each in streams])
    made.PixelData, made.ExtendedOffsetTable, made.ExtendedOffsetTableLengths = tables
    result, output = back(saved(made))
    assert list(parsed(output)[0x7FE00000:].keys()) == [0x7FE00010]
    assert result.message == "the comments in its frames are not carried over"


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: dicom(GREY, uid.ImplicitVRLittleEndian), "already uncompressed"),
        (lambda: dicom(GREY, uid.MPEG2MPML, streams=[b"ab"] * 3), "MPEG2"),
        (
            lambda: dicom(words(GREY, 12), uid.JPEG2000Lossless, 12, BitsStored=8, HighBit=7),
            "with BitsStored",
        ),
        (
            lambda: dicom(words(GREY, 12) | 0x8000, uid.JPEGLosslessSV1, BitsStored=12, HighBit=11),
            "an overlay",
        ),
    ],
)
def test_what_cannot_be_decompressed_whole_is_copied_and_listed(back, make, why):
    result, output = back(source := make())
    assert (result.status.value, output) == ("copied", source) and why in result.message


def test_a_dicomdir_follows_its_files_back(cli):
    shutil.copytree(Path(pydicom.__file__).parent / "data/test_files/dicomdirtests", "in")
    assert cli("transcode", "in", "archive", "--exclude", "TINY_ALPHA", "--device", "cpu").status == 0
    assert cli("transcode", "archive", "back", "--decompress", "--device", "cpu").status == 0
    assert {each.ReferencedTransferSyntaxUIDInFile for each in FileSet("back/DICOMDIR")} == {
        uid.ExplicitVRLittleEndian
    }


def test_named_files(cli):
    plant(".", {"a.dcm": dicom(GREY, uid.JPEG2000Lossless, 12), "b.jpg": JPEG})
    result = cli("transcode", "a.dcm", "b.jpg", "out", "--decompress", "--device", "cpu")
    assert (result.status, list(contents("out"))) == (1, ["a.dcm"])
    assert "error: b.jpg: only DICOM is decompressed, and this is a JPEG file" in result.err
    result = cli("transcode", "a.dcm", "c.dcm", "--decompress", "--step", "0.1")
    assert result.status == 2 and "cannot be given with --decompress" in result.err


@pytest.mark.parametrize(
    "text", [b"Created by GDCM/OpenJPEG version 2.5.0", b"Created by Grok     version 2.3.0", b"Lavc61.3"]
)
def test_an_encoders_signature_is_not_listed_as_a_comment(back, text):
    stream = CODERS[uid.JPEGLosslessSV1](GREY[0], 12)
    signed = stream[:2] + b"\xff\xfe" + (2 + len(text)).to_bytes(2) + text + stream[2:]
    result, _ = back(dicom(GREY[:1], uid.JPEGLosslessSV1, 12, [signed]))
    assert (result.status.value, result.message) == ("transcoded", "")
