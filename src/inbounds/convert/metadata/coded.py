"""The metadata of a JPEG or JPEG 2000 file."""

from inbounds.convert.metadata import jpeg, jpeg2000
from inbounds.convert.metadata.record import Metadata
from inbounds.image.metadata import ImageInfo


def read(data: bytes, found: ImageInfo, is_whole: bool = True) -> Metadata:
    """Unless `is_whole`, the data may be only the start of a JPEG 2000 file."""
    if found.format == "jpeg":
        return jpeg.read(data, found)
    metadata = jpeg2000.read(data, found)
    if is_whole:
        jpeg2000.add_rest(metadata, data)
    return metadata


def depths_of(head: bytes, found: ImageInfo) -> tuple[int, ...]:
    """The bits of each channel that `decode` gives."""
    return tuple(depth for _, depth in jpeg2000.channels_of(head, found))
