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

_ORIENTATIONS = np.array([0, 0b000, 0b001, 0b011, 0b010, 0b100, 0b101, 0b111, 0b110])[:, None] & (4, 2, 1) > 0
"""The symmetry that sets an image upright, by its Exif orientation."""
_TURNS = _ORIENTATIONS[[1, 8, 3, 6]]
_ALL = slice(None)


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
    ) -> None:
        self.flips, self.turns = arguments.as_flips(flips, count), arguments.as_turns(turns, count)
        self.orient, self.pads, self._asked = arguments.as_orient(orient, count), pads, regions
        self.may_transpose = turns is not None or self.orient is not False
        self.crops = regions is not None
        self.is_plain = not (self.may_transpose or pads)
        """If true, each region is decoded as it is given, and is only resized and flipped."""

    def select(self, batches: Iterable[Batch]) -> ib.Array:
        """Return the region to decode of each file, given the described groups of the call."""
        self._survey(batches)
        if self.is_plain:
            return self.regions
        lows, highs = self._hulls()
        lows = lows.clip(0, self._stored_sizes - 1)
        self._decoded = np.hstack([lows, highs.clip(lows + 1, self._stored_sizes)])
        return self._decoded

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
        lows, highs = self._decoded_hulls(decoded_sizes, group)
        return _swapped(highs - lows, self._uprighting()[group, 0] ^ _TURNS[self.turns[group], 0])

    def describe(self, params: ib.Array, size: tuple[int, int], is_nearest: Any, group: slice = _ALL) -> None:
        """Complete the `ResampleParams` of a group's files, for a tensor of this height and width."""
        if self.is_plain:
            params["flip_down"], params["flip_across"] = self.flips[group].T
            if np.any(is_nearest):
                set_whole_windows(params, size)
            return
        uprighting, decoded = self._uprighting()[group], self._decoded[group]
        symmetries = _composed(uprighting, self.output_symmetries()[group])
        params["is_transposed"], params["flip_down"], params["flip_across"] = symmetries.T
        decoded_sizes = np.column_stack([params["height"], params["width"]]).astype(np.int64)
        starts, ends, denominators = (each[group] for each in self._stored_regions)
        # A reduced resolution has fewer pixels than the region that it is decoded from.
        pixels, covered = _lowest_terms(decoded_sizes.clip(1), decoded[:, 2:] - decoded[:, :2])
        halves = 2 * _swapped(np.array([size]), symmetries[:, 0])
        # A centre that lies between two pixels belongs to the later one of the upright image.
        ties = _swapped(uprighting[:, 1:], uprighting[:, 0]) & np.reshape(is_nearest, (-1, 1))
        lows, highs = self._decoded_hulls(decoded_sizes, group)
        fields = {
            "start": (starts - decoded[:, :2] * denominators) * halves * pixels - ties,
            "step": (ends - starts) * pixels,
            "denominator": denominators * halves * covered,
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

    def _hulls(self) -> tuple[ib.Array, ib.Array]:
        """Return the starts and the ends of the stored pixels that the regions touch, with any padding."""
        starts, ends, denominators = self._stored_regions
        return starts // denominators, -(-ends // denominators)

    def _decoded_hulls(self, decoded_sizes: ib.Array, group: slice) -> tuple[ib.Array, ib.Array]:
        corners, (lows, highs) = self._decoded[group, :2], self._hulls()
        covered = self._decoded[group, 2:] - corners
        lows, highs = (lows[group] - corners) * decoded_sizes, (highs[group] - corners) * decoded_sizes
        return lows // covered, -(-highs // covered)


class TargetFraming(Framing):
    """The geometry of files that show what the images of another framing show, at any resolution.

    A target without an orientation of its own takes its image's, unless it is said to be `upright`.
    """

    def __init__(self, images: Framing, upright: bool, skipped: Iterable[int]) -> None:
        self.flips, self.turns, self.orient, self.pads = (
            images.flips,
            images.turns,
            images.orient,
            images.pads,
        )
        self.may_transpose, self.crops, self.is_plain = images.may_transpose, images.crops, False
        self._images, self._upright, self._skipped = images, upright, skipped

    def _choose(self, sizes: ib.Array, tags: Any = 1) -> None:
        images = self._images
        self._take_stored(sizes)
        self.orientations = np.where((tags != 1) | self._upright, tags, images.orientations)
        self.sizes, self.regions = images.sizes, images.regions

    def faults(self) -> dict[int, DecodeError]:
        own = _swapped(self._stored_sizes, self._uprighting()[:, 0])
        is_turned = _are_proportional(own[:, ::-1], self.sizes) & ~_are_proportional(own, self.sizes)
        advice = "if it was drawn on the upright image, give the loader `orient=True` and it `upright=True`"
        advice = "it is not upright, as `upright=True` says" if self._upright else advice
        cause = f"its height and width are its image's the other way round: {advice}"
        faults = dict.fromkeys(is_turned.nonzero()[0].tolist(), DecodeError("request", cause, None))
        return faults | dict.fromkeys(self._skipped, DecodeError("request", "its image is bad", None))


def set_whole_windows(params: ib.Array, size: tuple[int, int]) -> None:
    """Give each image the windows that resize all of it to this height and width."""
    for window, inputs, outputs in zip(("down", "across"), ("height", "width"), size, strict=True):
        params[window]["step"], params[window]["denominator"] = params[inputs], 2 * outputs


def _lowest_terms(numerators: ib.Array, denominators: ib.Array) -> tuple[ib.Array, ib.Array]:
    divisors = np.gcd(numerators, denominators)
    return numerators // divisors, denominators // divisors


def _are_proportional(sizes: ib.Array, others: ib.Array) -> ib.Array:
    """Return whether each (height, width) has the other's shape, to within a pixel of the smaller."""
    difference = abs(sizes[:, 0] * others[:, 1] - sizes[:, 1] * others[:, 0])
    return difference <= np.maximum(sizes.max(axis=1), others.max(axis=1))
