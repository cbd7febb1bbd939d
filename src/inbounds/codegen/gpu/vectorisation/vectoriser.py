"""Decides whether a `forall` kernel is vectorised, and over how many lanes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from inbounds.checks import access
from inbounds.checks.options import CompileOptions
from inbounds.codegen.gpu.coarsening import choose_coarsening, obstacle_to_coarsening
from inbounds.codegen.gpu.vectorisation.forms import WIDEST, Address, require
from inbounds.codegen.gpu.vectorisation.lanes import Lanes
from inbounds.codegen.gpu.vectorisation.merging import Merger
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.builder import Builder
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, Scalar, boolean, i32, i64
from inbounds.support.location import Location

_WIDTHS = (16, 8, 4)
_MOST_NODES = 800  # in all lanes together
_ACCESSES = frozenset({Opcode.LOAD, Opcode.STORE, Opcode.ATOMIC})


class VectorKernel(NamedTuple):
    """A kernel's code for `width` consecutive indices, of which the first is a multiple of `width`.

    GLOBAL_ID gives the first index. An ATOMIC has no result, and may have values for consecutive elements.
    """

    width: int
    prelude: ir.Region
    """Operations on the parameters. They come before the body, and compute `applies`."""
    applies: ir.Value
    """Whether the launch's arrays are aligned as the body needs. If not, the original kernel must run."""
    body: ir.Scope
    sources: dict[ir.Node, tuple[ir.Node, int]]
    """The original and the lane of each check."""


def vectorise(
    program: ir.Program,
    unshared: frozenset[ir.Parameter],
    options: CompileOptions,
    wide_atomics: Callable[[Scalar], bool] = lambda _: False,
    given: Collection[ir.Value] = (),
) -> VectorKernel | ir.Remark:
    """Vectorises a placed `forall` program, or says why not.

    Nothing writes the `unshared` arrays. `wide_atomics` says of a type whether the target can add to several
    elements at once. The target defines the `given` values itself.
    """
    if obstacle := obstacle_to_coarsening(program, options) or _obstacle(program, options):
        return _refusal(obstacle.where, obstacle.message)
    origins, lookups = access.analyse(program).origins, _lookups(program)

    def is_unchanging(pointer: ir.Value) -> bool:
        return all(origin in unshared or isinstance(origin, ir.Op) for origin in origins[pointer])

    writes = program.ops(ops.WRITES)
    stored = max(sum(value.type.itemsize for value in write.args[1:]) for write in writes)
    size = sum(1 for _ in ir.walk(program.body.body))
    refusal: ir.Remark | None = _refusal(writes[0].where, "each index already stores 8 bytes or more")
    for width in _WIDTHS:
        if width * stored <= WIDEST and width * size <= _MOST_NODES:
            lanes = Lanes(program, width, is_unchanging, given)
            body, merger = lanes.body(), Merger(lanes, wide_atomics)
            spans = _spans(lanes, lookups)
            if scattered := [op for op, span in spans.items() if span is None]:
                return _refusal(scattered[0].where, "neighbouring indices may reach unrelated elements")
            merger.merge(body.body)
            if (refusal := _too_costly(merger, spans)) is None:
                return VectorKernel(width, lanes.prelude, _test(lanes), body, lanes.sources)
    assert refusal
    return refusal


def _refusal(where: Location, reason: str) -> ir.Remark:
    return ir.Remark(where, f"not vectorised: {reason}")


def remark(program: ir.Program, unshared: frozenset[ir.Parameter], options: CompileOptions) -> ir.Remark:
    """What `explain` says of a `forall` kernel, for a GPU that has wide atomics on floats."""
    found = vectorise(program, unshared, options, lambda type: type.is_float)
    if isinstance(found, ir.Remark):
        return found
    where = program.ops(ops.WRITES)[0].where
    return ir.Remark(where, f"vectorised: a GPU thread takes {found.width} indices if the arrays are aligned")


