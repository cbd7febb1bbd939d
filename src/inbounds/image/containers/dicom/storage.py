"""Says how a file's frames are stored, from its transfer syntax, Image Pixel module and pixel data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from inbounds.batching.errors import DecodeError, Kind, printable
from inbounds.batching.lazy_import import load
from inbounds.image.containers.dicom.elements import BYTE_VRS
from inbounds.image.containers.dicom.native import NativeLayout
from inbounds.image.containers.dicom.pixel_format import PixelModule
from inbounds.image.core.registry import Codec, codec_for_transfer_syntax
from inbounds.image.core.stream_spec import NO_SPEC, StreamSpec

IMPLICIT_SYNTAX, EXPLICIT_SYNTAX, BIG_ENDIAN_SYNTAX, DEFLATED_SYNTAX = NATIVE_SYNTAXES = tuple(
    f"1.2.840.10008.1.2{ending}" for ending in ("", ".1", ".2", ".1.99")
)
INTEGER_KEYWORDS = (
    "BitsAllocated",
    "BitsStored",
    "PixelRepresentation",
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "HighBit",
    "NumberOfFrames",
    "PlanarConfiguration",
)

_NATIVE_BITS = {"PixelData": (1, 8, 16, 32, 64), "FloatPixelData": (32,), "DoubleFloatPixelData": (64,)}


def file_error(kind: Kind, cause: str, name: str | None = None) -> DecodeError:
    return DecodeError(kind, printable(cause), None, name)


def uid_name(uid: str) -> str:
    return str(load(".containers.dicom.parsing").uid_name(uid))


def stream_spec_for(syntax: str, header: PixelModule) -> StreamSpec:
    """Return what the decoder is told about some frames. Only a codec without headers needs anything."""
    codec = codec_for_transfer_syntax(syntax)
    if codec is None or codec.signatures:
        return NO_SPEC
    if header.allocated not in (8, 16, 32, 64):
        raise file_error("unsupported", f"{uid_name(syntax)} with BitsAllocated {header.allocated}")
    return StreamSpec(codec.name, header.shape, np.dtype(f"u{header.allocated // 8}"))


@dataclass(frozen=True, eq=False)
class PixelStorage:
    """What decides how a file's frames are read. Files that agree in all of it share one instance.

    Its properties raise a DecodeError, which names no file, if what they depend on is invalid.
    """

    syntax: str
    integers: Mapping[str, float]
    """The attributes of `INTEGER_KEYWORDS` that have a value. An invalid one is infinite."""
    photometric: str
    keyword: str
    vr: str | None
    is_delimited: bool
    """Whether the pixel data has an undefined length."""
    size: int
    is_whole: bool
    """The bytes that the file has of native pixel data, and whether they are all that it declares."""

    def _integer(self, keyword: str, default: int | None = None) -> int:
        if (value := self.integers.get(keyword, default)) is None:
            raise file_error("damaged", f"the image has no {keyword}")
        if math.isinf(value):
            raise file_error("damaged", f"invalid DICOM: {keyword} is not one number")
        return int(value)

    @cached_property
    def header(self) -> PixelModule:
        allocated = self._integer("BitsAllocated")
        stored = self._integer("BitsStored", allocated)
        if self.integers.get("PixelRepresentation", 0) not in (0, 1):
            raise file_error("damaged", "PixelRepresentation is neither 0 nor 1, so the sign is unknown")
        header = PixelModule(
            rows=self._integer("Rows"),
            columns=self._integer("Columns"),
            samples=self._integer("SamplesPerPixel", 1),
            allocated=allocated,
            stored=stored,
            high_bit=self._integer("HighBit", stored - 1),
            signed=bool(self._integer("PixelRepresentation", 0)),
            photometric=self.photometric.upper(),
        )
        if not header.photometric:
            raise file_error("damaged", "the image has no PhotometricInterpretation")
        if min(header.shape) < 1 or not 1 <= stored <= allocated <= 64:
            raise file_error("damaged", f"no image has {header}")
        return header

    @cached_property
    def declared_count(self) -> int:
        """The number of frames that NumberOfFrames declares."""
        if (count := self._integer("NumberOfFrames", 1) or 1) < 0:
            raise file_error("damaged", f"NumberOfFrames is {count}")
        return count

    @property
    def frame_bytes(self) -> int:
        """The size of a frame's samples, with a byte at least for each."""
        return math.prod(self.header.shape) * -(-self.header.allocated // 8)

    @property
    def is_native(self) -> bool:
        return self.syntax in NATIVE_SYNTAXES

    @property
    def codec(self) -> Codec | None:
        """The codec of the transfer syntax, or None if the registry has none."""
        return codec_for_transfer_syntax(self.syntax)

    @cached_property
    def stream_spec(self) -> StreamSpec:
        return stream_spec_for(self.syntax, self.header)

    @cached_property
    def layout(self) -> NativeLayout:
        """The layout that the frames have, or would have, uncompressed."""
        header = self.header
        self.check_vr()
        if self.is_native and self.is_delimited:
            raise file_error(
                "damaged", f"the pixel data is compressed, but claims to be {uid_name(self.syntax)}"
            )
        if self.is_native and header.allocated not in _NATIVE_BITS[self.keyword]:
            raise file_error("unsupported", f"{self.keyword} with BitsAllocated {header.allocated}")
        is_planar = header.samples > 1 and self._integer("PlanarConfiguration", 0) != 0
        word = 2 if header.allocated == 8 and self.vr in (None, "OW") else max(header.allocated // 8, 1)
        swapped = word if self.syntax == BIG_ENDIAN_SYNTAX else 1
        full = NativeLayout(header, self.keyword != "PixelData", swapped, is_planar, is_subsampled=False)
        if not (self.is_native and header.is_labelled_422 and self.size < full.size(self.declared_count)):
            return full
        if header.rows * header.columns % 2:
            raise file_error("damaged", f"{header.photometric} needs an even number of pixels")
        return full._replace(is_planar=False, is_subsampled=True)

    @property
    def native_size(self) -> int:
        """The bytes that the declared frames take if they are not compressed."""
        return self.layout.size(self.declared_count)

    @property
    def native_count(self) -> int:
        """How many frames native pixel data has, whole or not."""
        return self.layout.frames_in(self.size, self.is_whole, self.declared_count)

    def check_vr(self) -> None:
        if self.vr not in BYTE_VRS:
            raise file_error("damaged", f"the pixel data has the VR {self.vr}, which does not hold bytes")

    def check_codec(self) -> None:
        """Refuse encapsulated frames that no codec takes."""
        if self.codec is None:
            raise file_error("unsupported", f"the transfer syntax is {uid_name(self.syntax)}")
        self.check_vr()
        _ = self.stream_spec
