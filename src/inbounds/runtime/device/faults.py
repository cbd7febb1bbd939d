"""Turning what a kernel recorded into exceptions and printed text."""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from types import CodeType
from typing import Any

import numpy as np

from inbounds.codegen.fault_record import DIVERGED, FaultRecord
from inbounds.ir import nodes as ir
from inbounds.ir.types import boolean, f64, u64
from inbounds.runtime.device.site_table import Legend
from inbounds.support.errors import AssertError, BoundsError, DivisionError, Fault


def explain(legend: Legend, domain: Sequence[int], device: str, after: str, stop: FaultRecord) -> Fault:
    """`domain` is the grid in blocks, or the shape given to `forall`."""
    if stop.site == DIVERGED:
        problem = "a block's threads met at different collectives: an array that decides this was changed"
        return Fault(problem, legend.where, f"block {stop.block}, {device}")
    site, values = legend.site(stop.site, stop.values)
    note = f"{position(legend.geometry, domain, stop.block, stop.thread)}, {device}"
    if site.failure is ir.Failure.DIVISION:
        return DivisionError(site.detail.pattern, site.where, note, after)
    if site.failure is ir.Failure.ASSERTION:
        return AssertError(fill(site.detail, values), site.where, note, after)

    count = {ir.Failure.SLICE: 2, ir.Failure.LAYOUT: 0}.get(site.failure, 1)
    index: Any = slice(*values[:2]) if count == 2 else values[0] if count else None
    shape = tuple(values[count:])
    array, outside = f"`{site.subject}` with shape {shape}", f"is out of bounds for axis {site.axis} of"
    if site.failure is ir.Failure.LAYOUT:
        message = f"{array} {site.detail.pattern}"
    elif site.failure is ir.Failure.SLICE:
        message = f"slice {index.start}:{index.stop} {outside} {array}"
    elif site.failure is ir.Failure.VECTOR:
        message = f"a vector of {site.detail.pattern} at index {index} {outside} {array}"
    else:
        message = f"index {index} {outside} {array}"
    error = BoundsError(message, site.where, note, after)
    error.index, error.shape, error.axis = index, shape, site.axis if count else None
    return error


def origin(launch: str, kernel: str, caller: CodeType, instruction: int, replayed: bool) -> str:
    """Where a launch was made, for a fault that is raised somewhere else."""
    lineno = next((line for start, end, line in caller.co_lines() if start <= instruction < end), None)
    how = "replayed by a graph and recorded" if replayed else "made"
    return f'It happened in {launch}, of `{kernel}`, {how} at "{caller.co_filename}", line {lineno}.'


def position(geometry: ir.Geometry, domain: Sequence[int], block: int, thread: int) -> str:
    if isinstance(geometry, ir.Grid):
        return f"block {_coordinates(block, domain)}, thread {_coordinates(thread, geometry.block)}"
    if geometry.rank > 1:
        return f"index {tuple(map(int, np.unravel_index(block, domain)))}"
    return "block {}, thread {}".format(*divmod(block, ir.FORALL_BLOCK))


def _coordinates(flat: int, extents: Sequence[int]) -> int | tuple[int, ...]:
    """A position on a grid whose axis 0 is the fastest, without the last axes if they have one place."""
    rank = max((axis + 1 for axis, extent in enumerate(extents) if extent > 1), default=1)
    return flat if rank == 1 else tuple(map(int, np.unravel_index(flat, extents[:rank], order="F")))


class _Float:
    """Prints with the digits that its own type has, unless a format says otherwise."""

    def __init__(self, value: float, short: bool) -> None:
        self.value, self.short = value, short

    def __format__(self, spec: str) -> str:
        return format(float(str(np.float32(self.value))) if self.short and not spec else self.value, spec)


def fill(template: ir.Template, words: Sequence[int]) -> str:
    values: list[Any] = []
    for type, word in zip(template.types, words, strict=True):
        if type.is_float:
            values.append(_Float(struct.unpack("d", struct.pack("Q", u64.wrap(word)))[0], type is not f64))
        else:
            values.append(bool(word) if type is boolean else type.wrap(word))
    return template.pattern.format(*values)


def print_log(legend: Legend, log: np.ndarray[Any, Any]) -> None:
    asked = int(log[0])
    words, start, lines = log[1 : asked + 1].tolist(), 0, []
    while start < len(words) and words[start]:
        template = legend.prints[words[start] - 1]
        end = start + 1 + len(template.types)
        lines.append(fill(template, words[start + 1 : end]))
        start = end
    sys.stdout.write("".join(lines))
    if start < asked:
        print(
            f"`{legend.name}` printed too much: only the first {len(lines):,} lines were kept",
            file=sys.stderr,
        )
