"""Splits a series into its volumes: a localiser, and further orientations, echoes, phases and times."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from inbounds.image.containers.dicom.attributes import Floats, distinct_texts, frame_values, vector_of
from inbounds.image.containers.dicom.geometry import (
    DIRECTION_TOLERANCE,
    POSITION_TOLERANCE,
    FrameStack,
    Indices,
    even_gap,
    order_of,
    ranks_of,
)
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.errors import DecodeError, printable

Criterion: TypeAlias = Callable[[Indices], Indices | None]
"""A function that labels some frames by their volumes, or gives None if it finds no difference."""


class _Dimension(NamedTuple):
    """An attribute whose value differs between the volumes of a series."""

    group: str | None
    keyword: str
    may_be_sequence: bool = False
    """Whether frames that each have their own value are one sequence, such as a cine loop."""
    tolerance: float = 0
    """The fraction of the greatest value by which the values of one volume may differ."""


_DIMENSIONS = (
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
_IMAGE_TYPES = (
    (None, "ImageType"),
    ("CTImageFrameTypeSequence", "FrameType"),
    ("MRImageFrameTypeSequence", "FrameType"),
)
_MAX_ORIENTATIONS = 64  # Beyond so many orientations, each frame counts as having its own.
_NO_COSINE = 2
# Frames are at one position if they are within this fraction of a gap, and within so many millimetres.
_REPEAT_FRACTION, _REPEAT_MILLIMETRES = 0.02, 0.05
_VOLUMES_NAMED, _INDICES_NAMED = 4, 12


def split_volumes(stack: FrameStack) -> tuple[list[Indices], list[str]]:
    """Give each volume's frame indices, sorted along its normal, and the criteria that split the stack."""
    volumes, causes = [np.arange(len(stack))], []
    for cause, criterion in _criteria(stack):
        refined = [part for volume in volumes for part in _split(volume, criterion)]
        causes += [cause] * (len(refined) > len(volumes))
        volumes = refined
    volumes = [each if (depths := stack.depths(each)) is None else each[order_of(depths)] for each in volumes]
    return sorted(volumes, key=lambda each: (-len(each), each[0])), causes


def check_one_volume(stack: FrameStack, chosen: Sequence[int]) -> None:
    """Refuse frames of more than one volume, and say how to choose each."""
    if len(chosen) == 1:
        return
    volumes, causes = split_volumes(stack)
    is_chosen = np.zeros(len(stack), bool)
    is_chosen[chosen] = True
    mixed = [volume for volume in volumes if is_chosen[volume].any()]
    if len(mixed) == 1:
        return
    listed = "; ".join(_describe(stack, volume) for volume in mixed[:_VOLUMES_NAMED])
    cause = (
        f"these frames are a mix of {len(mixed)} volumes, by {' and '.join(causes)}; "
        f'give the files of one, or frames="all", or choose one: {listed}'
    )
    firsts = [stack.instances[stack.owners[volume[0]]] for volume in mixed]
    if error := layout_mismatch([(each, each.header.photometric) for each in firsts]):
        raise DecodeError("request", f"{error.cause}; {printable(cause)}", None, error.filename)
    raise DecodeError("request", printable(cause), None)


def layout_mismatch(members: Sequence[tuple[Instance, str]]) -> DecodeError | None:
    """The error for the first instance whose size or photometric interpretation is not that of the first."""
    kinds = [(each.header.columns, each.header.rows, each.header.samples, label) for each, label in members]
    for (instance, _), kind in zip(members, kinds, strict=True):
        if kind != kinds[0]:
            own, other = ("{} x {} x {} {}".format(*each) for each in (kind, kinds[0]))
            subject = members[0][0].name or "the first"
            return instance.error("request", f"its frames are {own}, but those of {subject} are {other}")
    return None


def _describe(stack: FrameStack, volume: Indices) -> str:
    first, last, step = int(volume[0]), int(volume[-1]), int(np.diff(volume[:2]).sum())
    if len(volume) > 2 and (np.diff(volume) == step).all():
        stop = last + 1 if step > 0 else last - 1 if last else None
        choice = f"slice({first}, {stop}, {step})"
    else:
        choice = f"[{', '.join(map(str, volume[:_INDICES_NAMED]))}{', ...' * (len(volume) > _INDICES_NAMED)}]"
    name = stack.instances[stack.owners[first]].name
    return f"frames={choice} has {len(volume)}" + (f", such as {name}" if name else "")


