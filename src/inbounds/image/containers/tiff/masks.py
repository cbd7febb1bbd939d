"""Finds the transparency masks of a series: in its own file, or in GDAL's ".msk" file beside it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from inbounds.image.containers.tiff.directories import Directories
from inbounds.image.containers.tiff.levels import StoredLevel, read_level
from inbounds.image.containers.tiff.pyramids import PageStack, size_of
from inbounds.image.containers.tiff.stored import StoredImage
from inbounds.image.containers.tiled import TiledImage
from inbounds.image.core.options import ColorOverride


def internal_masks(directories: Directories, base: PageStack, image: TiledImage) -> list[StoredLevel]:
    """The masks of an image whose largest level is `base`. A mask follows the page that it is for."""
    numbers = {page.offset: number for number, page in base.pages.items()}
    stacks = {level.shape[:2]: PageStack(base.size, {}) for level in image.levels}
    number = None
    for page in directories.pages:
        if page.offset in numbers or not (page.keyframe.is_reduced or page.keyframe.is_mask):
            number = numbers.get(page.offset)
        if number is None:
            continue
        for each in (page, *directories.sub_ifds(page)):
            if each.keyframe.is_mask and each.offset not in numbers and size_of(each.keyframe) in stacks:
                stacks[size_of(each.keyframe)].pages.setdefault(number, each)
    return [
        read_level(directories.source, stack, stack.keyframe, False, ColorOverride.RGB)
        for stack in stacks.values()
        if stack.pages
    ]


class MaskImage(StoredImage):
    """The masks of an image, under the numbers of its levels."""

    def __init__(self, image: TiledImage, masks: Sequence[StoredLevel]) -> None:
        self._image, self.name = image, image.name
        by_size = {each.level.shape[:2]: each for each in masks}
        missing, levels = (
            masks[0]._replace(refusal="it has no mask"),
            [],
        )
        for own in image.levels:
            stored = by_size.get(own.shape[:2], missing)
            sizes: dict[str, Any] = {"height": own.height, "width": own.width, "downsample": own.downsample}
            levels.append(stored._replace(level=dataclasses.replace(stored.level, **sizes)))
        self._set_levels(levels)
        if self.levels[0].pages == image.levels[0].pages:
            self.page_axes, self.channel_names = image.page_axes, image.channel_names

    @functools.cached_property
    def georeference(self) -> Any:
        found = self._image.georeference
        return found and found.without_values()

    def close(self) -> None:
        """Do nothing, since the file is the image's."""

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._image, "mask")
