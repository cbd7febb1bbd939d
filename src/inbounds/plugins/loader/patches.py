"""Regions of slides, as the images or the targets of a loader."""

import functools
import operator
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

import inbounds as ib
from inbounds import image
from inbounds.batching.features import block_threads
from inbounds.batching.scheduler import own_stream
from inbounds.batching.staging import Uploader
from inbounds.image.containers.assembly import interleave
from inbounds.image.containers.region_arguments import as_rows
from inbounds.image.containers.slide import is_cosited, page_indices
from inbounds.image.containers.tiled import BACKGROUND
from inbounds.image.core import arguments
from inbounds.image.core.geometry import unreduced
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
    """Regions (y0, x0, y1, x1) of one slide; or a sequence of slides, and one with the regions of each.

    A slide is a `Slide`, or what `open_slide` takes. `level` and `fill` are as in `read_regions`, so the
    regions are in the level's own pixels. `level` may have a number for each slide.

    If a slide has a page for each channel, the patches have them all, or those that `channel` gives by their
    numbers or names, at the focal plane `z` and the time `t`. Or else `page` gives one or several pages.
    """

    regions: ib.Array
    """The regions of all the slides, in order."""
    slide_numbers: ib.Array
    """The slide of each region."""

    def __init__(
        self,
        slides: Any,
        regions: Any,
        level: int | Sequence[int] = 0,
        *,
        channel: int | str | Sequence[int | str] | None = None,
        z: int = 0,
        t: int = 0,
        page: int | Sequence[int] | None = None,
        fill: Any = None,
    ) -> None:
        self.slides, regions = ([slides], [regions]) if _is_one_slide(slides) else (list(slides), regions)
        count = len(self.slides)
        if len(regions) != count or np.shape(level) not in ((), (count,)):
            raise ValueError(f"each of the {count} slides needs a list of regions, and one level")
        if page is not None and (channel is not None or z or t):
            raise TypeError("`page` counts through all the pages, so it excludes `channel`, `z` and `t`")
        rows = [self._checked_rows(number, each) for number, each in enumerate(regions)]
        self.regions = np.concatenate([np.zeros((0, 4), np.int64), *rows])
        self.slide_numbers = np.arange(count).repeat(list(map(len, rows)))
        self.levels, self.fill = list(map(operator.index, np.broadcast_to(level, count))), fill
        self._channels, self._pages = _as_choices("channel", channel), _as_choices("page", page)
        self._plane = {axis: operator.index(index) for axis, index in (("z", z), ("t", t)) if index}

    def __len__(self) -> int:
        return len(self.regions)

    def _checked_rows(self, number: int, regions: Any) -> ib.Array:
        rows = as_rows(regions, subject := f"the regions of {self._name_of(number)}")
        if len(empty := np.flatnonzero((rows[:, 2:] <= rows[:, :2]).any(axis=1))):
            found = f"row {empty[0]} is {tuple(rows[empty[0]].tolist())}"
            raise ValueError(f"{subject} must have y0 < y1 and x0 < x1, but {found}")
        return rows.astype(np.int64)

    def _name_of(self, number: int, column: str = "the patches") -> str:
        given = self.slides[number]
        if isinstance(given, str | os.PathLike):
            return redact(os.fsdecode(given))
        return (given.name if isinstance(given, image.Slide) else None) or f"slide {number} of {column}"

    def _pages_of(self, slide: image.Slide) -> list[int]:
        """The pages that are the channels of a slide's patches."""
        if self._pages:
            return self._pages
        channels: Sequence[int | str] | None = self._channels
        if channels is None and slide.levels[0].channels == 1:  # Otherwise each page is a whole picture.
            channels = range(slide.page_axes.get("channel", 0))
        if channels:
            return [slide.page_at(channel=each, **self._plane) for each in channels]
        return [slide.page_at(**self._plane) if self._plane else 0]


def _is_one_slide(given: Any) -> bool:
    is_file = hasattr(given, "seek") or (isinstance(given, np.ndarray) and given.dtype == np.uint8)
    return is_file or isinstance(given, image.Slide | str | os.PathLike | bytes | bytearray | memoryview)


def _as_choices(axis: str, given: Any) -> list[Any] | None:
    if given is None:
        return None
    if not (listed := list(given) if np.ndim(given) else [given]):
        raise ValueError(f"{axis}={given!r} chooses no page")
    return [each if isinstance(each, str) and axis == "channel" else operator.index(each) for each in listed]


