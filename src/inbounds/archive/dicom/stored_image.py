"""Describes how an instance stores its image, in terms that all the files of its kind share."""

from typing import NamedTuple

import numpy as np
from pydicom import uid

import inbounds as ib
from inbounds.archive.dicom import tags
from inbounds.archive.dicom.losses import has_codestream
from inbounds.archive.joining import join_files
from inbounds.image.containers.dicom.frames import Frame
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.pixel_format import PixelFormat, PixelModule
from inbounds.image.core.stream_spec import StreamSpec

_LOSSY_METHODS = {
    "jpeg": "ISO_10918_1",
    "jpegls": "ISO_14495_1",
    "j2k": "ISO_15444_1",
    "htj2k": "ISO_15444_15",
}
"""The defined terms of LossyImageCompressionMethod (PS3.3 C.7.6.1.1.5.1), by the format of a codestream."""


class FrameFormat(NamedTuple):
    pixel_format: PixelFormat
    coded_bits: int
    """The bits that a sample has as it is stored."""
    is_jpeg_2000: bool


class StoredImage(NamedTuple):
    syntax: uid.UID
    header: PixelModule
    spec: StreamSpec | None
    """What the decoder is told about the frames, or None if they are not compressed."""
    frames: tuple[FrameFormat, ...]
    lossy_method: str | None
    """The term for the compression, if the codestreams show that it was lossy."""
    is_marked_lossy: bool
    missing_lossy_tags: tuple[int, ...]
    """The elements that must be written to show such a loss, once the transfer syntax no longer does."""

    @property
    def frame_samples(self) -> int:
        return self.header.rows * self.header.columns * self.header.samples

    @property
    def frame_bytes(self) -> int:
        """The size of an uncompressed frame."""
        return self.frame_samples * self.header.allocated // 8


def describe_image(instance: Instance, frames: list[Frame]) -> StoredImage:
    header, dataset = instance.header, instance.dataset
    formats = tuple(
        FrameFormat(
            each.pixel_format, each.info.bits if each.info else header.allocated, has_codestream(each)
        )
        for each in frames
    )
    lossy = (each.info.format for each in frames if each.info and not each.info.reversible)
    method, is_marked = _LOSSY_METHODS.get(next(lossy, "")), dataset.get("LossyImageCompression") == "01"
    has_history = tags.LOSSY_RATIO in dataset or tags.LOSSY_METHOD in dataset
    missing = () if is_marked or not method else (tags.IS_LOSSY,) if has_history else tags.LOSSY
    spec = None if instance.is_native else instance.storage.stream_spec
    return StoredImage(instance.syntax, header, spec, formats, method, is_marked, missing)


def pack_frames(frames: list[Frame]) -> ib.Slices:
    """Return some frames' codestreams, or the bytes of their interleaved samples."""
    return join_files([[each.data if each.info else each.data.reshape(-1).view(np.uint8)] for each in frames])
