"""How a compile error is shown, and where a kernel's source comes from."""

import inspect

import numpy as np
import pytest
from harness import frames, refused

import inbounds as ib


def test_an_error_has_its_line_and_carets():
    @ib.kernel
    def kernel(a, long, n):
        a[0] = 2 * (long + n) - 1

    lineno = inspect.currentframe().f_lineno - 2
    with pytest.raises(ib.CompileError) as caught:
        kernel.forall(1)(np.zeros(1), np.uint64(1), 1)
    assert (caught.value.filename, caught.value.lineno) == (__file__, lineno)
    assert isinstance(caught.value, ib.Error)
    assert not isinstance(caught.value, ib.Fault)
    assert str(caught.value).splitlines()[1:4] == [
        f'  File "{__file__}", line {lineno}, in kernel',
        "    a[0] = 2 * (long + n) - 1",
        "                ^^^^^^^^",
    ]


def test_an_error_has_a_frame_for_each_inlined_call():
    @ib.struct
    class Shifter:
        count: int

        def apply(self, x):
            return x << self.count

    @ib.function
    def double(x):
        return 0 + Shifter(1).apply(x)

    @ib.kernel
    def kernel(a):
        a[0] = double(1) + double(a[0])

    with refused("x << self.count", "integer") as caught:
        kernel.forall(1)(np.zeros(1))
    assert [(frame.function.split(".")[-1], frame.underlined) for frame in frames(caught.value)] == [
        ("kernel", "double(a[0])"),
        ("double", "Shifter(1).apply(x)"),
        ("apply", "x << self.count"),
    ]


def test_carets_count_characters_not_bytes():
    @ib.kernel
    def kernel(größe, λ):
        größe[0] = größe[0] + größe[λ]

    with pytest.raises(ib.CompileError) as caught:
        kernel.forall(1)(np.zeros(1), 0.5)
    assert frames(caught.value)[0].underlined in ("größe[λ]", "λ")


def test_names_that_are_not_ascii_compile(backend):
    @ib.kernel
    def größe(λ):
        λ[0] = 1

    a = np.zeros(1)
    backend.forall(größe, 1)(a)
    assert a[0] == 1


def test_an_expression_over_several_lines_points_at_the_one_at_fault():
    @ib.kernel
    def kernel(a):
        a[0] = max(
            a[1],
            a[2] >> 1,
        )

    with refused("a[2] >> 1", "integer"):
        kernel.forall(1)(np.zeros(3))


def test_indented_source_may_hold_unindented_text():
    @ib.kernel
    def kernel(a):
        # fmt: off
        """A docstring
that starts a line at the margin."""
        a[0] = 1
        # fmt: on

    a = np.zeros(1)
    kernel.forall(1)(a)
    assert a[0] == 1


def test_a_kernel_without_source_says_so():
    namespace = {}
    exec("def kernel(a): a[0] = 1", namespace)
    with pytest.raises(ib.CompileError, match="source"):
        ib.kernel(namespace["kernel"]).forall(1)(np.zeros(1))


def test_a_failed_compile_runs_nothing_and_spoils_no_other_signature():
    @ib.kernel
    def kernel(a):
        a[0] = 5
        a[1] = a[0] & 1

    reals, integers = np.zeros(2), np.zeros(2, np.int32)
    for _ in range(2):
        with refused("a[0] & 1", "integer"):
            kernel.forall(1)(reals)
    kernel.forall(1)(integers)
    assert (reals.tolist(), integers.tolist()) == ([0, 0], [5, 1])


def test_a_variable_that_is_not_used_again_may_differ_between_paths():
    @ib.kernel
    def kernel(a, n):
        if n:
            x = a[1:]
            x[0] = 1
        else:
            x = a[1] + 1
            a[0] = x

    a = np.zeros(2)
    for n in (1, 0):
        kernel.forall(1)(a, n)
    assert a.tolist() == [2, 1]


def test_annotations_may_be_strings():
    @ib.kernel
    def kernel(a: "ib.Array[ib.i64]", n: "ib.i32", shift: "ib.Const"):
        for _ in ib.unroll(range(shift)):
            a[0] = n + 1

    a = np.zeros(1, np.int64)
    kernel.forall(1)(a, 2**31 - 1, 1)
    assert a[0] == -(2**31)


@pytest.mark.parametrize("collective", [ib.barrier, ib.warp.sync], ids=["barrier", "warp"])
def test_forall_has_no_collectives(collective):
    @ib.kernel
    def kernel():
        collective()

    with refused("collective()", r"\[blocks, threads\]"):
        kernel.forall(64)()


def test_forall_has_no_shared_memory():
    @ib.kernel
    def kernel():
        ib.shared(4, ib.i32)[0] = 1

    with refused("ib.shared(4, ib.i32)", r"\[blocks, threads\]"):
        kernel.forall(64)()


def test_forall_has_only_the_axes_of_its_shape():
    @ib.kernel
    def kernel(a):
        a[ib.global_id(1)] = 1

    with refused("ib.global_id(1)", "ax[ie]s"):
        kernel.forall(4)(np.zeros(4))


@pytest.mark.parametrize("threads", [48, (16, 2)], ids=str)
def test_warp_operations_need_whole_warps_along_axis_0(threads):
    @ib.kernel
    def kernel(a):
        a[0] = ib.warp.sum(1)

    with refused("ib.warp.sum(1)", "32"):
        kernel[1, threads](np.zeros(1))


def test_intrinsics_refuse_to_run_on_the_host():
    with pytest.raises(ib.Error, match="kernel"):
        ib.thread_id()
