"""Random kernels of tile code that gather, scatter, scan, sort and print.

The model knows the padding only of a tile that has just been loaded. So where padding matters, an operand is
such a tile, or is computed from its coordinates, or has passed through a shared array that it fills.
"""

from differential.tile_kernels import Writer


def generate(random):
    return _OperationWriter(random).source()


class _OperationWriter(Writer):
    def __init__(self, random):
        super().__init__(random)
        self.multiplies, self.shape, self.budget = False, self.some_shape(2), self.pick(1, 2, 2, 3)

    def statement(self):
        if self.chance(0.2):
            return super().statement()
        self.budget -= 1
        others = self.tally, self.gather, self.scatter, self.scatter, self.show
        return self.pick(*[self.rearrange] * 4, *others)()

    def add(self, tile):
        """Adds a number that depends on the place of each element."""
        flat = self.name("flat")
        self.emit(f"{flat} = ib.i32({tile}).{self.pick('ravel', 'flatten')}()")
        self.emit(f"total += ib.i32(({flat} * (ib.tile.arange({flat}.size) % 5 + 1)).sum())")

    def filled(self, shape):
        """The name of a new shared array."""
        cells = self.name("cells")
        self.emit(f"{cells} = ib.shared({shape}, ib.i32)")
        self.emit("ib.barrier()")
        self.emit(f"ib.tiles({cells}, {shape})[0, 0] = {self.tile(shape, 1)}")
        return cells

    def places(self, count, extent):
        """A 1-d tile of indices, which are all different if there are no more than the extent."""
        return f"((ib.tile.arange({count}) * 3 + ib.i32(n)) % {extent}{self.pick(*[''] * 5, ' + ib.i32(k)')})"

    def rearrange(self):
        shape, axis, x = self.some_shape(2), self.pick(0, 1), self.name("x")
        view, order = self.pick(("", 1), (".T", -1), ("[::-1]", 1), (f".reshape({shape[::-1]})", -1))
        self.emit(f"{x} = ib.tiles({self.filled(shape)}, {shape})[0, 0]{view}")
        shape, flag, count = shape[::order], self.chance(0.5), self.pick(1, 4, 16)
        rows, columns = (self.places(count, extent) for extent in shape)
        affine = "lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1])"
        self.add(
            self.pick(
                f"({x} | 1).cumprod({self.pick(axis, None)})",
                f"np.{self.pick('cumsum', 'cumprod')}({x} | 1, {self.pick(axis, None)})",
                f"ib.tile.scan(lambda a, b: b if b % 3 else a, {x}, {axis}, reverse={flag})",
                f"ib.tile.scan({affine}, ({x} | 1, {x} // 2), {axis}, reverse={flag})[{self.pick(0, 1, 1)}]",
                f"ib.tile.{self.pick('sort', 'argsort')}({x} % 9, {axis}, descending={flag})",
                f"({x} + ib.i32({x}.{self.pick('argmin', 'argmax')}()))",
                f"np.flip({x}, {self.pick(axis, None)})",
                f"np.take({x}, {(rows, columns)[axis]}, {axis})",
                f"np.take_along_axis({x}, {x} % {shape[axis]}, {axis})",
                f"{x}[{rows}{self.pick('', '[:, None]')}, {columns}]",
                f"{x}[{self.pick('abs(k)', 'abs(k), None', '..., abs(k)')}]",
                f"({x} + {x}[abs(k), n - n // 2 * 2])",
                f"np.reshape(np.ravel({x}), {shape[::-1]}).astype(np.int16)",
                f"np.where({x} > 2, np.clip({x}, 1, 5), np.abs({x}))",
                f"np.stack(np.split({x}.ravel().repeat(2), 2)[::-1], {axis})",
                f"np.concatenate((np.roll({x}, n, {axis}), {x} + 1), {axis})",
                f"np.bitwise_{self.pick('or', 'xor')}.reduce({x}.view(np.uint32), {axis})",
                f"np.{self.pick('minimum', 'maximum')}.accumulate({x}, {axis})",
                f"np.{self.pick('nanmin', 'nanmax', 'any', 'all', 'prod')}({x} % 3, {axis})",
                f"ib.tile.load(a, ({x} % 4, {x} - 1), {x} % 4 == 1, 9)",
                f"ib.random.bits(n, {x} & 1023)",
            )
        )

    def loaded(self, shape):
        return self.read("a", shape, self.pick("", ", 77"))

    def gather(self):
        shape = self.some_shape(2)
        rows = self.pick(self.loaded(shape), f"{self.places(shape[0], 16)}[:, None]")
        columns = self.pick(self.loaded(shape), self.places(shape[1], 16), "n")
        self.add(f"{self.array('a')}[{rows}, {columns}]")

    def scatter(self):
        """Only atomics get equal indices. Their old values depend on the order, unless no two are equal."""
        shape, cells = (self.pick(1, 2, 8), self.pick(1, 4, 16)), self.filled((8, 16))
        target = self.pick(cells, cells, "out")
        index = f"{self.places(shape[0], 8)}[:, None], {self.places(shape[1], 16)}"
        value = self.pick(self.number(), self.loaded(shape), self.places(shape[1], 7))
        atomic = f"ib.atomic_{self.pick('add', 'add', 'min', 'max', 'and', 'or', 'xor')}"
        self.emit("ib.barrier()")
        if self.chance(0.1):
            self.emit(f"ib.tile.store({target}, ({index}), {value}, {self.places(shape[1], 16)} < 7)")
        elif self.chance(0.4):
            self.emit(f"{target}[{index}] {self.pick(f'= {value}', f'+= {self.number()}')}")
        elif self.chance(0.5):
            self.add(f"{self.pick(atomic, 'ib.atomic_exchange')}({target}, ({index}), {value})")
        else:
            rows, columns = self.loaded(shape), self.pick("n", f"{self.loaded(shape)}.filled(1)")
            self.emit(f"{atomic}({target}, ({rows}, {columns}), {value})")
        self.emit("ib.barrier()")
        self.add(f"ib.tiles({cells}, (8, 16))[0, 0]")

    def tally(self):
        """An atomic on a reduced number happens once for the block, whatever floats are near."""
        shape, cells = self.some_shape(2), self.filled((8, 16))
        x = f"ib.tiles({self.filled(shape)}, {shape})[0, 0] % 9"
        number = self.pick(f"({x}).sum()", f"({x}).max()", f"({x})[0, 0]", f"({x} > 3).any()")
        value = self.pick(number, f"{number} * 0.5", f"({x} * (n % 4 / 2)).sum()", f"ib.f64({number})")
        self.emit(f"total += ib.i32(n % 8 / {self.pick(2, 4)})")
        self.emit("ib.barrier()")
        self.emit(f"ib.atomic_{self.pick('add', 'add', 'xor')}({cells}, (n % 8, 3), ib.i32({value}))")
        self.emit("ib.barrier()")
        self.add(f"ib.tiles({cells}, (8, 16))[0, 0]")

    def show(self):
        self.emit(f"print({self.pick('', 'n, ')}{self.tile(self.some_shape(self.pick(1, 2, 2, 3)), 1)})")
