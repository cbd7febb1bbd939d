"""Makes the `ImageInfo` of a surveyed file."""

import re
from collections.abc import Iterator
from typing import Any

from inbounds.image.jpeg.headers.applications import EXIF, ICC, ColourSpace
from inbounds.image.jpeg.headers.frame import ARITHMETIC, COMPONENTS_AT, HIERARCHICAL
from inbounds.image.jpeg.standard import Marker, Process
from inbounds.image.jpeg.tables import MAX_REDUCE
from inbounds.image.metadata import Box, ComponentInfo, ImageInfo

_SPACES = {
    ColourSpace.UNKNOWN: None,
    ColourSpace.GREY: "grey",
    ColourSpace.RGB: "sRGB",
    ColourSpace.YCBCR: "sYCC",
    ColourSpace.CMYK: "CMYK",
    ColourSpace.YCCK: "YCCK",
}
_SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")


def components_in(region: tuple[int, ...], reduce: int, data: Any, frame: Any) -> tuple[ComponentInfo, ...]:
    """With their sizes in this part (x0, y0, x1, y1) of the image."""
    x0, y0, x1, y1 = region
    at, most_across, most_down = (
        frame["at"] + COMPONENTS_AT,
        int(frame["most_across"]),
        int(frame["most_down"]),
    )
    components = []
    for factors in bytes(data[at + 1 : at + 3 * frame["components"] : 3]):
        across, down = divmod(factors, 16)
        width = -x0 * across // (most_across << reduce) - -x1 * across // (most_across << reduce)
        height = -y0 * down // (most_down << reduce) - -y1 * down // (most_down << reduce)
        subsampling = _ratio(most_across, across), _ratio(most_down, down)
        components.append(ComponentInfo(width, height, int(frame["precision"]), False, subsampling))
    return tuple(components)


def _ratio(most: int, factor: int) -> float:
    return most / factor if most % factor else most // factor


def describe(data: Any, summary: Any) -> ImageInfo:
    frame, boxes = summary["frame"], list(_applications(memoryview(data)))
    width, height, marker = int(frame["width"]), int(frame["height"]), int(frame["marker"])
    is_lossless = marker & 3 == Process.LOSSLESS
    parts = [box for box in boxes if box.type == "APP2" and box.data.startswith(ICC)]
    exif = [box for box in boxes if box.type == "APP1" and box.data.startswith(EXIF)][:1]
    interpreted = {box.offset for box in parts + exif}
    return ImageInfo(
        format="jpeg",
        container=None,
        width=width,
        height=height,
        components=components_in((0, 0, width, height), 0, data, frame),
        origin=(0, 0),
        tiles=1,
        tile_size=(width, height),
        levels=0 if is_lossless else MAX_REDUCE,
        reversible=is_lossless,
        colour_transform=False,
        progression=_process(marker),
        layers=1,
        block_size=(1, 1) if is_lossless else (8, 8),
        channels=int(frame["components"]),
        has_palette=False,
        has_alpha=False,
        colour_space=_SPACES[summary["colour_space"]],
        icc_profile=_joined_profile([part.data[len(ICC) :] for part in parts]),
        boxes=tuple(box for box in boxes if box.offset not in interpreted),
        exif=exif[0].data[len(EXIF) :] if exif else None,
        restart_interval=int(summary["restart"]),
        _evidence=int(summary["evidence"]),
    )


def _process(marker: int) -> str:
    if marker & HIERARCHICAL:
        return "hierarchical"
    return Process(marker & 3).name.lower() + (", arithmetic" if marker & ARITHMETIC else "")


def _applications(data: memoryview) -> Iterator[Box]:
    """The application and comment segments before the first scan, which the survey has been through."""
    end = 2
    while (found := _SEGMENT.search(data, end)) and (marker := found[0][1]) != Marker.SOS:
        at = found.start()
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if Marker.APP0 <= marker <= Marker.APP15 or marker == Marker.COM:
            name = "COM" if marker == Marker.COM else f"APP{marker - Marker.APP0}"
            yield Box(name, at, bytes(data[at + 4 : end]))


def _joined_profile(parts: list[bytes]) -> bytes | None:
    """Each part starts with its number, from 1, and the number of parts. An incomplete profile is none."""
    parts = sorted(parts)
    if parts and [tuple(part[:2]) for part in parts] == [(k + 1, len(parts)) for k in range(len(parts))]:
        return b"".join(part[2:] for part in parts)
    return None
