"""Frames that share positions go to the volumes that their headers name, or reading them is an error."""

import numpy as np
import pytest

pytest.importorskip("pydicom")

from image.dicoms import dicom, item

from inbounds import image

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

AXIAL = [1, 0, 0, 0, 1, 0]
WHOLE = [(volume, place) for volume in range(3) for place in range(4)]
LACKING = [each for each in WHOLE if each != (0, 1)]


def shuffled(items):
    return [items[at] for at in np.random.default_rng(0).permutation(len(items))]


def samples(frames):
    return np.array([10 * volume + place for volume, place in frames], np.uint16).reshape(-1, 1, 1)


def classic(frames, describe):
    """A file for each pair of a volume and a place, with the attributes that a function of the two gives."""
    usual = {"ImageOrientationPatient": AXIAL}
    return [
        dicom(samples([each]), **usual | {"ImagePositionPatient": [0, 0, each[1]]} | describe(*each))
        for each in shuffled(frames)
    ]


def enhanced(frames, describe):
    frames = shuffled(frames)
    own = [
        item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, each[1]]), **describe(*each))[0]
        for each in frames
    ]
    return dicom(samples(frames), PerFrameFunctionalGroupsSequence=own, ImageOrientationPatient=AXIAL)


def assert_volumes(files, frames):
    """Check that each volume is listed and read as itself, and give the parts."""
    found = image.list_series(files)
    expected = [samples([each for each in frames if each[0] == n]) for n in sorted(dict(frames))]
    assert [image.read_dicom(each).pixels.tolist() for each in found] == [each.tolist() for each in expected]
    with pytest.raises(image.DecodeError, match=f"a mix of {len(found)} volumes"):
        image.read_dicom(files)
    return [each.part for each in found]


@pytest.mark.parametrize(
    "frames",
    [[(0, 0), (0, 1), (0, 2), (1, 2), (1, 3)], [(0, 0), (0, 1), (1, 2), (1, 3)], [(0, 0), (1, 0), (2, 0)]],
    ids=["overlapping", "adjacent", "one slice"],
)
def test_each_segment_is_a_volume(frames):
    data = enhanced(
        frames, lambda v, _: {"SegmentIdentificationSequence": item(ReferencedSegmentNumber=v + 1)}
    )
    assert assert_volumes(data, frames)[1] == "ReferencedSegmentNumber 2"


