"""Finds what a DICOM file would lose, or what would change its meaning, if its frames became HTJ2K."""

import operator
from collections.abc import Iterator
from typing import Any

from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

from inbounds.image.containers.dicom.frames import Frame
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import value_of
from inbounds.image.containers.dicom.pixel_format import is_subsampled
from inbounds.image.core.sniff import PADDING
from inbounds.image.transcoding.jpeg_metadata import unusual_segments
from inbounds.image.transcoding.trailing_data import extent_of, trailing_data

_LUT_DESCRIPTOR, _SIGNATURES = 0x00283002, 0xFFFAFFFA
_GROUPS = range(0x0004, 0xFFFE)  # The others belong to commands, the file meta information and sequences.
_OVERLAY_GROUPS = range(0x6000, 0x6100, 2)
_OVERLAY_POSITION, _OVERLAY_DATA = 0x0102, 0x3000
_FUNCTIONAL_GROUPS = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"
_KEPT_SEGMENTS = ("COM", b""), ("APP0", b"JFIF"), ("APP14", b"Adobe")
_LATIN_TEXT, _LONGEST_COMMENT = b"\0\1", 0xFFFF - 4


def comments_of(frame: Frame) -> list[bytes]:
    """The comments in a frame, as the bodies of JPEG 2000's COM markers."""
    if frame.info is None:
        return []
    if frame.info.format != "jpeg":
        return extent_of(bytes(frame.data)).comments
    texts = [box.data for box in frame.info.boxes if box.type == "COM"]
    starts = ((text, at) for text in texts for at in range(0, len(text), _LONGEST_COMMENT))
    return [_LATIN_TEXT + text[at : at + _LONGEST_COMMENT] for text, at in starts]


def is_slide(instance: Instance) -> bool:
    classes = instance.dataset.get("SOPClassUID"), instance.dataset.file_meta.get("MediaStorageSOPClassUID")
    return uid.VLWholeSlideMicroscopyImageStorage in classes


def lost_from_data_set(instance: Instance) -> str | None:
    """Why its elements cannot be written beside new frames, if they cannot."""
    if _SIGNATURES in instance.dataset:
        return "it has a digital signature, which would no longer hold"
    if instance.dropped:
        return f"{instance.dropped} would be lost"
    for tag in (min(tags := instance.dataset.keys()), max(tags)):
        if tag.group not in _GROUPS:
            return f"the element {tag} has no place in a data set, and would be misread in a new one"
    return misread_on_conversion(instance)


def misread_on_conversion(instance: Instance) -> str | None:
    """What would mean something else in HTJ2K although every element kept its bytes."""
    if _has_embedded_overlay(instance):
        return "the bits above BitsStored hold an overlay"
    if instance.dataset.original_encoding[0] and _has_ambiguous_lookup_table(instance):
        return (
            "readers disagree on a sign in its lookup table's descriptor, which an explicit VR would settle"
        )
    return None


def _has_embedded_overlay(instance: Instance) -> bool:
    dataset = instance.dataset
    groups = [group << 16 for group in _OVERLAY_GROUPS if group << 16 | _OVERLAY_POSITION in dataset]
    return any(
        group | _OVERLAY_DATA not in dataset and dataset[group | _OVERLAY_POSITION].value for group in groups
    )


def _has_ambiguous_lookup_table(instance: Instance) -> bool:
    """PS3.3 C.11.2.1.1 takes the sign from the rescaled values, but many readers from PixelRepresentation."""
    holders = list(_with_functional_groups(instance.dataset))
    voi = [_descriptor(table) for each in holders for table in each.get("VOILUTSequence") or ()]
    modality = [_descriptor(table) for table in instance.dataset.get("ModalityLUTSequence") or ()]
    if instance.header.signed and any(entries & 0x8000 for entries, _ in voi + modality):
        return True  # pydicom takes such a number of entries for negative, unless the VR is explicit.
    if not any(start & 0x8000 for _, start in voi):
        return False
    if instance.dataset.get("ModalityLUTSequence"):  # Its output has no sign.
        return instance.header.signed
    stored, signed = instance.header.stored, instance.header.signed
    extremes = -signed << stored - 1, (1 << stored - signed) - 1
    rescales = [each for each in holders if each.get("RescaleIntercept") is not None]
    lowest = (
        min(end * float(value_of(each, "RescaleSlope") or 1) for end in extremes)
        + float(each.RescaleIntercept)
        for each in rescales
    )
    return any((value < 0) != signed for value in lowest)


