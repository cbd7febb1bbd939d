"""Reads a slide's attributes with pydicom, and names them as OpenSlide does."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydicom.multival import MultiValue

from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.header_reading import HeaderReader
from inbounds.image.containers.dicom.parsing import as_decode_error, parse, value_of
from inbounds.image.containers.dicom.query import PER_FRAME, Query
from inbounds.image.containers.dicom.scanner import Status
from inbounds.image.containers.dicom.slides.planes import Matrix
from inbounds.image.containers.dicom.slides.sources import OpenSources
from inbounds.image.containers.properties import number_text, standard_properties
from inbounds.image.io.source import ByteSource

_QUERY = Query((), stop_at=PER_FRAME)  # pydicom would take many seconds over the groups of a sparse level.
_MAX_DEPTH = 16


def shared_dataset(source: ByteSource, limits: Limits) -> Any:
    """A file's data set, which ends before the frames' own functional groups if the scanner can read it."""
    reader = HeaderReader(OpenSources([source]), _QUERY, Budget(limits), keeps_datasets=True)
    if reader.headers.layouts["status"][0] == Status.SCANNED:
        return reader.datasets(np.zeros(1, np.int64))[0]
    return parse(source, Budget(limits), whole=False).dataset


class Metadata:
    """The data set of an image's largest level. An element that pydicom cannot read counts as absent."""

    def __init__(self, matrix: Matrix, limits: Limits) -> None:
        self._dataset, self._spacing = shared_dataset(matrix.parts[0].source, limits), matrix.spacing

    def description(self) -> str:
        return text if isinstance(text := _value(self._dataset, "ImageComments"), str) else ""

    def icc_profile(self) -> bytes | None:
        return profile if isinstance(profile := self._of_first_path("ICCProfile"), bytes) else None

    def properties(self) -> dict[str, str]:
        power = self._of_first_path("ObjectiveLensPower")
        mpp_y, mpp_x = (1000 * each for each in self._spacing)
        found = standard_properties("dicom", mpp_x, mpp_y, power)
        for dataset in (self._dataset.file_meta, self._dataset):
            found.update(_flattened(dataset, "dicom", 0))
        return found

    def _of_first_path(self, keyword: str) -> Any:
        with contextlib.suppress(TypeError, IndexError, AttributeError):
            if value := _value(_value(self._dataset, "OpticalPathSequence")[0], keyword):
                return value
        return _value(self._dataset, keyword)


def _value(dataset: Any, keyword: str) -> Any:
    with contextlib.suppress(DecodeError), as_decode_error(None):
        return value_of(dataset, keyword)
    return None


def _flattened(dataset: Any, prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    """Yield the names and the values of the standard's attributes, but for binary ones and a frame's own."""
    for tag in list(dataset.keys()) if depth < _MAX_DEPTH else ():
        with contextlib.suppress(DecodeError), as_decode_error(None):
            if not tag.element or (element := dataset[tag]).keyword in ("", PER_FRAME):
                continue
            name, value = f"{prefix}.{element.keyword}", element.value
            if element.VR == "SQ":
                for number, item in enumerate(value):
                    yield from _flattened(item, f"{name}[{number}]", depth + 1)
            elif not element.VR.startswith(("O", "UN")) and not isinstance(value, bytes):
                values = list(value) if isinstance(value, MultiValue | list) else [value]
                if element.VR == "LO":  # OpenSlide does not split these.
                    values = ["\\".join(each or "" for each in values)]
                if element.VR == "AT" and value is not None:
                    values = [half for each in values for half in divmod(int(each), 1 << 16)]
                for number, each in enumerate(values):
                    text = "" if each is None else number_text(each) if type(each) is float else str(each)
                    yield name + f"[{number}]" * (len(values) > 1), text
