"""Each codec's time by stage on tiles512, beside the least time in which the stage's bytes could move.

One chunk runs at a time here, so that no stage's GPU time includes another's.
"""

import contextlib
import functools
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import encoding
import images
from measure import command_line, is_wanted, report
from pictures import pictures

import inbounds as ib
from inbounds import image
from inbounds.image.codecs.jpeg import launch_config as jpeg_launch_config
from inbounds.image.codecs.jpeg2000 import launch_config

WORKLOAD, RUNS = "tiles512", 5
BUS, MEMORY = 49e9, 3e12  # An H100's, in bytes a second.


def floors(name: str, files: list[bytes]) -> dict[str, float]:
    """A stage reads its input once and writes its output once. They are alike in both directions."""
    coded, samples = sum(map(len, files)), sum(picture.size for picture in pictures(WORKLOAD))
    if name == "jpeg":
        planes = samples / 2
        moved = {"Huffman": coded, "inverse DCT": coded + planes, "pixels": planes + samples}
    else:
        coefficients = samples * (4 if "lossy" in name else 2)
        moved = {"code-blocks": coded + coefficients, "wavelet": samples + coefficients * (1 + 2 / 3)}
    return {"bus": coded / BUS} | {stage: size / MEMORY for stage, size in moved.items()}


def profiled(work: Callable[[], Any]) -> tuple[Counter[str], Counter[str]]:
    """Each stage's seconds on the host and on the GPU."""
    with ib.profile() as profile:
        work()
    host, device = Counter[str](), Counter[str]()
    for row in profile.rows:
        if len(row.path) == 1:
            stage = "bus" if row.kind == "copy" else row.name.split(" level")[0]
            host[stage] += row.seconds
            device[stage] += row.gpu_seconds or 0
    return host, device


def stages(label: str, work: Callable[[], Any], least: dict[str, float]) -> Iterator[dict[str, Any]]:
    work()
    sides = list(zip(*(profiled(work) for _ in range(RUNS)), strict=True))
    for stage in sides[0][0]:
        host, device = (statistics.median(run[stage] for run in side) for side in sides)
        times = {"host ms": host, "GPU ms": device, "floor ms": least.get(stage)}
        yield {"row": label, "stage": stage, **{name: 1e3 * time for name, time in times.items() if time}}


def decoding(label: str, name: str) -> Iterator[dict[str, Any]]:
    files = images.encoded(images.JOBS[name], WORKLOAD)
    return stages(label, functools.partial(image.decode_batch, files, "cuda"), floors(name, files))


def encoding_of(label: str, name: str) -> Iterator[dict[str, Any]]:
    job = encoding.JOBS[name]
    work = functools.partial(image.encode_batch, encoding.on_device(WORKLOAD), job.format, **job.options)
    return stages(label, work, floors(name, work()))


def main() -> None:
    options = command_line(__doc__).parse_args()
    wanted = [(decoding, f"stages of decoding {name}", name) for name in images.JOBS]
    wanted += [
        (encoding_of, f"stages of encoding {name}", name) for name in ("htj2k lossless", "part1 lossless")
    ]
    with contextlib.ExitStack() as stack:
        for config in (launch_config.GPU_CONFIG, jpeg_launch_config.GPU_CONFIG):
            stack.enter_context(mock.patch.object(config, "chunks_in_flight", 1))
        stack.enter_context(mock.patch.object(launch_config.GPU_CONFIG, "encoder_chunks", 1))
        rows = [row for make, label, name in wanted if is_wanted(label, options) for row in make(label, name)]
    report(rows, options.json)


if __name__ == "__main__":
    main()
