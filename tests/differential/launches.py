"""Random arguments and grids. All of a launch's arrays lie in one buffer, between guard bytes."""

import math
from dataclasses import dataclass

import numpy as np
from harness import GUARD_BYTE, ForeignArray

import inbounds as ib

_SIZE, _ALIGNMENT, _GUARD = 1 << 15, 256, 64
_WILD = [sign * 2**bits + nudge for bits in (8, 31, 32, 62, 63) for sign in (1, -1) for nudge in range(-3, 4)]
_WILD = [number for number in _WILD if -(2**63) <= number < 2**63]
_ENDS = [2**63 - 1, 2**63 - 1, 2**63 - 2, 2**63 - 3, -(2**63), -(2**63) + 1, -(2**63) + 3, 2**62, 2**31 - 1]
_HUGE = [number for number in _WILD if abs(number) > 2**30]


@dataclass(frozen=True)
class Window:
    """An array in the buffer."""

    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, memory):
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


@dataclass(frozen=True)
class Partitioned:
    window: Window
    tile_shape: tuple[int, ...]


class Launch:
    def __init__(self, grid, size=_SIZE):
        self.grid, self.values, self.writable = grid, [], []
        raw = np.full(size + _ALIGNMENT, GUARD_BYTE, np.uint8)
        self.memory = raw[-raw.ctypes.data % _ALIGNMENT :][:size]
        self.used = _GUARD

    def add(self, numbers, dtype, step=1, skew=0):
        """`step` is the stride of the last axis in elements, and `skew` moves the start off alignment."""
        numbers, size = np.asarray(numbers, np.int64), np.dtype(dtype).itemsize
        reach = numbers.shape[-1] * abs(step) * size
        start = self.used + skew * size + (reach - abs(step) * size if step < 0 < reach else 0)
        strides = [reach * math.prod(numbers.shape[axis:-1]) for axis in range(1, numbers.ndim)]
        window = Window(start, np.dtype(dtype), numbers.shape, (*strides, step * size))
        window.of(self.memory)[...] = numbers.astype(dtype)
        self.used += (reach * math.prod(numbers.shape[:-1]) + 2 * _GUARD) // _GUARD * _GUARD
        return window

    def seal(self):
        self.memory = self.memory[: self.used + _GUARD]
        self.initial = self.memory.copy()
        self.arguments = self._arguments(lambda window: window.of(self.memory))

    def _arguments(self, make):
        def convert(value):
            if isinstance(value, list):
                return list(map(convert, value))
            if isinstance(value, Partitioned):
                return ib.partition(make(value.window), value.tile_shape)
            return make(value) if isinstance(value, Window) else value

        return convert(self.values)

    def stage(self, device):
        """The arguments on a device as they are before the launch, and a function that reads the buffer."""
        if device == "cpu":
            self.memory[:] = self.initial
            return self.arguments, self.memory.tobytes
        buffer = ib.to_device(self.initial, device)
        arguments = self._arguments(lambda w: ForeignArray(buffer, w.offset, w.of(self.memory)))
        return arguments, lambda: buffer.numpy().tobytes()

    def guards(self, memory):
        """A copy of the buffer in which all that the kernel may write is zero."""
        memory = bytearray(memory)
        for window in self.writable:
            window.of(memory)[...] = 0
        return memory

    def of(self, kernel):
        return kernel[tuple(self.grid)] if isinstance(self.grid, list) else kernel.forall(self.grid)

    def describe(self, names):
        self.memory[:] = self.initial
        lines = [f"grid: {self.grid}"]
        for name, value, argument in zip(names, self.values, self.arguments, strict=True):
            shown = f"{argument.tolist()}, {value}" if isinstance(value, Window) else repr(argument)
            lines.append(f"{name}: {shown}")
        return "\n".join(lines)


