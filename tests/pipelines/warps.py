"""Evaluates a program's plain operations and control flow for a whole warp at once.

A value is a NumPy array with one element for each lane, or one for all. A pointer is an integer whose top
bits say which `Memory` it leads to. Floats that NumPy lacks are held as their bits.
"""

import ctypes
import functools

import numpy as np

from inbounds.codegen.interpreter import numbers
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.types import Pointer, bf16

LANES, ALL, TAG_SHIFT = np.arange(WARP_SIZE), np.ones(WARP_SIZE, bool), 52


class Violation(AssertionError):
    """The program did what would hang a GPU, or give it a wrong result on some schedule."""


def require(condition, problem):
    if not condition:
        raise Violation(problem)


class Memory:
    """Some bytes, whose first has the address `start`."""

    def __init__(self, name, data, start=1 << 40):
        self.name, self.data, self.start = name, data, start

    @classmethod
    def of_host(cls, name, low, high):
        return cls(name, np.frombuffer((ctypes.c_char * (high - low)).from_address(low), np.uint8), low)

    def places(self, addresses, size):
        """The positions of the bytes of some aligned accesses, which must all be inside."""
        offsets = (addresses & (1 << TAG_SHIFT) - 1) - self.start
        is_inside = not offsets.size or 0 <= offsets.min() <= offsets.max() <= len(self.data) - size
        require(is_inside, f"an access is outside {self.name}")
        require(not (addresses % size).any(), f"an access to {self.name} is misaligned")
        return offsets[..., None] + np.arange(size)

    def read(self, warp, places):
        return self.data[places]

    def write(self, warp, places, data):
        self.data[places] = data


@functools.cache
def holder(type):
    if isinstance(type, Pointer):
        return np.dtype(np.int64)
    return np.dtype(f"u{type.itemsize}") if type is bf16 or (type.is_float and type.bits == 8) else type.dtype


def constant(value, type):
    if type.is_float:
        return np.frombuffer(numbers.encoder(type)(numbers.round_float(value, type)), holder(type))
    return np.array([value], holder(type))


@functools.cache
def _byte_floats(type):
    return np.float32([*map(type.format.decode, range(256))])


def as_numbers(value, type):
    if type is bf16:
        return (value.astype(np.uint32) << 16).view(np.float32)
    return _byte_floats(type)[value] if type.is_float and type.bits == 8 else value


def _cast(op, value):
    value, type = as_numbers(np.asarray(value), op.args[0].type), op.results[0].type
    if type is bf16:
        bits = value.astype(np.float32).view(np.uint32)
        return (bits + 0x7FFF + (bits >> 16 & 1) >> 16).astype(np.uint16)
    return value.astype(type.dtype)


def _byte_permute(op, low, high, selector):
    source = high.astype(np.uint64) << 32 | low
    return sum((source >> 8 * (selector >> 4 * k & 7) & 255) << 8 * k for k in range(4)).astype(np.uint32)


_PLAIN = {
    Opcode.ADD: np.add,
    Opcode.SUB: np.subtract,
    Opcode.MUL: np.multiply,
    Opcode.DIV: np.divide,
    Opcode.NEG: np.negative,
    Opcode.FLOORDIV: np.floor_divide,
    Opcode.MOD: np.mod,
    Opcode.MIN: np.minimum,
    Opcode.MAX: np.maximum,
    Opcode.AND: np.bitwise_and,
    Opcode.OR: np.bitwise_or,
    Opcode.XOR: np.bitwise_xor,
    Opcode.EQ: np.equal,
    Opcode.NE: np.not_equal,
    Opcode.LT: np.less,
    Opcode.LE: np.less_equal,
    Opcode.SELECT: np.where,
    Opcode.SHL: lambda value, count: np.left_shift(value, count.astype(value.dtype)),
    Opcode.SHR: lambda value, count: np.right_shift(value, count.astype(value.dtype)),
    Opcode.MUL_WIDE: lambda a, b: np.multiply(a, b, dtype=np.int64),
    Opcode.FMA: lambda a, b, c: (np.multiply(a, b, dtype=np.float64) + c).astype(a.dtype),
    Opcode.ELEMENT: lambda at, index, stride: at + index.astype(np.int64) * stride.astype(np.int64),
    Opcode.ADDRESS: lambda at: at & (1 << TAG_SHIFT) - 1,
    Opcode.CLZ: lambda a: np.int32([8 * a.itemsize - int(n).bit_length() for n in a.view(f"u{a.itemsize}")]),
}
_TYPED = {
    Opcode.CAST: _cast,
    Opcode.BIT_CAST: lambda op, value: np.asarray(value).view(holder(op.results[0].type)),
    Opcode.MATH: lambda op, *args: getattr(np, op.attribute)(*args),
    Opcode.BYTE_PERMUTE: _byte_permute,
}
_SOURCE_LANES = {"index": lambda lanes, n: n, "xor": np.bitwise_xor, "up": np.subtract, "down": np.add}


def spread(value):
    """A value with an element for each lane."""
    value = np.asarray(value)
    return value if len(value) == WARP_SIZE else value.repeat(WARP_SIZE)


def uniform(value, mask=ALL):
    """The number that all running lanes have."""
    found = spread(value)[mask]
    require((found == found[0]).all(), "lanes differ in a value that must be uniform")
    return found[0].item()


def _without(mask, leaving):
    left = mask & ~leaving
    return None if not left.any() else ALL if left.all() else left


