"""Races the Vulkan back end against CUDA's on one NVIDIA GPU: kernels, codecs and the host's costs."""

import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import images
import numpy as np
import png_files
import suite
from measure import command_line, is_wanted, median_seconds, report_each
from pictures import make_picture

import inbounds as ib
from inbounds import image

Work = Callable[[], object]
DEVICES = "vulkan", "cuda"
ENCODERS = {
    **{name: images.JOBS[name].encode for name in ("htj2k lossless", "part1 lossless", "jpeg")},
    "png": png_files.encoded,
}


def race(works: list[Work], depth: int, runs: int = 7) -> dict[str, Any]:
    """Times each device's work in turns, queued `depth` deep."""
    turns = [
        [median_seconds(lambda work=work: [work() for _ in range(depth)], runs=1) / depth for work in works]
        for _ in range(runs)
    ]
    vulkan, cuda = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
    return {"Vulkan ms": vulkan, "CUDA ms": cuda, "speed over CUDA": cuda / vulkan}


def copy_on(device: str, array: Any) -> ib.Array:
    """Copies any library's array through the device's pinned memory, as it may be of a few GB."""
    shape, dtype, *_ = ib.array_info(array)
    staged, copy = ib.pinned(shape, dtype, device), ib.empty(shape, dtype, device)
    ib.copy(staged, array)
    ib.copy(copy, staged, wait=False)
    return copy


def kernel(name: str, make: Callable[[], list[Any]]) -> dict[str, Any]:
    import torch

    out, *inputs = make()
    shape, dtype, *_ = ib.array_info(out)
    ours = [ib.zeros(shape, dtype, DEVICES[0]), *(copy_on(DEVICES[0], each) for each in inputs)]
    works = [
        functools.partial(launch, *args)
        for launch, args in (getattr(suite, name)(*arrays) for arrays in (ours, [out, *inputs]))
    ]
    for work in works:
        work()
    ib.copy(staged := ib.pinned(shape, dtype, DEVICES[0]), ours[0])
    torch.testing.assert_close(torch.from_numpy(staged).to(out.device), out, rtol=1e-4, atol=1e-6)
    return race(works, depth=10)


def codec(name: str) -> dict[str, Any]:
    job = images.JOBS.get(name)
    files = images.encoded(job, "tiles512") if job else png_files.workload("photo512")
    works: list[Any] = [functools.partial(image.decode_batch, files, device) for device in DEVICES]
    found, expected = (work() for work in works)
    for index in range(0, len(files), 8):
        np.testing.assert_array_equal(found[index].numpy(), expected[index].numpy())
    del found, expected
    return race(works, depth=1, runs=5)


def compile_decoder(name: str, device: str) -> None:
    files, start = [bytes(ENCODERS[name](make_picture("tiles512", 0)))] * 256, time.monotonic()
    image.decode_batch(files, device)
    print(f"the first decode of {name} on {device} took {time.monotonic() - start:.1f} s", flush=True)


def host_costs(device: str) -> dict[str, tuple[Work, int]]:
    """Gives each small job, and how many of it are queued before a wait."""
    small, large = ib.zeros(256, np.float32, device), ib.empty(64 << 20, np.uint8, device)
    few, many = (ib.pinned(each.shape, each.dtype, device) for each in (small, large))
    launch = functools.partial(suite.add_kernel.forall(256), small, small, small)
    return {
        "1,000 launches": (lambda: [launch() for _ in range(1000)], 1),
        "a launch and a wait": (lambda: (launch(), ib.synchronize(device)), 100),
        "1,000 allocations": (lambda: all(ib.empty(9999, np.uint8, device).size for _ in range(1000)), 1),
        "1,000 uploads of 1 KiB": (lambda: [ib.copy(small, few, wait=False) for _ in range(1000)], 1),
        "an upload of 64 MiB": (lambda: ib.copy(large, many, wait=False), 4),
        "a download of 64 MiB": (lambda: ib.copy(many, large, wait=False), 4),
    }


def main() -> None:
    options = command_line(__doc__).parse_args()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        wanted = [name for name in ENCODERS if is_wanted(f"codec {name}", options)]
        compiled = [pool.submit(compile_decoder, name, device) for name in wanted for device in DEVICES]
        from suite_inputs import workloads  # This imports torch, which the pool's processes do not need.

        for each in compiled:
            each.exception()  # An error shows again in its own row.
    ours, theirs = map(host_costs, DEVICES)
    races = {
        f"host {key}": functools.partial(race, [work, theirs[key][0]], n) for key, (work, n) in ours.items()
    }
    races |= {
        f"kernel {key}": functools.partial(kernel, key, make) for key, make in workloads("cuda").items()
    }
    races |= {f"codec {name}": functools.partial(codec, name) for name in ENCODERS}
    report_each(races, options)


if __name__ == "__main__":
    main()
