"""Finds the width of a pixel in microns (mpp)."""

import contextlib
import html
import math
import re
from typing import Any

_MICRONS = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", r"\u00B5m"), 1),
    **{"fm": 1e-9, "pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "dm": 1e5, "m": 1e6, "km": 1e9},
    **{"thou": 25.4, "in": 25_400, "inch": 25_400, "ft": 304_800},
}
X_RESOLUTION, Y_RESOLUTION = 282, 283
_RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "µm"}


def in_microns(length: str | float, unit: str) -> float | None:
    """Convert a length, which may have a decimal comma. Gives None unless it is positive, in a known unit."""
    with contextlib.suppress(KeyError, ValueError):
        microns = float(str(length).replace(",", ".")) * _MICRONS[html.unescape(unit)]
        return microns if 0 < microns < math.inf else None
    return None


def aperio_mpp(description: str) -> float | None:
    """The MPP field of an Aperio description, or None."""
    found = re.findall(r"\|\s*MPP\s*=\s*([-+.,\deE]+)", description)
    return in_microns(found[-1], "µm") if found else None


def tagged_mpp(page: Any, tag: int = X_RESOLUTION) -> float | None:
    """The mpp from a page's resolution tags, or None. ImageJ keeps their unit in its description."""
    with contextlib.suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        pixels, units = page.tags[tag].value
        named = re.search(r"^unit=(\S+)", page.description, re.MULTILINE) if page.is_imagej else None
        unit = in_microns(1, named[1] if named else _RESOLUTION_UNITS[page.resolutionunit])
        return unit and in_microns(unit / (pixels / units), "µm")
    return None
