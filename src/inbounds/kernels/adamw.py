"""A step of the AdamW optimiser."""

import math
import numbers
from typing import Any

import inbounds as ib
from inbounds.kernels.precision import float_type
from inbounds.kernels.tiling import filling, require_shape

_TILE, _THREADS = 2048, 256


def adamw(
    parameters: ib.Array,
    mean: ib.Array,
    square: ib.Array,
    gradient: ib.Array,
    step: Any,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
) -> None:
    """Updates the parameters and the two moments, which start as zeros, as `torch.optim.AdamW` does.

    `step` counts from 1. It is a number; or, so that a graph can advance it, an array of one element.
    """
    shape, is_stored = ib.array_info(parameters).shape, not isinstance(step, numbers.Real)
    if not shape:
        raise ValueError("`parameters` must have an axis; pass views of shape (1,)")
    if (ib.array_info(step).shape not in ((), (1,))) if is_stored else step < 1:
        raise ValueError("`step` must be a number that counts from 1, or an array of one element")
    require_shape(shape, mean=mean, square=square, gradient=gradient)
    real = float_type(parameters=parameters, mean=mean, square=square, gradient=gradient).dtype.type
    pieces = (ib.partition(each, filling(shape, _TILE)) for each in (parameters, mean, square))
    rests = 1 - float(betas[0]), 1 - float(betas[1])  # Which f32 holds more exactly than the betas.
    _adamw.tiled(_THREADS)(*pieces, gradient, step, is_stored, real(lr), rests, real(eps), real(weight_decay))


@ib.kernel(strict=True, fast_math=True)
def _adamw(
    parameters: Any,
    mean: Any,
    square: Any,
    gradient: ib.Array,
    step: Any,
    is_stored: ib.Const,
    lr: ib.Number,
    rests: tuple[float, float],
    eps: ib.Number,
    weight_decay: ib.Number,
) -> None:
    real = lr.dtype
    g = real(ib.tiles(gradient, parameters.tile_shape)[parameters.index])
    p, m, v = tuple(real(each.load()) for each in (parameters, mean, square))
    m, v = m + (g - m) * rests[0], v + (g * g - v) * rests[1]
    steps = real(step[(0,) * step.ndim] if is_stored else step)
    first, second = tuple(-math.expm1(steps * math.log1p(-real(rest))) for rest in rests)
    parameters.store(p * (1 - lr * weight_decay) - lr / first * m / (math.sqrt(v / second) + eps))
    mean.store(m)
    square.store(v)
