"""Sorts DICOM files into groups of one kind, so that pydicom and the rules need to see only one file of each.

Files are of one kind if they agree in all that the rules read: some elements (`tags.py`) and some markers of
their frames (`codestreams.py`). Kernels do the rest of the work on such ordinary files. Any other file is a
group of its own, for which pydicom does that work, with the same result.
"""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np
from pydicom import uid

import inbounds as ib
from inbounds.archive.dicom import tags
from inbounds.archive.dicom.codestreams import Codestreams, find_codestreams, read_comments
from inbounds.archive.dicom.element_kernels import describe_elements, rewrite_elements
from inbounds.archive.dicom.elements import (
    PREAMBLE_SIZE,
    Elements,
    encode_elements,
    encode_meta,
    parse_data_set,
)
from inbounds.archive.dicom.icons import decompress_icons
from inbounds.archive.dicom.stored_image import StoredImage, describe_image, pack_frames
from inbounds.archive.tasks import Memo
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.image.containers.dicom.frames import Frame, read_all_frames
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.transcoding.trailing_data import end_of_image

T = TypeVar("T")

_MAX_KEPT_BYTES = 2 << 20  # A larger file takes longer to convert than pydicom takes to parse it again.


class InstanceGroup(ABC):
    """Files of one kind. A list of frames has those of the first file, then of the second, and so on."""

    contents: Any
    """The bytes of each file."""

    def __len__(self) -> int:
        return len(self.contents)

    @property
    def image(self) -> StoredImage:
        return self.conclude(_describe)

    @property
    @abstractmethod
    def representative(self) -> "ParsedInstance":
        """A sound file of the group's kind, or its only file."""

    def conclude(self, rule: Callable[..., T], *arguments: Hashable) -> T:
        """Return `rule(representative, *arguments)`, which is computed once for the kind."""
        file = self.representative
        with as_decode_error(None):
            return file.conclusions.get((rule, *arguments), lambda: rule(file, *arguments))

    def data_set_to_compare(self, index: int) -> Any:
        """Return a file's data set. Comparing it converts its values, so none is returned twice."""
        return parse_data_set(self.contents[index])

    @abstractmethod
    def take(self, indices: ib.Array) -> "InstanceGroup": ...

    @abstractmethod
    def frames(self) -> ib.Slices:
        """Return the codestreams, or else the bytes of interleaved little-endian samples."""

    @abstractmethod
    def unpadded_frames(self) -> Any:
        """Return the codestreams without any bytes after their end markers."""

    @abstractmethod
    def comments(self) -> list[list[bytes]]:
        """Return the comments in each frame."""

    @abstractmethod
    def preambles(self) -> list[bytes | None]: ...

    @abstractmethod
    def elements(self) -> list[Elements]:
        """Return each file's meta elements and data set as they are to be written, but for the pixel data."""


class ParsedInstance(InstanceGroup):
    """One file, which pydicom parses when it is first needed."""

    def __init__(self, data: Any, instance: Instance | None = None) -> None:
        self.contents, self.conclusions, self._is_compared = [data], Memo(), False
        if instance:
            self.instance = instance

    @functools.cached_property
    def instance(self) -> Instance:
        return Instance.of_bytes(bytes(self.contents[0]), None)

    @functools.cached_property
    def stored_frames(self) -> list[Frame]:
        return read_all_frames(self.instance, DEFAULT_LIMITS)

    @property
    def representative(self) -> "ParsedInstance":
        return self

    def data_set_to_compare(self, index: int) -> Any:
        was_compared, self._is_compared = self._is_compared, True
        return super().data_set_to_compare(index) if was_compared else self.instance.dataset

    def take(self, indices: ib.Array) -> "ParsedInstance":
        return self

    def frames(self) -> ib.Slices:
        return pack_frames(self.stored_frames)

    def unpadded_frames(self) -> list[bytes]:
        return [frame.data[: end_of_image(frame.data)] for frame in self.stored_frames]

    def comments(self) -> list[list[bytes]]:
        return [read_comments(frame.data) if frame.info else [] for frame in self.stored_frames]

    def preambles(self) -> list[bytes | None]:
        return [self.instance.dataset.preamble]

    def elements(self) -> list[Elements]:
        dataset = parse_data_set(self.contents[0])  # A value that has been read would not keep its bytes.
        with as_decode_error(None):
            if not self.instance.is_native:
                decompress_icons(dataset, self.instance.syntax)
            return [encode_elements(dataset, [tags.PIXEL_DATA]) | encode_meta(dataset)]


