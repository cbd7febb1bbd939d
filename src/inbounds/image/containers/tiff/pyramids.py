"""Groups directories into series and pyramid levels, for a file whose metadata does not list them."""

import bisect
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inbounds.image.containers.tiff.directories import Directories
from inbounds.image.containers.tiff.stacks import StackMetadata, contiguous_pages, shaped_fields

_REDUCED, _MASK = 1, 4  # These bits of NewSubfileType are much slower to test through tifffile's flags.
_STEPS = (2, 3, 4, 8)
# A directory is tested as a level of at most `_CANDIDATES` of the images before it.
_CANDIDATES, MAX_LEVELS = 16, 64
_ASPECT_TOLERANCE = 0.02


class PageStack(NamedTuple):
    """The pages of one level, such as its focal planes."""

    size: int
    pages: dict[int, Any]
    """The tifffile page or frame of each page number that is in this file."""
    downsample: float | None = None
    """Its scale, if the file's metadata gives it."""
    is_contiguous: bool = False
    """If true, only the first page has a directory, and the samples of the others follow its own."""

    @property
    def page_count(self) -> int:
        """The number of pages, counting each slice of a volume."""
        return self.size * int(self.keyframe.imagedepth)

    @property
    def keyframe(self) -> Any:
        """The tifffile page that has the first page's tags."""
        return next(iter(self.pages.values())).keyframe

    @staticmethod
    def of(pages: list[Any]) -> "PageStack":
        return PageStack(len(pages), {number: page for number, page in enumerate(pages) if page is not None})


class Series(NamedTuple):
    """One image of a file, such as the slide itself or its label."""

    name: str
    levels: Callable[[], list[PageStack]]
    """A function that finds the levels, so that only the series that is opened pays for them."""
    mpp: float | None = None
    """The width of a pixel in microns, if the file's metadata gives it."""
    stack: StackMetadata | None = None
    """What the file says of the pages, unless their own first directory does."""
    other_files: Any = None
    """An `ome.OtherFiles`, if some pages are not in this file."""


def largest_first(levels: list[PageStack]) -> list[PageStack]:
    return sorted(levels, key=lambda level: -level.keyframe.imagewidth * level.keyframe.imagelength)


@dataclass
class _Group:
    """Directories that have the same layout and the same role."""

    pages: list[Any] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)
    """The index in the main chain of each directory, or of its parent."""
    levels: list[PageStack] = field(default_factory=list)
    sizes: set[tuple[int, int]] = field(default_factory=set)

    def add_level(self, level: PageStack) -> None:
        self.levels.append(level)
        self.sizes.add(size_of(level.keyframe))


def generic_series(directories: Directories) -> list[Series]:
    """List the series of a file from the sizes and flags of its directories alone."""
    is_shaped = directories.pages[0].shaped_description is not None
    images: list[_Group] = []
    for group in _groups(directories, is_shaped):
        for image in reversed(images[-_CANDIDATES:]):
            if len(image.levels) < MAX_LEVELS and _is_level_of(image, group, is_shaped):
                image.add_level(_as_level(image, group))
                break
        else:
            group.add_level(PageStack.of(group.pages))
            images.append(group)
    return [
        Series(
            str(shaped_fields(image.pages[0].keyframe).get("name") or ""), functools.partial(_levels, image)
        )
        for image in images
    ]


def _levels(image: _Group) -> list[PageStack]:
    base, *reduced = largest_first(image.levels)
    if base.size == 1 and not reduced and (count := contiguous_pages(base.keyframe)) > 1:
        base = PageStack(count, base.pages, is_contiguous=True)
    return [base, *reduced]


def _groups(directories: Directories, is_shaped: bool) -> list[_Group]:
    """Group the directories. In a "shaped" file, which tifffile writes, each description starts a series."""
    groups: dict[tuple[Any, ...], _Group] = {}
    run, full_size = 0, None
    layout_of = functools.cache(lambda keyframe: (_is_reduced(keyframe), keyframe.is_mask, keyframe.hash))
    for index, page in enumerate(directories.pages):
        keyframe = page.keyframe
        run += is_shaped and keyframe.shaped_description is not None
        if keyframe.shape and not int(keyframe.subfiletype) & (_REDUCED | _MASK):
            full_size = layout_of(keyframe)[1:]
        for each in [page] * bool(keyframe.shape) + directories.sub_ifds(page):
            is_reduced, *layout = layout_of(each.keyframe)
            key = run, full_size if is_reduced else None, *layout
            group = groups.get(key) or groups.setdefault(key, _Group())
            group.pages.append(each)
            group.indices.append(index)
    return list(groups.values())


