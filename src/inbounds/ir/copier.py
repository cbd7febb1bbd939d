"""The base class of passes that rewrite a program, which they do by copying it with changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from inbounds.ir import nodes as ir
from inbounds.ir.builder import Builder


class Copier(Builder):
    """Makes an exact copy, unless its methods are overridden. A region may be copied more than once."""

    def __init__(self, original: ir.Program) -> None:
        super().__init__([], original.body.where)
        self.original = original
        self.copies: dict[ir.Value, ir.Value] = {}
        self.targets: dict[ir.Node, ir.Construct] = {}

    def program(self) -> ir.Program:
        self.node(self.original.body)
        (body,) = self.region
        assert isinstance(body, ir.Scope)
        return dataclasses.replace(self.original, body=body)

    def get(self, value: ir.Value) -> ir.Value:
        return value if isinstance(value, ir.Given) else self.copies[value]

    def all(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        return [self.get(value) for value in values]

    def node(self, node: ir.Node) -> None:
        self.where = node.where
        if isinstance(node, ir.Op):
            self.operation(node)
        elif isinstance(node, ir.AnyCheck):
            self.copy_check(node)
        elif isinstance(node, ir.Jump):
            target = self.targets[node.target]
            self.region.append(ir.Jump(self.passed(node.args, ir.receivers(target)), [], node.where, target))
        else:
            assert isinstance(node, ir.Construct)
            self.construct(node)

    def operation(self, op: ir.Op) -> None:
        results = self.emit(op.code, self.all(op.args), [value.type for value in op.results], op.attribute)
        self.copies.update(zip(op.results, results, strict=True))

    def copy_check(self, check: ir.AnyCheck) -> None:
        self.region.append(dataclasses.replace(check, args=self.all(check.args)))

    def construct(self, node: ir.Construct) -> None:
        made = self.targets[node] = self.empty_copy(node)
        self.region.append(made)
        count = len(ir.definitions(node)) - len(node.results)
        for old, new in zip(node.regions, made.regions, strict=True):
            with self.inside(new):
                self.received(ir.definitions(node)[:count], ir.definitions(made)[:count])
                for inner in old:
                    self.node(inner)
        self.received(node.results, made.results)

    def empty_copy(self, node: ir.Construct) -> ir.Construct:
        """Copies a construct, but leaves its regions empty."""
        if isinstance(node, ir.Scope | ir.If):
            return type(node)(self.all(node.args), [self.receiver(v) for v in node.results], node.where)
        carried = [self.receiver(value) for value in node.carried]
        first = self.passed(ir.initial(node), carried)
        if isinstance(node, ir.Loop):
            return ir.Loop(first, [], node.where, carried)
        results, index = [ir.Value(value.type) for value in carried], ir.Value(node.index.type)
        args = self.all(node.args[:3]) + first
        return dataclasses.replace(node, args=args, results=results, index=index, carried=carried, body=[])

    def receiver(self, value: ir.Value) -> ir.Value:
        """The new value that stands for a construct's result or carried value."""
        return ir.Value(value.type)

    def passed(self, values: Sequence[ir.Value], receivers: Sequence[ir.Value]) -> list[ir.Value]:
        """The arguments of a copied jump, for the new `receivers` of its target."""
        return self.all(values)

    def received(self, values: Sequence[ir.Value], receivers: Sequence[ir.Value]) -> None:
        """Records `receivers` as the copies of `values`, once control has reached them."""
        self.copies.update(zip(values, receivers, strict=True))


class PartialCopier(Copier):
    """Copies some nodes within a program. The values that it has not copied stand for themselves."""

    def get(self, value: ir.Value) -> ir.Value:
        return self.copies.get(value, value)

    def nodes(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self.node(node)
