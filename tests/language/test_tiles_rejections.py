"""Tile code that is not in the language."""

import linecache
import textwrap

import numpy as np
import pytest
from harness import refused

import inbounds as ib

TABLE = ib.table(np.zeros(64, np.float32))
RECORD = np.dtype([("x", np.int32)])
PROLOGUE = """\
def kernel(a, m, files, n):
    g, grid, me = ib.tiles(a, 64), ib.tiles(m, (16, 16)), ib.thread_id()
    t, square = g[0], grid[0, 0]
"""
SAME_TILE, TOGETHER = "must name the same tile", "this condition is not uniform"

# The source, with brackets round the place of the error, and a part of the message.
CASES = [
    ("«ib.tiles(a, 48)»", "powers of two"),
    ("«ib.tiles(a, ())»", "powers of two"),
    ("«ib.tiles(a, n)»", "known at compile time"),
    ("«ib.tiles(a, 32768)»", "over 512 elements for each of 32 threads"),
    ("«ib.tile.arange(256)[:, None] + ib.tile.arange(128)»", "over 512 elements"),
    ("«ib.tiles(a, (2, 2))»", "has no tiles of shape"),
    ("«ib.tiles(files, 2)»", "not a list"),
    ("«ib.tiles(ib.local(4, ib.f32), 2)»", "not a 1-d local array"),
    ("«ib.tiles(a, 2, n)»", "padding must be a number known at compile time"),
    ("«ib.tiles(files[0], 2, 256)»", "does not fit in u8"),
    ("«g[0, 0]»", "too many indices"),
    ("«g[::2]»", "no step"),
    ("«g[t]»", "an index must be an integer"),
    ("«a[t]» = t", "indices must be integers"),
    ("«a[ib.i32(t)]» = t[:, None]", "cannot be scattered to indices of shape"),
    ("«a[ib.i32(t)]» = a", "expected a number"),
    ("«ib.local(4, ib.f32)[ib.i32(t)]» = t", "cannot scatter"),
    ("«ib.atomic_load(a, ib.i32(t))»", "element by element in `ib.tile.map`"),
    ("«t[n > 0]»", "as a mask"),
    ("if «me»: a[ib.i32(t)] = 0", TOGETHER),
    ("«m[ib.i32(t)]»", "a number or a tile for each axis"),
    ("«a[t > 0]»", "indices must be integers"),
    ("«t[0]» = 1", "make another, as in `t = np.where"),
    ("«a.store»(t)", "an argument made by `ib.partition`"),
    ("while True:\n    f = (t + 1).sum\n    break\n«f»()", "a method of a value from inside"),
    ("while True:\n    f = 1, m[n].view\n    break\n«f»[1](ib.u8)", "a method of a value from inside"),
    ("«grid[0]» = square", "one tile is assigned at a time"),
    ("«g[0]» = t[None]", "cannot be stored as a tile of shape"),
    ("«a[0]» = t", "a tile is stored through"),
    ("«a[0] += t»", "cannot be updated with"),
    ("«ib.tiles(TABLE, 64)[0]» = t", "a table is read-only"),
    ("«t + square»", "cannot be broadcast together"),
    ("«t[64]»", "out of bounds for axis 0"),
    ("«t[0, 0]»", "too many indices"),
    ("«t[1:]»", "this slice has 63 elements"),
    ("«t[n : n + 4]»", "integer constants as bounds"),
    ("«t.reshape(3, -1)»", "has another size"),
    ("«t.sort»()", "write `t = np.sort"),
    ("«np.take(a, t)»", "takes a tile"),
    ("«print(f'{t:.2f}')»", "takes no format"),
    ("«ib.tile.scan(lambda x, y: x[0], (t, t))»", "a number for each tile"),
    ("«ib.tile.scan(lambda x, y: ib.atomic_add(a, 0, x), t)»", "may not write"),
    ("if «me»: a[0] = t[1]", TOGETHER),
    ("«t.sum(axis=1)»", "has no axis 1"),
    ("«max(t)»", "has the methods `min` and `max`"),
    ("«np.stack((t, t, t))»", "powers of two"),
    ("«not t»", "neither true nor false"),
    ("«ib.tile.map(abs, n)»", "at least one tile"),
    ("«ib.tile.zeros(4, RECORD)»", "a tile holds numbers"),
    ("x = t if n else ib.f64(t)", "tile of f32 on one path and a .* tile of f64 on another; cast"),
    ("«n @ n»", "takes arrays or tiles"),
    ("«t @ n»", "two 2-d tiles"),
    ("«square @ ib.f16(square)»", "must both be f16, bf16, f32 or f64"),
    ("«ib.matmul(square, square, precision='high')»", 'must be "ieee", "tf32" or "fast"'),
    ("«square @ ib.tile.zeros((32, 16), ib.f32)»", r"must be \(m, k\) and \(k, n\)"),
    ("«ib.f16(square) @ ib.tile.zeros((16, 8), ib.f16)»", "all at least 16"),
    ("«ib.matmul(square, square, ib.f16(square))»", "accumulator must be a tile of f32"),
    ("«ib.matmul(square, square, square[None])»", "accumulator must be a tile of f32"),
    ("«square[:4].shared()»", "at least 8 rows of 32 bytes"),
    ("«ib.u8(square).shared()»", "at least 8 rows of 32 bytes"),
    ("«ib.tile.pipeline(grid[0], stages=1)»", "2 to 8 stages"),
    ("«ib.tile.pipeline()»", "at least one row or column"),
    ("«ib.tile.pipeline(grid)»", "runs along rows or columns"),
    ("for x in «ib.tile.pipeline(*[ib.tiles(m, (128, 128))[0]] * 4)»: pass", "over the limit of 227 KiB"),
    ("«g[me]»", SAME_TILE),
    ("«g[me:]»", SAME_TILE),
    ("«g[int(t.sum()) + me]»", SAME_TILE),
    ("«ib.tiles(a[me:], 64)[0]»", SAME_TILE),
    ("«ib.tiles(a[:me], 64)[0]» = t", SAME_TILE),
    ("«ib.tiles(a[:2] if me else a[:4:2], 64)[0]»", SAME_TILE),
    ("if «me < 32»: g[0] = t", TOGETHER),
    ("if «me»: a[0] = t.sum()", TOGETHER),
    ("if «t.max() > me»: g[0] = t", TOGETHER),
    ("x = ib.tile.full(1, me).sum()\nif «me»: g[0] = t + x", TOGETHER),
    ("if «t[me] > 0»: g[0] = t", TOGETHER),
    ("«a[:64]» = t", "a tile is stored through"),
    ("x = ib.i32(t) if n else 0.5", "takes the type i32"),
    ("«np.einsum('ij,jk', square, square)»", "write it with `@`"),
    ("«next(k for k in range(n))»", "give `next` a default"),
    ("«a[a[:2] > 0]»", "for a mask, use `np.where`"),
    ("x = square.shared()\nif «me»: return\nx @ x.T", TOGETHER),
    ("for x in ib.tile.pipeline(grid[0]):\n    if «me»: break", TOGETHER),
    ("for x in ib.tile.pipeline(grid[0]):\n    if «me»: continue\n    grid[1, 0] = x", TOGETHER),
]


