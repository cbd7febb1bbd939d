"""Random kernels over long arrays, as source. Their loops are of the kinds that LLVM vectorises.

A kernel is a *driver*, which gives each element's number `i` to one thread, and a *body* of assignments and
guards. It has no races: it stores to `out` at `i` plus an offset that all threads share, and each thread
sums into its own cell of `sums`.
"""

import re
from dataclasses import dataclass

PARAMETERS = ("out", "a", "b", "ix", "reals", "sums", "n", "k", "f")
BLOCK = 64
# `n` elements, or `n` for each row or thread.
DRIVERS = {
    "forall": ["i = ib.global_id()"],
    "rows": ["i = ib.global_id(0) * n + ib.global_id(1)"],
    "blocks": ["i = ib.global_id()", "if i < n:"],
    "loop": ["me = ib.global_id()", "total = int(0)", "for i in range(me * n, me * n + n):"],
}


@dataclass(frozen=True)
class Source:
    text: str
    parameters: tuple[str, ...]
    driver: str
    body: tuple[str, ...]  # All that follows a guard is under it.
    cooperates, trips = False, 2000


def generate(random):
    return _Writer(random).source()


class _Writer:
    def __init__(self, random):
        self.random, self.body, self.variables = random, [], ["i"]
        self.driver = self.pick("forall", "forall", "rows", "blocks", "loop", "loop", "loop")
        self.floats = self.chance(0.5)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def source(self):
        self.assign()
        for _ in range(self.pick(0, 1, 1, 2, 3)):
            self.pick(self.assign, self.assign, self.assign, self.guard, self.guarded_load, self.divide)()
        result, sums = " + ".join(self.variables[1:]), self.driver == "loop" and self.chance(0.5)
        if sums:
            self.body.append(f"total += {result}")
        if not sums or self.chance(0.5):
            self.body.append(f"out[{self.shifted('out')}] = {result}")
        lines, depth = [], 1
        for line in [*DRIVERS[self.driver], *self.body]:
            lines.append("    " * depth + line)
            depth += line.endswith(":")
        body = "\n".join([*lines, *["    sums[me] = total"] * sums])
        parameters = tuple(name for name in PARAMETERS if name in re.findall(r"\w+", body))
        text = f"import inbounds as ib\n\n\ndef kernel({', '.join(parameters)}):\n{body}\n"
        return Source(text, parameters, self.driver, tuple(self.body))

    def shifted(self, array):
        """An index that differs for each element."""
        chosen = f"i + ({self.pick(f'len({array})', 'k', 1, -1)} if {self.scalar_condition()} else 0)"
        return self.pick("i", "i", "i", "i + k", f"len({array}) - 1 - i", chosen, chosen)

    def scalar_condition(self):
        if self.floats:
            return self.pick("f > 0", "f > 0", "f < 0", "f != 0", "f >= 1", "f != f", "f * f > 1")
        return self.pick("k > 1", "k == 2", "k < 0")

    def index(self, array):
        last = f"len({array}) - 1"
        if self.chance(0.55):
            return self.shifted(array)
        if self.floats and self.chance(0.3):
            return self.pick("int(reals[i])", "i + int(f)", f"min(max(int(reals[i]), 0), {last})")
        return self.pick(
            "i // 2", "i >> 2", "i & -4", "i * k", "2 * i - i", "k", "max(i - 1, 0)", f"min(i + k, {last})",
            "int(ix[i])", "int(ix[i]) & 7", f"min(max(int(ix[i]), 0), {last})", "int(ib.i32(i) + 1) - 1",
        )  # fmt: skip

    def value(self):
        array = self.pick("a", "b")
        x, y = f"int({array}[{self.index(array)}])", self.pick(*self.variables, "k", "3")
        if self.floats and self.chance(0.3):
            return self.pick(
                "int(reals[i])", "int(reals[i] * f)", f"int(reals[i] > {self.pick(0, 'f')}) + {x}"
            )
        return self.pick(
            x, x, f"{x} {self.pick('+', '-', '*', '^', '&')} {y}", f"{self.pick('min', 'max')}({x}, {y})",
            f"{x} {self.pick('// 3', '% 5', '>> 1')}", f"int(ib.{self.pick('u8', 'i16', 'i32')}({x} * {y}))",
        )  # fmt: skip

    def assign(self, text=None):
        self.body.append(f"v{len(self.variables)} = {text or self.value()}")
        self.variables.append(f"v{len(self.variables)}")
        return self.variables[-1]

    def guard(self):
        x = self.pick(*self.variables)
        tests = [
            f"{x} & 1 == 0",
            f"{x} > 2",
            f"{x} % 3 != 0",
            "i >= k",
            "i + k < len(a)",
            self.scalar_condition(),
        ]
        tests += ["reals[i] > 0", "reals[i] != 0", "reals[i] <= f", "reals[i] == reals[i]"] * self.floats
        self.body.append(f"if {self.pick(*tests)}:")

    def guarded_load(self):
        """The lanes that the guard turns off have indices that are out of bounds."""
        array = self.pick("a", "b")
        x = self.assign(self.pick("int(ix[i])", "i - k", "i + k", "i * 2", *["int(reals[i])"] * self.floats))
        self.body.append(f"if (0 <= {x}) & ({x} {self.pick('<', '<', '<', '<=')} len({array})):")
        self.assign(f"int({array}[{x}])")

    def divide(self):
        x = self.assign(self.pick("int(b[i])", "int(ix[i]) & 3", "k + 0"))
        self.body += [f"if {x} {self.pick('>', '!=')} 0:"] * self.chance(0.8)
        self.assign(self.pick(f"int(a[i // {x}])", f"int(a[i]) {self.pick('//', '%')} {x}"))
