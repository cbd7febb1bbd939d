"""Random scalar kernels give what the same lines give in Python on NumPy scalars, bit for bit.

Every value is stored as an f64, so none may be computed in less than it means. The programs stay clear of
the documented exceptions: integers are too small to wrap, and f32 data merges with no literal that it holds.
"""

import linecache
import math
import random
import warnings

import numpy as np
import pytest
from harness import assert_same

import inbounds as ib

ROWS, STATEMENTS = 12, 24
LITERALS = "0.1", "0.7", "-2.3", "1e-3", "3.3"
INTEGERS, SMALL = {int, np.int32, np.int64}, {np.uint8, np.int16}
FLOATS = {float, np.float32, np.float64}
START = """def kernel(out, single, double, word, long, byte, short, flag, dx, n):
    i = ib.global_id()
    a, b, c, h = single[i, 0], single[i, 1], double[i], flag[i]
    d, e, f, g = word[i], long[i], byte[i], short[i]
"""
# {x} and {y} are numbers, {p} and {q} floats, {k} and {m} integers, {z} is a literal and {t} a condition.
FORMS = (
    *(f"{{v}} = {{p}} {operator} {{x}}" for operator in ("+", "-", "*", "/", "//", "%")),
    *(f"{{v}} = {{x}} {operator} {{z}}" for operator in ("+", "*", "/")),
    *(f"{{v}} = {{k}} {operator} {{m}}" for operator in ("+", "-", "*", "//")),
    *("{v} = {x} / {y}", "{v} = {x} / 7", "{v} = {p} * 10", "{v} = -{p}", "{v} = abs({p})"),
    *(
        "{v} = int({p} * 10)",
        "{v} = round({p})",
        "{v} = math.floor({p})",
        "{v} = float({w})",
        "{v} = 2 ** -(i + 1)",
    ),
    *(
        "{v} = math.sqrt(abs({w}))",
        "{v} = math.fmod({w}, {z})",
        "{v} = np.float32({p})",
        "{v} = np.float64({x})",
    ),
    *(
        "{v} = max({p}, {z})",
        "{v} = min({z}, {p}, {q})",
        "{v} = {p} if {t} else {z}",
        "{v} = {p} if {t} else {q}",
    ),
    "{v} = {z}\n    if {t}:\n        {v} = {p}",
    "{v} = {z}\n    for _ in range(i % 3):\n        {v} += {p}",
    "{v} = 0.0\n    for _ in range(3):\n        {v} = {v} * {z} + {p}",
    "{v} = int({k})\n    {v} /= 3",
    "{v} = int({t})",
    "{v} = int(~h)",
)


def arguments(seed):
    generator = np.random.default_rng(seed)
    tenths = generator.integers(-40, 40, (ROWS, 3)) / 10  # Their products lie near integers.
    whole = [
        generator.integers(1, 99, ROWS).astype(dtype) for dtype in (np.int32, np.int64, np.uint8, np.int16)
    ]
    return tenths[:, :2].astype(np.float32), tenths[:, 2].copy(), *whole, np.arange(ROWS) % 2 == 0, 0.1, 10


def define(source, **names):
    filename = f"<random kernel {hash(source)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    names |= {"math": math, "np": np}
    exec(compile(source, filename, "exec"), names)
    return names["kernel"]


def in_python(source, args):
    """Each row's variables."""

    class Thread:
        def global_id():
            return len(rows)

    rows, kernel = [], define(source + "    return locals()\n", ib=Thread)
    with warnings.catch_warnings(action="error"):
        while len(rows) < ROWS:
            rows.append(kernel(None, *args))
    return rows


def program(seed, args):
    """Adds random statements to the source, and keeps those whose values have types that a variable can."""
    choose, source, made = random.Random(seed).choice, START, []
    types = {
        name: {type(value)}
        for name, value in in_python(source, args)[0].items()
        if name in [*"abcdefgin", "dx"]
    }

    def having(allowed):
        return choose([name for name in types if types[name] <= allowed])

    while len(made) < STATEMENTS:
        name, numbers = f"v{len(made)}", FLOATS | INTEGERS | SMALL
        p, q = having(FLOATS), having(FLOATS)
        parts = {"v": name, "p": p, "q": q, "x": having(numbers), "y": having(numbers), "z": choose(LITERALS)}
        parts |= {"k": having(INTEGERS), "m": having(INTEGERS), "w": having(numbers - {np.float64})}
        parts["t"] = choose(
            ["h", f"{having(FLOATS)} > {choose(LITERALS)}", f"{having(FLOATS)} <= {having(numbers)}"]
        )
        form = choose(FORMS)
        longer = f"{source}    {form.format(**parts)}\n"
        try:
            values = [row[name] for row in in_python(longer, args)]
        except (ArithmeticError, ValueError, RuntimeWarning):
            continue
        found = set(map(type, values))
        if any(word in form for word in ("max", "min", "if", "i % 3")):
            found |= {float} if "{z}" in form else set()
            found |= types[p] | (types[q] if "{q}" in form else set())
        if (len(found) == 1 or found == {float, np.float32}) and max(map(abs, values)) < 1e4:
            source, types[name] = longer, found
            made.append(name)
    return source, made


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_kernels_agree_with_python(backend, first):
    for seed in range(first, first + 8):
        args = arguments(seed)
        source, names = program(seed, args)
        expected = [[float(row[name]) for name in names] for row in in_python(source, args)]
        source += "".join(f"    out[i, {column}] = {name}\n" for column, name in enumerate(names))
        out = np.zeros((ROWS, len(names)))
        backend.forall(ib.kernel(define(source, ib=ib), opt_level=0), ROWS)(out, *args)
        assert_same(out, np.array(expected), [f"seed {seed}:\n{source}"] * ROWS)
