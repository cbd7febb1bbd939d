"""Fills the scanner's columns from a pydicom data set: one that a user gave, or that of a declined file."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom.multival import MultiValue

from inbounds.batching.errors import DecodeError
from inbounds.image.containers.dicom.dictionary import DICTIONARY
from inbounds.image.containers.dicom.elements import BYTE_VRS, PIXEL_KEYWORDS, UNDEFINED_LENGTH
from inbounds.image.containers.dicom.headers import Values
from inbounds.image.containers.dicom.matches import Match
from inbounds.image.containers.dicom.parsing import PixelElement, as_decode_error, value_of
from inbounds.image.containers.dicom.query import AttributePath, Query, ValueKind, kind_of
from inbounds.image.io.source import MemorySource

_META_GROUP = 2


def values_of(dataset: Any, query: Query, file: int) -> Values:
    """Find a query's attributes in the data set of the file with this index."""
    finder = _Finder(query, file, getattr(dataset, "file_meta", None) or {})
    finder.search(dataset, (), 0)
    matches, text = np.array(finder.matches, Match.dtype), np.frombuffer(finder.text, np.uint8)
    return Values(matches, np.array(finder.numbers, np.float64), text)


class _Finder:
    def __init__(self, query: Query, file: int, meta: Any) -> None:
        self.query, self.file, self.meta = query, file, meta
        self.matches: list[tuple[int, ...]] = []
        self.numbers: list[float] = []
        self.text = bytearray()

    def search(self, dataset: Any, parent: AttributePath, item: int) -> None:
        """Add the attributes of a data set, which lies at the end of a path of sequences."""
        for attribute in self.query.children.get(parent, ()):
            path = self.query.paths[attribute]
            tag = DICTIONARY[path[-1]][0]
            holder = self.meta if tag >> 16 == _META_GROUP else dataset
            if tag in holder.keys():  # noqa: SIM118 (pydicom's own test is slow.)
                try:
                    with as_decode_error(None):
                        self._add(attribute, item, value_of(holder, path[-1]))
                except DecodeError as error:
                    self._add_invalid(attribute, item, error.cause)

    def _add(self, attribute: int, item: int, value: Any) -> None:
        path = self.query.paths[attribute]
        kind, is_empty = kind_of(path[-1]), value is None or (isinstance(value, str | bytes) and not value)
        if kind == ValueKind.NUMBERS:
            numbers = [] if is_empty else np.array(value, np.float64).reshape(-1).tolist()
            if not (is_empty or numbers):  # pydicom drops the bytes that are too few for a wrong VR.
                raise ValueError(f"{path[-1]} holds no number")
            self.matches.append((self.file, attribute, item, len(self.numbers), len(numbers)))
            self.numbers += numbers
        elif kind == ValueKind.TEXT:
            parts = () if is_empty else value if isinstance(value, MultiValue | list) else [value]
            text = "\\".join(map(str, parts)).encode(errors="replace")
            self.matches.append((self.file, attribute, item, len(self.text), len(text)))
            self.text += text
        else:
            items = () if is_empty else value
            if not isinstance(items, Sequence) or not all(hasattr(each, "keys") for each in items):
                raise ValueError(f"{path[-1]} is not a sequence")
            for number, each in enumerate(items):
                self.search(each, path, item if len(path) > 1 else number)
            self.matches.append((self.file, attribute, item, 0, len(items)))

    def _add_invalid(self, attribute: int, item: int, cause: str) -> None:
        """Record why an attribute is invalid, and with it all that may lie in it."""
        text = cause.encode(errors="replace")
        self.matches.append((self.file, attribute, item, len(self.text), ~len(text)))
        self.text += text
        for inner in self.query.children.get(self.query.paths[attribute], ()):
            self._add_invalid(inner, item, cause)


def pixel_element_of(dataset: Any, name: str | None) -> PixelElement | None:
    """The pixel data of a data set that holds it, with its value as a file of its own."""
    if (tag := next((tag for tag in PIXEL_KEYWORDS if tag in dataset), None)) is None:
        return None
    with as_decode_error(name):
        element = dataset.get_item(tag, keep_deferred=True)
        vr = element.VR and element.VR[:2]  # pydicom may not have chosen between OB and OW.
        if vr not in BYTE_VRS:
            return PixelElement(tag, vr, MemorySource(b"", name), 0, 0)
        element = dataset.get_item(tag)
        if isinstance(value := element.value, io.BufferedIOBase):
            raise DecodeError("unsupported", "pixel data in a buffer; give its bytes", None, name)
        data = value if isinstance(value, bytes) else b"" if value is None else bytes(memoryview(value))
    is_delimited = element.length == UNDEFINED_LENGTH if element.is_raw else element.is_undefined_length
    return PixelElement(tag, vr, MemorySource(data, name), 0, UNDEFINED_LENGTH if is_delimited else len(data))
