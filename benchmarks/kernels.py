"""Times the kernel suite against itself without checks, and against its peers, on one device."""

from stripping import stripped  # isort: skip

import functools
import importlib.util
import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import suite
import torch
from measure import command_line, is_wanted, median_seconds, report
from suite_inputs import workloads

import inbounds as ib


def second_copy(module: ModuleType) -> ModuleType:
    """The module again, with kernels that have not been compiled."""
    assert module.__spec__ and module.__spec__.loader
    copy = importlib.util.module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(copy)
    return copy


def peers_of(name: str, tensors: list[torch.Tensor]) -> dict[str, Callable[[], object]]:
    if tensors[0].is_cuda:
        return getattr(importlib.import_module("suite_gpu_peers"), name)(*tensors)
    function = getattr(importlib.import_module("suite_numba"), name, None)
    return {"Numba": functools.partial(function, *(tensor.numpy() for tensor in tensors))} if function else {}


def race(name: str, tensors: list[torch.Tensor]) -> dict[str, Any]:
    def outcome(work: Callable[[], object]) -> torch.Tensor:
        tensors[0].zero_()
        work()
        ib.synchronize()
        return tensors[0].clone()

    launch, args = getattr(suite, name)(*tensors)
    works: dict[str, Callable[[], object]] = {"ours": functools.partial(launch, *args)}
    expected, fates = outcome(works["ours"]), launch.explain(*args)
    with stripped():
        works["stripped"] = functools.partial(getattr(second_copy(suite), name)(*tensors)[0], *args)
        works["stripped"]()
    peers = peers_of(name, tensors)
    works |= peers
    for label, work in works.items():
        torch.testing.assert_close(
            outcome(work), expected, rtol=1e-4, atol=1e-6, msg=f"{name}: {label} differs"
        )

    # In turns, so that a change of clock speed falls on all alike. The GPU's launches are queued ten deep.
    depth, times = 10 if tensors[0].is_cuda else 1, {label: list[float]() for label in works}
    for _ in range(7):
        for label, work in works.items():
            time.sleep(0 if tensors[0].is_cuda else 0.03)  # the other pool's threads stop spinning
            times[label].append(
                median_seconds(lambda work=work: [work() for _ in range(depth)], runs=1) / depth
            )
    ms = {label: 1e3 * statistics.median(runs) for label, runs in times.items()}
    counts = fates.proved, fates.at_launch, fates.hoisted, fates.in_place
    row = {
        "kernel": name,
        "proved/launch/hoisted/in place": "/".join(map(str, counts)),
        "ours ms": ms["ours"],
        "stripped ms": ms["stripped"],
        "time over stripped": ms["ours"] / ms["stripped"],
    }
    if peers:
        best = min(peers, key=ms.__getitem__)
        row |= {"best peer": best, "peer ms": ms[best], "speed over peer": ms[best] / ms["ours"]}
    return row


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args()
    torch.manual_seed(0)
    rows = [
        race(name, make()) for name, make in workloads(options.device).items() if is_wanted(name, options)
    ]
    means = {
        column: statistics.geometric_mean(values)
        for column in ("time over stripped", "speed over peer")
        if (values := [row[column] for row in rows if column in row])
    }
    report([*rows, {"kernel": "geometric mean", **means}] if rows else [], options.json)


if __name__ == "__main__":
    main()
