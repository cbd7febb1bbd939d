"""That each operation on a view or a grid of tiles keeps the axioms of views, for all extents and strides.

The front end's own functions run on a view of unknowns. Their checks become the hypotheses.
"""

import functools

import numpy as np

from audit import terms
from audit.auditor import Machine
from audit.slices import prove
from audit.smtlib import BitVectors
from audit.solver import QUICK, decide
from audit.terms import Variable
from inbounds.frontend import memory, views
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import grids, partitions
from inbounds.frontend.values import Number, RecordReference, View
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, Record, element_of, f32, i32, i64, u8, u64
from inbounds.support.location import Location


class Trial:
    """An operation on `view`, which has the axioms, with up to three integers of any value."""

    def __init__(self, rank, element):
        self.program = ir.Program(
            "trial", ir.Grid((32, 1, 1), False), [], ir.Scope([], [], Location("", "", 1, "", 0, 0))
        )
        self.cx = Context(self.program, None, ir.FORALL_BLOCK)
        pointer, shape = (
            self._parameter(Pointer.GLOBAL),
            [self._parameter(i64, (0, i64.max)) for _ in range(rank)],
        )
        self.view = View(pointer, element, tuple(shape), tuple(self._parameter(i64) for _ in shape))
        self.numbers = [Number(self._parameter(i64)) for _ in range(3)]

    def _parameter(self, type, bounds=None):
        self.program.parameters.append(ir.Parameter(type, "", ir.Role.SCALAR, bounds))
        return self.program.parameters[-1]

    def run(self):
        """Gives the verdicts on the checks' limits."""
        self.machine = Machine(self.program)
        self.facts = self.machine.facts
        self.facts.assume(self.size_fits(self.view))
        for node in self.program.body.body:
            if isinstance(node, ir.Op):
                self.machine.operation(node)
                if node.code is Opcode.CLZ:
                    value = Variable(i64)
                    yield decide([], _under_leading_zeros(value, ("clz", value, i64)), 10 * QUICK, BitVectors)
                    self.facts.assume(_under_leading_zeros(*self.machine.all([*node.args, *node.results])))
                continue
            if isinstance(node, ir.RangeCheck):
                yield self.shown(("<=", 0, self.machine.term(node.args[1])))
            self.facts.assume(self.machine.passes(node))

    def shown(self, goal):
        verdict = prove(self.facts, goal)
        self.facts.assume(goal)
        return verdict

    def size_fits(self, view):
        return "<=", terms.product([view.element.itemsize, *self.machine.all(view.shape)]), i64.max

    def address(self, view, index):
        strides = *self.machine.all(view.strides), 1
        steps = (("*", at, stride) for at, stride in zip(index, strides, strict=True))
        return terms.total([self.machine.term(view.pointer), *steps])

    def verdicts(self, result, source_of):
        """`source_of` takes an index of the result, and gives that of the source.

        The last item of each is a byte of the element.
        """
        yield from self.run()
        yield from (self.shown(("<=", 0, extent)) for extent in self.machine.all(result.shape))
        extents = self.machine.all(result.shape)
        for count in range(2, len(extents) + 1) if len(extents) > 2 else ():  # Steps that the solver needs.
            is_empty = (("=", extent, 0) for extent in extents)
            yield self.shown(("or", *is_empty, ("<", terms.product(extents[:count]), 1 << 64)))
        yield self.shown(self.size_fits(result))
        index = [Variable(i64) for _ in range(len(result.shape) + 1)]
        for condition in self.is_inside(result, index):
            self.facts.assume(condition)
        source = [self.facts.named(each) for each in source_of(*index)]
        yield from map(self.shown, self.is_inside(self.view, source))
        distance = "-", self.address(result, index), self.address(self.view, source)
        yield self.divides(1 << 64, self.polynomial(distance))
        self.facts.assume(("=", index[-1], 0))
        if (alignment := result.element.alignment) <= self.view.element.alignment:
            yield self.divides(alignment, source[-1])  # since the source's elements are aligned
            return
        yield self.divides(alignment, self.machine.term(result.pointer))
        for at, stride in zip(index, self.machine.all(result.strides), strict=False):
            yield self.shown(("or", ("=", at, 0), terms.is_multiple(stride, alignment)))

    def divides(self, power_of_two, term):
        return prove(self.facts, terms.is_multiple(term, power_of_two), on_bits=True)

    def polynomial(self, term):
        """A term that is the same modulo 2**64, with its sums and products written out and not wrapped."""
        match self.facts.definitions.get(term, term):
            case ("wrap", inner, type) if type.bits == 64:
                return self.polynomial(inner)
            case ("+" | "-" | "*" as name, a, b):
                return name, self.polynomial(a), self.polynomial(b)
        return term

    def is_inside(self, view, index):
        extents = *self.machine.all(view.shape), view.element.itemsize
        return [("and", ("<=", 0, at), ("<", at, extent)) for at, extent in zip(index, extents, strict=True)]

    def term(self, number):
        return self.machine.term(number.value)


def _under_leading_zeros(value, zeros):
    """A lemma that lets the solver go on in integers."""
    limit = 1 << 64
    for count in range(1, 65):
        limit = "ite", ("<=", count, zeros), 1 << 64 - count, limit
    return "<", ("wrap", value, u64), limit


def _scaled(first, step, index):
    return "+", first, ("*", step, index)


def indexed():
    trial = Trial(2, i32)
    result = memory.narrow(trial.cx, trial.view, [slice(None), trial.numbers[0]], "")
    return trial.verdicts(result, lambda i, byte: (i, trial.term(trial.numbers[0]), byte))


