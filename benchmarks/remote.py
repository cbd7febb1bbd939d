"""Reads windows of files on a local HTTP server that delays each reply by 30 ms, against rasterio.

The server is a process of its own. Every run opens the file anew under a new query, so that neither side
remembers anything. Without rasterio, only our own figures are given.
"""

import contextlib
import functools
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from measure import command_line, median_seconds, report_each
from skimage import data
from slides import INPUTS, slide_path

import inbounds as ib
from inbounds import image

SERVER = Path(__file__).parent.parent / "tests" / "http_server.py"
DELAY, PATCH, PATCHES, PEER_THREADS = 0.03, 224, 512, 16
SIDE, TILE, DISTINCT_TILES = 10_980, 512, 16
HAS_RASTERIO = importlib.util.find_spec("rasterio") is not None
GDAL_SETTINGS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "CPL_VSIL_CURL_CACHE_SIZE": str(256 << 20),
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
    "GDAL_HTTP_MULTIPLEX": "YES",
    "GDAL_CACHEMAX": "512",
}
"""What GDAL's users are advised to set for cloud-optimised files."""
_runs = itertools.count()


@contextlib.contextmanager
def serve(delay: float = DELAY) -> Iterator[str]:
    command = [sys.executable, str(SERVER), str(INPUTS), str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()


def counts(root: str) -> dict[str, int]:
    """The requests and the bytes since the last call."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{root}?counts") as reply:
        return json.load(reply)


def fresh_url(root: str, path: Path) -> str:
    return f"{root}{path.name}?run={next(_runs)}"


def band_tile(seed: int) -> np.ndarray:
    """A photograph with a sensor's noise, in 16 bits, which Deflate shrinks about as much as a real band."""
    noise = np.random.default_rng(seed).integers(64, size=(TILE, TILE), dtype=np.uint16)
    return np.rot90(data.camera(), seed) * np.uint16(16) + noise


def band_path(scale: float) -> Path:
    """Write a band as Sentinel-2's are stored, once: Deflate with predictor 2, and the directory first."""
    side = max(round(SIDE * scale**0.5), TILE)
    if not (path := INPUTS / f"remote_band_{side}.tif").exists():
        differences = (np.diff(band_tile(n), prepend=np.uint16(0)) for n in range(DISTINCT_TILES))
        tiles = itertools.cycle([imagecodecs.zlib_encode(each) for each in differences])
        layout = {"shape": (side, side), "dtype": "u2", "tile": (TILE, TILE), "metadata": None}
        tifffile.imwrite(path, tiles, compression="zlib", predictor=2, **layout)
    return path


def cog_path(scale: float) -> Path:
    """Have GDAL make a COG of the band, with overviews, once."""
    import rasterio.shutil

    if not (path := (source := band_path(scale)).with_suffix(".cog.tif")).exists():
        rasterio.shutil.copy(
            source, path, "COG", compress="deflate", predictor=2, level=1, resampling="nearest"
        )
    return path


def ours(url: str, regions: np.ndarray, device: str) -> Any:
    with image.open_slide(url) as slide:
        return slide.read_regions(regions, device=device, stack=True)


def peer(url: str, regions: np.ndarray, threads: int) -> np.ndarray:
    """Each thread has its own data set, and takes neighbouring patches so that its cache serves it best."""
    import rasterio

    def read(indices: np.ndarray) -> list[np.ndarray]:
        with rasterio.open(url) as dataset:
            return [dataset.read(window=((y0, y1), (x0, x1))) for y0, x0, y1, x1 in regions[indices].tolist()]

    order = np.lexsort((regions[:, 1], regions[:, 0] // TILE))
    with ThreadPoolExecutor(threads) as pool:
        found = np.stack(
            [patch for share in pool.map(read, np.array_split(order, threads)) for patch in share]
        )
    found = np.moveaxis(found[order.argsort()], 1, -1)
    return found[..., 0] if found.shape[-1] == 1 else found


def window_bytes(root: str, side: int, scale: float) -> dict[str, Any]:
    path = cog_path(scale)
    with image.open_slide(path) as slide:
        corner = slide.levels[0].height // 3
        regions = np.minimum([[corner, corner, corner + side, corner + side]], slide.levels[0].height)
    counts(root)
    found, own = ours(fresh_url(root, path), regions, "cpu"), counts(root)
    expected, theirs = peer(fresh_url(root, path), regions, 1), counts(root)
    assert np.array_equal(found, expected)
    figures = {"bytes": own["bytes"], "requests": own["requests"], "rasterio's bytes": theirs["bytes"]}
    return figures | {"its requests": theirs["requests"], "bytes ratio": own["bytes"] / theirs["bytes"]}


def patches(root: str, kind: str, device: str, scale: float) -> dict[str, Any]:
    path = band_path(scale) if kind == "band" else slide_path("jpeg ycbcr", scale)
    with image.open_slide(path) as slide:
        corners = np.random.default_rng(0).integers(slide.levels[0].height - PATCH, size=(PATCHES, 2))
        regions = np.hstack([corners, corners + PATCH])[: max(round(PATCHES * scale), PEER_THREADS)]
        expected = slide.read_regions(regions, stack=True)
    counts(root)
    assert np.array_equal(ib.to_device(ours(fresh_url(root, path), regions, device), "cpu"), expected)
    row: dict[str, Any] = counts(root)
    row["ms"] = 1e3 * median_seconds(lambda: ours(fresh_url(root, path), regions, device), 3, 0)

    def run_peer(threads: int) -> None:
        results.append(peer(fresh_url(root, path), regions, threads))

    for threads, runs in ((PEER_THREADS, 3), (1, 1)) * HAS_RASTERIO:
        results: list[np.ndarray] = []
        peer_ms = 1e3 * median_seconds(functools.partial(run_peer, threads), runs, 0)
        # GDAL's JPEG library upsamples chroma in another way.
        assert np.abs(results[-1].astype(np.int32) - expected).mean() <= (kind == "slide")
        row |= {f"rasterio {threads} ms": peer_ms, f"speed-up {threads}": peer_ms / row["ms"]}
    return row


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--scale", type=float, default=1, help="the fraction of the pixels and patches to use"
    )
    options = parser.parse_args()
    os.environ.update(GDAL_SETTINGS, no_proxy="127.0.0.1")
    INPUTS.mkdir(parents=True, exist_ok=True)
    with serve() as root:
        races = {
            f"remote window of {side}": functools.partial(window_bytes, root, side, options.scale)
            for side in (100, 1000, 3000) * HAS_RASTERIO
        }
        for kind in ("band", "slide"):
            races[f"remote patches of a {kind}"] = functools.partial(
                patches, root, kind, options.device, options.scale
            )
        report_each(races, options)


if __name__ == "__main__":
    main()
