"""A surveyed batch of files, and its decoded images."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import inbounds as ib
from inbounds.image.errors import DecodeError
from inbounds.image.inputs import Files
from inbounds.image.jpeg2000.codestream.siz import COMPONENTS_AT
from inbounds.image.jpeg2000.codestream.styles import Progression
from inbounds.image.jpeg2000.codestream.survey import Summary, survey
from inbounds.image.jpeg2000.forms import Form
from inbounds.image.jpeg2000.problems import decode_error
from inbounds.image.jpeg2000.tables import NEEDS, PLANE_ALIGNMENT
from inbounds.image.metadata import ComponentInfo, ImageInfo

_CONTAINERS: dict[int, Literal["jph", "jpx"] | None] = {
    0: None,
    int.from_bytes(b"jph "): "jph",
    int.from_bytes(b"jpx "): "jpx",
}
_DTYPES = {
    (size, signed): np.dtype(f"{'ui'[signed]}{size}") for size in (1, 2, 4) for signed in (False, True)
}


class Batch:
    """Files with their summaries and needs. Each later stage adds the problems it finds to the summaries."""

    def __init__(self, files: Files, form: Form, *, planar: bool, numbered: bool = False) -> None:
        self.files, self.form, self.numbered = files, form, numbered
        count = len(files.contents)
        self.summaries = np.zeros(count, Summary.dtype)
        self.needs = np.zeros((count, NEEDS), np.int64)
        self.problems = self.summaries["problem"]
        if count:
            survey.forall(count)(self.summaries, self.needs, files.contents, planar, *form.strip_size)

    def error(self, index: int) -> DecodeError:
        problem, offset = int(self.problems[index]), int(self.summaries["offset"][index])
        return decode_error(problem, offset, self.files.names.get(index), index if self.numbered else None)

    def raise_first_error(self) -> None:
        if np.count_nonzero(self.problems):
            raise self.error(int(self.problems.nonzero()[0][0]))

    def components(self, index: int) -> tuple[ComponentInfo, ...]:
        siz = self.summaries["siz"][index]
        x0, y0, x1, y1 = siz["area"].item()
        at = siz["at"] + COMPONENTS_AT
        fields = bytes(self.files.contents[index][at : at + 3 * siz["components"]])
        return tuple(
            ComponentInfo(
                -x0 // dx - -x1 // dx, -y0 // dy - -y1 // dy, (ssiz & 0x7F) + 1, ssiz >= 0x80, (dx, dy)
            )
            for ssiz, dx, dy in zip(fields[0::3], fields[1::3], fields[2::3], strict=True)
        )

    def describe(self, index: int) -> ImageInfo:
        summary = self.summaries[index]
        x0, y0, x1, y1 = summary["siz"]["area"].item()
        tx0, ty0, tx1, ty1 = summary["siz"]["first_tile"].item()
        xcb, ycb = summary["code_blocks"].item()
        style = summary["style"]
        return ImageInfo(
            format="htj2k" if summary["is_ht"] else "j2k",
            container=_CONTAINERS.get(int(summary["container"]["brand"]), "jp2"),
            width=x1 - x0,
            height=y1 - y0,
            components=self.components(index),
            origin=(x0, y0),
            tiles=((tx0 - x1) // (tx1 - tx0)) * ((ty0 - y1) // (ty1 - ty0)),
            tile_size=(tx1 - tx0, ty1 - ty0),
            levels=int(summary["levels"]),
            reversible=bool(summary["reversible"]),
            colour_transform=bool(style["colour_transform"]),
            progression=Progression(style["progression"]).name,
            layers=int(style["layers"]),
            block_size=(1 << xcb, 1 << ycb),
        )


class Decoded(Sequence[Any]):
    """The images of a batch. Each is made when it is asked for, as a view of its chunk's pixel buffer."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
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
        _, itemsize, signed, _, height, width, channels = self._batch.summaries["picture"][index].item()
        buffer, start = self._places[index].tolist()
        pixels = self._buffers[buffer][start : start + height * width * channels * itemsize]
        shape = (height, width) if channels == 1 else (height, width, channels)
        return pixels.view(_DTYPES[itemsize, signed]).reshape(shape)

    def planes(self, index: int) -> list[Any]:
        buffer, start = self._places[index].tolist()
        planes = []
        for component in self._batch.components(index):
            dtype = _DTYPES[1 if component.bits <= 8 else 2, component.signed]
            size = component.height * component.width * dtype.itemsize
            plane = self._buffers[buffer][start : start + size].view(dtype)
            planes.append(plane.reshape((component.height, component.width)))
            start += size + -size % PLANE_ALIGNMENT
        return planes
