"""A launch sees today's globals, closure values and helpers, however it is made."""

import builtins
import gc
import importlib.util
import itertools
import textwrap
import types
import weakref

import numpy as np
import pytest

import inbounds as ib
from inbounds.runtime.compile import specialisation
from inbounds.runtime.launch.kernel import Launch

pytestmark = pytest.mark.opt_level(0)

STRUCT = "@ib.struct\nclass S:\n    x: ib.i32 = 0\n    "
OBJECT = "class C:\n    "
# What comes before the kernel; an expression that is 1; and a statement with a `?`, to which it sets that.
CHANGES = {
    "global": ("X = 1", "X", "X = ?"),
    "type of a global": ("X = 1", "len(str(X)) // 2 + 1", "X = (1, 1.0)[? - 1]"),
    "sign of zero": ("X = 0.0", "1.5 - math.copysign(0.5, X)", "X = (0.0, -0.0)[? - 1]"),
    "NumPy scalar": ("X = np.int8(0)", "X.dtype.itemsize", "X = (np.int8, np.int16)[? - 1](0)"),
    "table": ("T = ib.table([1])", "T[ib.global_id()]", "T = ib.table([?])"),
    "closure": (
        "def make(x):\n    def put(y):\n        nonlocal x\n        x = y\n"
        "    return ib.function(lambda: x), put\nf, put = make(1)",
        "f()",
        "put(?)",
    ),
    "helper": ("f = ib.function(lambda: 1)", "f()", "f = ib.function(lambda: ?)"),
    "helper's helper": (
        "g = ib.function(lambda: 1)\nf = ib.function(lambda: g())",
        "f()",
        "g = ib.function(lambda: ?)",
    ),
    "helper's global": ("X = 1\nf = ib.function(lambda: X)", "f()", "X = ?"),
    "helper's default": ("L = [1]\nf = ib.function(lambda x=L: x[0])", "f()", "L[0] = ?"),
    "shadowed builtin": (
        "two = ib.function(lambda x: 2)",
        "abs(-1)",
        "globals().update(abs=two) if ? == 2 else globals().pop('abs')",
    ),
    "annotation": (
        "T = ib.u8\n@ib.function\ndef f():\n    x: T = 0\n    return x",
        "f().dtype.itemsize",
        "T = (ib.u8, ib.u16)[? - 1]",
    ),
    "dotted annotation": (
        "c = types.SimpleNamespace(T=ib.u8)\n@ib.function\ndef f():\n    x: c.T = 0\n    return x",
        "f().dtype.itemsize",
        "c.T = (ib.u8, ib.u16)[? - 1]",
    ),
    "computed annotation": (
        "T = [ib.u8]\n@ib.function\ndef f():\n    x: T[0] = 0\n    return x",
        "f().dtype.itemsize",
        "T[0] = (ib.u8, ib.u16)[? - 1]",
    ),
    "module's attribute": ("m = types.ModuleType('m')\nm.X = 1", "m.X", "m.X = ?"),
    "object's attribute": ("c = types.SimpleNamespace(d=types.SimpleNamespace(x=1))", "c.d.x", "c.d.x = ?"),
    "object": ("c = types.SimpleNamespace(x=1)", "c.x", "c = types.SimpleNamespace(x=?)"),
    "class's attribute": (OBJECT + "x = 1\nc = C()", "c.x", "C.x = ?"),
    "missing attribute": (
        OBJECT + "pass",
        "getattr(C, 'x', 1)",
        "setattr(C, 'x', 2) if ? == 2 else delattr(C, 'x')",
    ),
    "property": (OBJECT + "p = property(lambda _: [X / 1])\nc = C()\nX = 1", "c.p[0]", "X = ?"),
    "operator": (OBJECT + "__getitem__ = lambda *_: X / 1\nc = C()\nX = 1", "c[0]", "X = ?"),
    "operator's object": (OBJECT + "__getitem__ = lambda *_: C\n    x = 1\nc = C()", "c[0].x", "C.x = ?"),
    "truth": (OBJECT + "__bool__ = lambda _: X == 2\nc = C()\nX = 1", "2 if c else 1", "X = ?"),
    "index": (OBJECT + "__index__ = lambda _: X\nc = C()\nX = 1", "(0, 1, 2)[c]", "X = ?"),
    "item of a list": ("X = (0, [0, [1]])", "X[1][1][0]", "X[1][1][0] = ?"),
    "length of a list": ("X = [0]", "len(X)", "X[:] = [0] * ?"),
    "entry of a dict": ("X = {'a': {0: [1]}}", "X['a'][0][0]", "X['a'][0] = [?]"),
    "entry under a dtype": ("X = {ib.u8: 1}", "X[ib.u8]", "X[ib.u8] = ?"),
    "key of a dict": ("X = {'1': 0}", "2 if '2' in X else 1", "X.clear(); X['?'] = 0"),
    "keys of a dict": ("X = {1: 0}", "max(X)", "X.clear(); X[?] = 0"),
    "truth of a dict": ("X = {}", "2 if X else 1", "X.update(a=0) if ? == 2 else X.clear()"),
    "ordered dict": ("X = collections.OrderedDict(a=1)", "X['a']", "X['a'] = ?"),
    "set": ("X = {1}", "2 if 2 in X else 1", "X.clear(); X.add(?)"),
    "array's contents": ("X = np.ones(2, int)", "max(X)", "X[0] = ?"),
    "array's length": ("X = np.ones(1)", "len(X)", "X = np.ones(?)"),
    "struct": (STRUCT + "K = 1", "S().K", STRUCT + "K = ?"),
    "struct's constant": (STRUCT + "K = 1", "S().K", "S.K = ?"),
    "struct's method": (STRUCT + "f = lambda _: 1", "S().f()", "S.f = lambda _: ?"),
    "struct's class method": (
        STRUCT + "f = classmethod(lambda _: 1)",
        "S.f()",
        "S.f = classmethod(lambda _: ?)",
    ),
    "struct's property": (STRUCT + "p = property(lambda _: 1)", "S().p", "S.p = property(lambda _: ?)"),
    "enum": ("E = enum.IntEnum('E', {'A': 1})", "E.A + 0", "E = enum.IntEnum('E', {'A': ?})"),
}


