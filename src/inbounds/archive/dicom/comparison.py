"""Finds how converted DICOM files differ from their sources, in any element or any sample.

The outputs are parsed and both sides decoded afresh, so that this relies on nothing that the writer computed.
"""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.archive.dicom import tags
from inbounds.archive.dicom.element_comparison import PREAMBLE_DIFFERS, element_difference, meta_difference
from inbounds.archive.dicom.element_kernels import have_same_elements
from inbounds.archive.dicom.elements import output_preamble
from inbounds.archive.dicom.instances import InstanceGroup, ParsedInstance, ScannedInstances, sort_by_kind
from inbounds.archive.dicom.losses import changed_meaning
from inbounds.archive.dicom.stored_image import StoredImage
from inbounds.archive.dicom.syntaxes import HTJ2K, UNCOMPRESSED
from inbounds.archive.dicom.values import stored_values
from inbounds.archive.jobs import INCOMPLETE, Options
from inbounds.archive.samples import compare_rows
from inbounds.archive.tasks import Memo
from inbounds.batching.errors import DecodeError
from inbounds.fileio.errors import describe_error
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.core.shape import dtype_for

_DECODED_PHOTOMETRIC = {"YBR_RCT": "RGB", "YBR_ICT": "RGB", "YBR_FULL_422": "YBR_FULL"}
"""What each photometric interpretation that describes an encoding becomes when the frame is decoded."""


def find_differences(
    sources: InstanceGroup, outputs: ib.Slices, options: Options, representatives: Memo
) -> list[str | None]:
    """Return how each output differs from its source, or None if it does not."""
    differences: dict[int, str | None] = {}
    for indices, group in sort_by_kind(outputs, representatives):
        try:
            found = _compare(sources.take(indices), group, options)
        except DecodeError as error:
            found = [describe_error(error)] * len(indices)
        differences |= zip(indices.tolist(), found, strict=True)
    return [differences[index] for index in range(len(outputs))]


def _compare(old: InstanceGroup, new: InstanceGroup, options: Options) -> list[str | None]:
    if difference := new.conclude(_wrong_output, options.decompress) or old.conclude(_unconvertible):
        return [difference] * len(old)
    ignored = tags.ENCODING + (old.image.missing_lossy_tags if options.decompress else ())
    differences = _data_set_differences(old, new, ignored)
    if len(alike := np.flatnonzero([difference is None for difference in differences])):
        found = _image_differences(old.take(alike), new.take(alike), options.device)
        for index, difference in zip(alike.tolist(), found, strict=True):
            differences[index] = difference
    return differences


def _wrong_output(file: ParsedInstance, decompress: bool) -> str | None:
    if file.instance.syntax not in (UNCOMPRESSED if decompress else HTJ2K):
        return "it is compressed" if decompress else "it is not HTJ2K"
    return _dropped_part(file.instance)


def _unconvertible(file: ParsedInstance) -> str | None:
    return _dropped_part(file.instance) or changed_meaning(file.instance)


def _dropped_part(instance: Instance) -> str | None:
    return instance.dropped and f"the metadata differs in {instance.dropped}"


def _data_set_differences(
    old: InstanceGroup, new: InstanceGroup, ignored: tuple[int, ...]
) -> list[str | None]:
    """Files with the same bytes in their elements need no more. pydicom compares the values of any others."""
    if not (isinstance(old, ScannedInstances) and isinstance(new, ScannedInstances)):
        return [_data_set_difference(old, new, index, ignored) for index in range(len(old))]
    are_same = have_same_elements(old.contents, new.contents, tags.WRITER + ignored, old.image.header.signed)
    differences: list[str | None] = []
    for index, (before, after) in enumerate(zip(old.preambles(), new.preambles(), strict=True)):
        if output_preamble(before) != output_preamble(after):
            differences.append(PREAMBLE_DIFFERS)
        else:
            differences.append(None if are_same[index] else _data_set_difference(old, new, index, ignored))
    return differences


def _data_set_difference(
    old: InstanceGroup, new: InstanceGroup, index: int, ignored: tuple[int, ...]
) -> str | None:
    def icons_match(icon: Any, other: Any) -> bool:
        before = ParsedInstance(None, Instance(icon, None, old.representative.instance.syntax))
        return _frame_differences(before, ParsedInstance(None, Instance(other, None)), "cpu") == [None]

    try:
        source, output = old.data_set_to_compare(index), new.data_set_to_compare(index)
        with as_decode_error(None):
            difference = meta_difference(source, output)
            return difference or element_difference(source, output, ignored, icons_match)
    except DecodeError as error:
        return describe_error(error)


def _image_differences(old: InstanceGroup, new: InstanceGroup, device: str) -> list[str | None]:
    before, after = old.image, new.image
    labels = [each.header.photometric for each in (after, before)]
    if len({_DECODED_PHOTOMETRIC.get(label, label) for label in labels}) > 1:
        return ["its colours are labelled {}, not {}".format(*labels)] * len(old)
    if before.lossy_method and after.spec is None and not after.is_marked_lossy:
        return ["it is not marked as lossy"] * len(old)
    differences, count = _frame_differences(old, new, device), len(before.frames)
    if after.spec and None in differences:  # Uncompressed frames have no place for comments.
        for index, (expected, actual) in enumerate(zip(old.comments(), new.comments(), strict=True)):
            if sorted(expected) != sorted(actual) and differences[index // count] in (None, INCOMPLETE):
                # Version 0.1.0 kept none.
                differences[index // count] = (
                    f"the comments in frame {index % count} differ" if actual else INCOMPLETE
                )
    return differences


def _frame_differences(old: InstanceGroup, new: InstanceGroup, device: str) -> list[str | None]:
    before, after = old.image, new.image
    if difference := _format_difference(before, after):
        return [difference] * len(old)
    dtype = dtype_for(
        max(each.pixel_format.bits for each in before.frames + after.frames), before.header.signed
    )
    expected, actual = (stored_values(each.image, each.frames(), dtype, device) for each in (old, new))
    are_equal = compare_rows(expected.rows, actual.rows, device).reshape(len(old), -1)
    differences: list[str | None] = [None] * len(old)
    for index in np.flatnonzero(~are_equal.all(axis=1)).tolist():
        differences[index] = f"the samples of frame {are_equal[index].argmin()} differ"
    for index, error in (actual.errors | expected.errors).items():
        differences[index] = describe_error(error)
    return differences


def _format_difference(before: StoredImage, after: StoredImage) -> str | None:
    if len(before.frames) != len(after.frames):
        return f"it has {len(after.frames):,} frames, not {len(before.frames):,}"
    for number, (old, new) in enumerate(zip(before.frames, after.frames, strict=True)):
        if old.pixel_format.photometric != new.pixel_format.photometric:
            return f"frame {number} is {new.pixel_format.photometric}, not {old.pixel_format.photometric}"
    return None
