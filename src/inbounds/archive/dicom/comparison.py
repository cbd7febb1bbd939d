"""Says how a converted DICOM file differs from its source, in any element or any sample."""

from collections.abc import Container
from typing import Any

import numpy as np
from pydicom.datadict import keyword_for_tag

from inbounds.archive.dicom.elements import PIXEL_DATA, in_little_endian
from inbounds.archive.dicom.losses import comments_of, misread_on_conversion
from inbounds.archive.dicom.rewriting import ENCODING_TAGS
from inbounds.image.containers.dicom.frames import read_all_frames, stored_values
from inbounds.image.containers.dicom.instance import HTJ2K, Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.limits import DEFAULT_LIMITS

_WRITER_TAGS = 0x00020001, 0x00020010, 0x00020012, 0x00020013
"""The file meta elements that describe the encoding and the program that wrote it."""
_FILLED_TAGS = 0x00020002, 0x00020003  # The SOP class and instance, which are filled in if they are missing.
_SAME_COLOURS = {"YBR_RCT": "RGB", "YBR_ICT": "RGB", "YBR_FULL_422": "YBR_FULL"}


def difference(source: bytes, output: bytes, device: str) -> str | None:
    """Gives None if there is none. Both files are parsed afresh, so that nothing is taken from the writer."""
    old, new = Instance.of_bytes(source, None), Instance.of_bytes(output, None)
    if new.syntax not in HTJ2K:
        return "it is not HTJ2K"
    if old.dropped or new.dropped:
        return f"the metadata differs in {old.dropped or new.dropped}"
    with as_decode_error(None):
        found = misread_on_conversion(old) or meta_difference(old.dataset, new.dataset)
        found = found or element_difference(old.dataset, new.dataset, ENCODING_TAGS, (old, new))
        return found or _image_difference(old, new, device)


def meta_difference(old: Any, new: Any) -> str | None:
    """Compares the file meta information of two data sets."""
    filled = [tag for tag in _FILLED_TAGS if tag not in old.file_meta or old.file_meta[tag].is_empty]
    return element_difference(old.file_meta, new.file_meta, (*_WRITER_TAGS, *filled))


def element_difference(
    old: Any, new: Any, ignored: Container[int] = (), files: tuple[Instance, Instance] | None = None
) -> str | None:
    """Compares two data sets at every depth. Given their `files`, it compares icons by their samples."""
    for tag in sorted({*old.keys(), *new.keys()}):
        if tag in ignored or not tag.element:  # Group lengths are retired.
            continue
        if tag not in old or tag not in new or not _is_same(old, new, tag, files):
            return f"the metadata differs in {tag} {keyword_for_tag(tag)}".strip()
    return None


def _is_same(old: Any, new: Any, tag: Any, files: tuple[Instance, Instance] | None) -> bool:
    before, after = (each.get_item(tag, keep_deferred=True) for each in (old, new))
    is_little = before.is_little_endian if before.is_raw else old.original_encoding[1] is not False
    has_same_bytes = False
    if before.is_raw and after.is_raw:
        value = before.value or b""
        has_same_bytes = (value if is_little else in_little_endian(value, after.VR)) == (after.value or b"")
        if has_same_bytes and is_little and before.VR == after.VR:
            return True
    try:
        wanted = old[tag]
    except Exception:  # pydicom has errors of many classes for an invalid value, which must keep its bytes.
        return has_same_bytes
    found = new[tag]
    if "SQ" in (wanted.VR, found.VR):
        if wanted.VR != found.VR or len(wanted.value) != len(found.value):
            return False
        return not any(_item_difference(a, b, files) for a, b in zip(wanted.value, found.value, strict=True))
    if isinstance(wanted.value, bytes):
        return bool(found.value == (wanted.value if is_little else in_little_endian(wanted.value, wanted.VR)))
    if (
        before.is_raw and after.is_raw and "\ufffd" in str(wanted.value)
    ):  # Some of its text cannot be decoded.
        return has_same_bytes
    return bool(wanted.value == found.value) or repr(wanted.value) == repr(found.value)  # NaN equals nothing.


def _item_difference(old: Any, new: Any, files: tuple[Instance, Instance] | None) -> str | None:
    is_compressed_icon = PIXEL_DATA in old and PIXEL_DATA in new and old[PIXEL_DATA].is_undefined_length
    if not files or not is_compressed_icon or new[PIXEL_DATA].is_undefined_length:
        return element_difference(old, new, (), files)
    found = element_difference(old, new, ENCODING_TAGS, files)
    return found or _frame_difference(Instance(old, None, files[0].syntax), Instance(new, None), "cpu")


def _image_difference(old: Instance, new: Instance, device: str) -> str | None:
    before, after = old.header.photometric, new.header.photometric
    if _SAME_COLOURS.get(before, before) != _SAME_COLOURS.get(after, after):
        return f"its colours are labelled {after}, not {before}"
    return _frame_difference(old, new, device)


def _frame_difference(source: Instance, result: Instance, device: str) -> str | None:
    frames = read_all_frames(source, DEFAULT_LIMITS), read_all_frames(result, DEFAULT_LIMITS)
    if len(frames[0]) != len(frames[1]):
        return f"it has {len(frames[1]):,} frames, not {len(frames[0]):,}"
    values = (stored_values(each, device, DEFAULT_LIMITS) for each in frames)
    for old, new, wanted, got in zip(*frames, *values, strict=True):
        if old.pixel_format.photometric != new.pixel_format.photometric:
            return f"frame {old.number} is {new.pixel_format.photometric}, not {old.pixel_format.photometric}"
        if not np.array_equal(wanted.reshape(-1), got.reshape(-1)):
            return f"the samples of frame {old.number} differ"
        if sorted(comments_of(new)) not in ([], sorted(comments_of(old))):  # The first release kept none.
            return f"the comments in frame {old.number} differ"
    return None
