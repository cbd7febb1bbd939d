"""Sorts the directories of a file that has no index of its own into images and their levels."""

import bisect
import contextlib
import functools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inbounds.image.containers.tiff.directories import Directories

_STEPS = (2, 3, 4, 8)
_CANDIDATES, _MOST_LEVELS = 16, 64  # A level is matched against so many of the images before it.
_ASPECT_TOLERANCE = 0.02


class Stack(NamedTuple):
    """The images of one size in a series, such as focal planes."""

    size: int
    pages: dict[int, Any]
    """tifffile's page for each that is in this file."""

    @property
    def first(self) -> Any:
        return next(iter(self.pages.values())).keyframe

    @staticmethod
    def of(pages: list[Any]) -> "Stack":
        return Stack(len(pages), {number: page for number, page in enumerate(pages) if page is not None})


class Series(NamedTuple):
    name: str
    levels: Callable[[], list[Stack]]
    """Only the series that is opened pays for finding them."""
    mpp: float | None = None
    """If the file's index gives it."""


def by_size(levels: list[Stack]) -> list[Stack]:
    return sorted(levels, key=lambda level: -level.first.imagewidth * level.first.imagelength)


@dataclass
class _Group:
    """Directories that have the same layout and the same part to play."""

    pages: list[Any] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    """Of each in the main chain, or of its parent."""
    levels: list[Stack] = field(default_factory=list)


def generic_series(directories: Directories) -> list[Series]:
    is_shaped = directories.pages[0].shaped_description is not None
    images: list[_Group] = []
    for group in _groups(directories, is_shaped):
        for image in reversed(images[-_CANDIDATES:]):
            if len(image.levels) < _MOST_LEVELS and _is_level(image, group, is_shaped):
                image.levels.append(_as_level(image, group))
                break
        else:
            group.levels.append(Stack.of(group.pages))
            images.append(group)
    return [Series(_name(image.pages[0].keyframe), by_size(image.levels).copy) for image in images]


def _groups(directories: Directories, is_shaped: bool) -> list[_Group]:
    """In a "shaped" file, which tifffile writes, each description starts a new series."""
    groups: dict[tuple[Any, ...], _Group] = {}
    run, full_size = 0, None
    layout_of = functools.cache(lambda keyframe: (_is_reduced(keyframe), keyframe.is_mask, keyframe.hash))
    for place, page in enumerate(directories.pages):
        keyframe = page.keyframe
        run += is_shaped and keyframe.shaped_description is not None
        if keyframe.shape and not (keyframe.is_reduced or keyframe.is_mask):
            full_size = layout_of(keyframe)[1:]
        for each in [page] * bool(keyframe.shape) + directories.children(page):
            is_reduced, *layout = layout_of(each.keyframe)
            key = run, full_size if is_reduced else None, *layout
            group = groups.get(key) or groups.setdefault(key, _Group())
            group.pages.append(each)
            group.places.append(place)
    return list(groups.values())


def _is_reduced(page: Any) -> bool:
    return bool(page.is_reduced or page.is_subifd)


def _is_level(image: _Group, group: _Group, must_be_flagged: bool) -> bool:
    base, page, last = image.pages[0].keyframe, group.pages[0].keyframe, image.levels[-1].first
    if (base.samplesperpixel, base.dtype, base.is_mask) != (page.samplesperpixel, page.dtype, page.is_mask):
        return False
    (height, width), (rows, columns) = _size(base), _size(page)
    if rows > height or columns > width or any(_size(each.first) == _size(page) for each in image.levels):
        return False
    is_next = any(
        all(
            side in (whole // step, -(-whole // step))
            for side, whole in zip(_size(page), _size(last), strict=True)
        )
        for step in _STEPS[: None if page.is_tiled else -1]
    )
    if not _is_reduced(page):
        return is_next and not must_be_flagged and len(group.pages) == len(image.pages)
    # Each side may have been rounded by a pixel. A thumbnail in strips is no level of a tiled image.
    is_similar = abs(rows * width - columns * height) <= height + width + _ASPECT_TOLERANCE * rows * width
    return (
        is_next or (is_similar and (page.is_tiled or not base.is_tiled)) or bool(_padded_scales(base, page))
    )


def _padded_scales(base: Any, page: Any) -> tuple[float, float] | None:
    """The least and greatest scale at which a page is `base`, reduced and then padded to whole tiles."""
    if not page.is_tiled or page.imagelength % page.tilelength or page.imagewidth % page.tilewidth:
        return None
    least, greatest = 1.0, math.inf
    for whole, side, tile in zip(_size(base), _size(page), (page.tilelength, page.tilewidth), strict=True):
        unpadded = whole - tile + 1 if whole % tile == 0 else whole  # The base may be padded too.
        least = max(least, unpadded / (side + 1))
        greatest = min(greatest, whole / (side - tile) if side > tile else math.inf)
    return (least, greatest) if least <= greatest else None


def downsample_of(base: Any, page: Any) -> float:
    """How many pixels of `base` lie along the side of one pixel of a level.

    Padding distorts the ratio of their sizes, so a padded level has the least power of two that explains it.
    """
    (height, width), (rows, columns) = _size(base), _size(page)
    ratio = (height / rows + width / columns) / 2
    if page is base or not (scales := _padded_scales(base, page)):
        return ratio
    is_base_padded = height % page.tilelength == width % page.tilewidth == 0
    step = round(ratio)
    is_whole_step = abs(height - step * rows) < step and abs(width - step * columns) < step
    is_similar = abs(rows * width - columns * height) <= height + width
    power = 2.0 ** max(math.ceil(math.log2(scales[0])), 1)
    return ratio if is_whole_step or (is_similar and not is_base_padded) or power > scales[1] else power


def _size(page: Any) -> tuple[int, int]:
    return int(page.imagelength), int(page.imagewidth)


def _as_level(image: _Group, group: _Group) -> Stack:
    """If only some pages have this level, each directory belongs to the page before it."""
    if len(group.pages) == len(image.pages):
        return Stack.of(group.pages)
    owners = [max(bisect.bisect_right(image.places, place) - 1, 0) for place in group.places]
    return Stack(len(image.pages), dict(zip(owners[::-1], group.pages[::-1], strict=True)))


def _name(page: Any) -> str:
    with contextlib.suppress(ValueError, AttributeError):
        return str(json.loads(page.shaped_description or "").get("name") or "")
    return ""