def _is_reduced(page: Any) -> bool:
    return bool(int(page.subfiletype) & _REDUCED or page.is_subifd)


def _is_level_of(image: _Group, group: _Group, needs_reduced_flag: bool) -> bool:
    """Whether a group of directories is a further pyramid level of an image."""
    base, page, last = image.pages[0].keyframe, group.pages[0].keyframe, image.levels[-1].keyframe
    if _kind(base) != _kind(page):
        return False
    (height, width), (rows, columns) = size_of(base), size_of(page)
    if rows > height or columns > width or (rows, columns) in image.sizes:
        return False
    above, left = size_of(last)
    is_next = any(
        rows in (above // step, -(-above // step)) and columns in (left // step, -(-left // step))
        for step in _STEPS[: None if page.is_tiled else -1]
    )
    if not _is_reduced(page):
        return is_next and not needs_reduced_flag and len(group.pages) == len(image.pages)
    # A thumbnail in strips is no level of a tiled image.
    may_be_any_scale = page.is_tiled or not base.is_tiled
    return is_next or (may_be_any_scale and is_reduction_of(base, page)) or bool(_padded_scales(base, page))


def _kind(page: Any) -> tuple[Any, ...]:
    return page.samplesperpixel, page.dtype, int(page.subfiletype) & _MASK


def is_reduction_of(base: Any, page: Any) -> bool:
    """Whether a page has the samples and the proportions of `base`. Each side may be rounded by a pixel."""
    (height, width), (rows, columns) = size_of(base), size_of(page)
    is_similar = abs(rows * width - columns * height) <= height + width + _ASPECT_TOLERANCE * rows * width
    return is_similar and rows <= height and columns <= width and _kind(base) == _kind(page)


def _padded_scales(base: Any, page: Any) -> tuple[float, float] | None:
    """The least and greatest scale at which a page is `base`, reduced and then padded to whole tiles."""
    if not page.is_tiled or page.imagelength % page.tilelength or page.imagewidth % page.tilewidth:
        return None
    least, greatest = 1.0, math.inf
    for whole, side, tile in zip(
        size_of(base), size_of(page), (page.tilelength, page.tilewidth), strict=True
    ):
        unpadded = whole - tile + 1 if whole % tile == 0 else whole  # The base may be padded too.
        least = max(least, unpadded / (side + 1))
        greatest = min(greatest, whole / (side - tile) if side > tile else math.inf)
    return (least, greatest) if least <= greatest else None


def downsample_of(base: Any, page: Any) -> float:
    """How many pixels of `base` lie along the side of one pixel of a level.

    Padding distorts the ratio of their sizes, so a padded level has the least power of two that explains it.
    """
    (height, width), (rows, columns) = size_of(base), size_of(page)
    ratio = (height / rows + width / columns) / 2
    if page is base or not (scales := _padded_scales(base, page)):
        return ratio
    is_base_padded = height % page.tilelength == width % page.tilewidth == 0
    step = round(ratio)
    is_whole_step = abs(height - step * rows) < step and abs(width - step * columns) < step
    is_similar = abs(rows * width - columns * height) <= height + width
    power = 2.0 ** max(math.ceil(math.log2(scales[0])), 1)
    return ratio if is_whole_step or (is_similar and not is_base_padded) or power > scales[1] else power


def size_of(page: Any) -> tuple[int, int]:
    return int(page.imagelength), int(page.imagewidth)


def _as_level(image: _Group, group: _Group) -> PageStack:
    """Make a level of a group. If only some pages have it, each directory belongs to the page before it."""
    if len(group.pages) == len(image.pages):
        return PageStack.of(group.pages)
    owners = [max(bisect.bisect_right(image.indices, index) - 1, 0) for index in group.indices]
    return PageStack(len(image.pages), dict(zip(owners[::-1], group.pages[::-1], strict=True)))
