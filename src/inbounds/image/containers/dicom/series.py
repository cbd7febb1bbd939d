"""The steps of `read_dicom`: open the files of one series, sort their frames, and decode a volume."""

import operator
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydicom import Dataset

from inbounds.image.containers.dicom.attributes import distinct_texts
from inbounds.image.containers.dicom.budget import Budget, check_frames
from inbounds.image.containers.dicom.decoding import ReadContext, decode_volume
from inbounds.image.containers.dicom.folder import NonDicomFile, has_non_image_class, lost_slices, search
from inbounds.image.containers.dicom.geometry import stack_of
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error, value_of
from inbounds.image.containers.dicom.source import source_of
from inbounds.image.containers.dicom.splitting import check_one_volume
from inbounds.image.core.arguments import Color, as_color
from inbounds.image.errors import DecodeError, printable
from inbounds.image.limits import Limits
from inbounds.image.volume import Volume

_IDENTITY = "SOPInstanceUID", "InstanceNumber", "ImagePositionPatient"
_OWNER_KEYWORDS = "PatientID", "StudyInstanceUID"
_SERIES_KEYWORDS = "PatientName", "StudyDate", "Modality", "SeriesNumber"
"""The attributes that tell series apart if they have no UID."""
_NO_UID, _SERIES_NAMED = "no UID", 4


def read_series(
    paths: Any, device: str, frames: Any, rescale: bool, partial: bool, color: Color, limits: Limits
) -> Volume:
    """Implement `image.read_dicom`, which documents the arguments."""
    context = ReadContext(device, bool(rescale), bool(partial), as_color(color), Budget(limits))
    instances, non_dicom = _open_all(paths, context)
    if len(instances) > 1:
        _check_one_series(instances)
        _check_no_copies(instances)
    instances = [instance for instance in instances if _has_frames(instance, context)]
    if not instances:
        raise context.errors[0]
    name = instances[0].name if len(instances) == 1 else None
    check_frames(limits, sum(instance.count for instance in instances), name, are_decoded=False)
    stack = stack_of(instances)
    if non_dicom:
        for error in lost_slices(
            non_dicom, [each.name for each in instances if each.name], stack.lacks_slice()
        ):
            context.tolerate(error)

    allows_mix = isinstance(frames, str) and frames == "all"
    indices = _as_indices(None if allows_mix else frames, len(stack))
    if not allows_mix:
        check_one_volume(stack, indices)
    chosen = stack.select(indices)
    pixels, photometric = decode_volume(chosen, context)
    places = chosen.places
    headers = {instance: instance.without_pixels() for instance in dict(places)}
    return Volume(
        pixels=pixels,
        spacing=chosen.spacing,
        photometric_interpretation=photometric,
        positions=chosen.positions,
        orientation=chosen.orientation,
        sources=tuple((instance.name, number) for instance, number in places),
        datasets=tuple(headers[instance] for instance, _ in places),
        errors=tuple(context.errors),
    )


def _as_items(paths: Any) -> list[Any]:
    is_single = isinstance(paths, str | bytes | bytearray | memoryview | os.PathLike | Dataset)
    is_bytes = getattr(paths, "dtype", None) == "uint8"
    return (
        [paths]
        if is_single or is_bytes or hasattr(paths, "read") or not isinstance(paths, Iterable)
        else list(paths)
    )


def _open_all(paths: Any, context: ReadContext) -> tuple[list[Instance], list[NonDicomFile]]:
    """Read the headers of the images, and list the files in folders that are not DICOM."""
    instances, non_dicom = [], []
    for item in _as_items(paths):
        if isinstance(item, str | os.PathLike) and os.path.isdir(item):
            files, others = search(Path(os.fsdecode(item)))
            found = [instance for path in files if (instance := _open(path, context, needs_image=False))]
            if not found:
                cause = "the folder holds no DICOM image"
                lost = [each.error for each in others if each.is_suspect]
                context.tolerate(lost[0] if lost else DecodeError("request", cause, None, os.fsdecode(item)))
            instances += found
            non_dicom += others if found else []
        elif instance := _open(item, context, needs_image=True):
            instances.append(instance)
    if not instances:
        raise context.errors[0] if context.errors else ValueError("read_dicom needs at least one file")
    return instances, non_dicom


