"""Tells which series each file belongs to, finds the one that a user names, and refuses mixes."""

from collections.abc import Iterator

import numpy as np

from inbounds.batching.errors import DecodeError, printable
from inbounds.image.containers.dicom.columns import Indices, Mask, groups_of
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.query import top_level

_OWNER_KEYWORDS = "PatientID", "StudyInstanceUID"
_SERIES_KEYWORDS = "PatientName", "StudyDate", "Modality", "SeriesNumber"
"""The attributes that tell series apart if they have no UID."""
IDENTITY_PATHS = top_level(
    "SeriesInstanceUID", "SeriesDescription", "StudyDescription", *_OWNER_KEYWORDS, *_SERIES_KEYWORDS
)

_SERIES_NAMED = 20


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


def describe_series(instances: Instances, files: Indices, *others: str) -> Iterator[tuple[str, ...]]:
    """The UID, number, modality and description of each file's series, and any other attributes."""
    keywords = "SeriesInstanceUID", "SeriesNumber", "Modality", "SeriesDescription", *others
    columns = (texts_of(instances, files, keyword) for keyword in keywords)
    return zip(*(map(texts.__getitem__, codes.tolist()) for codes, texts in columns), strict=True)


def _shared_uids(instances: Instances) -> set[str]:
    """The UIDs that several series have, and that therefore choose none."""
    if not len(files := np.flatnonzero(instances.is_image)):
        return set()
    codes, texts = texts_of(instances, files, "SeriesInstanceUID")
    firsts = np.unique(label_series(instances, files)[0], return_index=True)[1]
    return {texts[code] for code in np.flatnonzero(np.bincount(codes[firsts]) > 1).tolist()}


def list_choices(instances: Instances, files: Indices) -> str:
    """Describe the series of some files for a message. What may identify a patient is left out."""
    series = sorted((files[at] for _, at in groups_of(label_series(instances, files)[0])), key=min)
    named, choices, shared = series[:_SERIES_NAMED], [], _shared_uids(instances)
    described = describe_series(instances, np.array([members[0] for members in named], np.int64))
    for members, (uid, number, modality, description) in zip(named, described, strict=True):
        parts = number and f"number {number}", modality, description and f'"{description:.64}"'
        details = ", ".join(filter(None, parts))
        if uid and uid not in shared:
            choice = f'series="{uid:.64}"'
        else:
            choice = (
                f"one with {'a shared' if uid else 'no'} UID, which its item of `image.list_series` chooses"
            )
        choice += f" ({details})" if details else ""
        name = instances.names[members[0]]
        choices.append(f"{choice} has {len(members)}" + (f", such as {name}" if name else ""))
    return "; ".join(choices + [f"and {len(series) - _SERIES_NAMED} more"] * (len(series) > _SERIES_NAMED))
