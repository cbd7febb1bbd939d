"""A batch of DICOM instances: which of its files are images, and how each one's frames are stored."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.batching.errors import DecodeError, Kind
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.columns import Indices, Mask, distinct_rows, groups_of
from inbounds.image.containers.dicom.elements import PIXEL_KEYWORDS, UNDEFINED_LENGTH, vr_name
from inbounds.image.containers.dicom.header_reading import HeaderReader
from inbounds.image.containers.dicom.headers import ABSENT
from inbounds.image.containers.dicom.query import Query, top_level
from inbounds.image.containers.dicom.source import Sources
from inbounds.image.containers.dicom.storage import (
    BIG_ENDIAN_SYNTAX,
    EXPLICIT_SYNTAX,
    IMPLICIT_SYNTAX,
    INTEGER_KEYWORDS,
    NATIVE_SYNTAXES,
    PixelStorage,
    file_error,
    uid_name,
)

_TEXT_KEYWORDS = "TransferSyntaxUID", "PhotometricInterpretation"
PIXEL_PATHS = top_level(
    *INTEGER_KEYWORDS, *_TEXT_KEYWORDS, "SOPClassUID", "MediaStorageSOPClassUID", "PixelDataProviderURL"
)
"""The attributes that every query for `Instances` must have."""

_MAX_DECLARED = 1 << 48  # No limit admits more frames, and columns hold this many without overflow.
_MISSING, _INVALID = -math.inf, math.inf


class Instances:
    """The headers of some files, and what follows from them. Each column has a row for every file."""

    def __init__(self, sources: Sources, query: Query, budget: Budget, keeps_datasets: bool = False) -> None:
        self.sources, self.names = sources, sources.names
        self.reader = HeaderReader(sources, query, budget, keeps_datasets)
        self.headers = self.reader.headers
        self.errors = dict(self.reader.errors)
        """The files that are not DICOM, or that are unreadable, or whose Image Pixel module is invalid."""
        layouts = self.headers.layouts
        self.pixel_starts: Indices = layouts["pixel_start"]
        rest, is_delimited = sources.sizes - self.pixel_starts, layouts["pixel_length"] == UNDEFINED_LENGTH
        self.pixel_sizes: Indices = np.where(is_delimited, rest, np.minimum(layouts["pixel_length"], rest))
        """The bytes that each file has of its pixel data. With an undefined length, that is all the rest."""
        self.storages: list[PixelStorage] = []
        self.kinds: Indices = np.full(len(sources), -1)
        """For each file with pixel data, its index in `storages`."""
        self.declared_counts: Indices = np.zeros(len(sources), np.int64)

        has_pixels = layouts["pixel_tag"] != 0
        self.is_image: Mask = has_pixels.copy()
        """Whether each file has pixel data, and no error."""
        self.is_image[list(self.errors)] = False
        if not has_pixels.all():
            for file in self.expecting_pixels(np.flatnonzero(~has_pixels)).tolist():
                if file not in self.errors and file not in sources.datasets:
                    self.errors[file] = self.reader.damage.get(file) or self.missing_pixels(file)
        if len(files := np.flatnonzero(self.is_image)):
            self._classify(files, is_delimited[files])
        self.is_image[list(self.errors)] = False

    def error(self, file: int, kind: Kind, cause: str) -> DecodeError:
        return file_error(kind, cause, self.names[file])

    def missing_pixels(self, file: int) -> DecodeError:
        return self.error(file, "truncated", "the image ends before its pixel data")

    def why_no_image(self, file: int) -> DecodeError:
        return self.errors.get(file) or self.error(file, "unsupported", "this DICOM file holds no image")

    def storage(self, file: int) -> PixelStorage:
        return self.storages[int(self.kinds[file])]

    def errors_of(self, files: Indices, check: Callable[[PixelStorage], object]) -> dict[int, DecodeError]:
        """Call a function on each storage of some files, and give what it raises for each of its files."""
        errors: dict[int, DecodeError] = {}
        for kind, at in groups_of(self.kinds[files]):
            try:
                check(self.storages[kind])
            except DecodeError as error:
                errors |= {file: self.error(file, error.kind, error.cause) for file in files[at].tolist()}
        return errors

    def total(self, files: Indices, size_of: Callable[[PixelStorage], int]) -> int:
        """Add up a size for some files, which may be repeated. It may be more than a column holds."""
        return sum(len(at) * size_of(self.storages[kind]) for kind, at in groups_of(self.kinds[files]))

    def invalid_texts(self, files: Indices, keywords: tuple[str, ...]) -> dict[int, DecodeError]:
        """The errors of those files in which pydicom could not read one of these attributes."""
        errors: dict[int, DecodeError] = {}
        for keyword in keywords:
            matches = self.headers.find(keyword)
            for file in files[self.headers.counts[matches[files]] < 0].tolist():
                errors.setdefault(file, self.error(file, "damaged", self.headers.problem(matches[file])))
        return errors

    def expecting_pixels(self, files: Indices) -> Indices:
        """Those of some files whose elements show that they are images, with pixel data of their own."""
        headers = self.headers
        own, stated = headers.find("SOPClassUID")[files], headers.find("MediaStorageSOPClassUID")[files]
        labels, classes = headers.texts(np.where(headers.counts[own] > 0, own, stated))
        is_image = np.array([bool(each) and "Image Storage" in uid_name(each) for each in classes])[labels]
        is_image |= headers.find("BitsAllocated")[files] != ABSENT
        return np.asarray(files[is_image & (headers.find("PixelDataProviderURL")[files] == ABSENT)])

    def syntaxes(self, files: Indices) -> tuple[Indices, list[str]]:
        """The transfer syntaxes, as `texts` gives them. A file that names none has its encoding's."""
        labels, names = self.headers.texts(self.headers.find("TransferSyntaxUID")[files])
        layouts = self.headers.layouts
        unnamed = len(names) + layouts["is_implicit"][files] + 2 * layouts["is_big_endian"][files]
        names += [EXPLICIT_SYNTAX, IMPLICIT_SYNTAX, BIG_ENDIAN_SYNTAX, EXPLICIT_SYNTAX]
        return np.where(labels, labels, unnamed), names

    def _classify(self, files: Indices, is_delimited: Mask) -> None:
        """Make a `PixelStorage` for each distinct row of the columns that it depends on."""
        headers, layouts = self.headers, self.headers.layouts
        syntaxes, syntax_names = self.syntaxes(files)
        labels, label_names = headers.texts(headers.find("PhotometricInterpretation")[files])
        is_native = np.array([each in NATIVE_SYNTAXES for each in syntax_names])[syntaxes]
        sizes = self.pixel_sizes[files]
        is_whole = is_native & (sizes == layouts["pixel_length"][files])
        element = (
            layouts["pixel_tag"][files],
            layouts["pixel_vr"][files],
            is_delimited,
            sizes * is_native,
            is_whole,
        )
        rows = np.column_stack([syntaxes, labels, *element, self._integers(files)])
        self.kinds[files], firsts = distinct_rows(rows)
        for syntax, label, tag, vr, delimited, size, whole, *values in rows[firsts].tolist():
            integers = {
                key: each for key, each in zip(INTEGER_KEYWORDS, values, strict=True) if each != _MISSING
            }
            names = syntax_names[int(syntax)], integers, label_names[int(label)], PIXEL_KEYWORDS[tag]
            self.storages.append(
                PixelStorage(*names, vr_name(int(vr)), bool(delimited), int(size), bool(whole))
            )
        self.errors |= self.errors_of(files, lambda storage: (storage.header, storage.declared_count))
        self.errors |= self.invalid_texts(files, _TEXT_KEYWORDS)
        frames = rows[:, INTEGER_KEYWORDS.index("NumberOfFrames") - len(INTEGER_KEYWORDS)]
        self.declared_counts[files] = frames.clip(1, _MAX_DECLARED)

    def _integers(self, files: Indices) -> Any:
        matches = np.stack([self.headers.find(keyword) for keyword in INTEGER_KEYWORDS], axis=1)[files]
        counts, values = self.headers.counts[matches], self.headers.first_numbers(matches)
        return np.where(
            counts == 0, _MISSING, np.where((counts == 1) & np.isfinite(values), values, _INVALID)
        )
