"""`read_dicom` and pydicom's plug-in give the right values, wherever header and codestream disagree."""

import io

import numpy as np
import pytest
from harness import run_script

pydicom = pytest.importorskip("pydicom")

from image import jpegs, peers  # noqa: E402
from image.dicoms import CODERS, dataset, dicom, mutations, parsed, saved, through, words  # noqa: E402
from image.samples import assert_close, picture, to_rgb  # noqa: E402
from pydicom import encaps, uid  # noqa: E402
from pydicom.pixels import get_decoder  # noqa: E402

from inbounds import image  # noqa: E402
from inbounds.plugins import pydicom as plugin  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

SHAPE = 24, 20
SIGNED = np.stack([picture(seed, SHAPE, 12, signed=True) for seed in range(3)])
UNSIGNED = np.stack([picture(seed, SHAPE, 12) for seed in range(3)])
COLOUR = np.stack([picture(seed, (*SHAPE, 3)) for seed in range(2)])
CONVERTED = to_rgb(COLOUR).astype(np.uint8)
LOSSLESS = [*uid.UncompressedTransferSyntaxes, uid.JPEGLosslessSV1, uid.JPEG2000Lossless, uid.HTJ2KLossless]
LOSSY = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEG2000, uid.HTJ2K


@pytest.fixture
def both(device):
    """Asserts what `read_dicom` gives, and pydicom with our plug-in."""

    def check(data, expected, tolerance=0, note=""):
        volume = image.read_dicom(data, device)
        assert volume.device.startswith(device)
        for pixels in (np.asarray(volume), through("inbounds", data)):
            assert_close(pixels, expected, tolerance, note)
            assert pixels.dtype == expected.dtype, note
        return volume

    plugin.enable(device)
    yield check
    plugin.disable()


def test_the_corpus_matches_pylibjpeg(corpus, both):
    paths = sorted((corpus / "dicom").iterdir())
    assert len(paths) >= 15
    for path in paths:
        data = path.read_bytes()
        tolerance = 2 * (parsed(data).file_meta.TransferSyntaxUID in LOSSY)
        both(data, through("pylibjpeg", data), tolerance, path.name)


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_lossless_syntaxes(both, syntax):
    for frames, bits, colours in (
        (SIGNED, 12, "MONOCHROME2"),
        (UNSIGNED, 12, "MONOCHROME2"),
        (COLOUR, 8, "RGB"),
    ):
        assert both(dicom(frames, syntax, bits), frames).photometric_interpretation == colours


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLosslessSV1])
@pytest.mark.parametrize("precision", [12, 16])
def test_an_unsigned_stream_under_a_signed_header(both, syntax, precision):
    """With 16 bits, some writers extend the sign and some do not."""
    assert SIGNED.min() < 0
    for bits in {12, precision}:
        streams = [CODERS[syntax](words(frame, bits), precision) for frame in SIGNED]
        both(dicom(SIGNED, syntax, 12, streams), SIGNED)


def test_a_signed_stream_under_an_unsigned_header(both):
    streams = [peers.part1(frame, bitspersample=12) for frame in SIGNED]
    both(dicom(UNSIGNED, uid.JPEG2000Lossless, 12, streams), words(SIGNED, 12))


@pytest.mark.parametrize("stored", [10, 16])
def test_jpeg_2000_has_its_own_depth(both, stored):
    streams = [peers.part1(frame, bitspersample=12) for frame in SIGNED]
    both(dicom(SIGNED, uid.JPEG2000Lossless, stored, streams), SIGNED)


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLosslessSV1])
def test_a_stream_of_bytes_under_a_header_of_words(both, syntax):
    small = COLOUR[..., 0].copy()
    streams = [CODERS[syntax](frame, 8) for frame in small]
    both(dicom(small.astype(np.uint16), syntax, 8, streams), small.astype(np.uint16))


def test_a_stream_deeper_than_bits_allocated_is_never_cut_down(both):
    streams = [peers.part1(frame, bitspersample=12) for frame in UNSIGNED]
    data = dicom(UNSIGNED.astype(np.uint8), uid.JPEG2000Lossless, 8, streams)
    assert_close(image.read_dicom(data).pixels, UNSIGNED)
    with pytest.raises(RuntimeError, match="12 bits do not fit BitsAllocated"):
        through("inbounds", data)


