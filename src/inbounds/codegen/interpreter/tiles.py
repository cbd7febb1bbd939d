"""Interprets matrix products and asynchronous copies. A copy is done at once, so waits do nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from inbounds.codegen.interpreter.memory import TaggedPointer, element
from inbounds.codegen.matmul import TF32_BITS
from inbounds.ir.nodes import Op
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import MatmulOperand, MatmulSpec
from inbounds.ir.types import Scalar, f16, f32

_UNIT_BYTES = 16


class AccessObserver(Protocol):
    """Where an operation declares its accesses, so that races with them can be found."""

    def note_read(self, op: Op, pointer: TaggedPointer, size: int) -> None: ...

    def note_copy(self, op: Op, pointer: TaggedPointer, size: int) -> None: ...


def _copy(
    observer: AccessObserver, op: Op, target: TaggedPointer, source: TaggedPointer, is_wanted: int
) -> Sequence[Any]:
    target.write(source.read(_UNIT_BYTES) if is_wanted else bytes(_UNIT_BYTES))
    if is_wanted:
        observer.note_read(op, source, _UNIT_BYTES)
    observer.note_copy(op, target, _UNIT_BYTES)
    return ()


def _rows(
    observer: AccessObserver,
    op: Op,
    factor: MatmulOperand,
    matrix: TaggedPointer,
    outers: Sequence[int],
    inner: int,
) -> Any:
    type, places = factor.matrix.type, factor.place(np.array(outers)[:, None], np.arange(inner))
    units, which = np.unique(places // _UNIT_BYTES, return_inverse=True)
    pointers = [matrix._replace(address=matrix.address + _UNIT_BYTES * at) for at in units.tolist()]
    data = b"".join(pointer.read(_UNIT_BYTES) for pointer in pointers)
    for pointer in pointers:
        observer.note_read(op, pointer, _UNIT_BYTES)
    bits = np.frombuffer(data, f"i{type.itemsize}")[
        (which * _UNIT_BYTES + places % _UNIT_BYTES) // type.itemsize
    ]
    if type.is_integer:
        return bits.view(type.dtype).astype(np.int32)
    if type.itemsize == 1:
        return _byte_floats(type)[bits]
    if type is f16:
        return bits.view(np.float16).astype(np.float32)
    return (bits & TF32_BITS if type is f32 else bits.astype(np.int32) << 16).view(np.float32)


@functools.cache
def _byte_floats(type: Scalar) -> Any:
    assert type.format
    return np.array([*map(type.format.decode, range(256))], np.float32)


def _multiply(
    observer: AccessObserver, op: Op, a: TaggedPointer, b: TaggedPointer, thread: int, *sums: float
) -> Sequence[Any]:
    product: MatmulSpec = op.attribute
    row, column = (
        sum(step for bit, step in enumerate(product.result.steps(place)) if thread >> bit & 1)
        for place in (lambda row, _: row, lambda _, column: column)
    )
    left = _rows(observer, op, product.a, a, [row + each for each in product.rows], product.inner)
    right = _rows(observer, op, product.b, b, [column + each for each in product.columns], product.inner)
    result = np.array(sums, product.sum_type.dtype).reshape(len(left), len(right))
    with np.errstate(all="ignore"):
        for k in range(product.inner):
            result += np.outer(left[:, k], right[:, k])
    return list(result.reshape(-1)) if product.sum_type is f32 else result.reshape(-1).tolist()


OPERATIONS: dict[Opcode, Callable[..., Sequence[Any]]] = {
    Opcode.STAGE: lambda observer, op, storage, offset, *details: [element(storage, offset, 1)],
    Opcode.COPY: _copy,
    Opcode.MATMUL: _multiply,
    **dict.fromkeys((Opcode.REQUIRE_UNIFORM, Opcode.COMMIT_COPIES, Opcode.AWAIT_COPIES), lambda *unused: ()),
}
