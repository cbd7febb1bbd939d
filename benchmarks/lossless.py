"""Races `decompress` against nvCOMP on the GPU, and against the formats' own libraries on one core."""

import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from measure import command_line, median_seconds, report_each
from nvcomp_peer import NvcompPeer
from tiles import DISTINCT, WORKLOADS, batch_of, filtered, in_pinned_memory, tiles

import inbounds as ib
from inbounds.compression import decompress


class Library(NamedTuple):
    encode: Callable[[bytes], bytes]
    decode: Callable[[bytes, int], bytes]


LIBRARIES = {
    "deflate": Library(
        functools.partial(zlib.compress, level=6, wbits=-15),
        lambda stream, size: imagecodecs.deflate_decode(stream, raw=True, out=size),
    ),
    "zstd": Library(
        functools.partial(imagecodecs.zstd_encode, level=3),
        lambda stream, size: imagecodecs.zstd_decode(stream, out=size),
    ),
    "lz4-block": Library(
        imagecodecs.lz4_encode, lambda stream, size: imagecodecs.lz4_decode(stream, out=size)
    ),
}
_CPU_TILES = 8


def workload(codec: str, name: str, count: int | None = None) -> tuple[list[bytes], list[bytes]]:
    """The streams, and what the different ones decompress to."""
    streams = batch_of(name, lambda tile: LIBRARIES[codec].encode(filtered(tile)), count)
    return streams, list(map(filtered, tiles(name)[:count]))


def race_on_gpu(codec: str, name: str, count: int | None) -> dict[str, Any]:
    files, originals = workload(codec, name, count)
    streams, size = in_pinned_memory(files), len(originals[0])
    ours, peer = functools.partial(decompress, streams, codec, "cuda", size), NvcompPeer(codec, streams, size)
    peer.run()
    ib.synchronize()
    for index, (own, theirs) in enumerate(zip(ours(), peer.out.numpy(), strict=True)):
        assert own.numpy().tobytes() == theirs.tobytes() == originals[index % DISTINCT], "the bytes are wrong"
    return _row(files, size, median_seconds(ours, 11, 2), median_seconds(peer.run, 3))


def race_on_cpu(codec: str, name: str) -> dict[str, Any]:
    streams, originals = workload(codec, name, _CPU_TILES)
    size, decode = len(originals[0]), LIBRARIES[codec].decode
    with ib.settings.override(cpu_threads=1):
        ours = functools.partial(decompress, streams, codec, "cpu", size)
        assert list(map(np.ndarray.tobytes, ours())) == originals, "the bytes are wrong"
        seconds = median_seconds(ours, 11, 2)
    return _row(
        streams, size, seconds, median_seconds(lambda: [decode(each, size) for each in streams], 11, 2)
    )


def _row(streams: list[bytes], size: int, ours: float, peer: float) -> dict[str, Any]:
    total = len(streams) * size
    speeds = {"ours GB/s": total / ours / 1e9, "peer GB/s": total / peer / 1e9, "ratio": peer / ours}
    return {"compression": total / sum(map(len, streams)), "ours ms": 1e3 * ours, **speeds}


def main() -> None:
    races: dict[str, Callable[[], dict[str, Any]]] = {}
    for codec in LIBRARIES:
        races |= {
            f"gpu {codec} {name}": functools.partial(race_on_gpu, codec, name, None) for name in WORKLOADS
        }
        races[f"gpu {codec} one tile"] = functools.partial(race_on_gpu, codec, "photo512", 1)
        races |= {
            f"cpu {codec} {name}": functools.partial(race_on_cpu, codec, name) for name in list(WORKLOADS)[1:]
        }
    report_each(races, command_line(__doc__).parse_args())


if __name__ == "__main__":
    main()
