"""Random arguments for the kernels of `numpy_kernels.py`."""

from differential.memory import Launch, steps_of
from differential.search import Inputs

_LENGTHS = 0, 5, 6, 7, 8  # Each shorter length would cost a compile.


class Launches:
    """Launches of one kernel. Their kinds of stride are the same, since each costs a compile."""

    def __init__(self, random, source, device="cpu"):
        self.random, self.source = random, source
        self.steps = {name: random.choice([1, 1, 1, 2, -1]) for name in ("out", "a", "b", "z")}

    def draw(self, oddity, given=None):
        """`oddity` is the chance of each flaw. Without any, most kernels stay in bounds."""
        random, inputs = self.random, Inputs(given)
        launch = Launch((1,), inputs)

        def number():
            return random.choice(
                [-2, -1, 0, 5, 7, 8, 9] if random.random() < oddity / 2 else [0, 1, 1, 2, 2, 3]
            )

        def extent(name, axis):
            lengths = _LENGTHS[self.steps.get(name, 1) != 1 :]  # An empty array counts as contiguous.
            return inputs.take(
                (name, axis), lambda: random.choice(lengths) if random.random() < oddity else 8
            )

        for name in self.source.parameters:
            if name in "nk":
                launch.values.append(inputs.integer(name, lambda: number() or number(), -9, 9))
                continue
            shape = tuple(extent(name, axis) for axis in range(1 + (name == "m")))
            numbers = [inputs.integer((name, "cell", cell), number, -9, 9) for cell in range(7)]
            if name == "z":
                numbers = [complex(each % 3 + 0.25, 0.5 - each % 2) for each in numbers]
            steps = steps_of(shape, self.steps.get(name, 1))
            launch.values.append(launch.add(numbers, "c16" if name == "z" else "i8", shape, steps))
            launch.writable += launch.values[-1:] * (name in ("out", "z"))
        return launch.seal()
