"""DICOM files whose header disagrees with their frames, or that are damaged, cut or too large."""

import io
import os
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

pytest.importorskip("pydicom")

from image import peers
from image.dicoms import CODERS, dataset, dicom, item, mutations, parsed, saved, through
from image.samples import assert_close, picture, to_rgb
from pydicom import encaps, examples, uid

from inbounds import image
from inbounds.image.containers.dicom import series
from inbounds.image.io.files import FileChangedError
from inbounds.plugins import pydicom as plugin

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

FRAMES = np.stack([picture(seed, (24, 20), 12) for seed in range(4)])
COLOUR = np.stack([picture(seed, (24, 20, 3)) for seed in range(2)])
RAMP = (np.add.outer(3 * np.arange(24), 150 * np.arange(20)) + FRAMES[0] % 8).astype(np.uint16)
NATIVE, J2K = uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless
DEFLATED = uid.DeflatedExplicitVRLittleEndian
STREAMS = [peers.part1(frame, bitspersample=12) for frame in FRAMES]
PIXEL_TAG = b"\xe0\x7f\x10\x00"


@pytest.fixture
def enabled():
    plugin.enable()
    yield
    plugin.disable()


def refusal(*arguments, **options):
    with pytest.raises(image.DecodeError) as caught:
        image.read_dicom(*arguments, **options)
    return caught.value


def peak_of(action):
    """What it gives, and the most memory that Python and NumPy held for it."""
    image.read_dicom(dicom(FRAMES))  # Imports and compilation are not the file's cost.
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def deflated(elements, repeated=b"", times=0):
    """A deflated file of FRAMES, with these bytes before its pixel data."""
    data = dicom(FRAMES, DEFLATED)
    at = 144 + int.from_bytes(data[140:144], "little")
    header, tag, pixels = zlib.decompress(data[at:], -15).partition(PIXEL_TAG)
    packer = zlib.compressobj(wbits=-15)
    start, middle = (
        packer.compress(each) + packer.flush(zlib.Z_FULL_FLUSH) for each in (header + elements, repeated)
    )
    return data[:at] + start + middle * times + packer.compress(tag + pixels) + packer.flush()


def private(vr, length):
    return struct.pack("<HH2s2xI", 0x0029, 0x1000, vr, length)


@pytest.mark.parametrize("syntax", [NATIVE, J2K, uid.JPEGLosslessSV1])
@pytest.mark.parametrize("declared", [1, 3])
def test_surplus_frames_are_given_as_pydicom_gives_them(syntax, declared):
    data = dicom(FRAMES, syntax, 12, NumberOfFrames=declared)
    assert_close(parsed(data).pixel_array, FRAMES)
    for source in (data, parsed(data)):
        assert_close(image.read_dicom(source).pixels, FRAMES)


def test_padding_is_not_a_frame():
    assert image.read_dicom(dicom(np.ones((1, 1, 1), np.uint8))).shape == (1, 1, 1)
    assert_close(image.read_dicom(dicom(FRAMES, PixelData=FRAMES.tobytes() + bytes(100))).pixels, FRAMES)


@pytest.mark.parametrize("syntax", [J2K, uid.JPEGLosslessSV1])
def test_rows_and_columns_exchanged_on_either_side(enabled, syntax):
    in_stream = dicom(RAMP[None], syntax, 12, [CODERS[syntax](RAMP.reshape(20, 24), 12)])
    assert_close(image.read_dicom(in_stream).pixels, RAMP[None])
    assert_close(through("inbounds", in_stream), RAMP[None])
    in_header = dicom(RAMP[None], syntax, 12, Rows=20, Columns=24)
    assert_close(image.read_dicom(in_header).pixels, RAMP[None])
    with pytest.raises(RuntimeError, match="the header says 24 x 20"):
        through("inbounds", in_header)


