"""Makes the boxes that hold an image's ICC profile, Exif, XMP and resolution."""

import math
import struct
from fractions import Fraction

from inbounds.image.codecs.jpeg2000.jp2 import EXIF_UUID, box
from inbounds.image.exif import XMP_UUID

_RESTRICTED_ICC, _ANY_ICC = 2, 3
_IMAGE_HEADER_BYTES, _MAX_U16 = 22, 0xFFFF


def profile_box(profile: bytes, components: int) -> bytes:
    """Return a colr box for a profile.

    More readers know the restricted method, for grey and matrix profiles.
    """
    is_simple = components in (1, 3) and b"A2B0" not in profile
    return box(b"colr", bytes([_RESTRICTED_ICC if is_simple else _ANY_ICC, 0, 0]) + profile)


def exif_box(exif: bytes) -> bytes:
    return box(b"uuid", EXIF_UUID + exif.removeprefix(b"Exif\0\0"))


def xmp_box(xmp: bytes) -> bytes:
    return box(b"uuid", XMP_UUID + xmp)


def resolution_box(across: float, down: float) -> bytes:
    """Return a box for a resolution in dots per inch.

    It holds dots per metre, as a fraction and a power of ten.
    """
    (vertical, v_power), (horizontal, h_power) = _per_metre(down), _per_metre(across)
    terms = *vertical.as_integer_ratio(), *horizontal.as_integer_ratio()
    return box(b"res ", box(b"resc", struct.pack(">4H2b", *terms, v_power, h_power)))


def _per_metre(dpi: float) -> tuple[Fraction, int]:
    more = max(math.ceil(math.log10(dpi / _MAX_U16)), 0)
    fraction = Fraction(dpi) / (254 * 10**more)
    return fraction.limit_denominator(_MAX_U16 // math.ceil(fraction)), 4 + more


def with_metadata_boxes(file: bytes, colors: bytes, resolution: bytes, others: bytes) -> bytes:
    """Return a file of our encoder's with more boxes.

    Readers use the first colr box, so `colors` goes first.
    """
    start = file.index(b"jp2h") - 4
    end = start + int.from_bytes(file[start : start + 4])
    header = file[start + 8 : end]
    header = header[:_IMAGE_HEADER_BYTES] + colors + header[_IMAGE_HEADER_BYTES:] + resolution
    return b"".join((file[:start], box(b"jp2h", header), others, file[end:]))
