"""The hard cases that random launches are meant to reach, judged by what the oracle saw a launch do."""

import math

import numpy as np

from differential.edges import SMALL
from differential.memory import Window

_NEAR = 100
_VECTOR_LOOP = 256  # elements that fill the widest vectors of bytes, four at a time
_SHARED_WORK = 1 << 16  # elements that take long enough for a helper thread to join in


def _is_denormal(value):
    return 0 < abs(value) < np.finfo(type(value)).smallest_normal


def _near(number):
    return next((f"2**{bits}" for bits in (31, 63) if abs(number - 2**bits) <= _NEAR), None)


KINDS = (
    "index just outside",
    "last index",
    "empty argument",
    "empty argument with a huge extent",
    "empty view with a huge extent",
    "extent near 2**31",
    "extent near 2**63",
    "valid index near 2**31",
    "valid index near 2**63",
    "memory beyond 2**31 bytes",
    "chain of four views",
    *(
        f"{value} {use}"
        for use in ("compared", "cast to an index")
        for value in ("denormal", "NaN", "infinity")
    ),
    "float argument compared",
    "denormal while flushing",
    "vectorised at level 3",
    "several threads",
    "fast path",
)


def kinds(launch, outcome, events):
    """Those that a launch reaches. `events` say how the runtime ran it."""
    found = events & {"fast path"}
    for index, last in set(outcome.checks):
        if index in (-1, last + 1):
            found.add("index just outside")
        if index == last:
            found.add("last index")
        if edge := _near(last):
            found.add(f"extent near {edge}")
        if index <= last and (edge := _near(index)):
            found.add(f"valid index near {edge}")
    for use, value in outcome.floats:
        if use == "argument":
            found.add("float argument compared")
        elif _is_denormal(value):
            found |= {f"denormal {use}", *["denormal while flushing"] * launch.flushes}
        elif not math.isfinite(value):
            found.add(f"{'NaN' if math.isnan(value) else 'infinity'} {use}")
    empties = [max(each.shape) for each in launch.values if isinstance(each, Window) and 0 in each.shape]
    elements = 0 if outcome.faults else launch.elements
    others = {
        "empty argument": empties,
        "empty argument with a huge extent": max(empties, default=0) > SMALL,
        "empty view with a huge extent": outcome.largest_empty > SMALL,
        "memory beyond 2**31 bytes": launch.used > 2**31,
        "chain of four views": outcome.chain >= 4,
        "vectorised at level 3": "vectorised" in events and elements >= _VECTOR_LOOP,
        "several threads": "helpers" in events and elements >= _SHARED_WORK,
    }
    return found | {kind for kind, is_reached in others.items() if is_reached}