class Launches:
    """Launches of one kernel. Their types and kinds of stride are the same, since each costs a compile."""

    def __init__(self, random, source):
        self.random, self.source = random, source
        pick = random.choice
        self.dtypes = {
            **dict.fromkeys(("a", "b", "files"), pick(["i8", "i8", "i4", "u1", "i2", "u4"])),
            **{name: pick(["i8", "i8", "i4", "i1", "u1", "u4"]) for name in ("ix", "m")},
        }
        self.steps = {name: pick([1] * 8 + [2, -1, -3]) for name in ("out", "a", "b", "ix", "m", "rows")}
        self.narrow = pick([np.int32, np.uint32, np.uint8, np.int8, np.uint64])
        self.overlaps = random.random() < (0.6 if source.alone else 0.2)
        self.huge = pick(["n", "k"]) if random.random() < 0.04 else None

    def draw(self, oddity):
        """`oddity` is the chance of each flaw. Without any, the lengths agree and the indices are valid."""
        random, source, pick = self.random, self.source, self.random.choice
        if source.rank:
            grid = (
                (1,) if source.alone else (pick([1, 2, 3, 3, 4]),) if source.rank == 1 else (pick([1, 2]), 2)
            )
            threads = math.prod(grid)
        else:
            blocks = (pick([1, 2]) if math.prod(source.block) < 4 else 1, 1)[: len(source.block)]
            grid, threads = [blocks, source.block], math.prod(blocks) * math.prod(source.block)
        launch, size = Launch(grid), max(threads, pick([4, 4, 5, 6, 8 + 3 * source.alone]))
        bound, is_wild = min(size, 8) // pick([1, 2]), random.random() < 0.5

        def odd():
            return random.random() < oddity

        def length(name):
            flawed = pick(
                [0, 0, 1, size - 1, size - 1, size - 1, size - 2, size + 1, threads - 1, threads, 3]
            )
            return max(flawed if odd() else size, 0 if self.steps.get(name, 1) == 1 else 2)

        def number():
            if random.random() < oddity / 3:
                return pick([-1, -1, -2, size, size, size - 1, size + 1, pick(_WILD)])
            return random.randrange(bound)

        def wild():
            return pick(pick([_WILD, _ENDS])) if is_wild and random.random() < 0.6 else number()

        def array(name, *shape, fill=number, dtype=None):
            numbers = np.array([fill() for _ in range(math.prod(shape))], np.int64).reshape(shape)
            skew = odd() and pick([1, 2])
            return launch.add(numbers, dtype or self.dtypes[name], self.steps.get(name, 1), skew)

        def scalar(name, usual):
            if name == self.huge:
                return pick(_HUGE)
            return pick([0, -1, -2, usual + 1, usual - 1, size, 2**30, -(2**30)]) if odd() else usual

        def second(name):
            first = windows.get("a")
            if not (self.overlaps and first and first.shape[0] > 2):
                return array(name, length(name))
            return Window(first.offset + first.strides[0], first.dtype, (first.shape[0] - 1,), first.strides)

        makers = {
            "out": lambda: array("out", length("out") if odd() else size, fill=int, dtype="i8"),
            "a": lambda: array("a", length("a")),
            "b": lambda: second("b"),
            "ix": lambda: array("ix", length("ix") if odd() else size),
            "wild": lambda: array("wild", size, fill=wild, dtype="i8"),
            "m": lambda: array("m", min(length("m"), 9), min(length("m"), 9)),
            "rows": lambda: array("rows", size, min(length("rows"), 9), fill=int, dtype="i4"),
            "sums": lambda: array("sums", length("sums"), fill=int, dtype="i8"),
            "quads": lambda: array("quads", max(4 * length("quads") - odd() * pick([1, 2]), 0), dtype="i4"),
            "files": lambda: [
                second("files"),
                *(array("files", length("files")) for _ in range(pick([1, 3, 3]))),
            ],
            "n": lambda: scalar("n", min(size, 8)),
            "k": lambda: scalar("k", pick([1, 1, 2, 2, 3])),
            "w": lambda: np.int64(pick(_WILD) if odd() else number()).astype(self.narrow),
            "huge": lambda: pick(_HUGE),
        }
        windows = {}
        for name in source.parameters:
            windows[name] = makers[name]()
        launch.values = list(windows.values())
        written = ("out", "rows", "sums", *("a", "quads") * source.alone)
        launch.writable = [windows[name] for name in written if name in windows]
        launch.seal()
        return launch
