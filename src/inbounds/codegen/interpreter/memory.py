"""The interpreter's memory: pointers with provenance, and the accesses that are verified against it."""

from __future__ import annotations

import bisect
import ctypes
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from inbounds.codegen.interpreter import numbers
from inbounds.codegen.interpreter.arithmetic import Rule, rule_for
from inbounds.codegen.interpreter.errors import InvalidProgramError
from inbounds.ir.nodes import Op
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar, bf16, i64, u64

# Read as an integer of any size, this is far from any valid index.
JUNK = b"\xcb"


class Origin:
    """The bytes that one argument or allocation lets a kernel touch."""

    def __init__(self, name: str, spans: Iterable[tuple[int, int]], writable: bool = True) -> None:
        ordered = sorted(spans)
        self.name, self.writable = name, writable
        self._lows = [low for low, _ in ordered]
        # Spans may overlap, so each entry is the furthest end of all that start no later.
        self._reach = list(itertools.accumulate((high for _, high in ordered), max))

    def covers(self, address: int, size: int) -> bool:
        position = bisect.bisect_right(self._lows, address)
        return position > 0 and address + size <= self._reach[position - 1]


class _OwnedStorage(Origin):
    """Storage that lives as long as a pointer into it."""

    def __init__(self, name: str, contents: bytes, writable: bool) -> None:
        self._buffer = ctypes.create_string_buffer(len(contents) + 15)
        self.start = ctypes.addressof(self._buffer) + 15 & -16
        ctypes.memmove(self.start, contents, len(contents))
        super().__init__(name, [(self.start, self.start + len(contents))], writable)


class TaggedPointer(NamedTuple):
    """A pointer: an address, and the argument or allocation that it was derived from."""

    address: int
    origin: Origin

    def read(self, size: int) -> bytes:
        self._verify("load", size)
        return ctypes.string_at(self.address, size)

    def write(self, data: bytes) -> None:
        self._verify("store", len(data))
        if not self.origin.writable:
            raise InvalidProgramError(f"a store goes to {self.origin.name}, which is read-only")
        ctypes.memmove(self.address, data, len(data))

    def _verify(self, access: str, size: int) -> None:
        if not self.origin.covers(self.address, size):
            raise InvalidProgramError(f"no check stopped a {size}-byte {access} outside {self.origin.name}")
        if self.address % size:
            raise InvalidProgramError(f"a {size}-byte {access} in {self.origin.name} is misaligned")


def allocate(name: str, contents: bytes, writable: bool = True) -> TaggedPointer:
    allocation = _OwnedStorage(name, contents, writable)
    return TaggedPointer(allocation.start, allocation)


def element(pointer: TaggedPointer, index: int, stride: int) -> TaggedPointer:
    return TaggedPointer((pointer.address + index * stride) % (1 << 64), pointer.origin)


def address(pointer: TaggedPointer) -> int:
    return numbers.wrapper(i64)(pointer.address)


def _read(pointer: TaggedPointer, type: Scalar) -> Any:
    return numbers.decoder(type)(pointer.read(type.itemsize))


def _load(op: Op, pointer: TaggedPointer) -> Sequence[Any]:
    type = op.results[0].type
    if not isinstance(type, Scalar):
        return [TaggedPointer(_read(pointer, u64), pointer.origin)]
    size, decode = type.itemsize, numbers.decoder(type)
    data = pointer.read(size * len(op.results))
    return [decode(data[start : start + size]) for start in range(0, len(data), size)]


def _store(op: Op, pointer: TaggedPointer, *values: Any) -> Sequence[Any]:
    pointer.write(b"".join(map(numbers.encoder(op.args[1].type), values)))
    return ()


_UPDATES = {
    "add": Opcode.ADD,
    "min": Opcode.MIN,
    "max": Opcode.MAX,
    "and": Opcode.AND,
    "or": Opcode.OR,
    "xor": Opcode.XOR,
}
_NAN_IGNORING: dict[str, Rule] = {"min": np.fmin, "max": np.fmax}


def _atomic(op: Op, pointer: TaggedPointer, value: Any) -> Sequence[Any]:
    type = op.args[1].type
    old = _read(pointer, type)
    if type.is_float and op.attribute in _NAN_IGNORING:
        value = _NAN_IGNORING[op.attribute](old, value)
    elif type is bf16 and op.attribute == "add":  # It is held in an f32, which would keep more digits.
        value = numbers.round_float(old + value, type)
    elif op.attribute != "exchange":
        value = rule_for(_UPDATES[op.attribute], type, type)(old, value)
    _store(op, pointer, value)
    return [old]


def _compare_exchange(op: Op, pointer: TaggedPointer, expected: int, value: int) -> Sequence[Any]:
    old = _read(pointer, op.args[1].type)
    _store(op, pointer, value if old == expected else old)
    return [old]


# One thread runs at a time, so every access is atomic and ordered as it stands.
ACCESSES: dict[Opcode, Callable[..., Sequence[Any]]] = {
    Opcode.LOAD: _load,
    Opcode.STORE: _store,
    Opcode.ATOMIC: _atomic,
    Opcode.COMPARE_EXCHANGE: _compare_exchange,
    Opcode.ATOMIC_LOAD: _load,
    Opcode.ATOMIC_STORE: _store,
    Opcode.FENCE: lambda op: (),
}
