"""The metadata of a JPEG or JPEG 2000 file."""

from inbounds.convert.metadata import jpeg, jpeg2000
from inbounds.convert.metadata.model import Metadata
from inbounds.image.metadata import ImageInfo


def read(data: bytes, info: ImageInfo, is_whole: bool = True) -> Metadata:
    """Unless `is_whole`, the data may be only the start of a JPEG 2000 file."""
    if info.format == "jpeg":
        return jpeg.read(data, info)
    metadata = jpeg2000.read(data, info)
    if is_whole:
        jpeg2000.add_codestream_metadata(metadata, data)
    return metadata


def channel_depths(head: bytes, info: ImageInfo) -> tuple[int, ...]:
    """The bits of each channel that `decode` gives."""
    return tuple(depth for _, depth in jpeg2000.channel_definitions(head, info))
