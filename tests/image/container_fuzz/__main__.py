"""Fuzzes containers: DICOM files, DICOMDIRs, TIFF files, JP2 slides, georeferencing and zarr arrays.

For a long run: `PYTHONPATH=tests python -m image.container_fuzz --cases 200000`. Each case must give pixels
or a typed error within 2 GiB and 5 s, and the exit status is 1 if any does not. `case(seed)` in a kind's
module makes the input of a case again.
"""

import argparse
import os
import sys
import time
from collections import Counter

from image.container_fuzz.running import KINDS, Finding, run

_PROGRESS_STEP = 5000


def fuzz(kind, seeds, jobs):
    """Print each new finding at once, and a summary at the end. Gives whether there were none."""
    outcomes, findings, started = Counter(), Counter(), time.perf_counter()
    slowest = peak = announced = 0
    for report in run(kind, seeds, jobs):
        if isinstance(report, Finding):
            if report.signature not in findings:
                print(f"{kind}, seed {report.seed}: {report.signature}\n{report.details}", flush=True)
            findings[report.signature] += 1
        else:
            outcomes.update(report.outcomes)
            slowest, peak = max(slowest, report.seconds), max(peak, report.peak)
        if (done := outcomes.total() + findings.total()) >= announced + _PROGRESS_STEP:
            announced += _PROGRESS_STEP
            print(f"{kind}: {done:,} cases so far, with {findings.total():,} findings", flush=True)
    for outcome, count in outcomes.most_common():
        print(f"{count:9,}  {outcome}")
    for signature, count in findings.most_common():
        print(f"{count:9,}  FINDING {signature}")
    elapsed = time.perf_counter() - started
    print(
        f"{len(seeds):9,}  {kind} cases from seed {seeds.start}, with {findings.total():,} findings, in"
        f" {elapsed:.0f} s ({len(seeds) / elapsed:.0f} a second); no other case took over {slowest:.1f} s"
        f" or {peak >> 20} MiB\n",
        flush=True,
    )
    return not findings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", action="append", choices=KINDS, help="by default, all of them")
    parser.add_argument("--cases", type=int, default=200_000, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.cases)
    passed = [fuzz(kind, seeds, options.jobs) for kind in options.kind or KINDS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
