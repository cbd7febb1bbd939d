"""Stopping CPU launches by signals and by cancellation."""

import asyncio
import contextlib
import ctypes
import os
import queue
import signal
import socket
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from float_modes import current_mode, every_mode, in_mode
from harness import BACKENDS, run_script

import inbounds as ib
from inbounds.runtime.backends.cpu import interrupts

PATIENCE = BACKENDS["cpu"].patience


@ib.kernel
def wait_for_python(flags, patience):
    """Sets flag 0, and waits for flag 1. Then flag 2 is 1, or -1 if the wait was in vain."""
    ib.atomic_store(flags, 0, 1)
    for _ in range(patience):
        if ib.atomic_load(flags, 1):
            ib.atomic_or(flags, 2, 1)
            return
    ib.atomic_store(flags, 2, -1)


class Alarm(Exception):
    pass


def ring(*_):
    raise Alarm


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(interrupts, "_TICK_SECONDS", 0.005)


@contextlib.contextmanager
def handling(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextlib.contextmanager
def once_begun(flags, action):
    """Another thread calls `action` when a kernel has set flag 0."""

    def wait():
        while not (flags[0] or ended.wait(0.001)):
            pass
        if flags[0]:
            action()

    ended, thread = threading.Event(), threading.Thread(target=wait)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextlib.contextmanager
def signalled(handler):
    """Gives flags for `wait_for_python`, which is interrupted by a signal with this handler."""
    flags = np.zeros(3, np.int32)
    with (
        handling(signal.SIGUSR1, lambda *_: handler(flags)),
        once_begun(flags, lambda: os.kill(os.getpid(), signal.SIGUSR1)),
    ):
        yield flags
    assert flags[2] != -1, "the handler did not run while the kernel did"


def release(flags):
    flags[1] = 1


def test_ctrl_c_stops_every_kind_of_endless_launch(tmp_path):
    script = """
        import math, os, signal, threading, time
        import numpy as np
        import inbounds as ib
        from inbounds.runtime.backends.cpu import interrupts

        @ib.kernel
        def empty_loop(a, n):
            while n:
                pass

        @ib.kernel
        def nested_loops(a, n):
            for i in range(n):
                for j in range(n):
                    for k in range(ib.global_id(), len(a), 5):
                        a[k] += math.sin(a[k] + j)

        @ib.kernel
        def no_loop(a, n):
            ib.atomic_add(a, 0, 1.0)

        @ib.kernel
        def barriers(a, n):
            for i in range(n):
                ib.barrier()
                ib.atomic_add(a, 0, ib.warp.shuffle_xor(1.0, 1))

        @ib.kernel
        def only_a_helper_spins(a, n):
            if ib.block_id() == 0:  # The caller nearly always takes this block.
                while n and ib.atomic_add(a, 1, 0.0) == 0:
                    pass
            while n and ib.block_id() == 1:
                ib.atomic_add(a, 1, 1.0)

        def replay(a, n):
            with ib.graph("cpu") as graph:
                nested_loops.forall(2)(a, n)
            graph.launch().sync()

        def press_ctrl_c():
            while not interrupts._watcher.running:
                time.sleep(0.001)
            time.sleep(0.02)
            os.kill(os.getpid(), signal.SIGINT)

        def interrupt(launch, n=2**30):
            a = np.zeros(64)
            for _ in range(3):  # The next one takes the fast path.
                launch(a, 0)
            threading.Thread(target=press_ctrl_c, daemon=True).start()
            try:
                launch(a, n)
            except KeyboardInterrupt:
                left = a.copy()
                time.sleep(0.01)
                print((a == left).all())

        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt(empty_loop.forall(1))
        interrupts._TICK_SECONDS = 0.01
        for ib.settings.cpu_threads in (1, 3):
            interrupt(empty_loop.forall(100))
            interrupt(nested_loops.forall(5))
            interrupt(lambda a, n: no_loop.forall(2**38 if n else 1)(a, n))
            interrupt(barriers[4, 64])
            interrupt(replay)
        interrupt(only_a_helper_spins[2, 1])
        a = np.zeros(1)
        no_loop.forall(100_000)(a, 0)
        print(a[0] == 100_000)
    """
    result = run_script(tmp_path, script, timeout=60)
    assert (result.stdout.split(), result.stderr) == (["True"] * 13, "")


@pytest.mark.parametrize("threads", [1, 3])
def test_the_launch_raises_what_the_handler_raises(threads):
    with ib.settings.override(cpu_threads=threads), signalled(ring) as flags, pytest.raises(Alarm):
        try:
            wait_for_python.forall(threads)(flags, PATIENCE)
        finally:
            release(flags)
    time.sleep(0.01)
    assert flags[2] == 0, "a worker went on"


@ib.kernel
def sum_and_wait(out, flags, patience):
    """The sums are in registers while the thread waits."""
    i = ib.global_id()
    low, high = out[i] * 0.1, out[i] * 1e-310
    ib.atomic_store(flags, 0, 1)
    for _ in range(patience):
        if ib.atomic_load(flags, 1):
            out[i] = low + high * 1e300
            return
    ib.atomic_store(flags, 2, -1)


def sums(values):
    return values * 0.1 + values * 1e-310 * 1e300


@pytest.mark.parametrize("threads", [1, 3])
def test_a_handler_that_returns_lets_the_kernel_finish(threads):
    out = np.arange(50.0)
    with ib.settings.override(cpu_threads=threads), signalled(release) as flags:
        sum_and_wait.forall(len(out))(out, flags, PATIENCE)
    assert out.tolist() == sums(np.arange(50.0)).tolist()


@every_mode
def test_a_handler_and_what_follows_a_stop_have_the_callers_float_mode(mode):
    out, seen = np.ones(1), []
    sum_and_wait.forall(1)(out, np.zeros(3, np.int32), 0)
    with in_mode(mode), signalled(lambda flags: (seen.append(current_mode()), release(flags))) as flags:
        sum_and_wait.forall(1)(out, flags, PATIENCE)
    assert (seen, out[0]) == ([mode], sums(1.0))
    with in_mode(mode), signalled(ring) as flags, pytest.raises(Alarm):
        sum_and_wait.forall(1)(out, flags, PATIENCE)


def test_a_launch_in_a_handler_can_be_interrupted_too():
    def launch_again(outer):
        with signalled(ring) as inner, pytest.raises(Alarm):
            wait_for_python.forall(2)(inner, PATIENCE)
        release(outer)

    with signalled(launch_again) as flags:
        wait_for_python.forall(2)(flags, PATIENCE)
    assert flags[2] == 1


def test_a_launch_on_another_thread_is_not_interrupted():
    gate = queue.SimpleQueue()
    with ThreadPoolExecutor(1) as pool, signalled(ring) as flags:
        launch = pool.submit(lambda: wait_for_python.forall(gate.get())(flags, PATIENCE))
        with pytest.raises(Alarm):
            gate.put(2)
            time.sleep(10)
        time.sleep(0.02)
        release(flags)
        launch.result()
    assert flags[2] == 1


def test_other_handlers_and_the_wakeup_descriptor_hear_only_real_signals():
    heard, (reader, writer) = [], socket.socketpair()
    with reader, writer, handling(signal.SIGURG, lambda *_: heard.append("urgent")):
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            with signalled(release) as flags:
                wait_for_python.forall(2)(flags, PATIENCE)
        finally:
            signal.set_wakeup_fd(before)
        assert (flags[2], heard, reader.recv(9)) == (1, [], bytes([signal.SIGUSR1]))
        signal.raise_signal(signal.SIGURG)
        assert heard == ["urgent"]


def test_a_caller_that_blocks_every_other_signal_is_interrupted_and_keeps_its_mask():
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGUSR1})
    try:
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        with signalled(ring) as flags, pytest.raises(Alarm):
            wait_for_python.forall(2)(flags, PATIENCE)
        assert (flags[2], signal.pthread_sigmask(signal.SIG_BLOCK, [])) == (0, blocked)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def test_a_native_handler_that_has_interrupted_the_kernel_is_never_abandoned():
    """Otherwise its signal would stay blocked."""
    libc, flags, stop = ctypes.CDLL(None), np.zeros(3, np.int32), threading.Event()

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def slow_handler(_):
        stop.set()
        time.sleep(0.15)
        finished.append(True)

    finished, main = [], threading.get_ident()
    with handling(signal.SIGUSR2, signal.SIG_IGN), ib.cancel_on(stop):
        libc.signal(signal.SIGUSR2, slow_handler)
        with (
            once_begun(flags, lambda: signal.pthread_kill(main, signal.SIGUSR2)),
            pytest.raises(CancelledError),
        ):
            wait_for_python.forall(1)(flags, PATIENCE)
    assert (finished, flags[2], signal.pthread_sigmask(signal.SIG_BLOCK, [])) == ([True], 0, set())


