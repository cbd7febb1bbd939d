"""What `info` gives."""

from dataclasses import dataclass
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
class ImageInfo:
    """A file's main header. Single tiles and components may override the coding parameters.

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

    @property
    def bits(self) -> int:
        """Of the deepest component."""
        return max(component.bits for component in self.components)

    @property
    def signed(self) -> bool:
        """Whether any component is."""
        return any(component.signed for component in self.components)