class PatchReader:
    """Opens slides when they are first needed, and keeps the latest ones open."""

    def __init__(self, patches: Patches, name: str, reading: Reading, output: Output) -> None:
        self.patches, self.name, self.device = patches, name, reading.device
        options = output.options
        self._is_stored = name != "files" and options["containers"].stored
        if options["containers"]._replace(stored=False, keeps_depth=False) != ContainerOptions():
            raise ValueError("patches take no `frame`, `rescale` or `display`: give them `page` or `channel`")
        if options["containers"].stored and not self._is_stored:
            raise ValueError("patches take no `stored`: for a palette's indices, make them a `Target`")
        self._pads, self._reduce = output.spec.fill is not None, max(options.get("reduce", 0), 0)
        self._options: dict[str, Any] = {
            "stack": True,
            "fill": BACKGROUND if patches.fill is None and name == "files" else patches.fill,
            "reduce": self._reduce,
            "color": options.get("color"),
            "partial": options.get("partial") or None,
        }
        opening: dict[str, Any] = {"limits": reading.limits, "storage_options": reading.storage_options}
        self._open = functools.lru_cache(_MAX_OPEN_SLIDES)(
            functools.partial(_open, patches.slides, partial=bool(options.get("partial")), **opening)
        )

    def read(self, indices: ib.Array, stop: threading.Event) -> "ReadPatches":
        """Read together the patches of each slide that have one size."""
        regions, numbers = self.patches.regions[indices], self.patches.slide_numbers[indices]
        found = ReadPatches(regions, regions.copy(), np.zeros(regions.shape))
        found.name = lambda position: self.patches._name_of(numbers[position], self.name)
        for number in np.unique(numbers).tolist():
            if stop.is_set():
                break
            for position, error in self._read_slide(number, (numbers == number).nonzero()[0], found):
                name = getattr(error, "filename", None) or found.name(position)
                found.errors[position] = named(error, f"{name}, region {tuple(regions[position].tolist())}")
        return found

    def _read_slide(
        self, number: int, positions: ib.Array, found: "ReadPatches"
    ) -> Iterator[tuple[int, Exception]]:
        """Add a slide's patches to `found`, and yield the position and the error of each bad one."""
        level = self.patches.levels[number]
        try:
            slide = self._open(number)
            pages = self._checked_pages(slide, level)
        except (image.DecodeError, OSError) as error:
            yield from dict.fromkeys(positions.tolist(), error.with_traceback(None)).items()
            return
        if self.patches.fill is None:
            shape, regions = slide.levels[level].shape[:2], found.regions[positions]
            inside = regions.clip(0, 2 * shape)
            if self._pads:  # The resampler pads, so the value need not fit the slide's type.
                is_bad, cause = (inside[:, 2:] == inside[:, :2]).any(axis=1), "it lies outside {}"
            else:
                is_bad, cause = (inside != regions).any(axis=1), "it is not inside {}; `fill` would pad it"
            refusal = image.DecodeError("request", cause.format(f"level {level}, of shape {shape}"), None)
            yield from dict.fromkeys(positions[is_bad].tolist(), refusal).items()
            positions = positions[~is_bad]
            found.decoded[positions] = inside[~is_bad]
        reduced = -(-found.decoded[positions] >> self._reduce)
        groups: dict[tuple[int, ...], list[int]] = {}
        for position, size in zip(
            positions.tolist(), (reduced[:, 2:] - reduced[:, :2]).tolist(), strict=True
        ):
            groups.setdefault(tuple(size), []).append(position)
        for group in groups.values():
            try:
                pixels, errors = self._read_stack(slide, found.decoded[group], level, pages)
                found.stacks.append(_Stack(np.array(group), pixels, len(pages) > 1))
                if self._reduce:
                    self._place_reduced(slide, level, pages[0], group, found)
            except (image.DecodeError, OSError) as error:
                errors = [error.with_traceback(None)] * len(group)
            yield from ((at, each) for at, each in zip(group, errors, strict=True) if each)

    def _place_reduced(
        self, slide: image.Slide, level: int, page: int, group: list[int], found: "ReadPatches"
    ) -> None:
        cosited = is_cosited(slide, level, page, self._options["color"], bool(self._options["partial"]))
        areas = unreduced(-(-found.decoded[group] >> self._reduce), self._reduce, cosited)
        found.areas[group] = areas - np.tile(found.regions[group, :2], 2)

    def _checked_pages(self, slide: image.Slide, level: int) -> list[int]:
        """A slide that lacks the level or a channel is a bad file, since the others may have them."""
        try:
            return page_indices(slide, level, self.patches._pages_of(slide))
        except (IndexError, ValueError) as error:
            raise image.DecodeError("request", str(error), None) from None

    def _read_stack(
        self, slide: image.Slide, regions: ib.Array, level: int, pages: list[int]
    ) -> tuple[Any, list[Any]]:
        """Return regions of one size as one array, whose channels are the pages, and their errors."""
        options = self._options
        if self._is_stored and slide.read_regions([], level, page=pages[0], **options | _AS_STORED).ndim == 3:
            options = options | _AS_STORED
        planes, errors = zip(
            *(
                slide.read_regions(regions, level, self.device, "return", page=page, **options)
                for page in pages
            ),
            strict=True,
        )
        if len(planes) == 1:
            return planes[0], errors[0]
        if any(len(each.shape) > 3 or each.dtype != planes[0].dtype for each in planes):
            raise image.DecodeError("request", "only pages of one channel and one type can be joined", None)
        firsts = [next(filter(None, each), None) for each in zip(*errors, strict=True)]
        return interleave(list(planes), self.device), firsts


