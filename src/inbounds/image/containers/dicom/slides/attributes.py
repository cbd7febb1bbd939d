"""The attributes of a slide's instances. Those of items and frames are looked up for all files at once."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inbounds.image.containers.dicom.attributes import FrameList
from inbounds.image.containers.dicom.columns import Floats, Indices, expand_runs, starts_of
from inbounds.image.containers.dicom.headers import ABSENT
from inbounds.image.containers.dicom.instances import PIXEL_PATHS, Instances
from inbounds.image.containers.dicom.query import PER_FRAME, SHARED, Query, frame_paths, top_level

_POSITION, _PATH_GROUP = "PlanePositionSlideSequence", "OpticalPathIdentificationSequence"
_ROW, _COLUMN = (f"{axis}PositionInTotalImagePixelMatrix" for axis in ("Row", "Column"))
_X, _Y, _Z = (f"{axis}OffsetInSlideCoordinateSystem" for axis in "XYZ")
_ORIGIN, _PATHS = "TotalPixelMatrixOriginSequence", "OpticalPathSequence"
_PATH, _PATH_DESCRIPTION = "OpticalPathIdentifier", "OpticalPathDescription"
_SPACINGS = frame_paths("PixelMeasuresSequence", "PixelSpacing")
_TEXTS = "ImageType", "SOPInstanceUID", "PyramidUID", "ConcatenationUID", "DimensionOrganizationType"
QUERY = Query(
    (
        *PIXEL_PATHS,
        *top_level(*_TEXTS, "InstanceNumber", "NumberOfOpticalPaths"),
        *top_level("InConcatenationNumber", "InConcatenationTotalNumber", "ConcatenationFrameOffsetNumber"),
        *top_level("TotalPixelMatrixRows", "TotalPixelMatrixColumns", "TotalPixelMatrixFocalPlanes"),
        *(path for keyword in (_ROW, _COLUMN, _Z) for path in frame_paths(_POSITION, keyword)),
        *frame_paths(_PATH_GROUP, _PATH),
        *_SPACINGS,
        *((_ORIGIN, keyword) for keyword in (_X, _Y, _Z)),
        *((_PATHS, keyword) for keyword in (_PATH, _PATH_DESCRIPTION)),
    )
)
MAX_INTEGER = 1 << 44
_MAX_SPACING = 1e9


class FramePlaces(NamedTuple):
    """Where some frames of sparse instances are."""

    positions: Floats
    """A row of (row, column, height above the glass) for each. What is absent or invalid is NaN."""
    paths: Indices
    identifiers: list[str]
    """Each frame's optical path is an index among the identifiers, of which the first is empty."""


class SlideAttributes:
    """The attributes of `QUERY`, by file. A number that is absent or invalid is NaN."""

    def __init__(self, instances: Instances) -> None:
        self.instances, self._headers = instances, instances.headers
        self._texts = {keyword: self._headers.texts(self._headers.find(keyword)) for keyword in _TEXTS}
        self.group_counts: Indices = self._headers.counts[self._headers.find(PER_FRAME)]
        """How many frames of each file have functional groups of their own."""

    def text(self, file: int, keyword: str) -> str:
        labels, texts = self._texts[keyword]
        return texts[int(labels[file])]

    def _number(self, file: int, *path: str) -> float:
        match = self._headers.find(*path)[file]
        return np.nan if match == ABSENT else float(self._headers.first_numbers(match))

    def integer(self, file: int, keyword: str, default: int) -> int:
        return int(value) if abs(value := self._number(file, keyword)) < MAX_INTEGER else default

    def origin(self, file: int) -> tuple[float, float]:
        """The place on the glass of the first pixel, in millimetres."""
        return self._number(file, _ORIGIN, _X), self._number(file, _ORIGIN, _Y)

    def height(self, file: int) -> float:
        """The height above the glass that all of a file's frames share, or 0."""
        given = self._number(file, SHARED, _POSITION, _Z), self._number(file, _ORIGIN, _Z)
        return next((each for each in given if np.isfinite(each)), 0.0)

    def spacing(self, file: int) -> tuple[float, float]:
        """The height and the width of a pixel in millimetres."""
        found = [match for path in _SPACINGS if (match := self._headers.find(*path)[file]) != ABSENT]
        height, width = self._headers.numbers(np.array(found[-1] if found else ABSENT), 2).tolist()
        return (height, width) if 0 < height < _MAX_SPACING and 0 < width < _MAX_SPACING else (np.nan, np.nan)

    def path_names(self, file: int) -> dict[str, str]:
        """The description of each optical path, by its identifier, in the file's order."""
        names: dict[str, str] = {}
        for item, texts in self._path_items[file].items():
            identifier = texts.get(_PATH, "")
            names[f"{identifier} ({item})" if identifier in names else identifier] = texts.get(
                _PATH_DESCRIPTION, ""
            )
        return names

    @cached_property
    def _path_items(self) -> dict[int, dict[int, dict[str, str]]]:
        headers, found = self._headers, defaultdict[int, dict[int, dict[str, str]]](dict)
        for keyword in (_PATH, _PATH_DESCRIPTION):
            if len(matches := headers.find_all(_PATHS, keyword)):
                labels, texts = headers.texts(matches)
                columns = headers.files[matches].tolist(), headers.items[matches].tolist(), labels.tolist()
                for file, item, label in zip(*columns, strict=True):
                    found[file].setdefault(item, {})[keyword] = texts[label]
        return found

    def is_sparse(self, file: int) -> bool:
        has_positions = self._headers.find(PER_FRAME, _POSITION, _COLUMN)[file] != ABSENT
        return bool(has_positions) and self.text(file, "DimensionOrganizationType") != "TILED_FULL"

    def places(self, files: list[int]) -> FramePlaces:
        """The places of all the frames of some files, each of which has functional groups for every frame."""
        starts, (positions, paths, identifiers) = self._all_places
        runs, numbers = expand_runs(self.group_counts[files])
        rows = starts[files][runs] + numbers
        return FramePlaces(positions[rows], paths[rows], identifiers)

    @cached_property
    def _all_places(self) -> tuple[Indices, FramePlaces]:
        declared = self.instances.declared_counts
        counts = declared * (declared == self.group_counts)
        frames = FrameList(self.instances, declared, *expand_runs(counts))
        positions = np.full((len(frames), 3), np.nan)
        for column, keyword in enumerate((_ROW, _COLUMN, _Z)):
            if (found := frames.valid_numbers_of(_POSITION, keyword)) is not None:
                positions[:, column] = found[:, 0]
        return starts_of(counts), FramePlaces(
            positions, *self._headers.texts(frames.find(_PATH_GROUP, _PATH))
        )
