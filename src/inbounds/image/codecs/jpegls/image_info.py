"""Builds the `ImageInfo` of a JPEG-LS file whose headers have been parsed."""

import dataclasses
from typing import Any

from inbounds.image.codecs.jpegls.segments import InterleaveMode
from inbounds.image.core.app_metadata import app_segments, metadata_of
from inbounds.image.core.jpeg_family import END_OF_SPIFF_TAG, SPIFF_TAG, TRANSFORM_TAG
from inbounds.image.core.photometric import ColorEvidence
from inbounds.image.metadata import ImageInfo

_SPIFF_SPACE_AT = 18
_SPIFF_SPACES = {
    1: "YCbCr",
    3: "YCbCr",
    4: "YCbCr",
    8: "grey",
    9: "PhotoYCC",
    10: "RGB",
    12: "CMYK",
    13: "YCbCrK",
}
_WITH_ALPHA = (2, None), (2, "grey"), (4, None), (4, "RGB")
"""The channels and spaces whose last channel counts as alpha, which the format has no way to declare."""
_INTERLEAVING = {
    InterleaveMode.NONE: "not interleaved",
    InterleaveMode.LINE: "line-interleaved",
    InterleaveMode.SAMPLE: "sample-interleaved",
}


def describe(plain: ImageInfo, data: Any, details: Any) -> ImageInfo:
    """Add what is special to JPEG-LS to a description of the file's components."""
    boxes, space = [], None
    for box in app_segments(data):
        if box.type == "APP8" and box.data.startswith(SPIFF_TAG) and len(box.data) > _SPIFF_SPACE_AT:
            space = _SPIFF_SPACES.get(box.data[_SPIFF_SPACE_AT])
        if not (box.type == "APP8" and box.data.startswith((TRANSFORM_TAG, END_OF_SPIFF_TAG))):
            boxes.append(box)
    if space and plain.channels < 3:  # imagecodecs declares RGB for some grey images.
        space = "grey"
    profile, exif, others = metadata_of(boxes)
    return dataclasses.replace(
        plain,
        reversible=not details["near"],
        colour_transform=bool(details["color_transform"]),
        progression=_INTERLEAVING[details["interleave_mode"]],
        has_alpha=(plain.channels, space) in _WITH_ALPHA,
        colour_space=space,
        icc_profile=profile,
        boxes=others,
        exif=exif,
        restart_interval=int(details["restart_interval"]),
        _evidence=ColorEvidence.NAMED_RGB * bool(details["names_rgb"]),
    )
