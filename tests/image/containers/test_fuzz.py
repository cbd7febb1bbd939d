"""A short, seeded run of the container fuzzer, and tests of its guards, for which this module is a kind."""

import importlib
import os
import signal
import time
from collections import Counter

import numpy as np
import pytest
from image.container_fuzz import running
from image.samples import picture

GROUP = 4


def check(seeds, folder):
    for seed in seeds:
        if seed == 1:
            raise TypeError("no 17")
        if seed == 4:
            np.empty(2 << 30, np.uint8)
        if seed == 8:
            os.kill(os.getpid(), signal.SIGKILL)
        if seed == 9:
            time.sleep(60)
        while seed == 10:
            pass
        if seed == 12:
            started = time.process_time()
            while time.process_time() - started < 0.3:
                pass
    if len(seeds) > 1 and 16 in seeds:
        raise KeyError
    return ["pixels"] * len(seeds)


def test_every_kind_of_failure_is_found_and_blamed_on_its_seed():
    caps = running.Caps(seconds=0.2, processor_patience=1, patience=3)
    reports = list(running.run("image.containers.test_fuzz", range(20), jobs=2, caps=caps))
    found = {each.seed: each.signature for each in reports if isinstance(each, running.Finding)}
    assert found.pop(4).startswith("MemoryError in")
    assert found.pop(16).startswith("only with the next 3 cases, KeyError")
    assert found == {
        1: "TypeError in test_fuzz.py:check: no N",
        8: "it ends with signal 9",
        9: "it hangs or exits",
        10: "it hangs or exits",
        12: "it takes over 0.2 s",
    }
    assert sum(len(each.outcomes) for each in reports if isinstance(each, running.Passed)) == 14


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "library", "cases", "success"),
    [
        ("dicom", "pylibjpeg", 128, "pixels; converted"),
        ("dicomdir", "pydicom", 128, "updated"),
        ("slide", "pydicom", 150, "pixels"),
        ("tar", "PIL", 400, "samples"),
        ("geo", "tifffile", 200, "pixels"),
        ("tiff", "tifffile", 200, "pixels"),
        ("zarr", "zarr", 200, "pixels"),
        ("zarr-read", "zarr", 200, "pixels"),
    ],
)
def test_mutated_containers_give_pixels_or_a_typed_error(tmp_path, kind, library, cases, success):
    pytest.importorskip(library)
    outcomes = Counter(importlib.import_module(running.KINDS[kind]).check(range(cases), tmp_path))
    assert outcomes.total() == cases and len(outcomes) >= 3
    assert cases // 10 < sum(count for outcome, count in outcomes.items() if success in outcome) < cases


def test_the_comparison_with_pydicom_finds_a_wrong_conversion():
    pytest.importorskip("pylibjpeg")
    from image import dicoms
    from image.container_fuzz.dicom_files import compare

    def file(frames, *syntax, **attributes):
        return dicoms.dicom(frames, *syntax, SOPInstanceUID="2.25.2", **attributes)

    frames, htj2k = picture(0, (8, 10))[None], dicoms.uid.HTJ2KLossless
    source = file(frames, PatientID="1")
    assert compare(source, file(frames, htj2k, PatientID="1")) == "pydicom's reading"
    for wrong, message in [
        (file(frames ^ 1, htj2k, PatientID="1"), "the samples differ"),
        (file(frames, htj2k, PatientID="2"), "an element differs"),
        (file(frames, htj2k), "an element is lost"),
    ]:
        with pytest.raises(AssertionError, match=message):
            compare(source, wrong)
