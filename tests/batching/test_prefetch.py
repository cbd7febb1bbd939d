import functools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from harness import BACKENDS, wait_for_python

from inbounds.batching import prefetch
from inbounds.batching.prefetch import Prefetcher


@pytest.mark.parametrize("depth", [0, 1, 3, 9])
def test_results_come_in_order_and_no_further_ahead_than_asked(depth):
    started = []

    def job(number):
        started.append(number)
        return number

    ahead = Prefetcher([functools.partial(job, number) for number in range(6)], depth)
    for number in range(6):
        assert ahead.take() == number
        assert max(started) <= number + depth
    assert sorted(started) == list(range(6))


def test_a_later_job_runs_beside_the_first():
    meeting = threading.Barrier(2, timeout=30)
    ahead = Prefetcher([meeting.wait, meeting.wait], 1)
    assert {ahead.take(), ahead.take()} == {0, 1}


def test_an_error_waits_for_its_turn():
    ahead = Prefetcher([lambda: 1, lambda: 1 // 0, lambda: 3], 2)
    assert ahead.take() == 1
    with pytest.raises(ZeroDivisionError):
        ahead.take()
    assert ahead.take() == 3


@pytest.mark.parametrize(("error", "finishes"), [(KeyboardInterrupt, 0), (MemoryError, 1)])
def test_closing_stops_a_jobs_kernel_only_after_an_interrupt(error, finishes):
    flags, ahead = np.zeros(3, np.int32), Prefetcher([], 1)
    ahead.add(functools.partial(wait_for_python.forall(1), flags, BACKENDS["cpu"].patience))
    while not flags[0]:
        time.sleep(0.001)
    release = threading.Timer(0.3 if finishes else 2, flags.put, (1, 1))
    release.start()
    try:
        raise error
    except error:
        ahead.close()
    release.cancel()
    assert flags.tolist() == [1, finishes, finishes]


def test_closing_waits_for_a_job_that_has_begun():
    begun, may_end, ended = threading.Event(), threading.Event(), []

    def slow():
        begun.set()
        ended.append(may_end.wait(30))

    ahead = Prefetcher([functools.partial(begun.wait, 30), slow], 1)
    assert ahead.take()
    threading.Timer(0.05, may_end.set).start()
    ahead.close()
    assert ended == [True]


def test_a_job_runs_once_even_if_its_thread_did_not_start(monkeypatch):
    ran, threads = [], ThreadPoolExecutor(1)
    monkeypatch.setattr(prefetch, "_threads", lambda: threads)
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")):
        ahead = Prefetcher([functools.partial(ran.append, number) for number in range(4)], 1)
        for _ in range(3):
            ahead.take()
        ahead.close()
    threads.submit(int).result()
    assert ran == [0, 1, 2]


def test_it_works_after_the_main_thread_has_ended():
    program = """
import atexit
from inbounds.batching.prefetch import Prefetcher

@atexit.register
def late():
    ahead = Prefetcher([lambda: 1, lambda: 2], 1)
    print(ahead.take(), ahead.take())
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"1", b"2"]
