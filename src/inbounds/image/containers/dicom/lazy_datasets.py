"""Keeps the bytes of some files' headers, so that pydicom can parse each one when it is asked for."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.image.containers.dicom.columns import Indices


class LazyDatasets(Sequence[Any]):
    """For each frame, its file's `pydicom.Dataset` up to the pixel data. It compares like a tuple.

    It holds copies of the headers and nothing else, so it outlives the files, and can be pickled.
    """

    def __init__(self, headers: ib.Slices, parsed: Mapping[int, Any], owners: Indices) -> None:
        """`owners` gives each frame's row of `headers`, and `parsed` the empty rows' data sets."""
        self._headers, self._parsed, self._owners = headers, dict(parsed), owners

    def __len__(self) -> int:
        return len(self._owners)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[each] for each in range(len(self))[index])
        if (row := int(self._owners[operator.index(index)])) not in self._parsed:
            parse_header = load(".containers.dicom.parsing").parse_header
            self._parsed.setdefault(row, parse_header(self._headers[row].tobytes()))
        return self._parsed[row]

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, LazyDatasets | tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"<the data sets of {len(self)} frames>"
