"""A surveyed batch of files, and its decoded images."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.errors import DecodeError
from inbounds.image.inputs import Files
from inbounds.image.jpeg2000.codestream.siz import COMPONENTS_AT
from inbounds.image.jpeg2000.codestream.survey import Summary, survey
from inbounds.image.jpeg2000.forms import Form
from inbounds.image.jpeg2000.problems import decode_error
from inbounds.image.jpeg2000.request import Request
from inbounds.image.jpeg2000.tables import NEEDS, PLANE_ALIGNMENT
from inbounds.image.limits import Limits
from inbounds.image.metadata import ComponentInfo

_DTYPES = {
    (size, signed): np.dtype(f"{'ui'[signed]}{size}") for size in (1, 2, 4) for signed in (False, True)
}


def shape_of(shape: Any) -> tuple[int, ...]:
    """Of a `Shape` record, as an array has it."""
    extents: tuple[int, ...] = shape.item()[:3]
    return extents[:2] if extents[2] == 1 else extents


def dtype_of(shape: Any) -> np.dtype[Any]:
    return _DTYPES[shape.item()[3:5]]


class Batch:
    """Files with their summaries and needs. Each later stage adds the problems it finds to the summaries."""

    def __init__(
        self, files: Files, form: Form, request: Request, regions: ib.Array, limits: Limits, numbered: bool
    ) -> None:
        self.files, self.form, self.request, self.limits, self.numbered = (
            files,
            form,
            request,
            limits,
            numbered,
        )
        count = len(files.contents)
        self.requests = np.array([tuple(vars(request).values())], Request.dtype)
        self.summaries: ib.Array = np.zeros(count, Summary.dtype)
        self.needs = np.zeros((count, NEEDS), np.int64)
        self.problems = self.summaries["problem"]
        if count:
            with ib.span("headers"):
                survey.forall(count)(self.summaries, self.needs, files.contents, self.requests, regions)

    def error(self, index: int) -> DecodeError:
        problem, offset = int(self.problems[index]), int(self.summaries["offset"][index])
        name = self.files.names.get(index)
        return decode_error(problem, offset, self.limits, name, index if self.numbered else None)

    def raise_first_error(self) -> None:
        if np.count_nonzero(self.problems):
            raise self.error(int(self.problems.nonzero()[0][0]))

    def components(self, index: int, area: tuple[int, ...] | None = None) -> tuple[ComponentInfo, ...]:
        """With their sizes in this part of the reference grid, by default the whole image."""
        siz = self.summaries["siz"][index]
        x0, y0, x1, y1 = area or siz["area"].item()
        at = siz["at"] + COMPONENTS_AT
        fields = bytes(self.files.contents[index][at : at + 3 * siz["components"]])
        return tuple(
            ComponentInfo(
                -x0 // dx - -x1 // dx, -y0 // dy - -y1 // dy, (ssiz & 0x7F) + 1, ssiz >= 0x80, (dx, dy)
            )
            for ssiz, dx, dy in zip(fields[0::3], fields[1::3], fields[2::3], strict=True)
        )


class Decoded(Sequence[Any]):
    """The images of a batch. Each is made when it is asked for, as a view of its chunk's pixel buffer."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._shapes = batch, batch.summaries["shown"]
        self._buffers: list[ib.Array] = []
        self._places = np.zeros((len(batch.summaries), 2), np.int64)  # A buffer, and a byte in it.

    def add(self, members: ib.Array, buffer: ib.Array, starts: ib.Array) -> None:
        self._places[members, 0], self._places[members, 1] = len(self._buffers), starts
        self._buffers.append(buffer)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<{len(self)} decoded images>"

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[operator.index(index)]
        if self._batch.problems[index]:
            return self._batch.error(index)
        shape, (buffer, start) = self._shapes[index], self._places[index].tolist()
        return _array_at(self._buffers[buffer], start, shape_of(shape), dtype_of(shape))

    def planes(self, index: int) -> list[Any]:
        buffer, start = self._places[index].tolist()
        planes = []
        for component in self._batch.components(
            index, self._batch.summaries["picture"]["window"][index].item()
        ):
            dtype = _DTYPES[1 if component.bits <= 8 else 2 if component.bits <= 16 else 4, component.signed]
            planes.append(_array_at(self._buffers[buffer], start, (component.height, component.width), dtype))
            start += planes[-1].nbytes + -planes[-1].nbytes % PLANE_ALIGNMENT
        return planes


def _array_at(buffer: ib.Array, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    return buffer[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
