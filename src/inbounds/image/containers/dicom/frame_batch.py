"""Reads frames of any files and transfer syntaxes, and decodes them as one batch into one array."""

import collections
import functools
import math
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.batching.staging import Uploader
from inbounds.image.containers.dicom.columns import Floats, Indices, batches_of, distinct_rows, groups_of
from inbounds.image.containers.dicom.pixel_format import (
    PixelFormat,
    coded_pixel_format,
    coded_shape,
    native_pixel_format,
    size_mismatch,
)
from inbounds.image.containers.dicom.storage import PixelStorage, file_error
from inbounds.image.containers.dicom.stored_frames import StoredFrames
from inbounds.image.containers.dicom.volume_assembly import FrameConversion, conversion_of, store_frames
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.decoder import Chunk
from inbounds.image.core.decoding import decode_files
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.shape import dtype_of
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.metadata import ImageInfo

_NATIVE_BATCH_BYTES = 1 << 25  # So much of native frames is read while as much again is uploaded.


class FrameFormat(NamedTuple):
    """What some frames have in common."""

    storage: PixelStorage
    info: ImageInfo | None
    """The headers of the first one's codestream, or None if they are not compressed."""
    pixel_format: PixelFormat

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape in which they are coded."""
        return coded_shape(self.info) if self.info else self.storage.header.shape


def frame_error(name: str | None, number: int, error: DecodeError) -> DecodeError:
    """A codec's error, with its frame's file and number added."""
    return file_error(error.kind, f"frame {number}: {error.cause} (at its byte {error.offset})", name)


def codestream_start(frame: bytes) -> int:
    """Where a frame's codestream starts, after the JP2 boxes that DICOM forbids but some writers add."""
    return max(frame.find(CODESTREAM_SIGNATURE, frame.find(b"jp2c")), 0)


def check_color(storage: PixelStorage, color: ColorOverride) -> None:
    header = storage.header
    if color == ColorOverride.YCBCR and header.samples != 3:
        raise file_error("request", 'color="ycbcr" needs three samples')
    is_expanded = storage.is_native and header.is_labelled_422 and not storage.layout.is_subsampled
    # A decompressor left the label unchanged, and may or may not have converted the samples.
    if is_expanded and color == ColorOverride.AS_DECLARED:
        cause = (
            f"it says {header.photometric} but is not subsampled, so `color` must say if it is RGB or YCbCr"
        )
        raise file_error("unsupported", cause)


