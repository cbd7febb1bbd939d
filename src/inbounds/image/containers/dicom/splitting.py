"""Splits a series into its volumes: a localiser, and further orientations, echoes, phases and times."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inbounds.batching.errors import DecodeError, printable
from inbounds.image.containers.dicom.columns import Floats, Indices, Mask, groups_of
from inbounds.image.containers.dicom.geometry import (
    DIRECTION_TOLERANCE,
    POSITION_TOLERANCE,
    FrameStack,
    normal_of,
    order_of,
    ranks_of,
)
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.pixel_format import output_photometric
from inbounds.image.containers.dicom.query import frame_paths, top_level
from inbounds.image.containers.dicom.repeats import (
    FRAME_TYPE_GROUPS,
    REPEAT_PATHS,
    RepeatSplitter,
    VolumeFrames,
)


class _Criterion(NamedTuple):
    """A way in which the frames of one series may belong to different volumes."""

    cause: str
    label: Callable[[Indices], Indices | None]
    """A function that labels some frames by their volumes, or gives None if it finds no difference."""
    values: NDArray[Any]
    """A row for each frame. Frames whose rows are equal are of one volume."""
    name: str
    """The format of a volume's part, which may use its first frame's `value` and its own `ordinal`."""


class _Dimension(NamedTuple):
    """An attribute whose value differs between the volumes of a series."""

    group: str | None
    keyword: str
    may_be_sequence: bool = False
    """Whether frames that each have their own value are one sequence, such as a cine loop."""
    tolerance: float = 0
    """The fraction of the greatest value by which the values of one volume may differ."""


_DIMENSIONS = (
    _Dimension("SegmentIdentificationSequence", "ReferencedSegmentNumber"),
    _Dimension(None, "EchoNumbers"),
    _Dimension(None, "EchoTime", tolerance=0.05),
    _Dimension("MREchoSequence", "EffectiveEchoTime", tolerance=0.05),
    _Dimension("MRDiffusionSequence", "DiffusionBValue", tolerance=0.05),
    _Dimension(None, "TemporalPositionIdentifier", may_be_sequence=True),
    _Dimension("FrameContentSequence", "TemporalPositionIndex", may_be_sequence=True),
    _Dimension("CardiacSynchronizationSequence", "NominalPercentageOfCardiacPhase", may_be_sequence=True),
    _Dimension(
        "RespiratorySynchronizationSequence", "NominalPercentageOfRespiratoryPhase", may_be_sequence=True
    ),
)
_IMAGE_TYPES = (None, "ImageType"), *((group, "FrameType") for group in FRAME_TYPE_GROUPS)
SPLITTING_PATHS = (
    *(path for each in _DIMENSIONS for path in frame_paths(each.group, each.keyword)),
    *(path for each in _IMAGE_TYPES for path in frame_paths(*each)),
    *top_level("FrameOfReferenceUID", "AcquisitionNumber", "SliceVector"),
    *REPEAT_PATHS,
)
_MAX_ORIENTATIONS = 64  # Beyond so many orientations, each frame counts as having its own.
_NO_COSINE = 2
# Frames turn about one axis if their normals stray less than this from a plane. They turn smoothly if the
# cosine between neighbours' normals is more than this.
_AXIS_TOLERANCE, _SMOOTH_COSINE = 0.05, 0.9
# Frames are at one position if they are within this fraction of a gap, and within so many millimetres.
_REPEAT_FRACTION, _REPEAT_MILLIMETRES = 0.02, 0.05
_VOLUMES_NAMED, _INDICES_NAMED = 8, 12


def split_volumes(
    stack: FrameStack, series: Sequence[Indices], by_layout: bool
) -> tuple[list[VolumeFrames], list[str]]:
    """Split the frames of each series into volumes, sorted along their normals, and give the causes.

    With `by_layout`, frames that differ in size or photometric interpretation are in different volumes.
    """
    volumes, causes, splitter = list(map(VolumeFrames, series)), list[str](), RepeatSplitter(stack)
    criteria = list(_criteria(stack, by_layout))
    while True:  # The parts are looked at again, so that each is one volume when it is read alone.
        wholes = _split_by_criteria(stack, volumes, criteria, causes)
        if len(volumes := _split_repeats(stack, wholes, splitter, causes)) == len(wholes):
            break
        volumes = [VolumeFrames(each.indices, each.parts) for each in volumes]
    return volumes, list(dict.fromkeys(causes))


def _split_by_criteria(
    stack: FrameStack, volumes: list[VolumeFrames], criteria: list[_Criterion], causes: list[str]
) -> list[VolumeFrames]:
    leaders = np.zeros(len(stack), np.int64)
    for volume in volumes:
        leaders[volume.indices] = volume.indices[0]
    for criterion in criteria:
        # This spares nearly every volume a call of the criterion.
        values, refined = np.nan_to_num(criterion.values, nan=np.inf), []
        varying = set(leaders[(values != values[leaders]).any(axis=1)].tolist())
        for volume in volumes:
            may_split = volume.indices[0] in varying
            refined += (parts := _split(volume, criterion) if may_split else [volume])
            for part in parts if len(parts) > 1 else ():
                leaders[part.indices] = part.indices[0]
        causes += [criterion.cause] * (len(refined) > len(volumes))
        volumes = refined
    return volumes


def _split_repeats(
    stack: FrameStack, volumes: list[VolumeFrames], splitter: RepeatSplitter, causes: list[str]
) -> list[VolumeFrames]:
    """Split the volumes whose positions repeat, and sort each along its normal."""
    slices, refined = stack.vector_of("SliceVector"), []
    for volume in volumes:
        if len(volume.indices) > 1 and (depths := stack.depths(volume.indices)) is not None:
            parts = splitter.split(volume, _places(depths), causes, "repeated positions")
            refined += [_along_normal(stack, part, depths if part is volume else None) for part in parts]
        elif slices is not None:  # Nuclear medicine numbers its slices, and gives them no positions.
            numbers = np.nan_to_num(slices[volume.indices, 0])
            refined += splitter.split(volume, ranks_of(numbers, 0), causes, "repeats in SliceVector")
        else:
            refined.append(volume)
    return refined


def _along_normal(stack: FrameStack, volume: VolumeFrames, depths: Floats | None) -> VolumeFrames:
    if depths is None and (depths := stack.depths(volume.indices)) is None:
        return volume
    order = order_of(depths)
    places = None if volume.places is None else volume.places[order]
    return VolumeFrames(volume.indices[order], volume.parts, places)


def check_one_volume(stack: FrameStack, chosen: Indices, by_layout: bool) -> None:
    """Refuse frames of more than one volume, and say how to choose each."""
    if len(chosen) == 1:
        return
    volumes, causes = split_volumes(stack, [np.arange(len(stack))], by_layout)
    is_chosen = np.zeros(len(stack), bool)
    is_chosen[chosen] = True
    mixed = [volume for volume in volumes if is_chosen[volume.indices].any()]
    if len(mixed) == 1:
        if (places := mixed[0].places) is not None:
            _check_no_repeats(stack, mixed[0].indices, places, is_chosen[mixed[0].indices])
        return
    mixed.sort(key=lambda volume: (-len(volume.indices), volume.indices[0]))
    listed = "; ".join(_describe(stack, volume) for volume in mixed[:_VOLUMES_NAMED])
    cause = (
        f"these frames are a mix of {len(mixed)} volumes, by {' and '.join(causes)}; give the files of one, "
        f'or one of `image.list_series` as series=, or frames="all", or choose one: {listed}'
    )
    instances, firsts = stack.instances, [int(stack.files[volume.indices[0]]) for volume in mixed]
    if error := layout_mismatch(
        instances, [(each, instances.storage(each).header.photometric) for each in firsts]
    ):
        raise DecodeError("request", f"{error.cause}; {printable(cause)}", None, error.filename)
    raise DecodeError("request", printable(cause), None)


def _check_no_repeats(stack: FrameStack, frames: Indices, places: Indices, is_chosen: Mask) -> None:
    """Refuse frames that could not be assigned to volumes, unless the caller has taken one for each place."""
    if (taken := np.bincount(places[is_chosen])).max() == 1:
        return
    counts, pair = np.bincount(places), stack.files[frames[is_chosen & (places == taken.argmax())][:2]]
    uids = stack.headers.text_ranks(stack.headers.find("SOPInstanceUID")[pair])
    if pair[0] != pair[1] and uids[0] == uids[1] != 0:
        reason = "files with one SOPInstanceUID have different pixel data"
    elif counts.min() < counts.max():
        reason = f"positions have from {counts.min()} to {counts.max()} frames, as when an image is lost"
    else:
        reason = "the frames at a position have no distinct times or instance numbers"
    names = " and ".join(dict.fromkeys(filter(None, map(stack.instances.names.__getitem__, pair.tolist()))))
    cause = (
        f"these frames repeat their positions{f', as in {names}' * bool(names)}, and the headers do not say "
        f'which volume each is of: {reason}; give the files or the frames= of one volume, or frames="all"'
    )
    raise DecodeError("request", printable(cause), None)


def layout_mismatch(instances: Instances, members: Sequence[tuple[int, str]]) -> DecodeError | None:
    """The error for the first file whose size or photometric interpretation is not that of the first."""
    kinds = [(*instances.storage(file).header.shape, label) for file, label in members]
    for (file, _), kind in zip(members, kinds, strict=True):
        if kind != kinds[0]:
            own, other = ("{1} x {0} x {2} {3}".format(*each) for each in (kind, kinds[0]))
            subject = instances.names[members[0][0]] or "the first"
            return instances.error(
                file, "request", f"its frames are {own}, but those of {subject} are {other}"
            )
    return None


def _describe(stack: FrameStack, frames: VolumeFrames) -> str:
    volume = frames.indices
    first, last, step = int(volume[0]), int(volume[-1]), int(np.diff(volume[:2]).sum())
    if len(volume) > 2 and (np.diff(volume) == step).all():
        stop = last + 1 if step > 0 else last - 1 if last else None
        choice = f"slice({first}, {stop}, {step})"
    else:
        choice = f"[{', '.join(map(str, volume[:_INDICES_NAMED]))}{', ...' * (len(volume) > _INDICES_NAMED)}]"
    name, parts = stack.instances.names[stack.files[first]], frames.name
    return (
        f"frames={choice} has {len(volume)}" + f" ({parts})" * bool(parts) + f", such as {name}" * bool(name)
    )


def _split(volume: VolumeFrames, criterion: _Criterion) -> list[VolumeFrames]:
    labels = criterion.label(volume.indices)
    if labels is None or len(groups := [volume.indices[at] for _, at in groups_of(labels)]) == 1:
        return [volume]
    parts = []
    for ordinal, indices in enumerate(groups, 1):
        value = criterion.values[indices[0], 0]
        is_unnamed = np.isnan(value) and "ordinal" not in criterion.name
        name = () if is_unnamed else (criterion.name.format(value=value, ordinal=ordinal),)
        parts.append(VolumeFrames(indices, volume.parts + name))
    return parts


def _criteria(stack: FrameStack, by_layout: bool) -> Iterator[_Criterion]:
    if (marks := _localisers(stack)) is not None:
        yield _Criterion("a localiser", partial(_by_presence, marks), marks, "localiser")
    uids, texts = stack.headers.texts(stack.find(None, "FrameOfReferenceUID"))
    if len(texts) > 2:
        label = partial(_by_reference, uids)
        yield _Criterion("FrameOfReferenceUID", label, uids[:, None], "frame of reference {ordinal}")
    if (rows := stack.known_orientations) is not None:
        yield _Criterion(
            "ImageOrientationPatient", partial(_by_orientation, rows), rows, "orientation {ordinal}"
        )
    if (rows := stack.known_positions) is not None:
        marks = np.where(np.isnan(rows[:, :1]), 1, np.nan)
        yield _Criterion("a missing position", partial(_by_presence, marks), marks, "no position")
    for each in _DIMENSIONS:
        if (rows := stack.valid_numbers_of(each.group, each.keyword)) is not None:
            yield _Criterion(
                each.keyword, partial(_by_dimension, each, rows[:, 0]), rows, each.keyword + " {value:g}"
            )
    if (rows := stack.valid_numbers_of(None, "AcquisitionNumber")) is not None:
        label = partial(_by_acquisition, stack, np.nan_to_num(rows[:, 0]))
        yield _Criterion("AcquisitionNumber", label, rows, "AcquisitionNumber {value:g}")
    if by_layout and len(stack.instances.storages) > 1:
        layouts = _layouts(stack)
        yield _Criterion("size or colours", layouts.__getitem__, layouts[:, None], "format {ordinal}")


def _localisers(stack: FrameStack) -> Floats | None:
    """A number for each frame that is a localiser (PS3.3 C.8.2.1.1.1), and NaN for the others."""
    is_localiser = np.zeros(len(stack), bool)
    for group, keyword in _IMAGE_TYPES:
        if stack.has(group, keyword):
            labels, texts = stack.headers.texts(stack.find(group, keyword))
            is_localiser |= np.array(["LOCALIZER" in each.upper() for each in texts])[labels]
    return np.where(is_localiser, 1, np.nan)[:, None] if is_localiser.any() else None


def _layouts(stack: FrameStack) -> Indices:
    """Label each frame by its size and its photometric interpretation in a volume."""
    labels, numbers = np.empty(len(stack), np.int64), dict[object, int]()
    for kind, at in groups_of(stack.instances.kinds[stack.files]):
        header = stack.instances.storages[kind].header
        labels[at] = numbers.setdefault(
            (header.shape, output_photometric(header.photometric, header.samples)), len(numbers)
        )
    return labels


def _by_presence(rows: Floats, volume: Indices) -> Indices:
    return np.asarray(~np.isnan(rows[volume, 0]), np.int64)


def _by_reference(labels: Indices, volume: Indices) -> Indices | None:
    """Label frames by their frame of reference, unless an anonymiser has given each slice its own."""
    return None if _is_sequence(labels[volume]) else labels[volume]


def _by_orientation(orientations: Floats, volume: Indices) -> Indices | None:
    rows = np.nan_to_num(orientations[volume], nan=_NO_COSINE).clip(-_NO_COSINE, _NO_COSINE)
    labels, left = np.arange(len(volume)), np.arange(len(volume))
    for _ in range(_MAX_ORIENTATIONS):
        if not len(left):
            break
        is_same = np.abs(rows[left] - rows[left[0]]).max(axis=1) <= DIRECTION_TOLERANCE
        labels[left[is_same]], left = left[0], left[~is_same]
    return None if _is_sequence(labels) and _is_sweep(normal_of(rows)) else labels


def _is_sweep(normals: Floats) -> bool:
    """Whether planes turn about one axis, or smoothly. The three planes of a pilot scan do neither."""
    axis = np.linalg.eigh((normals[:, :, None] * normals[:, None, :]).sum(axis=0))[1][:, 0]
    cosines = np.abs((normals[1:] * normals[:-1]).sum(axis=1))
    return bool(np.abs(normals @ axis).max() <= _AXIS_TOLERANCE or np.median(cosines) > _SMOOTH_COSINE)


def _is_sequence(labels: Indices) -> bool:
    """Whether no two of several frames have the same label, as in a rotating projection."""
    return len(set(labels.tolist())) == len(labels) > 2


def _by_dimension(dimension: _Dimension, values: Floats, volume: Indices) -> Indices | None:
    values = values[volume]
    if np.isnan(values).all():
        return None
    values = np.nan_to_num(values, nan=np.nanmin(values))
    labels = ranks_of(values, dimension.tolerance * np.abs(values).max())
    return None if dimension.may_be_sequence and _is_sequence(labels) else labels


def _by_acquisition(stack: FrameStack, numbers: Floats, volume: Indices) -> Indices | None:
    """Label frames by AcquisitionNumber, unless the acquisitions are consecutive or evenly interleaved."""
    if (depths := stack.depths(volume)) is None:
        return None
    order, labels = order_of(depths), ranks_of(numbers[volume], 0)
    overlap = np.count_nonzero(np.diff(labels[order])) > labels.max()
    distinct = np.unique(ranks_of(depths, POSITION_TOLERANCE), return_index=True)[1]
    return labels if overlap and len(distinct) > 1 and not stack.even_gap(volume[distinct]) else None


def _places(depths: Floats) -> Indices:
    """Rank frames by their depths, of which those that are nearly equal count as one."""
    gaps = np.sort(np.diff(np.sort(depths)))
    tolerance = max(_REPEAT_FRACTION * gaps[9 * len(gaps) // 10], POSITION_TOLERANCE)
    return ranks_of(depths, min(tolerance, _REPEAT_MILLIMETRES))
