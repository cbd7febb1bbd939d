"""Writes a data set in Explicit VR Little Endian.

pydicom's own writer would parse and print each value of a file in another encoding. That refuses the invalid
values that real files have, and replaces text that is not in its declared character set. Here a value keeps
its bytes, but for their order.
"""

import copy
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element, write_file_meta_info
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

import inbounds as ib
from inbounds.image.containers.dicom.elements import ITEM, UNDEFINED_LENGTH
from inbounds.image.containers.dicom.parsing import value_of
from inbounds.image.core.sniff import FileType, file_type

IMPLEMENTATION_UID = "2.25.105386521947203648152964437518320671493"
PIXEL_DATA = 0x7FE00010

_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
_PREAMBLE_SIZE = 128
_WORD_SIZES = (
    dict.fromkeys(("AT", "OW", "SS", "US"), 2)
    | dict.fromkeys(("FL", "OF", "OL", "SL", "UL"), 4)
    | dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8)
)


def encode_file_header(dataset: Any, syntax: str) -> bytes:
    """Return the preamble and the file meta information, which names the program that last wrote the file."""
    meta = copy.deepcopy(dataset.file_meta)
    for keyword in ("SOPClassUID", "SOPInstanceUID"):
        if not meta.get(f"MediaStorage{keyword}"):
            setattr(meta, f"MediaStorage{keyword}", value_of(dataset, keyword))
    meta.FileMetaInformationGroupLength, meta.FileMetaInformationVersion = 0, b"\0\1"
    meta.TransferSyntaxUID, meta.ImplementationClassUID = syntax, IMPLEMENTATION_UID
    meta.ImplementationVersionName = f"INBOUNDS {ib.__version__}"[:16]
    file = _buffer()
    write_file_meta_info(file, meta, enforce_standard=False)
    return output_preamble(dataset) + b"DICM" + bytes(file.getvalue())


def output_preamble(dataset: Any) -> bytes:
    """Return the preamble to write. A TIFF header is cleared, since its offsets would be wrong."""
    is_kept = dataset.preamble and file_type(dataset.preamble) is not FileType.TIFF
    return bytes(dataset.preamble) if is_kept else bytes(_PREAMBLE_SIZE)


def encode_data_set(dataset: Any, changes: Mapping[int, bytes] | None = None, signed: bool = False) -> bytes:
    """Return a data set's bytes. `changes` maps tags to whole encoded elements; an empty one is removed.

    `signed` is the PixelRepresentation that a nested data set inherits.
    """
    changes, signed = changes or {}, bool(dataset.get("PixelRepresentation", signed))
    # Group lengths are retired, and would no longer be right.
    tags = sorted(tag for tag in {*dataset.keys(), *changes} if tag & 0xFFFF)
    return b"".join(
        changes[tag] if tag in changes else _encode_existing(dataset, tag, signed) for tag in tags
    )


def encode_element(tag: int, vr: str, value: bytes, is_delimited: bool = False) -> bytes:
    """Return an element's bytes. With `is_delimited`, its length is undefined and a delimiter ends it."""
    if vr not in EXPLICIT_VR_LENGTH_32 and len(value) > 0xFFFF:
        vr = "UN"
    start = struct.pack("<HH2s", tag >> 16, tag & 0xFFFF, vr.encode("latin-1"))
    if is_delimited:
        return b"".join((start, struct.pack("<2xI", UNDEFINED_LENGTH), value, _DELIMITER))
    return start + struct.pack("<2xI" if vr in EXPLICIT_VR_LENGTH_32 else "<H", len(value)) + value


def encode_item(value: bytes) -> bytes:
    return ITEM + struct.pack("<I", len(value)) + value


def pad_to_even(value: bytes, padding: bytes = b"\0") -> bytes:
    return value + padding * (len(value) % 2)


def to_little_endian(value: bytes, vr: str) -> bytes:
    """Return a big-endian value in little-endian byte order."""
    return np.frombuffer(value, f"u{_WORD_SIZES[vr]}").byteswap().tobytes() if vr in _WORD_SIZES else value


def nested_images(dataset: Any) -> Iterator[Any]:
    """Yield the sequence items at any depth that have pixel data, such as an icon."""
    for tag in list(dataset.keys()):
        element = dataset.get_item(tag, keep_deferred=True)
        if element.VR == "SQ" and (not element.is_raw or b"\xe0\x7f\x10\x00" in (element.value or b"")):
            for each in dataset[tag].value:
                yield from [each] if PIXEL_DATA in each else []
                yield from nested_images(each)


def _encode_existing(dataset: Any, tag: Any, signed: bool) -> bytes:
    """Return one of a data set's elements, with its value's original bytes wherever it is still unparsed."""
    element = dataset.get_item(tag, keep_deferred=True)
    vr = _explicit_vr(element, signed)
    is_explicit_little_endian = element.is_raw and element.VR and element.is_little_endian
    if vr == "SQ" and not is_explicit_little_endian:
        return encode_element(
            tag,
            vr,
            b"".join(encode_item(encode_data_set(each, signed=signed)) for each in dataset[tag].value),
        )
    if not element.is_raw:
        file = _buffer()
        write_data_element(file, element, dataset.get("SpecificCharacterSet"))
        return bytes(file.getvalue())
    value = element.value or b""
    value = value if element.is_little_endian else to_little_endian(value, vr)
    return encode_element(tag, vr, value, element.length == UNDEFINED_LENGTH)


def _explicit_vr(element: Any, signed: bool) -> str:
    """Return the VR to write. An implicit one comes from the standard, and a private element's is unknown."""
    if element.VR:
        return str(element.VR)
    if element.tag.is_private:
        return "LO" if element.tag.is_private_creator else "UN"
    try:
        choices = dictionary_VR(element.tag).split(" or ")
    except KeyError:
        return "UN"
    if "OW" in choices and "US" in choices and element.length == 2:  # A lookup table of one entry.
        return "US"
    return choices[0] if len(choices) == 1 else "OW" if "OW" in choices else "SS" if signed else "US"


def _buffer() -> Any:
    file = DicomBytesIO()
    file.is_little_endian, file.is_implicit_VR = True, False
    return file
