"""Finds what a DICOM file would lose, or what would change its meaning, if its frames were coded anew."""

import operator
from collections.abc import Iterator
from typing import Any

from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

from inbounds.archive.dicom import tags
from inbounds.archive.dicom.elements import parse_data_set
from inbounds.image.containers.dicom.frames import Frame
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import value_of
from inbounds.image.core.app_metadata import segment_name
from inbounds.image.core.jpeg_family import SPIFF_TAG
from inbounds.image.core.registry import codec_for_format
from inbounds.image.core.sniff import PADDING
from inbounds.image.metadata import Box, ImageInfo
from inbounds.image.transcoding.jpeg_metadata import unusual_segments
from inbounds.image.transcoding.trailing_data import trailing_data

_OVERLAY_GROUPS = range(0x6000, 0x6100, 2)
_FUNCTIONAL_GROUPS = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"
_HARMLESS_SEGMENTS = ("COM", b""), ("APP0", b"JFIF"), ("APP14", b"Adobe"), ("APP8", SPIFF_TAG)
_LJIF_BYTES = 13


def has_codestream(frame: Frame) -> bool:
    """Return whether a frame is JPEG 2000, of either Part 1 or HTJ2K."""
    return frame.info is not None and codec_for_format(frame.info.format).name == "jpeg2000"


def is_slide(instance: Instance) -> bool:
    classes = instance.dataset.get("SOPClassUID"), instance.dataset.file_meta.get("MediaStorageSOPClassUID")
    return uid.VLWholeSlideMicroscopyImageStorage in classes


def data_set_loss(instance: Instance) -> str | None:
    """Return why the data set cannot be written intact beside new frames, or None if it can."""
    if tags.SIGNATURES in instance.dataset:
        return "it has a digital signature, which would no longer hold"
    if instance.dropped:
        return f"{instance.dropped} would be lost"
    for tag in (min(present := instance.dataset.keys()), max(present)):
        if not tags.FIRST_DATA_SET_GROUP <= tag.group <= tags.LAST_DATA_SET_GROUP:
            return f"the element {tag} has no place in a data set, and would be misread in a new one"
    return changed_meaning(instance)


def changed_meaning(instance: Instance) -> str | None:
    """Return what would mean something else after a conversion that kept every element's bytes, or None."""
    if _has_embedded_overlay(instance):
        return "the bits above BitsStored hold an overlay"
    if instance.dataset.original_encoding[0] and _has_ambiguous_lookup_table(instance):
        return (
            "readers disagree on a sign in its lookup table's descriptor, which an explicit VR would settle"
        )
    return None


def _has_embedded_overlay(instance: Instance) -> bool:
    """Return whether an overlay lies in unused bits of the pixel data, in the way that is now retired."""
    dataset = instance.dataset
    groups = [group << 16 for group in _OVERLAY_GROUPS if group << 16 | tags.OVERLAY_POSITION in dataset]
    return any(
        group | tags.OVERLAY_DATA not in dataset and dataset[group | tags.OVERLAY_POSITION].value
        for group in groups
    )


def _has_ambiguous_lookup_table(instance: Instance) -> bool:
    """Return whether readers disagree on the sign of a LUT descriptor that has an implicit VR.

    PS3.3 C.11.2.1.1 takes the sign from the rescaled values, but many readers take it from
    PixelRepresentation.
    """
    datasets = list(_with_functional_groups(instance.dataset))
    voi = [_descriptor(table) for each in datasets for table in each.get("VOILUTSequence") or ()]
    modality = [_descriptor(table) for table in instance.dataset.get("ModalityLUTSequence") or ()]
    if instance.header.signed and any(entries & 0x8000 for entries, _ in voi + modality):
        return True  # pydicom takes such a number of entries for negative, unless the VR is explicit.
    if not any(start & 0x8000 for _, start in voi):
        return False
    if instance.dataset.get("ModalityLUTSequence"):  # A Modality LUT's output is unsigned.
        return instance.header.signed
    stored, signed = instance.header.stored, instance.header.signed
    extremes = -signed << stored - 1, (1 << stored - signed) - 1
    rescales = [each for each in datasets if each.get("RescaleIntercept") is not None]
    lowest = (
        min(end * float(value_of(each, "RescaleSlope") or 1) for end in extremes)
        + float(each.RescaleIntercept)
        for each in rescales
    )
    return any((value < 0) != signed for value in lowest)


