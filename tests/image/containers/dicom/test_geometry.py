"""`Volume.affine` puts each voxel where the standard and SimpleITK do, and ultrasound has its spacing."""

import itertools

import numpy as np
import pytest

pytest.importorskip("pydicom")

from image.dicoms import dicom, item
from pydicom import examples, uid
from scipy.spatial.transform import Rotation

from inbounds import image

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

FRAMES = np.arange(5 * 6 * 7, dtype=np.int16).reshape(5, 6, 7)
ALONG, DOWN, NORMAL = Rotation.from_euler("xyz", [20, -35, 110], degrees=True).as_matrix().T
OBLIQUE = np.round([*ALONG, *DOWN], 8).tolist()
ORIGIN, SPACING = np.array([-120.5, 33, 400]), [0.5, 0.75]
SHUFFLED = [3, 0, 4, 2, 1]


def position(index, step):
    return np.round(ORIGIN + index * step, 6).tolist()


def write_slices(folder, step, indices=SHUFFLED, **attributes):
    usual = {"ImageOrientationPatient": OBLIQUE, "PixelSpacing": SPACING, "SOPClassUID": uid.CTImageStorage}
    for number, index in enumerate(indices):
        own = {"ImagePositionPatient": position(index, step), "InstanceNumber": number}
        (folder / f"IM{number}").write_bytes(dicom(FRAMES[index][None], **usual | own | attributes))
    return folder


def assert_as_simpleitk(volume, source):
    """Both put each corner of the volume at one place, and have the same samples."""
    sitk = pytest.importorskip("SimpleITK")
    peer = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(source) if source.is_dir() else source
    )
    np.testing.assert_allclose(volume, sitk.GetArrayFromImage(peer), 1e-6)
    for corner in itertools.product(*((0, extent - 1) for extent in volume.shape)):
        expected = peer.TransformIndexToPhysicalPoint(corner[::-1])
        np.testing.assert_allclose(volume.affine @ (*corner, 1), (*expected, 1), atol=1e-4)


@pytest.mark.parametrize("gap", [2.5, -2.5])
def test_an_oblique_stack(tmp_path, gap):
    assert_as_simpleitk(image.read_dicom(write_slices(tmp_path, gap * NORMAL)), tmp_path)


@pytest.mark.parametrize("frames", [None, slice(None, None, -2), 3])
def test_a_tilted_gantry_gives_a_shear(tmp_path, frames):
    """SimpleITK's volume has no shear, so each frame is compared with its own file."""
    sitk = pytest.importorskip("SimpleITK")
    volume = image.read_dicom(write_slices(tmp_path, 2 * NORMAL + 0.8 * DOWN), frames=frames)
    for frame, (name, _) in enumerate(volume.sources):
        for row, column in ((0, 0), (5, 0), (2, 6)):
            expected = sitk.ReadImage(name).TransformIndexToPhysicalPoint((column, row, 0))
            np.testing.assert_allclose(volume.affine[:3] @ (frame, row, column, 1), expected, atol=1e-4)


def test_a_single_slice(tmp_path):
    assert_as_simpleitk(volume := image.read_dicom(path := examples.get_path("ct"), rescale=True), path)
    assert volume.affine[:3, 0].tolist() == [0, 0, 5]
    np.testing.assert_allclose(
        image.read_dicom(write_slices(tmp_path, NORMAL, [2])).affine[:3, 0], NORMAL, 1e-6
    )


def test_an_enhanced_file(tmp_path):
    def write(indices):
        own = [
            item(PlanePositionSequence=item(ImagePositionPatient=position(n, 3 * NORMAL)))[0] for n in indices
        ]
        shared = item(
            PlaneOrientationSequence=item(ImageOrientationPatient=OBLIQUE),
            PixelMeasuresSequence=item(PixelSpacing=SPACING),
        )
        groups = {"PerFrameFunctionalGroupsSequence": own, "SharedFunctionalGroupsSequence": shared}
        path = tmp_path / str(indices[0])
        path.write_bytes(dicom(FRAMES[indices], SOPClassUID=uid.EnhancedCTImageStorage, **groups))
        return path

    assert_as_simpleitk(image.read_dicom(write(SHUFFLED)), write(sorted(SHUFFLED)))


def test_a_dose_grid():
    assert_as_simpleitk(image.read_dicom(path := examples.get_path("rt_dose")), path)


