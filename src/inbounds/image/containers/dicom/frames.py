"""The frames of an `Instance` one by one, each with its own headers, for code that rewrites them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.image.containers.dicom.budget import check_frames
from inbounds.image.containers.dicom.frame_batch import FrameBatch, codestream_start, frame_error
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.pixel_format import PixelFormat
from inbounds.image.core.batch import DecodedImages, parse_headers
from inbounds.image.core.decoding import decode_files
from inbounds.image.core.oom import releases_on_oom
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.errors import DecodeError
from inbounds.image.limits import Limits
from inbounds.image.metadata import ImageInfo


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
        return frame_error(self.instance.name, self.number, error)


def read_all_frames(instance: Instance, limits: Limits) -> list[Frame]:
    """Read every frame of an instance. A missing frame, or one of the wrong size, is an error."""
    stored = instance.stored
    if stored.damage:
        raise stored.damage[0]
    check_frames(limits, count := int(stored.counts[0]), instance.name, are_decoded=False)
    files, numbers = np.zeros(count, np.int64), np.arange(count)
    batch = FrameBatch(stored, files, numbers, "cpu", limits)
    if errors := batch.errors or batch.mismatches():
        raise errors[min(errors)]
    formats = [batch.formats[kind].pixel_format for kind in batch.kinds.tolist()]
    if instance.is_native:
        samples = stored.samples(files, numbers).reshape(count, *instance.header.shape)
        return [Frame(instance, number, samples[number], None, formats[number]) for number in range(count)]
    streams = [each.tobytes() for each in stored.streams(files, numbers)]
    described = parse_headers(streams, "cpu", limits, spec=instance.storage.stream_spec, only_describe=True)
    frames = []
    for number, stream in enumerate(streams):
        if isinstance(info := described.describe(number), DecodeError):
            raise frame_error(instance.name, number, info)
        bare = stream[codestream_start(stream) :] if info.container else stream
        frames.append(Frame(instance, number, bare, info, formats[number]))
    return frames


@releases_on_oom
def _decode(streams: list[bytes], spec: StreamSpec, device: str, limits: Limits) -> DecodedImages:
    batch = parse_headers(streams, ib.device(device), limits, color="rgb", spec=spec)
    decoded = DecodedImages(batch)
    decode_files(batch, lambda chunk, *pixels: decoded.add(chunk.members, *pixels), keeps_pixels=True)
    return decoded


def decode_frames(frames: Sequence[Frame], device: str, limits: Limits) -> list[Any]:
    """Decode each frame to its samples or its DecodeError. Uncompressed frames stay on the host."""
    results = [frame.data for frame in frames]
    batches: dict[Any, tuple[StreamSpec, list[int]]] = {}
    for index, frame in enumerate(frames):
        if frame.info:
            spec = frame.instance.storage.stream_spec
            batches.setdefault((spec.codec, spec.shapes, spec.dtype), (spec, []))[1].append(index)
    for spec, members in batches.values():
        decoded = _decode([results[index] for index in members], spec, device, limits)
        for index, each in zip(members, decoded, strict=True):
            results[index] = frames[index].frame_error(each) if isinstance(each, DecodeError) else each
    return results


def to_numpy(samples: Any) -> NDArray[Any]:
    return np.asarray(samples if isinstance(samples, np.ndarray) else samples.numpy())


def stored_values(frames: Sequence[Frame], device: str, limits: Limits) -> list[NDArray[Any]]:
    """The stored values of each frame, on the host, with its colours as they are coded."""
    values = []
    for frame, samples in zip(frames, decode_frames(frames, device, limits), strict=True):
        if isinstance(samples, DecodeError):
            raise samples
        values.append(frame.pixel_format.values(to_numpy(samples)))
    return values
