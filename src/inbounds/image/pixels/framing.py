"""The geometry of a tensor's images: each is oriented, cropped with padding, resized, turned and flipped.

A *symmetry* is a row of three bools: whether to transpose, then to flip vertically, and horizontally.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Regions
from inbounds.image.core.batch import Batch
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.options import AUTO_REDUCE

_ORIENTATIONS = np.array([0, 0b000, 0b001, 0b011, 0b010, 0b100, 0b101, 0b111, 0b110])[:, None] & (4, 2, 1) > 0
"""The symmetry that sets an image upright, by its Exif orientation."""
_TURNS = _ORIENTATIONS[[1, 8, 3, 6]]
_ALL = slice(None)
_SUBPIXELS = 1 << 12
"""A region is placed in a reduced image to so many parts of a pixel."""


def _swapped(pairs: ib.Array, is_swapped: ib.Array) -> ib.Array:
    return np.where(is_swapped[:, None], pairs[:, ::-1], pairs)


def _composed(first: ib.Array, second: ib.Array) -> ib.Array:
    return np.column_stack([first[:, 0], _swapped(first[:, 1:], second[:, 0])]) ^ second


class Framing:
    """The geometry of each file of a call. Unless it `is_plain`, it must be given the files' sizes."""

    orientations: ib.Array
    sizes: ib.Array
    """The (height, width) of each image when it is upright."""
    regions: ib.Array
    """A row (y0, x0, y1, x1) in each upright image."""

    def __init__(
        self,
        count: int,
        regions: Regions = None,
        flips: Any = None,
        turns: Any = None,
        orient: Any = False,
        pads: bool = False,
        reduce: int = 0,
        size: tuple[int, int] | None = None,
    ) -> None:
        self.flips, self.turns = arguments.as_flips(flips, count), arguments.as_turns(turns, count)
        self.orient, self.pads, self._asked = arguments.as_orient(orient, count), pads, regions
        may_transpose, self.crops = turns is not None or self.orient is not False, regions is not None
        self.least_size = (max(size),) * 2 if size and may_transpose else size
        """The least height and width that `reduce="auto"` may leave of a stored region."""
        self.reduce = reduce if size else 0
        """Unless this is 0, regions start and end within reduced pixels. Without a size they are rounded."""
        self.is_plain = not (may_transpose or pads or self.reduce)
        """If true, each region is decoded as it is given, and is only resized and flipped."""

    def select(self, batches: Iterable[Batch]) -> ib.Array:
        """Return the region to decode of each file, given the described groups of the call."""
        self._survey(batches)
        if self.is_plain:
            return self.regions
        starts, ends, denominators = self._stored_regions
        lows, highs = starts // denominators, -(-ends // denominators)
        if self.reduce:  # Decoders round a region's corners up, and some centre a pixel on its first.
            factors = self._greatest_factors(highs - lows)
            lows, highs = lows - (factors - 1), highs + factors // 2
        lows = lows.clip(0, self._stored_sizes - 1)
        self._decoded = np.hstack([lows, highs.clip(lows + 1, self._stored_sizes)])
        return self._decoded

    def _greatest_factors(self, extents: ib.Array) -> Any:
        """Return by how much regions of these heights and widths may be reduced."""
        if self.reduce != AUTO_REDUCE:
            return 1 << self.reduce
        return 1 << np.log2((extents // self.least_size).min(axis=1, keepdims=True).clip(1)).astype(np.int64)

    def take_whole(self, batch: Batch) -> None:
        """Do what `select` does, for a batch that is parsed already and is decoded whole."""
        self._survey([batch])

    def take_pixels(self, sizes: ib.Array, decoded: ib.Array) -> None:
        """Do what `select` does, for images of these sizes of which these regions are decoded already."""
        self.is_plain &= not self.crops
        self._choose(sizes)
        self._decoded = decoded

    def _choose(self, sizes: ib.Array, tags: Any = 1) -> None:
        """Choose the regions of whole images that have these stored sizes and Exif orientations."""
        self._take_stored(sizes)
        self.orientations = np.full(len(sizes), tags if isinstance(self.orient, bool) else self.orient)
        self.sizes = sizes if self.is_plain else _swapped(sizes, self._uprighting()[:, 0])
        asked = self._asked(self.sizes.copy()) if callable(self._asked) else self._asked
        self.regions = arguments.as_regions(asked, len(sizes), self.pads)
        if not len(self.regions):
            self.regions = np.zeros((len(sizes), 4), np.int64)
        is_whole = self.regions[:, 0] == self.regions[:, 2]
        self.regions[is_whole, 2:] = self.sizes[is_whole]

    def _take_stored(self, sizes: ib.Array) -> None:
        self._stored_sizes, self._decoded = sizes, np.zeros((len(sizes), 4), np.int64)
        self._decoded[:, 2:] = sizes

    def _survey(self, batches: Iterable[Batch]) -> None:
        sizes, tags = [], []
        for batch in batches:
            sizes.append(batch.sizes()[0].clip(1))
            if self.orient is True:
                tags.append(load(".pixels.orientation").orientations_of(batch))
        self._choose(np.concatenate(sizes), np.concatenate(tags) if tags else 1)

    def faults(self) -> dict[int, DecodeError]:
        """Return an error for each file that this geometry does not fit."""
        if self.pads:
            return {}
        error = DecodeError(CommonError.REGION.kind, f"{CommonError.REGION.cause}; `fill` would pad it", None)
        return dict.fromkeys((self.regions[:, 2:] > self.sizes).any(axis=1).nonzero()[0].tolist(), error)

    def output_symmetries(self) -> ib.Array:
        """Return the symmetry that the turn and the flips apply to each resized region."""
        symmetries = _TURNS[self.turns]
        symmetries[:, 1:] ^= self.flips
        return symmetries

    def output_sizes(self, decoded_sizes: ib.Array, group: slice) -> ib.Array:
        """Return the (height, width) that the files of a group have in the tensor if they are not resized."""
        if self.is_plain:
            return decoded_sizes
        starts, ends, denominators = self._decoded_regions(decoded_sizes, group, None)
        extents = -(-ends // denominators) - starts // denominators
        return _swapped(extents, self._uprighting()[group, 0] ^ _TURNS[self.turns[group], 0])

    def describe(
        self, params: ib.Array, size: tuple[int, int], is_nearest: Any, group: slice = _ALL, areas: Any = None
    ) -> None:
        """Complete the `ResampleParams` of a group's files, for a tensor of this height and width.

        With `reduce`, `areas` are the group's `reduced_areas`.
        """
        if self.is_plain:
            params["flip_down"], params["flip_across"] = self.flips[group].T
            if np.any(is_nearest):
                set_whole_windows(params, size)
            return
        uprighting = self._uprighting()[group]
        symmetries = _composed(uprighting, self.output_symmetries()[group])
        params["is_transposed"], params["flip_down"], params["flip_across"] = symmetries.T
        decoded_sizes = np.column_stack([params["height"], params["width"]]).astype(np.int64)
        starts, ends, denominators = self._decoded_regions(decoded_sizes, group, areas)
        lows, highs = starts // denominators, -(-ends // denominators)
        if self.reduce:  # The reduced pixels may fall short of an edge that has no padding.
            first, last, _ = (each[group] for each in self._stored_regions)
            decoded = self._decoded[group]
            lows = np.where(first < decoded[:, :2], lows, np.minimum(lows.clip(0), decoded_sizes - 1))
            highs = np.where(last > decoded[:, 2:], highs, np.minimum(highs.clip(1), decoded_sizes))
        halves = 2 * _swapped(np.array([size]), symmetries[:, 0])
        # A centre that lies between two pixels belongs to the later one of the upright image.
        ties = _swapped(uprighting[:, 1:], uprighting[:, 0]) & np.reshape(is_nearest, (-1, 1))
        fields = {
            "start": starts * halves - ties,
            "step": ends - starts,
            "denominator": denominators * halves,
            "low": lows,
            "high": highs,
        }
        for name, values in fields.items():
            params["down"][name], params["across"][name] = values.T

    def _uprighting(self) -> ib.Array:
        return _ORIENTATIONS[self.orientations]

    @functools.cached_property
    def _stored_regions(self) -> tuple[ib.Array, ib.Array, ib.Array]:
        """The starts and the ends of the regions in the stored pixels, and their denominators."""
        uprighting, starts, ends = self._uprighting(), self.regions[:, :2], self.regions[:, 2:]
        mirrored = np.where(uprighting[:, 1:], (self.sizes - ends, self.sizes - starts), (starts, ends))
        starts, ends, sizes = (_swapped(each, uprighting[:, 0]) for each in (*mirrored, self.sizes))
        factors, denominators = _lowest_terms(self._stored_sizes, sizes)
        return starts * factors, ends * factors, denominators

    def _decoded_regions(self, decoded_sizes: ib.Array, group: slice, areas: Any) -> tuple[Any, Any, Any]:
        """Return a group's `_stored_regions` in the decoded pixels, which are fewer if they are reduced."""
        starts, ends, denominators, decoded = (each[group] for each in (*self._stored_regions, self._decoded))
        areas = decoded if areas is None else np.where(areas.any(axis=1, keepdims=True), areas, decoded)
        corners, covered = areas[:, :2], areas[:, 2:] - areas[:, :2]
        factors = np.where(denominators == 1, _SUBPIXELS, 1)  # Only a target has fractions already.
        places = (np.array([starts, ends]) - corners * denominators) * (factors * decoded_sizes / covered)
        starts, ends = places.round().astype(np.int64)
        return starts, np.maximum(ends, starts + 1), denominators * factors


class TargetFraming(Framing):
    """The geometry of files that show what the images of another framing show, at any resolution.

    A target without an orientation of its own takes its image's, unless it is said to be `upright`.
    """

    def __init__(self, images: Framing, upright: bool, stretch: bool, skipped: Iterable[int]) -> None:
        self.flips, self.turns, self.orient = images.flips, images.turns, images.orient
        self.pads, self.crops, self.is_plain = images.pads, images.crops, False
        self.reduce, self.least_size = 0, None
        self._images, self._upright, self._stretch, self._skipped = images, upright, stretch, skipped

    def _choose(self, sizes: ib.Array, tags: Any = 1) -> None:
        images = self._images
        self._take_stored(sizes)
        self.orientations = np.where((tags != 1) | self._upright, tags, images.orientations)
        self.sizes, self.regions = images.sizes, images.regions

    def faults(self) -> dict[int, DecodeError]:
        own = _swapped(self._stored_sizes, self._uprighting()[:, 0])
        is_misshapen = ~_are_proportional(own, self.sizes)
        is_turned = is_misshapen & _are_proportional(own[:, ::-1], self.sizes)
        advice = "if it was drawn on the upright image, give the loader `orient=True` and it `upright=True`"
        advice = "it is not upright, as `upright=True` says" if self._upright else advice
        cause = f"its height and width are its image's the other way round: {advice}"
        faults = dict.fromkeys(is_turned.nonzero()[0].tolist(), DecodeError("request", cause, None))
        for at in () if self._stretch else (is_misshapen & ~is_turned).nonzero()[0].tolist():
            size, wanted = tuple(own[at].tolist()), tuple(self.sizes[at].tolist())
            advice = "if it does show the same area, give it `stretch=True`"
            cause = f"its size {size} has another shape than its image's {wanted}: {advice}"
            faults[at] = DecodeError("request", cause, None)
        return faults | dict.fromkeys(self._skipped, DecodeError("request", "its image is bad", None))


def set_whole_windows(params: ib.Array, size: tuple[int, int]) -> None:
    """Give each image the windows that resize all of it to this height and width."""
    for window, inputs, outputs in zip(("down", "across"), ("height", "width"), size, strict=True):
        params[window]["step"], params[window]["denominator"] = params[inputs], 2 * outputs
        params[window]["high"] = params[inputs]


def _lowest_terms(numerators: ib.Array, denominators: ib.Array) -> tuple[ib.Array, ib.Array]:
    divisors = np.gcd(numerators, denominators)
    return numerators // divisors, denominators // divisors


def _are_proportional(sizes: ib.Array, others: ib.Array) -> ib.Array:
    """Return whether each (height, width) has the other's shape, to within a pixel of the smaller."""
    difference = abs(sizes[:, 0] * others[:, 1] - sizes[:, 1] * others[:, 0])
    return difference <= np.maximum(sizes.max(axis=1), others.max(axis=1))