def kernel_of(source, monkeypatch):
    text, filename = PROLOGUE + textwrap.indent(source, "    ") + "\n", f"<kernel {hash(source)}>"
    monkeypatch.setitem(linecache.cache, filename, (len(text), None, text.splitlines(True), filename))
    names = dict(globals())
    exec(compile(text, filename, "exec"), names)
    return ib.kernel(names["kernel"])


def arguments():
    return np.zeros(64, np.float32), np.zeros((32, 32), np.float32), [b"file"], 1


@pytest.mark.parametrize(("marked", "match"), CASES)
def test_source(marked, match, monkeypatch):
    kernel = kernel_of(marked.replace("«", "").replace("»", ""), monkeypatch)
    with refused(marked.split("«")[-1].split("»")[0], match):
        kernel[1, 32](*arguments())


@pytest.mark.parametrize("threads", [16, 96, (32, 2)], ids=str)
def test_blocks_of_other_shapes(threads, monkeypatch):
    with refused("ib.tiles(a, 64)", "tiles need a block of 32, 64"):
        kernel_of("pass", monkeypatch)[1, threads](*arguments())


def test_forall(monkeypatch):
    with refused("ib.tiles(a, 64)", "need whole blocks"):
        kernel_of("pass", monkeypatch).forall(32)(*arguments())
