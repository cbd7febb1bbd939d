"""Decodes every image of the corpus on a device and on the CPU, and compares the pixels.

    INBOUNDS_CORPUS=corpus python tests/compare_corpus.py --device vulkan --jobs 16

They must be equal, or within 1 where JPEG 2000 is lossy. A file that the CPU refuses must be refused in the
same way. Each file is printed as it ends. The exit status is 1 if any file differs.
"""

import argparse
import collections
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np

import inbounds as ib
from inbounds import image

SUFFIXES = {".dcm", ".j2c", ".j2k", ".jls", ".jp2", ".jpg", ".jph", ".png", ".svs", ".tif", ".tiff"}


def decoded(path, device):
    """Gives a file's arrays, or the kind of its error. Components of several sizes make no single array."""
    kinds = []
    for decode in (lambda *args: [image.decode(*args)], image.decode_components):
        try:
            return [array.numpy() for array in decode(path, device)]
        except image.DecodeError as error:
            kinds.append(error.kind)
    return kinds[0]


def compare(path, device):
    """Gives "equal", "within 1" or "refused", or else what went wrong."""
    expected = decoded(path, "cpu")
    try:
        found = decoded(path, device)
    except ib.Error as error:
        return f"{type(error).__name__}: {error}"
    if isinstance(expected, str) or isinstance(found, str):
        outcomes = [each if isinstance(each, str) else "pixels" for each in (found, expected)]
        return "refused" if outcomes[0] == outcomes[1] else "{}, but the CPU gives {}".format(*outcomes)
    if [(each.shape, each.dtype) for each in found] != [(each.shape, each.dtype) for each in expected]:
        return "the shapes or the types differ"
    pairs = list(zip(found, expected, strict=True))
    if all(a.tobytes() == b.tobytes() for a, b in pairs):
        return "equal"
    distance = max(np.abs(a.astype(float) - b).max() for a, b in pairs)
    return "within 1" if distance <= 1 and not image.info(path).reversible else f"off by {distance}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("filter", nargs="*", help="only the files whose path holds one of these")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    paths = [
        path
        for path in sorted(Path(os.environ["INBOUNDS_CORPUS"]).rglob("*"))
        if path.suffix.lower() in SUFFIXES and any(part in str(path) for part in options.filter or [""])
    ]
    print(ib.device_info(options.device).description, flush=True)
    counts, start = collections.Counter(), time.monotonic()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {pool.submit(compare, path, options.device): path for path in paths}
        for job in as_completed(jobs):
            outcome = job.result()
            print(f"{jobs[job]}: {outcome} (at {time.monotonic() - start:.1f} s)", flush=True)
            counts[outcome if outcome in ("equal", "within 1", "refused") else "wrong"] += 1
    print(f"{len(paths)} files:", ", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return bool(counts["wrong"]) or not paths


if __name__ == "__main__":
    sys.exit(main())
