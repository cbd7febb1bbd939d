"""A seeded part of the audit of whole programs. `run.py` has the rest."""

import numpy as np
import pytest
from differential.families import FAMILIES
from differential.internals import Prepared

import inbounds as ib
from audit import workloads
from audit.auditor import audit
from audit.places import audit_with_places
from inbounds import kernels


def assert_confirmed(plans, audit=audit):
    obligations = [each for plan in plans if plan for each in audit(plan)]
    assert any(each.kind == "check" for each in obligations)
    assert not [str(each) for each in obligations if each.verdict]


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "tile_ops"])
def test_random_programs(family):
    assert_confirmed(workloads.random_plan(family, seed) for seed in range(1 if family == "numpy" else 4))


def test_a_random_program_of_tiles_with_its_places_in_shared_memory():
    assert_confirmed([workloads.random_plan("tile_ops", 0)], audit_with_places)


def test_the_librarys_smallest_kernels_and_that_the_long_run_reaches_all():
    found = workloads.library()
    assert workloads.unreached(kernels, found) == []
    plans = {each.function.python: each.plan for each in found}.values()
    assert_confirmed(sorted(plans, key=lambda plan: len(plan.findings.values))[:8])


def test_a_view_that_a_loop_carries():
    @ib.kernel
    def kernel(a, counts):
        line = a[: counts[0]]
        while len(line):
            count = min(len(line), counts[len(line)])
            for k in range(len(line[:count])):
                line[k] = 1
            line = line[count:]

    with ib.settings.override(cache=False):
        assert_confirmed([Prepared(kernel.forall(1), (np.zeros(3), np.zeros(3, np.int64))).analysed.plan])


def test_the_end_of_a_slice_that_a_loop_carries_is_no_extent():
    @ib.kernel
    def kernel(out, a):
        end = 0
        for k in range(len(out)):
            out[k] = len(a[k:end])
            end += int(a[k])

    with ib.settings.override(cache=False):
        assert_confirmed([Prepared(kernel.forall(1), (np.zeros(3), np.zeros(3, np.int64))).analysed.plan])
