"""A kernel is found again exactly when all that its compile read is the same (traps 38, 44 and 45)."""

import shutil
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import frames, out_of_bounds, run_script

import inbounds as ib
from inbounds.codegen.cpu import native
from inbounds.runtime.backends.cuda import modules
from inbounds.runtime.backends.cuda.device import gpu
from inbounds.runtime.backends.cuda.target import PtxTarget
from inbounds.runtime.cache import store
from inbounds.runtime.cache.bindings import Bindings
from inbounds.runtime.compile import specialisation

pytestmark = pytest.mark.opt_level(0)

STRUCT = "@ib.struct\nclass S:\n    x: "
# What comes before the kernel, with a `?` that is 1 and then 2, and an expression that comes to the same.
INPUTS = {
    "own source": ("", "?"),
    "global": ("X = ?", "X"),
    "shadowed builtin": ("if ? == 2:\n    abs = ib.function(lambda x: 2)", "abs(-1)"),
    "float or int": ("X = (1, 1.0)[? - 1]", "1 if str(X) == '1' else 2"),
    "signed zero": ("import math\nX = (0.0, -0.0)[? - 1]", "1.5 - math.copysign(0.5, X)"),
    "NumPy scalar": ("X = (np.int8, np.int16)[? - 1](0)", "X.dtype.itemsize"),
    "list": ("X = [0, [?]]", "X[1][0]"),
    "dict": ("X = {'k': ?}", "X['k']"),
    "set": ("X = {'a', 'b', 'c' * ?}", "1 if 'c' in X else 2"),
    "table": ("T = ib.table([0] * 5000 + [?] + [0] * 5000)", "T[5000 + ib.global_id()]"),
    "indirect helper": (
        "@ib.function\ndef inner():\n    return ?\n@ib.function\ndef outer():\n    return inner()",
        "outer()",
    ),
    "helper's default": ("X = ?\n@ib.function\ndef f(x=X):\n    return x", "f()"),
    "annotation": (
        "T = (ib.u8, ib.u16)[? - 1]\n@ib.function\ndef f(x: T):\n    return x",
        "f(0).dtype.itemsize",
    ),
    "local annotation": (
        "T = (ib.u8, ib.u16)[? - 1]\n@ib.function\ndef f():\n    x: T = 0\n    return x",
        "f().dtype.itemsize",
    ),
    "closure": ("def make(x):\n    return ib.function(lambda: x)\nf = make(?)", "f()"),
    "identity": ("A = object()\nB = (A, object())[? - 1]", "1 if A is B else 2"),
    "struct's field": (STRUCT + "(ib.u8, ib.u16)[? - 1]", "S(0).x.dtype.itemsize"),
    "struct's default": (STRUCT + "ib.i32 = ?", "S().x"),
    "struct's method": (STRUCT + "ib.i32\n    def f(self):\n        return ?", "S(0).f()"),
    "struct's post-init": (STRUCT + "ib.i32\n    def __post_init__(self):\n        self.x = ?", "S(0).x"),
    "struct's new post-init": (
        STRUCT + "ib.i32\n    if ? == 2:\n        def __post_init__(self):\n            self.x = 2",
        "S(1).x",
    ),
    "struct's property": (STRUCT + "ib.i32\n    p = property(lambda self: ?)", "S(0).p"),
    "struct's constant": (STRUCT + "ib.i32\n    K = ?", "S(0).K"),
    "module": ("m = types.ModuleType('m')\nm.n = types.ModuleType('n')\nm.n.X = ?", "m.n.X"),
    "object": ("class C:\n    p = property(lambda self: X)\nc = C()\nX = ?", "c.p"),
    "missing attribute": ("class C: ...\nif ? == 2:\n    C.x = 2", "getattr(C, 'x', 1)"),
    "truth": ("class C:\n    __bool__ = lambda self: ? == 2\nc = C()", "2 if c else 1"),
    "class without a module": ("exec('class C: x = ?', names := {})\nC = names['C']", "C.x"),
    "enum": ("class E(enum.IntEnum):\n    A = ?", "E['A'] + 0"),
    "member's truth": ("class E(enum.Enum):\n    A = 0\n    __bool__ = lambda _: ? == 2", "2 if E.A else 1"),
    "member's dtype": (
        "class E(enum.Enum):\n    A = 0\n    dtype = property(lambda _: np.dtype('u?'))",
        "ib.local(1, E.A).itemsize",
    ),
    "member's number": (
        "class E(int, enum.Enum):\n    A = 0\n    def __new__(cls, value):\n"
        "        made = int.__new__(cls, ?)\n        made._value_ = value\n        return made",
        "E.A",
    ),
    "tuple's truth": (
        "class N(typing.NamedTuple):\n    x: int\n    __bool__ = lambda _: ? == 2\nn = N(0)",
        "2 if n else 1",
    ),
    "index": ("class C:\n    __index__ = lambda _: ?\nc = C()", "(0, 1, 2)[c]"),
    "named tuple": ("class N(typing.NamedTuple):\n    x: int = ?", "N().x"),
}
# These run the user's own Python at compile time, so nothing can say when they are out of date.
UNKNOWABLE = {
    "operator": ("class C:\n    __getitem__ = lambda self, _: ?\nc = C()", "c[0]"),
    "tuple's property": ("class N(typing.NamedTuple):\n    x: int\n    p = property(lambda _: ?)", "N(0).p"),
    "enum's operator": ("class E(enum.Enum):\n    A = 0\n    __neg__ = lambda _: ?", "-E.A"),
    "operator in `enums.py`": (
        "__name__ = 'enums'\nclass E(enum.Enum):\n    A = 0\n    __neg__ = lambda _: ?",
        "-E.A",
    ),
}


