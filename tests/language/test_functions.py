"""Inlined helpers and constant tables."""

import numpy as np
import pytest
from harness import frames, out_of_bounds

import inbounds as ib


def test_defaults_keywords_and_spread_arguments(backend):
    @ib.function
    def digits(a, b=2, *, c=3):
        return a * 100 + b * 10 + c

    def calls(x):
        return digits(x), digits(x, 5), digits(x, c=7), digits(c=x, b=0, a=1), digits(*(4, x))

    backend.check(
        calls, [1, 9], expect=lambda x: (x * 100 + 23, x * 100 + 53, x * 100 + 27, 100 + x, 403 + x * 10)
    )


def test_a_helpers_names_are_its_own(backend):
    @ib.function
    def clobber(x):
        y = x * 2
        x = 0
        return x + y

    def caller(x):
        y = 1
        z = clobber(clobber(x))
        return x, y, z

    backend.check(caller, [3, -4], expect=lambda x: (x, 1, 4 * x))


def test_a_helper_is_typed_at_each_call(backend):
    @ib.function
    def double(x):
        return x + x

    def caller(x):
        return double(ib.i32(x)), double(ib.u32(x)), double(x)

    backend.check(caller, [2**30], expect=lambda x: (-(2**31), 2**31, 2**31))


def test_a_return_in_a_helper_resumes_the_callers_loop(backend):
    @ib.function
    def mark(row, wanted):
        for k in range(len(row)):
            if k == wanted:
                row[k] = 1
                return
        row[0] = -1

    @ib.kernel
    def kernel(out):
        for i in range(len(out)):
            mark(out[i], i)

    out = np.zeros((4, 3), np.int32)
    backend.forall(kernel, 1)(out)
    assert out.tolist() == [*np.eye(3).tolist(), [-1, 0, 0]]


def test_helpers_return_views_and_constants(backend):
    @ib.function
    def halves(a, swap):
        middle = len(a) // 2
        if swap:
            return a[middle:], a[:middle]
        return a[:middle], a[middle:]

    @ib.function
    def accumulator_for(dtype):
        return ib.f64 if dtype.is_float else ib.i64

    @ib.kernel
    def kernel(out, a):
        i = ib.global_id()
        first, second = halves(a, i == 1)
        out[i] = accumulator_for(a.dtype)(first[0]) * 2**32 + len(second)

    out = np.zeros(2, np.int64)
    backend.forall(kernel, 2)(out, np.int32([1, 2, 3, 4, 5]))
    assert out.tolist() == [2**32 + 3, 3 * 2**32 + 2]


def test_a_fault_has_a_frame_for_each_inlined_call(backend):
    @ib.function
    def inner(data, k):
        return data[k]

    @ib.function
    def outer(data, k):
        return inner(data, 0) + inner(data[1:], k)

    @ib.kernel
    def kernel(a, k):
        a[0] = outer(a, k)

    with out_of_bounds("data[k]", 3, (3,)) as caught:
        backend.forall(kernel, 1)(np.zeros(4), 3)
    assert [(frame.function, frame.underlined) for frame in frames(caught.value)][:3] == [
        ("kernel", "outer(a, k)"),
        ("outer", "inner(data[1:], k)"),
        ("inner", "data[k]"),
    ]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64", "float16", "float64", "bool"])
def test_tables(backend, dtype):
    values = np.random.default_rng(2).integers(0, 100, (5, 3)).astype(dtype).T
    table = ib.table(values)

    @ib.kernel
    def kernel(out):
        y, x = ib.global_id(0), ib.global_id(1)
        out[y, x] = table[y, table.shape[1] - 1 - x] if y else table[0][x]

    out = np.zeros((3, 5), dtype)
    backend.forall(kernel, out.shape)(out)
    assert out.tolist() == [values[0].tolist(), *values[1:, ::-1].tolist()]


def test_a_table_is_a_checked_copy(backend):
    values = np.arange(10, 14)
    table = ib.table(values)
    values[:] = 0

    @ib.kernel
    def kernel(out, k):
        out[0] = table[k] * 100 + table[-1]

    out = np.zeros(1, np.int64)
    backend.forall(kernel, 1)(out, 2)
    assert out[0] == 1213
    with out_of_bounds("table[k]", 4, (4,)):
        backend.forall(kernel, 1)(out, 4)


def test_tables_as_arguments_are_compiled_apart(backend):
    @ib.kernel
    def kernel(out, table):
        i = ib.global_id()
        out[i] = table[i]

    out = np.zeros(2, np.int64)
    for values in ([1, 2], [3, 4]):
        backend.forall(kernel, 2)(out, ib.table(np.array(values)))
        assert out.tolist() == values


def test_a_variable_may_hold_a_table_or_an_argument(backend):
    table = ib.table(np.int32([7, 8]))

    @ib.kernel
    def kernel(out, a):
        i = ib.global_id()
        source = table if i % 2 else a
        out[i] = source[-1] * 10 + len(source)

    out = np.zeros(2, np.int32)
    backend.forall(kernel, 2)(out, np.int32([1, 2, 3]))
    assert out.tolist() == [33, 82]
