"""The colours of DICOM frames, through `read_dicom` and through the plug-in on each version of pydicom."""

import numpy as np
import pytest

pytest.importorskip("pydicom")

from image import jpegs, peers
from image.dicoms import CODERS, dicom, parsed, through
from image.samples import assert_close, picture, to_rgb
from pydicom import encaps, uid
from pydicom.pixels import convert_color_space, iter_pixels
from pydicom.pixels.decoders.base import DecodeRunner

from inbounds import image
from inbounds.plugins import pydicom as plugin

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

COLOUR = np.stack([picture(seed, (24, 20, 3)) for seed in range(2)])
CONVERTED = to_rgb(COLOUR).astype(np.uint8)
JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
PLAIN = [peers.part1(frame, mct=False) for frame in COLOUR]
TRANSFORMED = [peers.part1(frame, mct=True) for frame in COLOUR]


@pytest.fixture(autouse=True)
def enabled():
    plugin.enable()
    yield
    plugin.disable()


def lossless_with_jfif(frame):
    """The samples as they are, in components numbered 1, 2 and 3."""
    stream = bytearray(jpegs.without(CODERS[uid.JPEGLosslessSV1](frame, 8), 0xEE))
    start, scan = stream.index(b"\xff\xc3"), stream.index(b"\xff\xda")
    stream[start + 10 : start + 19 : 3] = stream[scan + 5 : scan + 11 : 2] = b"\1\2\3"
    return bytes(stream[:2] + JFIF + stream[2:])


class FrameRunner:
    """Stands in for the runner of pydicom 3.1, which takes what a frame is only from that frame's options."""

    def __init__(self, dataset, index):
        self.index, self.options, self.transfer_syntax = index, {}, dataset.file_meta.TransferSyntaxUID
        self.rows, self.columns, self.samples_per_pixel = (
            dataset.Rows,
            dataset.Columns,
            dataset.SamplesPerPixel,
        )
        self.bits_allocated, self.bits_stored, self.pixel_representation = (
            dataset.BitsAllocated,
            dataset.BitsStored,
            0,
        )
        self.photometric_interpretation, self.pixel_dtype = dataset.PhotometricInterpretation, np.dtype("u1")
        self.frame_options = {
            "bits_allocated": dataset.BitsAllocated,
            "photometric_interpretation": dataset.PhotometricInterpretation,
            "planar_configuration": dataset.get("PlanarConfiguration", 0),
        }

    def get_option(self, name, default=None):
        return self.options.get(name, default)

    def set_option(self, name, value):
        self.options[name] = value

    def set_frame_option(self, index, name, value):
        assert index == self.index
        self.frame_options[name] = value


def through_frame_runners(data):
    dataset, frames = parsed(data), []
    for index, stream in enumerate(encaps.generate_frames(dataset.PixelData)):
        runner = FrameRunner(dataset, index)
        samples = np.frombuffer(plugin.decode_frame(stream, runner), np.uint8)
        told = runner.frame_options
        assert (told["planar_configuration"], told["bits_allocated"]) == (0, 8)
        assert told["decoding_plugin"] == "inbounds" and not told.keys() & runner.options.keys()
        samples = samples.reshape(dataset.Rows, dataset.Columns, -1).squeeze()
        is_ycbcr = told["photometric_interpretation"].startswith("YBR_FULL")
        frames.append(convert_color_space(samples, "YBR_FULL", "RGB") if is_ycbcr else samples)
    return np.stack(frames)


def assert_all_give(data, expected, tolerance=0):
    volume = image.read_dicom(data)
    assert volume.photometric_interpretation == "RGB"
    one_by_one = np.stack(list(iter_pixels(parsed(data), decoding_plugin="inbounds")))
    for pixels in (volume.pixels, through("inbounds", data), one_by_one, through_frame_runners(data)):
        assert_close(pixels, expected, tolerance)


@pytest.mark.parametrize("label", ["RGB", "YBR_FULL"])
def test_jfif_does_not_outrank_the_label_of_lossless_jpeg(label):
    streams = list(map(lossless_with_jfif, COLOUR))
    data = dicom(COLOUR, uid.JPEGLosslessSV1, 8, streams, PhotometricInterpretation=label)
    assert_all_give(data, *((COLOUR, 0) if label == "RGB" else (CONVERTED, 1)))


