"""Turning a kernel's fault record into an exception, and its print log into text."""

from __future__ import annotations

import string
import struct
import sys
from collections.abc import Sequence
from types import CodeType
from typing import Any

import numpy as np

from inbounds.codegen.fault_record import DIVERGED, FaultRecord
from inbounds.ir import nodes as ir
from inbounds.ir.types import Scalar, boolean, f64, u64
from inbounds.runtime.device.site_table import SiteTable
from inbounds.support.errors import AssertError, BoundsError, DivisionError, Fault


def explain(
    site_table: SiteTable, domain: Sequence[int], device: str, after: str, record: FaultRecord
) -> Fault:
    """Returns the exception for a fault record. `after` is text to show after the source line.

    `domain` is the grid in blocks, or the shape given to `forall`.
    """
    if record.site == DIVERGED:
        message = "a block's threads met at different collectives: an array that decides this was changed"
        return Fault(message, site_table.where, f"block {record.block}, {device}")
    site, values = site_table.site(record.site, record.values)
    note = f"{describe_thread(site_table.geometry, domain, record.block, record.thread)}, {device}"
    if site.failure is ir.Failure.DIVISION:
        return DivisionError(site.detail.pattern, site.where, note, after)
    if site.failure is ir.Failure.ASSERTION:
        return AssertError(_format_template(site.detail, values), site.where, note, after)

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


def describe_origin(launch: str, kernel: str, caller: CodeType, instruction: int, replayed: bool) -> str:
    """Returns a sentence that says where a launch was made, for a fault that is raised somewhere else."""
    lineno = next((line for start, end, line in caller.co_lines() if start <= instruction < end), None)
    how = "replayed by a graph and recorded" if replayed else "made"
    return f'It happened in {launch}, of `{kernel}`, {how} at "{caller.co_filename}", line {lineno}.'


def describe_replay(kernel: str, caller: CodeType, instruction: int) -> str:
    """Returns `describe_origin` for a launch in a graph on the host, where launches have no numbers."""
    return describe_origin("a launch", kernel, caller, instruction, replayed=True)


def describe_thread(geometry: ir.Geometry, domain: Sequence[int], block: int, thread: int) -> str:
    """Returns a thread's position in the user's terms: a block and a thread, or an index of `forall`."""
    if isinstance(geometry, ir.Grid):
        return f"block {_coordinates(block, domain)}, thread {_coordinates(thread, geometry.block)}"
    if geometry.rank > 1:
        return f"index {tuple(map(int, np.unravel_index(block, domain)))}"
    return "block {}, thread {}".format(*divmod(block, ir.FORALL_BLOCK))


def _coordinates(flat: int, extents: Sequence[int]) -> int | tuple[int, ...]:
    """Returns a position on a grid whose axis 0 is the fastest. Trailing axes of extent 1 are left out."""
    rank = max((axis + 1 for axis, extent in enumerate(extents) if extent > 1), default=1)
    return flat if rank == 1 else tuple(map(int, np.unravel_index(flat, extents[:rank], order="F")))


class _PrintedFloat:
    """A float that prints with the digits of its own type, unless a format says otherwise."""

    def __init__(self, value: float, short: bool) -> None:
        self.value, self.short = value, short

    def __format__(self, spec: str) -> str:
        return format(float(str(np.float32(self.value))) if self.short and not spec else self.value, spec)


def _format_template(template: ir.Template, words: Sequence[int]) -> str:
    values: list[Any] = []
    for type, word in zip(template.types, words, strict=True):
        if type.is_float:
            values.append(
                _PrintedFloat(struct.unpack("d", struct.pack("Q", u64.wrap(word)))[0], type is not f64)
            )
        else:
            values.append(bool(word) if type is boolean else type.wrap(word))
    text, first = "", 0
    for literal, shape, spec, _ in string.Formatter().parse(template.pattern):
        text += literal
        if shape:
            shown, count = _format_tile(
                tuple(map(int, shape.split("x"))), template.types[first], values[first:]
            )
            text, first = text + shown, first + count
        elif spec is not None:
            text, first = text + format(values[first], spec), first + 1
    return text


def _format_tile(shape: tuple[int, ...], type: Scalar, values: Sequence[Any]) -> tuple[str, int]:
    """A tile as NumPy shows an array, and how many of the values were its own."""
    tile = np.zeros(shape, type.dtype if type.dtype.kind in "biuf" else np.float32)
    places = np.ix_(*([at for part in parts for at in part] for parts in ir.shown_ranges(shape)))
    known = tile[places]
    known.flat[:] = [each.value if type.is_float else each for each in values[: known.size]]
    tile[places] = known
    return np.array2string(tile, threshold=ir.MOST_SHOWN, edgeitems=3), known.size


def print_log(site_table: SiteTable, log: np.ndarray[Any, Any]) -> None:
    """Prints a launch's log. Word 0 counts the words that threads claimed, which may exceed its size."""
    used = int(log[0])
    words, start, lines = log[1 : used + 1].tolist(), 0, []
    while start < len(words) and words[start]:
        template = site_table.prints[words[start] - 1]
        end = start + 1 + len(template.types)
        lines.append(_format_template(template, words[start + 1 : end]))
        start = end
    sys.stdout.write("".join(lines))
    if start < used:
        print(
            f"`{site_table.name}` printed too much: only the first {len(lines):,} lines were kept",
            file=sys.stderr,
        )
