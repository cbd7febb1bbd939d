"""Collects the elements of a tile that `print` shows."""

from __future__ import annotations

import itertools

from inbounds.frontend.context import Context
from inbounds.frontend.tiles import registers, subscripts, threads
from inbounds.frontend.values import AnyTile
from inbounds.ir import nodes as ir


def shown_elements(cx: Context, tile: AnyTile) -> list[ir.Value]:
    """The elements that `ir.shown_ranges` names, row by row, in every thread."""
    found: dict[tuple[int, ...], ir.Value] = {}
    for ranges in itertools.product(*ir.shown_ranges(tile.shape)):
        part = registers.RowMajorCopy(cx, registers.to_registers(cx, subscripts.sliced(cx, tile, ranges)))
        for pairs in itertools.product(*map(enumerate, ranges)):
            within, place = zip(*pairs, strict=True)
            found[place] = part.load(list(map(threads.int32, within)))
    return [found[place] for place in sorted(found)]