def test_encapsulation_without_its_table_or_delimiter_or_with_a_wrong_length():
    data = dicom(FRAMES, J2K, 12, STREAMS)
    table, last = data.rindex(PIXEL_TAG) + 12, data.rindex(STREAMS[-1]) - 4
    for odd in (
        data[:table] + data[table + 8 + 4 * len(FRAMES) :],
        data[:-8],
        data[:last] + struct.pack("<I", 1 << 20) + data[last + 4 :],
    ):
        assert_close(image.read_dicom(odd).pixels, FRAMES)


@pytest.mark.parametrize(
    "element",
    [b"SQ\0\0\x08\0\0\0\xfe\xff\0\xe0\0\0\0\0", b"LO\x04\0abcd", b"UL\x04\0\0\x0f\0\0", b"US\x02\0\0\x0f"],
    ids=lambda element: element[:2].decode(),
)
def test_pixel_data_whose_vr_holds_no_bytes(element):
    data = b"".join(dicom(FRAMES).partition(PIXEL_TAG)[:2]) + element
    for source in (data, parsed(data)):
        error = refusal(source)
        assert error.kind == "damaged" and f"the VR {element[:2].decode()}" in error.cause


def test_a_sign_under_a_wrong_vr_is_not_taken_for_absent():
    sign = b"\x28\0\3\1"
    data = dicom(FRAMES.view(np.int16)).replace(sign + b"US", sign + b"AT")
    assert "the sign is unknown" in refusal(data).cause


def test_a_wrong_number_of_functional_groups_loses_only_what_they_disagree_on():
    def groups(slopes):
        return [
            item(
                PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]),
                PixelMeasuresSequence=item(PixelSpacing=[2, 3]),
                PixelValueTransformationSequence=item(RescaleSlope=slope),
            )[0]
            for z, slope in enumerate(slopes)
        ]

    volume = image.read_dicom(
        dicom(FRAMES[:2], PerFrameFunctionalGroupsSequence=groups([2] * 3)), rescale=True
    )
    np.testing.assert_array_equal(volume, 2 * FRAMES[:2])
    assert (volume.positions, volume.spacing) == (None, (None, 2, 3))
    for slopes in ([1, 2, 3], [2]):
        data = dicom(FRAMES[:2], PerFrameFunctionalGroupsSequence=groups(slopes))
        assert_close(image.read_dicom(data).pixels, FRAMES[:2])
        assert "RescaleSlope is unknown" in refusal(data, rescale=True).cause


def test_invalid_geometry_is_unknown_and_costs_no_pixels():
    place = {"ImagePositionPatient": [1, 2], "ImagerPixelSpacing": [1, 1]}
    volume = image.read_dicom(dicom(FRAMES[:1], PixelSpacing=[0.5, 0.5], **place).replace(b"0.5\\", b"0,5\\"))
    assert_close(volume.pixels, FRAMES[:1])
    assert (volume.positions, volume.spacing) == (None, (None, None, None))


def test_a_dose_is_scaled_once_whatever_slope_it_has():
    dose = parsed(examples.get_path("rt_dose").read_bytes())
    wanted = dose.pixel_array * float(dose.DoseGridScaling)
    for slope in (None, 1, dose.DoseGridScaling):
        dose.RescaleSlope, dose.RescaleIntercept = slope, 0
        volume = image.read_dicom(dose, rescale=True)
        np.testing.assert_allclose(volume, wanted, 1e-12)
    assert volume.spacing == (5, 10, 10)
    for dose.RescaleSlope, dose.RescaleIntercept in ((2, 0), (1, 5)):
        assert "DoseGridScaling disagrees" in refusal(dose, rescale=True).cause


def test_a_slope_hides_no_lookup_table_and_erases_no_image():
    table = item(ModalityLUTType="HU")
    assert (
        "Modality LUT"
        in refusal(dicom(FRAMES, RescaleSlope=1, ModalityLUTSequence=table), rescale=True).cause
    )
    assert "is 0" in refusal(dicom(FRAMES, RescaleSlope=0), rescale=True).cause


