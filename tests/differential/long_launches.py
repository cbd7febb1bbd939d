"""Random arguments for kernels over long arrays. One bad index, if there is any, may lie in any lane."""

import numpy as np

from differential import long_model
from differential.edges import SMALL, WILD, some_float
from differential.long_kernels import BLOCK
from differential.memory import Launch, Window
from differential.search import Inputs

# The least and the most elements. Only short launches are interpreted, and only huge ones use several threads
# for long enough that the others arrive.
_SHORT, _SHORT_ON_A_GPU, _LONG, _HUGE = (1, 300), (1, 1300), (256, 3000), (1 << 16, 1 << 18)
_PERIOD = 257  # of the data, so that every lane sees every value


class Launches:
    """Launches of one kernel. Their types and kinds of stride are the same, since each costs a compile."""

    def __init__(self, random, source, device="cpu"):
        self.random, self.source, pick = random, source, random.choice
        self.dtypes = dict.fromkeys(("out", "a"), pick(["i8", "i4", "i4", "i2", "u1"])) | {"sums": "i8"}
        self.dtypes |= {"b": pick(["i8", "i4", "i1"]), "ix": pick(["i8", "i4"])}
        self.dtypes |= {name: pick(["f4", "f8"]) for name in ("reals", "f")}
        self.steps = {name: pick([1] * 12 + [2, -1]) for name in self.dtypes}
        # One thread that stores where it will load again. The model cannot follow that.
        self.overlaps = (
            source.driver == "loop" and {"out", "a"} <= {*source.parameters} and random.random() < 0.2
        )
        self.sizes = [_SHORT_ON_A_GPU if device == "cuda" else _SHORT]
        if device == "cpu" and not self.overlaps:
            self.sizes += [*[_LONG] * 5, *[_HUGE] * 2]

    def draw(self, oddity, given=None):
        """`oddity` is the chance of each flaw."""
        inputs, random, pick, source = Inputs(given), self.random, self.random.choice, self.source
        least, most = size = inputs.take("size", lambda: pick(self.sizes))
        rows = inputs.take(
            "rows", lambda: 1 if self.overlaps or source.driver in ("forall", "blocks") else pick([1, 2, 3])
        )
        n = inputs.integer(
            "n", lambda: random.randint(least, most) // rows, max(least // rows, 1), most // rows
        )
        grids = {"forall": (n,), "rows": (rows, n), "loop": (rows,), "blocks": [(n // BLOCK + 1,), (BLOCK,)]}
        launch = Launch(grids[source.driver], inputs)
        launch.is_interpreted, launch.is_modelled = size not in (_LONG, _HUGE), not self.overlaps
        launch.elements = count = long_model.elements(source.driver, launch.grid, n)
        has_floats = not {"f", "reals"}.isdisjoint(source.parameters)
        launch.flushes = inputs.take("flushes", lambda: has_floats and random.random() < 0.4)
        data = np.random.default_rng(inputs.take("data", lambda: random.getrandbits(32)))

        def odd():
            return random.random() < oddity

        def array(name, numbers):
            spare = inputs.integer(
                name, lambda: pick([-1, -1, -2, 0, -count]) if odd() else pick([0, 1, 3, 3]), -count, 8
            )
            skew = inputs.take((name, "skew"), lambda: pick([0, 0, 1, 3]))
            return launch.add(
                numbers,
                self.dtypes[name],
                (max(count + spare, 2 * (self.steps[name] != 1)),),
                (self.steps[name],),
                skew,
            )

        def indices():
            numbers = data.integers(0, count, count)
            at = inputs.take("lane", lambda: pick([0, count - 1, random.randrange(count)])) % count
            numbers[at] = inputs.integer(
                "index", lambda: pick([-1, count, count + 3, pick(WILD)]) if odd() else 0
            )
            return numbers

        def reals():
            special = inputs.take(
                "special", lambda: [some_float(random, self.dtypes["reals"], 0) for _ in range(2)]
            )
            return data.permutation([*special, *data.integers(0, 8, _PERIOD - 2) / 4])

        def first():
            if not self.overlaps:
                return array("a", data.integers(-3, 100, _PERIOD))
            out, shift = values["out"], inputs.take("shift", lambda: pick([-33, -8, -1, 1, 4]))
            shift = min(max(shift, -out.shape[0]), out.shape[0])
            rest = (out.shape[0] - abs(shift),)
            values["out"], a = (
                Window(out.offset + max(each, 0) * out.strides[0], out.dtype, rest, out.strides)
                for each in (-shift, shift)
            )
            return a

        makers = {
            "out": lambda: array("out", data.integers(0, 9, _PERIOD)),
            "a": first,
            "b": lambda: array(
                "b", data.integers(1 - inputs.take("zeros", lambda: pick([0, 2])), 9, _PERIOD)
            ),
            "ix": lambda: array("ix", indices()),
            "reals": lambda: array("reals", reals()),
            "sums": lambda: launch.add([7], "i8", (rows,)),
            "n": lambda: n,
            "k": lambda: inputs.integer(
                "k", lambda: pick([-1, 2, 4, count, SMALL]) if odd() else pick([0, 0, 1]), -SMALL, SMALL
            ),
            "f": lambda: np.dtype(self.dtypes["f"]).type(
                inputs.take(
                    "f",
                    lambda: some_float(random, self.dtypes["f"], oddity, launch.flushes and pick([0, 1, 1])),
                )
            ),
        }
        values = {}
        for name in source.parameters:
            values[name] = makers[name]()
            if name == "out":  # Some kernels add its length to an index.
                launch.leave_room(values[name].span[1] - values[name].span[0])
        launch.values, launch.writable = (
            list(values.values()),
            [values[name] for name in ("out", "sums") if name in values],
        )
        return launch.seal()
