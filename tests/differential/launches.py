"""Random arguments and grids for the kernels of `kernels.py`."""

import math

import numpy as np

from differential.edges import ENDS, HUGE, SMALL, WILD, some_float
from differential.memory import Launch, Window, most_elements, steps_of
from differential.search import Inputs

_LONGEST = 16  # of the arrays that are not large


class Launches:
    """Launches of one kernel. Their types and kinds of stride are the same, since each costs a compile.

    A `large` kernel gets `a`, `b` and `m` with extents near `centre`. With `sparse`, they may span gigabytes.
    """

    def __init__(self, random, source, device="cpu"):
        self.random, self.source = random, source
        pick = random.choice
        self.dtypes = {
            **dict.fromkeys(("a", "b", "files"), pick(["i8", "i8", "i4", "u1", "i2", "u4"])),
            **{name: pick(["i8", "i8", "i4", "i1", "u1", "u4"]) for name in ("ix", "m")},
            **{name: pick(["f8", "f8", "f4", "f4", "f2"]) for name in ("f", "g", "reals")},
            **{"out": "i8", "wild": "i8", "sums": "i8", "rows": "i4", "quads": "i4"},
        }
        self.steps = {name: pick([1] * 8 + [2, -1, -3]) for name in ("out", "a", "b", "ix", "m", "rows")}
        self.narrow = pick([np.int32, np.uint32, np.uint8, np.int8, np.uint64])
        self.python_floats = random.random() < 0.6
        self.overlaps = random.random() < (0.6 if source.alone else 0.2)
        self.huge = pick(["n", "k"]) if random.random() < 0.04 else None
        self.centre = None
        if source.large:
            self.enlarge(sparse=device != "cuda")
        elif device != "cuda" and random.random() < 0.04:  # few elements, at offsets that pass 32 bits
            name = pick(["out", "a", "a"])
            self.steps[name] = pick([SMALL, -SMALL, 2 * SMALL]) // np.dtype(self.dtypes[name]).itemsize

    def enlarge(self, sparse):
        pick = self.random.choice
        self.centre = pick([SMALL, 2**31, 2**31, 2**31, 2**32, 2**63, 2**63, 2**63])
        is_dense = sparse and self.centre < 2**63 and (self.source.writes_a or self.random.random() < 0.5)
        self.steps |= dict.fromkeys("ab", int(is_dense))
        if self.source.writes_a and not is_dense:  # A broadcast cannot be written.
            self.steps["a"] = None
        if self.centre == 2**63:
            self.dtypes |= dict.fromkeys(("a", "b", "files", "m"), pick(["u1", "i1"]))
        self.dtypes["ix"] = "i8" if self.centre > 2**31 else pick(["i8", "i8", "u4", "i4"])
        self.huge, self.large_axis = pick(["n", None]), pick([0, 1])

    def draw(self, oddity, given=None):
        """`oddity` is the chance of each flaw. Without any, the lengths agree and the indices are valid."""
        return _Draw(self, oddity, Inputs(given)).launch.seal()


