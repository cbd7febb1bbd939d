"""Copies the files that lie in one buffer into a `bytes` object each."""

from itertools import pairwise

import numpy as np

import inbounds as ib

# One thread copies fewer bytes than this in less time than a launch on a list takes.
_MIN_PARALLEL_BYTES = 2 << 20
_BYTES_PER_THREAD = 1 << 18


def split_files(data: ib.Array, bounds: ib.Array) -> list[bytes]:
    if len(data) < _MIN_PARALLEL_BYTES:
        return [data[start:end].tobytes() for start, end in pairwise(bounds.tolist())]
    sizes = np.diff(bounds)
    launch = _copy_part[(len(sizes), min(-(-int(sizes.mean()) // _BYTES_PER_THREAD), 1024)), 1]
    launch(files := ib.Blanks(sizes.tolist()), data, bounds)
    return files.finish()


@ib.kernel
def _copy_part(files: ib.Ragged, data: ib.Array, starts: ib.Array) -> None:
    """Copy one part of one file, in a grid of (files, parts)."""
    file, part, parts = files[ib.block_id(0)], ib.block_id(1), ib.grid_size(1)
    first, last = len(file) * part // parts, len(file) * (part + 1) // parts
    target = file[first:last]
    source = data[starts[ib.block_id(0)] + first :][: len(target)]
    for k in range(len(target)):
        target[k] = source[k]