def _descriptor(table: Any) -> tuple[int, int]:
    """The number of entries and the first value mapped, without a sign. The element stays unparsed."""
    value = getattr(table.get_item(_LUT_DESCRIPTOR, keep_deferred=True), "value", None) or b""
    return int.from_bytes(value[:2], "little"), int.from_bytes(value[2:4], "little")


def _with_functional_groups(dataset: Any) -> Iterator[Any]:
    """The data sets that may hold a rescale or a VOI LUT."""
    yield dataset
    for groups in (each for keyword in _FUNCTIONAL_GROUPS for each in dataset.get(keyword) or ()):
        yield from groups.get("FrameVOILUTSequence") or ()
        yield from groups.get("PixelValueTransformationSequence") or ()


def refused_by_pydicom(output: bytes) -> str | None:
    """Why pydicom would not decode a converted file, such as a missing attribute."""
    dataset = Instance.of_bytes(output, None).dataset
    try:
        runner = DecodeRunner(dataset.file_meta.TransferSyntaxUID)
        runner.set_source(dataset)
        runner.validate()
        _ = runner.pixel_dtype
        for side in (runner.number_of_frames, runner.rows, runner.columns, runner.samples_per_pixel):
            operator.index(side)  # One that is stored as a decimal passes its checks, but makes no array.
    except Exception as error:  # It has errors of many classes.
        return f"pydicom could not decode it as HTJ2K: {error}"
    return None


def lost_from_frames(instance: Instance, frames: list[Frame]) -> str | None:
    """Why its frames cannot be written again so that every reader sees what it saw, if they cannot."""
    if len(frames) != (declared := instance.declared_count):
        return f"NumberOfFrames is {declared:,}, but it has {len(frames):,}"
    if instance.header.photometric.startswith("YBR_FULL") != (
        frames[0].pixel_format.photometric == "YBR_FULL"
    ):
        return f"readers disagree on its colours, for its frames are not {instance.header.photometric}"
    if frames[0].info is None:
        is_known = instance.header.samples == 1 or instance.dataset.get("PlanarConfiguration") in (0, 1)
        return (
            None
            if is_known
            else "it has no valid PlanarConfiguration, so the order of its samples is a guess"
        )
    size = instance.header.columns, instance.header.rows, instance.header.samples
    return next(filter(None, (_lost_from_frame(frame, size) for frame in frames)), None)


def _lost_from_frame(frame: Frame, size: tuple[int, ...]) -> str | None:
    found, data = frame.info, bytes(frame.data)
    assert found is not None
    if (found.width, found.height, len(found.components)) != size:
        return f"frame {frame.number} does not have the size that the header gives"
    if is_subsampled(found):
        return "its frames are subsampled, which HTJ2K in DICOM may not be"
    if len(tail := trailing_data(data).strip(PADDING)) > 1:  # One byte of any value makes a length even.
        return f"{len(tail):,} bytes after the end of frame {frame.number} would be lost"
    has_more = found.icc_profile or found.exif or found.has_palette or found.has_alpha
    for box in found.boxes:
        has_more = has_more or not any(
            box.type == kind and box.data.startswith(s) for kind, s in _KEPT_SEGMENTS
        )
    if has_more or (found.format == "jpeg" and unusual_segments(data)):
        return f"the metadata inside frame {frame.number} would be lost"
    return None
