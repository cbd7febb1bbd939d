"""Schedules Hopper's products, which are asynchronous: each runs until something needs it to have ended.

A product that only adds to a loop's sums runs on into the next iteration.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from inbounds.codegen.cuda.instructions import Step, native, step_of
from inbounds.codegen.cuda.tensor_cores import is_wgmma, sums_of, words_of
from inbounds.ir import nodes as ir
from inbounds.ir.ops import BLOCK_COLLECTIVES, Opcode
from inbounds.ir.types import i32
from inbounds.support.location import Location


@dataclass(eq=False)
class _Running:
    """A product that has been started."""

    sums: list[ir.Value]
    """Its results, unless a later product is adding to them."""
    releases: list[ir.Op] = field(default_factory=list)
    """The stages to give back once it has ended."""
    is_inherited: bool = False
    """Whether the previous iteration started it."""


def schedule(program: ir.Program, overlaps: bool) -> None:
    """Adds the waits, in place. Without `overlaps`, each directly follows its product."""
    _Scheduler(program, overlaps).region(program.body.body, [])


def _ends_products(node: ir.Node) -> bool:
    """Whether no product may be running at a node: it may leave, let operands be overwritten, or nest one."""
    return ir.may_leave(node) or any(
        isinstance(each, ir.Op)
        and (
            each.code in BLOCK_COLLECTIVES
            or (each is not node and each.code in (Opcode.MATMUL, Opcode.NATIVE))
        )
        for each in ir.walk([node])
    )


def count_uses(program: ir.Program) -> Mapping[ir.Value, int]:
    return collections.Counter(arg for node in ir.walk(program.body.body) for arg in node.args)


def _adds_to(node: ir.Node, sums: list[ir.Value], uses: Mapping[ir.Value, int]) -> bool:
    """Whether a node is a product that is the only use of some sums, so that it need not wait for them."""
    return is_wgmma(node) and sums_of(node) == sums and all(uses[each] == 1 for each in sums)


def _is_straight(loop: ir.For) -> bool:
    *body, end = loop.body
    return isinstance(end, ir.Jump) and end.target is loop and not any(map(_ends_products, body))


def trailing_products(loop: ir.For, uses: Mapping[ir.Value, int]) -> list[ir.Node]:
    """The last products of a loop's iteration, as far as only the next iteration reads what they add up."""
    products, found = [node for node in loop.body if is_wgmma(node)], list[ir.Node]()
    for product in reversed(products) if products and _is_straight(loop) else ():
        is_carried = all(uses[each] == 1 and each in loop.body[-1].args for each in product.results)
        if not (is_carried or any(_adds_to(later, product.results, uses) for later in found)):
            break
        found.insert(0, product)
    return found


class _Scheduler:
    def __init__(self, program: ir.Program, overlaps: bool) -> None:
        self.overlaps = overlaps
        self.uses = count_uses(program)
        self.awaited: dict[ir.Value, ir.Value] = {}

    def region(self, region: ir.Region, running: list[_Running], keeps_running: bool = False) -> None:
        """Rewrites a region. With `keeps_running`, its last jump waits for nothing."""
        nodes, region[:] = region[:], []
        for node in nodes:
            if step_of(node) is Step.RELEASE and running:
                assert isinstance(node, ir.Op)
                running[-1].releases.append(node)
                continue
            if step_of(node) is Step.AWAIT_PRODUCTS:  # An earlier pass asks for all to end here.
                region += self._wait(running, len(running), node.where) if running else ()
                continue
            is_kept = keeps_running and node is nodes[-1]
            if count := 0 if is_kept else self._awaited_by(node, running):
                region += self._wait(running, count, node.where)
            node.args = [self.awaited.get(arg, arg) for arg in node.args]
            region += self._loop(node) if isinstance(node, ir.For) else [self._construct(node)]
            if is_wgmma(node):
                for earlier in running:
                    earlier.sums = [] if earlier.sums == sums_of(node) else earlier.sums
                running.append(_Running(node.results))
                # What the previous iteration read is released as soon as the tensor cores have other work.
                if count := sum(each.is_inherited for each in running) if self.overlaps else 1:
                    region += self._wait(running, count, node.where)

    def _construct(self, node: ir.Node) -> ir.Node:
        for inner in node.regions:
            self.region(inner, [])
        return node

    def _awaited_by(self, node: ir.Node, running: list[_Running]) -> int:
        """How many of the running products, from the oldest, must end before a node."""
        if not running or _ends_products(node):
            return len(running)
        used = {arg for each in ir.walk([node]) for arg in each.args}
        needed = [
            at + 1
            for at, each in enumerate(running)
            if not used.isdisjoint(each.sums) and not _adds_to(node, each.sums, self.uses)
        ]
        return max(*needed, sum(each.is_inherited for each in running)) if needed else 0

    def _wait(self, running: list[_Running], count: int, where: Location) -> list[ir.Node]:
        ended, running[:] = running[:count], running[count:]
        sums = [value for each in ended for value in each.sums]
        wait = native(where, Step.AWAIT_PRODUCTS, len(running), sums, [each.type for each in sums])
        self.awaited.update(zip(sums, wait.results, strict=True))
        return [wait, *(release for each in ended for release in each.releases)]

    def _loop(self, loop: ir.For) -> list[ir.Node]:
        """Rewrites a loop, and gives it with what must come before and after it."""
        products = [node for node in loop.body if is_wgmma(node)]
        is_chain = (
            products and trailing_products(loop, self.uses) == products and self._only_adds(loop, products)
        )
        return self._chain(loop, products) if self.overlaps and is_chain else [self._construct(loop)]

    def _only_adds(self, loop: ir.For, products: list[ir.Node]) -> bool:
        """Whether only a loop's products read their sums, and they have no factor in registers."""
        following = dict(zip(loop.carried, loop.body[-1].args, strict=True))
        made = {value for node in products for value in node.results}
        sums = {own for own, new in following.items() if new in made}
        readers = (node for node in ir.walk(loop.body) if not sums.isdisjoint(node.args))
        return all(node in products for node in readers) and not any(map(words_of, products))

    def _chain(self, loop: ir.For, products: list[ir.Node]) -> list[ir.Node]:
        """Lets a loop's products run on into the next iteration, which makes the later releases."""
        end = loop.body[-1]
        carried, results = (dict(zip(end.args, each, strict=True)) for each in (loop.carried, loop.results))
        last = [node.results for node in products if node.results[0] in carried]
        inherited = [_Running([carried[each] for each in sums], is_inherited=True) for sums in last]
        after = [_Running([results[each] for each in sums]) for sums in last]
        late = loop.body[loop.body.index(products[0]) :]
        for release in [node for node in late if step_of(node) is Step.RELEASE]:
            assert isinstance(release, ir.Op)
            loop.body.remove(release)
            loop.args.append(ir.Const(i32, -1))
            end.args.append(release.args[0])
            for values, running in (loop.carried, inherited), (loop.results, after):
                values.append(ir.Value(i32))
                running[-1].releases.append(
                    dataclasses.replace(release, args=[values[-1], *release.args[1:]])
                )
        self.region(loop.body, inherited, keeps_running=True)
        return [loop, *self._wait(after, len(after), loop.where)]