@pytest.mark.parametrize(
    ("keyword", "values", "part"),
    [
        (
            "ImageType",
            [["DERIVED", "PRIMARY", each] for each in ("F", "IP", "W")],
            r"ImageType DERIVED\PRIMARY\IP",
        ),
        ("ComplexImageComponent", ["IMAGINARY", "MAGNITUDE", "REAL"], "ComplexImageComponent MAGNITUDE"),
        ("ConvolutionKernel", ["B30f", "B45f", "B70f"], "ConvolutionKernel B45f"),
        ("KVP", [80, 100, 140], "KVP 100"),
        ("FlipAngle", [2, 10, 15], "FlipAngle 10"),
        ("InversionTime", [None, 90, 400], "InversionTime 90"),
        ("TriggerTime", [0, 40, 120], "TriggerTime 40"),
        ("FrameReferenceTime", [500, 1500, 10500], "FrameReferenceTime 1500"),
        ("SequenceName", ["ep_b0", "ep_b900#1", "ep_b900#2"], "SequenceName ep_b900#1"),
        ("DiffusionGradientOrientation", [None, [0, 0, 1], [0, 1, 0]], "DiffusionGradientOrientation 0 0 1"),
        ("AcquisitionNumber", [1, 2, 3], "AcquisitionNumber 2"),
        ("AcquisitionTime", ["095959.5", "1000", "100000.25"], "repeat 2"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_attribute_tells_repeats_apart_but_splits_no_single_volume(keyword, values, part):
    for frames in (WHOLE, LACKING):
        assert assert_volumes(classic(frames, lambda v, _: {keyword: values[v]}), frames)[1] == part
    assert len(image.read_dicom(classic(WHOLE[:4], lambda _, place: {keyword: values[place % 3]}))) == 4


@pytest.mark.parametrize(
    "describe",
    [
        lambda v, _: {"MRImageFrameTypeSequence": item(ComplexImageComponent="ABC"[v])},
        lambda v, _: {"CTImageFrameTypeSequence": item(FrameType=["DERIVED", "PRIMARY", "ABC"[v]])},
        lambda v, _: {"FrameContentSequence": item(StackID=str(v))},
        lambda v, place: {"FrameContentSequence": item(DimensionIndexValues=[1, place + 1, v + 1])},
        lambda v, _: {"MRModifierSequence": item(InversionTimes=100.0 * v)},
        lambda v, _: {
            "MRDiffusionSequence": item(
                DiffusionGradientDirectionSequence=item(DiffusionGradientOrientation=[v / 2, 0, 1])
            )
        },
    ],
    ids=["component", "type", "stack", "dimension", "inversion", "direction"],
)
def test_functional_groups_tell_repeats_apart(describe):
    assert_volumes(enhanced(LACKING, describe), LACKING)


def test_energy_windows():
    volumes, places = np.array(frames := [(1, 0), (0, 0), (0, 1), (1, 1)]).T + 1
    assert_volumes(
        dicom(samples(frames), EnergyWindowVector=volumes.tolist(), SliceVector=places.tolist()), frames
    )


def test_kinds_at_one_position_are_separate_loops():
    def describe(v, time):
        own = {
            "ImageType": ["ORIGINAL", "PRIMARY", "MPR"[v]],
            "TriggerTime": 40 * time,
            "InstanceNumber": time,
        }
        return own | {"ImagePositionPatient": [0, 0, 0]}

    assert_volumes(classic(WHOLE, describe), WHOLE)


@pytest.mark.parametrize(
    "describe",
    [
        lambda v, place: {"TriggerTime": v * (40 + place), "InstanceNumber": 3 * place + (v + place) % 3},
        lambda v, place: {"AcquisitionTime": f"1200{v}{place}", "TriggerTime": 100 * place + (v + place) % 3},
        lambda v, place: {
            "AcquisitionDate": f"2020010{1 + (v > 0)}",
            "AcquisitionTime": f"{(23 + v) % 24:02}0{place}",
        },
        lambda v, place: {"AcquisitionNumber": 2 * v + place % 2},
    ],
    ids=["cine", "perfusion", "midnight", "interleaved"],
)
def test_values_that_vary_within_a_volume_only_sort_its_repeats(describe):
    assert assert_volumes(classic(WHOLE, describe), WHOLE) == ["repeat 1", "repeat 2", "repeat 3"]


@pytest.mark.parametrize(
    "number",
    [lambda v, p: 4 * v + p, lambda v, p: 4 * v + 9 - p, lambda v, p: 3 * p + v, lambda v, p: 20 - 3 * p + v],
    ids=["volumes", "volumes downwards", "positions", "positions downwards"],
)
def test_the_numbering_shows_which_image_is_lost(number):
    for lost in WHOLE:
        frames = [each for each in WHOLE if each != lost]
        assert_volumes(classic(frames, lambda *each: {"InstanceNumber": number(*each)}), frames)


def test_equal_counts_may_hide_losses():
    frames = [each for each in WHOLE if each[0] != each[1] % 3]
    assert_volumes(classic(frames, lambda v, place: {"InstanceNumber": 4 * v + place}), frames)


@pytest.mark.parametrize("count", [2, 3])
def test_acquisitions_that_share_their_ends(count):
    frames = [(v, 3 * v + place) for v in range(count) for place in range(4)]
    files = classic(frames, lambda v, place: {"AcquisitionNumber": v, "InstanceNumber": v + place})
    assert assert_volumes(files, frames)[1] == "AcquisitionNumber 1"


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (classic(WHOLE, lambda *_: {"InstanceNumber": None}), "no distinct times or instance numbers"),
        (classic(WHOLE, lambda _, place: {"InstanceNumber": place}), "no distinct times or instance numbers"),
        (classic(LACKING, lambda *each: {"InstanceNumber": LACKING.index(each)}), "from 2 to 3 frames"),
        (classic(LACKING, lambda v, place: {"TriggerTime": v * (40 + place)}), "from 2 to 3 frames"),
        ([enhanced(LACKING, lambda *_: {})], "from 2 to 3 frames"),
    ],
    ids=["no numbers", "equal numbers", "renumbered", "uneven times", "one file"],
)
def test_repeats_are_never_guessed(files, reason):
    unassigned, other = image.list_series([*files, dicom(samples([(9, 9)]), SeriesInstanceUID="2.25.2")])
    assert unassigned.part == "unassigned repeats" and image.read_dicom(other).pixels.tolist() == [[[99]]]
    for given, partial in ((unassigned, False), (files, False), (files, True)):
        with pytest.raises(image.DecodeError, match=f"do not say which volume each is of: .*{reason}"):
            image.read_dicom(given, partial=partial)
    assert image.read_dicom(unassigned, frames="all").shape == unassigned.shape
    assert (image.read_dicom(unassigned, frames=[0, -1]).pixels.ravel() % 10).tolist() == [0, 3]


def test_each_listed_part_can_be_read_alone():
    """Interleaved acquisitions are one volume only while they are evenly spaced."""
    frames = [(v, place) for v in range(2) for place in range(6) if (v, place) != (0, 2)]
    found = image.list_series(
        classic(frames, lambda v, p: {"ImageType": "MP"[v], "AcquisitionNumber": p % 2})
    )
    assert [image.read_dicom(each).pixels.ravel().tolist() for each in found] == [
        [0, 4],
        [1, 3, 5],
        list(range(10, 16)),
    ]


def test_the_three_planes_of_a_pilot_scan_are_no_volume():
    planes, frames = [AXIAL, [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]], [(0, 0), (1, 0), (2, 0)]
    files = classic(frames, lambda v, _: {"ImageOrientationPatient": planes[v], "InstanceNumber": v})
    assert assert_volumes(files, frames) == ["orientation 1", "orientation 2", "orientation 3"]
