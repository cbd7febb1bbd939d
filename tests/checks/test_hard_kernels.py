"""Kernels made to mislead the prover, or to make its work explode. The interpreter verifies the result."""

import itertools

import numpy as np
import pytest
from differential.internals import Prepared, one_program, runs_iterations_side_by_side

import inbounds as ib


def faults(kernel, *arguments):
    """How many threads fault, which must not depend on placement."""
    with one_program():
        prepared = Prepared(ib.kernel(kernel).forall(1), arguments)
        programs = prepared.original, prepared.placed(False), prepared.placed(True)
        expected, *others = (prepared.interpret(program, 10_000) for program in programs)
    assert others == [expected, expected]
    return len(expected)


@pytest.mark.parametrize(("limit", "count"), [(-(2**63) + 3, 1), (-1, 1), (5, 1), (6, 0)])
def test_a_hoisted_test_is_not_replaced_by_a_stricter_one_that_wraps(limit, count):
    def kernel(words):
        trips, y = ib.i32(words[0]), words[1]
        for i in range(trips):
            if y >= 0:
                assert i + 6 <= y
            if y >= -(2**63) + 2:
                assert i + 2 <= y

    assert faults(kernel, np.array([1, limit])) == count


@pytest.mark.parametrize("as_list", [False, True])
def test_a_load_stays_behind_a_store_that_may_change_it(as_list):
    def kernel(out, source, step):
        items = source[0]
        for i in range(0, len(out), max(step, 1)):
            out[i] = items[i] + 1

    memory = np.zeros(10, np.int64)
    with one_program():
        source = [memory] if as_list else memory[None]
        prepared = Prepared(ib.kernel(kernel).forall(1), (memory[1:], source, 1))
        prepared.interpret(prepared.placed(True), 100)
    assert memory.tolist() == list(range(10))


def test_iterations_that_run_side_by_side_are_each_run_once_and_checked():
    def kernel(out, a, index, step):
        total = 0
        for i in range(1, len(index), max(step, 1)):
            total = total * 3 + a[index[i]]
        out[0] = total

    launch, a = ib.kernel(kernel).forall(1), np.arange(50, dtype=np.int32)
    with one_program():
        for length, step in itertools.product(range(50), (1, 2)):
            for last, count in [(length - 1, 0), (50, int(length > 1 and length % step == 0))]:
                index, out = np.array([*range(length - 1), last][:length], np.int32), np.zeros(1, np.int64)
                prepared = Prepared(launch, (out, a, index, step))
                program, results = prepared.placed(True), []
                assert runs_iterations_side_by_side(program)
                for each in (program, prepared.original):
                    assert len(prepared.interpret(each, 100)) == count
                    results.append(int(out[0]))
                assert results[0] == results[1]


def sums_that_wrap(a, words, n):
    x, y = ib.u32(words[0]), ib.u32(words[1])
    for _ in ib.unroll(range(60)):
        x, y = y, x + y
    a[y & 255] = 1


def squares_that_wrap(a, words, n):
    x = ib.u32(words[0])
    for _ in ib.unroll(range(16)):
        x = x * x + x + 1
    a[x & 255] = 1


def a_long_congruential_generator(a, words, n):
    x = ib.u32(words[0])
    for _ in ib.unroll(range(1100)):
        x = x * 5 + 1
    a[x & 255] = 1


def averages_of_scalars(a, words, n):
    x, y = n, len(words)
    for _ in ib.unroll(range(60)):
        x, y = y, (x + y + 1) // 2
    a[y] = 1


def averages_before_a_loop(a, words, n):
    x, y = int(ib.u8(words[0])), int(ib.u8(words[1]))
    for _ in ib.unroll(range(60)):
        x, y = y, (x + y + 1) // 2
    for j in range(3):
        a[y + j] = 1


def nested_quotients(a, words, n):
    for _ in ib.unroll(range(400)):
        n = (n * 3 + 1) // 4
    a[n] = 1


def a_launch_test_with_many_parentheses(a, words, n):
    x = n
    for step in ib.unroll(range(220)):
        x = x ^ 1 if step & 1 else x | n
    a[x] = 1


@pytest.mark.parametrize(
    "kernel",
    [
        sums_that_wrap,
        squares_that_wrap,
        a_long_congruential_generator,
        averages_of_scalars,
        averages_before_a_loop,
        nested_quotients,
        a_launch_test_with_many_parentheses,
    ],
)
def test_a_long_chain_of_values_is_analysed(kernel):
    assert faults(kernel, np.zeros(256), np.array([3, 4]), 3) == 0
    assert faults(kernel, np.zeros(0), np.array([3, 4]), 3) == 1
