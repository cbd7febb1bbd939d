"""The tiles that the lossless formats are timed on. A batch repeats 64 different ones."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pictures import COUNTS, Picture, make_picture
from PIL import Image

import inbounds as ib

DISTINCT = 64
WORKLOADS = {"photo256": "tiles256", "photo512": "tiles512", "grey16": "grey16", "mask": "tiles512"}
"""The workload of `pictures.py` from which each set of tiles is made."""
_MASK_CELLS, _MASK_SHIFT = 24, 5


@functools.cache
def tiles(name: str) -> list[Picture]:
    pictures = [make_picture(WORKLOADS[name], number) for number in range(DISTINCT)]
    return list(map(mask_of, pictures)) if name == "mask" else pictures


def mask_of(picture: Picture) -> Picture:
    """Smooth regions of eight classes."""
    coarse = Image.fromarray(picture[..., 1]).resize((_MASK_CELLS, _MASK_CELLS))
    return np.asarray(coarse.resize(picture.shape[1::-1], Image.Resampling.BICUBIC)) >> _MASK_SHIFT


def filtered(tile: Picture) -> bytes:
    """What a writer gives its compressor: photographs are differenced, and 16-bit samples shuffled."""
    if tile.itemsize == 2:
        return tile.view(np.uint8).reshape(-1, 2).T.tobytes()
    return (np.diff(tile, axis=1, prepend=np.uint8(0)) if tile.ndim == 3 else tile).tobytes()


def batch_of(name: str, encode: Callable[[Picture], bytes], count: int | None = None) -> list[bytes]:
    """The encoded tiles, in turn and each at an address of its own."""
    with ThreadPoolExecutor() as pool:
        distinct = list(pool.map(encode, tiles(name)[:count]))
    return [bytes(memoryview(distinct[k % DISTINCT])) for k in range(count or COUNTS[WORKLOADS[name]])]


def in_pinned_memory(streams: list[bytes]) -> ib.Slices:
    """The streams in one buffer, each aligned as nvCOMP wants it."""
    lengths = np.array([len(each) for each in streams])
    joined = b"".join(each + bytes(-len(each) % 16) for each in streams)
    buffer, padded = ib.pinned(len(joined), np.uint8), lengths + -lengths % 16
    buffer[:] = np.frombuffer(joined, np.uint8)
    return ib.Slices(buffer, padded.cumsum() - padded, lengths)