def test_422_that_was_expanded_is_not_read_as_subsampled():
    data = dicom(COLOUR, PhotometricInterpretation="YBR_FULL_422")
    assert "is not subsampled" in refusal(data).cause
    assert_close(image.read_dicom(data, color="rgb").pixels, COLOUR)
    assert_close(image.read_dicom(data, color="ycbcr").pixels, to_rgb(COLOUR).astype(np.uint8), 1)


@pytest.mark.parametrize("wanted", [[1], [4, 2], [3, 4, 0]])
def test_native_frames_that_do_not_start_at_a_word(wanted):
    frames = np.random.default_rng(0).integers(0, 256, (5, 3, 5), np.uint8)
    packed = np.packbits(frames & 1, bitorder="little").tobytes()
    bits = dicom(frames, bits=1, BitsAllocated=1, PixelData=packed)
    assert_close(image.read_dicom(bits, frames=wanted).pixels, frames[wanted] & 1)
    swapped = dataset(frames, uid.ExplicitVRBigEndian)
    swapped.add_new("PixelData", "OW", np.frombuffer(frames.tobytes() + b"\0", "u2").byteswap().tobytes())
    assert_close(image.read_dicom(saved(swapped), frames=wanted).pixels, frames[wanted])


@pytest.mark.parametrize("syntax", [NATIVE, DEFLATED])
def test_a_cut_native_file_gives_its_first_samples(device, syntax):
    data = dicom(FRAMES, syntax, 12)[:-1200]
    assert refusal(data, frames=0).kind == "truncated"
    volume = image.read_dicom(data, device, partial=True)
    samples = volume.numpy().reshape(-1)
    whole = np.flatnonzero(samples)[-1]  # The last sample may have one of its bytes.
    assert len(volume) == 3 and whole > 2 * FRAMES[0].size
    assert_close(samples[:whole], FRAMES.reshape(-1)[:whole])
    assert [error.kind for error in volume.errors] == ["truncated"]


def test_a_cut_compressed_file_gives_what_decode_gives_of_its_last_frame(device):
    own = [item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, 2 * z]))[0] for z in range(4)]
    data = dicom(FRAMES, J2K, 12, STREAMS, PerFrameFunctionalGroupsSequence=own)
    start = data.index(STREAMS[2])
    assert refusal(data[: start + 400], frames=0).kind == refusal(data[: start - 8]).kind == "truncated"
    volume = image.read_dicom(data[: start + 400], device, partial=True)
    assert_close(volume.numpy(), np.stack([*FRAMES[:2], image.decode(STREAMS[2][:400], partial=True)]))
    assert volume.positions[:, 2].tolist() == [0, 2, 4]
    assert image.read_dicom(data, partial=True).errors == ()


@pytest.mark.parametrize("fragments", [1, 2])
@pytest.mark.parametrize("before", [0, 8], ids=["signature", "item"])
def test_a_destroyed_frame_keeps_its_place(device, fragments, before):
    data = dicom(FRAMES, J2K, 12, PixelData=encaps.encapsulate(STREAMS, fragments))
    at = data.index(STREAMS[1][:200]) - before
    data = data[:at] + b"junk" + data[at + 4 :]
    assert "frame 1" in refusal(data).cause
    volume = image.read_dicom(data, device, partial=True)
    assert_close(volume.numpy(), FRAMES * np.array([1, 0, 1, 1], np.uint16)[:, None, None])
    assert len(volume.errors) == 1


def test_partial_takes_the_codestreams_size_and_the_frames_that_are_there():
    for attributes in ({"Rows": 25}, {"NumberOfFrames": 2_000_000_000}):
        assert_close(
            image.read_dicom(dicom(FRAMES, J2K, 12, STREAMS, **attributes), partial=True).pixels, FRAMES
        )
    assert "this is HTML" in refusal(dicom(FRAMES, J2K, 12, [b"<html>"] * 4), partial=True).cause


