"""Decides how each DICOM instance is converted, and converts the frames of many instances as one batch."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydicom import uid

import inbounds as ib
from inbounds.archive.dicom.losses import (
    data_set_loss,
    frame_comments,
    frames_loss,
    has_codestream,
    is_slide,
    pydicom_refusal,
)
from inbounds.archive.dicom.rewriting import rewrite_instance
from inbounds.archive.dicom.syntaxes import HTJ2K, LOSSY_JPEG
from inbounds.image.containers.dicom.frames import Frame, decode_frames, read_all_frames, to_numpy
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import as_decode_error
from inbounds.image.containers.dicom.pixel_format import PixelModule, is_subsampled
from inbounds.image.core.encoder_input import MAX_BITS
from inbounds.image.core.registry import codec_for_format
from inbounds.image.encoding import encode_batch
from inbounds.image.errors import DecodeError
from inbounds.image.limits import DEFAULT_LIMITS
from inbounds.image.transcoding.api import transcode_batch
from inbounds.image.transcoding.from_part1 import with_comments
from inbounds.image.transcoding.trailing_data import end_of_image

ALREADY_HTJ2K = "already HTJ2K"
SLIDE = "a slide, which OpenSlide cannot read as HTJ2K; only slides=True converts it"

_OPENJPEG_MAX_BITS = 31
_SAMPLES_PER_PIXEL = {"MONOCHROME1": 1, "MONOCHROME2": 1, "PALETTE COLOR": 1, "RGB": 3, "YBR_FULL": 3}
"""The photometric interpretations that PS3.5 table 8.2.14-1 allows, besides YBR_RCT and YBR_ICT."""


@dataclass
class ConversionPlan:
    """How one instance is converted. `streams` and `error` are filled in as that is done."""

    instance: Instance
    frames: list[Frame]
    is_lossy: bool
    is_recoded: bool
    """Whether its codestreams are recoded block by block. Otherwise its samples are encoded afresh."""
    deflated_size: int | None
    """The size of the source file if Deflate compresses it. The output may not be larger."""
    streams: list[Any] = field(default_factory=list)
    error: DecodeError | None = None

    @property
    def memory_bytes(self) -> int:
        """Roughly the most memory that the conversion takes."""
        return 4 * self.instance.native_size

    @property
    def photometric(self) -> str:
        """The PhotometricInterpretation of the output."""
        first = self.frames[0]
        if not self.is_recoded or first.info is None:
            return "YBR_RCT" if first.pixel_format.photometric == "RGB" else first.pixel_format.photometric
        if first.info.colour_transform:
            return "YBR_RCT" if first.info.reversible else "YBR_ICT"
        return first.pixel_format.photometric


def plan_conversion(instance: Instance, file_size: int, slides: bool) -> ConversionPlan:
    """Plan an instance's conversion. An "unsupported" DecodeError says why a valid file is better copied."""
    with as_decode_error(instance.name):
        return _plan_conversion(instance, file_size, slides)


def _plan_conversion(instance: Instance, file_size: int, slides: bool) -> ConversionPlan:
    if reason := _reason_to_copy(instance, slides):
        raise instance.error("unsupported", reason)
    header, frames = instance.header, read_all_frames(instance, DEFAULT_LIMITS)
    streams = [frame.info for frame in frames if frame.info]
    is_lossy = instance.syntax == uid.JPEG2000 or not all(info.reversible for info in streams)
    is_jpeg_2000 = all(map(has_codestream, frames))
    can_recode = is_jpeg_2000 and not any(map(is_subsampled, streams))
    can_recode &= len({(info.colour_transform, info.reversible) for info in streams}) == 1
    can_encode = not is_lossy and header.stored <= MAX_BITS
    if len({frame.pixel_format.photometric for frame in frames}) > 1:
        raise instance.error("unsupported", "its frames are in different colour spaces")
    if _SAMPLES_PER_PIXEL.get(frames[0].pixel_format.photometric) != header.samples:
        raise instance.error("unsupported", f"HTJ2K may not hold {header.photometric} with {header}")
    if not can_recode and not can_encode:
        raise instance.error("unsupported", _why_not_codable(header, frames, is_lossy))
    if reason := frames_loss(instance, frames):
        raise instance.error("unsupported", reason)
    agrees = all((info.bits, info.signed) == (header.stored, header.signed) for info in streams)
    is_recoded = can_recode and (agrees or not can_encode)
    deflated_size = file_size if instance.syntax == uid.DeflatedExplicitVRLittleEndian else None
    return ConversionPlan(instance, frames, is_lossy, is_recoded, deflated_size)


