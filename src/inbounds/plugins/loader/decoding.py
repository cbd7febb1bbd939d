"""Decodes one batch: the images and their targets under one random geometry, without the bad samples."""

import contextlib
import functools
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

import inbounds as ib
from inbounds.batching.oom import releases_on_oom
from inbounds.image.pixels.framing import Framing, TargetFraming
from inbounds.plugins.crops import SHAPED_CROPS
from inbounds.plugins.loader.batches import Output, ReadBatch, named
from inbounds.plugins.loader.geometry import Geometry
from inbounds.plugins.loader.targets import Target

Crop: TypeAlias = Callable[[ib.Array, np.random.Generator], Any]


class Augmentation(NamedTuple):
    crop: Crop | None
    flip: bool
    turn: bool
    orient: bool
    pads: bool
    reduce: int
    size: tuple[int, int]

    def framing(self, count: int, random: np.random.Generator) -> Framing:
        """The order of these draws is part of what a seed gives."""
        flips, crop = random.random(count) < 0.5 if self.flip else None, self.crop
        turns = random.integers(4, size=count) if self.turn else None
        regions = None if crop is None else functools.partial(_regions, crop, turns, random)
        return Framing(count, regions, flips, turns, self.orient, self.pads, self.reduce, self.size)


def _regions(crop: Crop, turns: ib.Array | None, random: np.random.Generator, sizes: ib.Array) -> Any:
    """A crop has its shape in the tensor, so its sides are swapped for an odd number of turns."""
    if turns is None or not isinstance(crop, SHAPED_CROPS):
        return crop(sizes, random)
    is_odd = turns[:, None] % 2 == 1
    regions = crop(np.where(is_odd, sizes[:, ::-1], sizes), random)
    return np.where(is_odd, regions[:, [1, 0, 3, 2]], regions)


class LoadedBatch(NamedTuple):
    tensors: list[torch.Tensor]
    """The images come first, and then each target."""
    labels: Any
    has_labels: bool
    geometry: Geometry | None
    failures: dict[Any, Exception]
    """The errors of the bad samples, by index or by name."""
    fallbacks: list[str]
    seed: tuple[int, ...]


@dataclass
class BatchDecoder:
    outputs: list[Output]
    targets: list[Target]
    augmentation: Augmentation
    replaces: bool
    gives_geometry: bool

    def __post_init__(self) -> None:
        self._device = self.outputs[0].device
        # On the loop's stream, a batch would wait for the steps that are queued there.
        self._stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    def on_stream(self) -> contextlib.AbstractContextManager[Any]:
        return torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext()

    @releases_on_oom
    def decode(self, batch: ReadBatch, seed: tuple[int, ...], rows: int | None = None) -> LoadedBatch:
        """With `rows`, the samples are cut short or repeated to give so many, if any is good."""
        # With the indices, the ranks of a distributed job crop differently although they share a seed.
        seed, count = (*seed, int(batch.indices[0])), len(batch.indices)
        random = np.random.default_rng([*seed, 1])
        framing, labels = self.augmentation.framing(count, random), batch.labels
        with self.on_stream():
            tensors, errors = self._decode_all(batch, framing)
            size = self.augmentation.size
            geometry = Geometry.of(batch.indices, framing, size) if self.gives_geometry else None
            if errors or rows:
                positions = self._kept_positions(~np.isin(np.arange(count), list(errors)), random)
                positions = np.resize(positions, rows) if rows and len(positions) else positions
                on_device = torch.from_numpy(positions).to(self._device)
                tensors, labels = [each[on_device] for each in tensors], labels[positions]
                geometry = None if geometry is None else geometry[positions]
            labels = _collated(labels)
            labels = labels.to(self._device) if isinstance(labels, torch.Tensor) else labels
        if self._stream:
            self._stream.synchronize()
        tensors[0] = tensors[0].permute(0, 3, 1, 2) if self.outputs[0].spec.channels_last else tensors[0]
        tensors[1:] = (each.squeeze(1) for each in tensors[1:])
        failures = {
            batch.names(at) if batch.names else int(batch.indices[at]): errors[at] for at in sorted(errors)
        }
        fallbacks = [name for each in batch.inputs for name in each.fallbacks]
        return LoadedBatch(tensors, labels, batch.has_labels, geometry, failures, fallbacks, seed)

    def _decode_all(
        self, batch: ReadBatch, framing: Framing
    ) -> tuple[list[torch.Tensor], dict[int, Exception]]:
        """Return the tensors, and the first error of each bad sample by its position."""
        images, errors = batch.inputs[0].decode(self.outputs[0], framing)
        tensors, errors = [images], {**errors, **batch.errors}
        for inputs, output, target in zip(batch.inputs[1:], self.outputs[1:], self.targets, strict=True):
            followed = TargetFraming(framing, target.upright, target.stretch, list(errors))
            tensor, own = inputs.decode(output, followed)
            tensor, changed = target.narrowed(tensor)
            own = {at: named(error, inputs.name_of(at)) for at, error in changed.items()} | own
            tensors, errors = [*tensors, tensor], own | errors
        return tensors, errors

    def _kept_positions(self, is_good: ib.Array, random: np.random.Generator) -> ib.Array:
        """Return the positions of the images that are kept, or repeated, in a batch with bad files."""
        (good,) = is_good.nonzero()
        if not self.replaces or not len(good):
            return good
        return np.where(is_good, np.arange(len(is_good)), random.choice(good, len(is_good)))

    def hand_over(self, batch: LoadedBatch) -> None:
        """Without this, torch would reuse a batch's memory while the loop's queued steps still read it."""
        if self._stream:
            stream = torch.cuda.current_stream(self._device)
            for tensor in filter(torch.is_tensor, (*batch.tensors, batch.labels)):
                tensor.record_stream(stream)


def _collated(labels: Any) -> Any:
    """Return a tensor of numbers or of arrays, and a list of any other objects."""
    if isinstance(labels, torch.Tensor) or labels.dtype != object:
        return torch.as_tensor(labels)
    listed = labels.tolist()
    kinds = set(map(type, listed))
    if not kinds or not all(
        issubclass(each, numbers.Number | np.bool_ | np.ndarray | torch.Tensor) for each in kinds
    ):
        return listed
    try:
        return torch.as_tensor(listed if kinds <= {int, float, bool} else np.array(listed))
    except ValueError:
        raise TypeError(
            "labels that are arrays must have one shape: put others in a list or a dict"
        ) from None
