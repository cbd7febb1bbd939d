"""Reads windows of a remote JP2 band that is coded as Sentinel-2's are, against rasterio's bytes.

The band has tiles of 1,024, four levels and precincts of 256, with and without TLM and PLT markers. Without
rasterio, only our own figures are given.
"""

import functools
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measure import command_line, report_each
from remote import GDAL_SETTINGS, HAS_RASTERIO, SIDE, TILE, band_tile, counts, fresh_url, serve
from slides import INPUTS

from inbounds import image

MARKERS = "TLM and PLT", "TLM", "PLT", "no markers"
CODED_TILE = 1024
READS = {"512² window": (512, 0), "2048² window": (2048, 0), "2048² window at a quarter": (2048, 2)}
"""The side of each read, and its level."""


def band_path(markers: str, side: int) -> Path:
    if not (path := INPUTS / f"band_{side}_{markers.replace(' ', '_')}.jp2").exists():
        count = -(-side // TILE)
        tiles = itertools.cycle([band_tile(seed) for seed in range(7)])
        pixels = np.block([[next(tiles) for _ in range(count)] for _ in range(count)])[:side, :side]
        options = {"tile": CODED_TILE, "levels": 4, "precincts": 256, "container": "file", "bits": 15}
        INPUTS.mkdir(parents=True, exist_ok=True)
        data = image.encode(pixels, "j2k", tlm="TLM" in markers, plt="PLT" in markers, **options)
        path.write_bytes(data)
    return path


def with_rasterio(url: str, region: tuple[int, ...], level: int) -> np.ndarray:
    import rasterio

    overview = {"overview_level": level - 1} if level else {}
    with rasterio.open(url, **overview) as band:
        return band.read(1, window=(region[0::2], region[1::2]))


def measured(root: str, read: Callable[[], np.ndarray]) -> tuple[np.ndarray, dict[str, float]]:
    counts(root)
    start, pixels = time.perf_counter(), read()
    return pixels, {"ms": 1e3 * (time.perf_counter() - start), **counts(root)}


def race(root: str, markers: str, size: int, level: int, side: int) -> dict[str, Any]:
    """The window lies a little past the middle of the band, across the corner of four tiles."""
    path, corner = band_path(markers, side), (side // 2 // CODED_TILE + 1) * CODED_TILE - size * 3 // 8
    region = tuple(edge >> level for edge in (corner, corner, corner + size, corner + size))

    def ours(source: Any) -> np.ndarray:
        with image.open_slide(source) as slide:
            return slide.read_region(region, level)

    expected = ours(path)
    pixels, row = measured(root, lambda: ours(fresh_url(root, path)))
    assert np.array_equal(pixels, expected)
    if HAS_RASTERIO:
        pixels, peer = measured(root, lambda: with_rasterio(fresh_url(root, path), region, level))
        assert np.array_equal(pixels, expected)
        row |= {f"rasterio's {name}": value for name, value in peer.items()}
        row["bytes over rasterio's"] = row["bytes"] / peer["bytes"]
    return row


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--side", type=int, default=SIDE, help="at least 5,000")
    options = parser.parse_args()
    # On one thread GDAL fetches least, since each thread would open the file again.
    os.environ.update(GDAL_SETTINGS, GDAL_NUM_THREADS="1", no_proxy="127.0.0.1")
    with serve() as root:
        races = {
            f"{name}, {markers}": functools.partial(race, root, markers, *read, options.side)
            for markers in MARKERS
            for name, read in READS.items()
        }
        report_each(races, options)


if __name__ == "__main__":
    main()
