"""The launch test that an argument suits a GPU's bulk copies of tiles.

A launch that fails it runs a variant of the kernel in which threads make the copies.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator

from inbounds.checks.host_values import HostValues
from inbounds.ir import nodes as ir
from inbounds.ir import staging
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import VECTOR_BYTES

_STRIDE_BITS = (1 << 40) - VECTOR_BYTES
_MOST_CLIPPED_STRIDE = 1 << 34  # A tensor map has this less the stride as a stride of its own.
_MOST_EXTENT = 1 << 30  # Coordinates and the numbers of blocks have 32 bits and a sign.


def launch_test(program: ir.Program, host: HostValues, kind: type) -> str | None:
    """A host expression that holds if the source of every STAGE of a kind can be copied in bulk."""
    found = (op.attribute for op in staging.stages(program.body.body, kind))
    parts = [part for each in found if each.source for part in _conditions(each, host)]
    if not (parts and program.ops({Opcode.MATMUL})):
        return None
    return " and ".join([*dict.fromkeys(parts), f"d0 * d1 * d2 <= {_MOST_EXTENT}"])


def _conditions(staged: staging.Fetch | staging.Deposit, host: HostValues) -> Iterator[str]:
    assert staged.source
    (array, extents, strides, is_clipped), itemsize = staged.source, staged.matrix.type.itemsize
    yield f"not {host.text(array)} % {VECTOR_BYTES}"
    yield f"{host.text(strides[0])} == {itemsize}"
    yield from (f"not {host.text(each)} & {~_STRIDE_BITS}" for each in strides[1:])
    yield from (f"{host.text(each)} <= {_MOST_EXTENT}" for each in extents if not _is_small(each))
    if is_clipped:
        yield f"{host.text(strides[1])} < {_MOST_CLIPPED_STRIDE}"
    if isinstance(staged, staging.Deposit):  # The hardware writes whole vectors, even past the end of a row.
        yield f"not {host.text(extents[0])} % {VECTOR_BYTES // itemsize}"


def _is_small(extent: ir.Value) -> bool:
    return isinstance(extent, ir.Parameter) and extent.bounds is not None and extent.bounds[1] <= _MOST_EXTENT


def forget_sources(program: ir.Program, kind: type) -> None:
    """Leaves all of a program's STAGEs of a kind to its threads."""
    without_source = functools.cache(lambda given: dataclasses.replace(given, source=None))
    for op in staging.stages(program.body.body, kind):
        op.args, op.attribute = op.args[:2], without_source(op.attribute)
