"""Finds the files of one slide, in a folder or beside one of them."""

import errno
import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.batching.errors import DecodeError, printable
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.columns import Mask
from inbounds.image.containers.dicom.folder import walk
from inbounds.image.containers.dicom.header_reading import HeaderReader
from inbounds.image.containers.dicom.query import Query, top_level
from inbounds.image.containers.dicom.slides.sources import OpenSources
from inbounds.image.containers.dicom.source import Sources
from inbounds.image.core.sniff import FAILED_DOWNLOADS
from inbounds.image.io.files import read_error
from inbounds.image.io.source import ByteSource
from inbounds.image.io.urls import Url, redact

SLIDE_CLASSES = "1.2.840.10008.5.1.4.1.1.77.1.6", "1.2.840.10008.5.1.4.1.1.77.1.9"
"""VL Whole Slide Microscopy, and Confocal Microscopy Tiled Pyramidal, which is tiled in the same way."""
NOT_A_SLIDE = "this DICOM file is not a slide; use `image.read_dicom`"

_SEGMENTATION_CLASSES = "1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7"
_KEYWORDS = "SOPClassUID", "MediaStorageSOPClassUID", "SeriesInstanceUID"
_QUERY = Query(top_level(*_KEYWORDS), stop_at="SeriesNumber")
_SLIDES_NAMED = 8
_NOT_LISTED = errno.ENOENT, errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP
"""The ways in which a system or a server declines to list a folder. Any other failure might hide levels."""


class _Survey:
    """Sorts some files by their series. Only their first elements are read, however large their headers."""

    def __init__(self, sources: Sources, limits: Limits) -> None:
        self.sources, self.reader = sources, HeaderReader(sources, _QUERY, Budget(limits))
        headers = self.reader.headers
        texts = (headers.texts(headers.find(keyword)) for keyword in _KEYWORDS)
        own, stated, uids = (np.array(values, object)[labels] for labels, values in texts)
        classes = np.where(own == "", stated, own)
        self.slides, segmentations = (
            _by_series(uids, np.isin(classes, each)) for each in (SLIDE_CLASSES, _SEGMENTATION_CLASSES)
        )
        self._unassigned = self.slides.pop("", []) if len(self.slides) > 1 else []
        self.series = segmentations | self.slides
        """The files of each slide and of each segmentation, by its SeriesInstanceUID."""

    def losses(self) -> list[Exception]:
        """The errors of the files that may have been instances of a slide, but cannot be read."""
        names, types = self.sources.names, self.reader.other_types
        errors: dict[int, Exception] = {
            file: read_error(self.sources.errors[file], str(names[file]))
            for file in np.flatnonzero(self.sources.errors).tolist()
            if _has_dicom_name(names[file])
        }
        no_series = {
            file: DecodeError("damaged", "it has no SeriesInstanceUID", None, names[file])
            for file in self._unassigned
        }
        for file, error in (no_series | self.reader.errors).items():
            if file not in types or (types[file] in FAILED_DOWNLOADS and _has_dicom_name(names[file])):
                cause = f"{error.cause}; it may be a level of the slide, and partial=True opens the others"
                errors[file] = DecodeError(error.kind, cause, error.offset, error.filename)
        return [errors[file] for file in sorted(errors)]


def _by_series(uids: Any, is_wanted: Mask) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for file in np.flatnonzero(is_wanted).tolist():
        found.setdefault(uids[file], []).append(file)
    return found


def _has_dicom_name(name: str | None) -> bool:
    return (name or "").lower().endswith(".dcm")


def files_beside(given: ByteSource, limits: Limits, tolerate: Callable[[Any], None]) -> list[ByteSource]:
    """A file, and then the others of its series that are in its own folder."""
    alone = _Survey(OpenSources([given]), limits)
    if errors := alone.reader.errors:
        raise errors[0]
    if not alone.series:
        raise DecodeError("unsupported", NOT_A_SLIDE, 0, given.name)
    if not (uid := next(iter(alone.series))) or not (others := _siblings(given)):
        return [given]
    survey = _Survey(Sources.of_inputs(others), limits)
    for error in survey.losses() if set(survey.slides) <= {uid} else ():
        tolerate(error)
    return [given, *map(survey.sources.source, survey.series.get(uid, ()))]


def files_in(
    folder: str, series: int | str, limits: Limits, tolerate: Callable[[Any], None]
) -> tuple[list[ByteSource], int | str]:
    """The files of the slide in a folder. `series` may be its UID, and the choice that is left is given."""
    paths, errors = walk(folder)
    survey = _Survey(Sources.of_inputs(paths), limits)
    slides = survey.slides or survey.series  # A slide goes before the segmentations that are kept with it.
    for error in (*errors, *survey.losses()) if len(slides) <= 1 else ():
        tolerate(error)
    if isinstance(series, str) and series in survey.series:
        return list(map(survey.sources.source, survey.series[series])), 0
    if len(slides) == 1:
        return list(map(survey.sources.source, *slides.values())), series
    cause = "the folder holds no DICOM slide"
    if slides:
        named = itertools.islice(slides.items(), _SLIDES_NAMED)
        listed = [f"{uid} ({survey.sources.names[files[0]]})" for uid, files in named]
        choice = f"give a file of one, or its UID as `series`: {', '.join(listed)}"
        cause = f"the folder holds {len(slides):,} slides; {choice}"
    raise DecodeError("request", printable(cause), None, redact(folder))


def _siblings(given: ByteSource) -> list[str]:
    """The other files in a file's folder, if it has one that may be listed."""
    if given.path is None:
        return []
    try:
        if isinstance(given.path, Url):
            found: list[str] = load(".io.remote.source:list_siblings")(given.path)
            return found
        folder, own = os.path.split(given.path)
        with os.scandir(folder) as listing:
            names = [
                each.name
                for each in listing
                if each.name != own and not each.name.startswith(".") and not each.is_dir()
            ]
    except OSError as error:
        if error.errno not in _NOT_LISTED:
            raise
        return []
    return [os.path.join(folder, name) for name in sorted(names)]
