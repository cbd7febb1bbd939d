"""Runs a kernel of `numpy_kernels.py` in Python, on NumPy's arrays. Only the rules for subscripts differ."""

import ast
import dataclasses
import functools
from types import SimpleNamespace

from differential.outcomes import Fault

_IB = SimpleNamespace(struct=dataclasses.dataclass, complex128=complex)
_FAULTS = IndexError, UnboundLocalError, ValueError, ZeroDivisionError


class _Checked:
    """No index counts from the end, no slice is clamped, and only one without bounds runs backwards."""

    def __init__(self, owner):
        self.owner = owner

    def verified(self, key):
        items = [item for item in (key if isinstance(key, tuple) else [key]) if item is not None]
        for axis, item in enumerate(items):
            if isinstance(item, slice) and (item.start, item.stop) != (None, None):
                extent = self.owner.shape[axis]
                stop = extent if item.stop is None else item.stop
                is_valid = 0 <= (item.start or 0) <= stop <= extent and (item.step or 1) > 0
            else:
                is_valid = item is ... or isinstance(item, slice) or item >= 0
            if not is_valid:
                raise Fault
        return key

    def __getitem__(self, key):
        return self.owner[self.verified(key)]

    def __setitem__(self, key, value):
        self.owner[self.verified(key)] = value


@functools.lru_cache(1)
def _kernel(text):
    tree = ast.parse(text.replace("import inbounds as ib", ""))
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript):
            node.value = ast.Call(ast.Name("checked", ast.Load()), [node.value], [])
    names = {"ib": _IB, "checked": _Checked}
    exec(compile(ast.fix_missing_locations(tree), "<model>", "exec"), names)
    return names["kernel"]


def run(source, launch, outcome):
    try:
        _kernel(source.text)(*launch.arguments)
    except _FAULTS as error:
        raise Fault from error