def test_unused_bits_are_not_part_of_a_value(both, device):
    overlaid = (words(SIGNED, 12) | 0x4000).view(np.int16)
    both(dicom(overlaid, bits=12), SIGNED)
    streams = [CODERS[uid.JPEGLosslessSV1](frame, 16) for frame in overlaid]
    both(dicom(overlaid, uid.JPEGLosslessSV1, 12, streams), SIGNED)
    assert_close(image.read_dicom(dicom(SIGNED << 4, bits=12, HighBit=15), device).numpy(), SIGNED)


@pytest.mark.parametrize("label", ["RGB", "YBR_FULL", "YBR_RCT", "YBR_ICT"])
def test_a_colour_transform_is_undone_once_whatever_the_label(both, label):
    streams = [peers.part1(frame, mct=True) for frame in COLOUR]
    volume = both(dicom(COLOUR, uid.JPEG2000Lossless, 8, streams, PhotometricInterpretation=label), COLOUR)
    assert volume.photometric_interpretation == "RGB"


@pytest.mark.parametrize("label", ["RGB", "YBR_RCT", "YBR_FULL"])
def test_without_a_transform_only_ybr_full_is_converted(both, label):
    streams = [peers.part1(frame, mct=False) for frame in COLOUR]
    data = dicom(COLOUR, uid.JPEG2000Lossless, 8, streams, PhotometricInterpretation=label)
    both(data, CONVERTED if label == "YBR_FULL" else COLOUR, int(label == "YBR_FULL"))


