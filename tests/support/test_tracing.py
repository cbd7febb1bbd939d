"""Spans, as a table, a timeline, lines on stderr and NVTX ranges."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import DELAY, fill_late
from image.peers import htj2k

import inbounds as ib
from inbounds.support import tracing


def work(device):
    a = ib.zeros(4, np.int32, device)
    with ib.span("outer"):
        for _ in range(3):
            with ib.span("inner"):
                fill_late.forall(4)(a, 1, DELAY // 64)
        ib.copy(a[:2], a[2:])


def test_a_profile_nests_and_counts(device):
    work(device)
    with ib.profile() as profile:
        work(device)
    work(device)
    rows = profile.rows
    assert [(row.path, row.kind, row.calls) for row in rows] == [
        (("outer",), "span", 1),
        (("outer", "inner"), "span", 3),
        (("outer", "inner", "fill_late"), "launch", 3),
        (("outer", "copy"), "copy", 1),
    ]
    assert rows[0].seconds >= rows[1].seconds >= rows[2].seconds > 0
    if device == "cpu":
        assert {row.gpu_seconds for row in rows} == {None}
    else:
        assert rows[0].gpu_seconds > rows[1].gpu_seconds == pytest.approx(rows[2].gpu_seconds)
    assert re.search(r"^    fill_late +3 +\d+\.\d{3}", str(profile), re.MULTILINE)


def test_every_phase_of_a_compile_is_timed():
    @ib.kernel
    def new(out):
        out[0] = 1

    with ib.settings.override(cache=False), ib.profile() as profile:
        new.forall(1)(np.zeros(1))
    assert [row.name for row in profile.rows] == [
        *("analyse new", "look up", "front end", "uniformity", "prover"),
        *("compile new for cpu", "placement", "lowering", "LLVM", "load", "new"),
    ]


def test_the_timeline_has_a_track_for_each_thread_and_stream(device, tmp_path):
    work(device)
    with ib.profile() as profile, ThreadPoolExecutor(1) as pool:
        work(device)
        pool.submit(work, device).result()
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    launches = [event for event in events if event["name"] == "fill_late"]
    assert len(tracks) == len({event["tid"] for event in launches}) == (2 if device == "cpu" else 3)
    outer = next(event for event in events if event["name"] == "outer")
    assert (
        outer["ts"]
        <= launches[0]["ts"]
        <= launches[0]["ts"] + launches[0]["dur"]
        <= outer["ts"] + outer["dur"]
    )


def test_an_exception_ends_its_spans():
    with ib.profile() as profile:
        with pytest.raises(KeyError), ib.span("failing"):
            raise KeyError
        with ib.span("next"):
            pass
    assert [row.path for row in profile.rows] == [("failing",), ("next",)]
    with pytest.raises(TypeError, match="string"):
        ib.span(1)


def test_trace_prints_a_tree(device, capsys):
    work(device)
    assert capsys.readouterr().err == ""
    with ib.settings.override(trace=True):
        work(device)
    gpu = r", [\d.]+ ms on the GPU" if device != "cpu" else ""
    names = re.findall(rf"^inbounds: ( *\w+): [\d.]+ ms{gpu}$", capsys.readouterr().err, re.MULTILINE)
    assert names == ["outer", *["  inner", "    fill_late"] * 3, "  copy"]


def test_nvtx_ranges_are_named_and_balanced(device, monkeypatch):
    nvtx, calls = pytest.importorskip("nvtx"), []
    work(device)
    with ib.settings.override(nvtx=True):
        work(device)
        monkeypatch.setattr(nvtx, "push_range", lambda name, domain: calls.append(name))
        monkeypatch.setattr(nvtx, "pop_range", lambda domain: calls.append(")"))
        work(device)
    assert calls == ["outer", *["inner", "fill_late", ")", ")"] * 3, "copy", ")", ")"]


def test_nvtx_without_its_package_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvtx", None)
    tracing._nvtx.cache_clear()
    with ib.settings.override(nvtx=True), pytest.raises(ib.SettingError, match="pip install nvtx"):
        ib.span("name")


def test_the_decoders_stages_are_spans(device):
    data = htj2k(np.zeros((70, 90, 3), np.uint8), levels=3)
    with ib.profile() as profile:
        ib.image.decode(data, device)
    stages = [row.name for row in profile.rows if row.kind == "span"]
    assert stages == ["headers", "packets", "code-blocks", *(f"wavelet level {n}" for n in (3, 2, 1))]