@dataclasses.dataclass
class ScannedInstances(InstanceGroup):
    """Ordinary files, which kernels read and rewrite."""

    contents: ib.Slices
    spans: ib.Array
    example: ParsedInstance
    codestreams: Codestreams | None
    stream_numbers: ib.Array
    """A row for each file, with the indices of its frames in `codestreams`."""

    @property
    def representative(self) -> ParsedInstance:
        return self.example

    def take(self, indices: ib.Array) -> "ScannedInstances":
        numbers = self.stream_numbers[indices]
        return dataclasses.replace(
            self, contents=self.contents.take(indices), spans=self.spans[indices], stream_numbers=numbers
        )

    def frames(self) -> ib.Slices:
        if self.codestreams:
            return self.codestreams.streams.take(self.stream_numbers.ravel())
        image = self.image
        size = image.frame_bytes
        starts = (self.contents.starts + self.spans["start"])[:, None] + size * np.arange(len(image.frames))
        return ib.Slices(self.contents.buffer, starts.ravel(), np.full(starts.size, size))

    def unpadded_frames(self) -> ib.Slices:
        assert self.codestreams
        frames = self.frames()
        return ib.Slices(frames.buffer, frames.starts, self.codestreams.ends[self.stream_numbers.ravel()])

    def comments(self) -> list[list[bytes]]:
        if not self.codestreams:
            return [[]] * (len(self) * len(self.image.frames))
        numbers = self.stream_numbers.ravel()
        found = zip(numbers.tolist(), self.codestreams.has_comments[numbers].tolist(), strict=True)
        return [
            read_comments(self.codestreams.streams[number]) if has_any else [] for number, has_any in found
        ]

    def preambles(self) -> list[bytes | None]:
        buffer = self.contents.buffer.data
        return [bytes(buffer[start : start + PREAMBLE_SIZE]) for start in self.contents.starts.tolist()]

    def elements(self) -> list[Elements]:
        return rewrite_elements(self.contents, self.spans, self.image.header.signed)


def sort_by_kind(contents: ib.Slices, representatives: Memo) -> Iterator[tuple[ib.Array, InstanceGroup]]:
    """Yield groups with the indices of their files. `representatives` is kept from one call to the next."""
    is_left = np.ones(len(contents), bool)
    if len(contents) > 1:  # The kernels gain nothing on a single file.
        spans, keys = describe_elements(contents)
        for kind, indices, codestreams, numbers in _find_kinds(contents, spans, keys):
            parse = functools.partial(_parse_ordinary, contents[indices[0]], numbers.shape[1])
            is_small = contents.lengths[indices[0]] <= _MAX_KEPT_BYTES
            try:
                example = representatives.get(kind, parse) if is_small else parse()
            except DecodeError:  # The damage may be in a part of that file which the others do not share.
                continue
            if example:
                is_left[indices] = False
                yield (
                    indices,
                    ScannedInstances(contents.take(indices), spans[indices], example, codestreams, numbers),
                )
    for index in is_left.nonzero()[0].tolist():
        yield np.array([index]), ParsedInstance(contents[index])


def _find_kinds(
    contents: ib.Slices, spans: ib.Array, keys: ib.Array
) -> Iterator[tuple[bytes, ib.Array, Codestreams | None, ib.Array]]:
    """Yield each kind's key and files, with any codestreams and each file's indices among them."""
    native = np.flatnonzero((spans["start"] > 0) & (spans["fragments"] == 0))
    for kind, members in _equal_rows(keys[native]):
        yield kind, native[members], None, np.empty((len(members), 0), np.int64)
    if len(encapsulated := np.flatnonzero(spans["fragments"] > 1)):
        found = find_codestreams(contents.take(encapsulated), spans[encapsulated])
        counts, accepted = np.diff(found.bounds), np.flatnonzero(found.keys.any(axis=1))
        rows = np.hstack([keys[encapsulated], found.keys, counts[:, None].view(np.uint8)])
        for kind, members in _equal_rows(rows[accepted]):
            files = accepted[members]
            yield kind, encapsulated[files], found, found.bounds[files, None] + np.arange(counts[files[0]])


def _equal_rows(rows: ib.Array) -> Iterator[tuple[bytes, list[int]]]:
    members = defaultdict(list)
    for index, row in enumerate(map(bytes, rows)):
        members[row].append(index)
    return iter(members.items())


def _parse_ordinary(data: ib.Array, codestreams: int) -> ParsedInstance | None:
    file = ParsedInstance(bytes(data))  # A view would keep its whole group in memory.
    return file if file.conclude(_is_ordinary, codestreams) else None


def _is_ordinary(file: ParsedInstance, codestreams: int) -> bool:
    """Return whether the reader finds the frames that `ScannedInstances` would, and nothing besides."""
    instance = file.instance
    is_as_scanned = (
        instance.dataset.original_encoding[1] and instance.syntax != uid.DeflatedExplicitVRLittleEndian
    )
    if not is_as_scanned or instance.dropped or instance.keyword != "PixelData":
        return False
    if not instance.is_native:
        return instance.codec is not None and len(file.stored_frames) == codestreams
    is_exact = len(instance.pixel_data) - instance.native_size in (0, 1)
    return (
        instance.storage.layout.is_plain and is_exact and len(file.stored_frames) == instance.declared_count
    )


def _describe(file: ParsedInstance) -> StoredImage:
    return describe_image(file.instance, file.stored_frames)
