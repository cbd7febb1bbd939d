"""Reads the overviews that GDAL keeps in a file of their own, whose name ends in ".ovr"."""

import contextlib
from typing import Any

from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.image.containers.tiff.directories import read_directories
from inbounds.image.containers.tiff.levels import StoredLevel, read_level
from inbounds.image.containers.tiff.pyramids import MAX_LEVELS, PageStack, is_reduction_of, largest_first
from inbounds.image.core.options import ColorOverride
from inbounds.image.io.companions import with_suffix
from inbounds.image.io.source import ByteSource

_MAX_FILES = 8


def external_overviews(
    source: ByteSource, base: Any, own: StoredLevel, limits: Limits, color: ColorOverride
) -> list[StoredLevel]:
    """The further levels of an image that has only `own`, whose keyframe is `base`.

    An .ovr file may have one itself. As in GDAL, a file that cannot be read or does not fit is passed over.
    """
    levels = [own]
    for _ in range(_MAX_FILES):
        if (found := with_suffix(source, ".ovr")) is None:
            break
        source = found
        with (
            contextlib.suppress(DecodeError, PermissionError),
            read_directories(source, limits, False) as directories,
        ):
            pages = [page for page in directories.pages[:MAX_LEVELS] if is_reduction_of(base, page.keyframe)]
            for stack in largest_first([PageStack.of([page]) for page in pages]):
                if (stored := read_level(source, stack, base, False, color)).level.shape < levels[
                    -1
                ].level.shape:
                    levels.append(stored)
    return levels[1:]
