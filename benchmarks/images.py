"""Races the decoder against the faster of NVIDIA's two interfaces, from host bytes to device pixels.

They are nvImageCodec, and nvJPEG2000 or nvJPEG called from native threads.
"""

import functools
import hashlib
import os
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from measure import command_line, median_seconds, report_each
from native_peer import NativePeer
from pictures import COUNTS, Picture, pictures

import inbounds as ib
from inbounds import image


@dataclass(frozen=True)
class Job:
    encode: Callable[[Picture], bytes]
    tolerance: int
    """How far our pixels and the peer's may differ. At 0, both must equal the original."""
    workloads: tuple[str, ...] = ("tiles256", "tiles512", "mixed", "frames4k")
    is_jpeg: bool = False
    """Then ours must equal libjpeg-turbo's, and `tolerance` is for the mean: the peer upsamples otherwise."""


LEVELS = 5
INPUTS = Path(__file__).parent.parent / "build" / "benchmark_inputs"


@functools.cache
def _resolutions(encode: Callable[..., bytes]) -> int:
    """What gives `LEVELS`: codecs, and versions of imagecodecs, count them in different ways."""
    probe = encode(np.ones((512, 512), np.uint8), reversible=True, resolutions=LEVELS)
    return 2 * LEVELS - image.info(probe).levels


def _encoder(encode: Callable[..., bytes], **options: Any) -> Callable[[Picture], bytes]:
    return lambda picture: encode(picture, resolutions=_resolutions(encode), **options)


_htj2k = functools.partial(_encoder, imagecodecs.htj2k_encode)
_part1 = functools.partial(_encoder, imagecodecs.jpeg2k_encode, codecformat="j2k")

JOBS = {
    "htj2k lossless": Job(_htj2k(reversible=True), 0, tuple(COUNTS)),
    "htj2k lossy": Job(_htj2k(reversible=False, level=0.024), 1),
    "part1 lossless": Job(_part1(reversible=True), 0, tuple(COUNTS)),
    "part1 lossy": Job(_part1(reversible=False, level=41), 1),
    "jpeg": Job(
        functools.partial(imagecodecs.jpeg8_encode, level=90, subsampling="420", optimize=False),
        1,
        is_jpeg=True,
    ),
}
TENSOR = {"dtype": "float16", "size": 224, "scale": 1 / 255, "mean": 0.45, "std": 0.225}
# nvImageCodec's CPU threads and CUDA streams. It is timed at the best of them.
PEER_SETTINGS = ((4, 4), (8, 8), (15, 4), (15, 15))
_SHORT, _SLOW = 128, 0.5  # pictures, and seconds


def encoded(job: Job, workload: str) -> list[bytes]:
    """OpenJPEG takes a while, so the files are kept on disk, under a hash of a sample's."""
    mark = hashlib.sha256(job.encode(pictures(workload)[-1][:256, :256].copy())).hexdigest()[:16]
    if (kept := INPUTS / f"{workload}-{COUNTS[workload]}-{mark}.pickle").exists():
        return pickle.loads(kept.read_bytes())
    with ThreadPoolExecutor() as pool:
        files = [bytes(file) for file in pool.map(job.encode, pictures(workload))]
    # imagecodecs gives a Part 1 picture with a side under 256 one level fewer.
    levels = max(image.info(file).levels for file in files[:16])
    assert job.is_jpeg or levels == LEVELS, "the encoder chose other levels"
    INPUTS.mkdir(parents=True, exist_ok=True)
    (partial := kept.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(files))
    partial.replace(kept)
    return files


def gpu_backends(nv: Any) -> list[Any]:
    kinds = (nv.BackendKind.HW_GPU_ONLY, nv.BackendKind.GPU_ONLY, nv.BackendKind.HYBRID_CPU_GPU)
    return [nv.Backend(kind) for kind in kinds]


@functools.cache
def _decoder(threads: int, streams: int, host_huffman: bool) -> Any:
    from nvidia import nvimgcodec as nv

    options = f":hybrid_huffman_threshold={1 << 30}" if host_huffman else f":num_cuda_streams={streams}"
    return nv.Decoder(max_num_cpu_threads=threads, backends=gpu_backends(nv), options=options)


def peer(job: Job, threads: int, streams: int, host_huffman: bool = False) -> Callable[[list[bytes]], Any]:
    from nvidia import nvimgcodec as nv

    colours = nv.ColorSpec.SRGB if job.is_jpeg else nv.ColorSpec.UNCHANGED
    parameters = nv.DecodeParams(allow_any_depth=True, color_spec=colours)
    return functools.partial(_decoder(threads, streams, host_huffman).decode, params=parameters)


def compare(job: Job, workload: str, files: list[bytes], native_outputs: list[Any]) -> None:
    def check(original: Picture, file: bytes, ours: Picture, theirs: Picture, native: Picture) -> None:
        # Called directly, nvJPEG repeats chroma samples instead of interpolating them.
        for pixels, tolerance in (theirs, job.tolerance), (native, 3 if job.is_jpeg else job.tolerance):
            errors = np.abs(ours.astype(np.int16) - pixels.reshape(ours.shape))
            assert (errors.mean() if job.is_jpeg else errors.max()) <= tolerance, "the decoders disagree"
        assert not job.is_jpeg or np.array_equal(ours, imagecodecs.jpeg8_decode(file)), "libjpeg disagrees"
        assert job.tolerance or np.array_equal(ours, original), "the pixels are not the original's"

    ours = (pixels.numpy() for pixels in image.decode_batch(files, device="cuda"))
    theirs = (np.array(pixels.cpu()) for pixels in peer(job, 4, 4)(files))
    native = (pixels.numpy() for pixels in native_outputs)
    with ThreadPoolExecutor() as pool:
        list(pool.map(check, pictures(workload), files, ours, theirs, native))


