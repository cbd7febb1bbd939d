"""The attributes of a batch of files as columns, whether the scanner or pydicom has read them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from inbounds.batching.lazy_import import load
from inbounds.image.containers.dicom.columns import Floats, Indices, Mask, ranks_of_rows
from inbounds.image.containers.dicom.dictionary import DICTIONARY
from inbounds.image.containers.dicom.matches import Match
from inbounds.image.containers.dicom.query import AttributePath, Query, ValueKind
from inbounds.image.containers.dicom.scanner import Status

ABSENT = -1
"""The match of an attribute that is not there. Its value is empty."""
UNKNOWN = -2
"""The match of a frame's attribute if nothing says which functional group is the frame's. It is invalid."""

_COMPARED_BYTES = 64  # No valid UID, code or description is longer.
_MIN_COMPARED_TEXTS = 8
_BLANKS = "\0" + "".join(filter(str.isspace, map(chr, range(256))))
_LOCALISED_VRS = "LO", "PN", "SH"


class Values(NamedTuple):
    """Some `Match` records, with the numbers and the text that they refer to."""

    matches: NDArray[Any]
    numbers: Floats
    text: NDArray[np.uint8]


class Headers:
    """A query's attributes in some files. An element that was found is known by its index, called a match."""

    def __init__(self, query: Query, layouts: NDArray[Any], parts: Sequence[Values]) -> None:
        self.query, self.layouts = query, layouts
        """`layouts` has a `FileLayout` for each file."""
        # These are UNKNOWN and ABSENT.
        sentinels = np.array([(0, 0, 0, 0, -1), (0, 0, 0, 0, 0)], Match.dtype)
        parts = [*parts, Values(sentinels, np.full(1, np.nan), np.zeros(_COMPARED_BYTES, np.uint8))]
        # Joining records as bytes is quicker: NumPy copies them field by field.
        matches = np.concatenate([each.matches.view(np.uint8) for each in parts]).view(Match.dtype)
        self.files, self.items, self.counts = matches["file"], matches["item"], matches["count"]
        """A match's count is that of its numbers, bytes of text or items. It is negative if it is invalid."""
        self._attributes = matches["attribute"]
        self._numbers = np.concatenate([each.numbers for each in parts])
        self._text = np.concatenate([each.text for each in parts])
        sizes = np.array([list(map(len, each)) for each in parts])
        bases = (sizes.cumsum(axis=0) - sizes).repeat(sizes[:, 0], axis=0)
        self._number_starts, self._text_starts = (
            matches["start"] + bases[:, 1],
            matches["start"] + bases[:, 2],
        )

        backwards = np.arange(len(matches) - len(sentinels))[::-1]  # The last assignment holds.
        self._firsts = np.full((len(query.paths), len(layouts)), ABSENT, np.int32)
        self._firsts[self._attributes[backwards], self.files[backwards]] = backwards
        self._totals = np.bincount(self._attributes[:UNKNOWN], minlength=len(query.paths)).tolist()

    def has(self, *path: str) -> bool:
        """Whether any file has an attribute, which the query must have named."""
        return bool(self._totals[self.query.numbers[path]])

    def find(self, *path: str) -> Indices:
        """Each file's first match of an attribute, or ABSENT."""
        return np.asarray(self._firsts[self.query.numbers[path]])

    def find_all(self, *path: str) -> Indices:
        """All the matches of an attribute. Those of one file are in its order."""
        return np.flatnonzero(self._attributes[:UNKNOWN] == self.query.numbers[path])

    def path(self, match: int) -> AttributePath:
        return self.query.paths[int(self._attributes[match])]

    def number_at(self, matches: Indices, positions: Any) -> Floats:
        """One number of each match, or NaN if it has none at that position."""
        is_there = positions < self.counts[matches]
        return np.asarray(self._numbers[np.where(is_there, self._number_starts[matches] + positions, -1)])

    def first_numbers(self, matches: Indices) -> Floats:
        return self.number_at(matches, 0)

    def numbers(self, matches: Indices, width: int) -> Floats:
        """A row of numbers for each match, which are NaN unless it has exactly `width`."""
        fitting = np.where(self.counts[matches] == width, matches, ABSENT)
        return self.number_at(fitting[..., None], np.arange(width))

    def value(self, match: int) -> tuple[int, Any]:
        """A match's count, and its numbers as a tuple or its text as bytes."""
        count, kind = int(self.counts[match]), self.query.nodes["kind"][self._attributes[match]]
        if count <= 0 or kind == ValueKind.SEQUENCE:
            return count, None
        if kind == ValueKind.TEXT:
            return count, self._bytes(match)
        return count, tuple(self._numbers[self._number_starts[match] :][:count].tolist())

    def problem(self, match: int) -> str:
        """Why a match is invalid."""
        return self._text[self._text_starts[match] :][: ~self.counts[match]].tobytes().decode()

    def texts(self, matches: Indices) -> tuple[Indices, list[str]]:
        """Number the distinct texts among matches of one keyword. Gives the numbers and the texts.

        Text 0 is empty, and stands for an absent or invalid value too. Values are joined by backslashes, and
        have no blanks at their ends.
        """
        vr = DICTIONARY[self.query.paths[self._attributes[matches.max(initial=ABSENT)]][-1]][1]
        is_new = self._starts_run(matches)  # Most texts repeat the one before, and need no more work.
        if vr in _LOCALISED_VRS and not is_new.all():
            files = self.files[matches]
            is_new |= self._starts_run(self.find("SpecificCharacterSet")[files])
            is_new[1:] |= np.diff(self.layouts["status"][files]) != 0
        runs, at = matches[is_new], is_new.cumsum() - 1
        if len(runs) >= _MIN_COMPARED_TEXTS and self.counts[runs].max() <= _COMPARED_BYTES:
            keys = [self.text_ranks(runs)]  # Texts may alternate, as those of magnitude and phase do.
            if vr in _LOCALISED_VRS:
                files = self.files[runs]
                keys += (
                    self.text_ranks(self.find("SpecificCharacterSet")[files]),
                    self.layouts["status"][files],
                )
            ranks = ranks_of_rows(np.column_stack(keys))
            firsts, owners = np.unique(np.unique(ranks, return_index=True)[1][ranks], return_inverse=True)
            runs, at = runs[firsts], owners[at]
        numbers = {"": 0}
        labels = [numbers.setdefault(self._decoded(each, vr), len(numbers)) for each in runs.tolist()]
        return np.array(labels, np.int64)[at], list(numbers)

    def text_ranks(self, matches: Indices) -> Indices:
        """Rank short texts, such as UIDs and times, by their bytes. An empty or absent one has rank 0."""
        rows, counts = self._first_bytes(matches)
        is_text = (np.arange(rows.shape[1]) < counts[:, None]) & (rows != 0) & (rows != ord(" "))
        is_text = np.logical_or.accumulate(is_text[:, ::-1], axis=1)[:, ::-1]  # Only padding is dropped.
        distinct, ranks = np.unique((rows * is_text).view(f"S{rows.shape[1]}")[:, 0], return_inverse=True)
        return np.asarray(ranks + bool(distinct[0]))

    def _first_bytes(self, matches: Indices) -> tuple[NDArray[np.uint8], Indices]:
        """A row of bytes from the start of each text, which may go on past its end, and each one's length."""
        counts = np.maximum(self.counts[matches], 0)
        width = min(max(int(counts.max()), 1), _COMPARED_BYTES)
        return sliding_window_view(self._text, width)[np.where(counts, self._text_starts[matches], 0)], counts

    def _starts_run(self, matches: Indices) -> Mask:
        """False for some of the texts whose bytes are those of the one before."""
        is_new = np.ones(len(matches), bool)
        if len(matches) >= _MIN_COMPARED_TEXTS:
            rows, counts = self._first_bytes(matches)
            width = rows.shape[1]
            differs = (rows[1:] != rows[:-1]) & (np.arange(width) < counts[1:, None])
            is_new[1:] = differs.any(axis=1) | (counts[1:] != counts[:-1]) | (counts[1:] > width)
        return is_new

    def _bytes(self, match: int) -> bytes:
        return self._text[self._text_starts[match] :][: max(self.counts[match], 0)].tobytes()

    def _decoded(self, match: int, vr: str) -> str:
        raw = self._bytes(match)
        text, file = raw.decode("latin-1").rstrip("\0"), self.files[match]
        if not (text.isascii() and text.isprintable()):
            if self.layouts["status"][file] != Status.SCANNED:  # What pydicom has read is kept in UTF-8.
                text = raw.decode()
            elif vr in _LOCALISED_VRS:
                character_set = self._bytes(self.find("SpecificCharacterSet")[file])
                text = load(".containers.dicom.parsing").decode_text(raw, character_set)
        ignored = _BLANKS + "=" * (vr == "PN")  # A name may end with empty groups of components.
        return "\\".join(value.strip(ignored) for value in text.split("\\"))