def program(before, expression, number):
    return f"{before}\n@ib.kernel\ndef kernel(out):\n    out[0] = {expression}\n".replace("?", str(number))


@pytest.mark.parametrize("name", [*INPUTS, *UNKNOWABLE])
def test_a_change_is_never_missed(load, phases, name):
    out = np.zeros(1, np.int64)
    for number, is_new in (1, True), (2, True), (1, False), (2, False):
        kernel = load(program(*(INPUTS | UNKNOWABLE)[name], number)).kernel
        assert bool(phases(kernel.forall(1), out)) == (is_new or name in UNKNOWABLE)
        assert out[0] == number


def test_a_global_that_chooses_other_helpers(load, phases):
    before = "X = ?\nf = ib.function(lambda: A)\ng = ib.function(lambda: B)\nA, B = 1, 2"
    out = np.zeros(1)
    for turn, number in enumerate((1, 2, 1, 2)):
        kernel = load(program(before, "f() if X == 1 else g()", number)).kernel
        assert (bool(phases(kernel.forall(1), out)), out[0]) == (turn < 2, number)


GATHER = """
    LIMITS = [100]

    @ib.function
    def fetch(source, i):
        return source[i]

    @ib.kernel
    def kernel(out, source, scale: ib.Const = 1):
        ib.require(len(out) < LIMITS[0])
        i = ib.global_id()
        out[i] = fetch(source, i) * scale * OFFSET
        if i == 50:
            print("half", out[i])

    OFFSET = 1
"""


def gather(module, count=4, device="cpu", length=None, **keywords):
    out = ib.zeros(count, np.int32, device)
    source = ib.to_device(np.ones(length or count, np.int32), device)
    module.kernel.forall(count)(out, source, **keywords)
    return out.numpy()


def test_a_cached_kernel_makes_its_launch_tests_and_names_todays_lines(load, phases, device, capsys):
    """Trap 38: cold, and then warm from another file, further down."""

    def use(module):
        assert gather(module, 60, device).all()
        assert capsys.readouterr().out == "half 1\n"
        with pytest.raises(ib.LaunchError, match=r"requires .*len\(out\) = 100") as refusal:
            gather(module, 100, device)
        with out_of_bounds("source[i]", 3, (3,)) as fault:
            gather(module, 4, device, length=3)
        found = frames(refusal.value) + frames(fault.value)
        assert {frame.filename for frame in found} == {module.__file__}
        lines.append([frame.lineno for frame in found])

    lines = []
    assert phases(use, load(GATHER))
    assert not phases(use, load("\n" * 7 + GATHER))
    assert lines == [[11, 13, 7], [18, 20, 14]]


