"""Finds where each frame lies in the patient, and from that the order and spacing of a volume."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from inbounds.image.containers.dicom.attributes import (
    PER_FRAME,
    Floats,
    numbers_of,
    valid_numbers_of,
    vector_of,
)
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.errors import DecodeError

Indices: TypeAlias = NDArray[np.intp]

DIRECTION_TOLERANCE = 1e-3  # Cosines are written with few digits.
POSITION_TOLERANCE = 1e-3  # The unit is a millimetre.
_GAP_TOLERANCE = 0.02  # Positions are rounded, so a gap may differ from the mean gap by this fraction.
_MEASURES = "PixelMeasuresSequence"


@dataclass(frozen=True, eq=False)
class FrameStack:
    """An ordered list of frames from several instances, with their geometry."""

    instances: Sequence[Instance]
    owners: Indices
    """For each frame, the index of its instance."""
    numbers: Indices
    """For each frame, its index in its instance."""

    def __len__(self) -> int:
        return len(self.owners)

    def select(self, indices: Sequence[int] | Indices) -> "FrameStack":
        chosen = FrameStack(self.instances, self.owners[indices], self.numbers[indices])
        # These cached attributes are slow to read again.
        for name in vars(self).keys() & {"known_positions", "known_orientations"}:
            vars(chosen)[name] = None if (rows := vars(self)[name]) is None else rows[indices]
        return chosen

    @property
    def places(self) -> list[tuple[Instance, int]]:
        owners = map(self.instances.__getitem__, self.owners.tolist())
        return list(zip(owners, self.numbers.tolist(), strict=True))

    @cached_property
    def _members(self) -> list[tuple[Instance, Indices, list[int]]]:
        """Each instance, with its frames' indices in this stack and their numbers in the instance."""
        found = defaultdict(list)
        for index, owner in enumerate(self.owners.tolist()):
            found[owner].append(index)
        return [
            (self.instances[owner], np.array(at), self.numbers[at].tolist()) for owner, at in found.items()
        ]

    def gather(self, fetch: Callable[[Instance, list[int]], Floats | None], width: int = 1) -> Floats | None:
        """Collect a row for each frame by calling `fetch` on each instance. Unknown numbers are NaN."""
        rows = None
        for instance, indices, numbers in self._members:
            if (fetched := fetch(instance, numbers)) is not None:
                rows = np.full((len(self), width), np.nan) if rows is None else rows
                rows[indices] = fetched
        return rows

    def attribute(self, group: str | None, keyword: str, width: int = 1) -> Floats | None:
        return self.gather(
            lambda owner, frames: valid_numbers_of(owner, frames, group, keyword, width), width
        )

    @cached_property
    def known_positions(self) -> Floats | None:
        return self.gather(_positions, 3)

    @cached_property
    def known_orientations(self) -> Floats | None:
        return self.gather(_orientations, 6)

    @property
    def positions(self) -> Floats | None:
        """The position of each frame, or None unless all have one."""
        return _if_complete(self.known_positions)

    @property
    def orientation(self) -> Floats | None:
        """The orientation that all frames share, or None."""
        return _common(self.known_orientations, DIRECTION_TOLERANCE)

    def depths(self, indices: Indices | slice = slice(None)) -> Floats | None:
        """How far these frames are along their normal, if they are parallel and all have a position."""
        if self.known_positions is None or self.known_orientations is None:
            return None
        positions = _if_complete(self.known_positions[indices])
        orientation = _common(self.known_orientations[indices], DIRECTION_TOLERANCE)
        return None if positions is None or orientation is None else positions @ _normal(orientation)

    @property
    def spacing(self) -> tuple[float | None, float | None, float | None]:
        sizes = _common(self.gather(_pixel_spacings, 2), POSITION_TOLERANCE)
        down, across = (None, None) if sizes is None or sizes.min() <= 0 else sizes.tolist()
        return self._gap(), down, across

    def _gap(self) -> float | None:
        if len(self) == 1:
            return self._measure("SpacingBetweenSlices") or self._measure("SliceThickness") or None
        depths = self.depths()
        if self.positions is None and len(self._members) == 1:
            depths = np.asarray(self.numbers * self._measure("SpacingBetweenSlices"), np.float64)
        return None if depths is None else even_gap(depths)

    def _measure(self, keyword: str) -> float:
        """The magnitude of a Pixel Measures attribute of the first frame, or 0 if it is absent."""
        found = self.select([0]).attribute(_MEASURES, keyword)
        return 0.0 if found is None else abs(float(found[0, 0]))

    def lacks_slice(self) -> bool:
        """Whether the positions and the instance numbers leave room for a slice between two others."""
        depths = self.depths()
        if depths is not None and len(depths) > 2 and even_gap(depths):
            return False
        numbers = set(map(_instance_number, self.instances)) - {np.inf}
        if len(numbers) > 1:
            return max(numbers) - min(numbers) >= len(numbers)
        return depths is not None and len(depths) > 2 and len(self.instances) > 1


