"""Races the decoder against nvImageCodec, from host bytes to device pixels."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from measure import command_line, is_wanted, median_seconds, report
from pictures import COUNTS, Picture, pictures

from inbounds import image


@dataclass(frozen=True)
class Job:
    encode: Callable[[Picture], bytes]
    tolerance: int
    """How far our pixels and the peer's may differ. At 0, both must equal the original."""
    targets: dict[str, float]


def _htj2k(**options: Any) -> Callable[[Picture], bytes]:
    return functools.partial(imagecodecs.htj2k_encode, resolutions=5, **options)


JOBS = {
    "htj2k lossless": Job(
        _htj2k(reversible=True), 0, {"tiles256": 10, "tiles512": 5, "mixed": 4, "grey16": 6, "frames4k": 2.5}
    ),
    "htj2k lossy": Job(
        _htj2k(reversible=False, level=0.024), 1, {"tiles256": 10, "tiles512": 6, "mixed": 5, "frames4k": 2}
    ),
}
# The peer's CPU threads and CUDA streams. It is timed at the best of them.
PEER_SETTINGS = ((4, 4), (8, 8), (15, 4), (15, 15))


def encoded(job: Job, workload: str) -> list[bytes]:
    with ThreadPoolExecutor() as pool:
        return [bytes(file) for file in pool.map(job.encode, pictures(workload))]


def peer(threads: int, streams: int) -> Callable[[list[bytes]], Any]:
    from nvidia import nvimgcodec as nv

    kinds = (nv.BackendKind.HW_GPU_ONLY, nv.BackendKind.GPU_ONLY, nv.BackendKind.HYBRID_CPU_GPU)
    decoder = nv.Decoder(
        max_num_cpu_threads=threads,
        backends=[nv.Backend(kind) for kind in kinds],
        options=f":num_cuda_streams={streams}",
    )
    parameters = nv.DecodeParams(allow_any_depth=True, color_spec=nv.ColorSpec.UNCHANGED)
    return functools.partial(decoder.decode, params=parameters)


def compare(job: Job, workload: str, files: list[bytes]) -> None:
    def check(original: Picture, ours: Picture, theirs: Picture) -> None:
        theirs = theirs.reshape(ours.shape)
        assert np.abs(ours.astype(np.int16) - theirs).max() <= job.tolerance, "the decoders disagree"
        assert job.tolerance or np.array_equal(ours, original), "the pixels are not the original's"

    ours = (pixels.numpy() for pixels in image.decode_batch(files, device="cuda"))
    theirs = (np.array(pixels.cpu()) for pixels in peer(4, 4)(files))
    with ThreadPoolExecutor() as pool:
        list(pool.map(check, pictures(workload), ours, theirs))


def race(job: Job, workload: str) -> dict[str, Any]:
    files, pixels = encoded(job, workload), sum(p.shape[0] * p.shape[1] for p in pictures(workload))
    compare(job, workload, files)
    ours = median_seconds(lambda: image.decode_batch(files, device="cuda"), runs=11, warm_up=2)
    theirs, setting = min(
        (median_seconds(functools.partial(peer(*setting), files), runs=3), setting)
        for setting in PEER_SETTINGS
    )
    return {
        "bits/pixel": 8 * sum(map(len, files)) / pixels,
        "ours ms": 1e3 * ours,
        "ours Mpixel/s": pixels / ours / 1e6,
        "peer Mpixel/s": pixels / theirs / 1e6,
        "peer threads, streams": setting,
        "ratio": theirs / ours,
        "target": job.targets[workload],
    }


def main() -> None:
    options = command_line(__doc__).parse_args()
    rows = [
        {"row": f"{name} {workload}", **race(job, workload)}
        for name, job in JOBS.items()
        for workload in COUNTS
        if workload in job.targets and is_wanted(f"{name} {workload}", options)
    ]
    report(rows, options.json)


if __name__ == "__main__":
    main()
