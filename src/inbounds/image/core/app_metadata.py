"""Interprets the application segments of JPEG and JPEG-LS files, which hold profiles and Exif data alike."""

from collections.abc import Iterator
from typing import Any

from inbounds.image.core.host_segments import APPLICATIONS, jpeg_segments
from inbounds.image.core.jpeg_family import APP0, COM, SOS
from inbounds.image.metadata import Box

EXIF, ICC = b"Exif\0\0", b"ICC_PROFILE\0"


def app_segments(data: Any) -> Iterator[Box]:
    """Yield the application and comment segments before the first scan. A parser has checked them."""
    for marker, start, end in jpeg_segments(view := memoryview(data)):
        if marker == SOS:
            return
        if marker in APPLICATIONS:
            yield Box(segment_name(marker), start, bytes(view[start + 4 : end]))


def metadata_of(segments: list[Box]) -> tuple[bytes | None, bytes | None, tuple[Box, ...]]:
    """Return the ICC profile, the Exif data, and the segments that hold neither."""
    parts = [box for box in segments if box.type == "APP2" and box.data.startswith(ICC)]
    exif = [box for box in segments if box.type == "APP1" and box.data.startswith(EXIF)][:1]
    profile = _joined_profile([part.data[len(ICC) :] for part in parts])
    interpreted = {box.offset for box in (parts if profile else []) + exif}
    others = tuple(box for box in segments if box.offset not in interpreted)
    return profile, exif[0].data[len(EXIF) :] if exif else None, others


def segment_name(marker: int) -> str:
    """Return the type that `ImageInfo.boxes` gives to an application or comment segment."""
    return "COM" if marker == COM else f"APP{marker - APP0}"


def _joined_profile(parts: list[bytes]) -> bytes | None:
    """Join the parts of an ICC profile, or return None if the profile is incomplete.

    Each part starts with its number and the number of parts. The numbers should start at 1, but some writers
    start at 0.
    """
    parts = sorted(parts)
    numbers = [tuple(part[:2]) for part in parts]
    if parts and any(numbers == [(k + first, len(parts)) for k in range(len(parts))] for first in (0, 1)):
        return b"".join(part[2:] for part in parts)
    return None
