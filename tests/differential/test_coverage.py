"""Every function and method of the language is drawn by some family, and so is also audited."""

import builtins
import cmath
import contextlib
import itertools
import math
import operator
import random
import re
from types import SimpleNamespace

import numpy as np

import inbounds as ib
from differential import numpy_kernels
from differential.families import FAMILIES
from inbounds.frontend import library  # noqa: F401  (importing it fills the tables)
from inbounds.frontend.rules import METHODS, OVERLOADS, PROPERTIES, RULES
from inbounds.language import operands

_PROGRAMS = {"scalar": 600, "python": 1200, "numpy": 50, "tiles": 50, "tile_ops": 350}
_NAMES = SimpleNamespace(**vars(builtins), ib=ib, np=np, math=math, cmath=cmath, itertools=itertools)


def test_every_function_and_method_is_drawn():
    called = set()
    chances = {name: random.Random(0) for name in _PROGRAMS}  # Each family has its own stream.
    text = "".join(
        FAMILIES[name].generate(chances[name]).text for name, n in _PROGRAMS.items() for _ in range(n)
    )
    words = set(re.findall(r"[\w.]+", " ".join([text, *numpy_kernels.TEMPLATES])))
    for name in words:
        with contextlib.suppress(AttributeError, TypeError):
            called.add(operator.attrgetter(name)(_NAMES))
    functions = {*RULES, *(function for _, function in OVERLOADS)}
    functions |= {getattr(ib.random, name) for name in ib.random.__all__ if name.islower()}
    undrawn = {breakpoint, *filter(callable, vars(operands).values())}  # The latter are private.
    assert sorted(each.__name__ for each in functions - called - undrawn) == []
    members = {name for _, name in (*METHODS, *PROPERTIES) if not name.startswith("_")}
    assert members - {part for word in words for part in word.split(".")[1:]} == set()
