"""What `info` gives."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ComponentInfo:
    width: int
    height: int
    """Its own size, after subsampling."""
    bits: int
    signed: bool
    subsampling: tuple[int, int]
    """Across and down."""


@dataclass(frozen=True)
class Box:
    """A box of a JP2 or JPH file that decoding has no use for, such as "xml " or "uuid"."""

    type: str
    offset: int
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class ImageInfo:
    """A file's boxes and main header. Single tiles and components may override the coding parameters.

    Every pair is (across, down).
    """

    format: Literal["htj2k", "j2k"]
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

    @property
    def bits(self) -> int:
        """Of the deepest component."""
        return max(component.bits for component in self.components)

    @property
    def signed(self) -> bool:
        """Whether any component is."""
        return any(component.signed for component in self.components)