@pytest.fixture(autouse=True)
def cpu_kernels_assemble(assembler):
    """These kernels are not about code generation."""
    yield
    assembler.pending.clear()


@pytest.fixture
def notebook(tmp_path):
    """Makes a module, and a function that runs a cell in it."""
    numbers = itertools.count()

    def notebook(before, expression):
        def run(cell):
            path = tmp_path / f"cell_{next(numbers)}.py"
            path.write_text(textwrap.dedent(cell) + "\n")
            importlib.util.spec_from_file_location("notebook", path).loader.exec_module(module)

        module = types.ModuleType("notebook")
        run(f"import collections, enum, math, types, numpy as np, inbounds as ib\n{before}")
        run(f"@ib.kernel(opt_level=0)\ndef kernel(out):\n    out[0] = {expression}")
        return module, run

    return notebook


@pytest.fixture
def general(monkeypatch):
    """An item for each launch that takes the general path."""
    taken, submit = [], Launch._submit
    monkeypatch.setattr(Launch, "_submit", lambda *args: taken.append(None) or submit(*args))
    return taken


def result(kernel, dtype=np.float64, device="cpu"):
    kernel.forall(1)(out := ib.zeros(1, dtype, device))
    return out.numpy()[0]


def compiles(work):
    with ib.profile() as profile:
        work()
    return sum(row.calls for row in profile.rows if row.name == "front end")


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect_at_the_next_launch(notebook, general, name):
    before, expression, change = CHANGES[name]
    for _ in ("compiled", "from the cache"):
        module, run = notebook(before, expression)
        general.clear()
        assert [result(module.kernel) for _ in range(4)] == [1] * 4
        assert len(general) == 2
        for number in (2, 1, 2):
            run(change.replace("?", str(number)))
            assert [result(module.kernel) for _ in range(3)] == [number] * 3


def test_every_signature_and_every_way_to_launch(notebook, device):
    module, _ = notebook("X = 1", "X")
    out = ib.zeros(1, np.int32, device)
    later = module.kernel.forall(1).op(out)
    tuned = ib.autotune(threads=(1,))(lambda out, threads: module.kernel[1, threads](out))
    for module.X in (1, 1, 1, 2, 3, 1):
        assert [result(module.kernel, dtype, device) for dtype in (np.int8, np.float32)] == [module.X] * 2
        for launch in later.sync, lambda: tuned(out):
            ib.copy(out, np.zeros(1, np.int32))
            launch()
            assert out.numpy()[0] == module.X


