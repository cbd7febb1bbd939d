"""`list_series` and `read_dicom(series=)` on a study as a disc holds it."""

import contextlib
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import run_script

pytest.importorskip("pydicom")

from image.dicoms import dataset, item, saved
from pydicom import encaps, examples, uid

from inbounds import image

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

AXIAL = [1, 0, 0, 0, 1, 0]


def slice_of(series, value, z, size=4, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """A slice whose samples and instance number are `value`."""
    usual = {
        "SeriesInstanceUID": f"2.25.{series}",
        "SeriesNumber": series,
        "SeriesDescription": {2: "Thorax", 3: "Thorax", 10: "Dixon"}.get(series, ""),
        "Modality": "MR",
        "InstanceNumber": value,
        "ImagePositionPatient": [0, 0, z],
        "ImageOrientationPatient": AXIAL,
    }
    return saved(dataset(np.full((1, size, size), value, np.uint16), syntax, **usual | attributes))


def phases_in_one_file():
    own = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, -(n % 3)]),
            FrameContentSequence=item(TemporalPositionIndex=n // 3 + 1),
        )[0]
        for n in range(6)
    ]
    place = {"PerFrameFunctionalGroupsSequence": own, "ImageOrientationPatient": AXIAL}
    frames = np.arange(70, 76, dtype=np.uint16).repeat(16).reshape(6, 4, 4)
    return saved(dataset(frames, SeriesInstanceUID="2.25.11", SeriesNumber=11, **place))


EXPECTED = [
    (2, "", [*range(31, 19, -1)]),
    (2, "localiser", [1]),
    (3, "", [40, 41]),
    (10, "EchoNumbers 1", [50, 52, 54]),
    (10, "EchoNumbers 2", [51, 53, 55]),
    (11, "TemporalPositionIndex 1", [72, 71, 70]),
    (11, "TemporalPositionIndex 2", [75, 74, 73]),
]


