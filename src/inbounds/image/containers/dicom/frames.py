"""The frames of an `Instance` one by one, each with its own headers, for code that rewrites them."""

from typing import Any, NamedTuple

import numpy as np

from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.budget import check_frames
from inbounds.image.containers.dicom.frame_batch import FrameBatch, codestream_start, frame_error
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.pixel_format import PixelFormat
from inbounds.image.core.batch import parse_headers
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
