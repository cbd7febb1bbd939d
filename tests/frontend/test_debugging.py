"""Short tracebacks, kernels that are in no file, and `breakpoint()`."""

import collections
import io
import os
import pdb
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import inbounds as ib


@ib.function
def parse(x):
    return x + int("one")  # The compiler is handling a ValueError when it raises its own error.


@ib.kernel
def broken(out):
    out[0] = parse(1)


@ib.kernel
def overrun(out):
    out[3] = 1


@ib.autotune(threads=(32,))
def tuned(out, threads):
    broken[1, threads](out)


OUT = np.zeros(1, np.int32)
FAILURES = {
    "launch": lambda: broken.forall(1)(OUT),
    "tiled": lambda: broken.tiled()(ib.partition(OUT, (32,))),
    "ptx": lambda: broken.tiled().ptx(ib.partition(OUT, (32,))),
    "explain": lambda: broken[1, 1].explain(OUT),
    "op": lambda: broken[1, 1].op(OUT).sync(),
    "tuned": lambda: tuned(OUT),
    "arguments": lambda: broken.forall(1)(object()),
    "fault": lambda: overrun.forall(1)(OUT),
}


def files_in(error):
    return {Path(frame.filename).name for frame in traceback.extract_tb(error.__traceback__)}


@pytest.mark.parametrize("name", FAILURES)
def test_a_traceback_has_only_the_users_frames(name):
    with pytest.raises(ib.Error) as caught:
        FAILURES[name]()
    assert files_in(caught.value) == {"test_debugging.py"}
    assert caught.value.__context__ is None


def test_the_users_own_exception_stays_the_context_and_the_full_traceback_can_be_had():
    with pytest.raises(ib.CompileError) as caught:
        try:
            raise KeyError("mine")
        except KeyError:
            FAILURES["launch"]()
    assert isinstance(caught.value.__context__, KeyError)
    with ib.settings.override(full_traceback=True), pytest.raises(ib.CompileError) as caught:
        FAILURES["launch"]()
    assert "statements.py" in files_in(caught.value)


# The function of `exec` has the file name, the name and the line of the command's own.
TYPED = """\
def fill(out):
    out[0] = 7

import numpy as np, inbounds as ib
def run(function):
    try:
        ib.kernel(function).forall(1)(out := np.zeros(1, int))
        print("got", out[0])
    except ib.CompileError as error:
        print(error)

run(fill)
exec("def fill(out):\\n    out[0] = 8")
run(fill)
"""


@pytest.mark.parametrize("how", ["command", "repl"])
def test_kernels_that_are_in_no_file(how):
    options, typed = (["-c", TYPED], "") if how == "command" else (["-i"], TYPED)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "INBOUNDS_INTERPRET": "1"}
    done = subprocess.run(
        [sys.executable, *options], input=typed, env=environment, capture_output=True, text=True, check=True
    )
    first, second = done.stdout.splitlines()
    is_kept = how == "command" or sys.version_info >= (3, 13)
    assert ("got 7" if is_kept else "REPL of Python 3.13 or later") in first
    assert "cannot read the source of `fill`" in second


Span = collections.namedtuple("Span", "low high")


@ib.struct
class Point:
    x: ib.i32
    y: ib.f32


@ib.kernel
def inspected(out, data, points, mode: ib.Const):
    i = ib.thread_id()
    scratch = ib.shared(32, ib.i16)
    scratch[i] = i
    ib.barrier()
    junk = ib.local(1, ib.i32)[0]
    tile, backwards, point, stored = ib.tile.arange(32), data[::-1], Point(i, 0.5), points[1]
    narrow, wide, span = i * 0.1, ib.f64(i) / 3, Span(i, data[i] > 1)
    small, one = ib.local(2, ib.bf16), ib.f8e4m3(1.5)
    small[:] = one
    waves, z = ib.local(1, ib.complex64), complex(i, 3)
    waves[0] = z
    total = 0
    for k in range(3):
        total += k
        if i == 2 and k > 0:
            breakpoint()
    out[i] = data[i] * narrow
    _ = junk, tile, backwards, point, stored, wide, span


def inspect():
    out, data = np.zeros(32, np.float32), np.arange(32, dtype=np.float32)
    inspected[1, 32](out, data, np.array([(1, 2), (3, 4)], Point.dtype), "fast")
    return out, data


@pytest.mark.parametrize("setting", ["interpret", "detect_races"])
def test_a_breakpoint_shows_the_variables(monkeypatch, setting):
    monkeypatch.delenv("EVERY_GPU", raising=False)  # No GPU can run this kernel.
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(dict(sys._getframe(1).f_locals)))
    with ib.settings.override(**{setting: True}):
        out, data = inspect()
    assert [(each["i"], each["k"], each["total"]) for each in stops] == [(2, 1, 1), (2, 2, 3)]
    seen = stops[0]
    assert (seen["mode"], seen["point"], seen["span"].high) == ("fast", Point(2, 0.5), True)
    assert (seen["stored"].x, seen["points"][0].y, seen["wide"]) == (3, 2, 2 / 3)
    assert seen["scratch"].tolist() == seen["backwards"][::-1].tolist() == list(range(32))
    assert seen["small"].tolist() == [seen["one"]] * 2 == [1.5, 1.5]
    assert seen["z"] == seen["waves"][0] == 2 + 3j
    assert seen["out"][:3].tolist() == [0, out[1], 0]
    assert repr(seen["tile"]) == "<a (32,) tile of i32>"
    assert seen["__thread__"]["thread_id"] == (2, 0, 0)
    # Looking at a float does not keep it in f64.
    assert out.tolist() == (data * (data * np.float32(0.1))).tolist()


def test_pdb_stops_in_the_kernels_line(monkeypatch):
    shown = io.StringIO()
    commands = io.StringIO("p k, data[i], Span\ncontinue\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=shown, nosigint=True, readrc=False)
    monkeypatch.setattr(sys, "breakpointhook", lambda: debugger.set_trace(sys._getframe(1)))
    with ib.settings.override(interpret=True):
        inspect()
    place, line, printed, *_ = shown.getvalue().splitlines()
    assert __file__ in place and place.endswith(")inspected()")
    assert line == "-> breakpoint()"
    assert printed.startswith("(Pdb) (1, np.float32(2.0), <class")


def test_a_breakpoint_is_refused_outside_the_interpreter(monkeypatch):
    monkeypatch.setattr("inbounds.runtime.compile.specialisation.observers", [])  # It cannot be assembled.
    with pytest.raises(ib.CompileError, match=r"(?s)set INBOUNDS_INTERPRET=1.*breakpoint\(\)\n +\^"):
        inspect()
