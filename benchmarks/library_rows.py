"""The table of rows that `library.py` and `tensor_cores.py` fill, and how a row is compared and timed."""

import functools
import json
import statistics
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from measure import command_line, is_wanted, median_seconds, report

import inbounds as ib

TURNS, DEPTH = 5, 10
HOT_TURNS, HOT_SECONDS = 15, 0.006  # Tensor cores take the card to its power limit, where its clock swings.

Work = Callable[[], Any]
"""It queues a job, and gives its result or a tuple of them."""


@dataclass
class Race:
    ours: Work
    peers: dict[str, Work]
    nbytes: int
    """Of the inputs and the outputs together."""
    rtol: float = 0
    atol: float = 0
    flops: int = 0
    target: float | None = 0.97


ROWS: dict[str, Callable[[], Race]] = {}


def row(name: str, *args: Any) -> Callable[[Callable[..., Race]], Callable[..., Race]]:
    """Adds the race that a function gives for these arguments. Several may decorate one function."""

    def add(make: Callable[..., Race]) -> Callable[..., Race]:
        ROWS[name] = functools.partial(make, *args)
        return make

    return add


def into(function: Callable[..., object], out: Any, *args: Any, **keywords: Any) -> Work:
    """The work of a function that writes to its first argument."""

    def work() -> Any:
        function(out, *args, **keywords)
        return out

    return work


def results_of(work: Work) -> list[torch.Tensor]:
    results = work()
    ib.synchronize()
    return [
        torch.from_dlpack(each).clone() for each in (results if isinstance(results, tuple) else [results])
    ]


def seconds(work: Work, depth: int) -> float:
    """Returns the time of one job, when `depth` of them are queued together."""

    def repeat() -> None:
        for _ in range(depth):
            work()

    return median_seconds(repeat, runs=1, warm_up=0) / depth


def run(name: str, race: Race | None = None) -> dict[str, Any]:
    """Compares and times the row of this name, or a race of the caller's own."""
    torch.manual_seed(0)
    race = race or ROWS[name]()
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

    works, turns, depth = {"ours": race.ours, **race.peers}, TURNS, DEPTH
    if race.flops:
        quickest = min(seconds(work, 3) for work in race.peers.values())
        turns, depth = HOT_TURNS, max(round(HOT_SECONDS / quickest), 3)
    times = {label: list[float]() for label in works}
    for _ in range(turns):  # In turns, so that a change of clock speed falls on all alike.
        for label, work in works.items():
            times[label].append(seconds(work, depth))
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


def main(description: str | None) -> bool:
    """Runs the wanted rows, and returns whether any failed. Each is printed as it ends."""
    options, rows = command_line(description).parse_args(), []
    for name in ROWS:
        if is_wanted(name, options):
            try:
                rows.append(run(name))
            except Exception as error:
                traceback.print_exc(limit=-3)
                rows.append({"kernel": name, "error": type(error).__name__})
            print(json.dumps(rows[-1]), flush=True)
    report(rows, options.json)
    return any("error" in each for each in rows)
