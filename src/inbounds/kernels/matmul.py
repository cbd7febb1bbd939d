"""Matrix products: plain, batched, scaled and grouped."""

import math
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import require_disjoint
from inbounds.kernels.hardware import limits
from inbounds.kernels.matmul_plan import count_parts, plan_for
from inbounds.kernels.precision import Precision, float_type, product_type, require_precision
from inbounds.kernels.segments import Segments, verify_offsets
from inbounds.kernels.tiling import describe_matrices, require_shape, shape_of
from inbounds.kernels.workspace import Workspace

Scale = Any  # None, a number or an array.


@ib.mutates("out")
def matmul(
    out: ib.Array,
    a: ib.Array,
    b: ib.Array,
    precision: Precision = "ieee",
    *,
    a_scale: Scale = None,
    b_scale: Scale = None,
    workspace: Workspace | None = None,
) -> None:
    """Computes `out = (a @ b) * a_scale * b_scale`. Axes before the last two are batch axes, and broadcast.

    Floats are summed in f32, or in f64 if they are, and 8-bit integers in i32. With `precision="tf32"`,
    factors of f32 are cut to 11 significant bits, for the tensor cores. `"fast"` also leaves the sums of
    8-bit floats to the tensor cores, which keep fewer digits.

    A scale is a number, or an array that broadcasts to (..., rows, 1) for `a` and (..., 1, columns) for `b`.
    With a `workspace`, a long inner axis is split among blocks if the result is too small to fill the device.
    """
    left, right = describe_matrices("a", a), describe_matrices("b", b)
    (rows, inner), columns, batch = left.shape[-2:], right.shape[-1], _batch_shape(left.shape, right.shape)
    _require_inner_axes(left.shape, right.shape)
    require_shape((*batch, rows, columns), out=out)
    require_precision(precision)
    scales = _scale("a_scale", a_scale, (*batch, rows, 1)), _scale("b_scale", b_scale, (*batch, 1, columns))
    is_scaled = a_scale is not None or b_scale is not None
    dtype = product_type(out, a, b, inner, is_scaled)
    if not (matrices := math.prod(batch)) * rows * columns:
        return
    plan = plan_for(limits(left.device), left, right, matrices, rows, precision)
    launch = _matmul.tiled(plan.threads)
    options = plan.depth, precision, dtype
    parts = count_parts(plan, left.device, rows, inner, columns) if workspace and not batch else 1
    if workspace is None or parts == 1:
        launch(ib.partition(out, plan.tile), a, b, scales, None, *options)
        return
    arrays = {
        f"{name}_scale": each for name, (each, kind) in zip("ab", scales, strict=True) if kind in _ARRAYS
    }
    require_disjoint({"out": out}, {"a": a, "b": b, **arrays})
    partial = workspace.empty("partial products", (parts, rows, columns), dtype.dtype, left.device)
    steps = -(-inner // (parts * plan.depth))
    launch(ib.partition(partial, plan.tile), a, b, _UNSCALED, steps, *options)
    _sum_parts.tiled(128)(ib.partition(out, (8, 64)), partial, scales)


@ib.mutates("out")
def grouped_matmul(
    out: ib.Array,
    a: ib.Array,
    b: ib.Array,
    offsets: ib.Array,
    precision: Precision = "ieee",
    *,
    a_scale: Scale = None,
    b_scale: Scale = None,
) -> None:
    """Multiplies the rows of `a` from `offsets[g - 1]`, or from 0, up to `offsets[g]` by the matrix `b[g]`.

    The host never reads `offsets`. Rows past the last group get zeros. The rest is as in `matmul`, with
    scales that broadcast to (rows, 1) and (groups, 1, columns).
    """
    (rows, inner), (groups, _, columns) = shapes = shape_of("a", a, 2), shape_of("b", b, 3)
    _require_inner_axes(*shapes)
    require_shape((rows, columns), out=out)
    if (count := shape_of("offsets", offsets, 1)[0]) != groups:
        raise ValueError(f"`offsets` must have an end for each of the {groups} groups, not {count} items")
    require_precision(precision)
    scales = _scale("a_scale", a_scale, (rows, 1)), _scale("b_scale", b_scale, (groups, 1, columns))
    dtype = product_type(out, a, b, inner, a_scale is not None or b_scale is not None)
    verify_offsets("offsets", offsets, rows, has_start=False)
    left, right = ib.array_info(a), ib.array_info(b)
    plan = plan_for(limits(left.device), left, right, groups, -(-rows // max(groups, 1)), precision)
    options = plan.depth, precision, dtype
    _grouped_matmul.tiled(plan.threads)(ib.partition(out, plan.tile), a, b, offsets, scales, *options)


def _require_inner_axes(a: tuple[int, ...], b: tuple[int, ...]) -> None:
    if a[-1] != b[-2]:
        hint = "; transpose `b`" if a[-1] == b[-1] else "; transpose `a`" if a[-2] == b[-2] else ""
        raise ValueError(f"`a` has {a[-1]} columns, but `b` has {b[-2]} rows, in {a} @ {b}{hint}")


def _batch_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return a[:-2] if a[:-2] == b[:-2] else np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"the batch axes of `a` and `b` do not broadcast: {a[:-2]} and {b[:-2]}") from None


_ARRAYS, _UNSCALED = ("element", "lines"), ((None, None), (None, None))


def _scale(name: str, scale: Scale, full: tuple[int, ...]) -> tuple[Scale, str | None]:
    """Returns a scale and its kind: a "number", an "element" for a matrix, or one for each of its "lines"."""
    if scale is None:
        return None, None
    if isinstance(scale, int | float | np.number):
        return float(scale), "number"
    float_type(**{name: scale})
    shape = ib.array_info(scale).shape
    is_broadcast = all(own in (1, wanted) for own, wanted in zip(shape[::-1], full[::-1], strict=False))
    if len(shape) > len(full) or not is_broadcast:
        raise ValueError(f"`{name}` must broadcast to the shape {full}, but its shape is {shape}")
    return scale, "element" if math.prod(shape[-2:]) == 1 else "lines"


@ib.function
def _matrix(array: Any, batch: tuple[Any, ...]) -> Any:
    """Returns an array's matrix at an index of the batch axes, along which the array broadcasts."""
    lead = max(array.ndim - 2, 0)
    index = tuple(min(batch[len(batch) - lead + axis], array.shape[axis] - 1) for axis in range(lead))
    return array[index] if lead else array


@ib.function
def _scaled(total: Any, scales: tuple[Any, ...], batch: tuple[Any, ...], top: int, j: int) -> Any:
    """Scales the tile of a product that starts at row `top`, and is at place `j` along that row."""
    (a_scale, a_kind), (b_scale, b_kind) = scales
    by_rows = _times(total, a_scale, a_kind, batch, 0, top)
    return _times(by_rows, b_scale, b_kind, batch, 1, j * total.shape[1])


@ib.function
def _times(total: Any, scale: Any, kind: ib.Const, batch: tuple[Any, ...], axis: ib.Const, first: int) -> Any:
    if kind is None:
        return total
    dtype = ib.f64 if total.dtype == ib.f64 else ib.f32
    if kind == "number":
        return dtype(total) * dtype(scale)
    own = _matrix(scale, batch)
    if kind == "element":
        return dtype(total) * dtype(own[(0,) * own.ndim])
    line = own if own.ndim == 1 else own[0] if axis else own[:, 0]
    factors = dtype(ib.tiles(line[first:], total.shape[axis])[0])
    return dtype(total) * (factors if axis else factors[:, None])


@ib.function
def _part(tiles: Any, index: int, count: int) -> Any:
    end = min(max((index + 1) * count, 0), len(tiles))
    return tiles[min(max(index * count, 0), end) : end]


@ib.function
def _product(total: Any, left: Any, right: Any, precision: ib.Const) -> Any:
    for x, y in ib.tile.pipeline(left, right):
        total = ib.matmul(x, y, total, precision)
    return total


@ib.kernel(strict=True)
def _matmul(
    out: Any,
    a: ib.Array,
    b: ib.Array,
    scales: tuple[Any, ...],
    steps: Any,
    depth: ib.Const,
    precision: ib.Const,
    dtype: ib.Const,
) -> None:
    """Computes one tile. With `steps`, the first axis of `out` is for parts of the inner axis, of so many."""
    (rows, columns), (*batch, i, j) = out.tile_shape, out.index
    left = ib.tiles(_matrix(a, batch), (rows, depth))[i, :]
    right = ib.tiles(_matrix(b, batch), (depth, columns))[:, j]
    if steps is not None:
        left, right = _part(left, batch[0], steps), _part(right, batch[0], steps)
    total = _product(ib.tile.zeros(out.tile_shape, dtype), left, right, precision)
    out.store(_scaled(total, scales, batch, i * rows, j))


@ib.kernel(strict=True)
def _sum_parts(out: Any, partial: ib.Array, scales: tuple[Any, ...]) -> None:
    (i, j), total = out.index, ib.tile.zeros(out.tile_shape, partial.dtype)
    for part in ib.tiles(partial, out.tile_shape)[:, i, j]:
        total += part
    out.store(_scaled(total, scales, (), i * out.tile_shape[0], j))


@ib.kernel
def _grouped_matmul(
    out: Any,
    a: ib.Array,
    b: ib.Array,
    offsets: ib.Array,
    scales: tuple[Any, ...],
    depth: ib.Const,
    precision: ib.Const,
    dtype: ib.Const,
) -> None:
    """Computes one tile, by a product for each group that has rows in it."""
    (rows, columns), (i, j), groups = out.tile_shape, out.index, Segments(offsets)
    top, bottom = i * rows, i * rows + len(out)
    if not groups.cover(bottom):
        out.store(0)
        ib.barrier()
    for group in range(*groups.overlapping(top, bottom)):
        start, end = groups.clipped(group, top, bottom)
        if start < end:
            left = ib.tiles(a[start:], (rows, depth))[0, :]
            right = ib.tiles(b[group], (depth, columns))[:, j]
            total = _product(ib.tile.zeros(out.tile_shape, dtype), left, right, precision)
            ib.tiles(out[start - top : end - top], out.tile_shape)[0, 0] = _scaled(
                total, scales, (group,), start, j
            )