def sliced(step):
    trial = Trial(2, i32)
    low, high, _ = trial.numbers
    result = memory.narrow(trial.cx, trial.view, [slice(low, high, step)], "")
    return trial.verdicts(result, lambda i, *rest: (_scaled(trial.term(low), step, i), *rest))


def stepped(has_bounds):
    """The step is an unknown too."""
    trial = Trial(1, i32)
    low, high, step = trial.numbers
    result = memory.narrow(
        trial.cx, trial.view, [slice(low, high, step) if has_bounds else slice(None, None, step)], ""
    )

    def source_of(i, byte):
        last, own = ("-", trial.machine.term(trial.view.shape[0]), 1), trial.term(step)
        return _scaled(trial.term(low) if has_bounds else ("ite", ("<", own, 0), last, 0), own, i), byte

    return trial.verdicts(result, source_of)


def from_the_end(step):
    trial = Trial(1, i32)
    item = slice(None, None, step) if step < 0 else slice(memory.FromEnd(-7), memory.FromEnd(-2), step)
    result = memory.narrow(trial.cx, trial.view, [item], "")

    def source_of(i, byte):
        return _scaled(("-", trial.machine.term(trial.view.shape[0]), 1 if step < 0 else 7), step, i), byte

    return trial.verdicts(result, source_of)


def reinterpreted(old, new):
    trial = Trial(2, old)
    result = views.reinterpret(trial.cx, trial.view, "", new)

    def source_of(i, j, byte):
        along = _scaled(byte, new.itemsize, j)
        return i, ("//", along, old.itemsize), ("%", along, old.itemsize)

    return trial.verdicts(result, source_of)


def reshaped(rank, *inferred):
    """`inferred` says for each new axis whether its extent is -1."""
    trial = Trial(rank, i32)
    wanted = tuple(-1 if flag else number for flag, number in zip(inferred, trial.numbers, strict=False))
    result = views.reshape(trial.cx, trial.view, "", wanted)

    def source_of(*index):
        place = index[0]
        for at, extent in zip(index[1:-1], trial.machine.all(result.shape[1:]), strict=True):
            place = _scaled(at, extent, place)
        columns = trial.machine.term(trial.view.shape[-1])
        return *([place] if rank == 1 else [("//", place, columns), ("%", place, columns)]), index[-1]

    return trial.verdicts(result, source_of)


def vector():
    trial = Trial(2, i32)
    row, first, _ = trial.numbers
    pointer, _ = views.vector(trial.cx, trial.view, "", [row, first], 4)
    whole = View(pointer, Record((), 16, 16, None), (), ())
    return trial.verdicts(
        whole, lambda byte: (trial.term(row), ("+", trial.term(first), ("//", byte, 4)), ("%", byte, 4))
    )


def field():
    record = element_of(np.dtype([("tag", "u1"), ("items", "i4", (2, 3))], align=True))
    trial = Trial(0, record)
    result = memory.field_of(trial.cx, RecordReference(trial.view.pointer, record), record.fields[1])
    return trial.verdicts(result, lambda i, j, byte: [terms.total([4, ("*", 12, i), ("*", 4, j), byte])])


def _window(trial, grid):
    """What a load or store may touch. It takes an axis on which the tile has one element as not empty."""
    cx, view = trial.cx, grid.view
    pairs = zip(view.shape, grid.sizes, strict=True)
    shape = tuple(cx.op(Opcode.MIN, extent, size) if size > 1 else memory.int64(1) for extent, size in pairs)
    return View(view.pointer, view.element, shape, view.strides)


def tile():
    trial = Trial(2, i32)
    row, column, _ = trial.numbers
    grid = grids.narrow(trial.cx, grids.of_array(trial.cx, trial.view, 16), [row, column], "")
    return trial.verdicts(
        _window(trial, grid),
        lambda i, j, byte: (("+", trial.term(row), i), _scaled(j, 16, trial.term(column)), byte),
    )


def sliced_tiles(size):
    trial = Trial(1, i32)
    low, high, _ = trial.numbers
    grid = grids.narrow(trial.cx, grids.of_array(trial.cx, trial.view, size), [slice(low, high)], "")
    return trial.verdicts(grid.view, lambda i, byte: (_scaled(i, size, trial.term(low)), byte))


def piece(*tile_shape):
    trial = Trial(2, i32)
    own = partitions.block_partition(trial.cx, trial.view, tile_shape, "")

    def source_of(*index):
        within = [0] * (2 - len(tile_shape)) + list(index[:-1])
        return *map(_scaled, within, own.tile.sizes, trial.machine.all(own.index)), index[-1]

    return trial.verdicts(own, source_of)


_TRIPLE = element_of(np.dtype([("items", "u2", (3,))]))
OPERATIONS = {
    f"{operation.__name__}{arguments or ''}": functools.partial(operation, *arguments)
    for operation, *cases in [
        (indexed, ()),
        (sliced, (1,), (3,), (i32.max,)),
        (stepped, (True,), (False,)),
        (from_the_end, (2,), (-1,), (-3,)),
        (reinterpreted, (i64, u8), (u8, i64), (i64, i32), (f32, i32), (_TRIPLE, i32), (i32, _TRIPLE)),
        (
            reshaped,
            (1, False, False),
            (1, False, True),
            (1, False, False, False),
            (2, True),
            (2, False, False),
        ),
        (vector, ()),
        (field, ()),
        (tile, ()),
        (sliced_tiles, (1,), (16,)),
        (piece, (16,), (16, 16), (64, 16)),
    ]
    for arguments in cases
}
