"""Runs cases in worker processes, under the caps, and outlives those that crash or hang.

A kind is a module. Its `check(seeds, folder)` runs up to `GROUP` cases and names each outcome. Any
exception is a finding. The cases of a group that has one are run again singly.
"""

import faulthandler
import gc
import importlib
import logging
import multiprocessing
import re
import resource
import signal
import tempfile
import time
import traceback
import warnings
from collections import deque
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import inbounds as ib

KINDS = {
    "dicom": "image.container_fuzz.dicom_files",
    "dicomdir": "image.container_fuzz.dicom_directories",
    "slide": "image.container_fuzz.slide_files",
    "tar": "image.container_fuzz.tar_shards",
    "geo": "image.container_fuzz.geo_files",
    "tiff": "image.container_fuzz.tiff_files",
    "zarr": "image.container_fuzz.zarr_arrays",
    "zarr-read": "image.container_fuzz.zarr_reads",
}
_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # Syncing a file costs nothing there.


class Caps(NamedTuple):
    memory: int = 2 << 30
    seconds: float = 5
    processor_patience: float = 240
    """The processor seconds after which a worker is killed. Compiling kernels may take many."""
    patience: float = 1800
    """The seconds after which a worker that is blocked is killed. A busy machine must not reach them."""


class Passed(NamedTuple):
    outcomes: list[str]
    seconds: float
    peak: int
    """The most bytes that the worker has had resident."""


class Finding(NamedTuple):
    seed: int
    signature: str
    """A summary that is equal for findings with the same cause."""
    details: str


def _timed(check, seeds):
    """On a busy machine the clock overstates the time, and with several threads the processor does."""
    with tempfile.TemporaryDirectory(prefix="fuzz-", dir=_IN_MEMORY) as folder:
        clock, processor = time.perf_counter(), time.process_time()
        outcomes = check(seeds, Path(folder))
        return outcomes, min(time.perf_counter() - clock, time.process_time() - processor)


def _report(check, seeds, caps):
    try:
        outcomes, seconds = _timed(check, seeds)
        if seconds > caps.seconds:  # It may have compiled a kernel, which it does only once.
            outcomes, seconds = _timed(check, seeds)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [
            frame for frame in frames if "/inbounds/" in frame.filename and "/tests/" not in frame.filename
        ]
        blamed = (ours or frames)[-1]
        summary = re.sub(r"\d+", "N", str(error).partition("\n")[0])[:80]
        signature = f"{type(error).__name__} in {Path(blamed.filename).name}:{blamed.name}: {summary}"
        shown = [frame for frame in frames if frame in ours[-3:] or frame in frames[-2:]]
        return Finding(seeds[0], signature, "".join(traceback.format_list(shown)) + f"  {error!s:.600}\n")
    if seconds > caps.seconds:
        return Finding(seeds[0], f"it takes over {caps.seconds} s", f"  {seconds:.1f} s\n")
    return Passed(outcomes, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)


def _serve(module, connection, caps):
    resource.setrlimit(resource.RLIMIT_DATA, (caps.memory, caps.memory))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    logging.disable()
    check = importlib.import_module(module).check
    gc.set_threshold(50_000)  # Each full collection walks the compiler's objects.
    with ib.settings.override(cpu_threads=1):
        while seeds := connection.recv():
            faulthandler.dump_traceback_later(caps.patience, exit=True)
            signal.setitimer(signal.ITIMER_PROF, caps.processor_patience)
            connection.send(_report(check, seeds, caps))
            faulthandler.cancel_dump_traceback_later()


class _Worker:
    def __init__(self, module, caps):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(module, theirs, caps), daemon=True)
        self.process.start()
        theirs.close()

    def give(self, seeds):
        self.seeds = seeds
        self.connection.send(seeds)

    def report(self):
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            status = self.process.exitcode
            is_signal = status < 0 and status != -signal.SIGPROF
            signature = f"it ends with signal {-status}" if is_signal else "it hangs or exits"
            return Finding(self.seeds[0], signature, "  The traceback is on the standard error.\n")

    def stop(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def run(kind, seeds, jobs=1, caps=Caps()):  # noqa: B008  (it is immutable)
    """Yields a `Passed` for each group of cases, and a `Finding` for each case that fails."""
    module = KINDS.get(kind, kind)
    size = importlib.import_module(module).GROUP
    waiting, idle, busy = deque(seeds[first : first + size] for first in range(0, len(seeds), size)), [], {}
    suspects, failed = [], set()
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                worker = idle.pop() if idle else _Worker(module, caps)
                worker.give(waiting.popleft())
                busy[worker.connection] = worker
            for connection in wait(list(busy)):
                worker = busy.pop(connection)
                report = worker.report()
                if worker.process.is_alive():
                    idle.append(worker)
                else:
                    worker.stop()
                if isinstance(report, Finding) and len(worker.seeds) > 1:
                    suspects.append((worker.seeds, report))
                    waiting.extendleft(range(seed, seed + 1) for seed in reversed(worker.seeds))
                    continue
                if isinstance(report, Finding):
                    failed.add(report.seed)
                yield report
    finally:
        for worker in (*idle, *busy.values()):
            worker.stop()
    for group, report in suspects:
        if failed.isdisjoint(group):
            yield report._replace(signature=f"only with the next {len(group) - 1} cases, {report.signature}")