class FrameBatch:
    """A frame of each of some files, whose index among them is called its slot.

    Creating it reads the compressed frames and parses their headers.
    """

    def __init__(
        self,
        stored: StoredFrames,
        files: Indices,
        numbers: Indices,
        device: str,
        limits: Limits,
        color: ColorOverride = ColorOverride.AS_DECLARED,
        partial: bool = False,
    ) -> None:
        self.files, self.numbers, self._stored, self._instances = files, numbers, stored, stored.instances
        self._device, self._limits, self._color, self._partial = device, limits, color, partial
        self.formats: list[FrameFormat] = []
        self.kinds: Indices = np.full(len(files), -1)
        """Each frame's index in `formats`, or -1 if it has an error."""
        self.errors: dict[int, DecodeError] = {}
        """The slots whose formats cannot be known."""
        self._batches: list[tuple[Indices, Batch]] = []

        coded: dict[Any, tuple[StreamSpec, list[Indices]]] = {}
        for kind, slots in groups_of(self._instances.kinds[files]):
            storage = self._instances.storages[kind]
            if errors := self._instances.errors_of(files[slots], functools.partial(check_color, color=color)):
                self.errors |= {slot: errors[files[slot]] for slot in slots.tolist()}
            elif storage.is_native:
                self.kinds[slots] = len(self.formats)
                pixel_format = native_pixel_format(storage.header, storage.layout.dtype, color)
                self.formats.append(FrameFormat(storage, None, pixel_format))
            else:
                spec = storage.stream_spec
                coded.setdefault((spec.codec, spec.shapes, spec.dtype), (spec, []))[1].append(slots)
        for spec, parts in coded.values():
            self._parse(np.sort(np.concatenate(parts)), spec)

    def select(self, slots: Indices, partial: bool = False) -> "FrameBatch":
        """A new batch of some of these frames. With `partial`, a damaged codestream gives what it can."""
        frames = self.files[slots], self.numbers[slots]
        return FrameBatch(self._stored, *frames, self._device, self._limits, self._color, partial)

    def _parse(self, slots: Indices, spec: StreamSpec) -> None:
        streams = self._stored.streams(self.files[slots], self.numbers[slots], self._device)
        parse = functools.partial(
            parse_headers,
            device=self._device,
            limits=self._limits,
            color="rgb",
            partial=self._partial,
            spec=spec,
        )
        batch, kinds = parse(streams), self._instances.kinds[self.files[slots]]
        # One stream is described for all that are coded alike. One with an error is like no other.
        alone = (batch.error_codes != 0) * np.arange(1, len(slots) + 1)
        labels, firsts = distinct_rows(np.column_stack([kinds, alone, batch.coding_keys()]))
        skipped = np.zeros(len(slots), np.int64)
        for (_, members), first in zip(groups_of(labels), firsts, strict=True):
            if isinstance(info := _describe(batch, first), DecodeError):
                self.errors |= {slot: self._frame_error(slot, info) for slot in slots[members].tolist()}
                continue
            storage, self.kinds[slots[members]] = self._instances.storages[kinds[first]], len(self.formats)
            self.formats.append(
                FrameFormat(storage, info, coded_pixel_format(storage.header, info, self._color))
            )
            if info.container:
                skipped[members] = [codestream_start(each.tobytes()) for each in streams.take(members)]
        if skipped.any():
            lengths = (streams.lengths - skipped) * (self.kinds[slots] >= 0)
            batch = parse(ib.Slices(streams.buffer, streams.starts + skipped, lengths))
        self._batches.append((slots, batch))

    def _frame_error(self, slot: int, error: DecodeError) -> DecodeError:
        return frame_error(self._instances.names[self.files[slot]], self.numbers[slot], error)

    def mismatches(self) -> dict[int, DecodeError]:
        """The errors for the codestreams that do not have their headers' sizes."""
        errors = {}
        for kind, each in enumerate(self.formats):
            if each.info and (problem := size_mismatch(each.storage.header, each.info)):
                for slot in np.flatnonzero(self.kinds == kind).tolist():
                    cause = f"frame {self.numbers[slot]}: {problem}"
                    errors[slot] = self._instances.error(self.files[slot], "damaged", cause)
        return errors

    def store(self, out: ib.Array, starts: Indices, scales: Floats | None = None) -> dict[int, DecodeError]:
        """Decode the frames that have formats, to their starts in a flat array, and wait for them.

        They become stored values, or RGB if they are YCbCr. `scales` has a slope and an intercept for each.
        Gives the errors of the slots that fail, whose part of the array holds anything.
        """
        if not self.formats:
            return {}
        table = [conversion_of(each.pixel_format, math.prod(each.shape)) for each in self.formats]
        conversions = np.array(table, FrameConversion.dtype).take(self.kinds)
        conversions["target"] = starts
        if scales is not None:
            conversions["slope"], conversions["intercept"] = scales.T
        errors, rescales = {}, scales is not None
        self._store_native(out, conversions, rescales)
        for slots, batch in self._batches:
            deliver = functools.partial(self._store_decoded, out, conversions, rescales, slots, batch)
            decode_files(batch, deliver, keeps_pixels=False)
            for index in np.flatnonzero((batch.error_codes != 0) & (self.kinds[slots] >= 0)).tolist():
                errors[int(slots[index])] = self._frame_error(slots[index], batch.job.error(index))
        return errors

    def _store_decoded(
        self,
        out: ib.Array,
        conversions: Any,
        rescales: bool,
        slots: Indices,
        batch: Batch,
        chunk: Chunk,
        pixels: ib.Array,
        starts: Indices,
    ) -> None:
        source, own = (
            pixels.view(dtype_of(batch.shapes[chunk.members[0]])),
            conversions.take(slots[chunk.members]),
        )
        own["source"] = starts // source.dtype.itemsize
        store_frames(out, source, own, chunk, rescales)

    def _store_native(self, out: ib.Array, conversions: Any, rescales: bool) -> None:
        in_flight: collections.deque[tuple[Uploader, ib.Event]] = collections.deque()
        native = [(self.formats[kind], slots) for kind, slots in groups_of(self.kinds) if kind >= 0]
        try:
            for (storage, info, _), slots in native:
                for part in (
                    () if info else batches_of(np.full(len(slots), storage.frame_bytes), _NATIVE_BATCH_BYTES)
                ):
                    if len(in_flight) > 1:
                        in_flight[0][1].synchronize()
                        in_flight.popleft()
                    in_flight.append((uploader := Uploader(self._device), done := ib.Event(self._device)))
                    rows = self._stored.samples(
                        self.files[slots[part]], self.numbers[slots[part]], self._device
                    )
                    if storage.layout.is_plain or uploader.host_memory:
                        source = uploader.send(rows.reshape(-1).view(np.uint8)).view(rows.dtype)
                    else:
                        source = uploader.upload(rows.reshape(-1))
                    own = conversions.take(slots[part])
                    own["source"] = np.arange(len(rows)) * rows.shape[1]
                    store_frames(out, source, own, uploader, rescales)
                    done.record()
        finally:
            if in_flight:  # The uploaders' buffers must outlive their copies.
                in_flight[-1][1].record().synchronize()


def _describe(batch: Batch, index: int) -> ImageInfo | DecodeError:
    try:
        return batch.describe(index)
    except DecodeError as error:
        return error
