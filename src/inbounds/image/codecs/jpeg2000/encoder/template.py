"""Builds *templates*, which are files that end after their main headers.

The decoder lays out a template as it would any truncated file, which gives the encoder all its tables.
"""

import functools
import struct
from typing import NamedTuple

from inbounds.image.codecs.jpeg2000.codestream.markers import J2kMarker
from inbounds.image.codecs.jpeg2000.codestream.parameters import HAS_PRECINCTS
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions
from inbounds.image.codecs.jpeg2000.encoder.quantisation import irreversible_steps, reversible_steps
from inbounds.image.codecs.jpeg2000.jp2 import box
from inbounds.image.codecs.jpeg2000.part1.block_style import HT
from inbounds.image.core.sniff import SIGNATURE_BOX

SRGB, GREY = 16, 17
"""Two of the enumerated colour spaces of the colr box."""

_WAVELET_CODED = 7
_COLOR, _OPACITY = 0, 1


class ImageHeader(NamedTuple):
    """The properties of an image that go into its file's headers."""

    height: int
    width: int
    subsampling: tuple[tuple[int, int], ...]
    """The horizontal and vertical subsampling of each component."""
    bits: int
    signed: bool
    has_mct: bool
    color_boxes: bytes
    """The boxes that follow `ihdr` in the header box."""
    other_boxes: bytes = b""


def color_space_box(space: int) -> bytes:
    return box(b"colr", struct.pack(">3BI", 1, 0, 0, space))


def default_color_boxes(channels: int) -> bytes:
    """Return boxes that say grey or sRGB. With two or four channels, the last is opacity."""
    boxes = color_space_box(GREY if channels < 3 else SRGB)
    if channels in (2, 4):
        roles = [(c, _COLOR, c + 1) for c in range(channels - 1)] + [(channels - 1, _OPACITY, 0)]
        boxes += box(
            b"cdef", struct.pack(">H", channels) + b"".join(struct.pack(">3H", *role) for role in roles)
        )
    return boxes


@functools.lru_cache(maxsize=64)
def template(header: ImageHeader, options: Jpeg2000EncodeOptions, step: float | None) -> bytes:
    """Return the template for an image. Without a `step`, it is reversible."""
    height, width, subsampling = header[:3]
    ssiz = header.bits - 1 | header.signed << 7
    tile_height, tile_width = options.tile or (height, width)
    siz = struct.pack(">H8IH", 0, width, height, 0, 0, tile_width, tile_height, 0, 0, len(subsampling))
    siz += b"".join(bytes((ssiz, dx, dy)) for dx, dy in subsampling)
    if step is None:
        qcd = reversible_steps(header.bits + header.has_mct, options.levels)
    else:
        qcd = irreversible_steps(step, header.bits, options.levels)[0]
    segments = (
        (J2kMarker.SIZ, siz),
        (J2kMarker.COD, _cod(options, header.has_mct, step is None)),
        (J2kMarker.QCD, qcd),
    )
    main_header = b"".join(struct.pack(">2H", marker, 2 + len(data)) + data for marker, data in segments)
    codestream = J2kMarker.SOC.to_bytes(2) + main_header + J2kMarker.SOT.to_bytes(2)
    if options.container == "raw":
        return codestream
    ihdr = box(b"ihdr", struct.pack(">2IH4B", height, width, len(subsampling), ssiz, _WAVELET_CODED, 0, 0))
    boxes = box(b"ftyp", b"jp2 \0\0\0\0jp2 "), box(b"jp2h", ihdr + header.color_boxes), header.other_boxes
    return b"".join((SIGNATURE_BOX, *boxes, box(b"jp2c", codestream)))


def _cod(options: Jpeg2000EncodeOptions, has_mct: bool, is_reversible: bool) -> bytes:
    """Return the body of COD.

    It states one layer, so that the layout takes no longer with many. The writer puts in the true number.
    """
    ycb, xcb = (side.bit_length() - 3 for side in options.block)
    scod, style = HAS_PRECINCTS * bool(options.precincts), HT * options.is_ht
    cod = struct.pack(
        ">2BH6B",
        scod,
        options.progression,
        1,
        has_mct,
        options.levels,
        xcb,
        ycb,
        style,
        is_reversible,
    )
    sizes = (options.precincts + options.precincts[-1:] * options.levels)[: options.levels + 1]
    return cod + bytes(
        height.bit_length() - 1 << 4 | width.bit_length() - 1 for height, width in reversed(sizes)
    )
