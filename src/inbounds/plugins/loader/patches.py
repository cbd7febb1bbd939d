"""Regions of slides, as the images or the targets of a loader."""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

import inbounds as ib
from inbounds import image
from inbounds.batching.features import block_threads
from inbounds.batching.scheduler import own_stream
from inbounds.batching.staging import Uploader
from inbounds.image.core import arguments
from inbounds.image.core.options import ContainerOptions
from inbounds.image.core.shape import OutputShape
from inbounds.image.io.urls import redact
from inbounds.image.pixels.framing import Framing
from inbounds.image.pixels.resampling.common import MAX_CHANNELS
from inbounds.image.pixels.resampling.launch import Resampler, params_for
from inbounds.plugins.loader.batches import Inputs, Output, Reading, named

_MAX_OPEN_SLIDES = 256
_AS_STORED: dict[str, Any] = {"color": "rgb"}
"""With this, a slide of one stored channel gives its indices or samples as they are."""


class Patches:
    """Regions (y0, x0, y1, x1) of one slide; or a list of slides, and a list with the regions of each.

    A slide is a `Slide`, or what `open_slide` takes. `level`, `page` and `fill` are as in `read_regions`, so
    the regions are in the level's own pixels. `level` may have a number for each slide.
    """

    regions: ib.Array
    """The regions of all the slides, in order."""
    slide_numbers: ib.Array
    """The slide of each region."""

    def __init__(
        self, slides: Any, regions: Any, level: int | Sequence[int] = 0, *, page: int = 0, fill: Any = None
    ) -> None:
        slides, regions = (slides, regions) if isinstance(slides, list | tuple) else ([slides], [regions])
        if len(regions) != len(slides) or np.shape(level) not in ((), (len(slides),)):
            raise ValueError(f"each of the {len(slides)} slides needs a list of regions, and one level")
        rows = [_as_rows(each) for each in regions]
        self.slides, self.regions = list(slides), np.concatenate([np.zeros((0, 4), np.int64), *rows])
        self.slide_numbers = np.arange(len(rows)).repeat(list(map(len, rows)))
        self.levels, self.page, self.fill = np.broadcast_to(level, len(slides)).tolist(), page, fill

    def __len__(self) -> int:
        return len(self.regions)


def _as_rows(regions: Any) -> ib.Array:
    rows = np.asarray(regions) if len(regions) else np.zeros((0, 4), np.int64)
    if rows.dtype.kind not in "iu" or rows.shape[1:] != (4,) or (rows[:, 2:] <= rows[:, :2]).any():
        raise ValueError("a slide's regions are rows of integers (y0, x0, y1, x1), with y0 < y1 and x0 < x1")
    return rows.astype(np.int64)


class PatchReader:
    """Opens slides when they are first needed, and keeps the latest ones open."""

    def __init__(self, patches: Patches, name: str, reading: Reading, output: Output) -> None:
        self.patches, self.name, self.device = patches, name, reading.device
        options, self._is_stored = output.options, name != "files" and output.spec.is_nearest
        if options["containers"]._replace(stored=False) != ContainerOptions() or options.get("reduce", 0) > 0:
            raise ValueError(
                "patches take no `frame`, `rescale`, `display` or `reduce`: give `level` and `page`"
            )
        if options["containers"].stored and not self._is_stored:
            raise ValueError("patches take no `stored`: for a palette's indices, make them a `Target`")
        self._options: dict[str, Any] = {
            "color": options.get("color"),
            "partial": options.get("partial") or None,
        }
        opening: dict[str, Any] = {"limits": reading.limits, "storage_options": reading.storage_options}
        self._open = functools.lru_cache(_MAX_OPEN_SLIDES)(
            functools.partial(_open, patches.slides, **opening)
        )

    def read(self, indices: ib.Array, stop: threading.Event) -> "ReadPatches":
        """Read together the patches of each slide that have one size."""
        regions, numbers = self.patches.regions[indices], self.patches.slide_numbers[indices]
        found = ReadPatches(regions[:, 2:] - regions[:, :2])
        kinds, groups = np.unique(np.column_stack([numbers, found.sizes]), axis=0, return_inverse=True)
        for group, number in enumerate(kinds[:, 0].tolist()):
            if stop.is_set():
                break
            (positions,) = (groups.ravel() == group).nonzero()
            for position, error in self._read_group(number, regions[positions], positions, found):
                name = getattr(error, "filename", None) or self._name_of(number)
                found.errors[position] = named(error, f"{name}, region {tuple(regions[position].tolist())}")
        found.name = lambda position: self._name_of(numbers[position])
        return found

    def _name_of(self, number: int) -> str:
        given = self.patches.slides[number]
        is_path = isinstance(given, str | os.PathLike)
        return redact(os.fsdecode(given)) if is_path else f"slide {number} of {self.name}"

    def _read_group(
        self, number: int, regions: ib.Array, positions: ib.Array, found: "ReadPatches"
    ) -> Iterator[tuple[int, Exception]]:
        """Add a stack of patches to `found`, and yield the position and the error of each bad one."""
        patches, level = self.patches, self.patches.levels[number]
        try:
            slide = self._open(number)
            if patches.fill is None and -len(slide.levels) <= level < len(slide.levels):
                shape = slide.levels[level].shape[:2]
                is_outside = ((regions[:, :2] < 0) | (regions[:, 2:] > shape)).any(axis=1)
                cause = f"it is not inside level {level}, of shape {shape}; `fill` would pad it"
                for position in positions[is_outside].tolist():
                    yield position, image.DecodeError("request", cause, None)
                regions, positions = regions[~is_outside], positions[~is_outside]
            if not len(positions):
                return
            options: dict[str, Any] = {
                "stack": True,
                "fill": patches.fill,
                "page": patches.page,
                **self._options,
            }
            if self._is_stored and slide.read_regions([], level, **options | _AS_STORED).ndim == 3:
                options |= _AS_STORED
            pixels, errors = slide.read_regions(regions, level, self.device, "return", **options)
            found.stacks.append((positions, pixels))
        except (image.DecodeError, OSError) as error:
            errors = [error.with_traceback(None)] * len(positions)
        if any(errors):
            yield from ((at, each) for at, each in zip(positions.tolist(), errors, strict=True) if each)


