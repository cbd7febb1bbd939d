"""Makes an ICC profile from a gamma and chromaticities, which JPEG and JPEG 2000 can hold in no other way."""

import struct

import numpy as np
from numpy.typing import ArrayLike

from inbounds.convert.metadata.model import Metadata

SRGB_CHROMATICITIES = 0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06
"""The x and y of white, red, green and blue."""

_D50 = 0.9642, 1.0, 0.8249
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_HEADER_BYTES, _NAME = 128, b"From gAMA and cHRM\0"


def add_profile(
    metadata: Metadata, exponent: float, chromaticities: tuple[float, ...], is_grey: bool
) -> None:
    """Give the metadata a profile, unless the gamma and the chromaticities are about those of sRGB."""
    if abs(1 / exponent - 1 / 2.2) > 0.005 or not np.allclose(chromaticities, SRGB_CHROMATICITIES, 0, 0.001):
        try:
            metadata.profile = _matrix_profile(exponent, chromaticities, is_grey)
        except ValueError:
            metadata.dropped.append("an impossible gamma or chromaticity")


def _matrix_profile(exponent: float, chromaticities: tuple[float, ...], is_grey: bool) -> bytes:
    """Return a version 2 matrix profile in which linear light is a sample to the power of `exponent`.

    It raises ValueError for a gamma or chromaticities that no display has.
    """
    if not 1 <= round(exponent * 256) <= 0xFFFF or not all(chromaticities[1::2]):
        raise ValueError("no display has this gamma or these chromaticities")
    curve = b"curv" + struct.pack(">4xIH", 1, round(exponent * 256))
    tags = {
        b"desc": b"desc" + struct.pack(">4xI", len(_NAME)) + _NAME + bytes(78),
        b"cprt": b"text" + bytes(5),
        b"wtpt": _xyz(_D50),
    }
    if is_grey:
        tags[b"kTRC"] = curve
    else:
        for name, primary in zip((b"r", b"g", b"b"), _adapted_primaries(chromaticities).T, strict=True):
            tags[name + b"XYZ"], tags[name + b"TRC"] = _xyz(primary), curve
    table, body, start = len(tags).to_bytes(4), b"", _HEADER_BYTES + 4 + 12 * len(tags)
    for name, value in tags.items():
        table += name + struct.pack(">2I", start + len(body), len(value))
        body += value + bytes(-len(value) % 4)
    kind = b"mntr" + (b"GRAY" if is_grey else b"RGB ") + b"XYZ "
    header = struct.pack(">I4xI12s6H4s28x", start + len(body), 0x02100000, kind, 2000, 1, 1, 0, 0, 0, b"acsp")
    return (header + _xyz(_D50)[8:]).ljust(_HEADER_BYTES, b"\0") + table + body


def _adapted_primaries(chromaticities: tuple[float, ...]) -> np.ndarray:
    """Return a column of XYZ for each primary, adapted to the D50 white of the profile connection space."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    colors = np.stack([x / y, np.ones(4), (1 - x - y) / y])
    white, primaries = colors[:, 0], colors[:, 1:]
    primaries = primaries * np.linalg.solve(primaries, white)
    gains = (_BRADFORD @ _D50) / (_BRADFORD @ white)
    return np.linalg.solve(_BRADFORD, gains[:, None] * (_BRADFORD @ primaries))


def _xyz(values: ArrayLike) -> bytes:
    """Return an XYZType tag, whose numbers are s15Fixed16."""
    numbers = np.round(np.multiply(values, 0x10000))
    if not (np.abs(numbers) < 1 << 31).all():
        raise ValueError("no display has these chromaticities")
    return b"XYZ " + bytes(4) + bytes(numbers.astype(">i4").tobytes())
