"""The order, geometry and rescaling of a volume, and which files belong to it."""

import io
import os
import pickle
import re

import numpy as np
import pytest

pytest.importorskip("pydicom")

from image.dicoms import dataset, dicom, item, parsed
from image.samples import assert_close, picture
from pydicom import uid
from toy_backend import ToyBackend

from inbounds import image
from inbounds.image.containers.dicom import frame_batch
from inbounds.runtime.device import registry

SLICES = np.stack([picture(seed, (24, 20), 12, signed=True) for seed in range(5)])
SAGITTAL = [0, 1, 0, 0, 0, -1]  # Its normal points down the x axis.
SHUFFLED = [3, 0, 4, 2, 1]
SYNTAXES = [uid.JPEG2000Lossless, uid.ExplicitVRLittleEndian, uid.JPEGLosslessSV1] * 2


def slice_at(index, **attributes):
    """Neither its instance number nor any one coordinate ascends with `index`."""
    usual = {
        "ImagePositionPatient": [10 - 2.5 * index, 0, index % 2],
        "ImageOrientationPatient": SAGITTAL,
        "InstanceNumber": SHUFFLED[index],
        "PixelSpacing": [0.5, 0.75],
        "SliceThickness": 4,
        "RescaleSlope": 1 + index / 2,
        "RescaleIntercept": -1000 + index,
    }
    return dicom(SLICES[index : index + 1], SYNTAXES[index], 12, **usual | attributes)


@pytest.fixture
def folder(tmp_path):
    for index, number in enumerate(SHUFFLED):
        (tmp_path / f"IM{number}").write_bytes(slice_at(index))
    return tmp_path


def test_a_series_is_one_batch_sorted_along_the_normal(folder, device, monkeypatch):
    batches, decode = [], frame_batch.decode_files
    monkeypatch.setattr(
        frame_batch, "decode_files", lambda b, *a, **k: batches.append(len(b.shapes)) or decode(b, *a, **k)
    )
    volume = image.read_dicom(sorted(folder.iterdir()), device)
    assert_close(np.asarray(volume), SLICES)
    assert batches == [3]  # The other two are not compressed.
    assert (volume.spacing, volume.photometric_interpretation) == ((2.5, 0.5, 0.75), "MONOCHROME2")
    assert (volume.shape, volume.dtype, len(volume)) == (SLICES.shape, np.int16, 5)
    assert volume.positions[:, 0].tolist() == [10, 7.5, 5, 2.5, 0]
    assert volume.orientation.tolist() == SAGITTAL
    assert volume.sources == tuple((str(folder / f"IM{number}"), 0) for number in SHUFFLED)
    assert [(each.InstanceNumber, "PixelData" in each) for each in volume.datasets] == [
        (number, False) for number in SHUFFLED
    ]


def test_a_device_whose_work_runs_only_when_it_is_waited_for(monkeypatch):
    """The buffers of uploads must outlive them, also when native frames go in several batches."""
    monkeypatch.setattr(registry, "BACKENDS", dict(registry.BACKENDS))
    monkeypatch.setattr(registry, "ACCELERATORS", [])
    monkeypatch.setattr(frame_batch, "_NATIVE_BATCH_BYTES", 1)
    registry.register(ToyBackend())
    for syntax in (uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian):
        assert_close(image.read_dicom(dicom(SLICES, syntax), "toy").numpy(), SLICES)


def test_each_frame_has_its_own_slope_and_intercept(folder, device):
    index = np.arange(5).reshape(-1, 1, 1)
    pixels = image.read_dicom(folder, device, rescale=True).numpy()
    assert pixels.dtype == np.float32
    np.testing.assert_array_equal(pixels, SLICES * (1 + index / 2) - 1000 + index)
    np.testing.assert_array_equal(image.read_dicom(dicom(SLICES), device, rescale=True), SLICES)
    with pytest.raises(image.DecodeError, match="Modality LUT"):
        image.read_dicom(dicom(SLICES, ModalityLUTSequence=item(ModalityLUTType="HU")), rescale=True)


