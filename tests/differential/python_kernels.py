"""Random scalar kernels with unpacking, iterators, reductions, slice assignment and the rarer intrinsics."""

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
        if self.cooperates and self.uniform:
            return self.compound_collective()
        forms = self.unpacking, self.iterator, self.fold, self.slice_store, self.numpy
        return self.pick(*forms, self.draw, self.atomic, self.bits)()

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

    def fold(self):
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
            f"math.isqrt({x})",
        )
        self.access(array, index)

    def draw(self):
        """Random numbers are the same bit for bit on every device."""
        array, name, offset = self.array(), self.fresh("r"), self.leaf()
        floats = f"dtype=ib.{self.pick('f32', 'f64')}"
        method, arguments = self.pick(
            *((each, floats) for each in ("random", "uniform", "standard_normal", "normal", "exponential")),
            ("bits", f"dtype=ib.{self.pick('u32', 'u64')}"),
            ("integers", f"{self.leaf()}, {self.leaf()}, endpoint=True"),
        )
        self.emit(f"{name} = ib.random.default_rng({self.leaf()}, {offset})")
        drawn = self.pick(
            f"ib.random.{method}(k, {offset}, {arguments})",
            f"{name}.{method}({arguments}, size=3)[2]",
            f"ib.random.philox(({'ib.u32(total), ' * 4}), (1, 2))[3]",
        )
        self.use(drawn + " * 2**20" * (arguments == floats))
        self.access(array, f"{name}.integers({self.nudged(f'len({array})')})")

    def atomic(self):
        """On the thread's own row. Floats are stored first, since a GPU's atomics flush denormals."""
        x, name = self.leaf(), self.fresh("s")
        cell = f"rows, (me, {self.bind(self.index('rows.shape[1]'))})"
        if self.chance(0.3):
            self.emit(f"{name} = rows[me, :2].view(ib.complex64)")
            self.emit(f"{name}[0] = 1 + 2j")
            self.emit(f"ib.atomic_add({name}, 0, complex({x} % 9, 0.5))")
            return self.emit("ib.fence()")
        return self.use(
            self.pick(
                f"ib.atomic_{self.pick('and', 'or', 'xor')}({cell}, {x})",
                f"ib.atomic_compare_exchange({cell}, 0, {x}) + ib.atomic_load({cell})",
                f"ib.atomic_{self.pick('add', 'min', 'max')}(rows[:, :2], me, np.array(({x}, 1)))[1]",
            )
        )

    def bits(self):
        x, y = (f"ib.u32({self.leaf()})" for _ in range(2))
        value = self.pick(
            f"ib.{self.pick('funnel_shift_left', 'funnel_shift_right', 'byte_permute')}({x}, {y}, ib.u32(k))",
            f"ib.bit_reverse({x})",
            f"ib.bit_cast(ib.fma(ib.f32({x}), 0.1, ib.f32({y})), ib.u32)",
            f"ib.bit_cast(ib.{self.pick('f8e4m3', 'f8e5m2')}(ib.f32({x}) / 3), ib.u8)",
        )
        self.access(None, f"{self.bind(f'int({value})')} >> {self.pick(0, 5, 30)}")

    def compound_collective(self):
        """Complex numbers and vectors go part by part."""
        x, group = self.leaf(), "warp" if self.block == (32,) else "block"
        value, part = self.pick((f"complex({x} % 9, t)", ".imag"), (f"np.array((t, {x}))", "[1]"))
        name = self.pick("sum", "broadcast", *["min", "max"] * (part == "[1]"))
        self.from_others(f"ib.{group}.{name}({value}){part}")
        self.use(
            f"ib.{group}.{self.pick('any', 'all')}({self.condition(0)}) + ib.block_id() + ib.grid_size()"
        )
        if group == "warp":
            self.from_others(f"ib.warp.scan({value}){part}")
            for shuffle in ("", "_xor", "_up", "_down"):
                self.use(f"ib.warp.shuffle{shuffle}({value}, k){part}")
            self.use(
                " + ".join(f"ib.warp.{each}({x})" for each in ("min", "max", "sum", "ballot", "any", "all"))
            )
            self.use(f"ib.warp.broadcast({x})")
            self.emit("ib.warp.sync()")
            self.use("ib.lane_id() + ib.warp_id()")
