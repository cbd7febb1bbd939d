"""Known ways to get placement wrong. The language suite has those that need no particular fate to show."""

import numpy as np
import pytest
from differential.internals import Prepared, one_program
from harness import BACKENDS, assert_same

import inbounds as ib
from inbounds.checks import prover, ranges
from inbounds.codegen.interpreter import InvalidProgramError
from inbounds.ir.ops import Opcode


@pytest.fixture
def faults(device):
    """Whether a launch faults. Every policy must agree with the interpreter, on the results too."""

    def faults(function, grid, *arguments):
        def launch(backend, kernel):
            copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
            try:
                (backend.grid(kernel, *grid) if isinstance(grid, list) else backend.forall(kernel, grid))(
                    *copies
                )
            except ib.Fault:
                return None
            return copies[0]

        expected = launch(BACKENDS["interpreter"], kernel_for(function, "in_place"))
        for policy in ("release", "debug", "in_place"):
            kernel = kernel_for(function, policy)
            with one_program():
                prepared = Prepared(
                    launcher(kernel, grid), [np.copy(a)[()] if np.ndim(a) else a for a in arguments]
                )
                assert bool(prepared.interpret(prepared.placed(device != "cpu"), 10**5)) == (expected is None)
            actual = launch(BACKENDS[device], kernel)
            assert (actual is None) == (expected is None), policy
            if expected is not None:
                assert_same(actual, expected)
        return expected is None

    kernels = {}

    def kernel_for(function, policy):
        return kernels.setdefault((function, policy), ib.kernel(function, checks=policy))

    return faults


def launcher(kernel, grid):
    return kernel[tuple(grid)] if isinstance(grid, list) else kernel.forall(grid)


def fates(function, grid, *arguments):
    """By the source of each access."""
    report = launcher(ib.kernel(function), grid).explain(*arguments)
    return {entry.text: entry.fate for entry in report.checks}


def words(*numbers, dtype=np.int32):
    return np.array(numbers, dtype)


def zeros(*shape):
    return np.zeros(shape, np.int64)


def test_a_hoisted_test_does_not_wrap(faults):
    def kernel(a, given):
        start, step, trips = given[0], given[1], given[2]
        for i in range(trips):
            a[start + i * step] += 1

    assert fates(kernel, 1, zeros(8), words(0, 1, 8))["a[start + i * step]"] == "hoisted"
    assert not faults(kernel, 1, zeros(8), words(1, 3, 3))
    assert not faults(kernel, 1, zeros(8), words(7, -1, 8))
    assert not faults(kernel, 1, zeros(8), words(7, 2**31 - 1, 1))
    for given in [(0, 2**30, 5), (0, -(2**31), 3), (2**31 - 1, 1, 3), (0, 2**16, 2**16 + 1)]:
        assert faults(kernel, 1, zeros(8), words(*given))
    for given in [(0, 2**62, 5), (0, -(2**63), 3), (2**63 - 1, 1, 3), (0, 2**32, 2**32 + 1), (0, 2**31, 3)]:
        assert faults(kernel, 1, zeros(8), words(*given, dtype=np.int64))


def test_a_negative_scalar_fails_a_launch_test(faults):
    def kernel(a, offset):
        a[ib.global_id() + offset] = 1

    assert fates(kernel, 2, zeros(4), 0) == {"a[ib.global_id() + offset]": "at launch"}
    verdicts = [faults(kernel, 2, zeros(4), offset) for offset in (0, -1, 2, 3, -(2**63), 2**63 - 1)]
    assert verdicts == [False, True, False, True, True, True]


