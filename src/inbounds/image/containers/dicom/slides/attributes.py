"""The attributes of a slide's instances. Those of items and frames are looked up for all files at once."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inbounds.image.containers.dicom.attributes import FrameList
from inbounds.image.containers.dicom.columns import Floats, Indices, expand_runs, starts_of
from inbounds.image.containers.dicom.headers import ABSENT
from inbounds.image.containers.dicom.instances import PIXEL_PATHS, Instances
from inbounds.image.containers.dicom.query import (
    PER_FRAME,
    SHARED,
    Query,
    ValueKind,
    frame_paths,
    kind_of,
    top_level,
)

_POSITION, _PATH_GROUP = "PlanePositionSlideSequence", "OpticalPathIdentificationSequence"
_ROW, _COLUMN = (f"{axis}PositionInTotalImagePixelMatrix" for axis in ("Row", "Column"))
_X, _Y, _Z = (f"{axis}OffsetInSlideCoordinateSystem" for axis in "XYZ")
_ORIGIN, _PATHS = "TotalPixelMatrixOriginSequence", "OpticalPathSequence"
_PATH, _PATH_DESCRIPTION = "OpticalPathIdentifier", "OpticalPathDescription"
_SEGMENTS, _SEGMENT_GROUP = "SegmentSequence", "SegmentIdentificationSequence"
_SEGMENT, _SEGMENT_LABEL, _FRAME_SEGMENT = "SegmentNumber", "SegmentLabel", "ReferencedSegmentNumber"
_SPACINGS = frame_paths("PixelMeasuresSequence", "PixelSpacing")
_TEXTS = (
    "ImageType",
    "SOPInstanceUID",
    "PyramidUID",
    "ConcatenationUID",
    "DimensionOrganizationType",
    "SegmentationType",
)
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
        *frame_paths(_SEGMENT_GROUP, _FRAME_SEGMENT),
        *((_SEGMENTS, keyword) for keyword in (_SEGMENT, _SEGMENT_LABEL)),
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
    """Each frame's optical path is an index among the identifiers. An empty one stands for none."""


class SlideAttributes:
    """The attributes of `QUERY`, by file. A number that is absent or invalid is NaN.

    Segments that have frames of their own take the place of optical paths, with numbers for identifiers.
    """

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

    def has_segment_frames(self, file: int) -> bool:
        """Whether it is a segmentation with frames for each segment. A label map has all in one frame."""
        return self.text(file, "SegmentationType") in ("BINARY", "FRACTIONAL")

    def path_names(self, file: int) -> dict[str, str]:
        """The description of each optical path, by its identifier, in the file's order."""
        names: dict[str, str] = {}
        items = self._segment_items if self.has_segment_frames(file) else self._path_items
        for item, (identifier, description) in items[file].items():
            names[f"{identifier} ({item})" if identifier in names else identifier] = description
        return names

    @cached_property
    def _path_items(self) -> dict[int, dict[int, list[str]]]:
        return self._items_of(_PATHS, _PATH, _PATH_DESCRIPTION)

    @cached_property
    def _segment_items(self) -> dict[int, dict[int, list[str]]]:
        return self._items_of(_SEGMENTS, _SEGMENT, _SEGMENT_LABEL)

    def _items_of(self, sequence: str, *keywords: str) -> dict[int, dict[int, list[str]]]:
        """The texts of some attributes, by file and by item of a sequence."""
        headers, found = self._headers, defaultdict[int, dict[int, list[str]]](dict)
        for position, keyword in enumerate(keywords):
            if len(matches := headers.find_all(sequence, keyword)):
                labels, texts = self._texts_of(keyword, matches)
                columns = headers.files[matches].tolist(), headers.items[matches].tolist(), labels.tolist()
                for file, item, label in zip(*columns, strict=True):
                    found[file].setdefault(item, [""] * len(keywords))[position] = texts[label]
        return found

    def _texts_of(self, keyword: str, matches: Indices) -> tuple[Indices, list[str]]:
        """Do `Headers.texts`, for an attribute that is a number too."""
        if kind_of(keyword) is ValueKind.TEXT:
            return self._headers.texts(matches)
        numbers, labels = np.unique(self._headers.first_numbers(matches), return_inverse=True)
        return labels, ["" if np.isnan(each) else f"{each:g}" for each in numbers.tolist()]

    def is_sparse(self, file: int) -> bool:
        has_positions = self._headers.find(PER_FRAME, _POSITION, _COLUMN)[file] != ABSENT
        return bool(has_positions) and self.text(file, "DimensionOrganizationType") != "TILED_FULL"

    def places(self, files: list[int]) -> FramePlaces:
        """The places of all the frames of some files, each of which has functional groups for every frame."""
        starts, _, positions = self._all_places
        runs, numbers = expand_runs(self.group_counts[files])
        rows = starts[files][runs] + numbers
        paths, identifiers = self._frame_segments if self.has_segment_frames(files[0]) else self._frame_paths
        return FramePlaces(positions[rows], paths[rows], identifiers)

    @cached_property
    def _frame_paths(self) -> tuple[Indices, list[str]]:
        return self._texts_of(_PATH, self._all_places[1].find(_PATH_GROUP, _PATH))

    @cached_property
    def _frame_segments(self) -> tuple[Indices, list[str]]:
        return self._texts_of(_FRAME_SEGMENT, self._all_places[1].find(_SEGMENT_GROUP, _FRAME_SEGMENT))

    @cached_property
    def _all_places(self) -> tuple[Indices, FrameList, Floats]:
        """Each file's first frame in a list of all the frames, that list, and their positions."""
        declared = self.instances.declared_counts
        counts = declared * (declared == self.group_counts)
        frames = FrameList(self.instances, declared, *expand_runs(counts))
        positions = np.full((len(frames), 3), np.nan)
        for column, keyword in enumerate((_ROW, _COLUMN, _Z)):
            if (found := frames.valid_numbers_of(_POSITION, keyword)) is not None:
                positions[:, column] = found[:, 0]
        return starts_of(counts), frames, positions