def test_launch_tests_hold_cold_and_warm_under_python_o(tmp_path):
    """Trap 38."""
    script = (
        "import numpy as np, inbounds as ib\n"
        + textwrap.dedent(GATHER)
        + textwrap.dedent("""
        with ib.profile() as profile:
            for count, length in (100, 100), (4, 3):
                try:
                    kernel.forall(count)(np.zeros(count), np.zeros(length))
                except ib.Error as error:
                    print(type(error).__name__)
        print(any(row.name in ("front end", "LLVM") for row in profile.rows))
    """)
    )
    outputs = [run_script(tmp_path, script, "-O", PYTHONHASHSEED=seed).stdout.split() for seed in "12"]
    assert outputs == [["LaunchError", "BoundsError", compiled] for compiled in ("True", "False")]


def test_keys_do_not_depend_on_the_hash_seed(tmp_path):
    before = "\n".join(INPUTS[name][0] for name in ("set", "enum", "struct's method", "indirect helper"))
    source = program(before, "('c' in X) + E.A + S(0).f() + outer()", 1)
    script = f"import enum, numpy as np, inbounds as ib\n{source}\nkernel.forall(1)(np.zeros(1))"
    listings = []
    for seed in "34":
        run_script(tmp_path, script, PYTHONHASHSEED=seed, INBOUNDS_CACHE_DIR=str(tmp_path / seed))
        listings.append(sorted(path.name for path in (tmp_path / seed).iterdir()))
    assert listings[0] == listings[1] != []


def test_constants_that_python_counts_as_equal(load, phases):
    """Trap 45."""
    for warm in (False, True):
        module = load(GATHER)
        for scale in (1, 1.0, True, np.int8(1), 0.0, -0.0):
            assert bool(phases(lambda: gather(module, scale=scale))) != warm  # noqa: B023


@pytest.mark.parametrize(
    "change",
    [
        {"checks": "in_place"},
        {"hoist": False},
        {"launch_checks": False},
        {"reverse_threads": True},
        "fast_math=True",
        "opt_level=1",
        "max_registers=64",
    ],
    ids=str,
)
def test_policies_and_options(load, phases, change):
    assert phases(gather, load(GATHER))
    if isinstance(change, str):
        assert "LLVM" in phases(gather, load(GATHER.replace("@ib.kernel", f"@ib.kernel({change})")))
    else:
        with ib.settings.override(**change):
            assert "LLVM" in phases(gather, load(GATHER))


def test_line_information_follows_the_file(load, phases):
    source = GATHER.replace("@ib.kernel", "@ib.kernel(lineinfo=True)")
    assert all("LLVM" in phases(gather, load(source)) for _ in range(2))


