"""Interprets matrix products and asynchronous copies. A copy is done at once, so waits do nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from inbounds.codegen.interpreter.memory import Reference
from inbounds.codegen.products import TF32_BITS
from inbounds.ir.nodes import Op
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import Factor, Product
from inbounds.ir.types import f16, f32

_PIECE = 16


class Notes(Protocol):
    """Where an operation declares its accesses, so that races with them can be found."""

    def note_read(self, op: Op, pointer: Reference, size: int) -> None: ...

    def note_copy(self, op: Op, pointer: Reference, size: int) -> None: ...


def _copy(notes: Notes, op: Op, target: Reference, source: Reference, is_wanted: int) -> Sequence[Any]:
    target.write(source.read(_PIECE) if is_wanted else bytes(_PIECE))
    if is_wanted:
        notes.note_read(op, source, _PIECE)
    notes.note_copy(op, target, _PIECE)
    return ()


def _rows(notes: Notes, op: Op, factor: Factor, matrix: Reference, outers: Sequence[int], inner: int) -> Any:
    type, places = factor.matrix.type, factor.place(np.array(outers)[:, None], np.arange(inner))
    pieces, which = np.unique(places // _PIECE, return_inverse=True)
    pointers = [matrix._replace(address=matrix.address + _PIECE * at) for at in pieces.tolist()]
    data = b"".join(pointer.read(_PIECE) for pointer in pointers)
    for pointer in pointers:
        notes.note_read(op, pointer, _PIECE)
    bits = np.frombuffer(data, f"i{type.itemsize}")[(which * _PIECE + places % _PIECE) // type.itemsize]
    if type is f16:
        return bits.view(np.float16).astype(np.float32)
    return (bits & TF32_BITS if type is f32 else bits.astype(np.int32) << 16).view(np.float32)


def _multiply(notes: Notes, op: Op, a: Reference, b: Reference, thread: int, *sums: float) -> Sequence[Any]:
    product: Product = op.attribute
    row, column = (
        sum(step for bit, step in enumerate(product.result.steps(place)) if thread >> bit & 1)
        for place in (lambda row, _: row, lambda _, column: column)
    )
    left = _rows(notes, op, product.a, a, [row + each for each in product.rows], product.inner)
    right = _rows(notes, op, product.b, b, [column + each for each in product.columns], product.inner)
    result = np.array(sums, np.float32).reshape(len(left), len(right))
    with np.errstate(all="ignore"):
        for k in range(product.inner):
            result += np.outer(left[:, k], right[:, k])
    return list(result.reshape(-1))


OPERATIONS: dict[Opcode, Callable[..., Sequence[Any]]] = {
    Opcode.COPY: _copy,
    Opcode.MATMUL: _multiply,
    **dict.fromkeys((Opcode.TOGETHER, Opcode.COMMIT_COPIES, Opcode.AWAIT_COPIES), lambda *unused: ()),
}
