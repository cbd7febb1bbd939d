"""Chooses how the metadata of a file of one of our own codecs is read."""

from inbounds.convert.metadata import jpeg, jpeg2000
from inbounds.convert.metadata.model import Metadata
from inbounds.image.core.registry import codec_for_format
from inbounds.image.metadata import ImageInfo


def read(data: bytes, info: ImageInfo, is_whole: bool = True) -> Metadata:
    """Return a file's metadata. Unless `is_whole`, the data may be only the start of a JPEG 2000 file."""
    codec = codec_for_format(info.format).name
    if codec == "jpeg":
        return jpeg.read(data, info)
    if codec == "jpeg2000":
        metadata = jpeg2000.read(data, info)
        if is_whole:
            jpeg2000.add_codestream_metadata(metadata, data)
        return metadata
    dropped = [f"its {box.type!a} block" for box in info.boxes]
    return Metadata(info.icc_profile or b"", info.exif or b"", dropped=dropped)


def channel_depths(head: bytes, info: ImageInfo) -> tuple[int, ...]:
    """Return the bit depth of each channel that `decode` gives."""
    if codec_for_format(info.format).name == "jpeg2000":
        return tuple(depth for _, depth in jpeg2000.channel_definitions(head, info))
    return (info.bits,) * info.channels
