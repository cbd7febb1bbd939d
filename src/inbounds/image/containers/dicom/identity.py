"""Tells which series each file belongs to, finds the one that a user names, and refuses mixes and copies."""

from collections.abc import Iterator

import numpy as np

from inbounds.image.containers.dicom.columns import Indices, Mask, groups_of
from inbounds.image.containers.dicom.geometry import instance_numbers
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.query import top_level
from inbounds.image.errors import DecodeError, printable

_OWNER_KEYWORDS = "PatientID", "StudyInstanceUID"
_SERIES_KEYWORDS = "PatientName", "StudyDate", "Modality", "SeriesNumber"
"""The attributes that tell series apart if they have no UID."""
IDENTITY_PATHS = top_level("SeriesInstanceUID", "SeriesDescription", *_OWNER_KEYWORDS, *_SERIES_KEYWORDS)
COPY_PATHS = top_level("SOPInstanceUID")

_SERIES_NAMED = 20
_COMPARED_AT_ONCE = 1 << 20


def unidentified(instances: Instances, files: Indices) -> dict[int, DecodeError]:
    """The errors of those among several files whose series cannot be known."""
    return instances.invalid_texts(files, ("SeriesInstanceUID", *_OWNER_KEYWORDS)) if len(files) > 1 else {}


def texts_of(instances: Instances, files: Indices, keyword: str) -> tuple[Indices, list[str]]:
    """An attribute of some files, as `Headers.texts` gives it. SeriesNumber is made a text too."""
    headers = instances.headers
    if keyword != "SeriesNumber":
        return headers.texts(headers.find(keyword)[files])
    numbers = headers.numbers(headers.find(keyword)[files], 1)[:, 0]
    distinct = np.unique(numbers[is_known := np.isfinite(numbers)])
    return (distinct.searchsorted(numbers) + 1) * is_known, ["", *(str(int(each)) for each in distinct)]


def label_series(instances: Instances, files: Indices) -> tuple[Indices, str | None]:
    """Label some files by their series. Also gives an attribute that splits one UID's files, if there is any.

    Anonymisers may blank a UID or give all series the same, so other attributes count too where two differ.
    """
    labels, _ = texts_of(instances, files, "SeriesInstanceUID")
    has_no_uid, cause = labels == 0, None
    for keyword in _OWNER_KEYWORDS + _SERIES_KEYWORDS * bool(has_no_uid.any()):
        codes, texts = texts_of(instances, files, keyword)
        if len(texts) <= 2:
            continue
        codes *= has_no_uid | (keyword in _OWNER_KEYWORDS)
        greatest = np.zeros(labels.max() + 1, np.int64)
        np.maximum.at(greatest, labels, codes)
        if len(mixed := labels[(codes != 0) & (codes != greatest[labels])]):
            labels = np.unique(labels * len(texts) + codes * np.isin(labels, mixed), return_inverse=True)[1]
            cause = cause or keyword
    return labels, cause


def named_by(instances: Instances, choice: str | int) -> Mask:
    """Which files have this as their series' UID; failing that, as its description, and then its number."""
    for keyword in ("SeriesInstanceUID", "SeriesDescription") if isinstance(choice, str) else ():
        if ((is_named := has_text(instances, keyword, choice)) & instances.is_image).any():
            return is_named
    return has_text(instances, "SeriesNumber", choice)


def has_text(instances: Instances, keyword: str, value: str | int) -> Mask:
    text = str(value).strip()
    codes, texts = texts_of(instances, np.arange(len(instances.names)), keyword)
    return np.asarray(codes == (texts.index(text) if text in texts else -1))


def check_one_series(instances: Instances, files: Indices) -> None:
    labels, keyword = label_series(instances, files)
    if (labels != labels[0]).any():
        kinds = f"{len(np.unique(labels))} series" + (f", by {keyword}" if keyword else "")
        advice = "give those of one, or choose one, as `image.list_series` lists them"
        cause = f"these files are a mix of {kinds}; {advice}: {list_choices(instances, files)}"
        raise DecodeError("request", printable(cause), None)


def describe_series(instances: Instances, files: Indices) -> Iterator[tuple[str, ...]]:
    """The UID, number, modality and description of each file's series."""
    keywords = "SeriesInstanceUID", "SeriesNumber", "Modality", "SeriesDescription"
    columns = (texts_of(instances, files, keyword) for keyword in keywords)
    return zip(*(map(texts.__getitem__, codes.tolist()) for codes, texts in columns), strict=True)


def list_choices(instances: Instances, files: Indices) -> str:
    """Describe the series of some files for a message. What may identify a patient is left out."""
    series = sorted((files[at] for _, at in groups_of(label_series(instances, files)[0])), key=min)
    named, choices = series[:_SERIES_NAMED], []
    described = describe_series(instances, np.array([members[0] for members in named], np.int64))
    for members, (uid, number, modality, description) in zip(named, described, strict=True):
        parts = number and f"number {number}", modality, description and f'"{description:.64}"'
        details = ", ".join(filter(None, parts))
        choice = (f'series="{uid:.64}"' if uid else "one with no UID") + (f" ({details})" if details else "")
        name = instances.names[members[0]]
        choices.append(f"{choice} has {len(members)}" + (f", such as {name}" if name else ""))
    return "; ".join(choices + [f"and {len(series) - _SERIES_NAMED} more"] * (len(series) > _SERIES_NAMED))


def check_no_copies(instances: Instances, files: Indices) -> None:
    """Refuse a slice that is given twice.

    Anonymisers may give all slices one UID, so a copy must also have the same position, number and pixels.
    """
    headers = instances.headers
    positions = headers.numbers(headers.find("ImagePositionPatient")[files], 3)
    keys = np.column_stack([instance_numbers(instances, files), np.nan_to_num(positions, nan=np.inf)])
    order = np.lexsort(keys.T)
    repeats = np.flatnonzero((keys[order[1:]] == keys[order[:-1]]).all(axis=1))
    if not len(repeats):
        return
    suspects = np.unique(order[np.append(repeats, repeats + 1)])
    uids, _ = headers.texts(headers.find("SOPInstanceUID")[files[suspects]])
    _, firsts, labels = np.unique(np.column_stack([keys[suspects], uids]), True, True, axis=0)
    for first, file in zip(files[suspects[firsts[labels.reshape(-1)]]], files[suspects], strict=True):
        if first != file and _have_same_pixels(instances, first, file):
            cause = f"it is a copy of {instances.names[first] or 'another'}; give each file once"
            raise instances.error(file, "request", cause)


def _have_same_pixels(instances: Instances, first: int, second: int) -> bool:
    pair, size = np.array([first, second]), int(instances.pixel_sizes[first])
    for at in range(0, size if size == instances.pixel_sizes[second] else 0, _COMPARED_AT_ONCE):
        lengths = np.full(2, min(_COMPARED_AT_ONCE, size - at))
        if not np.array_equal(*instances.sources.read(pair, instances.pixel_starts[pair] + at, lengths)):
            return False
    return bool(size == instances.pixel_sizes[second])
