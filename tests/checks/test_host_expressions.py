"""The launcher computes what the kernel does. `ib.require` shows the launcher's value of an expression."""

import linecache
import random

import numpy as np
import pytest

import inbounds as ib
from inbounds.checks import host_expressions

TYPES = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
NUMBERS = [
    sign * 2**bits + nudge for bits in (0, 5, 6, 8, 31, 32, 62) for sign in (1, -1) for nudge in (-1, 0, 1)
]
NUMBERS += [-(2**63), 2**63 - 1]


def expression(pick, depth):
    if not depth:
        return pick(["x", "y", "x", "y", "len(out)", "ib.grid_size()", "int(f)", "int(flag)"])
    a, b, type = expression(pick, depth - 1), expression(pick, pick(range(depth))), pick(TYPES)
    left, right, comparison = f"ib.{type}({a})", f"ib.{type}({b})", pick(["<", "<=", "==", "!=", ">", ">="])
    return pick(
        [
            *(f"int({left} {operator} {right})" for operator in ("+", "-", "*", "&", "|", "^")),
            *(f"int({left} {operator} {pick([b, 3, 31, 32, 63, 64])})" for operator in ("<<", ">>")),
            *(f"int({left} {operator} ({right} | 1))" for operator in ("//", "%")),
            f"({a} {pick(['//', '%', '*', '-'])} {pick([-1, -3, 7])})",
            f"int({pick(['min', 'max'])}({left}, {right}))",
            f"int({pick(['abs', '-', '~'])}({left}))",
            f"int({left} {comparison} ib.{pick(TYPES)}({b}))",
            f"({a} if {a} {comparison} {b} {pick(['and', 'or'])} not flag else {b})",
            f"int(ib.{type}(ib.{pick(['f32', 'f64'])}({a})))",
        ]
    )


def kernel_of(name, body):
    text, names = f"def kernel(out, x, y, f, flag, wanted):\n    {body}\n", {"ib": ib}
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), names)
    return ib.kernel(names["kernel"], checks="in_place")


@pytest.mark.parametrize("first", [0, 100])
def test_a_requirement_has_the_interpreters_value(first):
    for seed in range(first, first + 100):
        pick = random.Random(seed).choice
        text = expression(pick, pick([1, 2, 2]))
        computes = kernel_of(f"<computes {seed}>", f"out[0] = {text}")[2, 1]
        requires = kernel_of(f"<requires {seed}>", f"ib.require({text} == wanted)")[2, 1]
        for _ in range(6):
            out = np.zeros(3, np.int64)
            arguments = (
                out,
                pick(NUMBERS),
                pick(NUMBERS),
                pick([2.5, -1e30, np.nan, 2.0**24 + 1]),
                pick([0, 1]) > 0,
            )
            with ib.settings.override(interpret=True):
                computes(*arguments, 0)
            requires.explain(*arguments, int(out[0]))
            with pytest.raises(ib.LaunchError, match="it requires"):
                requires.explain(*arguments, int(out[0]) ^ 1)


def by_a_choice(a, x):
    a[len(a) if x > 0 else 0] = 1


def by_a_branch(a, x):
    k = 0
    if x != 0:
        k = len(a)
    a[k] = 1


def by_a_cast(a, x):
    a[int(x)] = 1


def by_rounding(a, x):
    a[int(ib.f32(len(a))) - 1] = 1


@pytest.mark.parametrize("function", [by_a_choice, by_a_branch, by_a_cast, by_rounding])
def test_no_launch_test_rests_on_a_float(function):
    """The launching thread may flush denormals, or round, in another way than the kernel's."""
    report = ib.kernel(function).forall(1).explain(np.zeros(4), np.float64(0))
    assert [entry.fate for entry in report.checks] == ["in place"]


def test_a_requirement_on_a_float_refuses_launches_and_stays_in_the_kernel(monkeypatch):
    @ib.kernel(strict=True)
    def kernel(a, x):
        k = int(x)
        ib.require(x >= 0 and 0 <= k < len(a))
        a[k] = 1

    a = np.zeros(8)
    kernel.forall(1)(a[:4], 3.5)
    with pytest.raises(ib.LaunchError, match="it requires"):
        kernel.forall(1)(a[:4], 4.5)
    monkeypatch.setitem(
        host_expressions.NAMES, "i64", lambda _: 0
    )  # Now the launcher's cast is not the kernel's.
    with pytest.raises(ib.AssertError, match="requirement is false"):
        kernel.forall(1)(a[:4], 4.5)
    assert np.flatnonzero(a).tolist() == [3]
