"""Assigns frames that share their positions to volumes, by what their headers say and never by a guess."""

import enum
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from inbounds.image.containers.dicom.columns import Floats, Indices, groups_of, ranks_of_rows
from inbounds.image.containers.dicom.geometry import DIRECTION_TOLERANCE, FrameStack, ranks_of
from inbounds.image.containers.dicom.query import Group, ValueKind, frame_paths, kind_of, top_level


class VolumeFrames(NamedTuple):
    """One volume of a stack."""

    indices: Indices
    parts: tuple[str, ...] = ()
    """What tells it from the other volumes of its series."""
    places: Indices | None = None
    """If these are several volumes that nothing tells apart, a label for each frame's position."""

    @property
    def name(self) -> str:
        return ", ".join(self.parts + ("unassigned repeats",) * (self.places is not None))


class _Role(enum.Enum):
    """When an attribute that differs between two frames at one position splits frames by its values."""

    KIND = enum.auto()
    """It always does, even if all the frames are at one position."""
    SETTING = enum.auto()
    """It does if some position has all its values. If none has, it varies within a volume too."""
    TIME = enum.auto()
    """It does as a setting does, if also no position has a value twice. Otherwise it can only sort frames."""
    COUNTER = enum.auto()
    """It never does, since it numbers all the frames."""


class _Column(NamedTuple):
    """An attribute of each frame."""

    keyword: str
    ranks: Indices
    """They ascend with numbers and times, and are 0 where there is no value."""
    name: Callable[[int], str] | None = None
    """A function that gives the value of a frame, if that is fit to name its volume."""


