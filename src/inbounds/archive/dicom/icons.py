"""Decompresses a file's icons, which would otherwise have to be in its new transfer syntax."""

from typing import Any

from pydicom import uid

from inbounds.archive.dicom import tags
from inbounds.archive.dicom.elements import compressed_icons, pad_to_even
from inbounds.archive.dicom.stored_image import describe_image, pack_frames
from inbounds.archive.dicom.values import stored_values
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.image.containers.dicom.frames import read_all_frames
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.core.shape import dtype_for


def decompress_icons(file: Any, syntax: uid.UID) -> None:
    for dataset in compressed_icons(file):
        image = Instance(dataset, None, syntax)
        frames = read_all_frames(image, DEFAULT_LIMITS)
        dtype = dtype_for(image.header.allocated, image.header.signed)
        rows, errors, _ = stored_values(describe_image(image, frames), pack_frames(frames), dtype, "cpu")
        if errors:
            raise errors[0]
        dataset.PhotometricInterpretation = frames[0].pixel_format.photometric
        if image.header.samples > 1:
            dataset.PlanarConfiguration = 0
        dataset.add_new(
            tags.PIXEL_DATA, "OB" if image.header.allocated == 8 else "OW", pad_to_even(rows.tobytes())
        )