def test_functional_groups(device):
    own = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[-3 * place, 0, 0]),
            PixelValueTransformationSequence=item(RescaleSlope=1 + place, RescaleIntercept=-place),
        )[0]
        for place in SHUFFLED
    ]
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=SAGITTAL),
        PixelMeasuresSequence=item(PixelSpacing=[1, 2]),
    )
    groups = {"PerFrameFunctionalGroupsSequence": own, "SharedFunctionalGroupsSequence": shared}
    volume = image.read_dicom(
        dicom(SLICES[SHUFFLED], uid.JPEG2000Lossless, 12, **groups), device, rescale=True
    )
    index = np.arange(5).reshape(-1, 1, 1)
    np.testing.assert_array_equal(volume, SLICES * (1 + index) - index)
    assert (volume.spacing, [number for _, number in volume.sources]) == ((3, 1, 2), [1, 4, 3, 0, 2])


@pytest.mark.parametrize(
    ("wanted", "indices", "gap"),
    [(1, [1], 4), (-1, [4], 4), (slice(0, 5, 2), [0, 2, 4], 5), (np.array([3, 0, 1]), [3, 0, 1], None)],
)
def test_frames_are_chosen_after_sorting(folder, wanted, indices, gap):
    volume = image.read_dicom(folder, frames=wanted)
    assert_close(volume.pixels, SLICES[indices])
    assert volume.spacing[0] == gap


@pytest.mark.parametrize(("wanted", "error"), [(5, IndexError), ([], ValueError), (1.5, TypeError)])
def test_frames_that_are_not_there(folder, wanted, error):
    with pytest.raises(error, match="frame"):
        image.read_dicom(folder, frames=wanted)


def test_a_missing_slice_leaves_the_spacing_unknown(folder):
    (folder / "IM4").unlink()
    assert image.read_dicom(folder).spacing == (None, 0.5, 0.75)


def test_without_positions_the_instance_numbers_decide():
    volume = image.read_dicom([dicom(SLICES[n : n + 1], InstanceNumber=8 + n) for n in SHUFFLED])
    assert_close(volume.pixels, SLICES)
    assert (volume.spacing, volume.positions) == ((None, None, None), None)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (
            slice_at(0, SeriesInstanceUID="2.25.2"),
            r'mix of 2 series.*series="2\.25\.1" has 5.*series="2\.25\.2" has 1, such as .*IM9',
        ),
        (dicom(SLICES[:1, :10]), r"IM9: request: its frames are 20 x 10 x 1 MONOCHROME2, but"),
        (slice_at(0, PhotometricInterpretation="MONOCHROME1"), "IM9.*MONOCHROME1"),
        (None, "IM9: request: it is a copy of .*IM0"),
        (b"", "IM9: truncated: the input is empty"),
        (b"<html>404</html>", "IM9: unsupported: this is HTML"),
    ],
    ids=["series", "size", "polarity", "copy", "empty", "html"],
)
def test_a_file_that_does_not_belong_is_an_error(folder, contents, cause):
    (folder / "IM9").write_bytes((folder / "IM0").read_bytes() if contents is None else contents)
    with pytest.raises(image.DecodeError, match=cause):
        image.read_dicom(folder)


@pytest.mark.parametrize(
    ("keyword", "series"),
    [
        ("PatientID", "2.25.1"),
        ("StudyInstanceUID", ""),
        ("SeriesNumber", ""),
        ("FrameOfReferenceUID", "2.25.1"),
    ],
)
def test_slices_that_differ_in_their_owner_are_a_mix(keyword, series):
    def read(values, **options):
        slices = [slice_at(n, SeriesInstanceUID=series, **{keyword: v}) for n, v in enumerate(values)]
        return image.read_dicom(slices, **options)

    with pytest.raises(image.DecodeError, match=f"a mix of 2 .*, by {keyword}"):
        read("11122")
    assert len(read(["1", "1", "", "1", "1"])) == 5
    if keyword == "FrameOfReferenceUID":
        assert len(read("12345")) == len(read("11122", frames="all")) == 5