@pytest.mark.parametrize(
    "offsets", [[0, -2, -4, -6, -8], [400, 398, 396, 394, 392]], ids=["relative", "absolute"]
)
def test_a_dose_grid_that_descends(offsets):
    place = {"ImagePositionPatient": [1, 2, 400], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    volume = image.read_dicom(dicom(FRAMES, GridFrameOffsetVector=offsets, PixelSpacing=SPACING, **place))
    assert volume.pixels.tolist() == FRAMES[::-1].tolist()
    assert volume.affine[:3].tolist() == [[0, 0, 0.75, 1], [0, 0.5, 0, 2], [2, 0, 0, 392]]


@pytest.mark.parametrize(
    "options",
    [
        {"indices": [0, 1, 3, 4]},
        {"ImagePositionPatient": None},
        {"ImagePositionPatient": [0, 0, 0]},
        {"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]},
        {"PixelSpacing": None, "ImagerPixelSpacing": [1, 1]},
    ],
    ids=["missing slice", "no position", "one position", "no plane", "detector"],
)
def test_there_is_no_affine_without_a_grid(tmp_path, options):
    assert image.read_dicom(write_slices(tmp_path, 2 * NORMAL, **options)).affine is None


def test_a_slice_that_is_shifted_in_its_plane_leaves_no_affine(tmp_path):
    write_slices(tmp_path, 2 * NORMAL, [0, 1, 2])
    write_slices(tmp_path, 2 * NORMAL + ALONG, [0, 1])
    volume = image.read_dicom(tmp_path)
    assert volume.affine is None and volume.spacing[0] == pytest.approx(2)


def slices_at(depths):
    usual = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": SPACING}
    return [dicom(FRAMES[:1], ImagePositionPatient=[-249.51171875, 3, z], **usual) for z in depths]


@pytest.mark.parametrize(("gap", "digits"), [(0.625, 1), (1.25, 1), (0.5, 1), (0.3125, 1), (0.125, 2)])
def test_rounded_positions(gap, digits):
    depths = [round(-100.25 + gap * n, digits) for n in range(21)]
    volume = image.read_dicom(slices_at(depths))
    assert volume.spacing[0] == pytest.approx(gap, abs=10**-digits / 20)
    np.testing.assert_allclose(volume.affine[2, 0] * np.arange(21) + volume.affine[2, 3], depths, atol=0.1)
    lacking = image.read_dicom(slices_at(depths[:9] + depths[10:]))
    assert lacking.spacing[0] is None and lacking.affine is None


@pytest.mark.parametrize(
    "depths",
    [[0, 0.1, 0.3], [0, 0.6, 1.2, 1.8, 2.4, 3.1, 3.8, 4.5, 5.2], [0, 0.613, 1.3, 1.9]],
    ids=["lost", "two spacings", "not rounded"],
)
def test_what_rounding_does_not_explain(depths):
    assert image.read_dicom(slices_at(depths)).spacing[0] is None


def region(across, down, kind=1, units=(3, 3)):
    steps = {"PhysicalDeltaX": across, "PhysicalDeltaY": down}
    return item(
        RegionSpatialFormat=kind, PhysicalUnitsXDirection=units[0], PhysicalUnitsYDirection=units[1], **steps
    )


@pytest.mark.parametrize(
    ("regions", "more", "spacing"),
    [
        (region(0.025, 0.05), {}, (0.5, 0.25)),
        (
            region(0.004, -0.1, 3, (4, 7)) + region(0.025, 0.05) * 2,
            {"ImagerPixelSpacing": [9, 9]},
            (0.5, 0.25),
        ),
        (region(0.025, 0.05), {"PixelSpacing": [2, 3]}, (2, 3)),
        (region(0.025, 0.05) + region(0.05, 0.1), {}, (None, None)),
        (region(0.025, 0.05, 2, (4, 3)), {}, (None, None)),
        (region(0.025, None), {}, (None, None)),
    ],
    ids=["one", "beside a spectrum", "PixelSpacing", "two scales", "M-mode", "incomplete"],
)
def test_ultrasound_regions(regions, more, spacing):
    assert image.read_dicom(dicom(FRAMES, SequenceOfUltrasoundRegions=regions, **more)).spacing[1:] == spacing


def test_a_real_ultrasound_image():
    volume = image.read_dicom(examples.get_path("palette_color"))
    tissue = volume.datasets[0].SequenceOfUltrasoundRegions[0]
    assert volume.spacing == (None, 10 * tissue.PhysicalDeltaY, 10 * tissue.PhysicalDeltaX)
