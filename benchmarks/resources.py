"""The decoder's scratch memory, how its time grows with the batch, and a new process's first picture."""

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from images import JOBS, encoded
from measure import command_line, is_wanted, median_seconds, report
from pictures import make_picture

import inbounds as ib
from inbounds import image

Row = dict[str, Any]
_FIRST_PICTURE = """
import sys, time
start = time.perf_counter()
from inbounds import image
image.decode(sys.argv[1], sys.argv[2])
print(time.perf_counter() - start)
"""


def growth(name: str, device: str) -> Iterator[Row]:
    files = encoded(JOBS[name], "mixed")
    once, tenfold = (
        median_seconds(lambda batch=batch: image.decode_batch(batch, device), runs=3)
        for batch in (files, files * 10)
    )
    yield {
        "row": f"growth {name}",
        "unit": "time of 10 batches over 1",
        "ours": tenfold / once,
        "at most": 11,
    }
    if device != "cpu":
        ib.release_memory()
        outputs = sum(pixels.nbytes for pixels in image.decode_batch(files * 10, device))
        scratch = ib.memory_usage(device).reserved - outputs  # The pool keeps the most that it has needed.
        yield {"row": f"growth {name}", "unit": "GiB of scratch", "ours": scratch / 2**30, "at most": 2}


def start_up(device: str) -> Iterator[Row]:
    compileall.compile_dir(Path(ib.__file__).parent, quiet=1)  # as an installer does
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "picture.j2c")
        path.write_bytes(JOBS["htj2k lossless"].encode(make_picture("tiles512", 0)))
        caches = {"INBOUNDS_CACHE": "1", "INBOUNDS_CACHE_DIR": f"{folder}/cache", "CUDA_CACHE_DISABLE": "1"}
        for cache, target in (("empty", 10), ("warm", 1)):
            command = [sys.executable, "-c", _FIRST_PICTURE, path, device]
            seconds = float(subprocess.check_output(command, env=os.environ | caches))
            yield {"row": f"start-up, {cache} cache", "unit": "s", "ours": seconds, "at most": target}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args()
    names = [name for name in JOBS if is_wanted(f"growth {name}", options)]
    rows = [row for name in names for row in growth(name, options.device)]
    report([*rows, *(start_up(options.device) if is_wanted("start-up", options) else ())], options.json)


if __name__ == "__main__":
    main()
