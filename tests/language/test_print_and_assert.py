"""What a kernel says."""

import numpy as np
import pytest
from harness import out_of_bounds, raises_at, run_script

import inbounds as ib


def test_print_formats_as_python_does(backend, capsys):
    @ib.kernel
    def kernel(a, big, real):
        print("plain {text} 100%", 3, None)
        print(a[0], big, real, a[0] < 0, ib.f16(real))
        print(f"{a[1]:#06x} and {real:.3f} in {{{len(a)}}}")
        print(a.shape, (a[0], real))
        print()
        print(a[0], a[1], sep="|", end="!\n")

    backend.forall(kernel, 1)(np.int8([-5, 26]), np.uint64(2**64 - 1), np.float64(0.25))
    assert capsys.readouterr().out.splitlines() == [
        "plain {text} 100% 3 None",
        f"-5 {2**64 - 1} 0.25 True 0.25",
        "0x001a and 0.250 in {2}",
        "(2,) (-5, 0.25)",
        "",
        "-5|26!",
    ]


def test_every_thread_prints_whole_lines_in_its_own_order(backend, capsys):
    @ib.kernel
    def kernel(a):
        i = ib.global_id()
        for k in range(i % 3):
            print(i, k, a[i])

    for _ in range(2):
        backend.grid(kernel, 5, 40)(np.arange(200) * 7)
        lines = [tuple(map(int, line.split())) for line in capsys.readouterr().out.splitlines()]
        assert sorted(lines, key=lambda line: line[0]) == [
            (i, k, 7 * i) for i in range(200) for k in range(i % 3)
        ]


def test_what_was_printed_before_a_fault_is_shown(backend, capsys):
    @ib.kernel
    def kernel(a, k):
        print("reading", k)
        print("got", a[k])

    with out_of_bounds("a[k]", 9, (2,)):
        backend.forall(kernel, 1)(np.zeros(2), 9)
    assert capsys.readouterr().out == "reading 9\n"


def test_a_flood_of_prints_is_cut_short_without_a_fault(device, capsys):
    @ib.kernel
    def kernel(out):
        i = ib.global_id()
        print(i, i, i, i, i, i, i, i, i, i, i, i, i, i, i)
        out[i] = 1

    out = ib.zeros(200_000, np.uint8, device)
    kernel.forall(len(out))(out)
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line[0].isdigit()]
    assert 30_000 < len(lines) < len(out)
    assert all(line == line[:1] * 15 for line in lines)
    assert out.numpy().all()


def test_assert_faults_only_when_false(backend):
    @ib.kernel
    def kernel(a):
        assert a[ib.global_id()] >= 0

    a = np.arange(50)
    backend.forall(kernel, 50)(a)
    a[33] = -1
    with raises_at(ib.AssertError, "assert a[ib.global_id()] >= 0", "thread 33") as caught:
        backend.forall(kernel, 50)(a)
    assert isinstance(caught.value, AssertionError)
    assert isinstance(caught.value, ib.Fault)


def test_an_assert_message_holds_run_time_values(backend):
    @ib.kernel
    def kernel(a, n, big):
        assert n > 0, f"{n} of {a[0]:.2f}, {big:x}, {n < 0}"

    with pytest.raises(ib.AssertError, match=r"-3 of 1\.50, ffffffffffffffff, True"):
        backend.forall(kernel, 1)(np.float32([1.5]), np.int8(-3), np.uint64(2**64 - 1))


def test_an_assert_message_is_evaluated_only_on_failure(backend):
    @ib.kernel
    def kernel(out, a, k):
        assert k >= len(a), f"found {a[k]}"
        out[0] = 1

    out = np.zeros(1)
    backend.forall(kernel, 1)(out, np.array([4, 5]), 2)
    assert out[0] == 1
    with pytest.raises(ib.AssertError, match="found 5"):
        backend.forall(kernel, 1)(out, np.array([4, 5]), 1)


def test_python_dash_o_removes_no_check(tmp_path):
    script = """
        import numpy as np
        import inbounds as ib

        @ib.kernel
        def kernel(a, k):
            assert k != 0
            a[k] = 1

        for k in (0, 5, 2**70):
            try:
                kernel.forall(1)(np.zeros(2), k)
            except ib.Error as error:
                print(type(error).__name__)
    """
    assert run_script(tmp_path, script, "-O").stdout.split() == ["AssertError", "BoundsError", "LaunchError"]