def _open(item: Any, context: ReadContext, needs_image: bool) -> Instance | None:
    left = context.budget.left
    context.budget.add_file()
    try:
        if isinstance(item, Dataset):
            name = getattr(item, "filename", None)
            instance = Instance(item, name if isinstance(name, str) else None)
        else:
            instance = Instance.of_source(source_of(item, context.budget), context.budget)
        if instance.keyword or needs_image:
            _ = instance.header  # This reports a missing image before any mix of series.
            return instance
    except DecodeError as error:
        if needs_image or not has_non_image_class(item):
            context.tolerate(error)
    context.budget.left = left  # The file is dropped, so its cost is refunded.
    return None


def _has_frames(instance: Instance, context: ReadContext) -> bool:
    """Whether an instance has any frame. Known damage raises, whichever frames are wanted, unless partial."""
    try:
        damage, count = instance.damage, instance.count
    except DecodeError as error:
        damage, count = error, 0
    if damage:
        context.tolerate(damage)
    return count > 0


def _check_one_series(instances: list[Instance]) -> None:
    """Refuse files of several series. Anonymisers may blank a UID or give all series the same."""
    uids = []
    for instance in instances:
        with as_decode_error(instance.name):
            uids.append(str(value_of(instance.dataset, "SeriesInstanceUID") or _NO_UID))
    if len(set(uids)) > 1:
        raise _mix_error(instances, uids, "series")
    for keyword in _OWNER_KEYWORDS + (_SERIES_KEYWORDS if uids[0] == _NO_UID else ()):
        if texts := distinct_texts(instances, keyword):
            # The values may identify a patient, so the message only numbers them.
            labels = {text: f"series {number}" for number, text in enumerate(dict.fromkeys(texts), 1)}
            raise _mix_error(instances, [labels[text] for text in texts], f"series, by {keyword}")


def _mix_error(instances: list[Instance], labels: list[str], kinds: str) -> DecodeError:
    sizes, firsts = Counter(labels), dict(zip(labels[::-1], instances[::-1], strict=True))
    listed = [
        f"{label} has {size}" + (f", such as {firsts[label].name}" if firsts[label].name else "")
        for label, size in list(sizes.items())[:_SERIES_NAMED]
    ]
    cause = f"these files are a mix of {len(sizes)} {kinds}; give those of one: {'; '.join(listed)}"
    return DecodeError("request", printable(cause), None)


def _check_no_copies(instances: list[Instance]) -> None:
    """Refuse a slice that is given twice.

    Anonymisers may give all slices one UID, so a copy must also have the same position, number and pixels.
    """
    seen: dict[tuple[str, ...], Instance] = {}
    for instance in instances:
        with as_decode_error(instance.name):
            key = tuple(str(value_of(instance.dataset, keyword)) for keyword in _IDENTITY)
        first = seen.setdefault(key, instance)
        if first is not instance and first.has_pixels_of(instance):
            raise instance.error("request", f"it is a copy of {first.name or 'another'}; give each file once")


def _as_indices(frames: Any, count: int) -> list[int]:
    if frames is None or isinstance(frames, slice):
        indices = list(range(count)[frames or slice(None)])
    else:
        given = list(frames) if isinstance(frames, Iterable) else [frames]
        if any(isinstance(each, bool) or not hasattr(each, "__index__") for each in given):
            expected = 'an integer, a slice, a list of integers or "all"'
            raise TypeError(f"frames must be {expected}, not {frames!r}")
        indices = list(map(operator.index, given))
    for index in indices:
        if not -count <= index < count:
            raise IndexError(f"there is no frame {index} among {count}")
    if not indices:
        raise ValueError(f"frames={frames!r} selects none of the {count}")
    return indices
