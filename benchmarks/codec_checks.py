"""The fates of the checks in the codec's GPU kernels, and the GPU time that those which remain cost."""

import sys

if "--child" in sys.argv:  # It switches the cache off, and must come before `inbounds`.
    from stripping import stripped

import contextlib
import json
import subprocess
from collections import Counter
from typing import Any

import images
from measure import command_line, is_wanted, report
from pictures import make_picture
from torch.profiler import ProfilerActivity, profile

import inbounds as ib
from inbounds import image
from inbounds.runtime.compile import specialisation

JOBS = ("htj2k lossless", "htj2k lossy")
SIDES = ("checked", "stripped")
PICTURES = 96  # of tiles512: one chunk, so that no two kernels run at once


def decoded(job: str) -> list[bytes]:
    """A job's files, once they have been decoded."""
    files = [bytes(images.JOBS[job].encode(make_picture("tiles512", n))) for n in range(PICTURES)]
    image.decode_batch(files, device="cuda")
    return files


def measure() -> dict[str, dict[str, Any]]:
    compiled: list[specialisation.Specialisation] = []
    specialisation.observers.append(compiled.append)
    rows: dict[str, dict[str, Any]] = {}
    batches, codes = {}, {}
    for job in JOBS:
        batches[job] = decoded(job)
        codes[job], compiled[:] = compiled.copy(), []
    print("ready", flush=True)  # The two sides compile together, and are timed in turn.
    input()
    for job, files in batches.items():
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            for _ in range(10):
                image.decode_batch(files, device="cuda")
            ib.synchronize()
        times = {event.key: event.device_time_total / 10 for event in profiler.key_averages()}
        for code in codes[job]:
            if not code.device.features.host_memory:
                fates = Counter(entry.fate for entry in code.plan.report(code.variant.failed).checks)
                counts = {fate: fates[fate] for fate in ("proved", "at launch", "hoisted", "in place")}
                rows[f"{job}: {code.original.name}"] = {**counts, "µs": times[f"ib_{code.original.name}"]}
    return rows


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--child", choices=SIDES, help="measure one side, and print JSON")
    options = parser.parse_args()
    if options.child:
        with stripped() if options.child == "stripped" else contextlib.nullcontext():
            return print(json.dumps(measure()))
    if not is_wanted("codec checks", options):
        return report([], None)
    for job in JOBS:  # A stripped kernel gets only what the checked one has passed.
        decoded(job)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [subprocess.Popen([sys.executable, __file__, "--child", side], **pipes) for side in SIDES]
    assert all(child.stdout.readline() for child in children), "a side failed"
    checked, bare = (json.loads(child.communicate(b"\n")[0]) for child in children)
    rows = [{"kernel": name, **row, "stripped µs": bare[name]["µs"]} for name, row in checked.items()]
    rows.append({"kernel": "all", **{key: sum(row[key] for row in rows) for key in list(rows[0])[1:]}})
    report([{**row, "time over stripped": row["µs"] / row["stripped µs"]} for row in rows], options.json)


if __name__ == "__main__":
    main()
