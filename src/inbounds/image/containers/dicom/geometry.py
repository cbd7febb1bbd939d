"""Finds where each frame lies in the patient, and from that the order, spacing and affine of a volume."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from inbounds.image.containers.dicom.attributes import FrameList
from inbounds.image.containers.dicom.columns import Floats, Indices, Mask, expand_runs
from inbounds.image.containers.dicom.headers import ABSENT
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.query import PER_FRAME, frame_paths, top_level
from inbounds.image.containers.dicom.ultrasound import REGION_PATHS, region_spacings

DIRECTION_TOLERANCE = 1e-3  # Cosines are written with few digits.
POSITION_TOLERANCE = 1e-3  # The unit is a millimetre.
_GAP_TOLERANCE = 0.02  # Positions are rounded, so a gap may differ from the mean gap by this fraction.
_GRID_TOLERANCE = 0.1  # An affine puts each frame within this fraction of a voxel of its position.
_ROUNDINGS = 0.01, 0.1  # Some scanners write positions as multiples of so many millimetres.
_ROUNDED_GAP_RATIO = 1.55  # Rounding may make one gap half as large again as another; a lost slice does more.
_SLACK = 1e-4  # This allows for positions that have been through single precision.
_BASIS_TOLERANCE = 0.02  # The products of two valid directions are this near to 0 and 1.

_MEASURES = "PixelMeasuresSequence"
_POSITION = "PlanePositionSequence", "ImagePositionPatient"
_ORIENTATION = "PlaneOrientationSequence", "ImageOrientationPatient"
_PIXEL_SPACING = _MEASURES, "PixelSpacing"
_DETECTOR_SPACING = "FramePixelDataPropertiesSequence", "ImagerPixelSpacing"
ORDER_PATHS = (
    *frame_paths(*_POSITION),
    *frame_paths(*_ORIENTATION),
    *top_level("InstanceNumber", "GridFrameOffsetVector"),
)
"""The attributes that sort frames."""
SPACING_PATHS = (
    *frame_paths(*_PIXEL_SPACING),
    *frame_paths(*_DETECTOR_SPACING),
    *frame_paths(_MEASURES, "SpacingBetweenSlices"),
    *frame_paths(_MEASURES, "SliceThickness"),
    *REGION_PATHS,
)


class FrameStack(FrameList):
    """An ordered list of frames from several files, with their geometry."""

    def select(self, indices: Sequence[int] | Indices | Mask) -> Self:
        chosen = super().select(indices)
        for name in vars(self).keys() & {"known_positions", "known_orientations"}:  # These are cached.
            vars(chosen)[name] = None if (rows := vars(self)[name]) is None else rows[indices]
        return chosen

    def along_normal(self) -> Self:
        """The frames sorted along their normal, if they have one. Those at one position keep their order."""
        return self if len(self) == 1 or (depths := self.depths()) is None else self.select(order_of(depths))

    @cached_property
    def known_positions(self) -> Floats | None:
        if (positions := self.valid_numbers_of(*_POSITION, 3)) is None:
            return None
        has_several = np.maximum(self.counts, self.instances.declared_counts) > 1
        if (is_of_first := (has_several & (self.headers.find(PER_FRAME) == ABSENT))[self.files]).any():
            # The position is the first frame's. A dose grid lists how far the others are from it.
            offsets, orientations = self.vector_of("GridFrameOffsetVector"), self.known_orientations
            if offsets is None or orientations is None:
                positions[is_of_first] = np.nan
            else:
                firsts = self.headers.first_numbers(self.find(None, "GridFrameOffsetVector"))
                positions[is_of_first] += ((offsets - firsts[:, None]) * normal_of(orientations))[is_of_first]
        return positions

    @cached_property
    def known_orientations(self) -> Floats | None:
        return self.valid_numbers_of(*_ORIENTATION, 6)

    @property
    def positions(self) -> Floats | None:
        """The position of each frame, or None unless all have one."""
        return _if_complete(self.known_positions)

    @cached_property
    def orientation(self) -> Floats | None:
        """The orientation that all frames share, or None."""
        return _common(self.known_orientations, DIRECTION_TOLERANCE)

    def depths(self, indices: Indices | slice = slice(None)) -> Floats | None:
        """How far these frames are along their normal, if they are parallel and all have a position."""
        if self.known_positions is None or self.known_orientations is None:
            return None
        positions = _if_complete(self.known_positions[indices])
        orientation = _common(self.known_orientations[indices], DIRECTION_TOLERANCE)
        return None if positions is None or orientation is None else positions @ normal_of(orientation)

    @property
    def spacing(self) -> tuple[float | None, float | None, float | None]:
        sizes = self._patient_spacings
        if sizes is None or np.isnan(sizes).any():
            sizes = np.full((len(self), 2), np.nan) if sizes is None else sizes
            # The detector's spacing is not the patient's, so nothing stands in for an invalid PixelSpacing.
            is_open = self.headers.counts[self.find(*_PIXEL_SPACING)] == 0
            for other in (
                region_spacings(self.headers, self.files),
                self.valid_numbers_of(*_DETECTOR_SPACING, 2),
            ):
                if other is not None:
                    sizes = np.where(is_open[:, None] & np.isnan(sizes), other, sizes)
        down, across = _pixel_size(sizes) or (None, None)
        return self._gap(), down, across

    @cached_property
    def _patient_spacings(self) -> Floats | None:
        return self.valid_numbers_of(*_PIXEL_SPACING, 2)

    @property
    def affine(self) -> Floats | None:
        """The matrix from (frame, row, column, 1) to the patient's coordinates, or None if there is none."""
        positions, orientation, sizes = self.positions, self.orientation, _pixel_size(self._patient_spacings)
        if positions is None or orientation is None or sizes is None:
            return None
        directions = orientation.reshape(2, 3)[::-1]  # The first three cosines are those along a row.
        if np.abs(directions @ directions.T - np.eye(2)).max() > _BASIS_TOLERANCE:
            return None
        normal = normal_of(orientation)
        # With a tilted gantry the step between frames is not along the normal, and the matrix is a shear.
        step = (
            (positions[-1] - positions[0]) / (len(self) - 1) if len(self) > 1 else normal * (self._gap() or 1)
        )
        if abs(step @ normal) <= POSITION_TOLERANCE:
            return None
        affine = np.eye(4)
        affine[:3] = np.column_stack([step, directions[0] * sizes[0], directions[1] * sizes[1], positions[0]])
        strays = positions - positions[0] - np.arange(len(self))[:, None] * step
        is_near = np.abs(strays @ np.linalg.inv(affine[:3, :3]).T).max() <= _GRID_TOLERANCE
        return affine if is_near or _is_rounded_grid(positions, positions @ normal) else None

    def even_gap(self, indices: Indices | slice = slice(None)) -> float | None:
        """The step along the normal from each of some frames to the next, or None if it varies or is 0."""
        if (depths := self.depths(indices)) is None or self.known_positions is None or len(depths) < 2:
            return None
        if (gap := _even_gap(depths)) or not _is_rounded_grid(self.known_positions[indices], depths):
            return gap
        return abs(float(depths[-1] - depths[0])) / (len(depths) - 1)

    def _gap(self) -> float | None:
        if len(self) == 1:
            return self._measure("SpacingBetweenSlices") or self._measure("SliceThickness") or None
        if self.positions is None and (self.files == self.files[0]).all():
            return _even_gap(np.asarray(self.numbers * self._measure("SpacingBetweenSlices"), np.float64))
        return self.even_gap()

    def _measure(self, keyword: str) -> float:
        """The magnitude of a Pixel Measures attribute of the first frame, or 0 if it is absent."""
        found = self.select([0]).valid_numbers_of(_MEASURES, keyword)
        return 0.0 if found is None else abs(float(found[0, 0]))

    def lacks_slice(self) -> bool:
        """Whether the positions and the instance numbers leave room for a slice between two others."""
        depths = self.depths()
        if len(self) > 2 and self.even_gap():
            return False
        numbers = np.unique(instance_numbers(self.instances, self.files))
        if len(numbers := numbers[np.isfinite(numbers)]) > 1:
            return bool(np.ptp(numbers) >= len(numbers))
        return depths is not None and len(depths) > 2 and bool(np.ptp(self.files))


