"""Races LZW TIFF files, decoded to pixels, against nvTIFF on the GPU and against imagecodecs on one core.

On the GPU both sides start from the file in pinned memory, parse it, and end with the image on the device.
"""

import contextlib
import functools
import io
from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from measure import command_line, median_seconds, report_each
from nvtiff_peer import NvtiffPeer
from pictures import Picture
from PIL import Image
from tiles import DISTINCT, batch_of, filtered, tiles

import inbounds as ib
from inbounds import compression, image

NAMES = "photo256", "photo512", "mask"
_CPU_TILES = 16


def libtiff_stream(tile: Picture) -> bytes:
    data = filtered(tile)
    Image.frombytes("L", (len(data), 1), data).save(file := io.BytesIO(), "TIFF", compression="tiff_lzw")
    with tifffile.TiffFile(io.BytesIO(file.getvalue())) as tiff:
        return file.getvalue()[tiff.pages[0].dataoffsets[0] :][: tiff.pages[0].databytecounts[0]]


def workload(name: str, count: int | None = None) -> tuple[bytes, list[bytes], Picture]:
    """A file, its tiles, and the pixels that each of its rows of tiles has. Photographs have predictor 2."""
    streams, row = batch_of(name, libtiff_stream, count), np.hstack(tiles(name)[:count])
    side, is_rgb = len(row), row.ndim == 3
    tifffile.imwrite(
        file := io.BytesIO(),
        iter(streams),
        shape=(side * -(-len(streams) // DISTINCT), *row.shape[1:]),
        dtype=row.dtype,
        tile=(side, side),
        photometric="rgb" if is_rgb else "minisblack",
        compression="lzw",
        predictor=is_rgb,
        metadata=None,
    )
    return file.getvalue(), streams, row


def pinned_copy(data: bytes) -> ib.Array:
    file = ib.pinned(len(data), np.uint8)
    file[:] = np.frombuffer(data, np.uint8)
    return file


def read(file: Any, device: str) -> Any:
    with image.open_tiff(file) as slide:
        return slide.read_region(device=device)


def check(pixels: Any, row: Picture) -> None:
    assert all(np.array_equal(each, row) for each in pixels.numpy().reshape(-1, *row.shape)), "wrong pixels"


def race_on_gpu(name: str, count: int | None = None) -> dict[str, Any]:
    data, _, row = workload(name, count)
    ours = functools.partial(read, file := pinned_copy(data), "cuda")
    check(pixels := ours(), row)
    with contextlib.closing(NvtiffPeer(file, pixels.shape)) as peer:
        peer.run()
        check(peer.out, row)
        return _row(data, pixels.size, median_seconds(ours, 11, 2), median_seconds(peer.run, 11, 2))


def race_on_cpu(name: str) -> dict[str, Any]:
    """The peer gets the tiles ready to hand, and does not join them into an image."""
    (data, streams, row), tile = workload(name, _CPU_TILES), tiles(name)[0]

    def peer_tile(stream: bytes) -> Picture:
        pixels = imagecodecs.lzw_decode(stream, out=np.empty(tile.size, np.uint8)).reshape(tile.shape)
        return imagecodecs.delta_decode(pixels, axis=1, out=pixels) if tile.ndim == 3 else pixels

    assert np.array_equal(np.hstack([peer_tile(each) for each in streams]), row), "wrong pixels"
    with ib.settings.override(cpu_threads=1):
        check(read(data, "cpu"), row)
        ours = median_seconds(lambda: read(data, "cpu"), 7)
    return _row(data, row.size, ours, median_seconds(lambda: list(map(peer_tile, streams)), 7))


def race_bytes_on_cpu(name: str) -> dict[str, Any]:
    """Both sides only decompress the tiles."""
    streams, size = batch_of(name, libtiff_stream, _CPU_TILES), tiles(name)[0].size

    def peer() -> list[Picture]:
        return [imagecodecs.lzw_decode(each, out=np.empty(size, np.uint8)) for each in streams]

    with ib.settings.override(cpu_threads=1):
        ours = functools.partial(compression.decompress, streams, "lzw", "cpu", size)
        assert all(map(np.array_equal, ours(), peer())), "wrong bytes"
        return _row(b"".join(streams), size * len(streams), median_seconds(ours, 7), median_seconds(peer, 7))


def _row(data: bytes, size: int, ours: float, peer: float) -> dict[str, Any]:
    speeds = {"ours GB/s": size / ours / 1e9, "peer GB/s": size / peer / 1e9, "ratio": peer / ours}
    return {"compression": size / len(data), "ours ms": 1e3 * ours, **speeds}


def main() -> None:
    races: dict[str, Callable[[], dict[str, Any]]] = {
        **{f"gpu lzw {name}": functools.partial(race_on_gpu, name) for name in NAMES},
        "gpu lzw one tile": functools.partial(race_on_gpu, "photo512", 1),
        **{f"cpu lzw {name}": functools.partial(race_on_cpu, name) for name in NAMES},
        **{f"cpu lzw bytes {name}": functools.partial(race_bytes_on_cpu, name) for name in NAMES},
    }
    report_each(races, command_line(__doc__).parse_args())


if __name__ == "__main__":
    main()
