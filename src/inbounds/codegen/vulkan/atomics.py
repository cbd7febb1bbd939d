"""Rewrites the atomics that the device lacks as loops round a compare-and-swap of 32 or 64 bits."""

from __future__ import annotations

from inbounds.codegen.vulkan.interface import DeviceProperties
from inbounds.codegen.vulkan.rewriter import RELAXED, Rewriter, refusal
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import NARROW_FLOATS, UNSIGNED, Pointer, Scalar, f32, i32


def _word(type: Scalar) -> Scalar:
    return UNSIGNED[max(type.itemsize, 4)]


class Atomics(Rewriter):
    def __init__(self, original: ir.Program, device: DeviceProperties) -> None:
        super().__init__(original)
        self.device = device

    def operation(self, op: ir.Op) -> None:
        if op.code not in ops.ATOMICS:
            return super().operation(op)
        (pointer, *values), device = self.all(op.args), self.device
        type, is_shared = (op.results or values)[0].type, pointer.type is Pointer.SHARED
        if pointer.type is Pointer.LOCAL:
            return self.received(op.results, self.private(op, pointer, type, values))
        if type.bits == 64 and not (
            device.shared_int64_atomics if is_shared else device.buffer_int64_atomics
        ):
            feature = f"shader{'Shared' if is_shared else 'Buffer'}Int64Atomics"
            raise refusal(self.original, f"64-bit atomics ({feature})", op.where)
        adds_f32 = device.shared_f32_atomic_add if is_shared else device.buffer_f32_atomic_add
        if not type.is_float or (type is f32 and op.attribute == "add" and adds_f32):
            super().operation(op)
        elif op.code is Opcode.ATOMIC_LOAD:
            pointer, shift = self.enclosing_word(pointer, type)
            self.copies[op.results[0]] = self.extract(
                self.op(op.code, pointer, type=_word(type)), shift, type
            )
        else:
            if op.code is Opcode.ATOMIC_STORE:
                self.emit(Opcode.FENCE)
            old = self.swap_until_done(op.attribute or "exchange", pointer, values[0])
            self.copies.update(dict.fromkeys(op.results, old))

    def private(self, op: ir.Op, pointer: ir.Value, type: Scalar, values: list[ir.Value]) -> list[ir.Value]:
        """An atomic on a local array, which no other thread sees."""
        old = [self.load(pointer, type) for _ in op.results]
        if op.code is Opcode.ATOMIC:
            self.store(pointer, self.updated(op.attribute, *old, *values))
        elif op.code is Opcode.COMPARE_EXCHANGE:
            self.store(pointer, self.select(self.op(Opcode.EQ, *old, values[0]), values[1], *old))
        elif op.code is Opcode.ATOMIC_STORE:
            self.store(pointer, *values)
        return old

    def updated(self, name: str, old: ir.Value, value: ir.Value) -> ir.Value:
        if name == "exchange":
            return value
        if old.type in NARROW_FLOATS:  # An f32 has over twice their digits, so rounding twice does no harm.
            return self.cast(self.updated(name, self.cast(old, f32), self.cast(value, f32)), old.type)
        if old.type.is_float and name != "add":
            return self.op(Opcode.MATH, old, value, attribute=f"f{name}")
        return self.op(Opcode[name.upper()], old, value)

    def enclosing_word(self, pointer: ir.Value, type: Scalar) -> tuple[ir.Value, ir.Value]:
        """The address of the word that holds an element, and the position of the element's first bit."""
        if type.bits >= 32:
            return pointer, ir.Const(i32, 0)
        offset = self.op(Opcode.AND, self.op(Opcode.ADDRESS, pointer, type=i32), 3)
        return self.element(pointer, offset, -1), self.op(Opcode.MUL, offset, 8)

    def extract(self, word: ir.Value, shift: ir.Value, type: Scalar) -> ir.Value:
        bits = self.cast(self.op(Opcode.SHR, word, shift, attribute=PROVED), UNSIGNED[type.itemsize])
        return self.reinterpret(bits, type)

    def swap_until_done(self, name: str, pointer: ir.Value, value: ir.Value) -> ir.Value:
        """Updates a float. A narrow one is swapped with the rest of its word, which stays as it is."""
        type, bits, word = value.type, UNSIGNED[value.type.itemsize], _word(value.type)
        pointer, shift = self.enclosing_word(pointer, type)
        first = self.op(Opcode.ATOMIC_LOAD, pointer, type=word, attribute=RELAXED)
        with self.scope(type) as done, self.loop(first) as attempt:
            (expected,) = attempt.carried
            old = self.extract(expected, shift, type)
            old_bits = self.reinterpret(old, bits)
            new_bits = self.reinterpret(self.updated(name, old, value), bits)
            change = self.op(Opcode.XOR, self.cast(old_bits, word), self.cast(new_bits, word))
            wanted = self.op(Opcode.XOR, expected, self.op(Opcode.SHL, change, shift, attribute=PROVED))
            found = self.op(Opcode.COMPARE_EXCHANGE, pointer, expected, wanted, type=word)
            with self.when(self.op(Opcode.EQ, found, expected)):
                self.jump(done, old)
            self.jump(attempt, found)
        return done.results[0]
