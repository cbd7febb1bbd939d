"""Masks and other pictures that go with each image, under the image's geometry."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch

from inbounds.batching import validation
from inbounds.batching.errors import DecodeError
from inbounds.image.core import arguments
from inbounds.image.pixels.resampling.common import NO_CLASS
from inbounds.image.pixels.tensor import TensorSpec
from inbounds.plugins.loader.batches import Output
from inbounds.plugins.loader.patches import Patches

_FILL_RANGE = -(1 << 24), 1 << 24  # A fill passes through 32-bit floats.


@dataclass(frozen=True, eq=False)
class Target:
    """A mask, a depth map or another picture for each image, which is cropped, turned and flipped with it.

    `files` has one for each image. With `Shards` it is the extension of a member, and with a `SampleStream` a
    position or a key in each item. The tensor is (N, H, W), or (N, C, H, W) for several channels.

    With the filter "nearest", the stored values are kept, such as the indices of a palette, in `int64`, or in
    `float32` if the files have floats. `fill` is the value where a crop reaches outside the image. `upright`
    says that the target was drawn on the image as a viewer shows it, and not on its stored pixels. `stretch`
    allows it another shape than its image's. A file with a value that an integer `dtype` cannot hold is bad.
    """

    files: Any
    _: KW_ONLY
    fill: Any = None
    dtype: torch.dtype | None = None
    filter: arguments.Filter = "nearest"
    size: int | tuple[int, int] | None = None
    channels: int | None = None
    scale: Any = None
    mean: Any = None
    std: Any = None
    upright: bool = False
    stretch: bool = False
    frame: int | None = None

    def output(self, images: Output, pads: bool, orient: bool) -> Output:
        """Check the options, and return those of the tensor."""
        if pads and self.fill is None:
            raise ValueError(
                "crops are padded, so each target needs a value there: `Target(files, fill=255)`"
            )
        if self.upright and not orient:
            raise ValueError("an upright target needs upright images: give the loader `orient=True`")
        if self.dtype == torch.bool:
            raise ValueError("a target holds numbers: use torch.uint8, and compare the tensor with 0")
        is_nearest = arguments.is_nearest(self.filter, 0)
        fills = np.ravel(0 if self.fill is None else self.fill).tolist()
        is_scaled = any(each is not None for each in (self.scale, self.mean, self.std))
        is_fraction = not all(math.isfinite(each) and each == int(each) for each in fills)
        computed = torch.float32 if is_scaled or is_fraction or not is_nearest else None
        dtype = self.dtype or computed
        element = np.dtype(np.int64) if dtype in (None, torch.int64) else as_element(dtype)
        if dtype is None or not dtype.is_floating_point:
            least, most = np.clip([np.iinfo(element).min, np.iinfo(element).max], *_FILL_RANGE).tolist()
            if is_fraction or not all(least <= each <= most for each in fills):
                raise ValueError(f"fill must be an integer from {least:,} to {most:,}, not {self.fill!r}")
            dtype, element = computed, np.dtype(np.float32 if computed else np.int64)  # `narrowed` goes on.
        channels = None if self.channels is None else validation.at_least("channels", self.channels, 1)
        size, values = arguments.as_size(self.size) or images.spec.size, (self.scale, self.mean, self.std)
        spec = TensorSpec(element, False, size, channels, is_nearest, *values, self.fill, is_scaled)
        spec.affine(channels or 0)
        containers = arguments.as_container_options(self.frame, stored=is_nearest and channels not in (3, 4))
        options = {"limits": images.options["limits"], "containers": containers._replace(keeps_depth=True)}
        return Output(spec, dtype, images.device, options)

    def narrowed(self, tensor: torch.Tensor) -> tuple[torch.Tensor, dict[int, DecodeError]]:
        """Return a decoded tensor in its `dtype`, and an error for each row whose classes would change."""
        dtype = self.dtype or tensor.dtype
        if dtype.is_floating_point or (dtype == tensor.dtype and self.channels not in (1, 2)):
            return tensor, {}
        tensor, bounds, errors = (
            tensor.round() if tensor.is_floating_point() else tensor,
            torch.iinfo(dtype),
            {},
        )
        ranges = torch.stack([tensor.flatten(1).amin(1), tensor.flatten(1).amax(1)], 1).tolist()
        for position, (least, most) in enumerate(ranges):
            if least == NO_CLASS:
                advice = 'save it with a palette, or give it `channels=3`, or for luma `filter="bilinear"`'
                errors[position] = DecodeError(
                    "request", f"it has colours, which are no classes: {advice}", None
                )
            elif not bounds.min <= least <= most <= bounds.max:
                cause = f"it has values from {least:,} to {most:,}, which {dtype} cannot hold"
                errors[position] = DecodeError("request", cause, None)
        return tensor.to(dtype), errors


_COLUMNS = Target, Patches, list, tuple


def as_element(dtype: Any) -> Any:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be one of torch's, not {dtype!r}")
    return arguments.as_dtype(dtype)


class Targets:
    """The loader's option `targets`. The tensors are given in the structure that it has."""

    def __init__(self, given: Any, are_members: bool) -> None:
        """With `are_members`, a target names a part of each sample, and is no list of files."""
        self._keys, self._is_single = list(given) if isinstance(given, Mapping) else None, False
        if isinstance(given, Mapping):
            listed = list(given.values())
        elif isinstance(given, list | tuple) and given and (are_members or isinstance(given[0], _COLUMNS)):
            listed = list(given)
        else:
            listed, self._is_single = [] if given is None else [given], True
        self.all = [each if isinstance(each, Target) else Target(each) for each in listed]

    def structured(self, tensors: Sequence[Any]) -> Any:
        if self._keys is not None:
            return dict(zip(self._keys, tensors, strict=True))
        return tensors[0] if self._is_single else tuple(tensors)