def test_partial_leaves_out_files_that_give_nothing():
    files = [dicom(frame[None], InstanceNumber=number) for number, frame in enumerate(FRAMES)]
    volume = image.read_dicom([files[0], files[1][:300], b"", files[3]], partial=True)
    assert_close(volume.pixels, FRAMES[[0, 3]])
    assert [error.kind for error in volume.errors] == ["truncated"] * 2


def test_the_plugin_takes_partial_and_limits_from_pydicoms_options(enabled):
    data = dicom(FRAMES[:1], J2K, 12, [STREAMS[0][:400]])
    assert_close(
        through("inbounds", data, partial=True)[0], np.asarray(image.decode(STREAMS[0][:400], partial=True))
    )
    with pytest.raises(RuntimeError, match="truncated"):
        through("inbounds", data)
    with pytest.raises(RuntimeError, match="the limit is 100 decoded bytes"):
        through("inbounds", dicom(FRAMES, J2K, 12, STREAMS), limits=image.Limits(100))


@pytest.mark.parametrize("syntax", [NATIVE, DEFLATED, J2K])
def test_limits_bound_the_volume(syntax):
    files = [dicom(FRAMES[n : n + 2], syntax, 12, InstanceNumber=n) for n in (0, 2)]
    exact, less = image.Limits(FRAMES.nbytes), image.Limits(FRAMES.nbytes - 1)
    assert_close(image.read_dicom(files, limits=exact).pixels, FRAMES)
    assert_close(image.read_dicom(files, frames=[1, 2], limits=less).pixels, FRAMES[1:3])
    for options in ({"limits": less}, {"limits": less, "partial": True}, {"limits": exact, "rescale": True}):
        assert "bytes is too large" in refusal(files, **options).cause
    assert "4 frames are too many" in refusal(files, limits=image.Limits(tiles=3)).cause


def test_frames_share_the_limit_of_code_blocks():
    data = dicom(FRAMES, J2K, 12, STREAMS)
    needed = next(
        n
        for n in range(1, 99)
        if not isinstance(
            image.decode_batch(STREAMS[:1], errors="return", limits=image.Limits(code_blocks=n))[0], Exception
        )
    )
    limits = image.Limits(code_blocks=2 * needed)
    assert_close(image.read_dicom(data, frames=[0, 1], limits=limits).pixels, FRAMES[:2])
    assert f"its share of {2 * needed}" in refusal(data, limits=limits).cause


def test_a_large_file_costs_only_the_frames_that_are_read(tmp_path):
    header = dicom(np.zeros((1, 256, 256), np.uint8), NumberOfFrames=1024).partition(PIXEL_TAG)[0]
    with open(path := tmp_path / "large.dcm", "wb") as file:
        file.write(header + PIXEL_TAG + b"OB\0\0" + struct.pack("<I", 64 << 20))
        file.seek((64 << 20) - 1, os.SEEK_CUR)
        file.write(b"\7")
    limits = image.Limits(1 << 20)
    image.read_dicom(path, frames=0)
    volume, peak = peak_of(lambda: image.read_dicom(path, frames=-1, limits=limits))
    assert volume[0, -1, -1] == 7 and peak < 2 << 20
    error, peak = peak_of(lambda: refusal(path, limits=limits))
    assert "too large" in error.cause and peak < 2 << 20
    with open(path, "rb") as file:
        error, peak = peak_of(lambda: refusal(file, limits=limits))
    assert "too large" in error.cause and peak < 4 << 20


@pytest.mark.parametrize(
    "make",
    [
        lambda: deflated(private(b"OB", 64 << 20), bytes(1 << 20), 64),
        lambda: deflated(private(b"SQ", 1 << 20), b"\xfe\xff\0\xe0\0\0\0\0" * (1 << 17), 1),
        lambda: deflated(private(b"SQ", 0xFFFFFFFF), b"\xfe\xff\0\xe0\0\0\0\0" * (1 << 17), 1),
        lambda: dicom(FRAMES).replace(PIXEL_TAG, private(b"OB", 8 << 20) + bytes(8 << 20) + PIXEL_TAG),
        lambda: dicom(FRAMES[:1], J2K, 12, [STREAMS[0] + bytes(8 << 20)]),
    ],
    ids=["deflated bytes", "deflated items", "deflated delimited items", "element", "codestream"],
)
def test_limits_bound_what_is_not_pixels(make):
    data = make()
    error, peak = peak_of(lambda: refusal(data, limits=image.Limits(4 << 20), partial=True))
    assert "the limit is 4,194,304 decoded bytes" in error.cause and peak < 16 << 20


