"""Finds how two data sets differ, in any element at any depth, as pydicom reads them."""

from collections.abc import Callable, Container
from typing import Any, TypeAlias

from pydicom.datadict import keyword_for_tag

from inbounds.archive.dicom import tags
from inbounds.archive.dicom.elements import MAX_SHORT_LENGTH, output_preamble, to_little_endian

CompareIcons: TypeAlias = Callable[[Any, Any], bool]
"""A function that returns whether a compressed icon and an uncompressed one have the same samples."""

PREAMBLE_DIFFERS = "the preamble differs"


def meta_difference(old: Any, new: Any) -> str | None:
    """Return how the preambles or the file meta information of two data sets differ, or None."""
    if output_preamble(old.preamble) != output_preamble(new.preamble):
        return PREAMBLE_DIFFERS
    filled = [tag for tag in tags.META_SOP if tag not in old.file_meta or old.file_meta[tag].is_empty]
    return element_difference(old.file_meta, new.file_meta, (*tags.WRITER, *filled))


def element_difference(
    old: Any, new: Any, ignored: Container[int] = (), icons_match: CompareIcons | None = None
) -> str | None:
    """Return the first element in which two data sets differ at any depth, or None.

    If `icons_match` is given, compressed icons are compared by their samples.
    """
    for tag in sorted({*old.keys(), *new.keys()}):
        if tag in ignored or not tag.element:  # Group lengths are retired.
            continue
        if tag not in old or tag not in new or not _elements_match(old, new, tag, icons_match):
            return f"the metadata differs in {tag} {keyword_for_tag(tag)}".strip()
    return None


def _elements_match(old: Any, new: Any, tag: Any, icons_match: CompareIcons | None) -> bool:
    """Return whether an element has the same value in both data sets, whatever its VR or byte order."""
    before, after = (each.get_item(tag, keep_deferred=True) for each in (old, new))
    is_little = before.is_little_endian if before.is_raw else old.original_encoding[1] is not False
    has_same_bytes = False
    if before.is_raw and after.is_raw:
        value = before.value or b""
        has_same_bytes = (value if is_little else to_little_endian(value, after.VR)) == (after.value or b"")
        # pydicom leaves a value as bytes if it is too long for its explicit VR.
        is_too_long = after.VR == "UN" and len(value) > MAX_SHORT_LENGTH
        if has_same_bytes and is_little and (before.VR == after.VR or (before.VR is None and is_too_long)):
            return True
        # A UN value is little-endian in any file (PS3.5 6.2.2), but pydicom reads it in the file's order.
        if has_same_bytes and before.VR == after.VR == "UN":
            return True
    try:
        expected = old[tag]
    except Exception:  # pydicom has errors of many classes for an invalid value, which must keep its bytes.
        return has_same_bytes
    actual = new[tag]
    if "SQ" in (expected.VR, actual.VR):
        if expected.VR != actual.VR:  # Without a VR, pydicom knows a private sequence only by its items.
            return all(each.is_undefined_length and each.is_empty for each in (expected, actual))
        if len(expected.value) != len(actual.value):
            return False
        return all(_items_match(a, b, icons_match) for a, b in zip(expected.value, actual.value, strict=True))
    if isinstance(expected.value, bytes):
        return bool(
            actual.value == (expected.value if is_little else to_little_endian(expected.value, expected.VR))
        )
    is_undecodable_text = "\ufffd" in str(expected.value)
    if before.is_raw and after.is_raw and is_undecodable_text:
        return has_same_bytes
    # A NaN is not equal to itself, but it prints the same.
    return bool(expected.value == actual.value) or repr(expected.value) == repr(actual.value)


def _items_match(old: Any, new: Any, icons_match: CompareIcons | None) -> bool:
    pixels = tags.PIXEL_DATA
    is_compressed_icon = pixels in old and pixels in new and old[pixels].is_undefined_length
    if not icons_match or not is_compressed_icon or new[pixels].is_undefined_length:
        return not element_difference(old, new, (), icons_match)
    return not element_difference(old, new, tags.ENCODING, icons_match) and icons_match(old, new)
