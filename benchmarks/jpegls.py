"""Races the JPEG-LS decoder against CharLS on CT slices of 512 x 512 samples, with 12 bits in 16."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import imagecodecs
import numpy as np
from ct_slices import stored_values
from measure import command_line, median_seconds, report_each

import inbounds as ib
from inbounds import image

SIDE, DISTINCT, RUNS = 512, 64, 7


def slices(count: int) -> list[bytes]:
    """The slices repeat, but each has bytes of its own."""
    with ThreadPoolExecutor() as pool:
        pictures = (stored_values(SIDE, 8 * number) for number in range(min(count, DISTINCT)))
        distinct = list(pool.map(imagecodecs.jpegls_encode, pictures))
    return [bytes(bytearray(distinct[number % DISTINCT])) for number in range(count)]


def race(count: int, device: str, threads: int) -> dict[str, Any]:
    """Both start from `bytes`. Our pixels end on the device, and those of CharLS in arrays that it reuses."""
    files, out = slices(count), np.zeros((count, SIDE, SIDE), np.uint16)

    def decode_one(index: int) -> None:
        imagecodecs.jpegls_decode(files[index], out=out[index])

    with ThreadPoolExecutor(threads) as pool, ib.settings.override(cpu_threads=threads):
        each: Callable[..., Any] = pool.map if min(count, threads) > 1 else map
        peer = median_seconds(lambda: list(each(decode_one, range(count))), RUNS)
        for result, expected in zip(image.decode_batch(files, device), out, strict=True):
            assert np.array_equal(result.numpy(), expected)
        ours = median_seconds(lambda: image.decode_batch(files, device), RUNS)
    return {
        "ms": 1e3 * ours,
        "CharLS ms": 1e3 * peer,
        "ratio": peer / ours,
        "Mpixel/s": out.size / ours / 1e6,
    }


def main() -> None:
    options, cores = command_line(__doc__).parse_args(), min(os.cpu_count() or 1, 16)
    rows = {"cpu, one core, 32 slices": (32, "cpu", 1), "cpu, one slice": (1, "cpu", 1)}
    if (gpu := ib.device("auto")) != "cpu":
        rows |= {f"gpu, {count:,} slices": (count, gpu, cores) for count in (1024, 128, 16)}
        rows["gpu, one slice"] = 1, gpu, cores
    report_each({name: functools.partial(race, *row) for name, row in rows.items()}, options)


if __name__ == "__main__":
    main()