def _even_gap(depths: Floats) -> float | None:
    """The distance between neighbouring depths, or None if it varies or is 0."""
    gaps = np.diff(depths)
    mean = abs(float(gaps.mean()))
    is_even = mean > POSITION_TOLERANCE and np.abs(gaps - gaps.mean()).max() <= _GAP_TOLERANCE * mean
    return mean if is_even else None


def _is_rounded_grid(positions: Floats, depths: Floats) -> bool:
    """Whether some positions are evenly spaced but for the rounding that their digits show."""
    gaps = np.diff(depths) * np.sign(depths[-1] - depths[0])
    if gaps.min() <= POSITION_TOLERANCE or gaps.max() > _ROUNDED_GAP_RATIO * gaps.min():
        return False
    offsets, units = positions - positions[0], np.zeros(3)
    for unit in _ROUNDINGS:
        units[np.abs(offsets - np.round(offsets / unit) * unit).max(axis=0) <= _SLACK] = unit
    strays = offsets - np.linspace(0, offsets[-1], len(offsets))
    return bool((np.abs(np.concatenate([strays, np.diff(strays, axis=0)])) <= units + _SLACK).all())


def ranks_of(values: Floats | Indices, tolerance: float) -> Indices:
    """Rank the values densely from 0. Neighbours within `tolerance` share a rank."""
    order, ranks = values.argsort(), np.zeros(len(values), np.int64)
    ascending = values[order]
    ranks[order[1:]] = (ascending[1:] - ascending[:-1] > tolerance).cumsum()
    return ranks


