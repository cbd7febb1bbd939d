"""Works out from frames' attributes how their stored values are shown, as PS3.3 C.11 prescribes."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.attributes import MODALITY_LUT, FrameList, rescale_of
from inbounds.image.containers.dicom.columns import Indices, Mask, groups_of
from inbounds.image.containers.dicom.frame_batch import FrameFormat
from inbounds.image.containers.dicom.lookup_tables import LookupTable, read_lut, read_palette
from inbounds.image.containers.dicom.pixel_format import output_photometric
from inbounds.image.containers.dicom.query import PER_FRAME, frame_paths, top_level
from inbounds.image.containers.dicom.storage import BIG_ENDIAN_SYNTAX
from inbounds.image.containers.dicom.transforms import Transforms

_VOI = "FrameVOILUTSequence"
DISPLAY_PATHS = (
    *frame_paths(_VOI, "WindowCenter"),
    *frame_paths(_VOI, "WindowWidth"),
    *frame_paths(_VOI, "VOILUTFunction"),
    *frame_paths(_VOI, "VOILUTSequence"),
    *top_level(
        "PixelPaddingValue", "PixelPaddingRangeLimit", "PresentationLUTSequence", "PresentationLUTShape"
    ),
)
"""The attributes that a query needs for `TransformPlanner`, besides those of the rescaling."""

PALETTE = "PALETTE COLOR"
GREY = "MONOCHROME1", "MONOCHROME2"
_FUNCTIONS, _SHAPES = ("", "LINEAR", "LINEAR_EXACT", "SIGMOID"), ("", "IDENTITY", "INVERSE")
_LINEAR, _SIGMOID, _INVERSE = (
    _FUNCTIONS.index("LINEAR"),
    _FUNCTIONS.index("SIGMOID"),
    _SHAPES.index("INVERSE"),
)
_SPARE_TABLE_BYTES = 64 << 20  # So much is allowed, however low the limit is.
_WORD = 1 << 16


class TransformPlanner:
    """Fills in the `transforms` of some frames. Each `plan_` method takes the indices of some of them.

    An invalid attribute is a DecodeError. pydicom reads only those files that have tables.
    """

    def __init__(
        self, frames: FrameList, formats: Sequence[FrameFormat], kinds: Indices, limits: Limits
    ) -> None:
        """`kinds` has each frame's index in `formats`."""
        self.frames, self._limits, self.transforms = frames, limits, Transforms(len(frames))
        self._rows, self._datasets = self.transforms.rows, dict[int, Any]()
        labels = [output_photometric(each.pixel_format.photometric, each.shape[2]) for each in formats]
        self.labels = np.array(labels)[kinds]
        self.is_grey: Mask = np.array([each in GREY for each in labels])[kinds]
        self.is_palette: Mask = self.labels == PALETTE
        self._ranges = np.array(list(map(_value_range, formats)), np.float64)[kinds]
        self._masks = np.array([_inverting_mask(each) for each in formats], np.int64)[kinds]

    def plan_inversion(self, at: Indices) -> None:
        """For grey frames. As in DCMTK, a Presentation LUT Shape overrules the photometric interpretation."""
        shapes = self._terms(at, None, "PresentationLUTShape", _SHAPES)
        inverts = np.where(shapes, shapes == _INVERSE, self.labels[at] == "MONOCHROME1")
        self._rows["inverts"][at], self._rows["mask"][at] = inverts, self._masks[at] * inverts

    def plan_modality(self, at: Indices) -> None:
        self._rows["slope"][at], self._rows["intercept"][at] = rescale_of(self.frames.select(at)).T
        for frames, item in self._items(at, *MODALITY_LUT):
            self._set_lut("modality", frames, item, "Modality LUT", self._ranges[frames[0], 0] < 0)

    def plan_palettes(self, at: Indices) -> None:
        for file, members in groups_of(self.frames.files[at]):
            frames = at[members]
            with self._reading(file):
                is_signed = self._ranges[frames[0], 0] < 0
                table = read_palette(self._dataset(file), self._byte_order(file), is_signed)
            self._set_table("palette", frames, table)
            self.transforms.palette_channels[frames] = table.entries.shape[1]

    def plan_display(self, at: Indices, share_window: bool) -> None:
        """With `share_window`, the range of all the frames that have no window is measured together."""
        rows, transforms, grey = self._rows, self.transforms, at[self.is_grey[at]]
        spans = np.diff(self._ranges)[:, 0]
        transforms.windows[at], transforms.is_measured[at] = self._ranges[at], np.isinf(spans[at])
        if len(grey):
            self.plan_modality(grey)
            is_rescaled = (rows["slope"] != 1) | (rows["intercept"] != 0) | (rows["modality"]["size"] > 0)
            transforms.is_measured[grey] = (is_rescaled | (spans > 255))[grey]
            self._plan_voi(grey)
            self.plan_inversion(grey)
            for frames, item in self._items(grey, None, "PresentationLUTSequence"):
                self._set_lut("presentation", frames, item, "Presentation LUT", False)
                rows["inverts"][frames] = False
        if len(measured := at[transforms.is_measured[at]]):
            transforms.windows[measured] = np.inf, -np.inf
            rows["window"][measured] = measured[0] if share_window else measured
            self._plan_padding(measured)

    def _plan_voi(self, at: Indices) -> None:
        rows, transforms = self._rows, self.transforms
        for frames, item in self._items(at, _VOI, "VOILUTSequence"):
            with self._reading(self.frames.files[frames[0]]):
                is_blank = item.get("LUTDescriptor") is None and item.get("LUTData") is None
            if not is_blank:
                row = rows[frames[0]]
                least = (self._ranges[frames[0]] * row["slope"]).min() + row["intercept"]
                self._set_lut("voi", frames, item, "VOI LUT", least < 0 and not row["modality"]["size"])
                transforms.is_measured[frames] = False
        at = at[rows["voi"]["size"][at] == 0]
        center, width = (self._first_numbers(at, _VOI, each) for each in ("WindowCenter", "WindowWidth"))
        has_window = np.isfinite(center) & np.isfinite(width) & (width > 0)
        at, center, width = at[has_window], center[has_window], width[has_window]
        functions = self._terms(at, _VOI, "VOILUTFunction", _FUNCTIONS)
        # LINEAR has no meaning below a width of 1, where only LINEAR_EXACT can be meant.
        is_linear = (functions <= _LINEAR) & (width >= 1)
        transforms.windows[at] = np.stack([center - width / 2, center + width / 2 - is_linear], axis=1)
        transforms.is_measured[at], rows["is_sigmoid"][at] = False, functions == _SIGMOID

    def _plan_padding(self, at: Indices) -> None:
        """An implicit VR does not say whether these values have a sign, so the pixels' own is used."""
        frames, sign = self.frames.select(at), (self._ranges[at, 0] < 0) * (_WORD // 2)
        value, limit = (
            (frames.headers.first_numbers(frames.find(None, keyword)) + sign) % _WORD - sign
            for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")
        )
        limit = np.where(np.isnan(limit), value, limit)
        self._rows["least_padding"][at] = np.minimum(value, limit)
        self._rows["greatest_padding"][at] = np.maximum(value, limit)

    def _find(self, at: Indices, group: str | None, keyword: str) -> Indices:
        """Each frame's match of an attribute, which must be valid or absent."""
        matches = self.frames.select(at).find(group, keyword)
        for frame in at[self.frames.headers.counts[matches] < 0][:1]:
            self.frames.select([frame]).numbers_of(group, keyword)  # This raises the error.
        return matches

    def _first_numbers(self, at: Indices, group: str | None, keyword: str) -> ib.Array:
        return self.frames.headers.first_numbers(self._find(at, group, keyword))

    def _terms(self, at: Indices, group: str | None, keyword: str, terms: tuple[str, ...]) -> Indices:
        """The index of each frame's value of an attribute among its defined terms."""
        if not (len(at) and self.frames.has(group, keyword)):
            return np.zeros(len(at), np.int64)
        labels, texts = self.frames.headers.texts(self._find(at, group, keyword))
        for label, text in enumerate(texts):
            if text.upper() not in terms:
                file = self.frames.files[at[labels == label][0]]
                raise self.frames.instances.error(file, "unsupported", f"its {keyword} is {text:.64}")
        return np.array([terms.index(text.upper()) for text in texts])[labels]

    def _items(self, at: Indices, group: str | None, keyword: str) -> Iterator[tuple[Indices, Any]]:
        """Yield the first item of each of these sequences, with the frames that it applies to."""
        if not self.frames.has(group, keyword):
            return
        headers, matches = self.frames.headers, self._find(at, group, keyword)
        at, matches = at[headers.counts[matches] > 0], matches[headers.counts[matches] > 0]
        for match, members in groups_of(matches):
            frames, (outer, *inner) = at[members], headers.path(match)
            number = int(headers.items[match]) if outer == PER_FRAME else 0
            if outer == PER_FRAME and (self.frames.numbers[frames] != number).any():
                raise self.frames.error(frames[0], f"nothing says which {keyword} is that of which frame")
            with self._reading(file := self.frames.files[frames[0]]):
                item = self._dataset(file)[outer][number]
                for each in inner:
                    item = item[each][0]
            yield frames, item

    def _set_lut(self, field: str, frames: Indices, item: Any, name: str, is_input_signed: bool) -> None:
        with self._reading(file := self.frames.files[frames[0]]):
            table = read_lut(item, name, self._byte_order(file), is_input_signed)
        self._set_table(field, frames, table)

    def _set_table(self, field: str, frames: Indices, table: LookupTable) -> None:
        self.transforms.set_table(field, frames, table)
        if self.transforms.table_bytes > (limit := self._limits.decoded_bytes) + _SPARE_TABLE_BYTES:
            cause = f"the lookup tables are too large: the limit is {limit:,} decoded bytes"
            raise self.frames.instances.error(self.frames.files[frames[0]], "unsupported", cause)

    def _dataset(self, file: int) -> Any:
        if file not in self._datasets:
            self._datasets[file] = self.frames.instances.reader.datasets(np.array([file]))[0]
        return self._datasets[file]

    def _byte_order(self, file: int) -> str:
        return ">" if self.frames.instances.storage(file).syntax == BIG_ENDIAN_SYNTAX else "<"

    @contextlib.contextmanager
    def _reading(self, file: int) -> Iterator[None]:
        """Turn an error in a file's tables into a DecodeError that names the file."""
        try:
            with load(".containers.dicom.parsing").as_decode_error(None):
                yield
        except DecodeError as error:
            raise self.frames.instances.error(file, error.kind, error.cause) from None


def value_bits(frame: FrameFormat) -> int:
    """The depth at which a frame is shown. That is the header's, as it would be without compression.

    The codestream's counts only if the header cannot hold it, or if it is lossy and has fewer bits.
    """
    header, pixel_format = frame.storage.header, frame.pixel_format
    if pixel_format.dtype.kind == "f":
        return 8 * pixel_format.dtype.itemsize
    is_scaled = frame.info and not frame.info.reversible and pixel_format.bits < header.stored
    return pixel_format.bits if is_scaled or pixel_format.bits > header.allocated else header.stored


def _value_range(frame: FrameFormat) -> tuple[float, float]:
    if (kind := frame.pixel_format.dtype.kind) == "f":
        return -np.inf, np.inf
    least = -(kind == "i") << value_bits(frame) - 1
    return least, least + (1 << value_bits(frame)) - 1


def _inverting_mask(frame: FrameFormat) -> int:
    """The bits to flip in a value, to invert it within its range."""
    bits = value_bits(frame)
    return -1 if frame.pixel_format.dtype.kind == "i" or bits == 64 else (1 << bits) - 1