def _split(volume: Indices, criterion: Criterion) -> list[Indices]:
    if len(volume) == 1 or (labels := criterion(volume)) is None:
        return [volume]
    order = np.argsort(labels, kind="stable")
    return np.split(volume[order], np.flatnonzero(np.diff(labels[order])) + 1)


def _criteria(stack: FrameStack) -> Iterator[tuple[str, Criterion]]:
    if (marks := stack.gather(_localisers)) is not None:
        yield "a localiser", partial(_by_presence, marks)
    if len(stack.instances) > 1 and (uids := distinct_texts(stack.instances, "FrameOfReferenceUID")):
        yield (
            "FrameOfReferenceUID",
            partial(_by_reference, np.unique(uids, return_inverse=True)[1][stack.owners]),
        )
    if stack.known_orientations is not None:
        yield "ImageOrientationPatient", partial(_by_orientation, stack.known_orientations)
    if stack.known_positions is not None:
        yield "a missing position", partial(_by_presence, stack.known_positions)
    for dimension in _DIMENSIONS:
        if (values := stack.attribute(dimension.group, dimension.keyword)) is not None:
            yield dimension.keyword, partial(_by_dimension, dimension, values[:, 0])
    if (values := stack.attribute(None, "AcquisitionNumber")) is not None:
        yield "AcquisitionNumber", partial(_by_acquisition, stack, np.nan_to_num(values[:, 0]))
    yield "repeated positions", partial(_by_position, stack)
    if (slices := stack.gather(_slice_numbers)) is not None:
        yield "repeats in SliceVector", lambda volume: _by_repeats(np.nan_to_num(slices[volume, 0]), 0)


def _localisers(instance: Instance, frames: Sequence[int]) -> Floats | None:
    """A number for each frame that is a localiser (PS3.3 C.8.2.1.1.1), and NaN for the others."""
    for group, keyword in _IMAGE_TYPES:
        try:
            with as_decode_error(instance.name):
                types = frame_values(instance, frames, group, keyword)
                marks = ["LOCALIZER" in str(each).upper() for each in types]
        except DecodeError:
            continue
        if any(marks):
            return np.where(marks, 1, np.nan)[:, None]
    return None


def _slice_numbers(instance: Instance, frames: Sequence[int]) -> Floats | None:
    """Each frame's SliceVector entry. Nuclear medicine repeats them for each time slot or energy window."""
    return None if (vector := vector_of(instance, "SliceVector")) is None else vector[frames]


def _by_presence(rows: Floats, volume: Indices) -> Indices:
    return np.asarray(np.isnan(rows[volume, 0]), np.intp)


def _by_reference(labels: Indices, volume: Indices) -> Indices | None:
    """Label frames by their frame of reference, unless an anonymiser has given each slice its own."""
    return None if _is_sequence(labels[volume]) else labels[volume]


def _by_orientation(orientations: Floats, volume: Indices) -> Indices | None:
    rows = np.nan_to_num(orientations[volume], nan=_NO_COSINE)
    labels, left = np.arange(len(volume)), np.arange(len(volume))
    for _ in range(_MAX_ORIENTATIONS):
        if not len(left):
            break
        is_same = np.abs(rows[left] - rows[left[0]]).max(axis=1) <= DIRECTION_TOLERANCE
        labels[left[is_same]], left = left[0], left[~is_same]
    return None if _is_sequence(labels) else labels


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
    return labels if overlap and np.ptp(depths) > POSITION_TOLERANCE and not even_gap(depths[order]) else None


def _by_position(stack: FrameStack, volume: Indices) -> Indices | None:
    if (depths := stack.depths(volume)) is None:
        return None
    gaps = np.sort(np.diff(np.sort(depths)))
    return _by_repeats(
        depths,
        min(max(_REPEAT_FRACTION * gaps[9 * len(gaps) // 10], POSITION_TOLERANCE), _REPEAT_MILLIMETRES),
    )


def _by_repeats(places: Floats, tolerance: float) -> Indices | None:
    """Label each frame by the count of earlier frames at its place, unless all are at one place."""
    ranks = ranks_of(places, tolerance)
    if not ranks.any():
        return None
    order, labels = np.argsort(ranks, kind="stable"), np.empty_like(ranks)
    labels[order] = np.arange(len(ranks)) - np.searchsorted(ranks[order], ranks[order])
    return labels
