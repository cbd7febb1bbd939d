"""The quick mode: `run.py` says what each program goes through."""

from collections import Counter

import pytest

from differential import reach, trial

# The hard cases that the quick run of each family must reach on the CPU. Scalar code has all the others.
OF_VIEWS = {"chain of four views", "empty view with a huge extent", "empty argument with a huge extent"}
OF_LONG_ARRAYS = {"vectorised at level 3", "several threads"}


@pytest.fixture(autouse=True)
def cpu_kernels_assemble(assembler):
    """Assembling them all for a GPU would take longer than the rest together."""
    yield
    del assembler.pending[10:]
    assembler.assemble_pending()


def totals(device, family, seeds, launches):
    counts = sum((trial.run(seed, device, family, launches) for seed in seeds), Counter())
    assert counts["native"] > counts["distinct"] > launches * len(seeds) / 2
    return counts


def assert_reaches(device, counts, kinds):
    assert 0.35 < counts["faults"] / counts["distinct"] < 0.65
    if device == "cpu":  # A GPU gets fewer programs, and some kinds never.
        assert {kind for kind in kinds if not counts[kind]} == set()


def test_every_policy_agrees_with_the_interpreter(device):
    counts = totals(device, "scalar", range(140 if device == "cpu" else 60), 8)

    assert_reaches(device, counts, set(reach.KINDS) - OF_VIEWS - OF_LONG_ARRAYS)
    fates = {fate: counts[fate] for fate in ("proved", "at launch", "hoisted", "in place")}
    assert min(fates.values()) > (0.04 if device == "cpu" else 0) * sum(fates.values()), fates


def test_iterators_and_slice_assignments_agree_with_the_interpreter(device):
    counts = totals(device, "python", range(10), 6)

    assert 0 < counts["faults"] < counts["distinct"]


def test_functions_of_python_and_numpy_agree_with_the_interpreter_and_with_python(device):
    counts = totals(device, "numpy", range(4 if device == "cpu" else 30), 4)

    assert 0 < counts["faults"] < counts["distinct"] == counts["modelled"]


def test_chains_of_views_agree_with_the_interpreter_and_with_python(device):
    counts = totals(device, "views", range(30 if device == "cpu" else 15), 16)

    assert_reaches(device, counts, OF_VIEWS)
    assert counts["modelled"] == counts["distinct"]


def test_loops_over_long_arrays_agree_with_the_interpreter_and_with_numpy(device):
    counts = totals(device, "long", range(8), 16 if device == "cpu" else 4)

    assert_reaches(device, counts, OF_LONG_ARRAYS)
    assert counts["modelled"]


@pytest.mark.parametrize("batch", range(3))
def test_tile_code_agrees_with_the_interpreter_and_with_numpy(device, batch, assembler):
    counts = totals(device, "tiles", range(3 * batch, 3 * batch + 3), 4)
    del assembler.pending[2:]

    assert 0 < counts["faults"] < counts["distinct"] == counts["modelled"]
    assert counts["watched"]


def test_gathers_scans_and_prints_of_tiles_agree_with_the_interpreter_and_with_numpy(device):
    counts = totals(
        device, "tile_ops", (22, 157, 728) if device == "cpu" else (22, 157, 411, 728, 738, 890), 3
    )

    assert counts["faults"] < counts["distinct"] == counts["modelled"]
