"""Control flow. Most functions here are run by Python as well, and must give the same."""

import numpy as np
import pytest
from harness import out_of_bounds, product, raises_at

import inbounds as ib

SMALL = np.arange(-3, 13)


def test_if_elif_else(backend):
    def classify(x):
        extra = 0
        if x < 0:
            kind = -1
        elif x == 0:
            kind = 0
        elif x % 2:
            kind = 1
            if x > 6:
                extra = x
        else:
            kind = 2
        return kind, extra

    backend.check(classify, SMALL)


def test_while_carries_values(backend):
    def collatz(n):
        steps, peak = 0, n
        while n > 1:
            n = 3 * n + 1 if n & 1 else n // 2
            peak = max(peak, n)
            steps += 1
        return steps, peak

    backend.check(collatz, np.arange(20))


def test_carried_values_swap_at_once(backend):
    def rotate(n):
        a, b, c = 1, 2, 3
        for _ in range(n):
            a, b, c = b, c, a
        return a, b, c

    backend.check(rotate, SMALL)


def test_break_and_continue_bind_to_the_inner_loop(backend):
    def nest(n):
        total = 0
        for i in range(n):
            if i == 2:
                continue
            j = 0
            while True:
                j += 1
                if j % 3 == 0:
                    continue
                if j > i:
                    break
                total += i * j
            if total > 200:
                break
            total += 1
        return total

    backend.check(nest, SMALL)


def test_loop_else_runs_without_a_break(backend):
    def search(n):
        for d in range(2, n):
            if n % d == 0:
                factor = d
                break
        else:
            factor = -1
        left = n
        while left > 0:
            if left == 7:
                break
            left -= 2
        else:
            left = 100
        return factor, left

    backend.check(search, SMALL)


def test_a_jump_in_a_loops_else_belongs_to_the_outer_loop(backend):
    def count(n):
        total = 0
        for i in range(n):
            for j in range(i):
                if j * j == i:
                    break
            else:
                if i > 9:
                    break
                continue
            total += i
        return total

    backend.check(count, SMALL)


def test_return_leaves_nested_loops(backend):
    def factors(n):
        for a in range(2, n):
            b = a
            while b < n:
                if a * b == n:
                    return a, b
                b += 1
        return 0, n

    backend.check(factors, SMALL)


def test_return_ends_only_its_thread(backend):
    @ib.kernel
    def kernel(out):
        i = ib.global_id()
        for k in range(4):
            if k == i % 5:
                return
            out[i] += 1
        out[i] = -1

    out = np.zeros(40, np.int32)
    backend.forall(kernel, 40)(out)
    assert out.tolist() == [0, 1, 2, 3, -1] * 8


def test_boolean_operators_give_an_operand(backend):
    def operators(a, b):
        return a and b, a or b, (a and b) or 7, not a, not (a or b), a > 0 and not b > 0

    backend.check(operators, *product([-1, 0, 2], [0, 3]))


def test_chained_comparisons_membership_and_walrus(backend):
    def tests(x):
        big = y if (y := x * x) > 10 else -y
        return 0 <= x < 5, -2 < x != 3 <= y, x in (1, 4, 9), x not in (0, y), big

    backend.check(tests, SMALL)


def test_operands_are_evaluated_once_and_in_order(backend):
    @ib.function
    def note(log, digit):
        log[0] = log[0] * 10 + digit
        return digit

    @ib.kernel
    def kernel(logs, out):
        out[note(logs[0], 3)] = note(logs[0], 1) - note(logs[0], 2)
        out[note(logs[1], 1)] += note(logs[1], 2)
        out[0] = note(logs[2], 1) < note(logs[2], 3) < note(logs[2], 2) < note(logs[2], 4)
        out[2] = note(logs[3], 1) if note(logs[3], 2) > out[0] else note(logs[3], 3)

    logs, out = np.zeros((4, 1), np.int64), np.zeros(4, np.int64)
    backend.forall(kernel, 1)(logs, out)
    assert logs.ravel().tolist() == [123, 12, 132, 21]
    assert out.tolist() == [0, 2, 1, -1]


