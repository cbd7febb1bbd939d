"""Looks up a frame's attributes in its own functional groups, the shared ones, or the data set."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error, tag_of, value_of
from inbounds.image.errors import DecodeError

Floats: TypeAlias = NDArray[np.float64]

PER_FRAME = "PerFrameFunctionalGroupsSequence"
_MAX_MAGNITUDE = 1e38


def frame_values(instance: Instance, frames: Sequence[int], group: str | None, keyword: str) -> list[Any]:
    """An attribute's value for each of these frames, or else one value for all. It is None where absent."""
    dataset = instance.dataset
    with as_decode_error(instance.name):
        shared = value_of(dataset, keyword)
        if group is None:
            return [shared]
        shared = _in_groups(value_of(dataset, "SharedFunctionalGroupsSequence") or (), group, keyword, shared)
        if not (own := value_of(dataset, PER_FRAME)):
            return [shared]
        if has_each_frame(instance, len(own)):
            return [_in_groups([own[number]], group, keyword, shared) for number in frames]
        # Nothing says which group belongs to which frame, so only what they all agree on is known.
        values = [_in_groups([each], group, keyword, shared) for each in own]
        values += [shared] * (len(own) < instance.count)
        if any(value != values[0] for value in values):
            counts = f"{len(own)} functional groups for {instance.count} frames"
            raise instance.error("damaged", f"there are {counts}, so their {keyword} is unknown")
        return values[:1]


def distinct_texts(instances: Sequence[Instance], keyword: str) -> list[str] | None:
    """Each instance's value of a text attribute, or None unless two that are not blank differ."""
    tag = tag_of(keyword)
    # Converting a value is slow, and those of one series nearly always have the same bytes.
    raw = [getattr(each.dataset.get_item(tag, keep_deferred=True), "value", None) for each in instances]
    if isinstance(raw[0], bytes | str | None) and all(type(v) is type(raw[0]) and v == raw[0] for v in raw):
        return None
    texts = []
    for instance in instances:
        with as_decode_error(instance.name):
            value = value_of(instance.dataset, keyword)
            texts.append("" if value is None else str(value).strip())
    return texts if len(set(texts) - {""}) > 1 else None


def has_each_frame(instance: Instance, size: int) -> bool:
    """Whether a list of this size has an entry for each frame. A truncated file lists more than it has."""
    return size == instance.count or size == instance.declared_count > instance.count


def _in_groups(holders: Sequence[Any], group: str, keyword: str, default: Any) -> Any:
    for holder in holders:
        for item in value_of(holder, group) or ():
            if keyword in item:
                return value_of(item, keyword)
    return default


def numbers_of(
    instance: Instance, frames: Sequence[int], group: str | None, keyword: str, width: int = 1
) -> Floats | None:
    """An attribute as rows of `width` numbers, which are NaN where it is absent; or None if all would be."""
    values = frame_values(instance, frames, group, keyword)
    if all(value is None for value in values):
        return None
    with as_decode_error(instance.name):
        given = {index: value for index, value in enumerate(values) if value is not None and value != ""}
        if not given:
            return None
        rows = np.full((len(values), width), np.nan)
        for index, value in given.items():
            numbers = np.array(value, np.float64).reshape(-1)
            if len(numbers) != width or not (np.abs(numbers) < _MAX_MAGNITUDE).all():
                raise instance.error(
                    "damaged", f"{keyword} must be {width} finite numbers, not {value!s:.80}"
                )
            rows[index] = numbers
    return rows


def valid_numbers_of(
    instance: Instance, frames: Sequence[int], group: str | None, keyword: str, width: int = 1
) -> Floats | None:
    """Read an attribute as `numbers_of` does, but take an invalid one as absent.

    This is for attributes that the pixels do not depend on.
    """
    try:
        return numbers_of(instance, frames, group, keyword, width)
    except DecodeError:
        return None


def vector_of(instance: Instance, keyword: str) -> Floats | None:
    """An attribute of the data set that lists a number for each frame, as a column."""
    try:
        with as_decode_error(instance.name):
            size = instance.dataset[keyword].VM if keyword in instance.dataset else 0
        row = numbers_of(instance, (), None, keyword, size) if has_each_frame(instance, size) else None
    except DecodeError:
        return None
    return None if row is None else row.T


def rescale_of(instance: Instance, frames: Sequence[int]) -> Floats:
    """The slope and the intercept that give these frames' values in their units."""
    (table,) = frame_values(instance, frames, None, "ModalityLUTSequence")
    if table:
        raise instance.error(
            "request", "it has a Modality LUT, which a slope and an intercept cannot stand for"
        )
    pairs = np.empty((len(frames), 2))
    for column, (keyword, default) in enumerate((("RescaleSlope", 1.0), ("RescaleIntercept", 0.0))):
        given = numbers_of(instance, frames, "PixelValueTransformationSequence", keyword)
        pairs[:, column] = default if given is None else np.nan_to_num(given[:, 0], nan=default)
    if (scaling := numbers_of(instance, frames, None, "DoseGridScaling")) is not None:
        # PS3.3 C.8.8.3 defines the dose by this alone. Writers add a slope that is 1, or that repeats it.
        slopes, intercepts = pairs.T
        if intercepts.any() or not ((slopes == 1) | np.isclose(slopes, scaling[0], 1e-5, 0)).all():
            raise instance.error("damaged", "DoseGridScaling disagrees with RescaleSlope or RescaleIntercept")
        pairs[:, 0] = scaling[0]
    if not pairs[:, 0].all():
        raise instance.error("damaged", "RescaleSlope or DoseGridScaling is 0, which would erase the image")
    return pairs
