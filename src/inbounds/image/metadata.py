"""`ImageInfo`, which `info` returns, and its parts."""

from dataclasses import dataclass, field
from typing import Literal

from inbounds.image.core.photometric import ColorEvidence, ColorLabel, is_ycbcr
from inbounds.image.exif import XMP_KEYWORD, XMP_PREFIX, XMP_UUID, orientation_of

GEOJP2_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")  # Its box holds GeoTIFF tags.
PROFILE_SPACE = slice(16, 20)  # These bytes of an ICC profile name its colour space.
_PROFILE_SPACES = {b"GRAY": "grey", b"RGB ": "RGB", b"CMYK": "CMYK", b"Lab ": "CIELab"}
_DECLARED_SPACES = {"grey": "grey", "CMYK": "CMYK", "YCCK": "CMYK", "CIELab": "CIELab"}
_MIN_CHANNELS = {"grey": 1, "RGB": 3, "CIELab": 3, "CMYK": 4}


@dataclass(frozen=True)
class ComponentInfo:
    """One component of an image, as it is coded."""

    width: int
    height: int
    """The width and the height are the component's own, after subsampling."""
    bits: int
    signed: bool
    subsampling: tuple[float, float]
    """The factors across and down. They are integers, unless a JPEG file's sampling factors do not divide."""


@dataclass(frozen=True)
class Box:
    """A part of a file that decoding has no use for: a box, a segment or a chunk, such as "xml " or "COM"."""

    type: str
    offset: int
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class ImageInfo:
    """What a file's headers say. Single tiles and components may override the coding parameters.

    Every pair is (across, down). The defaults describe a lossless format with no tiles or resolutions.
    """

    format: str
    """The name of the format, such as "htj2k", "j2k", "jpeg", "png", "dicom" or "tiff"."""
    container: Literal["jph", "jp2", "jpx"] | None
    width: int
    height: int
    components: tuple[ComponentInfo, ...]
    origin: tuple[int, int] = (0, 0)
    tiles: int = 1
    tile_size: tuple[int, int] = (0, 0)
    levels: int = 0
    """How many times `reduce` can halve the image."""
    reversible: bool = True
    """Whether the coding is known to be of a kind that can keep every sample exactly."""
    colour_transform: bool = False
    progression: str = ""
    """The progression order, such as "RPCL"; for JPEG, the process, such as "baseline" or "progressive".

    An interlaced PNG file has "Adam7".
    """
    layers: int = 1
    block_size: tuple[int, int] = (1, 1)
    channels: int = 1
    """The number of channels that `decode` gives. With a palette it differs from that of the components."""
    has_palette: bool = False
    has_alpha: bool = False
    colour_space: str | None = None
    """The colour space that the file declares: "sRGB", "grey", "sYCC", "CMYK", "ICC" and so on."""
    icc_profile: bytes | None = field(default=None, repr=False)
    boxes: tuple[Box, ...] = ()
    exif: bytes | None = field(default=None, repr=False)
    """The Exif data, as a TIFF structure."""
    restart_interval: int = 0
    """The MCUs between restart markers in the first scan of a JPEG file, or the rows in JPEG-LS, or 0."""
    frames: int = 1
    """The number of DICOM frames or TIFF pages, of which `frame` chooses one, or of a PNG file's frames."""
    compression: str | None = None
    """The name of a DICOM file's transfer syntax, or of a TIFF file's compression."""
    is_float: bool = False
    min_is_white: bool = False
    """Whether the least stored value of a DICOM or TIFF file is white. By default `decode` inverts those."""
    _evidence: int = field(default=0, repr=False, compare=False)
    _codestream: tuple[int, int] = field(default=(0, 0), repr=False, compare=False)
    _palette: tuple[int, int] = field(default=(0, 0), repr=False, compare=False)
    """Where the contents of these two boxes of a JP2 file start and end."""
    _photometric: str | None = field(default=None, repr=False, compare=False)
    """A container's own answer for `photometric`."""

    @property
    def _has_jpeg_inks(self) -> bool:
        return bool(self._evidence & ColorEvidence.JPEG_INKS)

    def is_ycbcr(self, label: ColorLabel = ColorLabel.NONE) -> bool:
        """Return whether the first three components are YCbCr, in a container with this label or in none."""
        return self.channels >= 3 and is_ycbcr(self._evidence, label)

    @property
    def photometric(self) -> str:
        """What `decode`'s first channels are: "grey", "RGB", "CMYK", "CIELab" or "bands"."""
        if self._photometric:
            return self._photometric
        space = self.colour_space or ("grey" if self.channels <= 2 else "RGB" if self.channels <= 4 else "")
        if space == "ICC":
            found = _PROFILE_SPACES.get((self.icc_profile or b"")[PROFILE_SPACE])
        else:
            found = _DECLARED_SPACES.get(space, "RGB" if "RGB" in space or self.is_ycbcr() else None)
        if found and self.channels >= _MIN_CHANNELS[found]:
            return found
        return "grey" if self.channels == 1 else "bands"

    @property
    def orientation(self) -> int:
        """The orientation in Exif, or else in XMP, from 1 to 8. Only `orient=True` applies it."""
        starts = {"APP1": XMP_PREFIX, "uuid": XMP_UUID, "iTXt": XMP_KEYWORD}
        packets = (box.data for box in self.boxes if box.data.startswith(starts.get(box.type, ())))
        return orientation_of(self.exif or b"", next(packets, b""))

    @property
    def bits(self) -> int:
        """The depth of the deepest component."""
        return max(component.bits for component in self.components)

    @property
    def signed(self) -> bool:
        """Whether any component has signed samples."""
        return any(component.signed for component in self.components)
