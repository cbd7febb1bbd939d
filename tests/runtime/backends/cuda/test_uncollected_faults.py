"""A GPU fault that nobody collects is printed after a second, and fails the process."""

import pytest

WATCHING = """
    import io

    def printed_within(seconds):
        deadline = time.monotonic() + seconds
        while "GPU fault" not in sys.stderr.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        text, sys.stderr = sys.stderr.getvalue(), io.StringIO()
        return text

    sys.stderr = io.StringIO()
    sys.excepthook = lambda *error: __import__("traceback").print_exception(*error, file=sys.__stderr__)
"""


def test_a_fault_is_printed_once_after_a_second_and_is_still_raised(on_either):
    script = """
        a = ib.zeros(4, np.int32, "cuda")
        fault(a, 11)
        assert not printed_within(0.3)
        assert "index 11" in raised(ib.BoundsError, ib.synchronize)
        started = time.monotonic()
        fault(a, 12)
        calls = cuda and len(cuda.calls)
        text = printed_within(20)
        assert time.monotonic() - started >= 1
        assert "inbounds.BoundsError: index 12 is out of bounds" in text and "in poke" in text, text
        assert not printed_within(0.6)
        assert not cuda or len(cuda.calls) == calls  # So no capture can have been disturbed.
        assert raised(ib.BoundsError, a.numpy) in text
    """
    on_either(WATCHING, script)


def test_a_fault_in_a_replay_of_another_librarys_graph(on_mock):
    script = """
        a = Foreign(ib.zeros(4, np.int32, "cuda"), stream := cuda.new_stream())
        with cuda.capture(stream) as graph:
            poke.forall(1)(a, 12)
        ib.synchronize()
        cuda.fail(12, 4)
        cuda.replay(graph)
        with cuda.capture(stream):
            assert "replayed by a graph" in printed_within(20)
        sys.stderr = sys.__stderr__
        print("finished")
    """
    result = on_mock(WATCHING, script, status=1)
    assert (result.stdout, result.stderr) == ("finished\n", "")


@pytest.mark.gpu
def test_a_program_that_waits_only_through_torch(on_gpu):
    pytest.importorskip("torch")
    script = """
        import torch

        a = torch.zeros(4, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            poke.forall(1)(a, 11)
        graph.replay()
        torch.cuda.synchronize()
        assert "replayed by a graph" in printed_within(20)
        a += 1
        fault(a, 12)
        with torch.cuda.graph(other := torch.cuda.CUDAGraph()):
            a += 1
            assert "index 12" in printed_within(20)
        other.replay()
        print(a.tolist())
    """
    assert on_gpu(WATCHING, script, status=1).stdout == "[2.0, 2.0, 2.0, 2.0]\n"


@pytest.mark.parametrize(("ending", "status"), [("", 1), ("sys.exit(0)", 1), ("sys.exit(3)", 3)])
def test_the_process_fails_but_ends_as_it_would_have(on_either, tmp_path, ending, status):
    script = """
        import atexit, ctypes

        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b"buffered by C", ctypes.c_void_p(libc.fopen(b"c.txt", b"w")))
        file = open("python.txt", "w")
        file.write("buffered by Python")
        atexit.register(print, "a handler ran")
        a = ib.zeros(4, np.int32, "cuda")
        fault(a)
    """
    result = on_either(script, ending, status=status, is_lazy=True)
    assert result.stderr.count("index 12 is out of bounds") == 1
    assert result.stdout == "a handler ran\n"
    assert (tmp_path / "c.txt").read_text() == "buffered by C"
    assert (tmp_path / "python.txt").read_text() == "buffered by Python"


def test_the_last_exit_handler_may_still_collect_a_fault(on_mock):
    script = """
        import atexit
        from inbounds.runtime.backends.gpu import watchdog

        atexit.unregister(watchdog._fail_at_exit)
        atexit.register(lambda: print(raised(ib.BoundsError, ib.synchronize)))
        atexit.register(watchdog._fail_at_exit)
        fault(ib.zeros(4, np.int32, "cuda"))
    """
    assert "index 12" in on_mock(script).stdout


def test_a_child_of_multiprocessing_fails(on_either):
    script = """
        import multiprocessing

        def work(collects, status):
            fault(ib.zeros(4, np.int32, "cuda"))
            if collects:
                raised(ib.BoundsError, ib.synchronize)
            print("done")
            sys.exit(status)

        def status_of(method, *args):
            child = multiprocessing.get_context(method).Process(target=work, args=args)
            child.start()
            child.join()
            return child.exitcode

        if __name__ == "__main__":
            assert [status_of(method, False, 0) for method in ("fork", "forkserver", "spawn")] == [1, 1, 1]
            assert (status_of("fork", False, 3), status_of("fork", True, 0)) == (3, 0)

            fault(ib.zeros(4, np.int32, "cuda"), 5)
            child = multiprocessing.get_context("fork").Process()  # which does not inherit the fault
            child.start()
            child.join()
            assert child.exitcode == 0 and raised(ib.BoundsError, ib.synchronize)
    """
    result = on_either(script, is_lazy=True)
    assert (result.stdout, result.stderr.count("index 12 is out of bounds")) == ("done\n" * 5, 4)
