"""A whole zarr volume from the page cache to the device, against zarr-python and tensorstore.

The peers read into host memory that is allocated and pinned beforehand. Its upload is timed on its own.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numcodecs
import numpy as np
import tensorstore
import zarr
from measure import command_line, median_seconds, report_each
from zarr.core.buffer.cpu import NDBuffer

import inbounds as ib
from inbounds.plugins.zarr import read

INPUTS = Path(__file__).parent.parent / "build" / "benchmark_inputs"
Shape = tuple[int, ...]
SHAPE, SPECIMEN_SHAPE = (1024, 1024, 2048), (256, 512, 512)


class Storage(NamedTuple):
    side: int
    """The side of what one file holds."""
    options: dict[str, Any]


_BLOSC = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="shuffle")
STORAGES = {
    "zstd": Storage(128, {"chunks": (128,) * 3}),
    "blosc, format 2": Storage(
        128, {"chunks": (128,) * 3, "zarr_format": 2, "compressors": numcodecs.Blosc()}
    ),
    "zstd, sharded": Storage(256, {"chunks": (64,) * 3, "shards": (256,) * 3}),
    "blosc, sharded": Storage(256, {"chunks": (64,) * 3, "shards": (256,) * 3, "compressors": _BLOSC}),
}


@functools.cache
def specimen() -> ib.Array:
    """Bright cells on a dim background, with a camera's offset and shot noise."""
    z, y, x = (axis.astype(np.float32) for axis in np.ogrid[tuple(map(slice, SPECIMEN_SHAPE))])
    waves = np.sin(x / 9 + np.sin(y / 23)) * np.sin(y / 11 + np.sin(z / 17)) * np.sin(z / 7 + np.sin(x / 29))
    light = 40 + 3000 * np.maximum(waves - 0.2, 0) ** 2
    noise = np.random.default_rng(0).standard_normal(SPECIMEN_SHAPE, np.float32)
    return (100 + light + np.sqrt(light) * noise).astype(np.uint16)


def stored(name: str, shape: Shape) -> Path:
    """zarr writes the files of the specimen, and the volume repeats them as copies."""
    (side, options), folder = STORAGES[name], INPUTS / f"volume {shape[0]} {name}.zarr"
    if (done := folder / "complete").exists():
        return folder
    array = zarr.create_array(folder, shape=shape, dtype=np.uint16, overwrite=True, **options)
    array[tuple(map(slice, SPECIMEN_SHAPE))] = specimen()
    key, distinct = array.metadata.encode_chunk_key, [length // side for length in SPECIMEN_SHAPE]
    files = {place: (folder / key(place)).read_bytes() for place in np.ndindex(*distinct)}

    def write(place: tuple[int, ...]) -> None:
        (path := folder / key(place)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[tuple(np.mod(place, distinct).tolist())])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, np.ndindex(*(length // side for length in array.shape))))
    done.touch()
    return folder


def with_zarr(path: Path, out: ib.Array, pipeline: str) -> None:
    threads = 2 * (os.cpu_count() or 1)
    settings = {
        "async.concurrency": threads,
        "threading.max_workers": threads,
        "codec_pipeline.path": pipeline,
    }
    with zarr.config.set(settings):
        zarr.open_array(path, mode="r").get_basic_selection(..., out=NDBuffer.from_numpy_array(out))


def with_tensorstore(path: Path, out: ib.Array) -> None:
    driver = "zarr" if (path / ".zarray").exists() else "zarr3"
    source = tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": str(path)}}).result()
    tensorstore.array(out, copy=False, write=True).write(source).result()


def peers() -> dict[str, Callable[[Path, ib.Array], None]]:
    module = zarr.core.codec_pipeline
    names = [name for name in ("BatchedCodecPipeline", "FusedCodecPipeline") if hasattr(module, name)]
    pipelines = {name: functools.partial(with_zarr, pipeline=f"{module.__name__}.{name}") for name in names}
    return {**pipelines, "tensorstore": with_tensorstore}


@ib.kernel
def _find_difference(differs: ib.Array, ours: ib.Array, theirs: ib.Array) -> None:
    if ours[ib.global_id()] != theirs[ib.global_id()]:
        ib.atomic_store(differs, 0, 1)


def are_equal(ours: ib.Array, theirs: ib.Array, device: str) -> bool:
    words, differs = (
        [each.reshape(-1).view(np.uint64) for each in (ours, theirs)],
        ib.zeros(1, np.int32, device),
    )
    _find_difference.forall(len(words[0]))(differs, *words)
    return not differs.numpy()[0]


def race(name: str, shape: Shape, device: str, runs: int) -> dict[str, Any]:
    path = stored(name, shape)
    host = (ib.empty if device == "cpu" else ib.pinned)(shape, np.uint16).numpy()
    ours, seconds = read(path, device=device), {}
    for peer, work in peers().items():
        host[::16] = 0
        work(path, host)
        assert are_equal(ours, ib.to_device(host, device), device), f"{peer} reads other samples"
        seconds[peer] = median_seconds(functools.partial(work, path, host), runs, warm_up=0)
    upload = median_seconds(lambda: ib.to_device(host, device), runs)
    del ours
    own, other = median_seconds(lambda: read(path, device=device), 2 * runs + 1), seconds.pop("tensorstore")
    return {
        "ratio": host.nbytes / sum(each.stat().st_size for each in path.rglob("*") if each.is_file()),
        "ms": 1e3 * own,
        "GB/s": host.nbytes / own / 1e9,
        "upload, ms": 1e3 * upload,
        "zarr, ms": 1e3 * min(seconds.values()),
        "tensorstore, ms": 1e3 * other,
        "over zarr and upload": (min(seconds.values()) + upload) / own,
        "over tensorstore": other / own,
        "over tensorstore and upload": (other + upload) / own,
    }


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="read 128 MiB instead of 4 GiB")
    given = parser.parse_args()
    arguments = SPECIMEN_SHAPE if given.small else SHAPE, given.device, 3
    report_each({f"zarr {name}": functools.partial(race, name, *arguments) for name in STORAGES}, given)