def test_our_own_source(load, phases, monkeypatch, tmp_path):
    package = tmp_path / "package"
    shutil.copytree(Path(ib.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    assert store.source_digest(package) == store.COMPILER
    gather(load(GATHER))
    with open(package / "checks/prover.py", "a") as file:
        file.write("#")
    monkeypatch.setattr(store, "COMPILER", store.source_digest(package))
    assert {"front end", "LLVM"} <= phases(gather, load(GATHER))


def test_the_processors_features(load, phases, monkeypatch):
    gather(load(GATHER))
    other = native.target().replace("True", "False", 1)
    monkeypatch.setattr(native, "target", lambda: other)
    assert "LLVM" in phases(gather, load(GATHER))


def test_the_compute_capability_and_the_driver(load, phases, monkeypatch):
    monkeypatch.setattr(specialisation, "observers", [(codes := []).append])
    gather(load(GATHER))
    (code,) = codes
    assert [bool(phases(code.fetch, PtxTarget(each))) for each in (80, 90, 80)] == [True, True, False]
    assert b"sm_80" in code.fetch(PtxTarget(80)).code
    targets = [(b"a", 90, 13000), (b"b", 90, 13000), (b"a", 100, 13000), (b"a", 90, 13010)]
    assert len({modules.cubin_key(*target, code.options) for target in targets}) == 4


@pytest.mark.gpu
def test_a_new_driver_or_a_refused_cubin_only_assembles_again(load, phases, folder, monkeypatch):
    def run():
        assert gather(load(GATHER), device="cuda").all()

    monkeypatch.setattr(modules, "_SHORT_PTX", 0)
    assert "assemble" in phases(run)
    (cubin,) = folder.glob("*.cubin")
    store.save(cubin.name, store.CacheEntry(None, b"not a cubin" + bytes(4096)))
    assert [phases(run), phases(run)] == [{"assemble"}, set()]
    monkeypatch.setattr(gpu(0), "driver_version", 99000)
    assert phases(run) == {"assemble"}


def test_a_later_variant_sees_todays_globals(load):
    gather(load(GATHER))
    module = load(GATHER)
    gather(module)
    module.OFFSET = 5
    a = np.ones(4, np.int32)
    module.kernel.forall(4)(a, a)
    assert a.tolist() == [5] * 4


def test_new_code_never_runs_under_cached_tests_that_are_not_its_own(load, monkeypatch):
    """Trap 38. The list changes just after it was tested, and then the IR is needed for a new variant."""
    gather(load(GATHER))
    module = load(GATHER)
    gather(module)
    monkeypatch.setattr(Bindings, "are_unchanged", lambda _: module.LIMITS.__setitem__(0, 3) or True)
    a = np.ones(4, np.int32)
    with pytest.raises(ib.LaunchError, match="requires"):
        module.kernel.forall(4)(a, a)


ROWS = """
FLAGS = [?]
@ib.kernel(opt_level=0)
def kernel(out, rows):
    out[0] = np.array(rows[0]).sum() if FLAGS[0] else rows[0, 1]
"""


def total_of_row(module, length, out=None):
    rows = np.ones((1, length))
    module.kernel.forall(1)(out := rows[0] if out is None else out, rows)
    return out[0]


def test_a_kernel_for_rows_of_one_length_is_found_without_the_front_end(load, phases):
    def work(module, length):
        assert total_of_row(module, length, np.zeros(1)) == (length if module.FLAGS[0] else 1)

    runs = [("1", 3), ("1", 3), ("1", 2), ("0", 3), ("1", 2)]
    compiled = [bool(phases(work, load(ROWS.replace("?", flag)), length)) for flag, length in runs]
    assert compiled == [True, False, True, True, False]


def test_a_stale_kernel_may_come_to_want_the_length_of_its_rows(load, monkeypatch):
    for _ in range(2):
        module = load(ROWS.replace("?", "0"))
        assert total_of_row(module, 3, np.zeros(1)) == 1
    monkeypatch.setattr(Bindings, "are_unchanged", lambda _: module.FLAGS.__setitem__(0, 1) or True)
    assert total_of_row(module, 3) == 3  # Overlapping arguments need a new variant, and so the IR.


def test_the_variant_for_too_many_outcomes_is_cached_too(load, phases, monkeypatch):
    def fault(module):
        with out_of_bounds("source[i]", 3, (3,)):
            gather(module, 4, length=3)

    monkeypatch.setattr(specialisation, "_MAX_OUTCOMES", 0)
    assert [bool(phases(fault, load(GATHER))) for _ in range(2)] == [True, False]


def test_the_ir_of_a_cached_kernel_is_there_on_demand(load, tmp_path):
    out, source = np.zeros(4, np.int32), np.ones(4, np.int32)
    gather(load(GATHER))
    assert load(GATHER).kernel.forall(4).explain(out, source).at_launch == 2
    assert ".entry" in load(GATHER).kernel.forall(4).ptx(out, source)
    with ib.settings.override(interpret=True):
        assert gather(load(GATHER)).all()
    with ib.settings.override(dump=tmp_path / "dump"):
        gather(load(GATHER))
    assert list((tmp_path / "dump").glob("kernel-*.ll"))


def test_many_threads_compile_once(load, device):
    module, start = load(GATHER), threading.Barrier(8)

    def work(_):
        start.wait()
        return gather(module, device=device).all()

    with ib.settings.override(cache=False), ib.profile() as profile, ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert {(row.name, row.calls) for row in profile.rows} >= {("front end", 1), ("lowering", 1)}


def test_the_librarys_own_helpers_and_structs_are_cached(load, phases):
    source = """
        import cmath, itertools
        MATRIX = np.eye(2)

        @ib.function
        def pairs(n):
            yield from itertools.product(range(n), (1, 2))

        @ib.kernel
        def kernel(out, seed):
            rng = ib.random.default_rng(seed, 0)
            out[0] = rng.random() + rng.integers(5) + ib.random.uniform(seed, 1, 2, 3)
            out[1] = np.median(np.linalg.solve(MATRIX, out[:2])) + abs(cmath.sqrt(out[0] * 1j))
            out[2] = sum(a**b for a, b in pairs(seed)) + np.searchsorted(out, 1)
    """
    first, second = (phases(load(source).kernel.forall(1), np.ones(3, np.float32), 2) for _ in range(2))
    assert "front end" in first
    assert second == set()
