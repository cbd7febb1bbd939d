"""Checks the JPEG encoder's options, and that baseline JPEG can hold the images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from inbounds.batching import validation
from inbounds.image.core.encoder_input import ImageGroup

_SHIFTS = {"444": (0, 0), "422": (1, 0), "420": (1, 1)}
_DEFAULTS = {"quality": 75, "subsampling": "420", "optimize": False, "restart_interval": 0}
_MAX_U16 = 0xFFFF


@dataclass(frozen=True)
class JpegEncodeOptions:
    """The checked options of a JPEG encode."""

    quality: int
    shifts: tuple[int, int]
    """The horizontal and vertical shifts, which are 1 where chroma is halved."""
    optimize: bool
    restart_interval: int


def as_jpeg_options(options: dict[str, Any]) -> JpegEncodeOptions:
    for name in options:
        if name not in _DEFAULTS:
            raise TypeError(f"JPEG has no option `{name}`; it has {', '.join(_DEFAULTS)}")
    given = {name: value for name, value in options.items() if value is not None}
    quality, subsampling, optimize, restart_interval = (_DEFAULTS | given).values()
    if not isinstance(optimize, bool | np.bool_):
        raise TypeError(f"optimize must be True or False, not {optimize!r}")
    validation.one_of("subsampling", subsampling, _SHIFTS)
    return JpegEncodeOptions(
        validation.between("quality", quality, 1, 100),
        _SHIFTS[str(subsampling)],
        bool(optimize),
        validation.between("restart_interval", restart_interval, 0, _MAX_U16),
    )


def check_images(group: ImageGroup) -> None:
    if group.signed or group.bits != 8:
        found = f"{'signed' if group.signed else 'unsigned'} {group.bits}-bit"
        raise group.error(
            0, f'baseline JPEG holds unsigned 8-bit samples, not {found}: scale them to uint8, or use "htj2k"'
        )
    if (channels := group.shapes[0, 2]) not in (1, 3):
        raise group.error(0, f"a JPEG is written from 1 channel (grey) or 3 (RGB), not {channels}")
    if (is_large := (group.shapes[:, :2] > _MAX_U16).any(axis=1)).any():
        height, width, _ = group.shapes[member := int(is_large.argmax())]
        raise group.error(
            member,
            f"a side of a JPEG is at most {_MAX_U16}, but this is {height} high and {width} wide",
        )