def best_setting(
    prepare: Callable[[int, int], Callable[[list[Any]], Any]], batch: list[Any]
) -> tuple[float, tuple[int, int]]:
    """The peer's time for a batch at its best setting.

    If the batch takes it over `_SLOW` seconds, an eighth of a long one chooses the setting, and one run gives
    the time. Otherwise the whole batch chooses, and the time is the median of three runs.
    """
    peers = {setting: prepare(*setting) for setting in PEER_SETTINGS}

    def trials(items: list[Any], warm_up: int) -> tuple[float, tuple[int, int]]:
        return min((median_seconds(functools.partial(peers[s], items), 1, warm_up), s) for s in peers)

    part = batch[: len(batch) // 8] if len(batch) > _SHORT else batch
    seconds, best = trials(part, warm_up=1)
    is_slow = seconds * len(batch) / len(part) > _SLOW
    if not is_slow:
        best = trials(batch, warm_up=0)[1]
    return median_seconds(functools.partial(peers[best], batch), 1 if is_slow else 3, warm_up=0), best


def time_peers(job: Job, workload: str) -> dict[str, tuple[float, tuple[int, int]]]:
    """The seconds and the best setting of each of NVIDIA's interfaces, whose pixels must agree with ours."""
    files = encoded(job, workload)
    native = NativePeer(files, pictures(workload), job.is_jpeg)
    times = {"nvImageCodec": best_setting(functools.partial(peer, job), files), "native": native.best()}
    compare(job, workload, files, native.outputs)
    return times


def race(job: Job, workload: str) -> dict[str, Any]:
    files, pixels = encoded(job, workload), sum(p.shape[0] * p.shape[1] for p in pictures(workload))
    peers = time_peers(job, workload)
    ours = median_seconds(lambda: image.decode_batch(files, device="cuda"), runs=11, warm_up=3)
    fastest, setting = min(peers.values())
    return {
        "bits/pixel": 8 * sum(map(len, files)) / pixels,
        "ours ms": 1e3 * ours,
        **{f"{name} ms": 1e3 * seconds for name, (seconds, _) in peers.items()},
        "ours Mpixel/s": pixels / ours / 1e6,
        "peer Mpixel/s": pixels / fastest / 1e6,
        "peer's setting": setting,
        "ratio": fastest / ours,
    }


def few(job: Job, count: int) -> dict[str, Any]:
    """Times a call with one or a few 512 x 512 pictures. The ratio is the faster peer's time over ours."""
    originals = pictures("tiles512")[:count]
    files = [bytes(job.encode(picture)) for picture in originals]
    decode, given = (image.decode, files[0]) if count == 1 else (image.decode_batch, files)
    ours = median_seconds(lambda: decode(given, "cuda"), runs=51, warm_up=5)
    native, threads = NativePeer(files, originals, job.is_jpeg), {1, count}
    settings = [(each, other) for each in threads for other in ((2, 3) if job.is_jpeg else (count,))]
    peers = {
        "nvImageCodec": min(
            median_seconds(functools.partial(peer(job, n, n), files), 21, 5) for n in threads
        ),
        "native": min(native.seconds(setting, count, 21) for setting in settings),
    }
    times = {f"{name} ms": 1e3 * seconds for name, seconds in peers.items()}
    return {"ours ms": 1e3 * ours, **times, "ratio": min(peers.values()) / ours}


def tensor_against_plain(job: Job, workload: str) -> dict[str, Any]:
    files, pixels = encoded(job, workload), sum(p.shape[0] * p.shape[1] for p in pictures(workload))
    fused = image.decode_tensor(files, "cuda", **TENSOR).numpy()
    assert np.abs(fused[:8] - image.decode_tensor(files[:8], "cpu", **TENSOR)).max() < 0.02, (
        "the devices disagree"
    )
    plain = median_seconds(lambda: image.decode_batch(files, "cuda"), runs=11, warm_up=2)
    ours = median_seconds(lambda: image.decode_tensor(files, "cuda", **TENSOR), runs=11, warm_up=2)
    with ib.settings.override(fuse=False):
        apart = median_seconds(lambda: image.decode_tensor(files, "cuda", **TENSOR), runs=5, warm_up=2)
    return {
        "ours ms": 1e3 * ours,
        "ours Mpixel/s": pixels / ours / 1e6,
        "unfused ms": 1e3 * apart,
        "ratio": plain / ours,
    }


def main() -> None:
    options = command_line(__doc__).parse_args()
    races: dict[str, Callable[[], dict[str, Any]]] = {}
    for name, job in JOBS.items():
        races |= {f"{name} {workload}": functools.partial(race, job, workload) for workload in job.workloads}
    for name in "htj2k lossless", "part1 lossy", "jpeg":
        races[f"tensor {name} mixed"] = functools.partial(tensor_against_plain, JOBS[name], "mixed")
    for label, count in ("alone", 1), ("four", 4):
        for name in "htj2k lossless", "part1 lossless", "jpeg":
            races[f"{label} {name}"] = functools.partial(few, JOBS[name], count)
    report_each(races, options)


if __name__ == "__main__":
    main()