def test_asyncio_gets_a_signal_that_came_during_a_launch():
    async def main():
        heard, flags = asyncio.Event(), np.zeros(3, np.int32)
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
        with once_begun(
            flags, lambda: (os.kill(os.getpid(), signal.SIGUSR1), time.sleep(0.03), release(flags))
        ):
            wait_for_python.forall(1)(flags, PATIENCE)
        await asyncio.wait_for(heard.wait(), 10)
        return flags[2]

    assert asyncio.run(main()) == 1


def test_no_signal_interrupts_the_code_after_a_launch_or_in_a_handler():
    def sleep_in_c():
        return ctypes.CDLL(None).usleep(30_000)

    statuses = []
    with signalled(lambda flags: (statuses.append(sleep_in_c()), release(flags))) as flags:
        wait_for_python.forall(1)(flags, PATIENCE)
        statuses.append(sleep_in_c())
    assert statuses == [0, 0]


@pytest.mark.parametrize("threads", [1, 3])
def test_an_event_cancels_the_launches_of_its_block(threads):
    def work():
        with ib.cancel_on(stop), ib.cancel_on(threading.Event()):
            with pytest.raises(CancelledError):
                wait_for_python.forall(threads)(flags, PATIENCE)
            flags[:2] = 0, 1
            with pytest.raises(CancelledError):
                wait_for_python.forall(threads)(flags, PATIENCE)
        assert flags.tolist() == [0, 1, 0]
        wait_for_python.forall(threads)(flags, PATIENCE)

    flags, stop = np.zeros(3, np.int32), threading.Event()
    with (
        ib.settings.override(cpu_threads=threads),
        ThreadPoolExecutor(1) as pool,
        once_begun(flags, stop.set),
    ):
        pool.submit(work).result()
    assert flags[2] == 1