FRAME_TYPE_GROUPS = tuple(
    f"{each}FrameTypeSequence" for each in ("CTImage", "MRImage", "PET", "XRay3D", "ParametricMap")
)
_CONTENT, _MR_TIMING = "FrameContentSequence", "MRTimingAndRelatedParametersSequence"
_DIRECTION, _DIMENSIONS = "DiffusionGradientOrientation", "DimensionIndexValues"
_ATTRIBUTES: tuple[tuple[_Role, Group, str], ...] = (
    (_Role.KIND, "MRImageFrameTypeSequence", "ComplexImageComponent"),
    (_Role.KIND, None, "ImageType"),
    *((_Role.KIND, group, "FrameType") for group in FRAME_TYPE_GROUPS),
    (_Role.KIND, "CTReconstructionSequence", "ConvolutionKernel"),
    (_Role.KIND, _CONTENT, "StackID"),
    (_Role.KIND, None, "EnergyWindowVector"),
    (_Role.SETTING, None, "RRIntervalVector"),
    (_Role.SETTING, None, "TimeSlotVector"),
    (_Role.SETTING, "CTXRayDetailsSequence", "KVP"),
    (_Role.SETTING, _MR_TIMING, "FlipAngle"),
    (_Role.SETTING, ("MRDiffusionSequence", "DiffusionGradientDirectionSequence"), _DIRECTION),
    (_Role.SETTING, None, "SequenceName"),
    (_Role.SETTING, None, "AcquisitionNumber"),
    (_Role.SETTING, _CONTENT, _DIMENSIONS),
    (_Role.TIME, None, "FrameReferenceTime"),
    (_Role.TIME, _CONTENT, "FrameAcquisitionDateTime"),
    (_Role.TIME, None, "AcquisitionDateTime"),
    (_Role.TIME, None, "AcquisitionTime"),
    (_Role.TIME, None, "InversionTime"),
    (_Role.TIME, "MRModifierSequence", "InversionTimes"),
    (_Role.TIME, None, "TriggerTime"),
    (_Role.TIME, "CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    (_Role.COUNTER, None, "ImageIndex"),
    (_Role.COUNTER, None, "InstanceNumber"),
)
REPEAT_PATHS = (
    *(path for _, group, keyword in _ATTRIBUTES for path in frame_paths(group, keyword)),
    *top_level("AcquisitionDate"),
)
_CLOCKS = "FrameAcquisitionDateTime", "AcquisitionDateTime", "AcquisitionTime"
_MAX_DIMENSIONS = 8
_MAX_COUNTER = 1 << 31  # No valid integer string is larger.


class _Split(NamedTuple):
    labels: Indices
    column: _Column | None = None
    """The attribute whose values the labels are, if they are not just ordinals."""


class RepeatSplitter:
    """Splits frames of a stack whose positions repeat. An attribute is read when it is first needed."""

    def __init__(self, stack: FrameStack) -> None:
        self._stack = stack
        self._columns_of = cache(partial(_read_columns, stack))

    def split(
        self, volume: VolumeFrames, places: Indices, causes: list[str], cause: str
    ) -> list[VolumeFrames]:
        """Split frames by a label for each one's position, and add to the causes.

        `cause` is the one to add if no attribute's values tell the volumes apart.
        """
        places = ranks_of(places, 0)
        if places.max() + 1 == len(places):
            return [volume]
        if (found := self._by_values(volume.indices, places)) is None and not places.any():
            return [volume]
        if (found := found or self._by_order(volume.indices, places)) is None:
            return [volume._replace(places=places)]
        column, volumes = found.column, []
        causes.append(column.keyword if column else cause)
        for ordinal, (_, at) in enumerate(groups_of(found.labels), 1):
            indices, name = volume.indices[at], f"repeat {ordinal}"
            if column and not column.ranks[indices[0]]:
                name = f"no {column.keyword}"
            elif column and column.name:
                name = f"{column.keyword} {column.name(indices[0])}"
            volumes += self.split(VolumeFrames(indices, (*volume.parts, name)), places[at], causes, cause)
        return volumes

    def _columns(self, *roles: _Role) -> Iterator[tuple[_Role, _Column]]:
        for role, group, keyword in _ATTRIBUTES:
            if role in roles:
                yield from ((role, column) for column in self._columns_of(group, keyword))

    def _by_values(self, frames: Indices, places: Indices) -> _Split | None:
        roles = (_Role.KIND, _Role.SETTING, _Role.TIME) if places.any() else (_Role.KIND,)
        for role, column in self._columns(*roles):
            labels = ranks_of(column.ranks[frames], 0)
            if not labels.any() or (counts := _values_at(places, labels)).max() == 1:
                continue
            has_all, has_each_once = counts.max() == labels.max() + 1, counts.sum() == len(frames)
            if role is _Role.KIND or (has_all and (role is _Role.SETTING or has_each_once)):
                return _Split(labels, column)
        return None

    def _by_order(self, frames: Indices, places: Indices) -> _Split | None:
        """Assign frames by times and numbers that vary within each volume too."""
        stack, counts = self._stack, np.bincount(places)
        counters = (stack.find(None, each.keyword)[frames] for _, each in self._columns(_Role.COUNTER))
        grids = (_by_numbering(stack.headers.first_numbers(each), places) for each in counters)
        grid = next((each for each in grids if each is not None), None)
        # Counts are equal too if each position has lost another frame, but then the numbers show it.
        if (counts == counts[0]).all() and (grid is None or grid.max() < counts[0]):
            for key in self._sort_keys(frames, places):
                if _values_at(places, key).sum() == len(frames):
                    labels = np.empty_like(places)
                    labels[np.lexsort([key, places])] = np.arange(len(frames)) % counts[0]
                    return _Split(labels)
        if grid is not None:
            return _Split(grid)
        # Acquisitions may follow each other along the normal, and overlap at their ends.
        for column in self._columns_of(None, "AcquisitionNumber"):
            labels = ranks_of(column.ranks[frames], 0)
            if _values_at(places, labels).max() > 1 and 2 * (labels.max() + 1) <= len(frames):
                return _Split(labels, column)
        return None

    def _sort_keys(self, frames: Indices, places: Indices) -> Iterator[Indices]:
        """The ranks of each attribute that all these frames have and that may sort them, best first."""
        times, counters = ([each for _, each in self._columns(role)] for role in (_Role.TIME, _Role.COUNTER))
        stack = self._stack
        for column in (*times, *self._columns_of(None, "AcquisitionNumber"), *counters):
            if (ranks := column.ranks[frames]).all():
                yield ranks
        # Frames of one file are in their order, and so are files with a number each.
        files, numbers = stack.files[frames], stack.numbers[frames]
        if _values_at(places, files).max() == 1:
            yield numbers
        for column in counters:
            ranks = column.ranks[frames]
            if ranks.all() and (_values_at(places, ranks) == _values_at(places, files)).all():
                yield ranks_of_rows(np.column_stack([ranks, numbers]))


def _values_at(places: Indices, labels: Indices) -> Indices:
    """How many distinct labels each place has."""
    width = labels.max() + 1
    return np.bincount(np.unique(places * width + labels) // width)


def _by_numbering(numbers: Floats, places: Indices) -> Indices | None:
    """Label frames by their volumes, if their numbers run through a grid, of which some may be missing.

    They may count volume by volume or position by position, in either direction. All that fit must agree.
    """
    if not (np.abs(numbers) <= _MAX_COUNTER).all():
        return None
    positions, repeats, fits = places.max() + 1, np.bincount(places).max(), []
    for along in (places, -places):
        for place_step, volume_step in ((1, positions), (repeats, 1)):
            rest = numbers.astype(np.int64) - place_step * along
            labels, remainders = np.divmod(rest - rest.min(), volume_step)
            is_grid = not remainders.any() and (volume_step > 1 or labels.max() < repeats)
            if is_grid and _values_at(places, labels).sum() == len(places):
                fits.append(ranks_of(labels, 0))
    return fits[0] if fits and all(np.array_equal(each, fits[0]) for each in fits) else None


def _read_columns(stack: FrameStack, group: Group, keyword: str) -> list[_Column]:
    """An attribute's column, or one for each of the dimension indices; or none, if no frame has it."""
    if not stack.has(group, keyword):
        return []
    headers, matches = stack.headers, stack.find(group, keyword)
    if keyword in _CLOCKS:
        ranks = headers.text_ranks(matches)
        if keyword == "AcquisitionTime":  # A scan may go on past midnight.
            dates = headers.text_ranks(stack.find(None, "AcquisitionDate"))
            ranks = (ranks_of_rows(np.column_stack([dates, ranks])) + 1) * (ranks > 0)
        return [_Column(keyword, ranks)]
    if kind_of(keyword) == ValueKind.TEXT:
        labels, texts = headers.texts(matches)
        ranks = np.argsort(sorted(range(len(texts)), key=texts.__getitem__))[labels]
        return [_Column(keyword, ranks, lambda frame: f"{texts[labels[frame]]:.64}")]
    if keyword == _DIMENSIONS:
        return [
            _numeric(f"{keyword}[{at}]", headers.number_at(matches, at)[:, None])
            for at in range(min(headers.counts[matches].max(), _MAX_DIMENSIONS))
        ]
    if keyword == _DIRECTION:
        return [_numeric(keyword, headers.numbers(matches, 3), DIRECTION_TOLERANCE)]
    rows = stack.vector_of(keyword) if keyword.endswith("Vector") else headers.first_numbers(matches)[:, None]
    return [] if rows is None else [_numeric(keyword, rows)]


def _numeric(keyword: str, rows: Floats, tolerance: float = 0) -> _Column:
    is_known = (np.abs(rows) < np.finfo(np.float32).max).all(axis=1)
    ranks = np.column_stack([ranks_of(np.where(is_known, each, 0), tolerance) for each in rows.T])
    return _Column(
        keyword,
        (ranks_of_rows(ranks) + 1) * is_known,
        lambda frame: " ".join(map("{:g}".format, rows[frame])),
    )
