"""Checks the options of `encode` for HTJ2K and Part 1."""

import dataclasses
import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

from inbounds.batching import validation
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.image.codecs.jpeg2000.codestream.parameters import Progression
from inbounds.image.codecs.jpeg2000.limits import MAX_LAYERS, MAX_LEVELS, MAX_SIDE

Pair: TypeAlias = tuple[int, int]
"""A size as (height, width)."""

_BLOCK_SAMPLES = 4096


@dataclasses.dataclass(frozen=True)
class Jpeg2000EncodeOptions:
    """The checked options of an HTJ2K or Part 1 encode."""

    is_ht: bool
    step: float | None = None
    bpp: float | None = None
    psnr: float | None = None
    layers: int = 1
    levels: int = 5
    tile: Pair | None = None
    block: Pair = (64, 64)
    precincts: tuple[Pair, ...] = ()
    """The precinct sizes from the highest resolution down. The last one applies to the rest."""
    progression: Progression = Progression.LRCP
    colour_transform: bool | None = None
    tlm: bool = False
    plt: bool = False
    container: str = "raw"

    @property
    def has_target(self) -> bool:
        return self.bpp is not None or self.psnr is not None

    @property
    def is_reversible(self) -> bool:
        return self.step is None and not self.has_target

    @property
    def is_truncated(self) -> bool:
        return not self.is_ht and (self.has_target or self.layers > 1)


def as_jpeg2000_options(given: dict[str, Any], is_ht: bool) -> Jpeg2000EncodeOptions:
    """Check the caller's options. An option that is None takes its default."""
    if unknown := sorted(given.keys() - _CHECKS.keys()):
        raise TypeError(f"JPEG 2000 has no option `{unknown[0]}`; it has bits, {', '.join(_CHECKS)}")
    checked = {name: _CHECKS[name](name, value) for name, value in given.items() if value is not None}
    # For six bytes a tile, TLM spares a remote reader a round trip for each.
    checked.setdefault("tlm", "tile" in checked)
    checked.setdefault("progression", Progression.RPCL if is_ht else Progression.LRCP)
    options = Jpeg2000EncodeOptions(is_ht, **checked)
    if len(lossy := [name for name in ("step", "bpp", "psnr") if name in checked]) > 1:
        raise ValueError(f"give only one of {' and '.join(lossy)}")
    if options.step is not None and options.step > 1:
        raise ValueError(
            f"step is a fraction of the samples' range, such as 0.01, so at most 1, not {options.step}"
        )
    if is_ht and options.layers > 1:
        raise ValueError('HTJ2K is written in one layer; the format "j2k" can have more')
    if math.prod(options.block) > _BLOCK_SAMPLES:
        raise ValueError(
            f"a block has at most {_BLOCK_SAMPLES} samples, not {options.block[0]} × {options.block[1]}"
        )
    return options


def _positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return float(value)


def _pair(name: str, value: Any, least: int, most: int) -> Pair:
    sides = tuple(value) if isinstance(value, Iterable) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"{name} must be a number or (height, width), not {value!r}")
    return validation.between(name, sides[0], least, most), validation.between(name, sides[1], least, most)


def _power_of_two_pair(name: str, value: Any, least: int, most: int) -> Pair:
    sides = _pair(name, value, least, most)
    if any(side.bit_count() != 1 for side in sides):
        raise ValueError(f"the sides of {name} must be powers of two, not {value!r}")
    return sides


def _precincts(name: str, value: Any) -> tuple[Pair, ...]:
    return tuple(
        _power_of_two_pair(name, size, 2, 1 << 15) for size in (value if isinstance(value, list) else [value])
    )


def _progression(name: str, value: Any) -> Progression:
    value = value.upper() if isinstance(value, str) else value
    validation.one_of(name, value, Progression.__members__)
    return Progression[value]


def _choice(name: str, value: Any, *choices: Any) -> Any:
    validation.one_of(name, value, choices)
    return choices[choices.index(value)]


def _flag(name: str, value: Any) -> Any:
    return _choice(name, value, True, False)


# The bound keeps sizes finite.
_CHECKS: dict[str, Any] = {
    "step": _positive,
    "bpp": lambda name, value: min(_positive(name, value), 8.0 * MAX_FILE_BYTES),
    "psnr": _positive,
    "layers": lambda name, value: validation.between(name, value, 1, MAX_LAYERS),
    "levels": lambda name, value: validation.between(name, value, 0, MAX_LEVELS),
    "tile": lambda name, value: _pair(name, value, 1, MAX_SIDE),
    "block": lambda name, value: _power_of_two_pair(name, value, 4, 1024),
    "precincts": _precincts,
    "progression": _progression,
    "colour_transform": _flag,
    "tlm": _flag,
    "plt": _flag,
    "container": lambda name, value: _choice(name, value, "raw", "file"),
}
