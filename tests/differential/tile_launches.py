"""Random arguments for kernels of tile code: ragged, empty, strided and misaligned matrices, and stacks."""

import dataclasses
import math

import numpy as np

from differential.memory import Launch, Partitioned, steps_of
from differential.search import Inputs

_WILD = (-1, -1, 2, 3, 5, 2**26, -(2**30))


class Launches:
    """Launches of one kernel. Their types and kinds of stride are the same, since each costs a compile.

    They have no inputs to mutate, so each is drawn anew.
    """

    def __init__(self, random, source, device="cpu"):
        self.random, self.source, pick = random, source, random.choice
        self.dtypes = {name: pick(["i4", "i4", "i2", "u1", "i1", "i8"]) for name in "ab"}
        self.dtypes |= dict.fromkeys("pq", {"f16": "f2", "f32": "f4"}[source.factor]) | {"out": "i4"}
        self.steps = {name: pick([1] * 8 + [2, -1]) for name in self.dtypes}
        self.wild = (2**58, -(2**63), 2**63 - 1, 2**32) if random.random() < 0.05 else None

    def draw(self, oddity, given=None):
        """`oddity` is the chance of each flaw. Without any, most kernels stay in bounds."""
        random, source, pick = self.random, self.source, self.random.choice
        launch, blocks = Launch(None, Inputs()), 1

        def odd():
            return random.random() < oddity

        def matrix(name, shape):
            """Half have aligned rows of whole vectors."""
            *outer, columns = shape
            is_aligned = random.random() < 0.5
            pitch = columns + -columns % 16 if is_aligned else columns + pick([0, 1, 3])
            numbers = np.random.default_rng(random.getrandbits(32)).integers(0, 8, (*outer, pitch))
            skew = 0 if is_aligned else pick([0, 1, 2])
            steps = steps_of(numbers.shape, self.steps[name])
            window = launch.add(numbers, self.dtypes[name], numbers.shape, steps, skew)
            return dataclasses.replace(window, shape=shape)

        def extents(name):
            usual = *[(2, 2, 3)] * source.batches.get(name, 0), (17, 32, 33, 40), (16, 24, 37, 40, 48)
            return tuple(pick([0, 1, 2, 3, 8] if random.random() < oddity / 2 else own) for own in usual)

        def index():
            return pick(_WILD) if odd() else pick([0, 0, 0, 0, 1])

        for name in source.parameters:
            if name == "out" and source.piece:
                counts = pick([(1, 1), (1, 1), (2, 1), (1, 2), (2, 2)][: 5 if source.block == (32,) else 4])
                ragged = [pick([0, random.randrange(size)]) for size in source.piece]
                shape = tuple((np.multiply(counts, source.piece) - ragged).tolist())
                value, blocks = Partitioned(matrix(name, shape), source.piece), math.prod(counts)
            elif name in self.dtypes:
                value = matrix(name, extents(name))
            elif name == "ix":
                value = launch.add([index(), pick([0, 1]), index(), index()], "i8", (3 if odd() else 4,))
            elif name == "n":
                value = pick([0, 0, 3, 4]) if odd() else pick([1, 1, 2])
            else:
                value = pick(self.wild) if self.wild else index()
            launch.values.append(value)
        launch.grid = [(blocks,), source.block]
        launch.writable = [getattr(launch.values[0], "window", launch.values[0])]
        return launch.seal()
