"""Groups in flight: the order of durable writing, bounded memory, stopping, and kills."""

import itertools
import os
import queue
import stat
import threading
from pathlib import Path

import pytest
from cli.trees import JPEG, contents, plant

from inbounds import archive
from inbounds.archive import conversion, execution, outputs, tasks


@pytest.fixture(autouse=True)
def small_groups(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(execution, "GROUP_FILES", 10)
    plant(
        "in",
        {
            f"{n % 2}/{n}.{suffix}": data
            for n in range(30)
            for suffix, data in (("jpg", JPEG), ("x.txt", b"x"))
        },
    )


@pytest.mark.parametrize("force", [False, True])
def test_a_file_is_flushed_then_named_then_its_folder_is_flushed_and_only_then_it_is_reported(
    monkeypatch, force
):
    flushed, named, durable, lock = set(), {}, set(), threading.Lock()
    fsync = os.fsync

    def flush(descriptor):
        with lock:
            names = set(named.get((status := os.fstat(descriptor)).st_ino, ()))
        fsync(descriptor)
        durable.update(names) if stat.S_ISDIR(status.st_mode) else flushed.add(
            (status.st_ino, status.st_size)
        )

    def naming(function):
        def name(source, target):
            assert ((status := os.stat(source)).st_ino, status.st_size) in flushed
            function(source, target)
            with lock:
                named.setdefault(Path(target).parent.stat().st_ino, set()).add(Path(target))

        return name

    def report(progress):
        assert progress.result is None or progress.result.output in durable, progress.result

    monkeypatch.setattr(os, "fsync", flush)
    monkeypatch.setattr(os, "link", naming(os.link))
    monkeypatch.setattr(os, "replace", naming(os.replace))
    assert (
        archive.transcode("in", "out", device="cpu", force=force, progress=report).ok and len(durable) == 60
    )


def test_groups_overlap_but_only_a_few_and_keep_their_order(monkeypatch):
    meeting, started, reported = threading.Barrier(tasks.GROUPS_IN_FLIGHT), [], []

    def convert_group(jobs, run, report):
        started.append(len(reported))
        if len(started) <= meeting.parties:
            meeting.wait(60)
        return conversion.convert_group(jobs, run, report)

    monkeypatch.setattr(execution, "convert_group", convert_group)
    summary = archive.transcode("in", "out", device="cpu", progress=reported.append)
    assert started[-1] >= 10 and [each.source for each in summary.results] == sorted(Path("in").glob("*/*"))


def test_a_run_that_is_stopped_leaves_no_thread_and_no_temporary_file():
    def stop(progress):
        if progress.files_done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        archive.transcode("in", "out", device="cpu", progress=stop)
    assert not [each for each in threading.enumerate() if each.name.startswith("inbounds-archive")]
    assert len(contents("out")) < 60 and not list(Path("out").rglob("*.tmp"))


def test_a_batch_is_reported_without_waiting_for_its_group_or_for_earlier_ones(monkeypatch):
    monkeypatch.setattr(outputs, "OPEN_FILES", 2)
    sources, link = sorted(Path("in").glob("*/*")), os.link
    links, is_reported, order = itertools.count(), threading.Event(), []

    def convert_group(jobs, run, report):
        assert jobs[0].source == sources[10] or is_reported.wait(60)
        conversion.convert_group(jobs, run, report)

    def held_link(*names):
        assert next(links) < 2 or is_reported.wait(60)
        link(*names)

    def report(progress):
        if progress.result:
            order.append(progress.result.source)
            is_reported.set()

    monkeypatch.setattr(execution, "convert_group", convert_group)
    monkeypatch.setattr(os, "link", held_link)
    summary = archive.transcode("in", "out", device="cpu", progress=report)
    assert summary.ok and order[0] in sources[10:20] and [each.source for each in summary.results] == sources


def test_after_ctrl_c_every_output_has_been_reported_and_logged(monkeypatch):
    class InterruptedQueue(queue.SimpleQueue):
        def get(self):
            event = super().get()
            if next(waits) == 3:
                self.put(event)
                raise KeyboardInterrupt
            return event

    waits, reports = itertools.count(), []
    monkeypatch.setattr(outputs, "OPEN_FILES", 4)
    monkeypatch.setattr(execution, "SimpleQueue", InterruptedQueue)
    with pytest.raises(KeyboardInterrupt):
        archive.transcode("in", "out", device="cpu", log="log", progress=reports.append)
    assert 0 < len(contents("out")) == reports[-1].files_done == Path("log").read_text().count("\n") < 60


def test_a_file_that_appears_meanwhile_is_not_replaced(monkeypatch):
    link = os.link
    monkeypatch.setattr(os, "link", lambda *names: plant("out", {"0/0.jph": b"precious"}) or link(*names))
    (failed,) = archive.transcode("in", "out", device="cpu").with_status("failed")
    assert "exists with other contents" in failed.message and contents("out")["0/0.jph"] == b"precious"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_run_that_is_killed_in_any_stage_resumes_to_the_same_tree(tmp_path):
    pytest.importorskip("pydicom")
    from archive import kills

    hits = kills.kill_and_resume(tmp_path / "kills", 2 * len(kills.STAGES), copies=2, group_files=4)
    assert set(hits) >= set(kills.STAGES)
