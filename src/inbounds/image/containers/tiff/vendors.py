"""The properties and the embedded images of a TIFF slide, by the conventions of its vendor."""

import base64
import contextlib
import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.image.containers.properties import number_text, standard_properties
from inbounds.image.containers.tiff.directories import Directories
from inbounds.image.containers.tiff.philips import philips_properties, philips_xml
from inbounds.image.containers.tiff.pyramids import Series
from inbounds.image.containers.tiff.resolution import Y_RESOLUTION, in_microns, tagged_mpp
from inbounds.image.containers.tiled import SlideLevel, TiledImage, TileFormat
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.registry import codec_for_format
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.source import ByteSource, MemorySource

_TEXT_TAGS = "Artist", "Copyright", "DateTime", "DocumentName", "HostComputer", "Make", "Model", "Software"
_RATIONAL_TAGS = "XResolution", "YResolution", "XPosition", "YPosition"
_UNITS = {1: "none", 2: "inch", 3: "centimeter"}
_VENDORS = {"is_scn": "leica", "is_bif": "ventana", "is_ndpi": "hamamatsu", "is_avs": "argos"}
_JPEG = 7


def tiff_properties(
    directories: Directories, all_series: list[Series], number: int, mpp: float | None
) -> dict[str, str]:
    """The properties of a file's series with this number and `mpp`."""
    first = directories.pages[0]
    page = all_series[number].levels()[0].keyframe
    found = _tag_properties(page)
    if (root := philips_xml(first)) is not None:  # Its description is left out, since it holds images.
        own = philips_properties(root)
        return found | {name: text for name, text in own.items() if not (number and "openslide.mpp" in name)}
    if page.description:
        comment = _unstripped(page, "ImageDescription", page.description)
        found |= dict.fromkeys(("tiff.ImageDescription", "openslide.comment"), comment)
    mpp_y = tagged_mpp(page, Y_RESOLUTION) if mpp == tagged_mpp(page) else mpp
    if first.description.startswith("Aperio"):
        fields = (each.partition("=") for each in first.description.split("|")[1:])
        found |= {f"aperio.{name.strip()}": text.strip() for name, equals, text in fields if equals}
        return found | standard_properties("aperio", mpp, mpp_y, found.get("aperio.AppMag"))
    if first.is_imagej:
        fields = (each.partition("=") for each in first.imagej_description.splitlines())
        found |= {f"imagej.{name}": text for name, equals, text in fields if equals}
    if first.is_ome:
        found |= _ome_properties(first.description, page, number, len(all_series))
        mpp_y = (
            in_microns(
                found.get("ome.Pixels.PhysicalSizeY", ""), found.get("ome.Pixels.PhysicalSizeYUnit", "µm")
            )
            or mpp_y
        )
    vendor = next((name for flag, name in _VENDORS.items() if getattr(first, flag, False)), "generic-tiff")
    return found | standard_properties(vendor, mpp, mpp_y, found.get("ome.Objective.NominalMagnification"))


def _tag_properties(page: Any) -> dict[str, str]:
    found = {"tiff.ResolutionUnit": _UNITS.get(page.resolutionunit, "unknown")}
    for name in _TEXT_TAGS:
        if isinstance(text := page.tags.valueof(name), str):
            found[f"tiff.{name}"] = _unstripped(page, name, text)
    for name in _RATIONAL_TAGS:
        with contextlib.suppress(TypeError, ValueError, ZeroDivisionError):
            numerator, denominator = page.tags.valueof(name)
            found[f"tiff.{name}"] = number_text(numerator / denominator)
    return found


def _unstripped(page: Any, name: str, text: str) -> str:
    """A tag's text with the blanks at its ends, which tifffile drops and OpenSlide keeps."""
    tag, file = page.tags[name], page.parent.filehandle
    file.seek(tag.valueoffset)
    stored = file.read(tag.count).partition(b"\0")[0]
    before, after = stored.removesuffix(stored.lstrip()), stored.removeprefix(stored.rstrip())
    return f"{before.decode()}{text.strip()}{after.decode() * (before != stored)}"


def _ome_properties(text: str, page: Any, number: int, count: int) -> dict[str, str]:
    """The attributes of one of `count` series' Image element, and of its Pixels, channels and objective."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError:
        return {}
    images = root.findall("{*}Image")
    size = f"{{*}}Pixels[@SizeY='{page.imagelength:d}'][@SizeX='{page.imagewidth:d}']"
    images = [
        each
        for each in (images[number:][:1] if len(images) == count else images)
        if each.find(size) is not None
    ]
    if len(images) != 1:
        return {}
    image, objectives = images[0], root.findall("{*}Instrument/{*}Objective")
    if (settings := image.find("{*}ObjectiveSettings")) is not None:
        objectives = [each for each in objectives if each.get("ID") == settings.get("ID")]
    elements = {"Image": image, "Pixels": image.findall(size)[0]}
    elements |= {f"Channel[{k}]": each for k, each in enumerate(image.iterfind("{*}Pixels/{*}Channel"))}
    elements |= {"Objective": objectives[0]} if len(objectives) == 1 else {}
    return {
        f"ome.{prefix}.{name}": value for prefix, each in elements.items() for name, value in each.items()
    }


class EmbeddedImage(TiledImage):
    """A JPEG file in Base64, as an image of one tile."""

    def __init__(self, text: str, name: str | None, limits: Limits) -> None:
        digits = re.sub(r"[^A-Za-z0-9+/]", "", text)
        data = base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")
        self.name, self._source = name, MemorySource(data, name)
        info = parse_headers([data], "cpu", limits, only_describe=True).describe(0)
        if isinstance(info, DecodeError):
            raise self.error(info.kind, f"an image in its XML cannot be read: {info.cause}")
        size, dtype = (info.height, info.width), np.dtype(np.uint8)
        self._format = TileFormat(StreamSpec(codec_for_format(info.format).name, None, dtype), info.channels)
        self.levels = (SlideLevel(*size, info.channels, dtype, *size, 1, _JPEG, 1, info.photometric),)

    def tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        return self._format

    def locate(self, level: int, page: int, tiles: ib.Array) -> tuple[ByteSource, ib.Array, ib.Array]:
        return self._source, np.zeros_like(tiles), np.full_like(tiles, self._source.size)

    def close(self) -> None:
        """Do nothing, since it is in memory."""
