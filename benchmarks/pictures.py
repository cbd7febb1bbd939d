"""The workloads' pictures: random crops, turns and mosaics of scikit-image's photographs."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from skimage import data

Picture = np.ndarray[Any, Any]

COUNTS = {"tiles256": 2048, "tiles512": 1024, "mixed": 512, "grey16": 1024, "frames4k": 16}
_SIZES = {"tiles256": (256, 256), "tiles512": (512, 512), "grey16": (512, 512), "frames4k": (2160, 3840)}
_SIZES["photograph"] = (3000, 4000)
_WEB_COUNT, _WEB_SIDES, _MIXED_SIDES = 256, (300, 521), (200, 801)
_PIECE = 300  # The side of a mosaic's pieces, which is the shortest among the photographs.


@functools.cache
def _photographs() -> list[Picture]:
    names = ("astronaut", "chelsea", "coffee", "immunohistochemistry", "rocket")
    return [getattr(data, name)() for name in names] + [data.stereo_motorcycle()[0]]


def _crop(random: np.random.Generator, height: int, width: int) -> Picture:
    photograph = np.rot90(_photographs()[random.integers(len(_photographs()))], random.integers(4))
    y, x = (random.integers(photograph.shape[axis] - side + 1) for axis, side in enumerate((height, width)))
    return photograph[y : y + height, x : x + width]


def _mosaic(random: np.random.Generator, height: int, width: int) -> Picture:
    picture = np.empty((height, width, 3), np.uint8)
    for y in range(0, height, _PIECE):
        for x in range(0, width, _PIECE):
            piece = picture[y : y + _PIECE, x : x + _PIECE]
            piece[:] = _crop(random, *piece.shape[:2])
    return picture


def make_picture(workload: str, number: int) -> Picture:
    random = np.random.default_rng([number, *workload.encode()])
    sides = _WEB_SIDES if workload == "web" else _MIXED_SIDES
    picture = _mosaic(random, *_SIZES.get(workload) or random.integers(*sides, 2))
    if workload != "grey16":
        return picture
    return (picture[..., 1].astype(np.uint16) << 4) + random.integers(16, size=picture.shape[:2], dtype="u2")


@functools.cache
def pictures(workload: str) -> list[Picture]:
    _photographs()
    count = _WEB_COUNT if workload == "web" else COUNTS[workload]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(functools.partial(make_picture, workload), range(count)))