def _descriptor(table: Any) -> tuple[int, int]:
    """Return a LUT's number of entries and first mapped value, unsigned. The element is left unparsed."""
    value = getattr(table.get_item(tags.LUT_DESCRIPTOR, keep_deferred=True), "value", None) or b""
    return int.from_bytes(value[:2], "little"), int.from_bytes(value[2:4], "little")


def _with_functional_groups(dataset: Any) -> Iterator[Any]:
    """Yield the data sets that may hold a rescale or a VOI LUT."""
    yield dataset
    for groups in (each for keyword in _FUNCTIONAL_GROUPS for each in dataset.get(keyword) or ()):
        yield from groups.get("FrameVOILUTSequence") or ()
        yield from groups.get("PixelValueTransformationSequence") or ()


def pydicom_refusal(output: Any) -> str | None:
    """Return why pydicom would not decode a converted file, such as for a missing attribute, or None."""
    dataset = parse_data_set(output)
    try:
        runner = DecodeRunner(dataset.file_meta.TransferSyntaxUID)
        runner.set_source(dataset)
        runner.validate()
        _ = runner.pixel_dtype
        for side in (runner.number_of_frames, runner.rows, runner.columns, runner.samples_per_pixel):
            operator.index(side)  # A decimal string passes pydicom's checks, but cannot size an array.
    except Exception as error:  # pydicom has errors of many classes.
        return f"pydicom could not decode it once converted: {error}"
    return None


def frames_loss(instance: Instance, frames: list[Frame]) -> str | None:
    """Return why the frames cannot be rewritten so that every reader sees what it saw before, or None."""
    if len(frames) != (declared := instance.declared_count):
        return f"NumberOfFrames is {declared:,}, but it has {len(frames):,}"
    if instance.header.photometric.startswith("YBR_FULL") != (
        frames[0].pixel_format.photometric == "YBR_FULL"
    ):
        return f"readers disagree on its colours, since its frames are not {instance.header.photometric}"
    if frames[0].info is None:
        is_known = instance.header.samples == 1 or instance.dataset.get("PlanarConfiguration") in (0, 1)
        return (
            None
            if is_known
            else "it has no valid PlanarConfiguration, so the order of its samples is a guess"
        )
    size = instance.header.columns, instance.header.rows, instance.header.samples
    return next(filter(None, (_frame_loss(frame, size) for frame in frames)), None)


def _frame_loss(frame: Frame, size: tuple[int, ...]) -> str | None:
    info, data = frame.info, bytes(frame.data)
    assert info is not None
    if (info.width, info.height, len(info.components)) != size:
        return f"frame {frame.number} does not have the size that the header gives"
    if len(tail := trailing_data(data).strip(PADDING)) > 1:  # A single byte may be padding of any value.
        return f"{len(tail):,} bytes after the end of frame {frame.number} would be lost"
    lost = next(_frame_metadata(frame, info, data), None)
    return lost and f"{lost} inside frame {frame.number} would be lost"


def _frame_metadata(frame: Frame, info: ImageInfo, data: bytes) -> Iterator[str]:
    """Name each thing in a frame that a bare codestream has no place for."""
    parts = {
        "the ICC profile": info.icc_profile,
        "the Exif data": info.exif,
        "the palette": info.has_palette,
        "the alpha channel": info.has_alpha,
    }
    yield from (name for name, is_present in parts.items() if is_present)
    is_jpeg = info.format in ("jpeg", "jpegls")
    for box in info.boxes:
        is_harmless = any(box.type == kind and box.data.startswith(s) for kind, s in _HARMLESS_SEGMENTS)
        if not is_harmless and not _is_plain_ljif(box, frame):
            kind = f"{box.type} segment" if is_jpeg else f"{box.type!r} box"
            yield f"the {kind} of {len(box.data):,} bytes"
    for segment in unusual_segments(data) if is_jpeg else ():
        yield f"an unusual {segment_name(segment[1])} segment"


def _is_plain_ljif(box: Box, frame: Frame) -> bool:
    """Return whether a segment is Pegasus's header of lossless JPEG, and says no more than the data set does.

    Its last byte is 1 for RGB, and 2 for a colour transform that only some decoders undo.
    """
    if box.type != "APP0" or not box.data.startswith(b"LJIF") or len(box.data) != _LJIF_BYTES:
        return False
    return box.data[-1] == 0 or (box.data[-1] == 1 and frame.pixel_format.photometric == "RGB")
