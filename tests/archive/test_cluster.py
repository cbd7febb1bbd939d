"""`inbounds transcode --scheduler` on a local Dask cluster, whose workers are processes that get killed."""

import os
import socket
from pathlib import Path

import pytest

distributed = pytest.importorskip("distributed")

import dask  # noqa: E402
from cli.trees import JPEG, PIXELS, contents, plant  # noqa: E402
from harness import run_script  # noqa: E402
from image import jpegs  # noqa: E402

from inbounds.plugins.dask import Cluster, ClusterError  # noqa: E402

SOURCES = {f"{n % 3}/{n}.jpg": jpegs.pillow(PIXELS + n) for n in range(24)} | {"notes.txt": b"Notes"}
# A worker that writes beside a file named "mine" takes it away, and dies with its output half written.
MINEFIELD = """
import os, signal
from inbounds.fileio.atomic_write import PendingFile

def write(file, data, original=PendingFile.write):
    try:
        os.unlink(os.path.join(file.folder, "mine"))
    except FileNotFoundError:
        return original(file, data)
    original(file, b"half")
    os.kill(os.getpid(), signal.SIGKILL)

PendingFile.write = write
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "minefield.py").write_text(MINEFIELD)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(folder)}
    options |= {"preload": [str(folder / "minefield.py")], "scheduler_kwargs": {"allowed_failures": 1}}
    with (
        # By default, the cluster retires a worker that is absent 15 s after it died, as on a busy machine.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **options) as cluster,
    ):
        yield cluster.scheduler_address


def test_a_cluster_writes_what_one_process_does_though_a_worker_is_killed(cli, address, device):
    pytest.importorskip("pydicom")
    from image.dicoms import dicom

    plant("in", SOURCES | {"2/scan": dicom(PIXELS[None]), "page.jpg": b"<html>"})
    alone = cli("transcode", "in", "alone", "--device", device, "--verify")
    plant("out", {"1/mine": b""})
    result = cli("transcode", "in", "out", "--device", device, "--verify", "--scheduler", address)
    assert not Path("out/1/mine").exists()
    assert (result.status, contents("out"), len(contents("out"))) == (1, contents("alone"), 26)
    assert "progress: 27 of 27 files" in result.err and result.out.endswith("; 1 failed\n")
    assert alone.err.splitlines()[-1] in result.err  # The failure, under the name that the user gave.

    Path("in/page.jpg").unlink()
    again = cli("transcode", "in", "out", "--device", device, "--scheduler", address)
    assert again.status == 0 and again.out.endswith("; 26 already done\n")


def test_named_files_go_to_a_cluster_too(cli, address):
    plant(".", {"a.jpg": JPEG})
    assert cli("transcode", "a.jpg", "alone.jph", "--device", "cpu").status == 0
    result = cli("transcode", "a.jpg", "a.jph", "--device", "cpu", "--scheduler", address)
    assert (result.status, contents(".")["a.jph"]) == (0, contents(".")["alone.jph"])
    assert result.out.startswith("transcoded and verified 1 file on ") and " worker" in result.out


def test_workers_never_fall_back_from_a_gpu_that_was_asked_for(cli, address):
    plant("in", {"a.jpg": JPEG})
    result = cli("transcode", "in", "out", "--device", "cuda:99", "--scheduler", address)
    assert (result.status, contents("out")) == (1, {})
    assert "cuda" in result.err.partition("error: ")[2].lower()


def test_an_item_that_kills_every_worker_fails_alone(address):
    def work(numbers):
        if 2 in numbers:
            os._exit(1)
        return [number * 10 for number in numbers]

    with Cluster(address) as cluster:
        results = dict(cluster.map(work, [[1, 2], [3], [4], [5]]))
    assert isinstance(results.pop(2), ClusterError) and results == {1: 10, 3: 30, 4: 40, 5: 50}


def test_a_scheduler_that_does_not_answer_is_named_and_nothing_is_made(cli):
    plant("in", {"a.jpg": JPEG})
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        result = cli("transcode", "in", "out", "--scheduler", address)
    assert (result.status, os.listdir()) == (1, ["in"])
    assert f"error: cannot reach the scheduler at {address}" in result.err


def test_each_worker_on_a_host_gets_its_own_gpu_and_a_dead_one_gives_it_up(tmp_path):
    script = """
        import multiprocessing, signal
        from types import SimpleNamespace

        import inbounds as ib
        from inbounds.plugins.dask import worker_device

        ib.device = lambda name: name if ":" in name else name.replace("auto", "cuda") + ":0"
        ib.devices = lambda backend: [SimpleNamespace(name=f"{backend}:{number}") for number in range(2)]
        context = multiprocessing.get_context("fork")
        answers = context.SimpleQueue()

        def work(name):
            answers.put({worker_device(name), worker_device(name)})
            signal.pause()

        def start(name):
            (worker := context.Process(target=work, args=[name], daemon=True)).start()
            print(*answers.get())
            return worker

        workers = [start("auto"), start("cuda"), start("auto"), start("cuda:7")]
        workers[1].kill()
        workers[1].join()
        start("auto")
        start("toy")
    """
    printed = run_script(tmp_path, script, TMPDIR=str(tmp_path)).stdout
    assert printed.split() == ["cuda:0", "cuda:1", "cuda:0", "cuda:7", "cuda:1", "toy:0"]


def test_without_dask_the_extra_is_named(tmp_path):
    script = f"""
        import sys
        sys.modules["distributed"] = None
        from inbounds.cli import main
        try:
            main(["transcode", {str(tmp_path)!r}, {str(tmp_path / "out")!r}, "--scheduler", "unused"])
        except SystemExit as stop:
            assert stop.code == 1
    """
    assert "needs the extra inbounds[dask]" in run_script(tmp_path, script).stderr
