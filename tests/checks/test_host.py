"""The launcher computes what the kernel does. `ib.require` shows the launcher's value of an expression."""

import linecache
import random

import numpy as np
import pytest

import inbounds as ib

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