@pytest.mark.parametrize("label", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("options", [{"subsampling": 1}, {"subsampling": 0}, {"keep_rgb": True}])
def test_the_markers_of_a_jpeg_stream_outrank_the_label(both, label, options):
    streams = [jpegs.pillow(frame, quality=95, **options) for frame in COLOUR]
    data = dicom(COLOUR, uid.JPEGBaseline8Bit, 8, streams, PhotometricInterpretation=label)
    both(data, np.stack([jpegs.libjpeg(stream) for stream in streams]), 1)


def test_a_jpeg_stream_without_markers_is_as_labelled(both):
    marked = [CODERS[uid.JPEGBaseline8Bit](frame, 8) for frame in COLOUR]
    streams = [jpegs.without(stream, 0xE0) for stream in marked]
    rgb = np.stack([jpegs.libjpeg(stream) for stream in marked])
    both(dicom(COLOUR, uid.JPEGBaseline8Bit, 8, streams, PhotometricInterpretation="YBR_FULL"), rgb, 1)
    data = dicom(COLOUR, uid.JPEGBaseline8Bit, 8, streams)
    assert_close(to_rgb(both(data, through("pylibjpeg", data), 1).numpy()), rgb, 1)


def test_planes_and_ycbcr_without_compression(both):
    both(dicom(COLOUR, PlanarConfiguration=1), COLOUR)
    both(dicom(COLOUR, PhotometricInterpretation="YBR_FULL"), CONVERTED, 1)
    both(dicom(COLOUR, uid.JPEG2000Lossless, PlanarConfiguration=1), COLOUR)


def test_floats_and_single_bits(device):
    made = dataset(SIGNED.astype(np.float32) / 3)
    made.FloatPixelData = made.PixelData
    del made.PixelData, made.BitsStored, made.HighBit, made.PixelRepresentation
    np.testing.assert_array_equal(image.read_dicom(saved(made), device), SIGNED.astype(np.float32) / 3)
    mask = (SIGNED > 0).astype(np.uint8)
    packed = np.packbits(mask, bitorder="little").tobytes()
    assert_close(
        image.read_dicom(dicom(mask, bits=1, BitsAllocated=1, PixelData=packed), device).numpy(), mask
    )


def test_frames_in_fragments_and_in_jp2_files():
    streams = [peers.part1(frame, bitspersample=12) for frame in SIGNED]
    made = dataset(SIGNED, uid.JPEG2000Lossless, 12)
    made.PixelData = encaps.encapsulate(streams, fragments_per_frame=3, has_bot=False)
    assert_close(image.read_dicom(saved(made)).pixels, SIGNED)
    files = [image.encode(frame, "j2k", bits=12, container="file") for frame in SIGNED]
    assert_close(image.read_dicom(dicom(SIGNED, uid.JPEG2000Lossless, 12, files)).pixels, SIGNED)


def test_a_file_without_preamble_or_meta_information():
    made, file = dataset(SIGNED), io.BytesIO()
    del made.file_meta
    pydicom.dcmwrite(file, made, implicit_vr=True)
    assert b"DICM" not in file.getvalue()
    assert_close(image.read_dicom(file.getvalue()).pixels, SIGNED)


@pytest.mark.parametrize(
    ("syntax", "attributes", "kind", "cause"),
    [
        (
            uid.JPEG2000Lossless,
            {"Rows": 25},
            "damaged",
            "has 20 x 24 x 1 samples, but the header says 20 x 25",
        ),
        (uid.JPEG2000Lossless, {"NumberOfFrames": 4}, "damaged", "NumberOfFrames is 4, but there are 3"),
        (uid.JPEG2000Lossless, {"streams": [b"<html>"] * 3}, "unsupported", "frame 0: this is HTML"),
        (uid.RLELossless, {"streams": [b"ab"] * 3}, "truncated", "RLE frame ends inside its header"),
        (uid.ExplicitVRLittleEndian, {"NumberOfFrames": 4}, "truncated", "2,880 of its 3,840 bytes"),
        (uid.ExplicitVRLittleEndian, {"Columns": None}, "damaged", "no Columns"),
        (uid.ExplicitVRLittleEndian, {"PixelRepresentation": 2}, "damaged", "the sign is unknown"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, syntax, attributes, kind, cause):
    (path := tmp_path / "scan.dcm").write_bytes(dicom(SIGNED, syntax, 12, **attributes))
    with pytest.raises(image.DecodeError, match=cause) as caught:
        image.read_dicom(path)
    assert (caught.value.kind, caught.value.filename) == (kind, str(path))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless])
def test_every_cut_is_an_error(syntax):
    data = dicom(SIGNED[:1, :6, :6].copy(), syntax, 12)
    for size in range(0, len(data) - 8, 3):  # The last eight may be a delimiter, after whole frames.
        with pytest.raises(image.DecodeError):
            image.read_dicom(data[:size])


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.JPEG2000Lossless])
def test_damaged_elements_give_a_volume_or_a_decode_error(syntax):
    place = {"ImagePositionPatient": [0, 0, 1], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    data = dicom(SIGNED[:1], syntax, 12, PixelSpacing=[1, 1], RescaleSlope=2, **place)
    outcomes = set()
    for changed in mutations(data, 200, seed=1):
        try:
            outcomes.add(type(image.read_dicom(changed, rescale=True)))
        except image.DecodeError as error:
            outcomes.add(type(error))
    assert outcomes == {image.Volume, image.DecodeError}


def test_the_plugin_is_tried_first_and_only_while_it_is_enabled(monkeypatch):
    calls, decode = [], plugin.decode_images
    monkeypatch.setattr(plugin, "decode_images", lambda *args: calls.append(1) or decode(*args))
    data = dicom(SIGNED, uid.JPEG2000Lossless, 12)
    before = get_decoder(uid.JPEG2000Lossless).available_plugins
    assert "pylibjpeg" in before and "inbounds" not in before
    plugin.enable()
    plugin.enable()
    try:
        assert_close(parsed(data).pixel_array, SIGNED)
    finally:
        plugin.disable()
    assert_close(parsed(data).pixel_array, SIGNED)
    assert (len(calls), get_decoder(uid.JPEG2000Lossless).available_plugins) == (3, before)


def test_pydicoms_own_options_work_through_the_plugin(both):
    data = dicom(COLOUR, uid.JPEGBaseline8Bit, PhotometricInterpretation="YBR_FULL")
    assert_close(through("inbounds", data, raw=True), through("pylibjpeg", data, raw=True), 1)
    made = parsed(dicom(SIGNED, uid.JPEG2000Lossless, 12))
    assert_close(pydicom.pixels.pixel_array(made, index=2, decoding_plugin="inbounds"), SIGNED[2])
    made.decompress(decoding_plugin="inbounds")
    assert made.PixelData == SIGNED.tobytes()


def test_without_pydicom_the_extra_is_named(tmp_path):
    script = """
        import sys
        sys.modules["pydicom"] = None
        from inbounds import image
        try:
            image.read_dicom("scan.dcm")
        except ImportError as error:
            print(error)
    """
    assert "needs the extra inbounds[dicom]" in run_script(tmp_path, script).stdout
