"""Runs the user's transform on a batch."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from inbounds.plugins.loader.targets import Targets

_CLAMPING = {
    *(
        "ColorJitter",
        "RandomPhotometricDistort",
        "RandomAdjustSharpness",
        "RandomAutocontrast",
        "RandomEqualize",
    ),
    *(
        "RandomInvert",
        "RandomPosterize",
        "RandomSolarize",
        "AutoAugment",
        "RandAugment",
        "TrivialAugmentWide",
        "AugMix",
    ),
}
"""torchvision's transforms that take values to run from 0 to 1."""
_IN_PIXELS = {"CenterCrop", "FiveCrop", "TenCrop", "Pad"}
"""Those that count in pixels, and do not themselves refuse inputs of different sizes."""


def check_transform(transform: Any, is_normalised: bool, sizes_differ: bool) -> None:
    """Refuse what is no function, and those of torchvision's that would silently spoil a batch."""
    if not callable(transform):
        raise TypeError(f"transform must be a function, such as a Compose, not {type(transform).__name__}")
    if type(transform).__module__.startswith("torchvision."):
        name = type(transform).__name__
        if is_normalised and name in _CLAMPING:
            advice = "end the transform with `Normalize` instead of giving `mean` and `std`"
            raise ValueError(f"{name} expects values from 0 to 1: {advice}")
        if sizes_differ and name in _IN_PIXELS:
            advice = "use the loader's `crop` instead"
            raise ValueError(f"{name} would show another area of a target that has its own `size`: {advice}")
        for part in getattr(transform, "transforms", ()):
            check_transform(part, is_normalised, sizes_differ)


def transformed(
    transform: Callable[..., Any], tensors: list[torch.Tensor], targets: Targets, seed: tuple[int, ...]
) -> list[Any]:
    """Return the images, and the targets if there are any. Call it on the loop's thread, for its stream.

    torch's generators are seeded for the call, so that an epoch can be repeated, and are then put back.
    """
    images, *masks = tensors
    gpus = [images.device.index] if images.is_cuda else []
    with torch.random.fork_rng(gpus):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[each] for each in gpus)):
            generator.manual_seed(int(np.random.SeedSequence([*seed, 4]).generate_state(1, np.uint64)[0]))
        if not masks:
            return [transform(images)]
        # torchvision's transforms pass over all but the first tensor, unless their types say what they are.
        if types := sys.modules.get("torchvision.tv_tensors"):
            images, masks = types.Image(images), list(map(types.Mask, masks))
        result = transform(images, targets.structured(masks))
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(f"with targets, transform must return (images, targets), not {type(result).__name__}")
    return [_plain(each, types.TVTensor) for each in result] if types else list(result)


def _plain(value: Any, subclass: type) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each, subclass) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(_plain(each, subclass) for each in value)
    return value.as_subclass(torch.Tensor) if isinstance(value, subclass) else value  # type: ignore[attr-defined]