def _open(slides: list[Any], number: int, **options: Any) -> image.Slide:
    given = slides[number]
    return given if isinstance(given, image.Slide) else image.open_slide(given, **options)


class _Stack(NamedTuple):
    positions: ib.Array
    pixels: Any
    """The patches at those positions, on the device."""
    is_joined: bool
    """Whether its channels were pages. They are then no colours, so they are never converted."""


@dataclass
class ReadPatches(Inputs):
    regions: ib.Array
    decoded: ib.Array
    """The part of each region that is read. The rest is padding."""
    areas: ib.Array
    """What the pixels of each patch show of it if they are reduced, and otherwise zeros."""
    stacks: list[_Stack] = field(default_factory=list)
    errors: dict[int, Exception] = field(default_factory=dict)
    name: Any = None
    """A function that gives the name of the slide at a position."""
    fallbacks: list[str] = field(default_factory=list)

    def decode(self, output: Output, framing: Framing) -> tuple[torch.Tensor, dict[int, Exception]]:
        corners = self.regions[:, :2]
        framing.take_pixels(self.regions[:, 2:] - corners, self.decoded - np.tile(corners, 2))
        shapes, faults = self._shapes(), framing.faults()
        output = output.typed(bool(shapes["is_float"].any()))
        spec, counts, device = output.spec, shapes["channels"], str(output.device)
        channels = spec.channels or int(counts[self.stacks[0].positions[0]] if self.stacks else 1)
        is_misfit = counts < channels * (channels > 4) if spec.channels else counts != channels
        for position in (is_misfit | (counts > MAX_CHANNELS)).nonzero()[0].tolist():
            cause = f"its {counts[position]:,} channels do not fit the tensor's {channels}"
            faults[position] = image.DecodeError("request", cause, None)
        for positions, pixels, is_joined in self.stacks:
            if is_joined and (count := pixels.shape[3]) != channels:
                advice = f"give `channels={count}`, or choose among them with the patches' `channel`"
                cause = f"its {count:,} pages of channels do not fit the tensor's {channels}: {advice}"
                faults |= dict.fromkeys(positions.tolist(), image.DecodeError("request", cause, None))
        errors = {at: named(error, self.name(at)) for at, error in faults.items()} | self.errors

        assert spec.size
        out = output.allocate(spec.extents(len(shapes), *spec.size, channels))
        is_good = np.ones(len(shapes), bool)
        is_good[list(errors)] = False
        params = params_for(shapes, arguments.is_by_depth(spec.scale))
        params["slot"] = np.arange(len(params))
        framing.describe(params, spec.size, spec.is_nearest, areas=self.areas)
        options = spec.affine(channels), spec.is_nearest, not framing.is_plain, block_threads(device)
        resampler, uploader = Resampler(out, spec.channels_last, *options), Uploader(device)
        with own_stream(device):
            for positions, pixels, _ in self.stacks:
                params["start"][positions] = np.arange(len(positions)) * (pixels.size // len(positions))
                if len(good := positions[is_good[positions]]):
                    resampler.launch(uploader, pixels.reshape(-1), params[good])
        return out, errors

    def _shapes(self) -> ib.Array:
        shapes = np.zeros(len(self.regions), OutputShape.dtype)
        shapes["height"], shapes["width"] = (self.decoded[:, 2:] - self.decoded[:, :2]).T
        for positions, pixels, _ in self.stacks:
            dtype = np.dtype(pixels.dtype)
            shapes["height"][positions], shapes["width"][positions] = pixels.shape[1:3]
            shapes["channels"][positions] = pixels.shape[3] if len(pixels.shape) > 3 else 1
            shapes["bits"][positions], shapes["signed"][positions] = 8 * dtype.itemsize, dtype.kind != "u"
            shapes["is_float"][positions] = dtype.kind == "f"
        return shapes
