"""Looks up each frame's attributes in its own functional groups, the shared ones, or its data set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from inbounds.batching.errors import DecodeError
from inbounds.image.containers.dicom.columns import Floats, Indices, Mask
from inbounds.image.containers.dicom.headers import ABSENT, UNKNOWN, Headers
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.query import PER_FRAME, Group, frame_paths, top_level

_TRANSFORMATION = "PixelValueTransformationSequence"
MODALITY_LUT = _TRANSFORMATION, "ModalityLUTSequence"
RESCALE_PATHS = (
    *frame_paths(_TRANSFORMATION, "RescaleSlope"),
    *frame_paths(_TRANSFORMATION, "RescaleIntercept"),
    *frame_paths(*MODALITY_LUT),
    *top_level("DoseGridScaling"),
)

_MAX_MAGNITUDE = 1e38
_ITEM_BITS = 36  # A file and an item of its sequence make one number.


@dataclass(frozen=True, eq=False)
class FrameList:
    """An ordered list of frames from several files."""

    instances: Instances
    counts: Indices
    """For each file of the batch, how many frames it has."""
    files: Indices
    numbers: Indices
    """For each frame, the index of its file, and its own index there."""

    def __len__(self) -> int:
        return len(self.files)

    @property
    def headers(self) -> Headers:
        return self.instances.headers

    def select(self, indices: Sequence[int] | Indices | Mask) -> Self:
        return replace(self, files=self.files[indices], numbers=self.numbers[indices])

    def error(self, frame: int, cause: str) -> DecodeError:
        return self.instances.error(self.files[frame], "damaged", cause)

    def has(self, group: Group, keyword: str) -> bool:
        """Whether any file of the batch has an attribute, in the data set or in a functional group."""
        return any(self.headers.has(*path) for path in frame_paths(group, keyword))

    def find(self, group: Group, keyword: str) -> Indices:
        """Each frame's match of an attribute. The query must have its `frame_paths`."""
        headers = self.headers
        matches = headers.find(keyword)
        if group:
            _, shared_path, own_path = frame_paths(group, keyword)
            if headers.has(*shared_path):
                shared = headers.find(*shared_path)
                matches = np.where(shared == ABSENT, matches, shared)
            if headers.has(*own_path):
                return self._find_own(headers.find_all(*own_path), matches)
        return matches[self.files]

    def _find_own(self, candidates: Indices, defaults: Indices) -> Indices:
        """Each frame's first match in its own item of the per-frame groups, or else its file's default."""
        headers = self.headers
        places = headers.files[candidates].astype(np.int64) << _ITEM_BITS | headers.items[candidates]
        places, firsts = np.unique(places, return_index=True)
        wanted, candidates = self.files << _ITEM_BITS | self.numbers, candidates[firsts]
        at = np.minimum(places.searchsorted(wanted), len(places) - 1)
        matches = np.where(places[at] == wanted, candidates[at], defaults[self.files])
        items = headers.counts[headers.find(PER_FRAME)]
        is_odd = (items != 0) & ~self._has_each_frame(items)
        if not is_odd.any():
            return matches
        # Nothing says which group belongs to which frame, so only what they all agree on is known.
        agreed = defaults.copy()
        for file in np.flatnonzero(is_odd).tolist():
            own = candidates[
                slice(*places.searchsorted([file << _ITEM_BITS, file + 1 << _ITEM_BITS]))
            ].tolist()
            if items[file] > 0 and len(own) < max(items[file], self.counts[file]):
                own.append(defaults[file])
            if own:
                agreed[file] = own[0] if len(set(map(headers.value, own))) == 1 else UNKNOWN
        return np.where(is_odd[self.files], agreed[self.files], matches)

    def _has_each_frame(self, sizes: Indices) -> Mask:
        """Whether each file's list of some size has an entry for each frame. A cut file lists too many."""
        declared = self.instances.declared_counts
        return np.asarray((sizes == self.counts) | ((sizes == declared) & (declared > self.counts)))

    def _rows(self, matches: Indices, width: int) -> tuple[Floats, Mask]:
        """Each frame's numbers, which are NaN if they are absent, and whether they are invalid."""
        rows = self.headers.numbers(matches, width)
        return rows, (self.headers.counts[matches] != 0) & ~(np.abs(rows) < _MAX_MAGNITUDE).all(axis=1)

    def numbers_of(self, group: Group, keyword: str, width: int = 1) -> Floats | None:
        """An attribute as rows of `width` numbers, which are NaN where it is absent; or None if all would be.

        An invalid value is an error.
        """
        if not self.has(group, keyword):
            return None
        rows, is_invalid = self._rows(matches := self.find(group, keyword), width)
        if is_invalid.any():
            frame = int(is_invalid.argmax())
            raise self.error(frame, self._problem(self.files[frame], matches[frame], keyword, width))
        return None if np.isnan(rows).all() else rows

    def _problem(self, file: int, match: int, keyword: str, width: int) -> str:
        headers = self.headers
        if match == UNKNOWN:
            counts = (
                f"{headers.counts[headers.find(PER_FRAME)[file]]} functional groups for {self.counts[file]}"
            )
            return f"there are {counts} frames, so their {keyword} is unknown"
        if headers.counts[match] < 0:
            return headers.problem(match)
        return f"{keyword} must be {width} finite numbers, not {headers.value(match)[1]!s:.80}"

    def valid_numbers_of(self, group: Group, keyword: str, width: int = 1) -> Floats | None:
        """Read an attribute as `numbers_of` does, but take it as absent from a file in which it is invalid.

        This is for attributes that the pixels do not depend on.
        """
        if not self.has(group, keyword):
            return None
        return self._without_invalid(*self._rows(self.find(group, keyword), width))

    def vector_of(self, keyword: str) -> Floats | None:
        """Each frame's entry in an attribute with a number for each, as `valid_numbers_of` gives it."""
        if not self.headers.has(keyword):
            return None
        matches = self.headers.find(keyword)
        matches = np.where(self._has_each_frame(self.headers.counts[matches]), matches, ABSENT)[self.files]
        entries = self.headers.number_at(matches, self.numbers)
        return self._without_invalid(entries[:, None], ~(np.abs(entries) < _MAX_MAGNITUDE))

    def _without_invalid(self, rows: Floats, is_invalid: Mask) -> Floats | None:
        if is_invalid.any():
            rows[np.isin(self.files, self.files[is_invalid])] = np.nan
        return None if np.isnan(rows).all() else rows


