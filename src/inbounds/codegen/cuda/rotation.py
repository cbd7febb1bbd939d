"""Loop rotation: the products that end an iteration are started after the first ones of the next.

They then run beside the arithmetic that reads those first products, as attention's product of values does
beside the next softmax.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen.cuda.instructions import WORKING_REGISTERS, Step, native, step_of
from inbounds.codegen.cuda.products import count_uses, trailing_products
from inbounds.codegen.cuda.tensor_cores import is_wgmma, sums_of, words_of
from inbounds.ir import nodes as ir
from inbounds.ir.copier import PartialCopier
from inbounds.ir.ops import Opcode
from inbounds.ir.types import boolean


def rotate(program: ir.Program, registers: int) -> None:
    """Rotates, in place, each loop whose products can all be running within a thread's registers."""
    uses = count_uses(program)
    for region in program.regions():
        for loop in [node for node in region if isinstance(node, ir.For) and node.exact]:
            trailing, products = trailing_products(loop, uses), [node for node in loop.body if is_wgmma(node)]
            held = sum(len(sums_of(node) + words_of(node)) for node in products)
            if 0 < len(trailing) < len(products) and held + WORKING_REGISTERS <= registers:
                region[region.index(loop)] = _Rotator(program, loop, trailing).rotated()


def _tail(body: ir.Region, trailing: Sequence[ir.Node]) -> set[ir.Node]:
    """The trailing products, the releases after them, and the acquisitions of tiles that only they read."""
    late = body[body.index(trailing[0]) :]
    tail = {*trailing, *(node for node in late if step_of(node) is Step.RELEASE)}
    needed = _operands([node for node in body if node not in tail])
    return tail | {node for node in body if step_of(node) is Step.ACQUIRE and needed.isdisjoint(node.results)}


def _operands(nodes: ir.Region) -> set[ir.Value]:
    return {arg for node in ir.walk(nodes) for arg in node.args}


class _Rotator(PartialCopier):
    """Splits a loop's body into a head, a middle and a tail, and copies them in the new order.

    The head ends where something needs a product's sums. An iteration then runs its own head, the previous
    iteration's tail, and its own middle.
    """

    def __init__(self, program: ir.Program, loop: ir.For, trailing: Sequence[ir.Node]) -> None:
        super().__init__(program)
        self.loop, self.where, (*body, end) = loop, loop.where, loop.body
        tail = _tail(body, trailing)
        self.tail = [node for node in body if node in tail]
        early = [node for node in body if node not in tail]

        from_tail = {value for node in tail for value in node.results}
        following = dict(zip(loop.carried, end.args, strict=True))
        self.delayed = {own: new for own, new in following.items() if new in from_tail}
        """The carried values that the tail gives."""
        self.kept = {own: new for own, new in following.items() if new not in from_tail}
        own = {loop.index, *loop.carried, *(value for node in early for value in node.results)}
        self.crossing = list(dict.fromkeys(arg for node in self.tail for arg in node.args if arg in own))
        """What the tail needs from the rest of its iteration."""

        awaited = {*self.delayed, *(value for node in early if is_wgmma(node) for value in node.results)}
        cut = next((at for at, node in enumerate(early) if awaited & _operands([node])), len(early))
        # The registers of the tail's factors are written only once the previous tail has read them.
        words = {word for node in trailing for word in words_of(node)} - _operands(early)
        packing = [node for node in early if not words.isdisjoint(node.results)]
        self.head, self.middle = (
            [node for node in part if node not in packing] for part in (early[:cut], early[cut:])
        )
        self.middle += native(self.where, Step.AWAIT_PRODUCTS, 0), *packing

    def state(self) -> list[ir.Value]:
        """What passes from the middle of one iteration to the next."""
        return self.all([*self.kept.values(), *self.crossing])

    def copy_tail(self, state: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
        """Emits the tail of the iteration that left some state, and gives its carried values."""
        outer, self.copies = self.copies, dict(zip(self.crossing, state[len(self.kept) :], strict=True))
        self.nodes(self.tail)
        found, self.copies = {own: self.get(new) for own, new in self.delayed.items()}, outer
        return found

    def rotated(self) -> ir.Scope:
        loop, (start, stop, step, *initial) = self.loop, self.loop.args
        runs = ir.Op([start, stop], [ir.Value(boolean)], self.where, Opcode.LT)
        branch = ir.If(runs.results, [ir.Value(each.type) for each in loop.results], self.where)
        branch.otherwise.append(ir.Jump(initial, [], self.where, branch))
        with self.inside(branch.then):
            self.copies = {loop.index: start, **dict(zip(loop.carried, initial, strict=True))}
            self.nodes(self.head + self.middle)
            state = self.state()
            carried, results = ([ir.Value(each.type) for each in state] for _ in range(2))
            bounds = [self.op(Opcode.ADD, start, step), stop, step]
            rest = ir.For([*bounds, *state], results, self.where, ir.Value(start.type), carried, exact=True)
            self.region.append(rest)
            with self.inside(rest.body):
                self.copies = {loop.index: rest.index, **dict(zip(self.kept, carried, strict=False))}
                self.nodes(self.head)
                given = self.copy_tail(carried)
                self.copies.update(given)
                self.nodes(self.middle)
                self.region.append(ir.Jump(self.state(), [], self.where, rest))
            last = dict(zip(self.kept, results, strict=False)) | self.copy_tail(results)
            self.region.append(ir.Jump([last[each] for each in loop.carried], [], self.where, branch))
        whole = ir.Scope([], loop.results, self.where, [runs, branch])
        whole.body.append(ir.Jump(list(branch.results), [], self.where, whole))
        return whole
