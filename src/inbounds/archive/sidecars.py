"""Finds sidecars: files that describe an image, and that other programs find by the image's name."""

import os
import re
from collections.abc import Iterable

from inbounds.image.core import registry

DICOM_SUFFIXES = ".dcm", ".dicom", ".ima"
_STEM_SIDECARS = ".wld", ".prj", ".tab", ".aux", ".xmp"


def image_suffixes() -> tuple[str, ...]:
    """Return the suffixes, in lower case, that files of the converted types are known to have."""
    return *(
        each for codec in registry.CODECS if codec.transcoder for each in codec.suffixes
    ), *DICOM_SUFFIXES


class SidecarIndex:
    """The entries of one folder, arranged to find each image's sidecars. Case does not count."""

    def __init__(self, entries: Iterable[str]) -> None:
        images = image_suffixes()
        self._entries = {name.casefold(): name for name in entries}
        self._by_prefix = {
            key[: dot.start()]: name
            for key, name in self._entries.items()
            if not key.endswith(images)
            for dot in re.finditer(r"\.", key)
        }

    def find(self, name: str, output_stem: str) -> str | None:
        """Return a sidecar that would be parted from the image `name` if its output had a new name.

        A sidecar extends the image's whole name (map.jpg.aux.xml), or is a world file with a suffix made from
        the image's (map.jgw), or shares only its stem (map.wld). The last kind still fits if the stem stays.
        """
        stem, suffix = os.path.splitext(name.casefold())
        suffixes = [f"{suffix}w", f"{suffix[:2]}{suffix[-1]}w"] if suffix else []
        suffixes += _STEM_SIDECARS if output_stem.casefold() != stem else ()
        found = (self._entries.get(stem + each) for each in suffixes)
        return next(filter(None, found), self._by_prefix.get(name.casefold()) if suffix else None)
