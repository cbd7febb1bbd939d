"""Races PNG decoding against OpenCV's threads on the GPU, and against Pillow on one core.

The files are those of Pillow's default encoder, as `bytes` in the host's memory.
"""

import functools
import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from measure import command_line, median_seconds, report_each
from pictures import Picture, pictures
from PIL import Image
from tiles import batch_of

import inbounds as ib
from inbounds import image

_CPU_FILES = 8
_COLOURS = np.random.default_rng(0).bytes(3 * 256)


def encoded(picture: Picture, palette: bytes | None = None) -> bytes:
    found = Image.fromarray(picture)
    if palette:
        found.putpalette(palette)
    found.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def workload(name: str, count: int | None = None) -> list[bytes]:
    if name == "frames4k":
        with ThreadPoolExecutor() as pool:
            return list(pool.map(encoded, pictures(name)[:count]))
    if name == "palette":
        return batch_of("mask", functools.partial(encoded, palette=_COLOURS), count)
    return batch_of(name, encoded, count)


def by_opencv(file: bytes) -> Picture:
    """Its channels are in the order BGR."""
    import cv2

    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)


def by_pillow(file: bytes) -> Image.Image:
    found = Image.open(io.BytesIO(file))
    found.load()
    return found.convert("RGB") if found.mode == "P" else found


def race_on_gpu(name: str, count: int | None) -> dict[str, Any]:
    files = workload(name, count)
    ours = functools.partial(image.decode_batch, files, "cuda")
    with ThreadPoolExecutor(os.cpu_count()) as pool:

        def peer() -> list[Picture]:
            return list((pool.map if len(files) > 1 else map)(by_opencv, files))

        for own, theirs in zip(ours(), peer(), strict=True):
            assert np.array_equal(own.numpy(), theirs[..., ::-1] if theirs.ndim == 3 else theirs)
        return _row(files, median_seconds(ours, 11, 2), median_seconds(peer, 3))


def race_on_cpu(name: str) -> dict[str, Any]:
    files = workload(name, _CPU_FILES)
    with ib.settings.override(cpu_threads=1):
        ours = functools.partial(image.decode_batch, files)
        assert all(map(np.array_equal, ours(), map(by_pillow, files))), "the pixels are wrong"
        seconds = median_seconds(ours, 11, 2)
    return _row(files, seconds, median_seconds(lambda: list(map(by_pillow, files)), 11, 2))


def _row(files: list[bytes], ours: float, peer: float) -> dict[str, Any]:
    first = image.info(files[0])
    total = len(files) * first.width * first.height / 1e6
    speeds = {"ours Mpixel/s": total / ours, "peer Mpixel/s": total / peer, "ratio": peer / ours}
    return {"MB": sum(map(len, files)) / 1e6, "ours ms": 1e3 * ours, **speeds}


def main() -> None:
    races: dict[str, Callable[[], dict[str, Any]]] = {}
    for name in "photo512", "mask", "palette", "grey16", "frames4k":
        races[f"gpu {name}"] = functools.partial(race_on_gpu, name, None)
    for name in "photo512", "mask":
        races[f"gpu one {name}"] = functools.partial(race_on_gpu, name, 1)
    for name in "photo512", "mask", "palette", "grey16":
        races[f"cpu {name}"] = functools.partial(race_on_cpu, name)
    report_each(races, command_line(__doc__).parse_args())


if __name__ == "__main__":
    main()
