"""Builds the `ImageInfo` of a JPEG file whose headers have been parsed."""

from typing import Any

from inbounds.image.codecs.jpeg.descriptors import MAX_REDUCE
from inbounds.image.codecs.jpeg.headers.app_segments import JpegColorSpace
from inbounds.image.codecs.jpeg.headers.frame import ARITHMETIC, COMPONENTS_AT, HIERARCHICAL
from inbounds.image.codecs.jpeg.standard import Process
from inbounds.image.core.app_metadata import app_segments, metadata_of
from inbounds.image.core.photometric import ColorEvidence
from inbounds.image.metadata import ComponentInfo, ImageInfo

_SPACES = {
    JpegColorSpace.UNKNOWN: None,
    JpegColorSpace.GREY: "grey",
    JpegColorSpace.RGB: "sRGB",
    JpegColorSpace.YCBCR: "sYCC",
    JpegColorSpace.CMYK: "CMYK",
    JpegColorSpace.YCCK: "YCCK",
}


def components_in(region: tuple[int, ...], reduce: int, data: Any, frame: Any) -> tuple[ComponentInfo, ...]:
    """Return the frame's components, with their sizes in the region (x0, y0, x1, y1) of the image."""
    x0, y0, x1, y1 = region
    at = frame["at"] + COMPONENTS_AT
    max_h_factor = int(frame["max_h_factor"])
    max_v_factor = int(frame["max_v_factor"])
    components = []
    for factors in bytes(data[at + 1 : at + 3 * frame["components"] : 3]):
        across, down = divmod(factors, 16)
        width = -x0 * across // (max_h_factor << reduce) - -x1 * across // (max_h_factor << reduce)
        height = -y0 * down // (max_v_factor << reduce) - -y1 * down // (max_v_factor << reduce)
        subsampling = _subsampling_ratio(max_h_factor, across), _subsampling_ratio(max_v_factor, down)
        components.append(ComponentInfo(width, height, int(frame["precision"]), False, subsampling))
    return tuple(components)


def _subsampling_ratio(most: int, factor: int) -> float:
    return most / factor if most % factor else most // factor


def describe(data: Any, info: Any) -> ImageInfo:
    frame, boxes = info["frame"], list(app_segments(data))
    width, height, marker = int(frame["width"]), int(frame["height"]), int(frame["marker"])
    is_lossless = marker & 3 == Process.LOSSLESS
    profile, exif, others = metadata_of(boxes)
    return ImageInfo(
        format="jpeg",
        container=None,
        width=width,
        height=height,
        components=components_in((0, 0, width, height), 0, data, frame),
        tile_size=(width, height),
        levels=0 if is_lossless else MAX_REDUCE,
        reversible=is_lossless,
        progression=_process_name(marker),
        block_size=(1, 1) if is_lossless else (8, 8),
        channels=int(frame["components"]),
        colour_space=_SPACES[info["color_space"]],
        icc_profile=profile,
        boxes=others,
        exif=exif,
        restart_interval=int(info["restart_interval"]),
        _evidence=int(info["evidence"]) | ColorEvidence.JPEG_INKS * (int(frame["components"]) >= 4),
    )


def _process_name(marker: int) -> str:
    if marker & HIERARCHICAL:
        return "hierarchical"
    return Process(marker & 3).name.lower() + (", arithmetic" if marker & ARITHMETIC else "")