def test_wrong_counts_and_lengths_are_refused_without_being_believed():
    header = dicom(FRAMES).partition(PIXEL_TAG)[0]
    for data, cause in (
        (
            dicom(FRAMES, NumberOfFrames=30_000, ImagePositionPatient=[0, 0, 0]),
            "3,840 of its 28,800,000 bytes",
        ),
        (dicom(np.zeros((1, 512, 512), np.uint8), bits=1, BitsAllocated=1, Rows=1, Columns=1), "too many"),
        (header + private(b"OB", 0xFFFFFFF0) + b"ab", "ends inside the element"),
        (header + bytes(1 << 20), "zeros in place of its elements"),
        (header[:132] + bytes(1 << 20), "zeros in place of its elements"),
    ):
        error, peak = peak_of(lambda data=data: refusal(data, frames=0))
        assert cause in error.cause and peak < 2 << 20


def test_any_number_of_samples_takes_the_same_kernel():
    bands = np.arange(2 * 3 * 5000, dtype=np.uint16).reshape(1, 2, 3, 5000)
    assert_close(image.read_dicom(dicom(bands, SamplesPerPixel=5000)).pixels, bands)


def test_a_file_that_changes_between_its_header_and_its_frames(tmp_path, monkeypatch):
    (path := tmp_path / "scan.dcm").write_bytes(dicom(FRAMES))
    sort = series.stack_of
    monkeypatch.setattr(series, "stack_of", lambda *found: os.truncate(path, 1000) or sort(*found))
    with pytest.raises(FileChangedError):
        image.read_dicom(path)


@pytest.mark.parametrize("syntax", [NATIVE, J2K])
def test_damage_gives_a_volume_or_a_decode_error_with_and_without_partial(syntax):
    own = [item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]))[0] for z in range(2)]
    more = {"PerFrameFunctionalGroupsSequence": own, "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    outcomes = set()
    for number, data in enumerate(mutations(dicom(FRAMES[:2], syntax, 12, **more), 150, seed=2)):
        try:
            outcomes.add(type(image.read_dicom(io.BytesIO(data), partial=number % 2)))
        except image.DecodeError as error:
            outcomes.add(type(error))
    assert outcomes == {image.Volume, image.DecodeError}


@pytest.mark.parametrize(
    "keyword", ["ImageType", "SeriesInstanceUID", "PhotometricInterpretation", "RescaleSlope"]
)
def test_a_deep_sequence_in_the_place_of_a_value_is_never_printed(keyword):
    made = dataset(FRAMES)
    made.add_new(keyword, "LO", "mark")
    tag, nested = struct.pack("<HH", *divmod(made[keyword].tag, 1 << 16)), b""
    for _ in range(1200):
        inner = b"\xfe\xff\0\xe0" + struct.pack("<I", len(nested)) + nested
        nested = tag + b"SQ\0\0" + struct.pack("<I", len(inner)) + inner
    data = saved(made).replace(tag + b"LO\4\0mark", nested)
    if keyword in ("ImageType", "SeriesInstanceUID"):  # The pixels of a single file do not depend on them.
        assert_close(image.read_dicom(data).pixels, FRAMES)
    if keyword != "ImageType":
        assert f"{keyword} is a sequence" in refusal([data, dicom(FRAMES + 1)], rescale=True).cause


def test_a_sequence_in_the_file_meta_information():
    data = dicom(FRAMES)
    assert "is a sequence" in refusal(data[:136] + b"SQ" + bytes(6) + data[144:]).cause
