"""Finds the Exif orientations of a batch's files, without Python for each JPEG or PNG file."""

import contextlib

import numpy as np

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.batching.errors import DecodeError
from inbounds.image.core.app_metadata import EXIF
from inbounds.image.core.batch import Batch
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, JPEG_SIGNATURE, PNG_SIGNATURE
from inbounds.image.metadata import ImageInfo

_UNKNOWN = 0
"""The kernel gives this for a file whose description must be asked."""
_SOI, _SOC, _PNG = map(int.from_bytes, (JPEG_SIGNATURE, CODESTREAM_SIGNATURE, PNG_SIGNATURE))
_APP1, _SOS, _FIRST_WITH_LENGTH = 0xE1, 0xDA, 0xC0
_EXIF, _XMP_NAME = ib.table(list(EXIF)), ib.table(list(b"tiff:Orientation"))
_EXIF_CHUNK, _TEXT_CHUNK, _END_CHUNK = map(int.from_bytes, (b"eXIf", b"iTXt", b"IEND"))
_BIG_ENDIAN, _LITTLE_ENDIAN = map(int.from_bytes, (b"MM\0*", b"II*\0"))
_TAG, _SHORT, _ENTRY_BYTES = 0x0112, 3, 12


def orientations_of(batch: Batch) -> ib.Array:
    """Return what `ImageInfo.orientation` gives for each file, or 1 if its headers are unreadable."""
    found = np.ones(len(batch.error_codes), np.int64)
    if len(found):
        _find_orientations.forall(len(found))(found, batch.job.files.contents)
    for index in (found == _UNKNOWN).nonzero()[0].tolist():
        found[index] = 1
        with contextlib.suppress(DecodeError):
            if isinstance(info := batch.describe(index), ImageInfo):
                found[index] = info.orientation
    return found


@ib.kernel(opt_level=1)
def _find_orientations(found: ib.Array, files: ib.Ragged) -> None:
    data, orientation = files[ib.global_id()], _UNKNOWN
    head = big_endian(data, 0, 4) if len(data) >= 4 else 0
    if head >> 16 == _SOI:
        orientation = _in_jpeg(data)
    elif head == _SOC or (head == _PNG and not _has_png_metadata(data)):
        orientation = 1
    found[ib.global_id()] = orientation


@ib.function
def _in_jpeg(data: ib.Array) -> int:
    at, has_exif, may_have_xmp = 2, False, False
    while at + 4 <= len(data) and data[at] == 0xFF and _FIRST_WITH_LENGTH <= data[at + 1] < 0xFF:
        if data[at + 1] == _SOS:
            return _UNKNOWN if may_have_xmp else 1
        end = at + 2 + big_endian(data, at + 2, 2)
        if not at + 4 <= end <= len(data):
            break
        body = data[at + 4 : end]
        if data[at + 1] == _APP1 and not has_exif and _has_at(body, 0, _EXIF):
            has_exif = True
            if orientation := _in_exif(body[len(_EXIF) :]):
                return orientation
        elif data[at + 1] == _APP1:
            for start in range(len(body)):
                may_have_xmp |= _has_at(body, start, _XMP_NAME)
        at = end
    return _UNKNOWN


@ib.function
def _has_at(data: ib.Array, start: int, text: ib.Array) -> bool:
    matched = 0
    while matched < min(len(text), len(data) - start) and data[start + matched] == text[matched]:
        matched += 1
    return matched == len(text)


@ib.function
def _in_exif(exif: ib.Array) -> int:
    """Return the orientation in the first directory, or 0."""
    order = big_endian(exif, 0, 4) if len(exif) >= 8 else 0
    directory = _number(exif, 4, 4) if order in (_BIG_ENDIAN, _LITTLE_ENDIAN) else len(exif)
    if directory + 2 > len(exif):
        return 0
    for entry in range(min(_number(exif, directory, 2), (len(exif) - directory - 2) // _ENTRY_BYTES)):
        at = directory + 2 + entry * _ENTRY_BYTES
        value = _number(exif, at + 8, 2)
        if _number(exif, at, 2) == _TAG and _number(exif, at + 2, 2) == _SHORT and 1 <= value <= 8:
            return value
    return 0


@ib.function
def _number(exif: ib.Array, at: int, size: int) -> int:
    value = 0
    for k in range(size):
        value = value << 8 | int(exif[at + (k if exif[0] == _BIG_ENDIAN >> 24 else size - 1 - k)])
    return value


@ib.function
def _has_png_metadata(data: ib.Array) -> bool:
    at = 8
    while at + 8 <= len(data) and big_endian(data, at + 4, 4) != _END_CHUNK:
        if big_endian(data, at + 4, 4) in (_EXIF_CHUNK, _TEXT_CHUNK):
            return True
        at += 12 + big_endian(data, at, 4)
    return False
