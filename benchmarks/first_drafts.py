"""Times kernels that are written in the plainest way against the same kernels in Triton and CUDA C++."""

import functools
import json
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import drafts
import drafts_cuda
import drafts_triton
import torch
from measure import command_line, is_wanted, report

import inbounds as ib

SIZE = 1 << 26  # Every kernel that memory limits then moves at least five times the L2 cache of an H100.
PEERS = {"Triton": drafts_triton, "CUDA C++": drafts_cuda}
ROUNDS, DEPTH = 7, 10
RATIO = "time over peer"
# The greatest norm of the difference, over the norm of the peer's result. Integers must be equal.
TOLERANCES = {1: 1e-2, 2: 2e-3, 4: 1e-4, 8: 1e-4}

Work = Callable[[], object]


class Race:
    """One draft and its peers, on the same arguments."""

    def __init__(self, name: str) -> None:
        launch, args = drafts.DRAFTS[name](drafts.RandomTensors("cuda"), SIZE)
        self.tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        self.ours = functools.partial(launch, *drafts.arguments(name, args))
        self.peers = {
            label: functools.partial(getattr(module, name), *args)
            for label, module in PEERS.items()
            if hasattr(module, name)
        }
        self.initial = [tensor.clone() for tensor in self.tensors]

    def outcome(self, work: Work) -> torch.Tensor:
        for tensor, initial in zip(self.tensors, self.initial, strict=True):
            tensor.copy_(initial)
        work()
        ib.synchronize()
        result = self.tensors[0]
        return torch.view_as_real(result).clone() if result.is_complex() else result.double()

    def compare(self) -> None:
        result, ours = self.tensors[0], self.outcome(self.ours)
        tolerance = TOLERANCES[result.itemsize] if result.is_floating_point() or result.is_complex() else 0
        for label, work in self.peers.items():
            theirs = self.outcome(work)
            if not (error := float((ours - theirs).norm() / theirs.norm())) <= tolerance:
                raise ValueError(f"{label} differs by {error:.2g}")

    def measure(self) -> dict[str, Any]:
        """Times the kernels in turns, so that a change of clock speed falls on all alike."""
        self.compare()
        works = {"ours": self.ours, **self.peers}
        rounds = [{label: microseconds(work) for label, work in works.items()} for _ in range(ROUNDS)]
        times = {label: statistics.median(each[label] for each in rounds) for label in works}
        best = min(self.peers, key=times.__getitem__)
        return {
            "ours µs": times["ours"],
            "peer": best,
            "peer µs": times[best],
            RATIO: times["ours"] / times[best],
        }


def microseconds(work: Work) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()  # The GPU is then busy while the host queues the rest.
    start.record()
    for _ in range(DEPTH):
        work()
    end.record()
    end.synchronize()
    return 1e3 * start.elapsed_time(end) / DEPTH


def summaries(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    measured = {row["kernel"]: row[RATIO] for row in rows if RATIO in row}
    groups = {"the first eleven": drafts.TUNED_FOR, "the ten held out": drafts.HELD_OUT}
    found = []
    for label, group in {**groups, "all": drafts.DRAFTS.values()}.items():
        if ratios := [measured[draft.__name__] for draft in group if draft.__name__ in measured]:
            found.append({"kernel": f"geometric mean of {label}", RATIO: statistics.geometric_mean(ratios)})
    if measured:
        worst = max(measured, key=measured.__getitem__)
        found.append({"kernel": f"worst: {worst}", RATIO: measured[worst]})
    return found


def main() -> int:
    options = command_line(__doc__).parse_args()
    races = {name: Race(name) for name in drafts.DRAFTS if is_wanted(name, options)}
    # Everything compiles side by side. Whatever fails here fails again in its own row.
    with ThreadPoolExecutor(8) as pool:
        for race in races.values():
            for work in race.peers.values():
                pool.submit(work)
        for race in races.values():
            pool.submit(race.ours).exception()
    rows = []
    for name, race in races.items():
        try:
            rows.append({"kernel": name, **race.measure()})
        except Exception as error:
            rows.append({"kernel": name, "error": f"{type(error).__name__}: {error}"[-300:]})
        print(json.dumps(rows[-1], ensure_ascii=False), flush=True)
    report(rows + summaries(rows), options.json)
    return any("error" in row for row in rows)


if __name__ == "__main__":
    raise SystemExit(main())
