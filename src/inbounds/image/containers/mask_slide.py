"""The slide of a mask, which also gives the levels for which the file has none."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.rounding import ceil_div
from inbounds.batching.scheduler import own_stream
from inbounds.batching.validation import Errors
from inbounds.image.containers.grid import TileAxis, TileGrid
from inbounds.image.containers.region_arguments import as_rows, checked_regions
from inbounds.image.containers.slide import Slide
from inbounds.image.containers.tiff.masks import MaskImage
from inbounds.image.core.arguments import Region


class MaskSlide(Slide):
    """A level without a mask takes the first of every so many pixels of a larger level's."""

    _image: MaskImage

    def read_regions(
        self,
        regions: Iterable[Region],
        level: int = 0,
        device: str = "cpu",
        errors: Errors = "raise",
        **options: Any,
    ) -> Any:
        level, device = self._level_index(level), ib.device(device)
        larger, step = (level, 1) if options.get("reduce") else self._source_of(level)
        if larger == level:
            return super().read_regions(regions, level, device, errors, **options)
        y, x = (TileAxis(side, side, 0) for side in self.levels[level].shape[:2])
        rows, _ = checked_regions(
            self._image, as_rows(regions), TileGrid(y, x, 1, 1), level, options.get("fill") is not None
        )
        spans = rows * step - np.array([0, 0, step - 1, step - 1])
        found = super().read_regions(spans, larger, device, errors, **options)

        def picked(array: Any, leading: int) -> Any:
            if isinstance(array, Exception):
                return array
            view = array[(slice(None),) * leading + (slice(None, None, step),) * 2]
            ib.copy(out := ib.empty(view.shape, view.dtype, device), view, wait=False)
            return out

        with own_stream(device):
            if not options.get("stack"):
                return [picked(each, 0) for each in found]
            return picked(found, 1) if errors == "raise" else (picked(found[0], 1), found[1])

    def _source_of(self, level: int) -> tuple[int, int]:
        """The smallest level with a mask that a whole number reduces to this level, and that number."""
        own = self.levels[level].shape[:2]
        for number in range(level, -1, -1):
            sides = self.levels[number].shape[:2]
            step = max(map(ceil_div, sides, own))
            if self._image.has_page(number, 0) and tuple(ceil_div(side, step) for side in sides) == own:
                return number, step
        return level, 1
