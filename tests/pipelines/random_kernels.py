"""Seeded random kernels that multiply pipelined tiles, each with its arguments and a run by NumPy.

The reference is the kernel's own text, run by Python for one block after another. All numbers are small
integers, so that every order of additions gives the same bits.
"""

import itertools
import linecache
import random
import textwrap
import types
from dataclasses import dataclass

import numpy as np

import inbounds as ib

_PARAMETERS = "out, side, a, b, v, bias, table, counts, n, cut"


@dataclass
class Case:
    text: str
    threads: int
    tile: tuple
    depth: int
    dtype: str
    options: dict
    is_partitioned: bool
    is_b_turned: bool
    rounds_result: bool

    def function(self, names):
        filename = f"<pipeline {hash(self.text)}>"
        linecache.cache[filename] = len(self.text), None, self.text.splitlines(True), filename
        exec(compile(self.text, filename, "exec"), names := {"np": np, "__name__": __name__, **names})
        return names["pipelined"]


def generate(seed):
    return _Writer(random.Random(seed)).case()


class _Writer:
    def __init__(self, generator):
        self.random, self.pick = generator, generator.choice
        self.threads = self.pick([128, 128, 256, 256, 256, 512])
        self.dtype = self.pick(["f2"] * 6 + ["f4", "i1"])
        # Warpgroups split the rows, have two bands of them each, or split the columns.
        self.rows = self.pick([self.threads // 2] * 6 + [self.threads // 4, min(self.threads, 256)])
        self.rows = max(self.rows, 64)
        self.columns = (
            self.pick([16, 16, 16, 32]) if self.dtype != "i1" and self.rows >= self.threads // 2 else 32
        )
        self.depth = self.pick([32, 32, 64, 128, 256][: 5 - (self.rows > 128)]) // int(self.dtype[1])
        self.depth, self.sum_type = max(self.depth, 16), "ib.i32" if self.dtype == "i1" else "ib.f32"
        self.is_b_turned = self.dtype == "f2" and self.chance(0.3)
        # Without checks and with the same control flow in all blocks, a kernel gets clusters.
        self.is_regular = self.chance(0.45)

    def chance(self, probability):
        return self.random.random() < probability

    def case(self):
        is_partitioned, rounds = self.chance(0.5), self.dtype == "f2" and self.chance(0.3)
        shape, sums = (self.rows, self.columns), self.sum_type
        left = self.pick(["a"] * 3 + ["a[: len(a) - cut]", "a[cut:]"][: 2 - self.is_regular])
        lines = [
            "z, i, j = out.index"
            if is_partitioned
            else "j, i, z = ib.block_id(0), ib.block_id(1), ib.block_id(2)",
            "ib.require(0 <= cut < 3 and cut < len(a) and 0 <= n < 9)",
            f"left = ib.tiles({left}, ({self.rows}, {self.depth}))",
            f"right = ib.tiles({self.pick(['b', 'b', 'b[:, cut:]'][: 3 - self.is_regular])}, "
            f"({self.columns}, {self.depth}))[z]",
            f"values = ib.tiles(v, ({self.columns}, {self.columns}))",
            f"biases = ib.tiles(bias, {self.columns})",
            "steps = min(left.shape[1], right.shape[1], len(values), len(biases))",
            f"total, other = ib.tile.zeros({shape}, {sums}), ib.tile.zeros({shape}, {sums})",
        ]
        self.has_held = self.chance(0.4)
        lines += [f"held = left[i, 0]{self.pick(['.shared()', '.shared()', ''])}"] * self.has_held
        lines += self.aside()
        body = [line for _ in range(self.pick([1, 1, 1, 2])) for line in self.nest()] + self.aside()
        target = "out.store({})" if is_partitioned else f"ib.tiles(out, {shape})[z, i, j] = {{}}"
        body.append(target.format("total + other"))
        if not self.is_regular and self.chance(0.25):
            body = _under(self.pick(["if table[i] != 1:", "if n > 0:", "if (i + j) % 3:"]), body)
        text = "\n".join(_under(f"def pipelined({_PARAMETERS}):", lines + body)) + "\n"
        options = self.pick([{}] * 24 + [{"checks": "in_place"}, {"max_registers": 128}, {"fast_math": True}])
        layout = is_partitioned, self.is_b_turned, rounds
        return Case(text, self.threads, shape, self.depth, self.dtype, options, *layout)

    def aside(self):
        """Code for single threads, beside the tiles."""
        thread, last = "ib.thread_id()", self.threads - 1
        return self.pick(
            [[]] * 8
            + [[f"ib.atomic_add(side, 0, {self.pick(['1', 'i + j'])})"], ["ib.barrier()"]]
            + [[f"total += {self.sum_type}(ib.block.broadcast(ib.i32(n), 0))"]]
            + [
                [
                    f"board = ib.shared({self.threads}, ib.i32)",
                    f"board[{thread}] = i + j",
                    "ib.barrier()",
                    f"ib.atomic_add(side, 1, board[{last} - {thread}])",
                ],
                ["own = ib.local(4, ib.i32)", "own[n & 3] = j", "ib.atomic_add(side, 1, own[n & 3])"],
            ]
        )

    def nest(self):
        loop = self.loop()
        headers = ["for again in range(2):", "for again in range(n % 3):", "if n != 2:"]
        if not self.is_regular:
            headers += ["for again in range(counts[j] % 3):", "if (i + z) % 2 == 0:"]
        return _under(self.pick(headers), loop) if self.chance(0.3) else loop

    def loop(self):
        stages, kind = self.pick(["", "", ", stages=2", ", stages=3"]), self.random.randrange(7)
        if kind < 2:
            rows = self.pick(["left[i, :], right[j, :]", "left[i, : min(n, steps)], right[j, :]"])
            header = f"for x, y, w in ib.tile.pipeline({rows}, values[:, 0]{stages}):"
            return ["k = 0", *_under(header, [*self.iteration(), "k += 1"])]
        bounds = ["steps", "steps", "min(n, steps)", "1, steps, 2", "steps - 1, -1, -1"]
        index = "k"
        if not self.is_regular:
            bounds += ["min(i + 1, steps)", "counts[i]", "n", "j % 3, steps"]
            index = self.pick(["k", "k", "table[k + i]", "(k + j) % steps"])
        loads = [f"x, y, w = left[i, {index}], right[j, k], values[k, 0]"]
        if kind == 2:
            body = ["k += 1", *_under("if k >= steps:", ["break"]), *loads, *self.iteration()]
            return ["k = -1", *_under("while True:", body)]
        body = loads + self.iteration()
        if self.chance(0.2):
            body = _under(f"if {self.condition()}:", body)
        return _under(f"for k in range({self.pick(bounds)}):", [*self.exit(0.15), *body])

    def condition(self):
        regular = ["k == n", "k % 2 == 1", "k > 2"]
        return self.pick(regular + ["table[k] == 2", "k == i + j", "k + z > 3"] * (not self.is_regular))

    def exit(self, probability):
        if not self.chance(probability):
            return []
        return _under(f"if {self.condition()}:", [self.pick(["break", "continue", "continue", "return"])])

    def iteration(self):
        lines = []
        for _ in range(self.pick([1, 1, 2, 2, 3])):
            lines += self.exit(0.1) + self.product()
        return lines + self.exit(0.1)

    def product(self):
        sums, x = self.pick(["total", "total", "other"]), self.pick(["x", "x", "held"][: 2 + self.has_held])
        precision = ', precision="tf32"' * (self.dtype == "f4")
        plain = f"{sums} = ib.matmul({x}, y.T, {sums}{precision})"
        choices = [[plain]] * 5 + [
            [f"other = ib.matmul({x}, y.T, total{precision})"],
            [f"other = ib.matmul({x}, y.T{precision})"],
            [f"{sums} += ib.matmul({x}, y.T{precision})"],
            [plain, "total, other = other, total"],
            [plain, f"{sums} += {self.sum_type}(y[:, 0])"],
            [
                plain,
                *_under("if k < len(biases):", [f"other += {self.sum_type}(biases[max(k, 0)].shared())"]),
            ],
            _under(f"if {self.condition()}:", [plain]),
        ]
        if self.dtype == "f2":
            scores = f"scores = ib.f16(ib.matmul({x}, y.T).clip(-3, 3))"
            choices += [
                [scores, f"{sums} = ib.matmul(scores, w, {start})"] for start in (sums, f"-{sums}")
            ] * 2
        return self.pick(choices)


def _under(header, lines):
    return [header, *textwrap.indent("\n".join(lines), "    ").splitlines()]


def arguments(case, seed, more=0):
    """The grid and the arguments of a launch. Edges are ragged, and some launches have a bad index.

    `more` is added to two axes of the grid, and changes none of the other choices.
    """
    choices, generator = random.Random(seed), np.random.default_rng(seed)
    (rows, columns), pick = case.tile, choices.choice
    across, down, batch = pick([(1, 1, 1), (1, 3, 1), (3, 1, 1), (1, 5, 1), (2, 2, 1), (1, 2, 2), (2, 1, 2)])
    across, down = across + more, down + more
    height, width = down * rows - pick([0, 0, 5, rows - 3]), across * columns - pick([0, 0, 8, 8, 3])
    steps = pick([1, 2, 3, 5, 8])
    inner = steps * case.depth - pick([0, 0, 16 // int(case.dtype[1])])
    inner = inner or case.depth

    def made(*shape, dtype=case.dtype):
        padded = generator.integers(
            -2, 3, (*shape[:-1], shape[-1] + -shape[-1] % 16 + pick([0, 16])), np.int8
        )
        return padded.astype(dtype)[..., : shape[-1]]

    b = made(batch, inner, width).swapaxes(1, 2) if case.is_b_turned else made(batch, width, inner)
    if choices.random() < 0.15:
        b = np.broadcast_to(b[:1], b.shape)
    a = made(height, inner + 1)[:, 1:] if choices.random() < 0.05 else made(height, inner)
    table, counts = (generator.integers(0, steps, down + across + 9, np.int32) for _ in range(2))
    if choices.random() < 0.3:
        pick([table, counts])[int(choices.random() * (down + 2))] = pick([steps + 1, -1, 1 << 30])
    out = made(
        batch, height, width, dtype="f2" if case.rounds_result else "i4" if case.dtype == "i1" else "f4"
    )
    inputs = a, b, made(steps * columns, columns), made(steps * columns, dtype="f4"), table, counts
    return (across, down, batch), [
        out,
        np.zeros(2, np.int32),
        *inputs,
        pick([0, 1, 2, 3, 4, 6]),
        pick([0, 1, 2]),
    ]


def launch(case, kernel, backend, grid, args):
    if case.is_partitioned:
        return backend.tiled(kernel, case.threads)(ib.partition(args[0], case.tile), *args[1:])
    return backend.grid(kernel, grid, case.threads)(*args)


def reference(case, grid, args):
    """Runs the kernel's text on copies. Gives `out`, `side`, and the bad index of each block that has one."""
    out, side, *inputs = args
    out, side, faults, library = out.copy(), side.copy(), {}, _library(case.threads)
    inputs = [each.view(_Checked) if getattr(each, "dtype", None) == np.int32 else each for each in inputs]
    function = case.function({"ib": library})
    for z, i, j in itertools.product(*map(range, grid[::-1])):
        library.block_id, own = (j, i, z).__getitem__, _Grid(out, case.tile)
        own.index, own.store = (z, i, j), lambda tile, own=own: own.__setitem__(own.index, tile)
        try:
            with np.errstate(over="ignore"):
                function(own if case.is_partitioned else out, side, *inputs)
        except IndexError as error:
            faults[j, i, z] = error.args[0]
    return out, side, faults


class _Checked(np.ndarray):
    def __getitem__(self, index):
        if not 0 <= index < len(self):
            raise IndexError(index)
        return int(super().__getitem__(index))


class _Tile(np.ndarray):
    """Its elements are doubles, which hold every number of the kernel."""

    def shared(self):
        return self

    def __iadd__(self, other):
        return self + other


class _Grid:
    """What `ib.tiles` gives. `ranges` has the tiles that are left along each axis, or one index."""

    def __init__(self, array, tile, ranges=None):
        self.array, self.tile = array, tile if isinstance(tile, tuple) else (tile,)
        self.sizes = (1,) * (array.ndim - len(self.tile)) + self.tile
        self.ranges = ranges or [
            range(-(-n // size)) for n, size in zip(array.shape, self.sizes, strict=True)
        ]
        self.open = [axis for axis, each in enumerate(self.ranges) if isinstance(each, range)]
        self.shape = [len(self.ranges[axis]) for axis in self.open]

    def __len__(self):
        return self.shape[0]

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def narrowed(self, items):
        ranges = list(self.ranges)
        for axis, item in zip(self.open, items if isinstance(items, tuple) else (items,), strict=False):
            if not isinstance(item, slice) and not 0 <= item < len(ranges[axis]):
                raise IndexError(item)
            ranges[axis] = ranges[axis][item]
        return _Grid(self.array, self.tile, ranges)

    def part(self):
        found = self.array[*(slice(k * n, k * n + n) for k, n in zip(self.ranges, self.sizes, strict=True))]
        return found, tuple(map(slice, found.shape))

    def __getitem__(self, items):
        if (grid := self.narrowed(items)).open:
            return grid
        (part, inside), tile = grid.part(), np.zeros(self.sizes)
        tile[inside] = part
        return tile.reshape(self.tile).view(_Tile)

    def __setitem__(self, items, tile):
        part, inside = self.narrowed(items).part()
        part[...] = np.asarray(tile).reshape(self.sizes)[inside]


def _library(threads):
    """Stands in for `inbounds`. All threads of a block do the same in these kernels."""

    def atomic_add(array, index, value):
        array[index] += threads * value

    return types.SimpleNamespace(
        **dict.fromkeys(("i32", "f32", "f16"), lambda value: value),
        **dict.fromkeys(("require", "barrier"), lambda *args: None),
        **dict.fromkeys(("shared", "local"), lambda size, type: _Same()),
        tiles=_Grid,
        tile=types.SimpleNamespace(
            zeros=lambda shape, type: np.zeros(shape).view(_Tile),
            pipeline=lambda *rows, stages=None: zip(*rows, strict=False),
        ),
        matmul=lambda a, b, start=0, precision=None: a @ b + start,
        atomic_add=atomic_add,
        block=types.SimpleNamespace(broadcast=lambda value, source: value),
        thread_id=lambda: 0,
    )


class _Same:
    """An array whose elements all get one value."""

    def __setitem__(self, index, value):
        self.value = value

    def __getitem__(self, index):
        return self.value
