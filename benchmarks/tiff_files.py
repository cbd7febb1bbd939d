"""Races whole TIFF files, from the page cache to the device, against tifffile and GDAL on all cores.

The COG is laid out as GDAL writes one, and has the size, the type and the compression of a Sentinel-2 band.
"""

import functools
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import tifffile
from measure import command_line, median_seconds, report_each
from pictures import Picture, make_picture

import inbounds as ib
from inbounds import image

INPUTS = Path(__file__).parent.parent / "build" / "benchmark_inputs"
SIDE, STACK = 10_980, (64, 2, 1024, 1024)
_DISTINCT = 16


def grey_tiles(side: int) -> list[Picture]:
    """Photographs with 12 bits and noise in the lowest 4, which Deflate shrinks to about two thirds."""
    pictures, across = [make_picture("grey16", number) for number in range(_DISTINCT)], side // 512
    rolled = (np.roll(pictures, -first, 0)[: across**2] for first in range(_DISTINCT))
    return [np.vstack([np.hstack(row) for row in np.split(each, across)]) for each in rolled]


def deflated(tiles: list[Picture]) -> list[bytes]:
    return [zlib.compress(np.diff(tile, axis=1, prepend=np.uint16(0)).tobytes()) for tile in tiles]


def written_once(name: str, write: Callable[[Path], None]) -> Path:
    if not (path := INPUTS / name).exists():
        INPUTS.mkdir(parents=True, exist_ok=True)
        write(unfinished := path.with_name(f"{os.getpid()}.{name}"))
        unfinished.rename(path)
    return path


def cog_path(tile: int, scale: float) -> Path:
    """Write a band with four overviews, whose tiles are drawn from a few different ones."""

    def write(path: Path) -> None:
        streams, random = deflated(grey_tiles(tile)), np.random.default_rng(0)
        coding: dict[str, Any] = {"dtype": "u2", "compression": "zlib", "predictor": 2, "metadata": None}
        with tifffile.TiffWriter(path) as writer:
            for level in range(5):
                side = -(-round(SIDE * scale**0.5) >> level)
                tiles = (streams[at] for at in random.integers(_DISTINCT, size=(-(-side // tile)) ** 2))
                writer.write(
                    tiles, shape=(side, side), tile=(tile, tile), subfiletype=min(level, 1), **coding
                )

    return written_once(f"cog_{tile}_{scale}.tif", write)


def stack_path(is_compressed: bool, scale: float) -> Path:
    """Write an OME-TIFF volume of two channels, with a strip for each page."""

    def write(path: Path) -> None:
        shape, pages = (max(round(STACK[0] * scale), 2), *STACK[1:]), grey_tiles(STACK[-1])
        strips = deflated(pages) if is_compressed else pages
        coding: dict[str, Any] = {"compression": "zlib", "predictor": 2} if is_compressed else {}
        data = (strips[at % _DISTINCT] for at in range(shape[0] * shape[1]))
        layout: dict[str, Any] = {"shape": shape, "dtype": "u2", "rowsperstrip": shape[2]}
        tifffile.imwrite(path, data, ome=True, metadata={"axes": "ZCYX"}, **layout, **coding)

    return written_once(f"stack_{'deflate' if is_compressed else 'plain'}_{scale}.tif", write)


def read(path: Path, device: str) -> Any:
    with image.open_tiff(path) as slide:
        return slide.read_stack(device=device) if slide.page_axes else slide.read_region(device=device)


def peers(path: Path, out: Picture, device: str) -> dict[str, list[Callable[[], Any]]]:
    """Each fills an array that is allocated beforehand and, for a GPU, pinned. tifffile's buffer is tuned."""

    def with_tifffile(buffer_bytes: int | None) -> Any:
        tifffile.imread(path, out=out, maxworkers=ib.settings.cpu_threads, buffersize=buffer_bytes)
        return ib.to_device(out, device)

    def with_gdal() -> Any:
        with rasterio.open(path, num_threads=ib.settings.cpu_threads) as dataset:
            return ib.to_device(dataset.read(1, out=out), device)

    found = {"tifffile": [functools.partial(with_tifffile, size) for size in (None, 32 << 20)]}
    return {**found, "GDAL": [with_gdal]} if out.ndim == 2 else found


def race(make: Callable[[float], Path], device: str, scale: float) -> dict[str, Any]:
    path = make(scale)
    pixels, others = read(path, device).numpy(), {}
    ours = 1e3 * median_seconds(lambda: read(path, device), 9, 2)
    out = (np.empty if device == "cpu" else ib.pinned)(pixels.shape, pixels.dtype)
    for name, settings in peers(path, out, device).items():
        out[...] = 0
        assert np.array_equal(settings[0]().numpy(), pixels), f"{name} reads other pixels"
        others[f"{name} ms"] = 1e3 * min(median_seconds(each, 3) for each in settings)
    speed = {"ours ms": ours, "ours GB/s": pixels.nbytes / ours / 1e6}
    return {**speed, **others, "ratio": min(others.values()) / ours}


FILES = {
    "cog 512": functools.partial(cog_path, 512),
    "cog 1024": functools.partial(cog_path, 1024),
    "stack deflate": functools.partial(stack_path, True),
    "stack uncompressed": functools.partial(stack_path, False),
}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the pixels")
    options = parser.parse_args()
    rows = {
        name: functools.partial(race, make, options.device, options.scale) for name, make in FILES.items()
    }
    report_each({f"{options.device} {name}": row for name, row in rows.items()}, options)


if __name__ == "__main__":
    main()
