"""What launching, replaying and compiling cost the host, against torch and Triton. It needs a GPU."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from measure import command_line, is_wanted, report

import inbounds as ib

LENGTH = 1024  # so little work that the GPU keeps up with the host
Row = dict[str, Any]


@ib.kernel
def add(out, a, b):
    i = ib.global_id()
    out[i] = a[i] + b[i]


@triton.jit
def triton_add(out, a, b, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)


def polynomial(number: int) -> ib.Kernel:
    """A family of distinct kernels, each a loop with a gather in it."""

    @ib.kernel
    def evaluate(out, a, b):
        i = ib.global_id()
        total = a[i]
        for k in range(number + 2):
            total = total * a[i] + b[(i + k * number) % len(b)]
        out[i] = total

    return evaluate


def host_microseconds(*works: Callable[[], object], calls: int = 500, runs: int = 31) -> list[float]:
    """For each, the median time of a call without waiting for the GPU. They take turns, to share noise."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(1 + runs):
        for work, own in zip(works, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            own.append((time.perf_counter() - start) / calls * 1e6)
    ib.synchronize()
    return [statistics.median(own[1:]) for own in times]


def row(name: str, unit: str, ours: float, peer: str = "", theirs: float = 0, target: float = 0) -> Row:
    against = {"peer": peer, "theirs": theirs, "ratio": ours / theirs} if peer else {}
    return {"measure": name, "unit": unit, "ours": ours, **against, **({"at most": target} if target else {})}


def launches() -> Iterator[Row]:
    out, other, a, b = (torch.rand(LENGTH, device="cuda") for _ in range(4))
    ours, by_torch, into, by_triton = host_microseconds(
        lambda: add.forall(LENGTH)(out, a, b),
        lambda: torch.add(a, b),
        lambda: torch.add(a, b, out=other),
        lambda: triton_add[(1,)](other, a, b, LENGTH, BLOCK=LENGTH),
    )
    assert torch.equal(out, a + b) and torch.equal(other, a + b)
    name = "launch, three torch tensors"
    yield row(name, "µs", ours, "torch.add", by_torch, 1.0)
    yield row(name, "µs", ours, "torch.add with out=", into)
    yield row(name, "µs", ours, "Triton", by_triton, 0.5)


def other_calls() -> Iterator[Row]:
    x, y, z = (ib.zeros(LENGTH, ib.f32, "cuda") for _ in range(3))
    p, q, r = (ib.zeros(LENGTH, ib.f32) for _ in range(3))
    pinned, as_bytes = ib.pinned(LENGTH, ib.f32), np.dtype(np.uint8)
    works = {
        "launch, three device arrays": lambda: add.forall(LENGTH)(x, y, z),
        "launch on the CPU, three NumPy arrays": lambda: add.forall(LENGTH)(p, q, r),
        "ib.empty on the GPU, and dropping it": lambda: ib.empty(LENGTH, ib.f32, "cuda"),
        "ib.pinned, and dropping it": lambda: ib.pinned(LENGTH, ib.f32),
        "ib.copy from pinned memory": lambda: ib.copy(x, pinned, wait=False),
        "a slice and a view of a device array": lambda: x[16:512].view(as_bytes),
    }
    for name, time_taken in zip(works, host_microseconds(*works.values(), runs=7), strict=True):
        yield row(name, "µs", time_taken)


def graphs() -> Iterator[Row]:
    ours, theirs, one = (torch.full((LENGTH,), value, device="cuda") for value in (0.0, 0.0, 1.0))
    with ib.graph("cuda") as graph:
        for _ in range(100):
            add.forall(LENGTH)(ours, ours, one)
    with torch.cuda.graph(peer := torch.cuda.CUDAGraph()):
        for _ in range(100):
            theirs.add_(one)
    replay = graph.launch()

    def by_torch(count: int) -> None:
        for _ in range(count):
            peer.replay()
        torch.cuda.current_stream().synchronize()

    many, name = ib.join(*[replay] * 50), "replay of 100 kernels"
    times = host_microseconds(many.sync, lambda: by_torch(50), calls=1)
    yield row(f"{name}, one after another", "µs", times[0] / 50, "torch's CUDA graph", times[1] / 50, 1.05)
    times = host_microseconds(replay.sync, lambda: by_torch(1), calls=20)
    yield row(f"{name}, with a wait for each", "µs", times[0], "torch's CUDA graph", times[1], 1.05)
    assert torch.equal(ours, theirs)


def time_compiling(job: str) -> float:
    """In a new process. The context, and each library's own start, are left out."""
    out, a, b = (torch.rand(LENGTH, device="cuda") for _ in range(3))
    kernels = [polynomial(number) for number in range(60)] if job == "many" else [add]
    ib.synchronize("cuda")
    start = time.perf_counter()
    if job == "triton":
        triton_add[(1,)](out, a, b, LENGTH, BLOCK=LENGTH)
    else:
        for kernel in kernels:
            kernel.forall(LENGTH)(out, a, b)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def compiles() -> Iterator[Row]:
    def child(job: str, folder: str) -> float:
        caches = {"INBOUNDS_CACHE": "1", "INBOUNDS_CACHE_DIR": folder, "TRITON_CACHE_DIR": folder}
        environment = {**os.environ, **caches, "CUDA_CACHE_DISABLE": "1"}
        return float(subprocess.check_output([sys.executable, __file__, "--child", job], env=environment))

    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        yield row(
            "first kernel, empty cache", "s", child("one", first), "Triton", child("triton", first), 0.5
        )
        cold = child("many", second)
        yield row("60 kernels, warm cache", "s", child("many", second), "an empty cache", cold, 0.1)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--child", choices=("one", "many", "triton"), help="time one compile job")
    options = parser.parse_args()
    if options.child:
        return print(time_compiling(options.child))
    groups = {"launch": launches, "calls": other_calls, "graph": graphs, "compile": compiles}
    report(
        [row for name, group in groups.items() if is_wanted(name, options) for row in group()], options.json
    )


if __name__ == "__main__":
    main()
