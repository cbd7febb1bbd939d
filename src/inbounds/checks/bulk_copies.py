"""The launch test that an argument suits a GPU's bulk copies of tiles.

A launch that fails it runs a variant of the kernel in which threads make the copies.
"""

from __future__ import annotations

import dataclasses
import functools

from inbounds.checks.host_values import HostValues
from inbounds.ir import nodes as ir
from inbounds.ir import staging
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import VECTOR_BYTES

_STRIDE_BITS = (1 << 40) - VECTOR_BYTES
_MOST_EXTENT = 1 << 30  # Coordinates and the numbers of blocks have 32 bits and a sign.


def launch_test(program: ir.Program, host: HostValues, kind: type) -> str | None:
    """A host expression that holds if the source of every STAGE of a kind can be copied in bulk."""
    parts = []
    for op in staging.stages(program.body.body, kind):
        if source := op.attribute.source:
            first, *others = map(host.text, source.strides)
            parts += [
                f"not {host.text(source.array)} % {VECTOR_BYTES}",
                f"{first} == {op.attribute.matrix.type.itemsize}",
            ]
            parts += [f"not {stride} & {~_STRIDE_BITS}" for stride in others]
            parts += [
                f"{host.text(each)} <= {_MOST_EXTENT}" for each in source.extents if not _is_small(each)
            ]
    if not (parts and program.ops({Opcode.MATMUL})):
        return None
    return " and ".join([*dict.fromkeys(parts), f"d0 * d1 * d2 <= {_MOST_EXTENT}"])


def _is_small(extent: ir.Value) -> bool:
    return isinstance(extent, ir.Parameter) and extent.bounds is not None and extent.bounds[1] <= _MOST_EXTENT


def forget_sources(program: ir.Program, kind: type) -> None:
    """Leaves all of a program's STAGEs of a kind to its threads."""
    without_source = functools.cache(lambda given: dataclasses.replace(given, source=None))
    for op in staging.stages(program.body.body, kind):
        op.args, op.attribute = op.args[:2], without_source(op.attribute)
