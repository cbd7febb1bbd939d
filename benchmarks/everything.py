"""Runs every benchmark in turn on a GPU machine, or the rows that a filter names.

The rows of each script are also written to a file of its name in the folder that `--json` gives.
"""

import subprocess
import sys
import time
from pathlib import Path

from measure import NOTHING_WANTED, command_line

SCRIPTS = [
    "images",
    "encoding",
    "progressive",
    "dicom",
    "archive",
    "slides",
    "remote",
    "zarr_volumes",
    "remote_jp2",
    "lossless",
    "lzw",
    "tiff_files",
    "png_files",
    "jpegls",
    "lossless_growth",
    "stages",
    "resources",
    "images_cpu",
    "loader",
    "kernels",
    "first_drafts",
    "codec_checks",
    "library",
    "tensor_cores",
    "launch",
    "vulkan",
]
HERE = Path(__file__).parent


def main() -> int:
    options, start = command_line(__doc__).parse_args(), time.perf_counter()
    if options.json:
        options.json.mkdir(parents=True, exist_ok=True)
    if not options.filter:
        subprocess.check_call([sys.executable, HERE / "prepare.py"])
    statuses = {}
    for name in SCRIPTS:
        print(f"{name}.py, after {time.perf_counter() - start:.0f} s", flush=True)
        destination = ["--json", options.json / f"{name}.json"] if options.json else []
        statuses[name] = subprocess.call([sys.executable, HERE / f"{name}.py", *destination, *options.filter])
    failed = [name for name, status in statuses.items() if status not in (0, NOTHING_WANTED)]
    print(f"{time.perf_counter() - start:.0f} s in all" + "".join(f"; {name}.py failed" for name in failed))
    return bool(failed) or 0 not in statuses.values()


if __name__ == "__main__":
    sys.exit(main())
