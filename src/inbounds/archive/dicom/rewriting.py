"""Makes a DICOM file with HTJ2K frames of another, and changes only what describes their encoding."""

import itertools
import struct
from collections.abc import Sequence

import numpy as np
from pydicom import uid

from inbounds.archive.dicom.elements import (
    PIXEL_DATA,
    element,
    encoded,
    even,
    file_header,
    item,
    nested_images,
)
from inbounds.image.containers.dicom.frames import read_all_frames, stored_values
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.limits import DEFAULT_LIMITS

_PHOTOMETRIC, _PLANAR = 0x00280004, 0x00280006
_OFFSETS, _LENGTHS, _TOTAL_LENGTH = 0x7FE00001, 0x7FE00002, 0x7FE00003
_ITEM_HEADER = 8
MOST_BASIC_OFFSET = 0xFFFFFFFF
ENCODING_TAGS = _PHOTOMETRIC, _PLANAR, _OFFSETS, _LENGTHS, _TOTAL_LENGTH, PIXEL_DATA
"""The elements that are written anew."""


def rewritten(instance: Instance, streams: Sequence[bytes], syntax: uid.UID, photometric: str) -> bytes:
    with as_decode_error(instance.name):
        for image in nested_images(instance.dataset):
            if not instance.is_native and image[PIXEL_DATA].is_undefined_length:
                _decompress(Instance(image, instance.name, instance.syntax))
        changes = _encapsulated(instance, streams) | {
            _PHOTOMETRIC: element(_PHOTOMETRIC, "CS", even(photometric.encode(), b" ")),
            _PLANAR: element(_PLANAR, "US", bytes(2)) if instance.header.samples > 1 else b"",
        }
        return file_header(instance.dataset, syntax) + encoded(instance.dataset, changes)


def _encapsulated(instance: Instance, streams: Sequence[bytes]) -> dict[int, bytes]:
    """A fragment for each frame (PS3.5 A.4.4), with the kind of offset table that the source had."""
    fragments = [item(even(stream)) for stream in streams]
    offsets = [0, *itertools.accumulate(map(len, fragments[:-1]))]
    lengths = [len(fragment) - _ITEM_HEADER for fragment in fragments]
    changes, basic = dict.fromkeys((_OFFSETS, _LENGTHS, _TOTAL_LENGTH), b""), b""
    if _OFFSETS in instance.dataset or offsets[-1] > MOST_BASIC_OFFSET:
        for tag, numbers in ((_OFFSETS, offsets), (_LENGTHS, lengths)):
            changes[tag] = element(tag, "OV", np.array(numbers, "<u8").tobytes())
    else:
        basic = np.array(offsets, "<u4").tobytes()
    if _TOTAL_LENGTH in instance.dataset:
        changes[_TOTAL_LENGTH] = element(_TOTAL_LENGTH, "UV", struct.pack("<Q", sum(lengths)))
    return changes | {PIXEL_DATA: element(PIXEL_DATA, "OB", b"".join([item(basic), *fragments]), True)}


def _decompress(image: Instance) -> None:
    """An icon is either in the file's transfer syntax or not compressed at all, which every reader takes."""
    frames = read_all_frames(image, DEFAULT_LIMITS)
    values = np.stack(stored_values(frames, "cpu", DEFAULT_LIMITS))
    data = values.astype(f"<{values.dtype.kind}{image.header.allocated // 8}").tobytes()
    dataset = image.dataset
    dataset.PhotometricInterpretation = frames[0].pixel_format.photometric
    if image.header.samples > 1:
        dataset.PlanarConfiguration = 0
    dataset.add_new(PIXEL_DATA, "OB" if image.header.allocated == 8 else "OW", even(data))