def test_range_with_any_bounds_and_step(backend):
    def walk(start, stop, step):
        forward, backward = 0, 0
        for i in range(start, stop, step):
            forward = forward * 3 + i
        for i in reversed(range(start, stop, step)):
            backward = backward * 3 + i
        return forward, backward

    backend.check(walk, *product([-5, 0, 4], [-6, 0, 4, 9], [-4, -1, 1, 3, 20]))


def test_range_with_constant_steps(backend):
    def walk(n):
        total = 0
        for i in range(0, n, 4):
            total = total * 3 + i
        for i in range(n, -2, -3):
            total = total * 3 + i
        for i in reversed(range(n)):
            total = total * 2 + i
        return total

    backend.check(walk, SMALL)


@pytest.mark.parametrize("step", [-2, -3])
def test_a_descending_loop_ends_at_the_start_of_its_array(backend, step):
    @ib.kernel
    def kernel(out, a):
        total = 0
        for i in range(len(a) - 1, -1, step):
            total = total * 3 + a[i]
        out[ib.global_id()] = total

    for size in range(2, 20):
        out, a = np.zeros(1, np.int64), np.arange(1, size + 1)
        backend.forall(kernel, 1)(out, a)
        assert out[0] == np.polyval(a[::step], 3)


def test_range_never_wraps(backend):
    def walk(start, stop, step):
        trips, last = 0, 0
        for i in range(start, stop, step):
            trips, last = trips + 1, i
            if trips == 10:
                break
        return trips, last

    low, high = -(2**63), 2**63 - 1
    cases = [
        (high - 5, high, 4),
        (low + 5, low, -4),
        (low, high, high),
        (high, low, low),
        (low, high, 2**62),
        (low, high, 1),
        (high, low, 1),
        (2**31 - 3, 2**31 + 3, 2),
    ]
    backend.check(walk, *zip(*cases, strict=True))


def test_range_values_are_ints_whatever_the_bounds(backend):
    def walk(start, stop):
        total = 0
        for i in range(start, stop, 3):
            total += i * 4
        return total

    backend.check(walk, np.int32([2**31 - 5, -2]), np.uint32([2**31 + 2, 5]))


def test_a_loop_reads_its_bounds_once_and_owns_its_counter(backend):
    def walk(n):
        total, i = 0, -7
        for i in range(n):
            n -= 1
            i *= 2
            total += i
        return total, n, i

    backend.check(walk, SMALL)


def test_a_zero_step_is_a_fault(backend):
    @ib.kernel
    def kernel(out, step):
        for i in range(0, 0, step):
            out[i] = 1

    with raises_at(ib.DivisionError, "range(0, 0, step)", "step"):
        backend.forall(kernel, 1)(np.zeros(4), 0)


def test_for_runs_over_an_array(backend):
    @ib.kernel
    def kernel(out, matrix):
        for row in matrix:
            for value in row[1:]:
                out[0] = out[0] * 10 + value

    out = np.zeros(1, np.int64)
    backend.forall(kernel, 1)(out, np.arange(9).reshape(3, 3))
    assert out[0] == 124578


def test_loops_over_tuples(backend):
    def walk(x):
        total = 0
        for k, (weight, value) in enumerate(zip((2, 3, 5), (x, x + 1, x * x), strict=True)):
            total += (k + weight) * value
        for item in reversed((x, 4, 7)):
            if item == x + 1:
                continue
            if item == x - 1:
                break
            total = total * 2 + item
        else:
            total = -total
        return total

    backend.check(walk, SMALL)


def test_unrolled_counters_are_constants(backend):
    types = (ib.u8, ib.i8, ib.u16)

    def casts(x):
        results = ()
        for k in ib.unroll(range(2, -1, -1)):
            results += (types[k](x),)
        return results

    backend.check(casts, [-1, 200], expect=lambda x: (x % 2**16, (x + 128) % 256 - 128, x % 256))


