"""Metadata in a form that belongs to no format, and what becomes of the parts that an output cannot hold."""

import enum
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import inbounds as ib
from inbounds.image.exif import exif_with, orientation_of
from inbounds.image.metadata import Box
from inbounds.image.transcoding.trailing_data import may_be_picture, unless_padding


class FormatError(ib.Error):
    """A format cannot hold an image."""


class Extra(enum.IntEnum):
    """What a channel after the colours is. The numbers are those of TIFF's ExtraSamples."""

    UNSPECIFIED = 0
    PREMULTIPLIED_ALPHA = 1
    ALPHA = 2


class Density(NamedTuple):
    across: float
    down: float
    is_per_inch: bool = True
    """Otherwise only the ratio counts."""


class Item(enum.Enum):
    """A kind of metadata, with its name in messages."""

    PROFILE = "its colour profile"
    ORIENTATION = "its orientation"
    PREMULTIPLIED = "the mark that its alpha is premultiplied"
    EXIF = "its Exif"
    XMP = "its XMP"
    DENSITY = "its resolution"
    COMMENTS = "its comments"
    GEOREFERENCING = "its georeferencing"
    SEGMENTS = "its application segments"
    BOXES = "its other boxes"


_VITAL = Item.PROFILE, Item.ORIENTATION, Item.PREMULTIPLIED


@dataclass
class Metadata:
    profile: bytes = b""
    exif: bytes = b""
    xmp: bytes = b""
    density: Density | None = None
    comments: list[bytes] = field(default_factory=list)
    geotiff_tags: list[tuple[Any, ...]] = field(default_factory=list)
    segments: list[bytes] = field(default_factory=list)
    """Whole JPEG segments of other kinds."""
    boxes: list[Box] = field(default_factory=list)
    """JPEG 2000 boxes of other kinds."""
    extras: tuple[Extra, ...] | None = None
    """The channels after the colours, if the source says."""
    vital: list[str] = field(default_factory=list)
    """The names of what no output holds, and whose loss would drop a picture or change how it looks."""
    minor: list[str] = field(default_factory=list)
    """The names of what else no output holds."""

    @property
    def orientation(self) -> int:
        return orientation_of(self.exif)

    def add_trailing_data(self, data: bytes) -> None:
        if may_be_picture(data):
            self.vital.append(f"the {len(data):,} bytes after its end (perhaps another picture)")
        elif unless_padding(data):
            self.minor.append("a few bytes after its end")

    def items(self) -> list[Item]:
        present = {
            Item.PROFILE: self.profile,
            Item.ORIENTATION: self.orientation != 1,
            Item.PREMULTIPLIED: Extra.PREMULTIPLIED_ALPHA in (self.extras or ()),
            Item.EXIF: self.exif not in (b"", exif_with(self.orientation)),
            Item.XMP: self.xmp,
            Item.DENSITY: self.density,
            Item.COMMENTS: self.comments,
            Item.GEOREFERENCING: self.geotiff_tags,
            Item.SEGMENTS: self.segments,
            Item.BOXES: self.boxes,
        }
        return [item for item, value in present.items() if value]

    def left_out(self, held: set[Item], is_array: bool = False) -> str:
        """Names what an output that holds these items lacks. If that changes what is seen, it is an error.

        An array is asked for as bare samples, so there only a lost picture is an error.
        """
        lost = [item for item in self.items() if item not in held]
        if vital := self.vital + [item.value for item in lost if item in _VITAL and not is_array]:
            raise FormatError(f"{_listed(vital)} would be lost; --pixels-only accepts that")
        return _listed([item.value for item in lost] + self.minor)

    def exif_for(self, held: set[Item]) -> bytes:
        """All of it if the output holds that, and otherwise only what the orientation needs."""
        if Item.EXIF in held:
            return self.exif
        return exif_with(self.orientation) if self.orientation != 1 else b""


def _listed(names: list[str]) -> str:
    *others, last = list(dict.fromkeys(names)) or [""]
    return f"{', '.join(others)} and {last}" if others else last
