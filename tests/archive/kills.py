"""Kills archive runs at random moments, resumes them, and checks that the tree is always the same.

    PYTHONPATH=tests python -m archive.kills --kills 50 --device cuda

Half the kills come at a random time. Each of the others comes inside a random call of one stage, so that the
briefest stages are hit too. A run is killed once or twice before it may finish.
"""

import argparse
import collections
import json
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from cli.trees import plant
from image import jpegs, peers
from image.dicoms import dicom
from image.samples import picture
from pydicom import uid

from inbounds import archive
from inbounds.archive import conversion, execution, log, outputs, tree
from inbounds.fileio import atomic_write, permissions

STAGES = {
    "make folder": (tree, "make_folder_like"),
    "close folder": (permissions, "set_permissions"),
    "read": (conversion, "read_sources"),
    "check existing": (conversion._Stages, "check_existing"),
    "convert": (conversion._Stages, "convert"),
    "verify": (conversion._Stages, "verify"),
    "write": (atomic_write.PendingFile, "write"),
    "flush file": (outputs, "_flush_contents"),
    "name file": (atomic_write, "_try_hard_link"),
    "remove temporary": (atomic_write.PendingFile, "discard"),
    "flush folder": (outputs, "sync_folder"),
    "log": (log.ResultLog, "add"),
}
SYNTAXES = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEG2000Lossless, uid.JPEGLosslessSV1


def make_sources(folder, copies):
    files = {"notes.txt": b"Notes" * 999}
    for number in range(copies):
        grey, colour = picture(number, (1, 48, 40), 12), picture(number, (40, 36, 3))
        files |= {f"{syntax.keyword}/IM{number}": dicom(grey, syntax, 12) for syntax in SYNTAXES}
        files[f"photos/{number}.jpg"] = jpegs.pillow(colour)
        files[f"photos/scans/{number}.jp2"] = peers.part1(colour, codecformat="jp2")
    files["photos/odd"] = dicom(grey, uid.ExplicitVRBigEndian, 12)
    plant(folder, files)
    os.chmod(folder / "photos/0.jpg", 0o640)
    os.chmod(folder / "photos/scans", 0o750)
    return len(files)


def snapshot(folder):
    """Every entry with its mode, and a file's bytes, date and number of names."""
    entries = {}
    for path in folder.rglob("*"):
        status = path.stat()
        details = (path.read_bytes(), status.st_mtime_ns, status.st_nlink) if path.is_file() else ()
        entries[path.relative_to(folder)] = (status.st_mode, *details)
    return entries


def run(folder, device, group_files, seconds, counts, kill):
    """Runs in a child. `counts` has a row for each stage's calls begun, and one for those ended."""
    counts, lock = np.frombuffer(counts, np.int64).reshape(2, -1), threading.Lock()
    kill_stage, kill_call, delay = kill

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    timer, starts = threading.Timer(delay, die), []

    def watch(number, stage, function):
        def watched(*arguments):
            with lock:
                is_last = (stage, counts[0, number]) == (kill_stage, kill_call)
                counts[0, number] += 1
                starts.append(time.perf_counter())
            if is_last and delay:
                timer.start()
            elif is_last:
                if stage == "write":
                    function(arguments[0], arguments[1][: len(arguments[1]) // 2])
                die()
            try:
                return function(*arguments)
            finally:
                with lock:
                    counts[1, number] += 1

        return watched

    for number, (stage, (owner, name)) in enumerate(STAGES.items()):
        setattr(owner, name, watch(number, stage, getattr(owner, name)))
    execution.GROUP_FILES = group_files
    summary = archive.transcode(folder / "in", folder / "out", device=device, log=folder / "log")
    timer.cancel()
    seconds.value = time.perf_counter() - starts[0]
    assert summary.ok, summary.with_status("failed")


class Runner:
    def __init__(self, folder, device, group_files):
        # A fork shares the kernels that this process has loaded, but CUDA cannot be used in one.
        self.context = multiprocessing.get_context("fork" if device == "cpu" else "spawn")
        self.seconds = self.context.RawValue("d")
        """The time from the first stage to the end, in the latest run that was not killed."""
        self.arguments = folder, device, group_files, self.seconds

    def __call__(self, stage=None, call=0, delay=0):
        """Gives the child's status, how often it began each stage, and the stages that it ended in."""
        counts = self.context.RawArray("q", 2 * len(STAGES))
        child = self.context.Process(target=run, args=(*self.arguments, counts, (stage, call, delay)))
        child.start()
        child.join()
        begun, ended = (dict(zip(STAGES, row, strict=True)) for row in np.reshape(counts, (2, -1)).tolist())
        return child.exitcode, begun, [each for each in STAGES if begun[each] > ended[each]]


def kill_and_resume(folder, kills, device="cpu", seed=0, copies=6, group_files=8):
    """Gives the number of kills that hit each stage. With several threads, one kill may hit several."""
    rng, runner, hits = random.Random(seed), Runner(folder, device, group_files), collections.Counter()
    files = make_sources(folder / "in", copies)
    assert archive.transcode(folder / "in", folder / "whole", device=device).ok
    whole, (status, calls, _) = snapshot(folder / "whole"), runner()
    seconds = runner.seconds.value
    assert (status, snapshot(folder / "out")) == (0, whole)
    stages = collections.deque(rng.sample(list(STAGES), len(STAGES)))
    while hits["all"] < kills:
        shutil.rmtree(folder / "out")
        (folder / "log").unlink()
        for _ in range(min(rng.choice((1, 1, 2)), kills - hits["all"])):
            is_timed = hits["all"] % 2
            kill = (
                ("make folder", 0, rng.uniform(0, seconds))
                if is_timed
                else (stages[0], rng.randrange(calls[stages[0]]))
            )
            status, _, active = runner(*kill)
            assert status in (0, -signal.SIGKILL)
            if status:
                hits.update(["all", *active])
                stages.rotate(not is_timed)
            for name, entry in snapshot(folder / "out").items():
                is_whole = len(entry) == 1 or entry[:3] == whole.get(name, ())[:3]
                assert is_whole or atomic_write.is_temporary(name.name), f"{name} is not whole after {kill}"
        assert runner()[0] == 0
        assert snapshot(folder / "out") == whole, f"the tree differs after {kill}"
        records = [json.loads(line) for line in (folder / "log").read_bytes().splitlines()]
        assert len(records) == len({each["source"] for each in records}) == files
        assert all(each["output_bytes"] == os.path.getsize(each["output"]) for each in records)
    return hits


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--copies", type=int, default=20, help="how many files of each format the tree has")
    parser.add_argument("--group-files", type=int, default=24, help="the most files in a group")
    with tempfile.TemporaryDirectory() as folder:
        hits = kill_and_resume(Path(folder), **vars(parser.parse_args()))
    print(f"{hits['all']} kills, and the same tree and a whole log after each resume. The kills hit:")
    for stage in STAGES:
        print(f"{hits[stage]:4} {stage}")


if __name__ == "__main__":
    main()
