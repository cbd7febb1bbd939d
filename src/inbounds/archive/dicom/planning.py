"""The rules that decide how a DICOM file is converted, or why it is better copied."""

from typing import NamedTuple

from pydicom import uid

from inbounds.archive.dicom.directory_records import is_dicomdir
from inbounds.archive.dicom.instances import ParsedInstance
from inbounds.archive.dicom.losses import data_set_loss, frames_loss, has_codestream, is_slide
from inbounds.archive.dicom.syntaxes import HTJ2K, LOSSY_JPEG, UNCOMPRESSED
from inbounds.image.containers.dicom.frames import Frame
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.pixel_format import PixelModule, is_subsampled
from inbounds.image.core.encoder_input import MAX_BITS
from inbounds.image.core.registry import codec_for_format

DICOMDIR = "a DICOMDIR, without the files that it lists"
BITS_HOLD_DATA = "the bits above BitsStored hold data, such as an overlay"
_ALREADY_HTJ2K, _ALREADY_UNCOMPRESSED = "already HTJ2K", "already uncompressed"
_SLIDE = "a slide, which OpenSlide cannot read as HTJ2K; only slides=True converts it"
_LARGE_SLIDE = "a slide, which would grow many times; only slides=True converts it"
HARMLESS_REASONS = _ALREADY_HTJ2K, _ALREADY_UNCOMPRESSED, _SLIDE, _LARGE_SLIDE
"""The reasons for a copy that do not mean that an earlier conversion has lost something."""

_OPENJPEG_MAX_BITS, _MAX_VALUE_BYTES = 31, 0xFFFFFFFE
_SAMPLES_PER_PIXEL = {"MONOCHROME1": 1, "MONOCHROME2": 1, "PALETTE COLOR": 1, "RGB": 3, "YBR_FULL": 3}
"""The photometric interpretations that PS3.5 table 8.2.14-1 allows, besides YBR_RCT and YBR_ICT."""


class ConversionPlan(NamedTuple):
    """How the files of one kind are converted."""

    syntax: uid.UID
    """The transfer syntax of the outputs."""
    photometric: str
    """The PhotometricInterpretation of an output that is made from the samples."""
    is_recoded: bool = False
    """Whether the codestreams are recoded block by block, and not decoded."""
    recoded_photometric: str = ""
    recoding_obstacle: str | None = None
    """Why the codestreams cannot be recoded, as they also are if a file's samples do not fit BitsStored."""


def plan_conversion(file: ParsedInstance, slides: bool, decompress: bool) -> ConversionPlan | str:
    """Return the plan for a file, or why it is better copied. A damaged file raises a DecodeError."""
    instance = file.instance
    if reason := _reason_to_copy(instance, slides, decompress):
        return reason
    header, frames = instance.header, file.stored_frames
    target, photometric = "uncompressed DICOM" if decompress else "HTJ2K", frames[0].pixel_format.photometric
    if len({frame.pixel_format.photometric for frame in frames}) > 1:
        return "its frames are in different colour spaces"
    if _SAMPLES_PER_PIXEL.get(photometric) != header.samples:
        return f"{target} may not hold {header.photometric} with {header}"
    if not decompress:
        return _plan_htj2k(instance, frames)
    if len(frames) * instance.storage.frame_bytes > _MAX_VALUE_BYTES:
        return "uncompressed DICOM may not hold more than 4 GiB of samples"
    return frames_loss(instance, frames) or ConversionPlan(uid.ExplicitVRLittleEndian, photometric)


def _plan_htj2k(instance: Instance, frames: list[Frame]) -> ConversionPlan | str:
    header, streams = instance.header, [frame.info for frame in frames if frame.info]
    is_lossy = instance.syntax == uid.JPEG2000 or not all(info.reversible for info in streams)
    is_jpeg_2000, has_subsampling = all(map(has_codestream, frames)), any(map(is_subsampled, streams))
    can_recode = is_jpeg_2000 and not has_subsampling
    can_recode &= len({(info.colour_transform, info.reversible) for info in streams}) == 1
    can_encode = not is_lossy and header.stored <= MAX_BITS
    if not can_recode and not can_encode:
        return _why_not_codable(header, frames, is_lossy)
    if reason := frames_loss(instance, frames):
        return reason
    if has_subsampling:
        return "its frames are subsampled, which HTJ2K in DICOM may not be"
    photometric = frames[0].pixel_format.photometric
    plan = ConversionPlan(
        uid.HTJ2K if is_lossy else uid.HTJ2KLossless, "YBR_RCT" if photometric == "RGB" else photometric
    )
    if not is_jpeg_2000:
        return plan._replace(recoding_obstacle=BITS_HOLD_DATA)
    if streams[0].colour_transform:
        photometric = "YBR_RCT" if streams[0].reversible else "YBR_ICT"
    agrees = all((info.bits, info.signed) == (header.stored, header.signed) for info in streams)
    is_recoded, obstacle = can_recode and (agrees or not can_encode), _why_not_recodable(header, frames)
    if is_recoded and obstacle:
        return obstacle
    return plan._replace(is_recoded=is_recoded, recoded_photometric=photometric, recoding_obstacle=obstacle)


def _reason_to_copy(instance: Instance, slides: bool, decompress: bool) -> str | None:
    """Return why the data set alone rules out a conversion, or None if it does not."""
    if is_dicomdir(instance):
        return DICOMDIR
    if instance.keyword is None:
        return "DICOM without pixel data" + ", although it describes an image" * instance.expects_pixels
    if instance.syntax in (UNCOMPRESSED if decompress else HTJ2K):
        return _ALREADY_UNCOMPRESSED if decompress else _ALREADY_HTJ2K
    if instance.syntax in LOSSY_JPEG and not decompress:
        return "lossy JPEG in DICOM, which would only grow"
    if not instance.is_native and instance.codec is None:
        return f"the transfer syntax is {instance.syntax.name}"
    if is_slide(instance) and not slides:
        return _LARGE_SLIDE if decompress else _SLIDE
    header = instance.header
    if instance.keyword != "PixelData":
        return "floating-point samples are not converted"
    if reason := data_set_loss(instance):
        return reason
    if header.allocated % 8 or ((instance.is_native or decompress) and header.allocated.bit_count() > 1):
        return f"its samples are packed, with BitsAllocated {header.allocated}"
    if header.high_bit != header.stored - 1:
        return f"DICOM no longer allows HighBit {header.high_bit} with BitsStored {header.stored}"
    if header.signed and not header.photometric.startswith("MONOCHROME") and not decompress:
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


def _why_not_recodable(header: PixelModule, frames: list[Frame]) -> str | None:
    """Return why pydicom would misread the recoded frames, which keep their depths and signs, or None."""
    formats = {(each.bits, each.signed) for frame in frames if frame.info for each in frame.info.components}
    if len(formats) > 1:
        return "its frames or their components differ in depth or sign, which DICOM cannot describe"
    if (bits := min(formats)[0]) > header.allocated:
        return f"its frames have {bits} bits, which do not fit BitsAllocated {header.allocated}"
    if bits > _OPENJPEG_MAX_BITS:
        return f"its frames have {bits} bits, and OpenJPEG, which pydicom uses, reads {_OPENJPEG_MAX_BITS}"
    return None
