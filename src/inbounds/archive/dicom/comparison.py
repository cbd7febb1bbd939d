"""Finds how a converted DICOM file differs from its source, in any element or any sample."""

from collections.abc import Container
from typing import Any

import numpy as np
from pydicom.datadict import keyword_for_tag

from inbounds.archive.dicom.elements import PIXEL_DATA, output_preamble, to_little_endian
from inbounds.archive.dicom.losses import changed_meaning, frame_comments
from inbounds.archive.dicom.rewriting import ENCODING_TAGS
from inbounds.archive.dicom.syntaxes import HTJ2K
from inbounds.archive.jobs import INCOMPLETE
from inbounds.image.containers.dicom.frames import read_all_frames, stored_values
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.limits import DEFAULT_LIMITS

_WRITER_TAGS = 0x00020001, 0x00020010, 0x00020012, 0x00020013
"""The file meta elements that describe the encoding and the program that wrote it."""
_SOP_TAGS = 0x00020002, 0x00020003
"""The file meta elements for the SOP class and instance, which the writer fills in if they are missing."""
_DECODED_PHOTOMETRIC = {"YBR_RCT": "RGB", "YBR_ICT": "RGB", "YBR_FULL_422": "YBR_FULL"}
"""What each photometric interpretation that describes an encoding becomes when the frame is decoded."""


def find_difference(source: bytes, output: bytes, device: str) -> str | None:
    """Return how an output differs from its source, or None if it does not.

    Both files are parsed afresh, so that the check relies on nothing that the writer computed.
    """
    old, new = Instance.of_bytes(source, None), Instance.of_bytes(output, None)
    if new.syntax not in HTJ2K:
        return "it is not HTJ2K"
    if old.dropped or new.dropped:
        return f"the metadata differs in {old.dropped or new.dropped}"
    with as_decode_error(None):
        difference = changed_meaning(old) or meta_difference(old.dataset, new.dataset)
        difference = difference or element_difference(old.dataset, new.dataset, ENCODING_TAGS, (old, new))
        return difference or _image_difference(old, new, device)


def meta_difference(old: Any, new: Any) -> str | None:
    """Return how the preambles or the file meta information of two data sets differ, or None."""
    if output_preamble(old) != output_preamble(new):
        return "the preamble differs"
    filled = [tag for tag in _SOP_TAGS if tag not in old.file_meta or old.file_meta[tag].is_empty]
    return element_difference(old.file_meta, new.file_meta, (*_WRITER_TAGS, *filled))


def element_difference(
    old: Any, new: Any, ignored: Container[int] = (), files: tuple[Instance, Instance] | None = None
) -> str | None:
    """Return the first element in which two data sets differ at any depth, or None.

    If their `files` are given, compressed icons are compared by their samples.
    """
    for tag in sorted({*old.keys(), *new.keys()}):
        if tag in ignored or not tag.element:  # Group lengths are retired.
            continue
        if tag not in old or tag not in new or not _elements_match(old, new, tag, files):
            return f"the metadata differs in {tag} {keyword_for_tag(tag)}".strip()
    return None


def _elements_match(old: Any, new: Any, tag: Any, files: tuple[Instance, Instance] | None) -> bool:
    """Return whether an element has the same value in both data sets, whatever its VR or byte order."""
    before, after = (each.get_item(tag, keep_deferred=True) for each in (old, new))
    is_little = before.is_little_endian if before.is_raw else old.original_encoding[1] is not False
    has_same_bytes = False
    if before.is_raw and after.is_raw:
        value = before.value or b""
        has_same_bytes = (value if is_little else to_little_endian(value, after.VR)) == (after.value or b"")
        if has_same_bytes and is_little and before.VR == after.VR:
            return True
    try:
        expected = old[tag]
    except Exception:  # pydicom has errors of many classes for an invalid value, which must keep its bytes.
        return has_same_bytes
    actual = new[tag]
    if "SQ" in (expected.VR, actual.VR):
        if expected.VR != actual.VR or len(expected.value) != len(actual.value):
            return False
        return not any(
            _item_difference(a, b, files) for a, b in zip(expected.value, actual.value, strict=True)
        )
    if isinstance(expected.value, bytes):
        return bool(
            actual.value == (expected.value if is_little else to_little_endian(expected.value, expected.VR))
        )
    is_undecodable_text = "\ufffd" in str(expected.value)
    if before.is_raw and after.is_raw and is_undecodable_text:
        return has_same_bytes
    # A NaN is not equal to itself, but it prints the same.
    return bool(expected.value == actual.value) or repr(expected.value) == repr(actual.value)


def _item_difference(old: Any, new: Any, files: tuple[Instance, Instance] | None) -> str | None:
    is_compressed_icon = PIXEL_DATA in old and PIXEL_DATA in new and old[PIXEL_DATA].is_undefined_length
    if not files or not is_compressed_icon or new[PIXEL_DATA].is_undefined_length:
        return element_difference(old, new, (), files)
    difference = element_difference(old, new, ENCODING_TAGS, files)
    icons = Instance(old, None, files[0].syntax), Instance(new, None)
    difference = difference or _frame_difference(*icons, "cpu")
    return None if difference == INCOMPLETE else difference  # An uncompressed icon has no place for comments.


def _image_difference(old: Instance, new: Instance, device: str) -> str | None:
    before, after = old.header.photometric, new.header.photometric
    if _DECODED_PHOTOMETRIC.get(before, before) != _DECODED_PHOTOMETRIC.get(after, after):
        return f"its colours are labelled {after}, not {before}"
    return _frame_difference(old, new, device)


def _frame_difference(source: Instance, result: Instance, device: str) -> str | None:
    frames = read_all_frames(source, DEFAULT_LIMITS), read_all_frames(result, DEFAULT_LIMITS)
    if len(frames[0]) != len(frames[1]):
        return f"it has {len(frames[1]):,} frames, not {len(frames[0]):,}"
    values = (stored_values(each, device, DEFAULT_LIMITS) for each in frames)
    lacks_comments = False
    for old, new, expected, actual in zip(*frames, *values, strict=True):
        if old.pixel_format.photometric != new.pixel_format.photometric:
            return f"frame {old.number} is {new.pixel_format.photometric}, not {old.pixel_format.photometric}"
        if not np.array_equal(expected.reshape(-1), actual.reshape(-1)):
            return f"the samples of frame {old.number} differ"
        if (comments := sorted(frame_comments(new))) != sorted(frame_comments(old)):
            if comments:
                return f"the comments in frame {old.number} differ"
            lacks_comments = True  # Version 0.1.0 kept none.
    return INCOMPLETE if lacks_comments else None