def test_the_launcher_tests_the_value_that_the_kernel_computes(faults):
    def kernel(a, n):
        a[abs(ib.i32(n)) // 2**28] = 1
        a[ib.i8(n)] = 2

    assert set(fates(kernel, 1, zeros(300), 5).values()) == {"at launch"}
    assert not faults(kernel, 1, zeros(300), 2**32 + 5)
    assert faults(kernel, 1, zeros(300), 200)
    assert faults(kernel, 1, zeros(300), -(2**31))


def test_a_hoisted_test_does_not_fault_for_an_empty_loop(faults):
    def kernel(a, given):
        outer, inner, wild = given[0], given[1], given[2]
        for i in range(outer):
            for j in range(i, inner):
                a[wild + j] += 1

    assert fates(kernel, 1, zeros(4), words(0, 0, 0))["a[wild + j]"] == "hoisted"
    assert not faults(kernel, 1, zeros(4), words(0, 9, 1000))
    assert not faults(kernel, 1, zeros(4), words(9, 0, 1000))
    assert not faults(kernel, 1, zeros(4), words(9, 4, 0))
    assert faults(kernel, 1, zeros(4), words(1, 5, 0))


def test_a_hoisted_test_covers_the_first_iteration_and_the_true_last_one(faults):
    def kernel(a, given):
        top, count = given[0], given[1]
        for j in range(0, count, 4):
            a[top - j] += 1

    assert fates(kernel, 1, zeros(9), words(0, 0))["a[top - j]"] == "hoisted"
    verdicts = [faults(kernel, 1, zeros(9), words(*given)) for given in [(8, 12), (9, 1), (8, 13), (7, 9)]]
    assert verdicts == [False, True, True, True]


@pytest.mark.parametrize("leave", ["break", "continue", "return"])
def test_a_hoisted_test_does_not_fault_for_an_iteration_that_is_left_early(faults, leave):
    def kernel(a, stop, given):
        for k in range(given[0]):
            if stop[k]:
                if leave == "break":
                    break
                if leave == "return":
                    return
                continue
            a[k] = k

    assert fates(kernel, 1, zeros(10), zeros(64), words(64))["a[k]"] != "in place"
    assert not faults(kernel, 1, zeros(10), np.arange(64) // 10, words(64))
    assert faults(kernel, 1, zeros(10), np.arange(64) // 11, words(64))


def test_a_failed_launch_test_does_not_fault_for_a_guarded_access(faults):
    def kernel(a, flags):
        i = ib.global_id()
        if flags[i]:
            a[i] = 1

    assert fates(kernel, 4, zeros(4), zeros(4))["a[i]"] == "at launch"
    assert fates(kernel, 4, zeros(2), zeros(4)) == {"flags[i]": "at launch", "a[i]": "in place"}
    assert not faults(kernel, 4, zeros(2), words(1, 1, 0, 0))
    assert faults(kernel, 4, zeros(2), words(0, 0, 1, 0))


def test_two_checks_do_not_prove_each_other(faults):
    def kernel(a, given):
        j = given[0]
        for _ in range(given[1]):
            a[j] += 1
            a[j + 0] += 1
            j += given[2]

    found = fates(kernel, 1, zeros(4), zeros(3))
    assert (found["a[j]"], found["a[j + 0]"]) == ("in place", "proved")
    assert not faults(kernel, 1, zeros(4), words(0, 2, 3))
    assert faults(kernel, 1, zeros(4), words(0, 2, 4))


def test_a_fact_names_its_axis_and_its_view(faults):
    def transposed(a, given):
        y = given[0]
        if 0 <= y < a.shape[0]:
            a.T[y, 0] = 1

    def piece(a, given):
        y = given[0]
        if 0 <= y < len(a):
            a[1:][y, 0] = 1

    assert [faults(transposed, 1, zeros(5, 2), words(y)) for y in (1, 2)] == [False, True]
    assert [faults(piece, 1, zeros(5, 2), words(y)) for y in (3, 4)] == [False, True]


def test_a_launch_test_is_the_weakest_that_will_do():
    @ib.kernel(strict=True)
    def kernel(out, a):
        for i in range(0, len(out), 32):
            out[i] = a[i]

    for length in (97, 100, 1000):
        kernel.forall(1)(zeros(128), zeros(length))
    with pytest.raises(ib.LaunchError, match=r"len\(a\) = 96"):
        kernel.forall(1)(zeros(128), zeros(96))


def test_every_launch_tests_the_alignment_of_a_vector(device):
    @ib.kernel
    def kernel(out, a):
        out[0] = sum(ib.load_vector(a, 0, 4))

    out, a, launch = zeros(1), np.arange(12, dtype=np.int32), BACKENDS[device].forall(kernel, 1)
    for _ in range(2):
        launch(out, a[4:])
        assert out[0] == 22
        for unfit in (a[1:], a[8:11]):
            with pytest.raises(ib.BoundsError):
                launch(out, unfit)


def block_collective(total):
    ib.barrier()
    return ib.block.broadcast(total, 63)


def warp_collective(total):
    return ib.warp.shuffle_xor(total, 1)


@pytest.mark.parametrize("collective", [block_collective, warp_collective])
def test_threads_that_meet_in_a_loop_take_the_same_copy_of_it(faults, collective):
    meet = ib.function(collective)

    def kernel(out, a, starts, wanted, trips):
        t = ib.thread_id()
        start, total = starts[t], t
        for j in range(trips):
            if wanted[t]:
                total += a[start + j]
            total += meet(total)
        out[t] = total

    starts, wanted = np.arange(64, dtype=np.int32) % 5, np.ones(64, np.int64)
    assert fates(kernel, [1, 64], zeros(64), zeros(8), starts, wanted, 4)["a[start + j]"] == "hoisted"
    assert not faults(kernel, [1, 64], zeros(64), np.arange(8), starts, wanted, 4)
    starts[37] = 5
    assert faults(kernel, [1, 64], zeros(64), np.arange(8), starts, wanted, 4)
    wanted[37] = 0  # only this thread fails the hoisted test, and it makes no access
    assert not faults(kernel, [1, 64], zeros(64), np.arange(8), starts, wanted, 4)


def test_launch_tests_run_on_the_first_launch_and_on_later_ones(device):
    def fill(a):
        a[ib.global_id()] = 1

    for lengths in ([3, 4, 3], [4, 3, 4, 3]):
        kernel = ib.kernel(fill)
        for length in lengths:
            if length == 4:
                BACKENDS[device].forall(kernel, 4)(zeros(length))
            else:
                with pytest.raises(ib.BoundsError):
                    BACKENDS[device].forall(kernel, 4)(zeros(length))


def test_many_outcomes_of_the_launch_tests_all_keep_their_checks():
    @ib.kernel(opt_level=0)
    def kernel(arrays, which):
        for number, a in enumerate(arrays):
            if which[0] == number:
                a[1] = 1

    for lengths in np.ndindex(2, 2, 2, 2):
        for which, length in enumerate(lengths):
            arguments = tuple(zeros(n + 1) for n in lengths), words(which)
            if length:
                BACKENDS["cpu"].forall(kernel, 1)(*arguments)
            else:
                with pytest.raises(ib.BoundsError):
                    BACKENDS["cpu"].forall(kernel, 1)(*arguments)


def test_the_reference_shares_no_bug_with_the_prover(monkeypatch):
    def kernel(a, given):
        ib.local(4, ib.i64)[given[0] | 1] = a[0]

    arguments = zeros(1), words(4)
    monkeypatch.setitem(ranges.RULES, Opcode.OR, lambda *_: ranges.between(0, 3))
    with one_program(), pytest.raises(InvalidProgramError, match="no check stopped"):
        prepared = Prepared(ib.kernel(kernel).forall(1), arguments)
        prepared.interpret(prepared.placed(False), 1)

    monkeypatch.setattr(prover, "analyse", lambda *_: pytest.fail("`in_place` uses the prover"))
    for backend in (BACKENDS["interpreter"], BACKENDS["cpu"]):
        with ib.settings.override(cache=False), pytest.raises(ib.BoundsError):
            backend.forall(ib.kernel(kernel, checks="in_place"), 1)(*arguments)