def _open(slides: list[Any], number: int, **options: Any) -> image.Slide:
    given = slides[number]
    return given if isinstance(given, image.Slide) else image.open_slide(given, **options)


@dataclass
class ReadPatches(Inputs):
    sizes: ib.Array
    stacks: list[tuple[ib.Array, Any]] = field(default_factory=list)
    """The positions of some patches, and their pixels on the device."""
    errors: dict[int, Exception] = field(default_factory=dict)
    name: Any = None
    """A function that gives the name of the slide at a position."""
    fallbacks: list[str] = field(default_factory=list)

    def decode(self, output: Output, framing: Framing) -> tuple[torch.Tensor, dict[int, Exception]]:
        framing.take_pixels(self.sizes)
        shapes, faults = self._shapes(), framing.faults()
        output = output.typed(bool(shapes["is_float"].any()))
        spec, counts, device = output.spec, shapes["channels"], str(output.device)
        channels = spec.channels or int(counts[self.stacks[0][0][0]] if self.stacks else 1)
        is_misfit = counts < channels * (channels > 4) if spec.channels else counts != channels
        for position in (is_misfit | (counts > MAX_CHANNELS)).nonzero()[0].tolist():
            cause = f"its {counts[position]:,} channels do not fit the tensor's {channels}"
            faults[position] = image.DecodeError("request", cause, None)
        errors = {at: named(error, self.name(at)) for at, error in faults.items()} | self.errors

        assert spec.size
        out = output.allocate(spec.extents(len(shapes), *spec.size, channels))
        is_good = np.ones(len(shapes), bool)
        is_good[list(errors)] = False
        params = params_for(shapes, arguments.is_by_depth(spec.scale))
        params["slot"] = np.arange(len(params))
        framing.describe(params, spec.size, spec.is_nearest)
        options = spec.affine(channels), spec.is_nearest, not framing.is_plain, block_threads(device)
        resampler, uploader = Resampler(out, spec.channels_last, *options), Uploader(device)
        with own_stream(device):
            for positions, pixels in self.stacks:
                params["start"][positions] = np.arange(len(positions)) * (pixels.size // len(positions))
                if len(good := positions[is_good[positions]]):
                    resampler.launch(uploader, pixels.reshape(-1), params[good])
        return out, errors

    def _shapes(self) -> ib.Array:
        shapes = np.zeros(len(self.sizes), OutputShape.dtype)
        shapes["height"], shapes["width"] = self.sizes.T
        for positions, pixels in self.stacks:
            dtype = np.dtype(pixels.dtype)
            shapes["channels"][positions] = pixels.shape[3] if len(pixels.shape) > 3 else 1
            shapes["bits"][positions], shapes["signed"][positions] = 8 * dtype.itemsize, dtype.kind != "u"
            shapes["is_float"][positions] = dtype.kind == "f"
        return shapes
