"""Completes a scan's coding parameters with their defaults, and checks them (C.2.4.1.1)."""

import inbounds as ib
from inbounds.image.codecs.jpegls.descriptors import CodingParameters

DEFAULT_RESET = 64


@ib.function
def with_defaults(presets: CodingParameters, precision: int, near: int) -> CodingParameters:
    maxval = int(presets.maxval) if presets.maxval else (1 << precision) - 1
    t1 = _default_threshold(maxval, near, 3, 2, near + 1)
    t2 = _default_threshold(maxval, near, 7, 3, t1)
    t3 = _default_threshold(maxval, near, 21, 4, t2)
    stated, defaults = (presets.t1, presets.t2, presets.t3, presets.reset), (t1, t2, t3, DEFAULT_RESET)
    t1, t2, t3, reset = tuple(int(stated[k]) if stated[k] else defaults[k] for k in range(4))
    return CodingParameters(maxval, t1, t2, t3, reset, near)


@ib.function
def _default_threshold(maxval: int, near: int, basic: int, least: int, previous: int) -> int:
    """Scale a threshold whose value for 8 bits is `basic`. If that is out of range, return `previous`."""
    if maxval >= 128:
        threshold = (min(maxval, 4095) + 128) // 256 * (basic - least) + least + (2 * least - 1) * near
    else:
        threshold = max(least, basic // (256 // (maxval + 1)) + (2 * least - 1) * near)
    return threshold if previous <= threshold <= maxval else previous


@ib.function
def are_valid(parameters: CodingParameters, precision: int) -> bool:
    """Test the ranges of table C.1."""
    has_order = parameters.near < parameters.t1 <= parameters.t2 <= parameters.t3 <= parameters.maxval
    return bool(
        has_order
        and parameters.maxval < 1 << precision
        and 3 <= parameters.reset <= max(255, parameters.maxval)
    )