def _reason_to_copy(instance: Instance, slides: bool) -> str | None:
    """Return why the data set alone rules out a conversion, or None if it does not."""
    if instance.keyword is None:
        return "DICOM without pixel data"
    if instance.syntax in HTJ2K:
        return ALREADY_HTJ2K
    if instance.syntax in LOSSY_JPEG:
        return "lossy JPEG in DICOM, which would only grow"
    if not instance.is_native and instance.codec is None:
        return f"the transfer syntax is {instance.syntax.name}"
    if is_slide(instance) and not slides:
        return SLIDE
    header = instance.header
    if instance.keyword != "PixelData":
        return "HTJ2K may not hold floating-point samples"
    if reason := data_set_loss(instance):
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


def _why_not_codable(header: PixelModule, frames: list[Frame], is_lossy: bool) -> str:
    """Return why the frames can be neither recoded nor encoded afresh."""
    if not is_lossy:
        return f"it has {header.stored} bits stored, and the encoder takes {MAX_BITS}"
    if other := next((frame.info for frame in frames if not has_codestream(frame)), None):
        return f"lossy {codec_for_format(other.format).title} in DICOM, which would only grow"
    return "its lossy frames are subsampled or unlike each other, so they would only grow"


def convert_instances(plans: Sequence[ConversionPlan], device: str) -> list[bytes | DecodeError]:
    """Return the converted file for each plan, or the error that prevented it."""
    _encode([plan for plan in plans if not plan.is_recoded], device)
    _recode([plan for plan in plans if plan.is_recoded], device)
    return list(map(_assemble_file, plans))


def _assemble_file(plan: ConversionPlan) -> bytes | DecodeError:
    syntax = uid.HTJ2K if plan.is_lossy else uid.HTJ2KLossless
    try:
        if plan.error:
            return plan.error
        file = rewrite_instance(plan.instance, plan.streams, syntax, plan.photometric)
        reason = _growth(plan, file) or pydicom_refusal(file)
        return plan.instance.error("unsupported", reason) if reason else file
    except DecodeError as error:
        return error
    finally:
        plan.streams = []


def _growth(plan: ConversionPlan, file: bytes) -> str | None:
    """Return a reason to copy a deflated file that is smaller than its conversion, or None."""
    if plan.deflated_size is None or len(file) <= plan.deflated_size:
        return None
    return f"deflated DICOM, which would grow from {plan.deflated_size:,} to {len(file):,} bytes"


def _recode(plans: list[ConversionPlan], device: str) -> None:
    """Recode JPEG 2000 Part 1 frames as HTJ2K, keeping their wavelet coefficients."""
    for plan in plans:
        if reason := _why_not_recodable(plan):
            plan.error = plan.instance.error("unsupported", reason)
    plans = [plan for plan in plans if not plan.error]
    sources = [frame.data[: end_of_image(frame.data)] for plan in plans for frame in plan.frames]
    results = iter(transcode_batch(sources, "htj2k", device, "return") if sources else ())
    for plan in plans:
        plan.streams = list(itertools.islice(results, len(plan.frames)))
        plan.error = _first_error(plan.frames, plan.streams)