class _Draw:
    def __init__(self, kinds, oddity, inputs):
        self.kinds, self.oddity, self.inputs = kinds, oddity, inputs
        source, self.random, self.pick = kinds.source, kinds.random, kinds.random.choice
        grid, self.threads = inputs.take("grid", lambda: self.grid(source))
        self.size = max(
            self.threads, inputs.take("size", lambda: self.pick([4, 4, 5, 6, 8 + 3 * source.alone]))
        )
        self.bound = inputs.take("bound", lambda: min(self.size, 8) // self.pick([1, 2]))
        self.is_wild = self.random.random() < 0.5
        if kinds.centre:
            ceiling = SMALL if kinds.centre == SMALL else 2**63 - 1
            self.far = inputs.take("far", lambda: min(kinds.centre + self.random.randint(-3, 5), ceiling))
        self.data = inputs.take("data", lambda: [self.number() for _ in range(23)])
        self.launch, self.made = Launch(grid, inputs), {}
        for name in source.parameters:
            self.made[name] = self.argument(name)
        self.launch.values = list(self.made.values())
        written = ("out", "rows", "sums", *["a"] * source.writes_a, *["quads"] * source.alone)
        self.launch.writable = [self.made[name] for name in written if name in self.made]
        self.launch.flushes = source.floats and inputs.take("flushes", lambda: self.random.random() < 0.4)

    def grid(self, source):
        """Also gives the number of threads."""
        pick = self.pick
        if source.rank:
            grid = (
                (1,) if source.alone else (pick([1, 2, 3, 3, 4]),) if source.rank == 1 else (pick([1, 2]), 2)
            )
            return grid, math.prod(grid)
        blocks = (pick([1, 2]) if math.prod(source.block) < 4 else 1, 1)[: len(source.block)]
        return [blocks, source.block], math.prod(blocks) * math.prod(source.block)

    def argument(self, name):
        kinds, size, pick = self.kinds, self.size, self.pick
        match name:
            case "out" | "ix":
                length = self.length(name, flaws=self.oddity**2)
                return self.array(
                    name, (length,), self.cells(name, length, self.index) if name == "ix" else [0]
                )
            case "a" | "b":
                return self.vector(name)
            case "wild":
                return self.array(name, (size,), self.cells(name, size, self.wild))
            case "m" if kinds.centre:
                return self.large_matrix()
            case "m":
                return self.array(name, (self.length(name, 0, 9), self.length(name, 1, 9)))
            case "rows":
                return self.array(name, (size, self.length(name, 1, 9)), [0])
            case "sums":
                return self.array(name, (self.length(name),), [0])
            case "quads":
                missing = self.inputs.integer("missing", lambda: self.odd() * pick([1, 2]), 0, 3)
                return self.array(name, (max(4 * self.length(name) - missing, 0),))
            case "files":
                count = self.inputs.integer("files", lambda: pick([2, 4, 4]), 1, 5)
                return [self.overlap() or self.array(name, (self.length(name),))] + [
                    self.array(name, (self.length(name, item),)) for item in range(1, count)
                ]
            case "reals":
                reals = [self.real(name, cell) for cell in range(min(size, 4))]
                return self.array(name, (size,), reals)
            case "f" | "g":
                dtype = np.dtype(kinds.dtypes[name])
                return (
                    self.real(name) if kinds.python_floats and dtype == "f8" else dtype.type(self.real(name))
                )
            case "w":
                number = self.inputs.integer(name, lambda: pick(WILD) if self.odd() else self.number())
                return np.int64(number).astype(kinds.narrow)
        return self.scalar(name)

    # Numbers

    def odd(self):
        return self.random.random() < self.oddity

    def number(self):
        if self.random.random() < self.oddity / 3:
            return self.pick(
                [-1, -1, -2, self.size, self.size, self.size - 1, self.size + 1, self.pick(WILD)]
            )
        return self.random.randrange(self.bound)

    def index(self):
        if self.kinds.centre and self.random.random() < 0.4:
            return self.pick([self.far, self.far, min(self.far, 2**31 + 2)]) - 1 - self.number() % 2**62
        return self.number()

    def wild(self):
        return (
            self.pick(self.pick([WILD, ENDS]))
            if self.is_wild and self.random.random() < 0.6
            else self.index()
        )

    def real(self, name, cell=0):
        return self.inputs.take(
            (name, cell), lambda: some_float(self.random, self.kinds.dtypes[name], self.oddity)
        )

    def cells(self, name, length, draw):
        """Most threads read the cell of their own number, or one of the first two."""
        read = min(max(self.threads, 2), length, 8)
        return [self.inputs.integer((name, "cell", cell), draw) for cell in range(read)] + self.data

    def scalar(self, name):
        pick, usual = self.pick, min(self.size, 8) if name == "n" else self.pick([1, 1, 2, 2, 3])
        if name == self.kinds.huge and self.kinds.centre:
            return self.large_extent(name)
        if name in (self.kinds.huge, "huge"):
            number = self.inputs.integer(name, lambda: pick(HUGE))
            return number if abs(number) > SMALL else SMALL + 1
        flawed = [0, -1, -2, usual + 1, usual - 1, self.size, SMALL, -SMALL]
        return self.inputs.integer(name, lambda: pick(flawed) if self.odd() else usual, -SMALL, SMALL)

    def length(self, name, axis=0, most=_LONGEST, flaws=None):
        """An array of under two elements counts as contiguous, so a strided one is never that short."""
        size, threads = self.size, self.threads
        flawed = [0, 0, 0, 1, size - 1, size - 1, size - 1, size - 2, size + 1, threads - 1, threads, 3]

        def draw():
            return self.pick(flawed) if self.random.random() < (flaws or self.oddity) else size

        least = 0 if self.kinds.steps.get(name) in (1, None) else 2
        return self.inputs.integer(
            (name, axis), draw, least, most if most < _LONGEST else max(most, size + 1)
        )

    def large_extent(self, name):
        """It stays near the centre, and so on the same side of `SMALL`."""
        high = SMALL if self.kinds.centre == SMALL else min(self.kinds.centre + 64, 2**63 - 1)
        return self.inputs.integer(
            name, lambda: self.far + self.odd() * self.pick([-2, -1, -1, 1]), self.kinds.centre - 64, high
        )

    # Arrays

    def array(self, name, shape, numbers=None, steps=None):
        skew = self.inputs.take((name, "skew"), lambda: self.odd() and self.pick([1, 2]))
        turn = len(self.launch.contents)
        numbers = numbers or self.data[turn:] + self.data[:turn]
        steps = steps or steps_of(shape, self.kinds.steps.get(name) or 1)
        return self.launch.add(numbers, self.kinds.dtypes[name], shape, steps, skew)

    def overlap(self):
        """`a` without its first element, if this kernel's arguments overlap."""
        first = self.made.get("a")
        if not (self.kinds.overlaps and first and first.shape[0] > 2):
            return None
        return Window(first.offset + first.strides[0], first.dtype, (first.shape[0] - 1,), first.strides)

    def vector(self, name):
        if name == "b" and (window := self.overlap()):
            return window
        if self.kinds.centre and (step := self.kinds.steps[name]) is not None:
            return self.array(name, (self.large_extent(name),), steps=(step,))
        return self.array(name, (self.length(name),))

    def large_matrix(self):
        """A broadcast along one axis. The other is short, or empty."""
        large = self.large_extent("m")
        most = min(most_elements(self.kinds.dtypes["m"]) // large, 9)
        short = self.inputs.integer("m's other axis", lambda: self.pick([0, *[self.size] * 3]), 0, most)
        order = slice(None, None, -1 if self.kinds.large_axis else 1)
        return self.array("m", (large, short)[order], steps=(0, 1)[order])