def even_gap(depths: Floats) -> float | None:
    """The distance between neighbouring depths, or None if it varies or is 0."""
    gaps = np.diff(depths)
    mean = abs(float(gaps.mean()))
    return (
        mean
        if mean > POSITION_TOLERANCE and np.abs(gaps - gaps.mean()).max() <= _GAP_TOLERANCE * mean
        else None
    )


def ranks_of(values: Floats, tolerance: float) -> Indices:
    """Rank the values densely from 0. Neighbours within `tolerance` share a rank."""
    order, ranks = np.argsort(values), np.empty(len(values), np.intp)
    ranks[order] = np.cumsum(np.diff(values[order], prepend=values.min()) > tolerance)
    return ranks


def order_of(depths: Floats) -> Indices:
    """The indices that sort frames along the normal. Frames at one position keep their order."""
    return np.argsort(ranks_of(depths, POSITION_TOLERANCE), kind="stable")


def stack_of(instances: Sequence[Instance]) -> FrameStack:
    """Stack all frames, sorted along the normal, and where that does not decide by InstanceNumber."""
    ranked = sorted(instances, key=_instance_number)
    counts = [instance.count for instance in ranked]
    stack = FrameStack(
        ranked, np.repeat(np.arange(len(ranked)), counts), np.concatenate(list(map(np.arange, counts)))
    )
    return stack if (depths := stack.depths()) is None else stack.select(order_of(depths))


def _instance_number(instance: Instance) -> float:
    found = valid_numbers_of(instance, (), None, "InstanceNumber")
    return np.inf if found is None else float(found[0, 0])


def _orientations(instance: Instance, frames: Sequence[int]) -> Floats | None:
    return valid_numbers_of(instance, frames, "PlaneOrientationSequence", "ImageOrientationPatient", 6)


def _positions(instance: Instance, frames: Sequence[int]) -> Floats | None:
    positions = valid_numbers_of(instance, frames, "PlanePositionSequence", "ImagePositionPatient", 3)
    if (
        positions is None
        or max(instance.count, instance.declared_count) == 1
        or PER_FRAME in instance.dataset
    ):
        return positions
    # The position is the first frame's. A dose grid lists how far the others are from it.
    offsets, orientations = vector_of(instance, "GridFrameOffsetVector"), _orientations(instance, frames)
    if offsets is None or orientations is None:
        return None
    return np.asarray(positions + (offsets[frames] - offsets[0]) * _normal(orientations[0]))


def _pixel_spacings(instance: Instance, frames: Sequence[int]) -> Floats | None:
    try:
        spacings = numbers_of(instance, frames, _MEASURES, "PixelSpacing", 2)
    except DecodeError:  # The detector's spacing is not the patient's, so it cannot stand in.
        return None
    if spacings is None:
        return valid_numbers_of(instance, frames, "FramePixelDataPropertiesSequence", "ImagerPixelSpacing", 2)
    return spacings


def _normal(orientation: Floats) -> Floats:
    normal = np.cross(orientation[:3], orientation[3:])
    return np.asarray(normal / (np.linalg.norm(normal) or 1))


def _if_complete(rows: Floats | None) -> Floats | None:
    return None if rows is None or np.isnan(rows).any() else rows


def _common(rows: Floats | None, tolerance: float) -> Floats | None:
    rows = _if_complete(rows)
    return None if rows is None or np.ptp(rows, axis=0).max() > tolerance else rows[0].copy()