def rescale_of(frames: FrameList) -> Floats:
    """The slope and the intercept that give each frame's values in their units. A Modality LUT is ignored."""
    pairs = np.empty((len(frames), 2))
    for column, (keyword, default) in enumerate((("RescaleSlope", 1.0), ("RescaleIntercept", 0.0))):
        given = frames.numbers_of(_TRANSFORMATION, keyword)
        pairs[:, column] = default if given is None else np.where(np.isnan(given), default, given)[:, 0]
    slopes, intercepts = pairs.T
    if (scaling := frames.numbers_of(None, "DoseGridScaling")) is not None:
        # PS3.3 C.8.8.3 defines the dose by this alone. Writers add a slope that is 1, or that repeats it.
        is_dose = ~np.isnan(scaling[:, 0])
        agrees = (intercepts == 0) & ((slopes == 1) | np.isclose(slopes, scaling[:, 0], 1e-5, 0))
        if (is_wrong := is_dose & ~agrees).any():
            cause = "DoseGridScaling disagrees with RescaleSlope or RescaleIntercept"
            raise frames.error(int(is_wrong.argmax()), cause)
        slopes[is_dose] = scaling[is_dose, 0]
    if not slopes.all():
        cause = "RescaleSlope or DoseGridScaling is 0, which would erase the image"
        raise frames.error(int((slopes == 0).argmax()), cause)
    return pairs


def has_modality_lut(frames: FrameList) -> bool:
    return frames.has(*MODALITY_LUT) and bool(frames.headers.counts[frames.find(*MODALITY_LUT)].any())
