"""`inbounds transcode` of a tree of CT slices, verified, against a durable copy plus the bare codec.

The command runs in a new process, so its start-up counts. The copy is the faster of `cp -r` with one sync at
the end, and threads that flush each file. The bare codec codes the same frames from memory, and decodes them.
"""

import functools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from ct_slices import encode_slices, stored_values, write_series
from measure import command_line, median_seconds, report_each
from pydicom import uid

import inbounds as ib
from inbounds import image

INPUTS = Path(__file__).parents[1] / "build" / "benchmark_inputs" / "archive"
SYNTAXES = {"uncompressed": uid.ExplicitVRLittleEndian, "Part 1": uid.JPEG2000Lossless}
SIDE, BITS, SERIES_SLICES, COPY_THREADS = 512, 12, 250, 16


def make_tree(frames: list[bytes], syntax: uid.UID, series: int) -> Path:
    """A folder for each series. They all have the same frames."""
    tree = INPUTS / f"{syntax.keyword}-{series}x{len(frames)}"
    if not tree.exists():
        shutil.rmtree(partial := tree.with_suffix(".partial"), ignore_errors=True)
        for number in range(1, series + 1):
            write_series(partial / f"series{number}", frames, SIDE, syntax, number)
        partial.rename(tree)
    return tree


def seconds_to_write(write: Callable[[Path, Path], object], source: Path, destination: Path) -> float:
    """The time to make a new tree, on a disk that has nothing else left to write."""
    shutil.rmtree(destination, ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    write(source, destination)
    return time.perf_counter() - start


def copy_with_cp(source: Path, destination: Path) -> None:
    subprocess.run(["cp", "-r", "--reflink=never", source, destination], check=True)
    os.sync()


def copy_with_threads(source: Path, destination: Path) -> None:
    def copy(path: Path) -> None:
        flush(shutil.copyfile(path, destination / path.relative_to(source)))

    def flush(path: Path) -> None:
        os.fsync(descriptor := os.open(path, os.O_RDONLY))
        os.close(descriptor)

    folders = [destination / each.name for each in source.iterdir()]
    for folder in folders:
        folder.mkdir(parents=True)
    with ThreadPoolExecutor(COPY_THREADS) as pool:
        list(pool.map(copy, source.glob("*/*")))
        list(pool.map(flush, [*folders, destination]))


def run_command(device: str, source: Path, destination: Path) -> None:
    command = [sys.executable, "-m", "inbounds", "transcode", source, destination, "--device", device]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed.startswith("transcoded and verified") and ";" not in printed, printed


def compare_trees(source: Path, destination: Path) -> None:
    """Every file must be there. pydicom reads a few, whose elements and pixels must be their sources'."""
    names = sorted(path.relative_to(source) for path in source.glob("*/*"))
    assert names == sorted(path.relative_to(destination) for path in destination.glob("*/*"))
    for name in names[:: -(-len(names) // 10)]:
        old, new = pydicom.dcmread(source / name), pydicom.dcmread(destination / name)
        assert new.file_meta.TransferSyntaxUID == uid.HTJ2KLossless
        assert np.array_equal(new.pixel_array, stored_values(SIDE, old.InstanceNumber - 1))
        assert old[:0x7FE00000] == new[:0x7FE00000]


def bare_seconds(frames: list[bytes], syntax: uid.UID, device: str) -> float:
    """The time to code one series and to decode the result."""
    if syntax.is_compressed:
        code = functools.partial(image.transcode_batch, frames, "htj2k", device)
    else:
        pixels = ib.to_device(np.frombuffer(b"".join(frames), np.uint16).reshape(-1, SIDE, SIDE), device)
        code = functools.partial(image.encode_batch, pixels, "htj2k", bits=BITS)
    return median_seconds(lambda: image.decode_batch(code(), device), runs=3)


def measure(syntax: uid.UID, files: int, device: str) -> dict[str, Any]:
    frames, series = encode_slices(min(files, SERIES_SLICES), SIDE, syntax), max(files // SERIES_SLICES, 1)
    destination, command = INPUTS / "out", functools.partial(run_command, device)
    with ThreadPoolExecutor() as pool:  # The tree is written while the command compiles what the cache lacks.
        tree = pool.submit(make_tree, frames, syntax, series)
        shutil.rmtree(destination, ignore_errors=True)
        command(make_tree(frames[:-1], syntax, 1), destination)
        source = tree.result()
    bare = series * bare_seconds(frames, syntax, device)
    cp, threads = (seconds_to_write(copy, source, destination) for copy in (copy_with_cp, copy_with_threads))
    ours = seconds_to_write(command, source, destination)
    compare_trees(source, destination)
    shutil.rmtree(destination)
    times = {"ours s": ours, "cp s": cp, "threaded copy s": threads, "bare s": bare}
    return {"files": series * len(frames), **times, "over copy + bare": ours / (min(cp, threads) + bare)}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--files", type=int, default=10_000)
    options = parser.parse_args()
    rows = {
        f"transcode CT slices, {name}": functools.partial(measure, syntax, options.files, options.device)
        for name, syntax in SYNTAXES.items()
    }
    report_each(rows, options)


if __name__ == "__main__":
    main()
