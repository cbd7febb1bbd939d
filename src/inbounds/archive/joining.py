"""Joins pieces of bytes into whole files or frames, on all cores and into pooled memory."""

from typing import Any

import numpy as np

import inbounds as ib


def join_files(files: list[list[Any]]) -> ib.Slices:
    """Return each list of pieces as one slice. A piece is `bytes` or a flat array of `uint8`."""
    pieces = [piece for file in files for piece in file]
    firsts = np.cumsum([0, *map(len, files[:-1])])
    return join_pieces(pieces, np.fromiter(map(len, pieces), np.int64, len(pieces)), firsts)


def join_pieces(pieces: Any, sizes: ib.Array, firsts: ib.Array) -> ib.Slices:
    """Return a slice for each run of a ragged array's items. `firsts` has the index of each run's first."""
    starts = np.concatenate([[0], sizes.cumsum()])
    buffer = ib.empty(int(starts[-1]), np.uint8)
    _copy_pieces[len(sizes), 1](buffer, starts, pieces)
    return ib.Slices(buffer, starts[firsts], np.add.reduceat(sizes, firsts))


@ib.kernel
def _copy_pieces(buffer: ib.Array, starts: ib.Array, pieces: ib.Ragged) -> None:
    piece = pieces[ib.block_id()]
    target = buffer[starts[ib.block_id()] :][: len(piece)]
    for at in range(len(piece)):
        target[at] = piece[at]