def test_only_an_event_can_cancel():
    with pytest.raises(TypeError, match=r"takes a `threading\.Event`, not a `bool`"), ib.cancel_on(True):
        pass


def test_forks_and_the_exit_of_the_process(tmp_path):
    script = """
        import os, signal, threading, time
        from concurrent.futures import CancelledError
        import numpy as np
        import inbounds as ib

        @ib.kernel
        def spin(flags):
            while not ib.atomic_load(flags, 0):
                ib.atomic_store(flags, 1, 1)

        def alarm(handler):
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, 0.02)

        def fork(*_):
            if not flags[1]:  # On a busy machine the kernel has not started yet.
                alarm(fork)
            elif child := os.fork():
                print("child", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
                flags[0] = 1

        ib.settings.cpu_threads, flags = 2, np.zeros(2, np.int32)
        spin.forall(2)(np.ones(2, np.int32))
        try:
            alarm(fork)
            spin.forall(2)(flags)
        except CancelledError:  # in the child, whose own launches can be interrupted as well
            alarm(lambda *_: os._exit(7))
            spin.forall(2)(flags)

        flags = np.zeros(2, np.int32)
        threading.Thread(target=spin.forall(2), args=(flags,), daemon=True).start()
        while not flags[1]:
            time.sleep(0.001)
        del spin, flags
    """
    result = run_script(tmp_path, script, "-W", "ignore::DeprecationWarning", timeout=60)
    assert (result.stdout, result.stderr) == ("child 7\n", "")
