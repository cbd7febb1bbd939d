"""Splices new frames into a DICOM file's elements, and changes only those that describe their encoding."""

import bisect
import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any

from inbounds.archive.dicom import tags
from inbounds.archive.dicom.elements import (
    DELIMITER,
    Elements,
    encode_element,
    encode_file_header,
    encode_item,
    pad_to_even,
)
from inbounds.archive.dicom.stored_image import StoredImage
from inbounds.image.containers.dicom.elements import ITEM, UNDEFINED_LENGTH

MAX_BASIC_OFFSET = 0xFFFFFFFF

_ITEM_HEADER = 8
_NO_OFFSETS = dict.fromkeys((tags.OFFSETS, tags.LENGTHS, tags.TOTAL_LENGTH), b"")


def splice_file(preamble: bytes | None, elements: Elements, syntax: str, pixel_data: list[Any]) -> list[Any]:
    """Return the pieces of a file. `pixel_data` has those of that whole element."""
    order = sorted(elements)
    first, last = bisect.bisect_left(order, tags.META_END), bisect.bisect_left(order, tags.PIXEL_DATA)
    header = encode_file_header(preamble, {tag: elements[tag] for tag in order[:first]}, syntax)
    before, after = (b"".join(map(elements.__getitem__, part)) for part in (order[first:last], order[last:]))
    return [header + before, *pixel_data, after]


@functools.cache
def color_elements(photometric: str, samples: int) -> Elements:
    return {
        tags.PHOTOMETRIC: _text_element(tags.PHOTOMETRIC, "CS", photometric),
        tags.PLANAR: encode_element(tags.PLANAR, "US", bytes(2)) if samples > 1 else b"",
    }


def lossy_elements(image: StoredImage, ratio: float) -> Elements:
    """Return the elements that a source lacks to show a loss in its codestreams (PS3.3 C.7.6.1.1.5)."""
    values = {
        tags.IS_LOSSY: ("CS", "01"),
        tags.LOSSY_RATIO: ("DS", f"{ratio:.2f}"),
        tags.LOSSY_METHOD: ("CS", str(image.lossy_method)),
    }
    return {tag: _text_element(tag, *values[tag]) for tag in image.missing_lossy_tags}


def encapsulate(elements: Elements, streams: Sequence[bytes]) -> tuple[Elements, list[Any]]:
    """Return the source's kind of offset tables, and pixel data with a fragment a frame (PS3.5 A.4.4)."""
    lengths = [len(stream) + len(stream) % 2 for stream in streams]
    offsets = list(itertools.accumulate((_ITEM_HEADER + length for length in lengths[:-1]), initial=0))
    tables, basic = dict(_NO_OFFSETS), b""
    if tags.OFFSETS in elements or offsets[-1] > MAX_BASIC_OFFSET:
        for tag, numbers in ((tags.OFFSETS, offsets), (tags.LENGTHS, lengths)):
            tables[tag] = encode_element(tag, "OV", struct.pack(f"<{len(numbers)}Q", *numbers))
    else:
        basic = struct.pack(f"<{len(offsets)}I", *offsets)
    if tags.TOTAL_LENGTH in elements:
        tables[tags.TOTAL_LENGTH] = encode_element(tags.TOTAL_LENGTH, "UV", struct.pack("<Q", sum(lengths)))
    pieces = [_pixel_data_header("OB", UNDEFINED_LENGTH) + encode_item(basic)]
    for stream, length in zip(streams, lengths, strict=True):
        pieces += ITEM + struct.pack("<I", length), stream, bytes(length - len(stream))
    return tables, [*pieces, DELIMITER]


def native_pixel_data(samples: Any, allocated: int) -> tuple[Elements, list[Any]]:
    """Return what `encapsulate` does, for the bytes of uncompressed samples."""
    padding = len(samples) % 2
    header = _pixel_data_header("OB" if allocated == 8 else "OW", len(samples) + padding)
    return _NO_OFFSETS, [header, samples, bytes(padding)]


@functools.lru_cache(maxsize=16)
def _pixel_data_header(vr: str, length: int) -> bytes:
    return encode_element(tags.PIXEL_DATA, vr, b"")[:-4] + struct.pack("<I", length)


def _text_element(tag: int, vr: str, text: str) -> bytes:
    return encode_element(tag, vr, pad_to_even(text.encode(), b" "))
