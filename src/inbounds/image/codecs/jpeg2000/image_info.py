"""Builds the `ImageInfo` of a JPEG 2000 file whose headers have been parsed."""

import functools
from collections.abc import Iterator
from typing import Any, Literal

from inbounds.image.codecs.jpeg2000.codestream.boxes import UPSAMPLING_UUID
from inbounds.image.codecs.jpeg2000.codestream.parameters import Progression
from inbounds.image.codecs.jpeg2000.codestream.siz import COMPONENTS_AT
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.jp2 import EXIF_UUID, BoxDepthError, leaf_boxes
from inbounds.image.core.decoder import DecodeJob
from inbounds.image.core.photometric import ColorEvidence
from inbounds.image.metadata import Box, ComponentInfo, ImageInfo

_CONTAINERS: dict[int, Literal["jph", "jpx"] | None] = {
    0: None,
    int.from_bytes(b"jph "): "jph",
    int.from_bytes(b"jpx "): "jpx",
}
_SPACES = {
    12: "CMYK",
    13: "YCCK",
    14: "CIELab",
    16: "sRGB",
    17: "grey",
    18: "sYCC",
    20: "e-sRGB",
    21: "ROMM-RGB",
    24: "e-sYCC",
}
_INTERPRETED = {"jP  ", "ftyp", "ihdr", "bpcc", "colr", "pclr", "cmap", "cdef", "jp2c"}
_ICC_METHODS = (2, 3)
_OPACITIES = (1, 2)


def components_in(area: tuple[int, ...], data: Any, info: Any) -> tuple[ComponentInfo, ...]:
    """Return the file's components, with their sizes in this part of the reference grid."""
    x0, y0, x1, y1 = area
    at = info["siz"]["at"] + COMPONENTS_AT
    fields = bytes(data[at : at + 3 * info["siz"]["components"]])
    return tuple(
        ComponentInfo(-x0 // dx - -x1 // dx, -y0 // dy - -y1 // dy, (ssiz & 0x7F) + 1, ssiz >= 0x80, (dx, dy))
        for ssiz, dx, dy in zip(fields[0::3], fields[1::3], fields[2::3], strict=True)
    )


def describe(job: DecodeJob, index: int, info: Any) -> ImageInfo:
    x0, y0, x1, y1 = info["siz"]["area"].item()
    tx0, ty0, tx1, ty1 = info["siz"]["first_tile"].item()
    xcb, ycb = info["code_blocks"].item()
    style, container = info["style"], info["container"]
    components = components_in((x0, y0, x1, y1), job.files.contents[index], info)

    found = list(_boxes(job, index, container)) if container["codestream"]["start"] else []
    colors = [box for box in found if box.type == "colr" and len(box.data) > 3]
    colors.sort(key=lambda box: box.offset != container["colr_box"])
    profile = next((box.data[3:] for box in colors if box.data[0] in _ICC_METHODS), None)
    kinds = [
        box.data[at : at + 2] for box in found if box.type == "cdef" for at in range(4, len(box.data), 6)
    ]
    exif = next((box.data for box in found if box.type == "uuid" and box.data.startswith(EXIF_UUID)), None)
    has_jpeg_inks = int(info["channels"]) >= 4 and any(
        box.type == "uuid" and box.data.startswith(UPSAMPLING_UUID) for box in found
    )
    space = int(container["color_space"])
    return ImageInfo(
        format="htj2k" if info["is_ht"] else "j2k",
        container=_CONTAINERS.get(int(container["brand"]), "jp2"),
        width=x1 - x0,
        height=y1 - y0,
        components=components,
        origin=(x0, y0),
        tiles=((tx0 - x1) // (tx1 - tx0)) * ((ty0 - y1) // (ty1 - ty0)),
        tile_size=(tx1 - tx0, ty1 - ty0),
        levels=int(info["levels"]),
        reversible=bool(info["reversible"]),
        colour_transform=bool(style["mct"]),
        progression=Progression(style["progression"]).name,
        layers=int(style["layers"]),
        block_size=(1 << xcb, 1 << ycb),
        channels=int(info["channels"]),
        has_palette=bool(container["palette"]["end"]),
        has_alpha=any(int.from_bytes(kind) in _OPACITIES for kind in kinds),
        colour_space=_SPACES.get(space, f"enumerated {space}") if space >= 0 else "ICC" if profile else None,
        icc_profile=profile,
        boxes=tuple(box for box in found if box.type not in _INTERPRETED),
        exif=exif and exif[len(EXIF_UUID) :].removeprefix(b"Exif\0\0"),
        _evidence=int(info["evidence"]) | ColorEvidence.JPEG_INKS * has_jpeg_inks,
        _codestream=container["codestream"].item(),
        _palette=container["palette"].item(),
    )


def _boxes(job: DecodeJob, index: int, container: Any) -> Iterator[Box]:
    """Yield every box that is not a superbox. A codestream's box has no data."""
    files, codestream = job.files, (int(container["codestream_box"]), int(container["codestream"]["end"]))
    read = functools.partial(files.read, index)
    try:
        for kind, start, body, end in leaf_boxes(
            read, len(files.contents[index]), codestream, job.limits.box_depth
        ):
            yield Box(kind.decode("latin-1"), start, b"" if kind == b"jp2c" else read(body, end))
    except BoxDepthError as error:
        job.error_codes[index], job.offsets[index] = Jpeg2000Error.BOX_DEPTH, error.args[0]
        raise job.error(index) from None
