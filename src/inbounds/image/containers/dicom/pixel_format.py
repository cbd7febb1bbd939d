"""Works out a frame's pixel format from its header and its codestream, which may disagree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.photometric import ColorLabel, dicom_label
from inbounds.image.core.registry import codec_for_format
from inbounds.image.metadata import ImageInfo

_RGB_ONCE_DECODED = "YBR_FULL", "YBR_PARTIAL", "YBR_RCT", "YBR_ICT"
_GREY = "MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"
_ROUGHNESS_RATIO = 0.8


class PixelModule(NamedTuple):
    """The attributes of the Image Pixel module."""

    rows: int
    columns: int
    samples: int
    allocated: int
    stored: int
    high_bit: int
    signed: bool
    photometric: str

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.rows, self.columns, self.samples

    @property
    def shift(self) -> int:
        """The unused bits below a value in a whole word."""
        return self.high_bit + 1 - self.stored if self.stored <= self.high_bit < self.allocated else 0

    @property
    def is_labelled_422(self) -> bool:
        return self.samples == 3 and self.photometric in ("YBR_FULL_422", "YBR_PARTIAL_422")

    def __str__(self) -> str:
        size = f"{self.columns} x {self.rows} x {self.samples}"
        return f"{size} samples of {self.stored} bits, with {self.allocated} allocated"


@ib.function
def stored_value(sample: Any, shift: Any, mask: Any, sign: Any) -> Any:
    """Extract a value from a sample: shift it, apply `mask`, and extend the sign bit `sign`."""
    return ((sample >> shift) + sign & mask) - sign


class PixelFormat(NamedTuple):
    """How a frame's decoded samples become its stored values."""

    dtype: np.dtype[Any]
    bits: int
    """The bits of a value, the sign included."""
    photometric: str
    """The photometric interpretation after decoding, so never YBR_FULL_422, YBR_RCT or YBR_ICT."""
    is_ycbcr: bool
    shift: int = 0

    @property
    def has_partial_range(self) -> bool:
        return self.is_ycbcr and self.photometric.startswith("YBR_PARTIAL")

    @property
    def bit_field(self) -> tuple[int, int, int]:
        """The `shift`, `mask` and `sign` for `stored_value`."""
        if self.bits == 64:
            return 0, -1, 0
        return self.shift, (1 << self.bits) - 1, (self.dtype.kind == "i") << self.bits - 1

    def fits(self, samples: NDArray[Any]) -> bool:
        """Whether some samples already equal their stored values, and need no shift or mask."""
        _, mask, sign = self.bit_field
        return not self.shift and -sign <= int(samples.min()) and int(samples.max()) <= mask - sign

    def values(self, samples: NDArray[Any]) -> NDArray[Any]:
        """The stored values of some decoded samples."""
        if not self.fits(samples):
            samples = stored_value(samples.astype(np.int64), *self.bit_field)
        return samples.astype(self.dtype, copy=False)


def native_pixel_format(
    header: PixelModule, dtype: np.dtype[Any], color: ColorOverride = ColorOverride.AS_DECLARED
) -> PixelFormat:
    """The pixel format of an uncompressed frame, which the header alone gives."""
    is_labelled = dicom_label(header.photometric) == ColorLabel.YCBCR
    is_ycbcr = is_labelled if color == ColorOverride.AS_DECLARED else color == ColorOverride.YCBCR
    return PixelFormat(dtype, header.stored, *_decoded_photometric(header, is_ycbcr, color), header.shift)


def coded_pixel_format(
    header: PixelModule, info: ImageInfo, color: ColorOverride = ColorOverride.AS_DECLARED
) -> PixelFormat:
    """The pixel format of a compressed frame. The header gives the sign, and the codestream all it can."""
    bits = min(_value_bits(header, info), 64)
    size = next(size for size in (1, 2, 4, 8) if 8 * size >= max(bits, header.allocated))
    if color == ColorOverride.AS_DECLARED:
        is_ycbcr = info.is_ycbcr(dicom_label(header.photometric))
    else:
        is_ycbcr = color == ColorOverride.YCBCR and not info.colour_transform
    dtype, shift = np.dtype(f"{'ui'[header.signed]}{size}"), header.shift if info.format == "rle" else 0
    return PixelFormat(dtype, bits, *_decoded_photometric(header, is_ycbcr, color), shift)


def _value_bits(header: PixelModule, info: ImageInfo) -> int:
    if info.format == "jpegls" and header.signed:
        # The sign is the highest coded bit. Near-lossless values may overshoot BitsStored.
        return min(header.stored, info.bits) if info.reversible else info.bits
    if not states_sign(info):
        # A lossless stream may hold whole words, with anything in their unused bits.
        return header.stored if info.reversible or header.signed else max(header.stored, info.bits)
    if header.signed and not info.signed and info.reversible:
        # The samples are two's complement, and the sign may not have been extended.
        return min(header.stored, info.bits)
    return info.bits


def states_sign(info: ImageInfo) -> bool:
    """Whether a codestream states its samples' sign and true depth. Of DICOM's codecs, JPEG 2000 does."""
    return codec_for_format(info.format).name == "jpeg2000"


def _decoded_photometric(header: PixelModule, is_ycbcr: bool, color: ColorOverride) -> tuple[str, bool]:
    """The photometric interpretation of the decoded samples, and whether they are YCbCr."""
    label = header.photometric
    if header.samples != 3:
        return label, False
    if is_ycbcr:
        return label if label.startswith("YBR_PARTIAL") else "YBR_FULL", True
    return "RGB" if color != ColorOverride.AS_DECLARED or label.startswith(
        _RGB_ONCE_DECODED
    ) else label, False


def output_photometric(label: str, samples: int) -> str:
    """The photometric interpretation in a volume of frames with a label. The sample count overrules it."""
    if samples == 3 and label.startswith((*_RGB_ONCE_DECODED, *_GREY)):
        return "RGB"
    return "MONOCHROME2" if samples == 1 and label.startswith(("RGB", "YBR")) else label


def is_subsampled(info: ImageInfo) -> bool:
    return any(component.subsampling != (1, 1) for component in info.components)


def coded_shape(info: ImageInfo) -> tuple[int, int, int]:
    return info.height, info.width, len(info.components)


def size_mismatch(header: PixelModule, info: ImageInfo) -> str | None:
    """Why a codestream's size does not fit a header, or None. Swapped rows and columns are allowed."""
    if coded_shape(info) in (header.shape, (header.columns, header.rows, header.samples)):
        return None
    return describe_sizes(header, info)


def describe_sizes(header: PixelModule, info: ImageInfo) -> str:
    coded = f"{info.width} x {info.height} x {len(info.components)}"
    declared = f"{header.columns} x {header.rows} x {header.samples}"
    return f"the codestream has {coded} samples, but the header says {declared}"


def has_coded_width(header: PixelModule, frames: Sequence[NDArray[Any]]) -> bool:
    """Whether the codestream has the true width, where it swaps the header's rows and columns.

    Writers have made the mistake on either side. The samples are in raster order both ways, and at the true
    width each is most like the one below it. Unless the codestream's is clearly that, the header's holds.
    """

    def roughness(width: int) -> float:
        rasters = (frame.reshape(-1, width * header.samples).astype(np.float32) for frame in frames)
        return sum(float(np.abs(np.diff(raster, axis=0)).mean()) for raster in rasters)

    if min(header.rows, header.columns) == 1:
        return False
    return roughness(header.rows) < _ROUGHNESS_RATIO * roughness(header.columns)
