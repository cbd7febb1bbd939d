"""Chooses how the metadata of a file of one of our own codecs or containers is read."""

from inbounds.convert.metadata import jpeg, jpeg2000, png, tiff
from inbounds.convert.metadata.model import Metadata
from inbounds.image.core.registry import codec_for_format
from inbounds.image.io.source import ByteSource
from inbounds.image.metadata import ImageInfo

_OTHER_METADATA = {"dicom": ["its DICOM elements"], "tiff": ["its other tags"]}
"""What no output gets of a container's frame. DICOM's elements identify a patient."""


def read(source: ByteSource, info: ImageInfo, frame: int = 0) -> Metadata:
    codec = codec_for_format(info.format).name
    if codec in ("jpeg", "jpegls"):
        return jpeg.read(source.read(0, source.size), info)
    if codec == "jpeg2000":
        return jpeg2000.read(source, info)
    if codec == "png":
        return png.read(source.read(0, source.size), info)
    if codec == "tiff" and not frame:
        return tiff.read_source(source)
    dropped = [f"its {box.type!a} block" for box in info.boxes] + _OTHER_METADATA.get(codec, [])
    return Metadata(info.icc_profile or b"", info.exif or b"", dropped=dropped)


def channel_depths(source: ByteSource, info: ImageInfo) -> tuple[int, ...]:
    """Return the bit depth of each channel that `decode` gives."""
    if codec_for_format(info.format).name == "jpeg2000":
        return tuple(depth for _, depth in jpeg2000.channel_definitions(source, info))
    return (max(info.bits, 8) if info.format == "png" else info.bits,) * info.channels
