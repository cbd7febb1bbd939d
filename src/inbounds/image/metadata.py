"""What `info` gives."""

from dataclasses import dataclass, field
from typing import Literal

from inbounds.image.core.photometric import ColorLabel, is_ycbcr
from inbounds.image.exif import orientation_of

PROFILE_SPACE = slice(16, 20)  # Where an ICC profile names its colour space.
_PROFILE_SPACES = {b"GRAY": "grey", b"RGB ": "RGB", b"CMYK": "CMYK", b"Lab ": "CIELab"}
_DECLARED_SPACES = {"grey": "grey", "CMYK": "CMYK", "YCCK": "CMYK", "CIELab": "CIELab"}
_LEAST_CHANNELS = {"grey": 1, "RGB": 3, "CIELab": 3, "CMYK": 4}


@dataclass(frozen=True)
class ComponentInfo:
    width: int
    height: int
    """Its own size, after subsampling."""
    bits: int
    signed: bool
    subsampling: tuple[float, float]
    """Across and down. Integers, except in the rare JPEG file whose sampling factors do not divide."""


@dataclass(frozen=True)
class Box:
    """A part of a file that decoding has no use for: a box such as "xml ", or a segment such as "COM"."""

    type: str
    offset: int
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class ImageInfo:
    """A file's boxes and main header. Single tiles and components may override the coding parameters.

    Every pair is (across, down).
    """

    format: Literal["htj2k", "j2k", "jpeg"]
    container: Literal["jph", "jp2", "jpx"] | None
    width: int
    height: int
    components: tuple[ComponentInfo, ...]
    origin: tuple[int, int]
    tiles: int
    tile_size: tuple[int, int]
    levels: int
    reversible: bool
    colour_transform: bool
    progression: str
    """Such as "RPCL"; for JPEG, its process, such as "baseline" or "progressive"."""
    layers: int
    block_size: tuple[int, int]
    channels: int
    """Of what `decode` gives, which a palette makes differ from the components."""
    has_palette: bool
    has_alpha: bool
    colour_space: str | None
    """As the file declares it: "sRGB", "grey", "sYCC", "CMYK", "ICC" and so on."""
    icc_profile: bytes | None = field(repr=False)
    boxes: tuple[Box, ...]
    exif: bytes | None = field(default=None, repr=False)
    """A TIFF structure."""
    restart_interval: int = 0
    """In MCUs, at the first scan of a JPEG file."""
    _evidence: int = field(default=0, repr=False, compare=False)

    def is_ycbcr(self, label: ColorLabel = ColorLabel.NONE) -> bool:
        """Whether the first three components are YCbCr, in a container with this label or in none."""
        return self.channels >= 3 and is_ycbcr(self._evidence, label)

    @property
    def photometric(self) -> str:
        """What the first channels that `decode` gives are: "grey", "RGB", "CMYK", "CIELab" or "bands"."""
        space = self.colour_space or ("grey" if self.channels <= 2 else "RGB" if self.channels <= 4 else "")
        if space == "ICC":
            found = _PROFILE_SPACES.get((self.icc_profile or b"")[PROFILE_SPACE])
        else:
            found = _DECLARED_SPACES.get(space, "RGB" if "RGB" in space or self.is_ycbcr() else None)
        if found and self.channels >= _LEAST_CHANNELS[found]:
            return found
        return "grey" if self.channels == 1 else "bands"

    @property
    def orientation(self) -> int:
        """Exif's, from 1 to 8. Decoding does not apply it."""
        return orientation_of(self.exif or b"")

    @property
    def bits(self) -> int:
        """Of the deepest component."""
        return max(component.bits for component in self.components)

    @property
    def signed(self) -> bool:
        """Whether any component is."""
        return any(component.signed for component in self.components)
