"""Prints the IR as readable text, for `INBOUNDS_DUMP`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from inbounds.ir import nodes as ir


def render(program: ir.Program) -> str:
    return "\n".join(_Printer().program(program)) + "\n"


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[ir.Value, int] = {}
        self.labels: dict[ir.Node, int] = {}

    def name(self, value: ir.Value) -> str:
        if isinstance(value, ir.Const):
            return f"{value.type}({value.value})"
        if isinstance(value, ir.Parameter):
            return f"${value.name}"
        return f"%{self.numbers.setdefault(value, len(self.numbers))}"

    def uses(self, values: Iterable[ir.Value]) -> str:
        return ", ".join(map(self.name, values))

    def defines(self, values: Iterable[ir.Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type!r}" for value in values)

    def label(self, node: ir.Node) -> str:
        return f"^{self.labels.setdefault(node, len(self.labels))}"

    def program(self, program: ir.Program) -> Iterator[str]:
        yield f"kernel {program.name}({self.defines(program.parameters)}) {program.geometry}"
        yield from self.region([program.body], "")

    def region(self, region: ir.Region, indent: str) -> Iterator[str]:
        for node in region:
            results = f"{self.defines(node.results)} = " if node.results else ""
            yield f"{indent}{results}{self.head(node)}"
            for number, inner in enumerate(node.regions):
                if number:
                    yield f"{indent}else"
                yield from self.region(inner, indent + "  ")

    def head(self, node: ir.Node) -> str:
        match node:
            case ir.Op(code=code, attribute=attribute):
                shown = f"{attribute.nbytes} bytes" if isinstance(attribute, np.ndarray) else attribute
                return f"{code.name.lower()}{'' if shown is None else f'[{shown}]'} {self.uses(node.args)}"
            case ir.Check():
                return f"check {self.name(node.args[0])}  # {node.where.text}"
            case ir.RangeCheck(args=[index, limit, *_]):
                lower = "0 <= " if node.lower else ""
                upper = f" {'<=' if node.inclusive else '<'} {self.name(limit)}" if node.upper else ""
                return f"check {lower}{self.name(index)}{upper}  # {node.where.text}"
            case ir.Jump(target=target):
                verb = "continue" if isinstance(target, ir.Loop | ir.For) else "leave"
                return f"{verb} {self.label(target)} {self.uses(node.args)}".rstrip()
            case ir.If():
                return f"{self.label(node)} if {self.uses(node.args)}"
            case ir.For():
                over = f"{self.defines([node.index])} in range({self.uses(node.args[:3])})"
                return f"{self.label(node)} for {over}{self.carried(node)}"
            case ir.Loop():
                return f"{self.label(node)} loop{self.carried(node)}"
        return f"{self.label(node)} scope"

    def carried(self, loop: ir.Loop | ir.For) -> str:
        return f" with {self.defines(loop.carried)} = {self.uses(ir.initial(loop))}" if loop.carried else ""