@pytest.fixture
def study(tmp_path):
    report = dataset(np.zeros((1, 1, 1), np.uint8), SOPClassUID=uid.BasicTextSRStorage, SeriesNumber=99)
    del report[0x00280000:]
    files = {
        "A/IM0": slice_of(2, 1, 0, 6, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        **{f"A/IM{n + 1}": slice_of(2, 20 + n, -n) for n in range(12)},
        **{f"B/IM{n}": slice_of(10, 50 + n, n // 2, EchoNumbers=1 + n % 2) for n in range(6)},
        **{f"C/IM{n}": slice_of(3, 40 + n, n, syntax=uid.ImplicitVRLittleEndian) for n in range(2)},
        "D/cine": phases_in_one_file(),
        "report.dcm": saved(report),
        "README.TXT": b"Start the viewer.",
    }
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    shutil.copy(examples.get_path("dicomdir"), tmp_path)
    return tmp_path


def values_in(volume):
    return volume.numpy()[:, 0, 0].tolist()


def refusal(*arguments, **options):
    with pytest.raises(image.DecodeError) as caught:
        image.read_dicom(*arguments, **options)
    return caught.value


def test_each_volume_is_listed_and_can_be_read(study, device):
    found = image.list_series(study)
    assert [(each.number, each.part) for each in found] == [each[:2] for each in EXPECTED]
    assert (found[0].uid, found[0].description, found[0].modality) == ("2.25.2", "Thorax", "MR")
    for series, (_, _, values) in zip(pickle.loads(pickle.dumps(found)), EXPECTED, strict=True):
        volume = image.read_dicom(study, device, series=series)
        assert (values_in(volume), volume.shape) == (values, series.shape)
        assert tuple(dict(volume.sources)) == series.files
        assert values_in(image.read_dicom(series, frames=-1)) == values[-1:]
    assert image.list_series(sorted(path for path in study.rglob("*") if path.is_file())) == found
    assert len(set(found)) == len(found)


def test_files_in_memory_are_listed_as_they_were_given(study):
    files = [path.read_bytes() for path in study.glob("[BC]/*")]
    found = image.list_series(files)
    assert [values_in(image.read_dicom(files, series=each)) for each in found] == [
        e[2] for e in EXPECTED[2:5]
    ]
    assert all(any(file is given for given in files) for each in found for file in each.files)


@pytest.mark.parametrize("choice", ["2.25.3", uid.UID("2.25.3"), 3, np.int64(3), "3"], ids=repr)
def test_a_series_by_its_uid_or_number(study, choice):
    assert values_in(image.read_dicom(study, series=choice)) == [40, 41]


def test_a_choice_must_leave_one_volume(study):
    assert "mix of 2 series" in refusal(study, series="Thorax").cause
    cause = refusal(study, series="Dixon").cause
    assert "by EchoNumbers" in cause and "frames=slice(1, 6, 2) has 3 (EchoNumbers 2)" in cause
    assert values_in(image.read_dicom(study, frames=slice(1, 6, 2), series="Dixon")) == [51, 53, 55]
    assert len(image.read_dicom(study, frames="all", series=10)) == 6
    for wrong in (True, 1.5, [2]):
        with pytest.raises(TypeError, match="series must be"):
            image.read_dicom(study, series=wrong)


@pytest.mark.parametrize("choice", [None, "Head", 99])
def test_the_error_lists_the_choices(study, choice):
    error = refusal(study, series=choice)
    assert error.kind == "request" and error.cause.count("series=") == 4
    assert f'series="2.25.10" (number 10, MR, "Dixon") has 6, such as {study / "B" / "IM0"}' in error.cause


def test_a_listed_series_must_still_be_there(study, monkeypatch):
    series = image.list_series(study)[2]
    monkeypatch.chdir(study)
    assert values_in(image.read_dicom(".", series=series)) == [40, 41]
    assert "not among those that were given" in refusal(study / "A", series=series).cause
    (study / "C" / "IM1").write_bytes(slice_of(4, 41, 1))
    assert "no longer of the series" in refusal(series).cause


def test_what_may_be_a_lost_slice_is_not_listed_in_silence(study):
    whole = (study / "C" / "IM1").read_bytes()
    for contents, cause in ((whole[:400], "truncated"), (b"", "lost slice"), (b"junk", "lost slice")):
        (study / "C" / "IM1").write_bytes(contents)
        with pytest.raises(image.DecodeError, match=f"IM1: .*{cause}"):
            image.list_series(study)
        assert cause in str(refusal(study, series=3))
        assert image.list_series(study, partial=True)[2].shape == (1, 4, 4)
    assert len(image.read_dicom(study, frames="all", series=10)) == 6  # The junk is in another folder.


def test_another_series_need_not_be_readable(study):
    streams = {"streams": [b"ab"], "SeriesInstanceUID": "2.25.5", "SeriesNumber": 5}
    (study / "rle").write_bytes(saved(dataset(np.zeros((1, 2, 3, 3), np.uint8), uid.RLELossless, **streams)))
    assert image.list_series(study)[3].shape == (1, 2, 3, 3)
    (study / "bad").write_bytes(slice_of(6, 0, 0, Rows=None))
    assert values_in(image.read_dicom(study, series=3)) == [40, 41]


def test_a_study_that_was_exported_twice_is_listed_once(study, tmp_path_factory):
    once = image.list_series(study)
    shutil.copytree(study, again := tmp_path_factory.mktemp("second") / "study")
    assert image.list_series([study, again]) == once
    assert "it is a copy of" in refusal([study, again], series=3).cause


def test_one_instance_uid_does_not_make_a_copy():
    def export(last):
        pixels = np.zeros((1, 64, 64), np.uint16)
        pixels[0, -1, -1] = last
        own = {"SOPInstanceUID": "2.25.9", "PixelData": pixels.tobytes()}
        return [slice_of(2, n, n, 64, **own) for n in range(10)]

    assert [each.shape[0] for each in image.list_series(export(0) + export(0))] == [10]
    (both,) = image.list_series(export(0) + export(1))
    assert both.shape[0] == 20 and "one SOPInstanceUID have different pixel data" in refusal(both).cause


def test_two_patients_under_one_uid():
    study = {"StudyInstanceUID": "2.25.77", "StudyDate": "20200913", "StudyDescription": "Chest"}
    files = [slice_of(2, n, n % 2, PatientID=f"secret{n // 2}", **study) for n in range(4)]
    found = image.list_series(files)
    assert [(each.study_uid, each.study_date, each.study_description, each.patient_id) for each in found] == [
        (*study.values(), f"secret{n}") for n in range(2)
    ]
    assert values_in(image.read_dicom(files, series=found[1])) == [2, 3]
    for choice in (None, "2.25.2", "Head"):
        cause = refusal(files, series=choice).cause
        assert "series=" not in cause and cause.count("a shared UID") == 2
        assert "secret" not in cause + repr(found)


def test_a_dicomdir_stands_for_its_folder(study, monkeypatch):
    index, found = study / "DICOMDIR", image.list_series(study)
    assert image.list_series(index) == found
    assert values_in(image.read_dicom(index, series=found[2])) == [40, 41]
    assert image.list_series([index, *(study / "C").iterdir()]) == [found[2]]
    with pytest.raises(image.DecodeError, match="give its path or its folder"):
        image.list_series(index.read_bytes())
    monkeypatch.chdir(study)
    os.truncate(index, 1001)
    assert values_in(image.read_dicom("DICOMDIR", series=3)) == [40, 41]
    (study / "E").mkdir()
    with pytest.raises(image.DecodeError, match="holds no DICOM image"):
        image.list_series(index.rename(study / "E" / "DICOMDIR"))


@contextlib.contextmanager
def without_privileges():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.skipif(not hasattr(os, "seteuid"), reason="needs POSIX permissions")
@pytest.mark.parametrize(("name", "mode"), [("A/IM5", 0), ("B", 0), ("D", 0o444)])
def test_what_cannot_be_read_is_left_out_only_with_partial(study, monkeypatch, name, mode):
    monkeypatch.chdir(study)
    image.read_dicom(".", series=3)  # This imports and compiles all that is needed.
    for path in (study, *study.rglob("*")):
        path.chmod(0o755)
    (study / name).chmod(mode)
    with without_privileges():
        for read in (image.list_series, lambda path: image.read_dicom(path, series=3)):
            with pytest.raises(PermissionError, match=name):
                read(".")
        found, volume = image.list_series(".", partial=True), image.read_dicom(".", series=3, partial=True)
    (study / name).chmod(0o755)
    assert sum(each.shape[0] for each in found) == (26 if name == "A/IM5" else 21)
    assert values_in(volume) == [40, 41]
    (error,) = volume.errors
    assert error.filename.startswith(name) and "Permission denied" in error.cause


def test_a_header_without_an_image_is_not_a_cut_slice(study):
    def cut(series, tag):
        whole = slice_of(series, 42, 2)
        (study / "header").write_bytes(whole[: whole.index(tag)])

    samples, pixels, series_uid = b"\x28\0\2\0US", b"\xe0\x7f\x10\0", b"\x20\0\x0e\0UI"
    found = image.list_series(study)
    cut(4, samples)
    assert image.list_series(study) == found
    assert refusal(study / "header").kind == "truncated"
    for series, tag in ((3, samples), (4, pixels), (4, series_uid)):
        cut(series, tag)
        with pytest.raises(image.DecodeError, match="header: truncated"):
            image.list_series(study)
    assert len(image.list_series(examples.get_path("dicomdir"))) == 18


def test_files_of_one_uid_that_cannot_be_one_volume():
    files = [slice_of(2, n, n, size=4 + n // 2) for n in range(4)]
    files += [slice_of(3, n, n, PatientID=str(n // 2)) for n in range(4)]
    found = image.list_series(files)
    assert [values_in(image.read_dicom(each)) for each in found] == [[0, 1], [2, 3]] * 2
    assert [each.shape[1] for each in found] == [4, 5, 4, 4]


@pytest.mark.parametrize(
    ("character_set", "text"),
    [
        ("ISO_IR 100", "Crâne"),
        ("ISO_IR 144", "Череп"),
        ("ISO_IR 192", "頭 🧠"),
        (["", "ISO 2022 IR 87"], "頭部"),
    ],
)
def test_descriptions_are_in_their_character_sets(character_set, text):
    files = [slice_of(2, n, n, SpecificCharacterSet=character_set, SeriesDescription=text) for n in range(9)]
    assert [each.description for each in image.list_series(files)] == [text]
    assert len(image.read_dicom([*files, slice_of(3, 0, 0)], series=text)) == 9


def test_the_same_bytes_in_two_character_sets_are_two_texts():
    sets = {2: ("ISO_IR 100", "Ð"), 3: ("ISO_IR 144", "а")}
    files = [
        slice_of(series, n, n, SpecificCharacterSet=name, SeriesDescription=text)
        for series, (name, text) in sets.items()
        for n in range(5)
    ]
    assert image.read_dicom(files, series=sets[3][1]).datasets[0].SeriesNumber == 3


def test_listing_reads_only_the_heads_of_files(tmp_path):
    header = slice_of(2, 0, 0, Rows=32768, Columns=32768)[:-36] + (1 << 31).to_bytes(4, "little")
    (path := tmp_path / "large").write_bytes(header)
    os.truncate(path, len(header) + (1 << 31))
    assert image.list_series(tmp_path, limits=image.Limits(1))[0].shape == (1, 32768, 32768)
    assert image.list_series([]) == []


def test_data_sets_outlive_their_files_and_hold_no_others(study):
    volume = image.read_dicom(study, series=3)
    for name, _ in volume.sources:
        Path(name).unlink()
    stored = pickle.dumps(volume)
    assert b"Dixon" not in stored
    for datasets in (volume.datasets, pickle.loads(stored).datasets):
        assert [each.InstanceNumber for each in datasets] == [40, 41]
        assert datasets[-1] is datasets[1] and datasets[::-1] == (datasets[1], datasets[0])


@pytest.mark.parametrize("fragments", [1, 2, 12])
def test_some_frames_of_many_compressed_files(tmp_path, fragments):
    """Without every frame, the files' items are found from small reads."""
    for n in range(10):
        made = dataset(np.full((1, 4, 4), n, np.uint16), uid.JPEGLosslessSV1, InstanceNumber=n)
        stream = next(encaps.generate_frames(made.PixelData)) + bytes(3600)
        made.PixelData = encaps.encapsulate([stream], fragments)
        (tmp_path / f"IM{n}").write_bytes(saved(made))
    assert values_in(image.read_dicom(tmp_path, frames=[7, 2])) == [7, 2]
    assert values_in(image.read_dicom(tmp_path)) == list(range(10))
    os.truncate(tmp_path / "IM9", (tmp_path / "IM9").stat().st_size - 20)
    assert "IM9: truncated: the pixel data ends inside frame 0" in str(refusal(tmp_path, frames=0))


def test_a_plain_series_is_read_without_importing_pydicom(study):
    script = f"""
        import sys
        from inbounds import image
        volume = image.read_dicom(image.list_series({str(study / "C")!r})[0])
        print("pydicom" in sys.modules, volume.datasets[0].InstanceNumber)
    """
    assert run_script(study, script).stdout.split() == ["False", "40"]