class Warp:
    """Runs regions under a mask of lanes, as generators. A subclass has the operations that may wait."""

    def __init__(self, number, values, memories):
        self.number, self.values, self.memories = number, values, memories
        self.arrivals = {}  # for each construct, the lanes that have jumped to it, and what they passed

    def region(self, region, mask):
        values = self.values
        for node in region:
            args = [values[each] for each in node.args]
            if isinstance(node, ir.Op):
                if rule := _PLAIN.get(node.code):
                    values[node.results[0]] = rule(*args)
                elif rule := _TYPED.get(node.code):
                    values[node.results[0]] = rule(node, *args)
                else:
                    results = yield from self.operation(node, args, mask)
                    values.update(zip(node.results, results or (), strict=True))
            elif isinstance(node, ir.Jump):
                return self.arrive(node.target, mask, args)
            elif isinstance(node, ir.AnyCheck):
                mask = self.check(node, args, mask)
            else:
                mask = yield from self.construct(node, args, mask)
            if mask is None:
                break

    def arrive(self, target, mask, passed):
        if earlier := self.arrivals.get(target):
            passed = [np.where(mask, new, old) for new, old in zip(passed, earlier[1], strict=True)]
            mask = ALL if (mask := mask | earlier[0]).all() else mask
        self.arrivals[target] = mask, passed

    def receive(self, target, receivers):
        mask, passed = self.arrivals.pop(target, (None, ()))
        self.values.update(zip(receivers, passed, strict=False))
        return mask

    def construct(self, node, args, mask):
        if isinstance(node, ir.Scope):
            yield from self.region(node.body, mask)
        elif isinstance(node, ir.If):
            for region, others in zip(node.regions, (~args[0], args[0]), strict=True):
                if (taken := _without(mask, others)) is not None:
                    yield from self.region(region, taken)
        else:
            return (yield from self.loop(node, args, mask))
        return self.receive(node, node.results)

    def loop(self, node, args, mask):
        is_counted, end = isinstance(node, ir.For), (node, "end")
        self.values.update(zip(node.carried, args[3 * is_counted :], strict=True))
        index, stop, step = args[:3] if is_counted else [None] * 3
        while mask is not None:
            if is_counted:
                goes_on = np.where(step > 0, index < stop, index > stop)
                if (done := _without(mask, goes_on)) is not None:
                    self.arrive(end, done, [self.values[each] for each in node.carried])
                if (mask := _without(mask, ~goes_on)) is None:
                    break
                self.values[node.index], index = index, index + step
            yield from self.region(node.body, mask)
            mask = self.receive(node, node.carried)
        return self.receive(end, node.results)

    def check(self, check, args, mask):
        """Gives the lanes that pass."""
        if isinstance(check, ir.Check):
            fails = ~args[0]
        else:
            fails = (args[0] < 0) | (args[0] > args[1] if check.inclusive else args[0] >= args[1])
        if (fails := fails & mask).any():
            self.fail(check, fails, [spread(self.values[each])[fails][0].item() for each in check.reported])
        return _without(mask, fails)

    def accesses(self, pointer, size, mask):
        """For each memory that a pointer leads to: that, the lanes, and the positions of their bytes."""
        tags = (pointer := spread(pointer)) >> TAG_SHIFT
        for tag in set(tags[mask].tolist()):
            memory, lanes = self.memories[tag], mask & (tags == tag)
            yield memory, lanes, memory.places(pointer[lanes], size)

    def load(self, pointer, size, mask):
        data = np.zeros((WARP_SIZE, size), np.uint8)
        for memory, lanes, places in self.accesses(pointer, size, mask):
            data[lanes] = memory.read(self, places)
        return data

    def store(self, pointer, data, mask):
        for memory, lanes, places in self.accesses(pointer, data.shape[1], mask):
            memory.write(self, places, data[lanes])

    def immediate(self, op, args, mask):
        """The results of an access to memory or of a warp's collective."""
        require(mask is ALL or op.code not in ops.COLLECTIVES, "some lanes miss a collective")
        match op.code:
            case Opcode.LOAD:
                dtype = holder(op.results[0].type)
                return [*self.load(args[0], dtype.itemsize * len(op.results), mask).view(dtype).T.copy()]
            case Opcode.STORE:
                return self.store(args[0], np.stack([*map(spread, args[1:])], 1).view(np.uint8), mask)
            case Opcode.ATOMIC if op.attribute == "add":
                old = np.zeros(WARP_SIZE, args[1].dtype)
                for memory, lanes, places in self.accesses(args[0], old.itemsize, mask):
                    for lane, at in zip(LANES[lanes], places, strict=True):
                        old[lane] = memory.data[at].view(old.dtype)[0]
                        memory.data[at] = (old + args[1])[[lane]].view(np.uint8)
                return [old]
            case Opcode.SHUFFLE | Opcode.WARP_BROADCAST:
                source = _SOURCE_LANES[op.attribute or "index"](LANES, args[1])
                return [spread(args[0])[np.where((source >= 0) & (source < WARP_SIZE), source, LANES)]]
            case Opcode.BALLOT:
                return [np.uint32([(spread(args[0]) << LANES).sum()])]
            case Opcode.WARP_SUM:
                return [spread(args[0]).sum(dtype=args[0].dtype, keepdims=True)]
            case Opcode.WARP_SYNC | Opcode.FENCE:
                return None
        raise NotImplementedError(op.code)
