"""What the options and the prover's ranges do to the PTX."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import inbounds as ib


def ptx(function, *arguments, **options):
    return ib.kernel(function, **options)[2, 64].ptx(*arguments)


def instructions(text):
    return re.findall(r"^\s+(?:@!?%p\d+ )?([a-z][\w.]*)", text, re.MULTILINE)


def divisions(text):
    return {name for name in instructions(text) if name.startswith(("div.", "rem."))}


def unflatten(out, width):
    i = ib.global_id()
    if i < len(out) and width > 0:
        out[i] = i // width + i % width


OUT = np.zeros(128, np.int32)


def test_small_indices_are_divided_in_32_bits_without_signs():
    found = divisions(ptx(unflatten, OUT, 7))
    assert found and found <= {"div.u32", "rem.u32"}


def test_a_large_argument_gets_64_bits():
    def kernel(out, n, width):
        if n >= 0 and width > 0:
            out[0] = n // width

    assert divisions(ptx(kernel, OUT, 2**30, 7)) == {"div.u32"}
    assert "div.u64" in divisions(ptx(kernel, OUT, 2**40, 7))


def test_a_dividend_that_may_be_negative_keeps_its_sign():
    def kernel(out, width):
        out[0] = (ib.global_id() - 5) // width

    assert "div.s32" in divisions(ptx(kernel, OUT, 7))


def test_a_loop_over_a_small_array_counts_in_32_bits():
    def kernel(out):
        for i in range(ib.global_id(), len(out), ib.grid_size() * ib.block_size()):
            out[i] = i

    def wide_comparisons(text):
        return [name for name in instructions(text) if re.fullmatch(r"setp\.\w+\.[sub]64", name)]

    assert not wide_comparisons(ptx(kernel, OUT))
    assert wide_comparisons(ptx(kernel, OUT, checks="in_place"))


def test_optimize_off_skips_our_rewrites():
    with ib.settings.override(optimize=False):
        assert divisions(ptx(unflatten, OUT, 7, opt_level=0)) & {"div.s64", "rem.s64"}
    assert divisions(ptx(unflatten, OUT, 7, opt_level=0)) <= {"div.u32", "rem.u32"}


def test_debug_turns_every_optimiser_off_and_shows_lines():
    with ib.settings.override(optimize=False):
        assert ptx(unflatten, OUT, 7, debug=True) == ptx(unflatten, OUT, 7, opt_level=0, lineinfo=True)
    assert divisions(ptx(unflatten, OUT, 7, debug=True)) & {"div.s64", "rem.s64"}


def test_the_level_is_3_unless_the_policy_is_debug():
    def with_options(**options):
        return ptx(unflatten, OUT, 7, lineinfo=False, **options)

    assert with_options() == with_options(opt_level=3) != with_options(opt_level=0)
    assert with_options(checks="debug") == with_options(opt_level=0)
    assert with_options(checks="debug", opt_level=3) == with_options()


def test_checks_that_move_to_the_launch_leave_no_fault_path():
    def fill(out):
        out[ib.global_id()] = 1

    assert "atom." not in ptx(fill, OUT)
    assert "atom." in ptx(fill, OUT[1:]) and "atom." in ptx(fill, OUT, checks="in_place")


def test_sanitize_assumes_nothing_about_aliasing():
    def copy(out, a):
        out[ib.global_id()] = a[ib.global_id()]

    assert "ld.global.nc" in ptx(copy, OUT, OUT.copy())
    assert "ld.global.nc" not in ptx(copy, OUT, OUT.copy(), sanitize=True)


@pytest.mark.parametrize(
    ("options", "has_lines"),
    [
        ({}, False),
        ({"lineinfo": True}, True),
        ({"checks": "debug"}, True),
        ({"sanitize": True}, True),
        ({"debug": True, "lineinfo": False}, False),
    ],
    ids=str,
)
def test_which_options_give_source_lines(options, has_lines):
    assert (".loc" in ptx(unflatten, OUT, 7, **options).split()) == has_lines


@pytest.mark.parametrize("folder", ["plain", 'with "quotes", é and \\'])
def test_a_helper_in_another_file_has_its_own_lines(tmp_path, assembler, folder):
    path = tmp_path / folder / "helpers.py"
    path.parent.mkdir()
    path.write_text("import inbounds as ib\n@ib.function\ndef put(a, i):\n    a[i] = i * i\n")
    put = runpy.run_path(str(path))["put"]

    def kernel(out):
        put(out, ib.thread_id())
        out[ib.thread_id() + 64] = 1

    text = ptx(kernel, OUT, lineinfo=True)
    files = {number: Path(name).name for number, name in re.findall(r'\.file\s+(\d+)\s+"(.*)"', text)}
    lines = {(files[number], int(line)) for number, line in re.findall(r"\.loc\s+(\d+)\s+(\d+)", text)}
    assert {("helpers.py", 4), (Path(__file__).name, kernel.__code__.co_firstlineno + 2)} <= lines
    assembler.assemble(text)


def test_a_dump_has_each_stage(tmp_path):
    with ib.settings.override(dump=tmp_path / "new"):
        text = ptx(unflatten, OUT, 7)
    stages = {path.name.partition(".")[2]: path.read_text() for path in tmp_path.glob("new/unflatten-*")}
    assert stages["ptx"] == text and "define" in stages["ll"]
    assert "check" in stages["ir"] and "check" not in stages["placed.ir"]


def test_many_loops_share_one_allowance_for_running_iterations_side_by_side():
    def loads_a_loop(loops):
        def kernel(out, a, index):
            total = 0.0
            for n in ib.unroll(range(loops)):
                for k in range(n, len(index)):
                    total += a[index[k]]
            out[0] = total

        code = ptx(kernel, np.zeros(9), np.zeros(9), np.zeros(9, np.int32), opt_level=0)
        return code.count("ld.global") / loops

    assert loads_a_loop(1) > 2 * loads_a_loop(24)


@pytest.mark.parametrize(
    ("threads", "most", "applies"), [(64, 40, True), (1024, 64, True), (1024, 65, False), (416, 136, False)]
)
def test_a_limit_on_registers_never_exceeds_what_the_block_leaves(threads, most, applies):
    @ib.kernel(max_registers=most)
    def kernel(out):
        out[0] = 1

    assert (f".maxnreg {most}" in kernel[1, threads].ptx(OUT)) == applies
    with pytest.raises(ib.SettingError, match="from 32 to 255"):
        ib.kernel(max_registers=most + 255)