@pytest.mark.parametrize("label", ["RGB", "YBR_ICT", "YBR_RCT", "YBR_FULL_422"])
def test_subsampled_jpeg_2000_is_ycbcr_under_any_label(label):
    y, x = np.mgrid[:24, :20]
    source = np.stack([20 + 4 * x, 200 - 5 * y, 60 + 2 * (x + y)], -1).astype(np.uint8)
    stream = image.transcode(jpegs.pillow(source, quality=98, subsampling=1), "htj2k", container="raw")
    found = image.info(stream)
    assert (found.container, found.components[1].subsampling) == (None, (2, 1))
    data = dicom([source] * 2, uid.HTJ2K, 8, [stream] * 2, PhotometricInterpretation=label)
    assert_all_give(data, np.stack([source] * 2), 8)


@pytest.mark.parametrize("label", ["RGB", "YBR_FULL", "YBR_RCT"])
def test_planes_and_transforms_are_told_to_each_version(label):
    attributes = {"PhotometricInterpretation": label, "PlanarConfiguration": 1}
    assert_all_give(dicom(COLOUR, uid.JPEG2000Lossless, 8, TRANSFORMED, **attributes), COLOUR)


def test_frames_in_different_colour_spaces():
    data = dicom(
        COLOUR, uid.JPEG2000Lossless, 8, [TRANSFORMED[0], PLAIN[1]], PhotometricInterpretation="YBR_FULL"
    )
    for pixels in (image.read_dicom(data).pixels, through_frame_runners(data)):
        assert_close(pixels, np.stack([COLOUR[0], CONVERTED[1]]), 1)
    if not hasattr(DecodeRunner, "set_frame_option"):
        with pytest.raises(RuntimeError, match="different colour spaces"):
            through("inbounds", data)


def test_single_bits_are_told_to_be_unpacked():
    mask = COLOUR[..., 0] & 1
    data = dicom(mask, uid.JPEG2000Lossless, 1, BitsAllocated=1)
    assert_close(through_frame_runners(data), mask)


@pytest.mark.parametrize("label", ["RGB", "YBR_FULL"])
def test_color_overrules_the_file(device, label):
    native = dicom(COLOUR, PhotometricInterpretation=label)
    coded = dicom(COLOUR, uid.JPEG2000Lossless, 8, PLAIN, PhotometricInterpretation=label)
    for color, expected, tolerance in (("rgb", COLOUR, 0), ("ycbcr", CONVERTED, 1)):
        assert_close(through("inbounds", coded, color=color), expected, tolerance)
        for data in (native, coded):
            volume = image.read_dicom(data, device, color=color)
            assert_close(volume.numpy(), expected, tolerance)
            assert volume.photometric_interpretation == "RGB"
    with pytest.raises(image.DecodeError, match=r"request: .* needs three samples"):
        image.read_dicom(dicom(COLOUR[..., 0]), color="ycbcr")
    with pytest.raises(ValueError, match="color must be"):
        image.read_dicom(native, color="bgr")


def test_ycbcr_of_partial_range(device):
    """Black, white, red and blue, by the equations of PS3.3 C.7.6.3.1.2, each twice."""
    stored = np.array([[16, 128, 128], [235, 128, 128], [81, 90, 240], [41, 240, 110]], np.uint8)
    shown = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 0, 255]], np.uint8).repeat(2, 0)[
        None, None
    ]
    attributes = {
        "PhotometricInterpretation": "YBR_PARTIAL_422",
        "PixelData": stored[:, [0, 0, 1, 2]].tobytes(),
    }
    volume = image.read_dicom(dicom(shown, **attributes), device)
    assert_close(volume.numpy(), shown, 1)
    assert volume.photometric_interpretation == "RGB"
    coded = dicom(COLOUR, uid.JPEG2000Lossless, 8, PLAIN, PhotometricInterpretation="YBR_PARTIAL_422")
    assert_all_give(coded, image.read_dicom(coded, device).numpy())
    assert_close(through("inbounds", coded, as_rgb=False), COLOUR)


def test_the_number_of_samples_outranks_the_label():
    grey = image.read_dicom(dicom(COLOUR[..., 0], PhotometricInterpretation="YBR_FULL"))
    colour = image.read_dicom(dicom(COLOUR, PhotometricInterpretation="MONOCHROME2"))
    assert (grey.photometric_interpretation, colour.photometric_interpretation) == ("MONOCHROME2", "RGB")
    assert_close(grey.pixels, COLOUR[..., 0])
    assert_close(colour.pixels, COLOUR)


def test_disable_restores_pydicoms_runner():
    plugin.enable()
    plugin.disable()
    assert not hasattr(DecodeRunner.set_decoders, "__wrapped__")
