"""Expands the brace patterns by which shards are named, such as "train-{000..146}.tar"."""

import itertools
import math
import re
from collections.abc import Sequence

_GROUP = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*,[^{}]*)\}")
_MAX_NAMES = 10_000_000


def expand_braces(pattern: str) -> list[str]:
    """Return the names that a shell would make of ranges of numbers and lists of words."""
    parts = _GROUP.split(pattern)
    groups = [_choices(group) for group in parts[1::2]]
    if (count := math.prod(len(choices) for choices, _ in groups)) > _MAX_NAMES:
        raise ValueError(f"the pattern names {count:,} shards, and the limit is {_MAX_NAMES:,}")
    columns = [[part] for part in parts]
    columns[1::2] = [[str(each).zfill(digits) for each in choices] for choices, digits in groups]
    return list(map("".join, itertools.product(*columns)))


def _choices(group: str) -> tuple[Sequence[int | str], int]:
    """Return what a group stands for, and the digits to which each is padded."""
    if "," in group:
        return group.split(","), 0
    ends = group.split("..")
    (first, last), is_padded = map(int, ends), any(end != str(int(end)) for end in ends)
    step = 1 if first <= last else -1
    return range(first, last + step, step), max(map(len, ends)) * is_padded