def _why_not_recodable(plan: ConversionPlan) -> str | None:
    """Return why pydicom would misread the recoded frames, which keep their depths and signs, or None."""
    formats = {
        (each.bits, each.signed) for frame in plan.frames if frame.info for each in frame.info.components
    }
    if len(formats) > 1:
        return "its frames or their components differ in depth or sign, which DICOM cannot describe"
    if (bits := min(formats)[0]) > (allocated := plan.instance.header.allocated):
        return f"its frames have {bits} bits, which do not fit BitsAllocated {allocated}"
    if bits > _OPENJPEG_MAX_BITS:
        return f"its frames have {bits} bits, and OpenJPEG, which pydicom uses, reads {_OPENJPEG_MAX_BITS}"
    return None


def _first_error(frames: list[Frame], results: list[Any]) -> DecodeError | None:
    failed = (
        frame.frame_error(result)
        for frame, result in zip(frames, results, strict=True)
        if isinstance(result, DecodeError)
    )
    return next(failed, None)


def _encode(plans: list[ConversionPlan], device: str) -> None:
    """Decode the frames and encode their samples losslessly, in one batch for each depth and transform."""
    decoded = iter(decode_frames([frame for plan in plans for frame in plan.frames], device, DEFAULT_LIMITS))
    groups = defaultdict(list)
    for plan in plans:
        samples = list(itertools.islice(decoded, len(plan.frames)))
        plan.error = next((error for error in samples if isinstance(error, DecodeError)), None)
        if not plan.error and (values := _stored_values(plan, samples)) is not None:
            key = plan.instance.header.stored, plan.photometric == "YBR_RCT"
            groups[key].append((plan, ib.to_device(values, device)))
    for (bits, has_transform), members in groups.items():
        images = [image for _, values in members for image in values]
        streams = iter(encode_batch(images, "htj2k", bits=bits, colour_transform=has_transform))
        for plan, _ in members:
            plan.streams = [with_comments(next(streams), frame_comments(frame)) for frame in plan.frames]


def _stored_values(plan: ConversionPlan, decoded: list[Any]) -> Any:
    """Return the stored values of all of a plan's frames as one array.

    If they do not fit BitsStored, return None and change the plan: JPEG 2000 frames are recoded instead, and
    any other instance gets an error that has it copied.
    """
    header, values = plan.instance.header, []
    for frame, samples in zip(plan.frames, map(to_numpy, decoded), strict=True):
        wanted = frame.pixel_format._replace(bits=header.stored)
        values.append(frame.pixel_format.values(samples))
        is_jpeg_2000 = has_codestream(frame)
        width = frame.info.bits if frame.info else header.allocated
        # Some readers take a JPEG 2000 sample at its coded depth, and others at BitsStored.
        readers_agree = not is_jpeg_2000 or np.array_equal(
            values[-1], _wrap_to_depth(samples, width, header.signed)
        )
        loses_nothing = is_jpeg_2000 or _unused_bits_are_plain(
            samples, values[-1], frame.pixel_format.bits, width
        )
        if wanted.fits(values[-1]) and readers_agree and loses_nothing:
            continue
        if is_jpeg_2000:
            plan.is_recoded = True
        else:
            plan.error = plan.instance.error(
                "unsupported", "the bits above BitsStored hold data, such as an overlay"
            )
        return None
    # The values go to the device in the narrowest type, which `encode` would pack them to anyway.
    joined = np.stack(values).astype(f"{'ui'[header.signed]}{1 if header.stored <= 8 else 2}", copy=False)
    return joined.reshape(len(values), header.rows, header.columns, *[3][: header.samples - 1])


def _wrap_to_depth(samples: Any, bits: int, signed: bool) -> Any:
    """Return the low `bits` of each sample, sign-extended if `signed`."""
    sign = signed << bits - 1
    return (samples.astype(np.int64) + sign & (1 << bits) - 1) - sign


def _unused_bits_are_plain(samples: Any, values: Any, bits: int, width: int) -> bool:
    """Return whether the bits from `bits` up to `width` are always 0, or always copies of the sign."""
    unused = samples.view(f"u{samples.itemsize}") >> bits
    ones = (1 << max(width - bits, 0)) - 1
    return not unused.any() or np.array_equal(unused & ones, (values < 0).astype(unused.dtype) * ones)
