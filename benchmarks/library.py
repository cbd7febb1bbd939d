"""Times `inbounds.kernels` beside the fastest of torch, Triton and CuPy, on a GPU.

A row is a function under `@row`, in one of the `library_*` modules, that gives a `Race`.
"""

import statistics
from typing import Any

import library_arrays  # noqa: F401
import library_training  # noqa: F401
import torch
from library_rows import ROWS, Race, Work
from measure import command_line, is_wanted, median_seconds, report

import inbounds as ib

TURNS, DEPTH = 5, 10
HOT_TURNS = 25  # Tensor cores take the card to its power limit, where its clock swings.


def results_of(work: Work) -> list[torch.Tensor]:
    results = work()
    ib.synchronize()
    return [
        torch.from_dlpack(each).clone() for each in (results if isinstance(results, tuple) else [results])
    ]


def run(name: str, race: Race) -> dict[str, Any]:
    ours = results_of(race.ours)
    for label, work in race.peers.items():
        torch.testing.assert_close(
            ours,
            results_of(work),
            rtol=race.rtol,
            atol=race.atol,
            check_dtype=False,
            msg=lambda text, label=label: f"{name}: {label} differs. {text}",
        )

    # In turns, so that a change of clock speed falls on all alike, and with several launches queued.
    works = {"ours": race.ours, **race.peers}
    times = {label: list[float]() for label in works}
    for _ in range(HOT_TURNS if race.flops else TURNS):
        for label, work in works.items():
            times[label].append(median_seconds(lambda work=work: repeat(work), runs=1, warm_up=0) / DEPTH)
    ms = {label: 1e3 * statistics.median(runs) for label, runs in times.items()}
    best = min(race.peers, key=ms.__getitem__)
    return {
        "kernel": name,
        "ours ms": ms["ours"],
        "GB/s": race.nbytes / ms["ours"] / 1e6,
        "best peer": best,
        "peer ms": ms[best],
        "speed over peer": ms[best] / ms["ours"],
        "target": race.target or "",
        **({"TFLOP/s": race.flops / ms["ours"] / 1e9} if race.flops else {}),
        "slowest peer ms": max(map(ms.__getitem__, race.peers)),
    }


def repeat(work: Work) -> None:
    for _ in range(DEPTH):
        work()


def main() -> None:
    options = command_line(__doc__).parse_args()
    torch.manual_seed(0)
    report([run(name, make()) for name, make in ROWS.items() if is_wanted(name, options)], options.json)


if __name__ == "__main__":
    main()