def _obstacle(program: ir.Program, options: CompileOptions) -> ir.Remark | None:
    assert isinstance(program.geometry, ir.Forall)
    if not program.geometry.small:
        return ir.Remark(program.body.where, "the launch has over 2**30 indices")
    if not (writes := program.ops(ops.WRITES)):
        return ir.Remark(program.body.where, "the kernel writes nothing")
    if choose_coarsening(program, options).stencil:
        return ir.Remark(writes[0].where, "a GPU thread takes several rows instead, which share their loads")
    for op in program.ops(frozenset(Opcode) - ops.PURE):
        if op.code not in _ACCESSES or (op.code is Opcode.ATOMIC and op.attribute != "add"):
            return ir.Remark(op.where, "this operation has no wide form")
    return None


def _lookups(program: ir.Program) -> set[ir.Value]:
    """The values that depend on the index only through a byte. A load from such an address hits the cache."""
    found: set[ir.Value] = set(program.parameters)
    for op in program.ops(ops.REMOVABLE - ops.IDENTITIES):
        is_byte = op.code is Opcode.LOAD and getattr(op.results[0].type, "itemsize", 8) == 1
        is_masked = op.code is Opcode.AND and constant(op.args[1]) in range(256)
        if is_byte or is_masked or all(arg in found or isinstance(arg, ir.Const) for arg in op.args):
            found.update(op.results)
    return found


def _spans(lanes: Lanes, lookups: set[ir.Value]) -> dict[ir.Node, int | None]:
    """For each access but the lookups, the greatest distance between its lanes' addresses, if it is known."""
    addresses: dict[ir.Node, list[Address]] = defaultdict(list)
    for copy, (op, _) in lanes.sources.items():
        if isinstance(op, ir.Op) and not (op.code is Opcode.LOAD and op.args[0] in lookups):
            addresses[op].append(lanes.forms.address(copy.args[0]))
    spans: dict[ir.Node, int | None] = {}
    for op, found in addresses.items():
        offsets = [address.offset for address in found]
        spans[op] = max(offsets) - min(offsets) if len({address.base for address in found}) == 1 else None
    return spans


def _too_costly(merger: Merger, spans: dict[ir.Node, int | None]) -> ir.Remark | None:
    """Finds an access that is better made by neighbouring threads than by the lanes of one."""
    width = merger.lanes.width
    for op, span in spans.items():
        # A warp's access is best if each thread's part is one piece. The cache hides a load's second piece.
        may_be_split = width == _WIDTHS[-1] or (isinstance(op, ir.Op) and op.code is Opcode.LOAD)
        if span and span >= WIDEST * (1 + may_be_split):
            return _refusal(op.where, "neighbouring indices reach elements that are far apart")
        if len(merger.accesses.get(op, ())) > max(3, width // 2):
            return _refusal(op.where, "neighbouring indices leave gaps, may be unaligned, or branch apart")
    return None if merger.joined else _refusal(merger.lanes.original.body.where, "no accesses are adjacent")


def _test(lanes: Lanes) -> ir.Value:
    """Emits the test of the lanes' assumptions, and of rows that hold a whole number of groups."""
    builder, multiples = Builder(lanes.prelude, lanes.original.body.where), dict(lanes.multiples)
    if lanes.axis:
        require(multiples, {lanes.original.parameters[-1]: lanes.width})
    rests: list[ir.Value] = [ir.Const(i32, 0)]
    for modulus in sorted(set(multiples.values())):
        values = sorted((value for value in multiples if multiples[value] == modulus), key=lambda v: v.serial)
        numbers = (
            builder.op(Opcode.ADDRESS, v, type=i64) if isinstance(v.type, Pointer) else v for v in values
        )
        bits = functools.reduce(
            functools.partial(builder.op, Opcode.OR), [builder.cast(n, i32) for n in numbers]
        )
        rests.append(builder.op(Opcode.AND, bits, modulus - 1))
    return builder.op(
        Opcode.EQ, functools.reduce(functools.partial(builder.op, Opcode.OR), rests), 0, type=boolean
    )