def test_a_constant_argument_that_changes_in_place():
    @ib.kernel(opt_level=0)
    def kernel(out, options: ib.Const, helper):
        out[0] = options.scale * helper()

    class Options:
        pass

    out, options, helper = np.zeros(1), Options(), ib.function(lambda: factor)
    for options.scale, factor in [(2, 1)] * 3 + [(3, 1)] * 3 + [(3, 5)]:
        kernel.forall(1)(out, options, helper)
        assert out[0] == options.scale * factor


def test_a_name_that_is_deleted_or_a_new_builtin(notebook, monkeypatch):
    module, _ = notebook("SOME_NAME = 1", "SOME_NAME")
    assert [result(module.kernel) for _ in range(3)] == [1] * 3
    del module.SOME_NAME
    with pytest.raises(ib.CompileError, match="`SOME_NAME` is not defined"):
        result(module.kernel)
    for number in (2, 2, 2, 3):
        monkeypatch.setattr(builtins, "SOME_NAME", number, raising=False)
        assert result(module.kernel) == number


def test_launch_tests_follow_a_global(notebook):
    module, run = notebook("", "0")
    run("AT = 0\n@ib.kernel\ndef kernel(out):\n    out[AT] = 1")
    assert [result(module.kernel) for _ in range(3)] == [1] * 3
    module.AT = 1
    with pytest.raises(ib.BoundsError):
        result(module.kernel)


def test_a_fault_names_the_cell_that_was_run_last(notebook):
    cell = "@ib.function\ndef peek(a):\n    return a[1]"
    module, run = notebook(cell, "peek(out)")
    for _ in range(2):
        run(cell)
        with pytest.raises(ib.BoundsError) as caught:
            result(module.kernel)
        assert caught.value.filename == module.peek.python.__code__.co_filename


def test_a_graph_keeps_what_it_recorded_until_it_is_updated(notebook, device):
    module, _ = notebook("X = 1", "X")
    out = ib.zeros(1, np.int32, device)
    with ib.graph(device) as graph:
        module.kernel.forall(1)(out)
    module.X = 2
    assert result(module.kernel, np.int32, device) == 2
    graph.launch().sync()
    assert out.numpy()[0] == 1
    graph.launches[0].update(out)
    graph.launch().sync()
    assert out.numpy()[0] == 2


@pytest.mark.parametrize("name", ["global", "item of a list", "object", "table", "operator"])
def test_going_back_and_forth_compiles_each_version_once(notebook, name):
    before, expression, change = CHANGES[name]
    module, run = notebook(before, expression)

    def alternate():
        for number in (1, 2) * 10:
            run(change.replace("?", str(number)))
            assert result(module.kernel) == number

    with ib.settings.override(cache=False):
        assert compiles(alternate) == 2


def test_what_the_kernel_did_not_read_may_change(notebook, general):
    module, _ = notebook("X = {'scale': 2}\nA = np.zeros(3)", "X['scale'] * len(A) * A.ndim")
    for module.step in range(6):
        module.X["step"] = module.A[0] = module.step
        assert result(module.kernel) == 6
    assert len(general) == 2


def test_old_versions_and_dropped_kernels_are_freed(notebook, monkeypatch):
    watches = []
    monkeypatch.setattr(specialisation, "observers", [lambda code: watches.append(weakref.ref(code))])
    module, _ = notebook("", "X")
    for module.X in range(12):
        assert [result(module.kernel) for _ in range(3)] == [module.X] * 3
    gc.collect()
    assert [watch() is not None for watch in watches] == [False] * 4 + [True] * 8
    del module.kernel
    gc.collect()
    assert not any(watch() for watch in watches)


def test_a_launch_reads_no_name_of_inbounds_again():
    @ib.kernel
    def kernel(out):
        out[ib.thread_id()] = ib.kernels.block_scan(ib.i32(1))[0]

    kernel[1, 32](out := np.zeros(32, np.int32))
    ((analysed,),) = kernel._analysed.values()
    assert out.tolist() == list(range(32))
    assert [key for _, _, key, _ in analysed.dependencies.bindings.lookups.values()] == ["ib"]