def test_unrolling_keeps_each_iterations_values_apart(backend):
    @ib.kernel
    def kernel(out):
        for k in ib.unroll(range(4)):
            i = ib.global_id()
            if i == k:
                return
            out[i, k] = i * 10 + k + 1

    out = np.zeros((6, 4), np.int64)
    backend.forall(kernel, 6)(out)
    assert out.tolist() == [[i * 10 + k + 1 if k < i else 0 for k in range(4)] for i in range(6)]


@pytest.mark.parametrize("rank", [1, 2])
def test_a_branch_on_a_constant_is_not_compiled(backend, rank):
    @ib.kernel
    def kernel(a):
        if a.ndim == 2:
            a[0, 0] = 2
        else:
            a[0] = 1

    a = np.zeros((1,) * rank)
    backend.forall(kernel, 1)(a)
    assert a.item() == rank


def test_tuples(backend):
    def shuffle(x):
        squares = tuple((x + k) ** 2 for k in range(5) if k != 1)
        first, *middle, last = squares
        (a, b), c = (first, last), middle[-1]
        joined = squares[1:3] + squares[::-2] + (x,) * 2
        listed = [x + k for k in (1, 2)]
        return a, b, c, *joined, len(joined), *listed, (a, b) == (0, 16)

    backend.check(shuffle, SMALL)


def test_tuples_merge_item_by_item(backend):
    def fibonacci(n):
        state = (0, (1, 1))
        for _ in range(n):
            state = (state[1][0], (state[1][1], sum(state[1])))
        pair = state[1] if n % 2 else (n, -n)
        return state[0], *pair

    backend.check(fibonacci, SMALL)


def test_a_run_time_index_into_a_tuple_is_checked(backend):
    @ib.kernel
    def kernel(out, k):
        items = (10, k * 100, 30)
        out[0] = items[k]

    out = np.zeros(1, np.int64)
    for k, expected in enumerate([10, 100, 30]):
        backend.forall(kernel, 1)(out, k)
        assert out[0] == expected
    for k in (3, -1):
        with out_of_bounds("items[k]", k, (3,)):
            backend.forall(kernel, 1)(out, k)


def test_assignment_to_several_targets(backend):
    @ib.kernel
    def kernel(a):
        a[0], a[1] = a[1], a[0]
        a[2] = k = a[3] = 4
        k, a[k] = 5, 9

    a = np.array([1, 2, 0, 0, 0, 0])
    backend.forall(kernel, 1)(a)
    assert a.tolist() == [2, 1, 4, 4, 0, 9]


def test_each_level_of_nesting_adds_only_a_pass_or_two(tmp_path):
    lines = ["def kernel(out):", "    total = 0"]
    for depth in range(1, 13):
        indent = "    " * depth
        lines += [f"{indent}count{depth} = 0", f"{indent}for _ in range(len(out)):"]
        lines += [f"{indent}    count{depth} += ib.i32(1)", f"{indent}    total += count{depth}"]
    lines += ["    " * 13 + "total += Probe.one", "    out[0] = total"]

    class Probe:
        passes = 0

        @property
        def one(self):
            self.passes += 1
            return 1

    path, names = tmp_path / "nested.py", {"ib": ib, "Probe": Probe()}
    path.write_text("\n".join(lines) + "\n")
    exec(compile(path.read_text(), path, "exec"), names)
    out = np.zeros(1, np.int64)
    with ib.settings.override(interpret=True):
        ib.kernel(names["kernel"]).forall(1)(out)
    assert out[0] == 13
    assert names["Probe"].passes < 50


def test_a_loop_over_a_constant_range_binds_its_variables(backend):
    @ib.kernel
    def last(out, stop):
        for k in range(9, 0, -2):
            for j in range(1):
                q = out[0] + k + j
            out[1] += 1
            if k == stop:
                break
        q += 100
        out[2], out[3] = q, k

    for stop, expected in ((0, [0, 5, 101, 1]), (5, [0, 3, 105, 5])):
        backend.grid(last, 1, 1)(out := np.zeros(4, np.int64), stop)
        assert out.tolist() == expected
