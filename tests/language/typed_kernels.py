"""A user's file, which `make lint` gives to mypy. An `ignore` that mypy does not need is an error."""

import math

import numpy as np

import inbounds as ib


@ib.function
def normalised(row: ib.Tile) -> ib.Tile:
    powers = np.exp(row - row.max())
    return powers / powers.sum()


@ib.function
def first(values: ib.Array[ib.f32, 2]) -> ib.Number:
    return values[0, 0]


@ib.kernel
def valid(out: ib.Array, x: ib.Array[ib.f32, 2], width: ib.Const) -> None:
    scratch = ib.shared((2, 32), x.dtype)
    scratch.reshape(-1)[ib.thread_id()] = first(x) + len(scratch.T)
    ib.barrier()
    total = ib.tile.zeros(width, ib.f32)
    for tile in ib.tiles(x, (width,))[out.index[0]]:
        total += max(tile, 0.5) * (ib.tile.arange(width) < 3) - abs(-tile)
    total = math.sqrt(total * total)
    out.store(normalised(ib.tile.where(total > 1, 2 * total, scratch[0, 0]).astype(ib.f32)))


@ib.kernel
def mistaken(x: ib.Array) -> None:
    ib.barier()  # type: ignore[attr-defined]
    ib.warp.shufle(1, 0)  # type: ignore[attr-defined]
    ib.thread_id(0, 1)  # type: ignore[call-arg]
    ib.shared(4, ib.f32).reshpe(2, 2)  # type: ignore[union-attr]
    (ib.tile.arange(4) + 1).summ()  # type: ignore[union-attr]
    ib.tiles(x, (4,))[0].sum(axes=0)  # type: ignore[call-arg]


def launch() -> None:
    x = np.ones((2, 64), np.float32)
    first(x)
    valid.tiled(64).explain(ib.partition(np.empty_like(x), (64,)), x, 64)
