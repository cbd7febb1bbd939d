"""Rewrites a DICOM file with HTJ2K frames, and changes only the elements that describe their encoding."""

import itertools
import struct
from collections.abc import Sequence

import numpy as np
from pydicom import uid

from inbounds.archive.dicom.elements import (
    PIXEL_DATA,
    encode_data_set,
    encode_element,
    encode_file_header,
    encode_item,
    nested_images,
    pad_to_even,
)
from inbounds.image.containers.dicom.frames import read_all_frames, stored_values
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.limits import DEFAULT_LIMITS

_PHOTOMETRIC, _PLANAR = 0x00280004, 0x00280006
_OFFSETS, _LENGTHS, _TOTAL_LENGTH = 0x7FE00001, 0x7FE00002, 0x7FE00003
_ITEM_HEADER = 8
MAX_BASIC_OFFSET = 0xFFFFFFFF
ENCODING_TAGS = _PHOTOMETRIC, _PLANAR, _OFFSETS, _LENGTHS, _TOTAL_LENGTH, PIXEL_DATA
"""The elements that are written anew."""


def rewrite_instance(
    instance: Instance, streams: Sequence[bytes], syntax: uid.UID, photometric: str
) -> bytes:
    """Return the file that has the instance's elements, and these codestreams as its frames."""
    with as_decode_error(instance.name):
        for image in nested_images(instance.dataset):
            if not instance.is_native and image[PIXEL_DATA].is_undefined_length:
                _decompress_icon(Instance(image, instance.name, instance.syntax))
        changes = _encapsulate(instance, streams) | {
            _PHOTOMETRIC: encode_element(_PHOTOMETRIC, "CS", pad_to_even(photometric.encode(), b" ")),
            _PLANAR: encode_element(_PLANAR, "US", bytes(2)) if instance.header.samples > 1 else b"",
        }
        return encode_file_header(instance.dataset, syntax) + encode_data_set(instance.dataset, changes)


def _encapsulate(instance: Instance, streams: Sequence[bytes]) -> dict[int, bytes]:
    """Return the pixel data elements: a fragment a frame (PS3.5 A.4.4), and the source's kind of offsets."""
    fragments = [encode_item(pad_to_even(stream)) for stream in streams]
    offsets = [0, *itertools.accumulate(map(len, fragments[:-1]))]
    lengths = [len(fragment) - _ITEM_HEADER for fragment in fragments]
    changes, basic = dict.fromkeys((_OFFSETS, _LENGTHS, _TOTAL_LENGTH), b""), b""
    if _OFFSETS in instance.dataset or offsets[-1] > MAX_BASIC_OFFSET:
        for tag, numbers in ((_OFFSETS, offsets), (_LENGTHS, lengths)):
            changes[tag] = encode_element(tag, "OV", np.array(numbers, "<u8").tobytes())
    else:
        basic = np.array(offsets, "<u4").tobytes()
    if _TOTAL_LENGTH in instance.dataset:
        changes[_TOTAL_LENGTH] = encode_element(_TOTAL_LENGTH, "UV", struct.pack("<Q", sum(lengths)))
    return changes | {
        PIXEL_DATA: encode_element(PIXEL_DATA, "OB", b"".join([encode_item(basic), *fragments]), True)
    }


def _decompress_icon(image: Instance) -> None:
    """Store an icon uncompressed. Otherwise it would have to be in the file's new transfer syntax."""
    frames = read_all_frames(image, DEFAULT_LIMITS)
    values = np.stack(stored_values(frames, "cpu", DEFAULT_LIMITS))
    data = values.astype(f"<{values.dtype.kind}{image.header.allocated // 8}").tobytes()
    dataset = image.dataset
    dataset.PhotometricInterpretation = frames[0].pixel_format.photometric
    if image.header.samples > 1:
        dataset.PlanarConfiguration = 0
    dataset.add_new(PIXEL_DATA, "OB" if image.header.allocated == 8 else "OW", pad_to_even(data))
