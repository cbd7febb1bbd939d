"""Reads the frames of some instances, parses their headers, and decodes them as one batch."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.image.containers.dicom.budget import check_frames
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.pixel_format import (
    PixelFormat,
    coded_pixel_format,
    native_pixel_format,
    size_mismatch,
)
from inbounds.image.core.batch import DecodedImages, parse_headers
from inbounds.image.core.decoding import decode_files
from inbounds.image.core.oom import releases_on_oom
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.errors import DecodeError
from inbounds.image.limits import Limits
from inbounds.image.metadata import ImageInfo

T = TypeVar("T")


class Frame(NamedTuple):
    """One frame as it is stored, with the format of its samples."""

    instance: Instance
    number: int
    """The frame's index in its instance, from 0."""
    data: Any
    """A codestream, or else an array of shape (rows, columns, samples)."""
    info: ImageInfo | None
    """The codestream's headers, or None for an uncompressed frame."""
    pixel_format: PixelFormat

    def frame_error(self, error: DecodeError) -> DecodeError:
        """A codec's error, with this frame's file and number added."""
        return _frame_error(self.instance, self.number, error)

    def size_mismatch(self) -> DecodeError | None:
        """The error for a codestream that does not have its header's size."""
        problem = self.info and size_mismatch(self.instance.header, self.info)
        return self.instance.error("damaged", f"frame {self.number}: {problem}") if problem else None


def _frame_error(instance: Instance, number: int, error: DecodeError) -> DecodeError:
    return instance.error(error.kind, f"frame {number}: {error.cause} (at its byte {error.offset})")


def bare_codestream(frame: bytes, info: ImageInfo) -> bytes:
    """A frame's codestream without the JP2 boxes that DICOM forbids but some writers add."""
    return frame[frame.find(CODESTREAM_SIGNATURE, frame.find(b"jp2c")) :] if info.container else frame


def raise_first_error(results: Iterable[T | DecodeError]) -> list[T]:
    """Raise the first error among some results. If there is none, give them as a list."""
    kept = []
    for each in results:
        if isinstance(each, DecodeError):
            raise each
        kept.append(each)
    return kept


def read_frames(
    places: Sequence[tuple[Instance, int]], limits: Limits, color: ColorOverride = ColorOverride.AS_DECLARED
) -> list[Frame | DecodeError]:
    """Read these (instance, frame number) pairs. A codestream's size is not checked against its header."""
    wanted = defaultdict(list)
    for instance, number in places:
        wanted[instance].append(number)
    for instance in wanted:
        _check_color(instance, color)
    stored = {instance: instance.read(numbers) for instance, numbers in wanted.items()}
    coded = [
        (instance.stream_spec, stored[instance][number])
        for instance, number in places
        if not instance.is_native
    ]
    descriptions = iter(_map_batches(functools.partial(_describe, limits), coded))
    frames: list[Frame | DecodeError] = []
    for instance, number in places:
        data, header = stored[instance][number], instance.header
        if instance.is_native:
            frames.append(Frame(instance, number, data, None, native_pixel_format(header, data.dtype, color)))
        elif isinstance(info := next(descriptions), DecodeError):
            frames.append(_frame_error(instance, number, info))
        else:
            pixel_format = coded_pixel_format(header, info, color)
            frames.append(Frame(instance, number, bare_codestream(data, info), info, pixel_format))
    return frames


def _check_color(instance: Instance, color: ColorOverride) -> None:
    header = instance.header
    if color == ColorOverride.YCBCR and header.samples != 3:
        raise instance.error("request", 'color="ycbcr" needs three samples')
    is_expanded = instance.is_native and header.is_labelled_422 and not instance.layout.is_subsampled
    # A decompressor left the label unchanged, and may or may not have converted the samples.
    if is_expanded and color == ColorOverride.AS_DECLARED:
        cause = (
            f"it says {header.photometric} but is not subsampled, so `color` must say if it is RGB or YCbCr"
        )
        raise instance.error("unsupported", cause)


def read_all_frames(instance: Instance, limits: Limits) -> list[Frame]:
    """Read every frame of an instance. A missing frame, or one of the wrong size, is an error."""
    if damage := instance.damage:
        raise damage
    check_frames(limits, instance.count, instance.name, are_decoded=False)
    frames = raise_first_error(read_frames([(instance, number) for number in range(instance.count)], limits))
    return raise_first_error(frame.size_mismatch() or frame for frame in frames)


def _map_batches(
    function: Callable[[StreamSpec, list[bytes]], Iterable[T]], streams: list[tuple[StreamSpec, bytes]]
) -> list[T]:
    """Call a function on each batch of streams that share a spec. The results keep the streams' order."""
    batches = defaultdict(list)
    for index, (spec, _) in enumerate(streams):
        batches[spec.codec, spec.shapes, spec.dtype].append(index)
    results: dict[int, T] = {}
    for members in batches.values():
        found = function(streams[members[0]][0], [streams[index][1] for index in members])
        results.update(zip(members, found, strict=True))
    return list(map(results.__getitem__, range(len(streams))))


def _describe(limits: Limits, spec: StreamSpec, streams: list[bytes]) -> Iterable[ImageInfo | DecodeError]:
    batch = parse_headers(streams, "cpu", limits, spec=spec, only_describe=True)
    return map(batch.describe, range(len(streams)))


@releases_on_oom
def _decode(
    device: str, limits: Limits, partial: bool, spec: StreamSpec, streams: list[bytes]
) -> Iterable[Any]:
    """Decode streams to their samples as they are coded, or to their errors."""
    batch = parse_headers(streams, ib.device(device), limits, color="rgb", partial=partial, spec=spec)
    decoded = DecodedImages(batch)
    decode_files(batch, lambda chunk, *pixels: decoded.add(chunk.members, *pixels), keeps_pixels=True)
    return decoded


def decode_frames(frames: Sequence[Frame], device: str, limits: Limits, partial: bool = False) -> list[Any]:
    """Decode each frame to its samples or its DecodeError. Uncompressed frames stay on the host."""
    streams = [(frame.instance.stream_spec, frame.data) for frame in frames if frame.info]
    decoded = iter(_map_batches(functools.partial(_decode, device, limits, partial), streams))
    results = ((frame, next(decoded) if frame.info else frame.data) for frame in frames)
    return [frame.frame_error(each) if isinstance(each, DecodeError) else each for frame, each in results]


def to_numpy(samples: Any) -> NDArray[Any]:
    return np.asarray(samples if isinstance(samples, np.ndarray) else samples.numpy())


def stored_values(frames: Sequence[Frame], device: str, limits: Limits) -> list[NDArray[Any]]:
    """The stored values of each frame, on the host, with its colours as they are coded."""
    decoded = raise_first_error(decode_frames(frames, device, limits))
    return [
        frame.pixel_format.values(to_numpy(samples)) for frame, samples in zip(frames, decoded, strict=True)
    ]
