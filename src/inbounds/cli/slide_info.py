"""What `inbounds info` says of a whole-slide image."""

from collections.abc import Iterator
from typing import Any

import inbounds as ib

_MAX_MPP = 20  # Writers give other pictures a nominal resolution, such as 72 or 300 pixels an inch.


def describe_slide(source: Any) -> dict[str, Any] | None:
    """Describe the slide that a TIFF or DICOM file is, or is a part of. Any other image gives None."""
    try:
        with ib.image.open_slide(source) as slide:
            vendor, others = slide.properties.get("openslide.vendor"), list(slide.associated_images)
            is_microscopic = slide.mpp and slide.mpp < _MAX_MPP and len(slide.levels) > 1
            is_scanned = slide.objective_power or others or is_microscopic
            if vendor == "generic-tiff" and not is_scanned:
                return None
            fields = "width", "height", "downsample", "pages"
            return {
                "vendor": vendor,
                "levels": [{name: getattr(level, name) for name in fields} for level in slide.levels],
                "mpp": slide.mpp,
                "objective_power": slide.objective_power,
                "channel_names": list(slide.channel_names),
                "associated_images": others,
            }
    except ib.image.DecodeError:  # The file's own headers are described, or reported, in any case.
        return None


def slide_rows(slide: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the names and the texts of the lines for a result of `describe_slide`."""
    scales = (("{:g}x objective", slide["objective_power"]), ("{:.4g} microns a pixel", slide["mpp"]))
    yield "slide", ", ".join([slide["vendor"], *(text.format(value) for text, value in scales if value)])
    yield "pyramid", ", ".join(f"{level['width']} x {level['height']}" for level in slide["levels"])
    if (pages := slide["levels"][0]["pages"]) > 1:
        yield (
            "pages",
            f"{pages:,}" + f", of {', '.join(slide['channel_names'])}" * bool(slide["channel_names"]),
        )
    if slide["associated_images"]:
        yield "associated", ", ".join(slide["associated_images"])
