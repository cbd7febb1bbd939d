"""Metadata in a form that belongs to no file format, and the rule for what an output may omit."""

import enum
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import inbounds as ib
from inbounds.convert.metadata.labelled_text import split_label
from inbounds.image.exif import exif_with, orientation_of
from inbounds.image.metadata import Box
from inbounds.image.transcoding.trailing_data import may_be_picture, unless_padding


class FormatError(ib.Error):
    """A source cannot be read, or the output's format cannot hold it."""


class ExtraSample(enum.IntEnum):
    """The role of a channel after the colour channels. The values are those of TIFF's ExtraSamples tag."""

    UNSPECIFIED = 0
    PREMULTIPLIED_ALPHA = 1
    ALPHA = 2


class Density(NamedTuple):
    """Pixels per inch, horizontally and vertically, or else only their aspect ratio."""

    x: float
    y: float
    is_per_inch: bool = True
    """If this is false, only the ratio of `x` to `y` has a meaning."""


class MetadataKind(enum.Enum):
    """A kind of metadata that some formats can hold. Each value is its name in messages."""

    PROFILE = "its colour profile"
    ORIENTATION = "its orientation"
    PREMULTIPLIED = "the mark that its alpha is premultiplied"
    MIN_IS_WHITE = "the mark that its least value is white"
    EXIF = "its Exif"
    XMP = "its XMP"
    DENSITY = "its resolution"
    COMMENTS = "its comments"
    GEOREFERENCING = "its georeferencing"
    NODATA = "its no-data value for GDAL"
    SCALES = "its bands' scales and offsets for GDAL"
    SEGMENTS = "its application segments"
    XML = "its XML"
    BOXES = "its other boxes"


GDAL_KINDS = {MetadataKind.NODATA, MetadataKind.SCALES}
"""These travel as comments, but GDAL finds them only in a TIFF file."""
_AFFECT_APPEARANCE = (
    MetadataKind.PROFILE,
    MetadataKind.ORIENTATION,
    MetadataKind.PREMULTIPLIED,
    MetadataKind.MIN_IS_WHITE,
)


@dataclass
class Metadata:
    """Everything that a file holds besides the samples of its first image."""

    profile: bytes = b""
    exif: bytes = b""
    xmp: bytes = b""
    density: Density | None = None
    comments: list[bytes] = field(default_factory=list)
    geotiff_tags: list[tuple[Any, ...]] = field(default_factory=list)
    segments: list[bytes] = field(default_factory=list)
    """JPEG segments that no other field holds, each with its marker and length."""
    xml: list[bytes] = field(default_factory=list)
    """XML documents other than XMP, such as OME-XML."""
    boxes: list[Box] = field(default_factory=list)
    """JPEG 2000 boxes that no other field holds."""
    extra_samples: tuple[ExtraSample, ...] | None = None
    """The roles of the channels after the colour channels, or None if the source does not give them."""
    is_cmyk: bool = False
    """Whether the colour channels of an image to be encoded are inks, with 0 for none."""
    min_is_white: bool = False
    """Whether the samples are grey that is shown with its least value as white."""
    further_images: list[str] = field(default_factory=list)
    """Descriptions of the source's other pages, frames or images, which no output holds."""
    color_encodings: list[str] = field(default_factory=list)
    """Descriptions of what decides how the samples look, but which no output can express."""
    dropped: list[str] = field(default_factory=list)
    """Descriptions of everything else that no output holds."""

    @property
    def orientation(self) -> int:
        return orientation_of(self.exif, self.xmp)

    def tiff_text(self, tag: str) -> bytes:
        """Return the text of a TIFF tag that travels as a comment, or nothing."""
        texts = (split_label("TIFF", comment) for comment in self.comments)
        return next((text for key, text in texts if key == tag), b"")

    def add_trailing_data(self, data: bytes) -> None:
        """Record the bytes that follow the end of the image. Padding does not count."""
        if may_be_picture(data):
            self.further_images.append(f"the {len(data):,} bytes after its end (perhaps another picture)")
        elif unless_padding(data):
            self.dropped.append("a few bytes after its end")

    def kinds(self) -> list[MetadataKind]:
        """Return the kinds of metadata that are present."""
        present = {
            MetadataKind.PROFILE: self.profile,
            MetadataKind.ORIENTATION: self.orientation != 1,
            MetadataKind.PREMULTIPLIED: ExtraSample.PREMULTIPLIED_ALPHA in (self.extra_samples or ()),
            MetadataKind.MIN_IS_WHITE: self.min_is_white,
            MetadataKind.EXIF: self.exif not in (b"", exif_with(self.orientation)),
            MetadataKind.XMP: self.xmp,
            MetadataKind.DENSITY: self.density,
            MetadataKind.COMMENTS: self.comments,
            MetadataKind.GEOREFERENCING: self.geotiff_tags,
            MetadataKind.NODATA: self.tiff_text("GDAL_NODATA"),
            MetadataKind.SCALES: re.search(rb'role="(scale|offset)"', self.tiff_text("GDAL_METADATA")),
            MetadataKind.SEGMENTS: self.segments,
            MetadataKind.XML: self.xml,
            MetadataKind.BOXES: self.boxes,
        }
        return [kind for kind, value in present.items() if value]

    def check_omissions(self, supported: set[MetadataKind], is_array: bool = False) -> str:
        """Return, in words, what an output omits if it can hold only the `supported` kinds.

        It is a FormatError to lose an image, or to change how the image looks. An array has no look: it holds
        the samples that `image.decode` returns, so for an array only a lost image is an error.
        """
        lost = [kind for kind in self.kinds() if kind not in supported]
        appearance = self.color_encodings + [kind.value for kind in lost if kind in _AFFECT_APPEARANCE]
        if essential := self.further_images + ([] if is_array else appearance):
            raise FormatError(f"{_join_names(essential)} would be lost; --pixels-only accepts that")
        return _join_names(self.color_encodings + [kind.value for kind in lost] + self.dropped)

    def exif_for(self, supported: set[MetadataKind]) -> bytes:
        """Return all the Exif data if the output can hold it, and otherwise only the orientation."""
        if MetadataKind.EXIF in supported:
            return self.exif
        return exif_with(self.orientation) if self.orientation != 1 else b""


def _join_names(names: list[str]) -> str:
    *others, last = list(dict.fromkeys(names)) or [""]
    return f"{', '.join(others)} and {last}" if others else last