def test_a_folder_may_hold_other_things(folder):
    (folder / "more").mkdir()
    (folder / "IM0").rename(folder / "more" / "coupe n° 1.JPG")
    report = dataset(SLICES, SOPClassUID=uid.BasicTextSRStorage, SeriesInstanceUID="2.25.3")[:0x00280000]
    report.save_as(folder / "report.dcm", implicit_vr=True)
    for name, contents in {"README": b"Scans", "index.html": b"<html>", "._IM1": b"\0\5\26\7"}.items():
        (folder / name).write_bytes(contents)
    assert_close(image.read_dicom(folder).pixels, SLICES)
    (folder / "none").mkdir()
    with pytest.raises(image.DecodeError, match="holds no DICOM image"):
        image.read_dicom(folder / "none")


def test_slices_in_a_linked_folder_are_found_once(folder, tmp_path_factory):
    (folder / "IM3").rename((elsewhere := tmp_path_factory.mktemp("elsewhere")) / "IM3")
    for name, target in {"more": elsewhere, "again": elsewhere, "here": ".", "up": ".."}.items():
        (folder / name).symlink_to(target)
    assert_close(image.read_dicom(folder).pixels, SLICES)


def test_every_kind_of_input():
    kinds = bytes, io.BytesIO, parsed, memoryview, lambda data: np.frombuffer(data, np.uint8)
    assert_close(image.read_dicom(kind(slice_at(n)) for n, kind in enumerate(kinds)).pixels, SLICES)
    for kind in kinds:
        assert_close(image.read_dicom(kind(slice_at(0))).pixels, SLICES[:1])


def test_a_volume_goes_to_other_libraries_and_processes(folder):
    volume = image.read_dicom(folder)
    assert np.shares_memory(np.from_dlpack(volume), np.asarray(volume))
    copy = pickle.loads(pickle.dumps(volume))
    assert_close(copy[1:], SLICES[1:])
    assert (copy.spacing, copy.datasets) == (volume.spacing, volume.datasets)


AXIAL, CORONAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1]


def axial(z, number, **attributes):
    """A slice whose samples are its instance number."""
    usual = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": AXIAL, "InstanceNumber": number}
    return dataset(np.full((1, 4, 4), number, np.int16), **usual | attributes)


def numbers_in(volume):
    return volume.numpy()[:, 0, 0].tolist()


def choices_for(files, cause):
    """The volumes that the error for a mix offers."""
    with pytest.raises(image.DecodeError, match=f"a mix of .* volumes, by {cause};") as caught:
        image.read_dicom(files)
    assert caught.value.kind == "request"
    choices = re.findall(r"frames=(slice\(.*?\)|\[.*?\]) has", caught.value.cause)
    return [image.read_dicom(files, frames=eval(choice)) for choice in choices]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "a localiser"),
        ({"ImageOrientationPatient": CORONAL}, "ImageOrientationPatient"),
        ({"ImageOrientationPatient": None}, "ImageOrientationPatient"),
        ({"ImagePositionPatient": None}, "a missing position"),
    ],
)
def test_another_kind_of_image_is_not_a_slice(attributes, cause):
    files = [axial(8, 1, **attributes), *(axial(6 - 2 * n, n + 2) for n in range(4))]
    volume, other = choices_for(files, cause)
    assert (numbers_in(volume), numbers_in(other)) == ([5, 4, 3, 2], [1])
    assert (volume.spacing[0], volume.orientation.tolist()) == (2, AXIAL)
    assert len(image.read_dicom(files, frames="all")) == 5


@pytest.mark.parametrize(
    ("keyword", "values", "offset", "cause"),
    [
        ("SeriesNumber", (1, 1), 0, "repeated positions"),
        ("SeriesNumber", (1, 1), 0.01, "repeated positions"),
        ("EchoNumbers", (1, 2), 0, "EchoNumbers"),
        ("EchoTime", (2.3, 4.6), 1, "EchoTime"),
        ("TemporalPositionIdentifier", (1, 2), 6, "TemporalPositionIdentifier"),
        ("AcquisitionNumber", (1, 2), 0.4, "AcquisitionNumber"),
    ],
)
def test_a_second_phase_is_not_mixed_in(keyword, values, offset, cause):
    files = [
        axial(2 * n + offset * phase, 3 * phase + n, **{keyword: values[phase]})
        for phase in range(2)
        for n in range(3)
    ]
    assert list(map(numbers_in, choices_for(files, cause))) == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(image.DecodeError, match="a mix of 2"):
        image.read_dicom(files, frames=[0, -1], partial=True)


