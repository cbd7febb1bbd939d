"""Writes a data set in Explicit VR Little Endian.

pydicom's own writer would parse and print each value of a file in another encoding. That refuses the invalid
values that real files have, and replaces text that is not in its declared character set. Here a value keeps
its bytes, but for their order.
"""

import functools
import re
import struct
from collections.abc import Container, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

import inbounds as ib
from inbounds.archive.dicom import tags
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.elements import ITEM, UNDEFINED_LENGTH
from inbounds.image.containers.dicom.parsing import parse, value_of
from inbounds.image.core.sniff import DICOM_PREFIX, DICOM_PREFIX_AT, FileType
from inbounds.image.io.source import MemorySource

Elements: TypeAlias = dict[int, bytes]
"""Whole encoded elements by their tags. An entry may also hold a run of elements that no change divides."""

IMPLEMENTATION_UID = "2.25.105386521947203648152964437518320671493"
DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
PREAMBLE_SIZE, MAX_SHORT_LENGTH = DICOM_PREFIX_AT, 0xFFFF

_TIFF_HEADER = re.compile(FileType.TIFF.pattern)
_COMPRESSED_PIXELS = re.compile(rb"\xe0\x7f\x10\0(....)?\xff{4}", re.DOTALL)
_WORD_SIZES = (
    dict.fromkeys(("AT", "OW", "SS", "US"), 2)
    | dict.fromkeys(("FL", "OF", "OL", "SL", "UL"), 4)
    | dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8)
)


def parse_data_set(data: Any) -> Any:
    """Return the whole data set of a file, as pydicom parses it, with none of its values converted."""
    return parse(MemorySource(bytes(data), None), Budget(DEFAULT_LIMITS), whole=True).dataset


def encode_file_header(preamble: bytes | None, meta: Elements, syntax: str) -> bytes:
    """Return the preamble and the file meta information, which names the program that last wrote the file."""
    group = join_elements(meta | _writer_elements(syntax))
    length = encode_element(tags.META_LENGTH, "UL", struct.pack("<I", len(group)))
    return b"".join((output_preamble(preamble), DICOM_PREFIX, length, group))


@functools.cache
def _writer_elements(syntax: str) -> Elements:
    values = (
        ("OB", b"\0\1"),
        ("UI", pad_to_even(syntax.encode())),
        ("UI", pad_to_even(IMPLEMENTATION_UID.encode())),
        ("SH", pad_to_even(f"INBOUNDS {ib.__version__}"[:16].encode(), b" ")),
    )
    return {tag: encode_element(tag, *value) for tag, value in zip(tags.WRITER, values, strict=True)}


def encode_meta(dataset: Any) -> Elements:
    """Return the file meta elements. A missing SOP class or instance is taken from the data set."""
    meta = encode_elements(dataset.file_meta, tags.WRITER)
    for tag, keyword in zip(tags.META_SOP, ("SOPClassUID", "SOPInstanceUID"), strict=True):
        if not dataset.file_meta.get(f"MediaStorage{keyword}"):
            meta[tag] = encode_element(tag, "UI", pad_to_even(str(value_of(dataset, keyword) or "").encode()))
    return meta


def output_preamble(preamble: bytes | None) -> bytes:
    """Return the preamble to write. A TIFF header is cleared, since its offsets would be wrong."""
    return preamble if preamble and not _TIFF_HEADER.match(preamble) else bytes(PREAMBLE_SIZE)


def encode_elements(dataset: Any, omitted: Container[int] = (), signed: bool = False) -> Elements:
    """Return a data set's elements. `signed` is the PixelRepresentation that a nested data set inherits."""
    # Group lengths are retired, and would no longer be right. The others are taken before any is parsed.
    kept = {tag: dataset.get_item(tag, keep_deferred=True) for tag in dataset.keys() if tag.element}  # noqa: SIM118
    signed = bool(dataset.get("PixelRepresentation", signed))
    return {
        int(tag): _encode_existing(dataset, each, signed) for tag, each in kept.items() if tag not in omitted
    }


def join_elements(elements: Mapping[int, bytes]) -> bytes:
    return b"".join(map(elements.__getitem__, sorted(elements)))


def encode_data_set(dataset: Any, changes: Elements | None = None, signed: bool = False) -> bytes:
    """Return a data set's bytes, with `changes` in place of its elements of the same tags."""
    return join_elements(encode_elements(dataset, changes or (), signed) | (changes or {}))


def encode_element(tag: int, vr: str, value: bytes, is_delimited: bool = False) -> bytes:
    """Return an element's bytes. With `is_delimited`, its length is undefined and a delimiter ends it."""
    if vr not in EXPLICIT_VR_LENGTH_32 and len(value) > MAX_SHORT_LENGTH:
        vr = "UN"
    start = struct.pack("<HH2s", tag >> 16, tag & 0xFFFF, vr.encode("latin-1"))
    if is_delimited:
        return b"".join((start, struct.pack("<2xI", UNDEFINED_LENGTH), value, DELIMITER))
    return start + struct.pack("<2xI" if vr in EXPLICIT_VR_LENGTH_32 else "<H", len(value)) + value


def encode_item(value: bytes) -> bytes:
    return ITEM + struct.pack("<I", len(value)) + value


def pad_to_even(value: bytes, padding: bytes = b"\0") -> bytes:
    return value + padding * (len(value) % 2)


def to_little_endian(value: bytes, vr: str) -> bytes:
    """Return a big-endian value in little-endian byte order."""
    return np.frombuffer(value, f"u{_WORD_SIZES[vr]}").byteswap().tobytes() if vr in _WORD_SIZES else value


def compressed_icons(dataset: Any) -> Iterator[Any]:
    """Yield the sequence items at any depth that have compressed pixel data."""
    for tag in list(dataset.keys()):
        element = dataset.get_item(tag, keep_deferred=True)
        if element.VR == "SQ" and (not element.is_raw or _COMPRESSED_PIXELS.search(element.value or b"")):
            for each in dataset[tag].value:
                if tags.PIXEL_DATA in each and each[tags.PIXEL_DATA].is_undefined_length:
                    yield each
                yield from compressed_icons(each)


def _encode_existing(dataset: Any, element: Any, signed: bool) -> bytes:
    """Return one of a data set's elements, with its value's original bytes if it is still unparsed."""
    tag = element.tag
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
    # Few VRs allow an undefined length, and with UN it announces a sequence.
    may_be_delimited = vr in ("OB", "OW") or (vr == "UN" and not value)
    return encode_element(tag, vr, value, may_be_delimited and element.length == UNDEFINED_LENGTH)


def _explicit_vr(element: Any, signed: bool) -> str:
    """Return the VR to write. An implicit one comes from the standard, and a private element's is unknown."""
    if element.VR:
        return str(element.VR)
    if element.tag.is_private:
        return "LO" if element.tag.is_private_creator else "UN"
    try:
        return choose_vr(dictionary_VR(element.tag), element.length == 2, signed)
    except KeyError:
        return "UN"


def choose_vr(entry: str, is_one_word: bool, signed: bool) -> str:
    """Return the VR for an entry of the standard's dictionary, which may offer several, as in "US or SS"."""
    choices = entry.split(" or ")
    if "OW" in choices and "US" in choices and is_one_word:  # A lookup table of one entry.
        return "US"
    return choices[0] if len(choices) == 1 else "OW" if "OW" in choices else "SS" if signed else "US"


def _buffer() -> Any:
    file = DicomBytesIO()
    file.is_little_endian, file.is_implicit_VR = True, False
    return file