def order_of(depths: Floats) -> Indices:
    """The indices that sort frames along the normal. Frames at one position keep their order."""
    return ranks_of(depths, POSITION_TOLERANCE).argsort(kind="stable")


def stack_of(instances: Instances, counts: Indices, files: Indices) -> FrameStack:
    """Stack all the frames of some files in the order of InstanceNumber, and then of the files."""
    if len(files) > 1:
        files = files[instance_numbers(instances, files).argsort(kind="stable")]
    owners, numbers = expand_runs(counts[files])
    return FrameStack(instances, counts, files[owners], numbers)


def instance_numbers(instances: Instances, files: Indices) -> Floats:
    """Each file's InstanceNumber, or infinity if it has no valid one."""
    numbers = instances.headers.numbers(instances.headers.find("InstanceNumber")[files], 1)[:, 0]
    return np.where(np.isfinite(numbers), numbers, np.inf)


def normal_of(orientations: Floats) -> Floats:
    """The unit normal of an orientation, or of each of some. `np.cross` takes several times as long."""
    along, down = orientations[..., :3], orientations[..., 3:]
    normals = along[..., [1, 2, 0]] * down[..., [2, 0, 1]] - along[..., [2, 0, 1]] * down[..., [1, 2, 0]]
    lengths = np.sqrt((normals * normals).sum(axis=-1, keepdims=True))
    return np.asarray(normals / np.where(lengths, lengths, 1))


def _pixel_size(spacings: Floats | None) -> list[float] | None:
    sizes = _common(spacings, POSITION_TOLERANCE)
    return None if sizes is None or sizes.min() <= 0 else list(sizes.tolist())


def _if_complete(rows: Floats | None) -> Floats | None:
    return None if rows is None or np.isnan(rows).any() else rows


def _common(rows: Floats | None, tolerance: float) -> Floats | None:
    rows = _if_complete(rows)
    return None if rows is None or (rows.max(axis=0) - rows.min(axis=0)).max() > tolerance else rows[0].copy()
