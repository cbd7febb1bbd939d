"""JPEG-LS and RLE frames in `read_dicom`, `decode` and the plug-in, against pydicom's own decoders."""

from pathlib import Path

import numpy as np
import pytest

pydicom = pytest.importorskip("pydicom")

from image import jpegls  # noqa: E402
from image.dicoms import dicom, parsed, rle, through, words  # noqa: E402
from image.samples import assert_close, host, picture  # noqa: E402
from pydicom import uid  # noqa: E402

from inbounds import image  # noqa: E402
from inbounds.plugins import pydicom as plugin  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

SYNTAXES = uid.JPEGLSLossless, uid.JPEGLSNearLossless, uid.RLELossless
SIGNED = np.stack([picture(seed, (20, 18), 12, signed=True) for seed in range(3)])
COLOUR = np.stack([picture(seed, (21, 15, 3)) for seed in range(2)])


@pytest.fixture(autouse=True)
def enabled():
    plugin.enable()
    yield
    plugin.disable()


def check(data, device, note=""):
    dataset = parsed(data)
    expected = through(
        "pydicom" if dataset.file_meta.TransferSyntaxUID == uid.RLELossless else "pylibjpeg", data
    )
    tolerance = int(dataset.PhotometricInterpretation == "YBR_FULL")  # pydicom converts in floats.
    assert_close(through("inbounds", data), expected, note=note)
    volume = image.read_dicom([data], device).pixels
    assert volume.dtype == expected.dtype, note
    assert_close(volume, expected, tolerance, note)
    assert_close(
        image.decode(data, device, frame=len(expected) - 1, stored=True), expected[-1], tolerance, note
    )


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_signs_colours_and_frames(device, syntax):
    check(dicom(SIGNED, syntax, 12), device)
    check(dicom(COLOUR, syntax, PlanarConfiguration=1), device)
    check(dicom(COLOUR, syntax, PhotometricInterpretation="YBR_FULL"), device)


def test_the_codestream_has_its_own_depth_and_layout(device):
    for frames, coded_bits, near in (SIGNED, 16, 0), (SIGNED, 16, 3), (SIGNED >> 5, 7, 0):
        streams = [jpegls.charls(words(frame, coded_bits), coded_bits, near) for frame in frames]
        check(dicom(frames, SYNTAXES[near > 0], 12, streams), device)
    planes = [jpegls.charls(frame, mode=jpegls.NONE) for frame in COLOUR]
    named = [each.replace(b"\1\x11\0\2\x11\0\3\x11", b"R\x11\0G\x11\0B\x11") for each in planes]
    for streams, label in (planes, "RGB"), (named, "YBR_FULL"):
        data = dicom(COLOUR, uid.JPEGLSLossless, streams=streams, PhotometricInterpretation=label)
        assert_close(image.read_dicom([data], device).pixels, COLOUR)
        assert_close(through("inbounds", data), COLOUR)


def test_rle_holds_whole_words(device):
    check(dicom(SIGNED.astype(np.int32) << 19, uid.RLELossless), device)
    assert_close(
        image.read_dicom([dicom(SIGNED << 4, uid.RLELossless, 12, HighBit=15)], device).pixels, SIGNED
    )
    swapped = dicom(SIGNED, uid.RLELossless, streams=[rle(frame.byteswap()) for frame in SIGNED])
    assert_close(through("inbounds", swapped, rle_segment_order="<"), SIGNED)


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.RLELossless], ids=lambda syntax: syntax.keyword)
def test_a_cut_file_is_an_error_unless_partial(device, syntax):
    data = dicom(SIGNED, syntax, 12)[:-150]
    with pytest.raises(image.DecodeError, match="ends inside frame 2"):
        image.read_dicom([data], device)
    pixels = host(image.read_dicom([data], device, partial=True).pixels)
    assert np.array_equal(pixels[:2], SIGNED[:2]) and np.array_equal(pixels[2, :3], SIGNED[2, :3])


def test_real_files(corpus, device):
    paths = [*(corpus / "more/dicom").iterdir(), *Path(pydicom.__file__).parent.glob("data/test_files/*.dcm")]
    paths = [
        each
        for each in paths
        if pydicom.dcmread(each, force=True).file_meta.get("TransferSyntaxUID") in SYNTAXES
    ]
    assert len(paths) > 25
    for path in paths:
        check(path.read_bytes(), device, path.name)
