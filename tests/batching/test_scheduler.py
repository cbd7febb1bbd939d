"""Chunk tasks take turns, and leave their host work to other threads."""

import subprocess
import sys
import threading
from functools import partial

import pytest

from inbounds.batching.scheduler import run_tasks


def task(work):
    yield None
    yield work


@pytest.mark.parametrize(("count", "max_in_flight", "elsewhere"), [(5, 1, 0), (1, 2, 0), (5, 2, 5)])
def test_all_host_work_is_done_and_by_the_caller_only_if_it_is_idle(count, max_in_flight, elsewhere):
    done = []

    def note(number):
        done.append((number, threading.current_thread()))

    run_tasks((task(partial(note, number)) for number in range(count)), "cpu", max_in_flight)
    assert sorted(number for number, _ in done) == list(range(count))
    assert sum(thread is not threading.current_thread() for _, thread in done) == elsewhere


def test_the_oldest_task_that_can_go_on_does():
    turns = []

    def noting(name):
        for _ in range(2):
            turns.append(name)
            yield None
        turns.append(name)

    run_tasks(map(noting, "abc"), "cpu", 2)
    assert "".join(turns) == "abaacbbcc"


@pytest.mark.parametrize("failing", range(5))
def test_the_caller_gets_the_error_of_host_work(failing):
    def work(number):
        if number >= failing:
            raise MemoryError(f"work {number}")

    with pytest.raises(MemoryError, match=f"work {failing}"):
        run_tasks((task(partial(work, number)) for number in range(5)), "cpu", 2)


def test_no_host_work_outlasts_a_tasks_error():
    begun, may_end, ended = threading.Event(), threading.Event(), []

    def slow():
        begun.set()
        ended.append(may_end.wait(30))

    def failing():
        yield None
        assert begun.wait(30)
        threading.Timer(0.05, may_end.set).start()
        raise MemoryError

    with pytest.raises(MemoryError):
        run_tasks([task(slow), failing()], "cpu", 2)
    assert ended == [True]


def test_host_work_is_done_after_the_main_thread_has_ended():
    program = """
import atexit, functools
from inbounds.batching.scheduler import run_tasks

tasks = [iter([None, functools.partial(print, number)]) for number in range(4)]
atexit.register(run_tasks, tasks, "cpu", 2)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"0", b"1", b"2", b"3"]
