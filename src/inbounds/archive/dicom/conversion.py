"""Decides what becomes of each instance in an archive, and converts the frames of many as one batch."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydicom import uid

import inbounds as ib
from inbounds.archive.dicom.losses import (
    comments_of,
    is_slide,
    lost_from_data_set,
    lost_from_frames,
    refused_by_pydicom,
)
from inbounds.archive.dicom.rewriting import rewritten
from inbounds.image.containers.dicom.frames import Frame, decode_frames, read_all_frames, to_numpy
from inbounds.image.containers.dicom.instance import ENCAPSULATED, HTJ2K, LOSSY_JPEG, Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.containers.dicom.pixel_format import PixelModule, is_subsampled
from inbounds.image.core.encoder_input import MAX_BITS
from inbounds.image.encoding import encode_batch
from inbounds.image.errors import DecodeError
from inbounds.image.limits import DEFAULT_LIMITS
from inbounds.image.transcoding.api import transcode_batch
from inbounds.image.transcoding.part1_metadata import with_comments
from inbounds.image.transcoding.trailing_data import end_of_image

ALREADY_HTJ2K = "already HTJ2K"
SLIDE = "a slide, which OpenSlide cannot read as HTJ2K; only --slides converts it"

_SAMPLES = {"MONOCHROME1": 1, "MONOCHROME2": 1, "PALETTE COLOR": 1, "RGB": 3, "YBR_FULL": 3}
"""What PS3.5 table 8.2.14-1 allows, besides the two labels for RGB after a colour transform."""


@dataclass
class Plan:
    instance: Instance
    frames: list[Frame]
    is_lossy: bool
    is_recoded: bool
    """Its codestreams are recoded block by block. Otherwise their values are encoded afresh."""
    streams: list[Any] = field(default_factory=list)
    error: DecodeError | None = None

    @property
    def size(self) -> int:
        """About the most memory that it takes."""
        return 4 * self.instance.native_size

    @property
    def photometric(self) -> str:
        first = self.frames[0]
        if not self.is_recoded or first.info is None:
            return "YBR_RCT" if first.pixel_format.photometric == "RGB" else first.pixel_format.photometric
        if first.info.colour_transform:
            return "YBR_RCT" if first.info.reversible else "YBR_ICT"
        return first.pixel_format.photometric


def plan(instance: Instance, slides: bool = False) -> Plan:
    """An error of the kind "unsupported" says why a sound file is better left as it is."""
    with as_decode_error(instance.name):
        return _plan(instance, slides)


def _plan(instance: Instance, slides: bool) -> Plan:
    if reason := _reason_to_keep(instance, slides):
        raise instance.error("unsupported", reason)
    header, frames = instance.header, read_all_frames(instance, DEFAULT_LIMITS)
    streams = [frame.info for frame in frames if frame.info]
    is_lossy = instance.syntax == uid.JPEG2000 or not all(found.reversible for found in streams)
    is_jpeg_2000 = bool(streams) and all(found.format != "jpeg" for found in streams)
    can_recode = is_jpeg_2000 and not any(map(is_subsampled, streams))
    can_recode &= len({(found.colour_transform, found.reversible) for found in streams}) == 1
    can_encode = not is_lossy and header.stored <= MAX_BITS
    if len({frame.pixel_format.photometric for frame in frames}) > 1:
        raise instance.error("unsupported", "its frames are in different colour spaces")
    if _SAMPLES.get(frames[0].pixel_format.photometric) != header.samples:
        raise instance.error("unsupported", f"HTJ2K may not hold {header.photometric} with {header}")
    if not can_recode and not can_encode:
        raise instance.error("unsupported", _why_neither(header, is_lossy, is_jpeg_2000))
    if reason := lost_from_frames(instance, frames):
        raise instance.error("unsupported", reason)
    agrees = all((found.bits, found.signed) == (header.stored, header.signed) for found in streams)
    return Plan(instance, frames, is_lossy, is_recoded=can_recode and (agrees or not can_encode))


def _reason_to_keep(instance: Instance, slides: bool) -> str | None:
    if instance.keyword is None:
        return "DICOM without pixel data"
    if instance.syntax in HTJ2K:
        return ALREADY_HTJ2K
    if instance.syntax in LOSSY_JPEG:
        return "lossy JPEG in DICOM, which would only grow"
    if not instance.is_native and instance.syntax not in ENCAPSULATED:
        return f"the transfer syntax is {instance.syntax.name}"
    if is_slide(instance) and not slides:
        return SLIDE
    header = instance.header
    if instance.keyword != "PixelData":
        return "HTJ2K may not hold floating-point samples"
    if reason := lost_from_data_set(instance):
        return reason
    if header.allocated % 8 or (instance.is_native and header.allocated.bit_count() > 1):
        return f"its samples are packed, with BitsAllocated {header.allocated}"
    if header.high_bit != header.stored - 1:
        return f"HTJ2K may not have HighBit {header.high_bit} with BitsStored {header.stored}"
    if header.signed and not header.photometric.startswith("MONOCHROME"):
        return f"HTJ2K may not hold signed {header.photometric}"
    if (
        instance.is_native
        and (extra := instance.pixel_data[instance.native_size :]).strip(b"\0")
        and len(extra) > 1
    ):
        return f"{len(extra):,} bytes after its last frame would be lost"
    return None


def _why_neither(header: PixelModule, is_lossy: bool, is_jpeg_2000: bool) -> str:
    if not is_lossy:
        return f"it has {header.stored} bits stored, and the encoder takes {MAX_BITS}"
    if is_jpeg_2000:
        return "its lossy frames are subsampled or unlike each other, so they would only grow"
    return "lossy JPEG in DICOM, which would only grow"


def convert(plans: Sequence[Plan], device: str) -> list[bytes | DecodeError]:
    """A file for each, or else why there is none."""
    _encode([each for each in plans if not each.is_recoded], device)
    _recode([each for each in plans if each.is_recoded], device)
    return list(map(_file, plans))


def _file(of: Plan) -> bytes | DecodeError:
    syntax = uid.HTJ2K if of.is_lossy else uid.HTJ2KLossless
    try:
        if of.error:
            return of.error
        file = rewritten(of.instance, of.streams, syntax, of.photometric)
        return of.instance.error("unsupported", reason) if (reason := refused_by_pydicom(file)) else file
    except DecodeError as error:
        return error
    finally:
        of.streams = []


def _recode(plans: list[Plan], device: str) -> None:
    sources = [frame.data[: end_of_image(frame.data)] for each in plans for frame in each.frames]
    results = iter(transcode_batch(sources, "htj2k", device, "return") if sources else ())
    for each in plans:
        each.streams = list(itertools.islice(results, len(each.frames)))
        each.error = _first_error(each.frames, each.streams)


def _first_error(frames: list[Frame], results: list[Any]) -> DecodeError | None:
    failed = (
        frame.frame_error(each)
        for frame, each in zip(frames, results, strict=True)
        if isinstance(each, DecodeError)
    )
    return next(failed, None)


def _encode(plans: list[Plan], device: str) -> None:
    decoded = iter(decode_frames([frame for each in plans for frame in each.frames], device, DEFAULT_LIMITS))
    groups = defaultdict(list)
    for each in plans:
        samples = list(itertools.islice(decoded, len(each.frames)))
        each.error = next((error for error in samples if isinstance(error, DecodeError)), None)
        if not each.error and (values := _values(each, samples)) is not None:
            key = each.instance.header.stored, each.photometric == "YBR_RCT"
            groups[key].append((each, ib.to_device(values, device)))
    for (bits, transforms), members in groups.items():
        pictures = [picture for _, values in members for picture in values]
        streams = iter(encode_batch(pictures, "htj2k", bits=bits, colour_transform=transforms))
        for each, _ in members:
            each.streams = [with_comments(next(streams), comments_of(frame)) for frame in each.frames]


def _values(of: Plan, decoded: list[Any]) -> Any:
    """Of all its frames. If they do not fit BitsStored, it gives None, and changes the plan."""
    header, values = of.instance.header, []
    for frame, samples in zip(of.frames, map(to_numpy, decoded), strict=True):
        wanted = frame.pixel_format._replace(bits=header.stored)
        values.append(frame.pixel_format.values(samples))
        is_jpeg_2000 = frame.info is not None and frame.info.format != "jpeg"
        width = frame.info.bits if frame.info else header.allocated
        # Some readers take a JPEG 2000 sample at its coded depth, and others at BitsStored.
        is_agreed = not is_jpeg_2000 or np.array_equal(values[-1], _at_depth(samples, width, header.signed))
        is_whole = is_jpeg_2000 or _has_only_value(samples, values[-1], frame.pixel_format.bits, width)
        if wanted.fits(values[-1]) and is_agreed and is_whole:
            continue
        if is_jpeg_2000:
            of.is_recoded = True
        else:
            of.error = of.instance.error(
                "unsupported", "the bits above BitsStored hold data, such as an overlay"
            )
        return None
    # The narrowest type, which `encode` would pack them to anyway.
    joined = np.stack(values).astype(f"{'ui'[header.signed]}{1 if header.stored <= 8 else 2}", copy=False)
    return joined.reshape(len(values), header.rows, header.columns, *[3][: header.samples - 1])


def _at_depth(samples: Any, bits: int, signed: bool) -> Any:
    sign = signed << bits - 1
    return (samples.astype(np.int64) + sign & (1 << bits) - 1) - sign


def _has_only_value(samples: Any, values: Any, bits: int, width: int) -> bool:
    """Whether the unused bits, up to `width`, are 0 in all samples, or copies of the sign in all."""
    unused = samples.view(f"u{samples.itemsize}") >> bits
    ones = (1 << max(width - bits, 0)) - 1
    return not unused.any() or np.array_equal(unused & ones, (values < 0).astype(unused.dtype) * ones)
