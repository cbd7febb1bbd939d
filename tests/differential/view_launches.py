"""Random arguments for chains of views. The model follows the chain, so that each number suits its place."""

import contextlib
import math

import numpy as np

from differential import view_model
from differential.edges import SMALL, WILD
from differential.memory import Launch, most_elements, steps_of
from differential.outcomes import Fault, Outcome
from differential.search import Inputs
from differential.view_kernels import Load

_LARGE = [2**bits + nudge for bits in (30, 31, 32, 60, 61, 62, 63) for nudge in (-8, -1, 0, 0, 1, 8)]
_LARGE = [number for number in _LARGE if number < 2**63]
_EXTENTS = {1: (8, 12, 16, 24, 48, 64, 7), 2: (1, 2, 3, 4, 4, 8, 8), 3: (1, 2, 2, 3, 4, 4, 8)}


class Hints:
    """Each method gives a value for a loaded number: a valid one, or now and then one that nearly is."""

    def __init__(self, random, oddity):
        self.random, self.oddity, self.pick = random, oddity, random.choice

    def _choose(self, valid, flawed):
        is_odd = self.random.random() < self.oddity / 2
        return self.pick([*flawed, *flawed, self.pick(WILD)] if is_odd or not valid else valid)

    def _any_extent(self):
        """For an axis of an empty view."""
        return [0, 1, 4, *self.random.sample(_LARGE, 4), *self.random.sample(_LARGE[-15:], 3)]

    def between(self, low, high):
        low, high = int(low), int(high)
        inner = self.random.randint(low, max(low, high))
        usual = [low, high, high, low + 1, high - 1, inner, inner & -4, inner & -8, 2**31 - 1, 2**31]
        return self._choose([each for each in usual if low <= each <= high], [low - 1, high + 1])

    def below(self, extent):
        return self.between(0, int(extent) - 1)

    def within(self, size, *others):
        """One more extent of a shape that has at most `size` elements."""
        if not (product := math.prod(map(int, others))):
            return self._choose(self._any_extent(), [-1])
        most = 0 if not others and self.random.random() < 0.25 else int(size) // product
        valid = [each for each in (0, 1, 2, 2, 4, 4, 8, most, most // 2, 2**31, 2**32) if each <= most]
        return self._choose(valid, [most + 1, -1, 2**64 // product, 2**64 // product + 1])

    def divisor(self, size, *others):
        """One more extent of a shape that has `size` elements, but not its last."""
        if not size or not (product := math.prod(map(int, others))):
            return self._choose(self._any_extent(), [-1])
        left = int(size) // product
        valid = [
            each for each in (1, 2, 2, 3, 4, 4, 7, 8, 2**31, left, left // 2) if each and left % each == 0
        ]
        return self._choose(valid, [0, -1, -2, 5])

    def quotient(self, size, *others):
        """The last extent of a shape that has `size` elements. A flawed one may wrap to that size."""
        if not (product := math.prod(map(int, others))):
            return self._choose(self._any_extent(), [-1])
        exact = int(size) // product
        return self._choose([exact], [exact + 1, exact - 1, *[exact + 2**64 // (product & -product)] * 2])


class Launches:
    """Launches of one kernel. Their types and kinds of stride are the same, since each costs a compile."""

    def __init__(self, random, source, device="cpu"):
        self.random, self.source, pick = random, source, random.choice
        self.dtype = view_model.DTYPES[source.dtype]
        self.layout = "dense" if source.layout == "sparse" and device == "cuda" else source.layout
        self.step, self.axis = pick([1, 2, -1, -3]), random.randrange(source.ndim)
        self.python_scalars = random.random() < 0.5
        self.steps = [
            step if isinstance(step, Load) else compile(step, "<link>", "exec") for step in source.steps
        ]

    def draw(self, oddity, given=None):
        """`oddity` is the chance of each flaw."""
        inputs, pick = Inputs(given), self.random.choice
        threads = inputs.take("threads", lambda: 1 if self.source.stores else pick([1, 1, 2]))
        launch, hints = Launch((threads,), inputs), Hints(self.random, oddity)
        out, data = launch.add([0], "i8", (threads,)), self.data(launch, oddity)
        rows = [self.follow(data, inputs, hints, thread) for thread in range(threads)]
        header = [
            [row[step.name] for step in self.steps if getattr(step, "column", None) is not None]
            for row in rows
        ]
        scalars = [rows[0][name] for name in self.source.parameters[4:]]
        probe = inputs.integer("probe", lambda: pick([0, 1, 4, 8, 16]), 0, 64)
        launch.values = [
            out,
            data,
            launch.add(header, "i8", np.shape(header)),
            launch.add(range(1, 9), "i8", (probe,)),
            *(scalars if self.python_scalars else np.array(scalars, np.int64).view(np.uint64)),
        ]
        launch.writable = [out, *[data] * self.source.stores]
        return launch.seal()

    def data(self, launch, oddity):
        inputs, pick, ndim, axis = launch.inputs, self.random.choice, self.source.ndim, self.axis

        def extent():
            return 0 if self.random.random() < 0.1 else pick(_EXTENTS[ndim])

        least = 2 * (self.layout == "strided")  # or else it would count as contiguous
        shape = [inputs.integer(("data", each), extent, least, 64) for each in range(ndim)]
        steps = list(steps_of(shape))
        if self.layout == "strided":
            steps = steps_of([*shape[:-1], shape[-1] + 2], self.step if ndim > 1 or self.step != 1 else 2)
        elif self.layout == "sparse":
            shape[0] = inputs.integer("large", lambda: pick(_LARGE[6:18]), SMALL + 1, 2**33)
        elif self.layout != "dense":
            if self.layout == "empty":
                shape[axis - 1] = 0
            most = most_elements(self.dtype) // math.prod(
                max(shape[each], 1) for each in range(ndim) if each != axis
            )
            shape[axis], steps[axis] = inputs.integer("large", lambda: pick(_LARGE), SMALL + 1, most), 0
            steps[-1] = 1 if self.layout == "empty" else steps[-1]
        skew = inputs.take("skew", lambda: pick([1, 2, 4]) * (self.random.random() < oddity))
        numbers = np.arange(1, 62) * 0x0102_0304_0506_0708  # which differ in every byte
        return launch.add(numbers, self.dtype, tuple(shape), tuple(steps), skew)

    def follow(self, data, inputs, hints, thread):
        """A thread's loaded numbers, by name. Those after a link that faults are 0."""
        scope = view_model.names() | {"hints": hints, "data": view_model.View(data, None, Outcome())}
        numbers = {step.name: 0 for step in self.steps if isinstance(step, Load)}
        with contextlib.suppress(Fault), np.errstate(over="ignore"):
            for step in self.steps:
                if not isinstance(step, Load):
                    exec(step, scope)
                    continue
                is_scalar = step.column is None
                name, limits = (step.name, 0 if is_scalar else thread), self.limits(is_scalar)
                if name not in inputs:
                    inputs.integer(name, lambda hint=step.hint: eval(f"hints.{hint}", scope), *limits)
                numbers[step.name], scope[step.name] = inputs[name], np.int64(inputs[name])
        return numbers

    def limits(self, is_scalar):
        """Each of Python's integers that is large would need another compile."""
        return (-SMALL, SMALL) if is_scalar and self.python_scalars else (-(2**63), 2**63 - 1)
