"""Times the Part 1 decoder on the GPU over its launch parameters, and one image alone."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from images import JOBS
from measure import command_line, is_wanted, median_seconds, report
from pictures import pictures

from inbounds import image
from inbounds.image.jpeg2000.forms import GPU_FORM

WARPS = (264, 528, 792, 1320, 2640)
DISTINCT = {"tiles256": 256, "tiles512": 64, "frames4k": 8}
"""Encoding is slow, so each batch repeats this many files."""


def main() -> None:
    options, rows = command_line(__doc__).parse_args(), []
    for name, (workload, count) in itertools.product(("part1 lossless", "part1 lossy"), DISTINCT.items()):
        if not is_wanted(f"{name} {workload}", options):
            continue
        originals = pictures(workload)
        with ThreadPoolExecutor() as pool:
            files = list(map(bytes, pool.map(JOBS[name].encode, originals[:count]))) * (
                len(originals) // count
            )
        error = image.decode(files[0], "cuda").numpy().astype(int) - image.decode(files[0])
        assert np.abs(error).max() <= JOBS[name].tolerance, "the devices disagree"
        row: dict[str, object] = {"row": f"{name} {workload}"}
        for warps in WARPS:
            GPU_FORM.part_1_warps = warps
            row[f"{warps} warps, ms"] = 1e3 * median_seconds(
                functools.partial(image.decode_batch, files, "cuda"), 3
            )
        row["one image, ms"] = 1e3 * median_seconds(functools.partial(image.decode, files[0], "cuda"), 5)
        rows.append(row)
    report(rows, options.json)


if __name__ == "__main__":
    main()
