"""The policies, the settings that change them, `strict=True` and `ib.require`."""

import numpy as np
import pytest
from harness import BACKENDS, assert_same, out_of_bounds, raises_at, refused, run_script

import inbounds as ib


def segments(out, bounds, values, x):
    r = ib.global_id()
    if r < len(out):
        total = 0
        for j in range(bounds[r]):
            total += x[values[j]]
        out[r] = total


def arguments():
    return np.zeros(3, np.int64), np.array([0, 2, 4]), np.array([2, 0, 1, 2]), np.array([1, 10, 100])


def counts(kernel):
    report = kernel.forall(4).explain(*arguments())
    return report.proved, report.at_launch, report.hoisted, report.in_place


CONFIGURATIONS = [
    ({}, {}, (1, 1, 1, 1)),
    ({"checks": "debug"}, {}, (1, 1, 0, 2)),
    ({"checks": "in_place"}, {}, (0, 0, 0, 4)),
    ({"checks": "in_place"}, {"checks": "release"}, (1, 1, 1, 1)),
    ({}, {"checks": "in_place"}, (0, 0, 0, 4)),
    ({}, {"hoist": False}, (1, 1, 0, 2)),
    ({}, {"launch_checks": False}, (1, 0, 1, 2)),
    ({}, {"optimize": False}, (1, 1, 1, 1)),
    *(({"opt_level": level}, {}, (1, 1, 1, 1)) for level in (0, 1, 2)),
    *(({option: True}, {}, (1, 1, 1, 1)) for option in ("lineinfo", "debug", "sanitize")),
]


@pytest.mark.parametrize(("options", "settings", "expected"), CONFIGURATIONS, ids=str)
def test_fates_change_and_verdicts_do_not(device, options, settings, expected):
    kernel = ib.kernel(segments, **options)
    launch, (out, bounds, values, x) = BACKENDS[device].forall(kernel, 4), arguments()
    with ib.settings.override(**settings):
        assert counts(kernel) == expected
        launch(out, bounds, values, x)
        assert_same(out, [0, 101, 211])
        with out_of_bounds("bounds[r]", 2, (2,)):
            launch(out, bounds[:2], values, x)
        with out_of_bounds("values[j]", 3, (3,)):
            launch(out, bounds, values[:3], x)
        with out_of_bounds("x[values[j]]", 2, (2,)):
            launch(out, bounds, values, x[:2])


def test_one_kernel_follows_the_settings_from_launch_to_launch():
    kernel = ib.kernel(segments)
    for _, settings, expected in (c for c in CONFIGURATIONS * 2 if not c[0]):
        with ib.settings.override(**settings):
            assert counts(kernel) == expected


def test_settings_come_from_the_environment(tmp_path):
    script = """
        import numpy as np
        import inbounds as ib

        @ib.kernel(checks="in_place")
        def prefix(a, lengths):
            for j in range(lengths[0]):
                a[j] = j // 3

        arguments = np.zeros(4), np.array([4])
        report = prefix.forall(1).explain(*arguments)
        prefix.forall(1)(*arguments)
        print(report.at_launch, report.hoisted, report.in_place, ib.settings.optimize)
    """
    dump, environment = tmp_path / "dump", {"INBOUNDS_CHECKS": "Release", "INBOUNDS_CACHE": "0"}
    result = run_script(tmp_path, script, **environment, INBOUNDS_HOIST="off", INBOUNDS_DUMP=str(dump))
    assert result.stdout.split() == ["1", "0", "1", "True"]
    assert {path.name.partition(".")[2] for path in dump.glob("prefix-*")} >= {"ir", "placed.ir", "ll"}
    result = run_script(tmp_path, script, **environment, INBOUNDS_LAUNCH_CHECKS="0", INBOUNDS_OPTIMIZE="no")
    assert result.stdout.split() == ["0", "1", "1", "False"]


@pytest.mark.parametrize(
    "options",
    [{"checks": "none"}, {"checks": None}, {"opt_level": 4}, {"strict": "yes"}, {"unchecked": True}],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ib.Error, match=f"`{next(iter(options))}`"):
        ib.kernel(segments, **options)


def test_no_setting_turns_checks_off():
    with pytest.raises(ib.Error, match="release, debug or in_place"), ib.settings.override(checks="0"):
        pytest.fail("it was accepted")


