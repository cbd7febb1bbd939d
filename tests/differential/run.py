"""The long mode of the differential tests.

    python tests/differential/run.py --launches 1000000 --jobs 2
    python tests/differential/run.py --launches 10000 --jobs 16 --device cuda --per-program 30
    python tests/differential/run.py --programs 2000 --family tiles

Each seed gives one random kernel of one family: `scalar` code for single threads, the same with more of
`python`, functions of `numpy`, chains of `views`, loops over `long` arrays, `tiles`, or `tile_ops` such as
gathers and scans. It goes through this:

1. Arguments are drawn, and then mutated towards the boundaries of the kernel's checks. The interpreter runs
   the unplaced program on them. That is the oracle. Each integer that a thread ends with must be in the range
   that the prover found for it. A launch is kept if its checks see other numbers than in any earlier one, and
   if about half still fault. One that breaks an `ib.require`, or takes too many loop iterations, is dropped.
2. The oracle must have changed no byte outside the writable arguments. Except for `scalar` and `python`
   kernels, a model that uses none of the compiler must also agree with it. The race detector must pass one
   launch of tile code.
3. The interpreter runs the placement that the runtime selects under `release`. It verifies every access and
   every claim of a pass, in every thread, even after another has faulted. Each thread must fail the oracle's
   check with the oracle's values, and all memory must be the oracle's. Only the verdict is compared when a
   kernel with collectives faults, or a thread whose iterations run side by side.
4. That very program is launched natively through the public API, on the CPU sometimes from a thread that
   flushes denormals. The verdict must be the oracle's, and so must every byte and every printed line without
   a fault, and every byte outside the writable arguments with one.
5. The first two launches of each verdict also go through steps 3 and 4 under `debug` and `in_place`, unless
   they need a second variant there. The interpreter also runs them narrowed, not narrowed, and with launch
   checks, hoisting or our rewrites switched off.

On the CPU, most `long` launches are too long for the interpreter, and NumPy is their oracle. A GPU gets none
of those, and no arrays that span gigabytes. The summary counts a launch of step 4 as *distinct*, and those of
step 5 only as *native*. The policies share the front end's and the prover's work, and the kernel cache is
off. A failing program is saved with its arguments and the options that repeat it.
"""

import argparse
import gc
import itertools
import math
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

if __name__ in ("__main__", "__mp_main__"):
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import inbounds as ib
from differential import reach, trial
from differential.families import FAMILIES, family_of

PROGRAMS_PER_PROCESS, MOST_DISAGREEMENTS = 250, 20
FATES = ("proved", "at launch", "hoisted", "in place")


def is_over(counts, launches, options):
    is_broken = counts["disagreements"] >= MOST_DISAGREEMENTS
    return is_broken or counts["distinct"] >= launches or time.time() > options.deadline


def run_seeds(seeds, launches, options):
    """Stops early once it has made that many distinct launches."""
    counts, started = Counter(), time.process_time()
    device = None if options.device == "interpreter" else options.device
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in seeds:
        if is_over(counts, launches, options):
            break
        family = family_of(seed, options.family)
        try:
            counts += trial.run(seed, device, family, options.per_program) + Counter([family])
        except trial.Disagreement as disagreement:
            counts += save(seed, str(disagreement), options)
            if isinstance(disagreement.__cause__, ib.DeviceError):
                break  # the context is lost, so every later seed would fail too
    counts["seconds"] = time.process_time() - started
    return counts


def save(seed, text, options):
    options.failures.mkdir(parents=True, exist_ok=True)
    path, family = options.failures / f"seed_{seed}.py", family_of(seed, options.family)
    again = f"--device {options.device} --family {family} --per-program {options.per_program}"
    path.write_text(f"{text}# To repeat it: {again} --first-seed {seed} --programs 1\n")
    print(f"seed {seed} disagrees: {path}", flush=True)
    return Counter(programs=1, disagreements=1)


def in_a_process(seeds, launches, options):
    """If the process dies, its seeds are halved until the one to blame is found."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(run_seeds, seeds, launches, options).result()
    except BrokenProcessPool:
        if len(seeds) == 1:
            return save(seeds[0], "# The process died.\n", options)
    half = len(seeds) // 2
    counts = sum((in_a_process(part, math.inf, options) for part in (seeds[:half], seeds[half:])), Counter())
    return (
        counts
        if counts["disagreements"]
        else counts + save(seeds[0], f"# One of {seeds} died once.\n", options)
    )


def campaign(options):
    """Gives the totals each time that a process ends."""
    size = math.ceil(min(PROGRAMS_PER_PROCESS, options.programs / options.jobs))
    end = options.first_seed + options.programs
    starts = itertools.takewhile(lambda start: start < end, itertools.count(options.first_seed, size))
    totals, running = Counter(), set()
    with ThreadPoolExecutor(options.jobs) as pool:
        while True:
            free = 0 if is_over(totals, options.launches, options) else options.jobs - len(running)
            share = (options.launches - totals["distinct"]) / options.jobs
            for start in itertools.islice(starts, free):
                seeds = range(start, min(start + size, end))
                running.add(pool.submit(in_a_process, seeds, share, options))
            if not running:
                return
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            yield (totals := sum((each.result() for each in ended), totals))


def listed(counts, names):
    return ", ".join(f"{counts[name]:,} {name}" for name in names)


def progress(counts):
    cost = 1000 * counts["seconds"] / max(counts["distinct"], 1)
    names = "programs", "distinct", "native", "faults", "disagreements"
    return f"{listed(counts, names)}; {cost:.1f} ms of processor time for each distinct launch"


def summary(counts):
    lines = [
        f"programs: {listed(counts, [*FAMILIES, 'idle'])}",
        f"other runs: {listed(counts, ['interpreted', 'modelled', 'watched'])}",
        f"checks in the launches of step 5: {listed(counts, FATES)}",
        "distinct launches that reach:",
    ]
    return "\n".join(lines + [f"{counts[kind]:>11,} {kind}" for kind in reach.KINDS])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    amount = parser.add_mutually_exclusive_group(required=True)
    amount.add_argument("--programs", type=int, default=math.inf)
    amount.add_argument("--launches", type=int, default=math.inf, help="at least this many distinct ones")
    parser.add_argument("--seconds", type=float, default=math.inf, help="no program starts after this time")
    parser.add_argument("--per-program", type=int, default=120, help="the most distinct launches of one")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="a device, or interpreter to run nothing natively")
    parser.add_argument(
        "--family", nargs="+", choices=FAMILIES, default=list(FAMILIES), help="by default, all"
    )
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--failures", type=Path, default=Path("build/differential"), help="where they go")
    options = parser.parse_args()
    options.deadline, totals = time.time() + options.seconds, Counter()
    for totals in campaign(options):
        print(progress(totals), flush=True)
    print(summary(totals))
    return bool(totals["disagreements"])


if __name__ == "__main__":
    sys.exit(main())
