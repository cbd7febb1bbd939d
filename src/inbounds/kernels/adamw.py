"""A step of the AdamW optimiser."""

import math
import numbers
from typing import Any

import inbounds as ib
from inbounds.kernels.precision import float_type
from inbounds.kernels.tiling import require_shape, tile_for

_TILE, _THREADS = 2048, 256


@ib.mutates("parameters", "mean", "square")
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

    `step` counts from 1. It is a number, or an array of one element, which a graph can advance.
    """
    shape, step_is_array = ib.array_info(parameters).shape, not isinstance(step, numbers.Real)
    if not shape:
        raise ValueError("`parameters` must have an axis; pass views of shape (1,)")
    if (ib.array_info(step).shape not in ((), (1,))) if step_is_array else step < 1:
        raise ValueError("`step` must be a number that counts from 1, or an array of one element")
    require_shape(shape, mean=mean, square=square, gradient=gradient)
    real = float_type(parameters=parameters, mean=mean, square=square, gradient=gradient).dtype.type
    partitions = (ib.partition(each, tile_for(shape, _TILE)) for each in (parameters, mean, square))
    # In f32, `1 - beta` is more exact than `beta`.
    one_minus_betas = 1 - float(betas[0]), 1 - float(betas[1])
    _adamw.tiled(_THREADS)(
        *partitions, gradient, step, step_is_array, real(lr), one_minus_betas, real(eps), real(weight_decay)
    )


@ib.kernel(strict=True, fast_math=True)
def _adamw(
    parameters: Any,
    mean: Any,
    square: Any,
    gradient: ib.Array,
    step: Any,
    step_is_array: ib.Const,
    lr: ib.Number,
    one_minus_betas: tuple[float, float],
    eps: ib.Number,
    weight_decay: ib.Number,
) -> None:
    real = lr.dtype
    g = real(ib.tiles(gradient, parameters.tile_shape)[parameters.index])
    p, m, v = tuple(real(each.load()) for each in (parameters, mean, square))
    m, v = m + (g - m) * one_minus_betas[0], v + (g * g - v) * one_minus_betas[1]
    steps = real(step[(0,) * step.ndim] if step_is_array else step)
    first, second = tuple(
        -math.expm1(steps * math.log1p(-real(one_minus_beta))) for one_minus_beta in one_minus_betas
    )
    parameters.store(p * (1 - lr * weight_decay) - lr / first * m / (math.sqrt(v / second) + eps))
    mean.store(m)
    square.store(v)
