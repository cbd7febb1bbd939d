"""The properties that OpenSlide gives every slide, under its names and in its formats."""

import contextlib
import math
from typing import Any

from inbounds.image.containers.tiled import SlideLevel, TiledImage

OBJECTIVE_POWER = "openslide.objective-power"


def number_text(number: float) -> str:
    return f"{number:.17g}"


def positive_number(value: Any) -> float | None:
    """A number or its text, which may have a decimal comma, as a float; or None unless it is positive."""
    with contextlib.suppress(ValueError):
        number = float(str(value).replace(",", "."))
        return number if 0 < number < math.inf else None
    return None


def standard_properties(vendor: str, mpp_x: Any, mpp_y: Any, objective_power: Any) -> dict[str, str]:
    """The properties that each vendor's metadata gives in its own way. An invalid number is left out."""
    given = {"openslide.mpp-x": mpp_x, "openslide.mpp-y": mpp_y, OBJECTIVE_POWER: objective_power}
    numbers = {name: positive_number(value) for name, value in given.items()}
    return {"openslide.vendor": vendor} | {name: number_text(each) for name, each in numbers.items() if each}


def associated_properties(name: str, image: TiledImage) -> dict[str, str]:
    level = image.levels[0]
    sizes = {"height": level.height, "width": level.width, "icc-size": len(image.icc_profile or b"")}
    return {f"openslide.associated.{name}.{field}": str(size) for field, size in sizes.items() if size}


def level_properties(levels: tuple[SlideLevel, ...], icc_profile: bytes | None) -> dict[str, str]:
    found = {"openslide.level-count": str(len(levels))}
    found |= {"openslide.icc-size": str(len(icc_profile))} if icc_profile else {}
    for number, level in enumerate(levels):
        for field in ("downsample", "height", "width", "tile_height", "tile_width"):
            found[f"openslide.level[{number}].{field.replace('_', '-')}"] = number_text(getattr(level, field))
    return found
