"""Random scalar kernels with unpacking, iterators, reductions, slice assignment and NumPy's functions."""

from differential.expressions import Variable
from differential.kernels import Writer


def generate(random):
    return _PythonWriter(random).source()


class _PythonWriter(Writer):
    def statement(self):
        # These forms run over whole arrays, so the arrays must be short.
        if self.large or self.depth > 3 or self.loops > 1 or self.chance(0.3):
            return super().statement()
        self.budget -= 1
        return self.pick(self.unpacking, self.iterator, self.reduction, self.slice_store, self.numpy)()

    def part(self, length, array=None):
        array = array or self.array()
        start = self.pick(0, 1, "me", self.loaded())
        return f"{array}[{start} : {start} + {length}]{self.pick('', '', '[::-1]')}"

    def sequence(self):
        array = self.array()
        over = self.range(f"len({array})").replace("ib.unroll", "")
        return self.pick(array, array, f"reversed({array})", over, over, "m[:, 0]", "(3, 0)", f"{array} * 2")

    def unpacking(self):
        x, y = self.fresh("v"), self.fresh("v")
        part = self.part(self.pick(2, 2, 2, "k"))
        self.emit(f"{x}, {y} = {self.pick(part, f'{part} + (1, 0)', f'(c >> 1 for c in {part})')}")
        self.use(x)
        self.access(None, f"int({y})")

    def iterator(self):
        i, j, array = self.fresh("i"), self.fresh("j"), self.array()
        items = self.sequence().replace(" * 2", "")
        over = self.pick(
            f"enumerate({items})",
            f"enumerate({items}, {self.pick(1, 'k')})",
            f"zip(range(len({array})), {items}, strict={self.chance(0.2)})",
            f"((int(c), d) for c in {items} if c != k for d in range(2))",
        )
        with self.suite(f"for {i}, {j} in {over}", Variable(i, f"len({array})"), loop=True):
            self.use(j)
            self.access_by(i, array)

    def reduction(self):
        array, items = self.array(), self.sequence()
        generator = f"int({array}[{self.nudged('int(c)')}]) for c in {items}{self.pick('', ' if c > 0')}"
        self.use(
            self.pick(
                f"{self.pick('sum', 'any', 'all', 'min', 'max')}({self.pick(generator, items)})",
                f"{self.pick(array, 'm', self.part(2))}.{self.pick('sum', 'min', 'max', 'any')}()",
                f"{array}[np.{self.pick('argmin', 'argmax')}({self.pick(array, self.array())})]",
                f"np.dot({self.part(2)}, {self.part(self.pick(2, 'k'))})",
            )
        )

    def slice_store(self):
        length, array = self.pick(1, 2, 2, "k"), self.pick("rows[me]", *sorted(self.writable))
        own, other = (self.part(length, array) for _ in range(2))
        value = self.pick("total", own, own, f"{own} + {other}", f"{self.part(length, 'TABLE')} * 2")
        self.emit(f"{self.part(length, array)} {self.pick('=', '=', '+=', '^=')} {value}")

    def numpy(self):
        array, x = self.array(), f"int({self.leaf()})"
        last = self.nudged(f"len({array}) - 1")
        index = self.pick(
            f"np.clip({x}, 0, {last})",
            f"np.minimum(np.abs({x}), {last})",
            f"np.where({x} < {last}, {x}, 0)",
            f"np.sign({x}) + 1",
            f"{x} ** ({self.loaded()} & 3)",
            f"math.gcd({x}, len({array})) - 1",
        )
        self.access(array, index)