@pytest.mark.parametrize("policy", ["release", "debug", "in_place"])
class TestUnderEveryPolicy:
    def test_strict_refuses_a_check_that_would_stay(self, policy):
        @ib.kernel(strict=True, checks=policy)
        def gather(out, source, index):
            out[0] = source[index[0]]

        with refused("source[index[0]]", r"(?s)is strict.*loaded from memory.*if 0 <= i < len\(source\)"):
            gather.forall(1)(np.zeros(1), np.zeros(1), np.zeros(1, int))

    def test_strict_refuses_a_hoisted_check(self, policy):
        with refused("values[j]", "can only be hoisted"):
            ib.kernel(segments, strict=True, checks=policy).forall(4)(*arguments())

    def test_strict_refuses_a_launch_even_if_the_access_is_guarded(self, policy, device):
        @ib.kernel(strict=True, checks=policy)
        def kernel(out, a, flags):
            i = ib.global_id()
            out[i] = a[i] if flags[i] else 7

        out, flags = np.zeros(4, int), np.zeros(4, bool)
        with pytest.raises(ib.LaunchError, match=r"(?s)is strict.*len\(a\) = 3.*a\[i\]"):
            BACKENDS[device].forall(kernel, 4)(out, np.zeros(3, int), flags)
        assert not out.any()
        BACKENDS[device].forall(kernel, 0)(out[:0], np.zeros(0, int), flags)
        BACKENDS[device].forall(kernel, 4)(out, np.zeros(4, int), flags)
        assert_same(out, [7] * 4)

    def test_strict_leaves_an_assert_in_the_kernel(self, policy):
        @ib.kernel(strict=True, checks=policy)
        def kernel(a):
            assert a[0] > 0

        with raises_at(ib.AssertError, "a[0] > 0"):
            kernel.forall(1)(np.zeros(1))

    def test_every_launch_verifies_a_requirement(self, policy, backend):
        @ib.kernel(checks=policy)
        def add(a, b, n):
            ib.require(len(a) == len(b) and 0 <= n <= len(a))
            for i in range(n):
                a[i] += b[i]

        a = np.zeros(4, int)
        for _ in range(2):
            for threads, length, n in [(1, 3, 3), (1, 4, 5), (1, 4, -1), (0, 5, 0)]:
                with pytest.raises(ib.LaunchError, match=rf"requires `len\(a\) == len\(b\) and .*n = {n}"):
                    backend.forall(add, threads)(a, np.ones(length, int), n)
            backend.forall(add, 1)(a, np.ones(4, int), 3)
        assert_same(a, [2, 2, 2, 0])


def test_a_requirement_is_verified_with_launch_checks_off():
    @ib.kernel
    def kernel(a):
        ib.require(len(a) >= ib.grid_size())
        a[ib.block_id()] = 1

    with ib.settings.override(launch_checks=False):
        assert kernel[4, 1].explain(np.zeros(4)).proved == 1
        with pytest.raises(ib.LaunchError, match=r"grid_size\(0\) = 5"):
            kernel[5, 1](np.zeros(4))


def test_a_requirement_in_a_helper_proves_the_callers_checks():
    @ib.function
    def same_length(a, b):
        ib.require(len(a) == len(b))

    @ib.kernel
    def kernel(a, b):
        same_length(a, b[1:])
        for i in range(len(a)):
            a[i] = b[i + 1]

    assert [entry.fate for entry in kernel.forall(1).explain(np.zeros(3), np.zeros(4)).checks][-2:] == [
        "proved"
    ] * 2
    with pytest.raises(ib.LaunchError, match="requires"):
        kernel.forall(1)(np.zeros(3), np.zeros(3))


def on_a_load(a):
    ib.require(a[0] > 0)


def on_a_thread(a):
    ib.require(ib.global_id() < len(a))


def in_a_branch(a):
    if len(a) > 1:
        ib.require(len(a) > 2)


def after_an_exit(a):
    if len(a) == 0:
        return
    ib.require(len(a) > 2)


def in_a_loop(a):
    for _ in range(len(a)):
        ib.require(len(a) > 2)


@pytest.mark.parametrize("function", [on_a_load, on_a_thread, in_a_branch, after_an_exit, in_a_loop])
def test_a_requirement_that_a_launch_cannot_verify_is_refused(function):
    with pytest.raises(
        ib.CompileError, match=r"`ib\.require` (takes a condition on shapes|holds for the whole)"
    ):
        ib.kernel(function).forall(1)(np.ones(4))