def test_phases_in_one_file():
    frames = np.arange(6, dtype=np.int16).reshape(6, 1, 1)
    own = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, n % 3]),
            FrameContentSequence=item(TemporalPositionIndex=n // 3 + 1),
        )[0]
        for n in range(6)
    ]
    enhanced = dicom(frames, PerFrameFunctionalGroupsSequence=own, ImageOrientationPatient=AXIAL)
    gated = dicom(frames, SliceVector=[1, 2, 3] * 2)
    for data, cause in ((enhanced, "TemporalPositionIndex"), (gated, "repeats in SliceVector")):
        assert list(map(numbers_in, choices_for(data, cause))) == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: axial(n + n // 3 / 2, n, AcquisitionNumber=n // 3),
        lambda n: axial(n, n, AcquisitionNumber=n % 2, EchoTime=90 + n / 10),
        lambda n: axial(0, n, TemporalPositionIdentifier=n),
        lambda n: axial(0, n, ImageOrientationPatient=[*np.round([np.cos(n), np.sin(n)], 6), 0, 0, 0, 1]),
        lambda n: axial(n, n, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        lambda n: axial(n / 200, n),
    ],
    ids=["slabs", "interleaved", "cine", "rotation", "localisers", "thin"],
)
def test_what_is_not_a_mix(make):
    assert numbers_in(image.read_dicom(map(make, (3, 0, 5, 4, 2, 1)))) == list(range(6))


@pytest.mark.parametrize("name", ["LOCKFILE", "empty.dcm", "session_01"])
def test_an_empty_file_is_passed_over_unless_a_slice_is_missing(folder, name):
    (folder / name).touch()
    assert_close(image.read_dicom(folder).pixels, SLICES)
    (folder / "IM2").unlink()
    with pytest.raises(image.DecodeError, match=f"{name}: truncated: the input is empty; it may be a lost"):
        image.read_dicom(folder)
    volume = image.read_dicom(folder, partial=True)
    assert_close(volume.pixels, SLICES[[0, 1, 2, 4]])
    assert [error.filename for error in volume.errors] == [str(folder / name)]


@pytest.mark.parametrize("contents", [b"", bytes(4096)], ids=["empty", "zeros"])
def test_a_lost_first_slice_is_known_by_its_name(folder, contents):
    (folder / "IM3").write_bytes(contents)
    with pytest.raises(image.DecodeError, match=r"IM3: .* may be a lost slice"):
        image.read_dicom(folder)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_and_looping_links_do_not_hang(folder):
    for name in ("pipe", "pipe.dcm"):
        os.mkfifo(folder / name)
    (folder / "here").symlink_to("there")
    (folder / "there").symlink_to("here")
    assert_close(image.read_dicom(folder).pixels, SLICES)
    with pytest.raises(OSError, match="pipe or a device"):
        image.read_dicom(folder / "pipe.dcm")
    for make, cause in ((os.mkfifo, "a pipe"), (lambda path: path.symlink_to(path), "leads nowhere")):
        make(folder / "IM5")
        with pytest.raises(image.DecodeError, match=f"IM5: .*{cause}"):
            image.read_dicom(folder)
        (folder / "IM5").unlink()


@pytest.mark.parametrize(
    "kind", [uid.BasicTextSRStorage, uid.MediaStorageDirectoryStorage, uid.RTDoseStorage]
)
def test_a_cut_file_is_passed_over_only_if_it_cannot_be_an_image(folder, kind):
    data = dicom(SLICES, SOPClassUID=kind)
    (folder / "other").write_bytes(data[: data.index(b"Doe^")])
    if kind == uid.RTDoseStorage:
        with pytest.raises(image.DecodeError, match="other: truncated"):
            image.read_dicom(folder)
    else:
        assert_close(image.read_dicom(folder).pixels, SLICES)
