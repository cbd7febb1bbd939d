"""What the passes of attention share: the checks of their arguments, their tiles, and the causal mask.

Arrays are either batched, as (batch, heads, length, width), or packed, as (tokens, heads, width). Statistics
have a number for each query, as (batch, heads, length) or (heads, tokens).
"""

import math
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.kernels.hardware import is_hopper, limits
from inbounds.kernels.precision import Precision, dtype_of, float_type, require_factors, require_precision
from inbounds.kernels.segments import Segments, verify_offsets
from inbounds.kernels.tiling import next_power_of_2, require_shape, shape_of

LOG2_E = math.log2(math.e)

_MAX_WIDTH, _MAX_LENGTH = 128, 1 << 30  # Positions are counted in 32 bits.
_WAVES = 3
_SMALL_TILES = (64, 32), (64, 16), (32, 16), (16, 16)
_THIN_TILE = 16, 8  # Too thin for tensor cores. Wide heads of f32 need it where a block has under 48 KiB.


class Problem(NamedTuple):
    """The sizes of a call."""

    shape: tuple[int, ...]
    key_shape: tuple[int, ...]
    statistics_shape: tuple[int, ...]
    scale: float
    device: str
    itemsize: int
    is_exact: bool  # Whether every product is of f32 in full precision.

    @property
    def width(self) -> int:
        """The width of a tile."""
        return max(next_power_of_2(self.shape[-1]), 16)

    @property
    def group(self) -> int:
        """The number of heads of queries that share each head of keys."""
        return self.shape[1] // max(self.key_shape[1], 1)

    def tile(self, held: int, on_hopper: tuple[int, int]) -> tuple[int, int]:
        """Returns the rows that a block takes, and the rows of the other side that it takes at a step.

        The block keeps `held` tiles of its own rows in shared memory.
        """
        is_narrow, limit = self.itemsize == 2, limits(self.device).shared_memory_per_block
        if is_narrow and is_hopper(self.device):
            return on_hopper

        def fits(rows: int, step: int) -> bool:
            stepped = 4 + (not is_narrow)  # Two stages of two tiles, and a copy to transpose one of tf32.
            return ((held * rows + stepped * step) * self.width + rows * step) * self.itemsize <= limit

        tiles = _SMALL_TILES if is_narrow else _SMALL_TILES[1:] + (_THIN_TILE,) * self.is_exact
        return next((each for each in tiles if fits(*each)), tiles[-1])

    def fills(self, rows: int) -> bool:
        """Returns whether the queries make several whole tiles of so many rows for each multiprocessor."""
        return (
            math.prod(self.shape[:2]) * (self.shape[2] // rows)
            >= _WAVES * limits(self.device).multiprocessors
        )

    def partition(self, array: ib.Array, rows: int) -> Any:
        """Gives each block some rows of one head."""
        return ib.partition(array, (rows, self.width) if len(self.shape) == 4 else (rows, 1, self.width))


def require_flag(causal: object) -> None:
    """Refuses what other libraries take in the place of `causal`, such as a dropout rate or a mask."""
    if not isinstance(causal, (bool, np.bool_)):
        raise TypeError(f"`causal` must be True or False, not a `{type(causal).__name__}`")


def _input_shapes(q: ib.Array, k: ib.Array, v: ib.Array, is_packed: bool) -> tuple[Any, Any]:
    """Returns the shapes of `q` and `k`. Each error gives the layout, since other libraries have others."""
    shape, key_shape, value_shape = shape_of("q", q), shape_of("k", k), shape_of("v", v)
    if not len(shape) == len(key_shape) == 4 - is_packed:
        fault = f"`q` and `k` must have {4 - is_packed} axes {'with' if is_packed else 'without'} offsets"
    elif value_shape != key_shape:
        fault = "`v` must have the shape of `k`"
    elif shape[-1] != key_shape[-1]:
        fault = "`k` must have the width of `q`"
    elif not is_packed and shape[0] != key_shape[0]:
        fault = "`k` must have the batch size of `q`"
    elif shape[1] % key_shape[1] if key_shape[1] else shape[1]:
        fault = f"the heads of `q` must be a multiple of those of `k`, not {shape[1]} and {key_shape[1]}"
    else:
        return shape, key_shape
    layout = "(tokens, heads, width)" if is_packed else "(batch, heads, length, width)"
    raise ValueError(f"{fault}; as {layout}, `q` is {shape}, `k` is {key_shape} and `v` is {value_shape}")


def describe_problem(
    q: ib.Array,
    k: ib.Array,
    v: ib.Array,
    causal: bool,
    scale: float | None,
    precision: Precision,
    offsets: tuple[Any, Any],
) -> Problem:
    """Verifies the inputs. The values of the offsets are verified on the device."""
    require_flag(causal)
    is_packed = offsets[0] is not None
    if is_packed != (offsets[1] is not None):
        raise ValueError("packed sequences need both `query_offsets` and `key_offsets`")
    shape, key_shape = _input_shapes(q, k, v, is_packed)
    heads, width, axis = shape[1], shape[-1], 0 if is_packed else 2
    queries, keys = shape[axis], key_shape[axis]
    if not 0 < width <= _MAX_WIDTH:
        raise ValueError(f"attention needs a width from 1 to {_MAX_WIDTH}, not {width}")
    if max(queries, keys) > _MAX_LENGTH:
        raise ValueError(
            f"attention takes at most {_MAX_LENGTH:,} queries and keys, not {max(queries, keys):,}"
        )
    require_factors(q=q, k=k)
    require_factors(v=v)
    if float_type(q=q, v=v) is ib.f64:
        raise TypeError("`q`, `k` and `v` must hold f16, bf16 or f32, not float64")
    require_precision(precision)
    if is_packed:
        require_shape(shape_of("query_offsets", offsets[0], 1), key_offsets=offsets[1])
        verify_offsets("query_offsets", offsets[0], queries, has_start=True)
        verify_offsets("key_offsets", offsets[1], keys, has_start=True)
    return Problem(
        shape,
        key_shape,
        (heads, queries) if is_packed else shape[:3],
        width**-0.5 if scale is None else float(scale),
        ib.array_info(q).device,
        max(dtype_of("q", q).itemsize, dtype_of("v", v).itemsize),
        precision == "ieee" and dtype_of("q", q).itemsize == dtype_of("v", v).itemsize == 4,
    )


@ib.function
def sequences(offsets: tuple[Any, ...]) -> tuple[Any, Any]:
    """Returns the segments of packed queries, and those of the keys."""
    return Segments(offsets[0][1:]), Segments(offsets[1][1:])


@ib.function
def visible_tiles(
    k: ib.Array, v: ib.Array, shape: ib.Const, step: ib.Const, diagonal: Any
) -> tuple[Any, Any]:
    """Returns the tiles of keys and of values that a tile of queries sees.

    `diagonal` is the last key that the first query sees, or None if the attention is not causal.
    """
    rows, width = shape
    keys, values = ib.tiles(k, (step, width))[:, 0], ib.tiles(v, (step, width))[:, 0]
    if diagonal is None:
        return keys, values
    return keys[: min(max((diagonal + rows - 1) // step + 1, 0), len(keys))], values


@ib.function
def masked(scores: Any, first: ib.i32, length: int, diagonal: Any, fill: ib.Const) -> Any:
    """Puts `fill` for each key that its query does not see. The tile starts at key `first` of `length`."""
    (rows, step), last = scores.shape, ib.i32(length - 1)
    if first + step - 1 > (last if diagonal is None else min(ib.i32(diagonal), last)):
        last_seen = last if diagonal is None else min(ib.i32(diagonal) + ib.tile.arange(rows)[:, None], last)
        scores = ib.tile.where(first + ib.tile.arange(step) <= last_seen, scores, fill)
    return scores
